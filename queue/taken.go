package queue

import (
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/packed"
)

// taken holds the messages below a lane's head that are not settled. Each is in exactly one of the
// maps, by its position, with the size of its body as its number.
type taken struct {
	held     packed.Map[status] // with consumers
	returned packed.Map[status] // ready again, in their old places
	letters  packed.Map[status] // dead, and waiting for room where they go
	stranded packed.Map[status] // dead, and with nowhere to go for now
	retrying packed.Map[status] // waiting here for a retry, since there was no room to move them
	lost     packed.Map[status] // transient ones that a restart has dropped, whose rows are still to go
}

// item is a message below its lane's head.
type item = packed.Entry[status]

// status is what is known of such a message.
type status struct {
	consumer *Consumer // nil unless it is held
	// deliveries counts its attempts.
	deliveries int64
	// time is the wall time of its last delivery, or of what made it wait.
	time    int64
	waiting waitReason
	// doubted says that an earlier consumer may have made an attempt that was not counted.
	doubted bool
	// uncounted says that its consumer is not known to have started on it. If also unannounced, that
	// consumer need not say when it does.
	uncounted, unannounced bool
}

// shownDeliveries is never 0 for a message that a consumer may have seen, since that is how all
// protocols tell a redelivery.
func (s *status) shownDeliveries() int64 {
	if s.doubted {
		return max(s.deliveries, 1)
	}
	return s.deliveries
}

// waitReason says why a message that no consumer holds is not ready either.
type waitReason uint8

// The reasons for a death are RabbitMQ's.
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

// statusAt returns the status that a message shares with others, or nil if the message is settled.
func (t *taken) statusAt(position int64) *status {
	for _, in := range [...]*packed.Map[status]{&t.held, &t.returned, &t.letters, &t.stranded, &t.retrying, &t.lost} {
		if shared, _ := in.GetShared(position); shared != nil {
			return shared
		}
	}
	return nil
}

// readTaken returns a message's record, which has no Message if the row is damaged or gone.
func (l *lane) readTaken(tx *store.Tx, it item) store.MessageRow {
	records := l.read(tx, it.Key, it.Key, 1)
	if len(records) == 0 {
		return store.MessageRow{}
	}
	records[0].Deliveries = it.Value.deliveries
	return records[0]
}

// forget removes a message for good that has been taken out of its map.
func (l *lane) forget(tx *store.Tx, it item) {
	l.leaveRun(tx, it.Key)
	l.remove(tx, it.Key)
	tx.Charge(0, int(it.Number))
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
