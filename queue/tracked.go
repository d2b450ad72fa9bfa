package queue

import (
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/packed"
)

// tracked holds the messages below a lane's head that are still in the queue. Each message is in exactly one of the
// maps. An entry's key is the message's position, and its number is the size of the body.
type tracked struct {
	pending    packed.Map[status] // delivered and not yet settled
	returned   packed.Map[status] // ready again, in their original places
	letters    packed.Map[status] // dead letters that wait for their turn, or for room in a target
	unroutable packed.Map[status] // dead letters that have no target for now
	retrying   packed.Map[status] // retries that wait in place, because there was no room to move them
	stale      packed.Map[status] // transient messages dropped by a restart, whose rows are not yet deleted
}

// item is a tracked message.
type item = packed.Entry[status]

// status is the delivery state of a tracked message.
type status struct {
	consumer *Consumer // nil unless the message is pending
	// deliveries is how many attempts have been counted.
	deliveries int64
	// time is the wall time of the last delivery or, if the message waits, of the failure or death that made it wait.
	time    int64
	waiting waitReason
	// lastError is what the consumer said about the last failed attempt.
	lastError string
	// doubted says that an earlier consumer may have made an attempt that was not counted.
	doubted bool
	// uncounted says that the current delivery has not been counted, because the consumer is not known to have started
	// on the message. unannounced says that the consumer may also start without reporting it.
	uncounted, unannounced bool
}

// shownDeliveries returns the delivery count that clients see. It is at least 1 for a message that a consumer may have
// seen, because every protocol derives its redelivered flag from this count.
func (s *status) shownDeliveries() int64 {
	if s.doubted {
		return max(s.deliveries, 1)
	}
	return s.deliveries
}

// waitReason says why a message is neither pending nor ready: it waits for a retry, or it is a dead letter.
type waitReason uint8

// The reasons for dead-lettering, and their names in waitReasons, are RabbitMQ's.
const (
	notWaiting waitReason = iota
	forRetry
	reasonRejected
	reasonExpired
	reasonMaxLength
	reasonDeliveryLimit
)

var waitReasons = [...]string{
	forRetry: "retry", reasonRejected: "rejected", reasonExpired: "expired", reasonMaxLength: "maxlen", reasonDeliveryLimit: "delivery_limit",
}

func (r waitReason) String() string { return waitReasons[r] }

// statusAt returns a tracked message's status, which other messages share. It returns nil if the message has been
// removed.
func (t *tracked) statusAt(position int64) *status {
	for _, in := range [...]*packed.Map[status]{&t.pending, &t.returned, &t.letters, &t.unroutable, &t.retrying, &t.stale} {
		if shared, _ := in.GetShared(position); shared != nil {
			return shared
		}
	}
	return nil
}

// readTracked reads a tracked message from the file. The result's Message is nil if the row is damaged or missing.
func (l *lane) readTracked(tx *store.Tx, it item) store.MessageRow {
	rows := l.read(tx, it.Key, it.Key, 1)
	if len(rows) == 0 {
		return store.MessageRow{}
	}
	rows[0].Deliveries = it.Value.deliveries
	return rows[0]
}

// removeTracked removes a message from the queue for good. The caller has taken the message out of its map.
func (l *lane) removeTracked(tx *store.Tx, it item) {
	l.leaveRun(tx, it.Key)
	l.deleteRow(tx, it.Key)
	// Deleting a large body rewrites only the page on which its row starts. Its other pages are just freed.
	tx.Charge(0, min(int(it.Number), format.PageSize+int(it.Number)/8))
}

func (l *lane) addReturned(it item) {
	l.returned.Put(it.Key, it.Value, it.Number)
	l.queue.ready++
	l.queue.readyBytes += int64(it.Number)
	l.queue.headChecked = false
}

func (l *lane) takeReturned(tx *store.Tx, position int64) item {
	it, _ := l.returned.Take(position)
	l.reread.Clear(tx)
	l.queue.ready--
	l.queue.readyBytes -= int64(it.Number)
	return it
}
