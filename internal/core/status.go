package core

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// Status describes the whole broker. To get a rate, subtract an earlier Status from a later one.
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

	// Ready and Unacked count the queues' messages, Entries the streams' entries, and Items the lists' items.
	Ready   int64 `opt:"ready,always"`
	Unacked int64 `opt:"unacked,always"`
	Entries int64 `opt:"entries,always"`
	Items   int64 `opt:"items,always"`
	// Delayed is summed over the queues and streams, and DeadLetters over the queues. [queue.Info] explains both.
	Delayed     int64 `opt:"delayed"`
	DeadLetters int64 `opt:"dead-letters"`
	// Lag is the furthest that any group or named consumer is behind its stream.
	Lag int64 `opt:"lag,always"`

	// Forwards counts the forwarding rules, and ForwardLag the messages that they have yet to send.
	Forwards     int   `opt:"forwards"`
	ForwardsDown int   `opt:"forwards-down"`
	ForwardLag   int64 `opt:"forward-lag"`

	MQTTSessions      int   `opt:"mqtt-sessions"`
	MQTTConnected     int   `opt:"mqtt-connected"`
	MQTTSubscriptions int   `opt:"mqtt-subscriptions"`
	MQTTRetained      int64 `opt:"mqtt-retained"`
	// MQTTDropped counts the messages that were refused from MQTT clients, not stored for them, or not sent to them.
	MQTTDropped int64 `opt:"mqtt-dropped"`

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
	// DroppedWhenFull counts the stream entries that were dropped to make room, since the broker started.
	DroppedWhenFull int64 `opt:"dropped-when-full"`
	// DiskFree is nil if the system does not report it.
	DiskFree *int64 `opt:"disk-free"`
	// Alarms gives the cause of each of AlarmNames that is raised.
	Alarms message.Table `opt:"alarms,always"`

	Meters store.Meters
	// DiskReserve is the free space on the disk below which publishing is refused.
	DiskReserve int64
}

// AlarmNames are the alarms that a Status can have.
var AlarmNames = []string{"disk", "wal", "memory", "connections", "frozen"}

// Tally is the progress of one call of Status or Totals, which takes many batches in a large broker. The zero value is
// ready to use.
type Tally struct {
	walk   walk
	sums   Status
	summed bool // the destinations are in the sums, and the connections are next
}

// Status describes the broker. It may return ErrNotYet.
func (s *Session) Status(tx *store.Tx, t *Tally) (Status, error) {
	if err := s.RequireMonitor(); err != nil {
		return Status{}, err
	}
	if err := t.resume(tx, s); err != nil {
		return Status{}, err
	}
	b, space, meters, status := s.broker, tx.Space(), tx.Meters(), t.sums
	status.File, status.View, status.Frozen = cmp.Or(b.config.ViewName, b.config.Path), b.config.View != "", tx.Frozen
	status.Started, status.Time = meters.Opened, time.UnixMilli(tx.Wall())
	status.Published, status.Unroutable = meters.Traffic[store.Published], meters.Traffic[store.Unroutable]
	status.Traffic = describeTraffic(&meters.Traffic)
	status.Commits, status.CommitMicros, status.SyncMicros = meters.Commit.Count, meters.Commit.Sum.Microseconds(), meters.Sync.Sum.Microseconds()
	status.FileBytes, status.UnusedBytes, status.WALBytes, status.MaxBytes = space.FileBytes, space.UnusedBytes, space.WALBytes, space.MaxBytes
	status.MQTTSessions, status.MQTTConnected, status.MQTTSubscriptions = b.mqtt.sessions, b.mqtt.connected, b.mqtt.subscriptions
	status.MQTTRetained, status.MQTTDropped = b.retained.counts.Total(), b.mqtt.dropped
	status.Alarms, status.Meters, status.DroppedWhenFull = b.Alarms(tx), meters, meters.Evicted
	status.DiskReserve = tx.DiskReserve()
	if space.DiskFree != math.MaxInt64 {
		status.DiskFree = &space.DiskFree
	}
	for _, f := range b.forwards.rules {
		info := f.describe(tx)
		status.Forwards, status.ForwardLag = status.Forwards+1, status.ForwardLag+info.Lag
		if info.State == "down" {
			status.ForwardsDown++
		}
	}
	tx.Charge(len(b.forwards.rules), 0)
	return status, nil
}

// Totals is Status for a session that may monitor the broker. Any other session gets the counts of what it may see.
func (s *Session) Totals(tx *store.Tx, t *Tally) (Status, error) {
	if s.RequireMonitor() == nil {
		return s.Status(tx, t)
	}
	err := t.resume(tx, s)
	t.sums.Published = t.sums.Stored
	return t.sums, err
}

// resume adds the next slice of what the session may see to the sums. It returns ErrNotYet until everything is added.
func (t *Tally) resume(tx *store.Tx, s *Session) error {
	w := &t.walk
	more, err := w.slice(tx, s, func() error {
		if !t.summed {
			if err := w.eachVhost(Scope{}, t.addVhost); err != nil || w.paused {
				return err
			}
			t.summed, w.from = true, indexKey{}
		}
		w.eachConnection(t.addConnection)
		return nil
	})
	if more {
		return ErrNotYet
	}
	return err
}

func (t *Tally) addVhost(v *vhost) {
	w, sums := &t.walk, &t.sums
	isMonitor := w.session.RequireMonitor() == nil
	w.inTurn(func() {
		w.destinationsIn(v, Scope{}, func(d *Destination) {
			w.groupsIn(d, func(g stream.GroupInfo) { sums.Lag = max(sums.Lag, g.Lag) })
			w.offsetsIn(d, func(o stream.OffsetInfo) { sums.Lag = max(sums.Lag, o.Lag) })
			if w.paused {
				return
			}
			sums.add(d)
			sums.Add(describeTraffic(d.traffic()))
			if !isMonitor { // a monitor's count comes from the connections, and has live subscriptions too
				sums.Consumers += len(d.consumers)
			}
		})
	}, func() {
		w.exchangesIn(v, Scope{}, func(*Exchange) { sums.Exchanges++ })
	}, func() { sums.Vhosts++ })
}

func (t *Tally) addConnection(other *Session) {
	info := other.describe()
	t.sums.Connections++
	t.sums.Channels += info.Channels
	if t.walk.session.RequireMonitor() == nil {
		t.sums.Consumers += info.Consumers
	}
}

func (s *Status) add(d *Destination) {
	counts := d.engine.counts()
	s.Delayed += counts.Delayed
	s.DeadLetters += counts.DeadLetters
	s.Unacked += counts.Unacked
	switch d.Kind {
	case QueueKind:
		s.Queues++
		s.Ready += counts.Ready
	case ListKind:
		s.Lists++
		s.Items += counts.Ready
	default:
		s.Streams++
		s.Entries += counts.Ready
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
	if b.awaitsThaw(tx) {
		raised = raised.With("frozen", message.String(frozenWarning))
	}
	return raised
}
