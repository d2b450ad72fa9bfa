package store

import (
	"time"

	"github.com/dustin/go-humanize"

	"github.com/coney/coney/internal/format"
)

// Event is something that happens to a message.
type Event uint8

// The events that are counted.
const (
	// Published is a message from a client. It counts once, however many copies are stored.
	Published Event = iota
	// Unroutable is a published message that went nowhere.
	Unroutable
	// Stored is a copy that was added to a queue, a stream or a list.
	Stored
	// Delivered includes Redelivered.
	Delivered
	Redelivered
	Acked
	// Dead is a message that became a dead letter: it expired, was rejected or exceeded a limit.
	Dead
	// Dropped is a dead letter that had no target, or that one of its targets did not get.
	Dropped
	Events
)

// Traffic is how often each event has happened.
type Traffic [Events]int64

// Meters counts what has happened since the file was opened, including what happened in dropped batches.
type Meters struct {
	Opened  time.Time
	Traffic Traffic
	// Evicted counts the stream entries that were dropped to make room in a full file.
	Evicted int64
	// Commit runs from a batch's start until it is on disk. Sync is the last part of that, in which
	// the WAL is written and synced. Checkpoint is the copying of the WAL into the file.
	Commit, Sync, Checkpoint Latency
}

// LatencyBounds are the upper bounds of a Latency's buckets.
var LatencyBounds = [...]time.Duration{
	100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 10 * time.Second,
}

// Latency is a histogram of durations.
type Latency struct {
	Count int64
	Sum   time.Duration
	// Within counts the durations up to each of LatencyBounds.
	Within [len(LatencyBounds)]int64
}

func (l *Latency) since(start time.Time) {
	took := time.Since(start)
	l.Count++
	l.Sum += took
	for i := len(LatencyBounds) - 1; i >= 0 && took <= LatencyBounds[i]; i-- {
		l.Within[i]++
	}
}

// Meters returns the counts so far.
func (tx *Tx) Meters() Meters { return tx.file.meters }

// Count adds an event to the broker's totals, and to own unless that is nil. own is the traffic of one queue, stream or
// exchange.
func (tx *Tx) Count(own *Traffic, event Event) { tx.CountMany(own, event, 1) }

// CountMany is Count for n messages.
func (tx *Tx) CountMany(own *Traffic, event Event, n int64) {
	tx.file.meters.Traffic[event] += n
	if own != nil {
		own[event] += n
	}
}

// CountDelivery counts a delivery. earlier is how many deliveries the message has had before.
func (tx *Tx) CountDelivery(own *Traffic, earlier int64) {
	tx.Count(own, Delivered)
	if earlier > 0 {
		tx.Count(own, Redelivered)
	}
}

// timeCommit is deferred by whatever commits the open transaction.
func (tx *Tx) timeCommit(start time.Time) {
	tx.file.meters.Sync.since(start)
	if began := tx.clock.read; !began.IsZero() {
		start = began
	}
	tx.file.meters.Commit.since(start)
}

// Alarm is a condition that needs an operator.
type Alarm struct{ Name, Cause string }

// Alarms returns the problems with disk space, as [Tx.Space] last measured it.
func (tx *Tx) Alarms() (all []Alarm) {
	s := &tx.space
	refusal := tx.checkRoom(forPublishing, demand{rows: format.PageSize})
	// Space.Alarm stays set until a publish succeeds, so it counts only if it is recent. Publishers that wait for room
	// renew it.
	if refusal == nil && tx.Now()-s.alarmAt <= 4*retryInterval {
		refusal = s.Alarm
	}
	if refusal != nil {
		all = append(all, Alarm{"disk", refusal.Error()})
	}
	if tx.sync.walTooLarge {
		all = append(all, Alarm{"wal", "the WAL has grown to " + humanize.IBytes(uint64(s.WALBytes)) + ", because another program holds a read open on the file"})
	}
	return all
}
