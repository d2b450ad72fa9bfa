package core

import (
	"fmt"
	"math"
	"time"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Status describes the whole broker at one moment. Rates come from the difference of two.
type Status struct {
	File    string    `opt:"file,always"`
	Started time.Time `opt:"started,always"`
	Time    time.Time `opt:"time,always"`
	Frozen  bool      `opt:"frozen"`
	// View says that the file is only being shown, by coney open.
	View bool `opt:"view"`

	Vhosts      int `opt:"vhosts,always"`
	Exchanges   int `opt:"exchanges,always"`
	Queues      int `opt:"queues,always"`
	Streams     int `opt:"streams,always"`
	Lists       int `opt:"lists,always"`
	Connections int `opt:"connections,always"`
	Channels    int `opt:"channels,always"`
	Consumers   int `opt:"consumers,always"`

	// Ready and Unacked are of the queues, Entries of the streams, and Items of the lists.
	Ready   int64 `opt:"ready,always"`
	Unacked int64 `opt:"unacked,always"`
	Entries int64 `opt:"entries,always"`
	Items   int64 `opt:"items,always"`
	// Lag is the furthest that any group or named consumer is behind its stream.
	Lag int64 `opt:"lag,always"`

	// Forwards counts the forwarding rules, and ForwardLag the messages that they have yet to send.
	Forwards     int   `opt:"forwards"`
	ForwardsDown int   `opt:"forwards-down"`
	ForwardLag   int64 `opt:"forward-lag"`

	Published  int64 `opt:"published,always"`
	Unroutable int64 `opt:"unroutable,always"`
	Traffic

	Commits      int64 `opt:"commits,always"`
	CommitMicros int64 `opt:"commit-us,always"`
	SyncMicros   int64 `opt:"sync-us,always"`

	FileBytes   int64 `opt:"file-bytes,always"`
	UnusedBytes int64 `opt:"unused-bytes,always"`
	WALBytes    int64 `opt:"wal-bytes,always"`
	MaxBytes    int64 `opt:"max-bytes"`
	// DiskFree is nil where the system does not tell.
	DiskFree *int64 `opt:"disk-free"`
	// Alarms gives the cause of each of AlarmNames that is raised.
	Alarms message.Table `opt:"alarms,always"`

	Meters store.Meters
}

// AlarmNames are the alarms that a Status can have.
var AlarmNames = []string{"disk", "wal", "memory", "connections"}

// Status describes the broker.
func (s *Session) Status(tx *store.Tx) (Status, error) {
	if err := s.RequireMonitor(); err != nil {
		return Status{}, err
	}
	b, space, meters := s.broker, tx.Space(), tx.Meters()
	status := Status{
		File: b.File(), View: b.config.View != "", Started: meters.Opened, Time: time.UnixMilli(tx.Wall()), Frozen: tx.Frozen,
		Vhosts: len(b.vhosts), Exchanges: len(b.exchanges), Connections: len(b.sessions),
		Published: meters.Traffic[store.Published], Unroutable: meters.Traffic[store.Unroutable], Traffic: describeTraffic(&meters.Traffic),
		Commits: meters.Commit.Count, CommitMicros: meters.Commit.Sum.Microseconds(), SyncMicros: meters.Sync.Sum.Microseconds(),
		FileBytes: space.FileBytes, UnusedBytes: space.UnusedBytes, WALBytes: space.WALBytes, MaxBytes: space.MaxBytes,
		Alarms: b.Alarms(tx), Meters: meters,
	}
	if space.DiskFree != math.MaxInt64 {
		status.DiskFree = &space.DiskFree
	}
	for _, f := range b.forwards.rules {
		info := f.describe(tx)
		if status.Forwards, status.ForwardLag = status.Forwards+1, status.ForwardLag+info.Lag; info.State == "down" {
			status.ForwardsDown++
		}
	}
	for other := range b.sessions {
		for _, ch := range other.channels {
			status.Channels++
			status.Consumers += len(ch.consumers)
		}
	}
	for _, d := range b.destinations {
		status.add(tx, d)
	}
	return status, nil
}

// Totals is Status for those who may have it. Anyone else gets the counts of what it may see.
func (s *Session) Totals(tx *store.Tx) (status Status, err error) {
	if s.RequireMonitor() == nil {
		return s.Status(tx)
	}
	vhosts, err := s.surveyed("", "")
	for _, v := range vhosts {
		status.Vhosts++
		for _, d := range v.destinations {
			if s.maySurvey(v, d.name) {
				status.add(tx, d)
				status.Add(describeTraffic(d.traffic()))
				status.Consumers, status.Published = status.Consumers+len(d.consumers), status.Stored
			}
		}
		for name := range v.exchanges {
			if s.maySurvey(v, name) {
				status.Exchanges++
			}
		}
	}
	own, _ := s.Connections() // it refuses whom the above does
	for _, c := range own {
		status.Connections++
		status.Channels += c.Channels
	}
	return status, err
}

func (s *Status) add(tx *store.Tx, d *Destination) {
	switch d.Kind {
	case QueueKind:
		s.Queues++
		s.Ready += d.Queue.Ready()
		s.Unacked += d.Queue.Unacked()
	case ListKind:
		s.Lists++
		s.Items += d.List.Len()
	default:
		s.Streams++
		s.Entries += d.Stream.Len()
		s.Lag = max(s.Lag, d.Stream.GreatestLag(tx))
	}
}

// Alarms gives the cause of each alarm that is raised.
func (b *Broker) Alarms(tx *store.Tx) message.Table {
	raised := message.Table{}
	for _, alarm := range tx.Alarms() {
		raised = raised.With(alarm.Name, message.String(alarm.Cause))
	}
	if _, full := b.budget.Output.Pressure(); full {
		raised = raised.With("memory", message.String("clients that do not read hold all the memory for output, so deliveries wait"))
	}
	if limit := b.config.Limits.MaxConnections; b.budget.Connections.Used() >= limit {
		raised = raised.With("connections", message.String(fmt.Sprintf("the broker has %d connections, which is its limit", limit)))
	}
	return raised
}
