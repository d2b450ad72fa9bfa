package queue

import (
	"github.com/coney/coney/internal/store"
)

type laneRow struct {
	Owner, Head, Tail int64
	Priority          uint8
	QueueID           int64 `db:"queue_id"`
	StaleBelow        int64 `db:"stale_below"`
	DoubtBelow        int64 `db:"doubt_below"`
	Lags              bool
	counters
}

type deliveryRow struct {
	Key, Time, Deliveries int64
	LastKey               int64 `db:"last_key"`
	Outstanding           bool
}

type heldRow struct{ Key, Size, Flags int64 }

var (
	// It reads message too, which has no buffered writes at the start.
	selectLanes = store.SQL("lane.load", `SELECT owner, queue_id, priority, head, tail, stale_below, doubt_below,
		count, bytes, transient_count, transient_bytes,
		EXISTS (SELECT 1 FROM message WHERE key BETWEEN (owner << 45) + tail AND (owner << 45) + 0x1fffffffffff) AS lags
		FROM lane ORDER BY owner`)
	selectDeliveries = store.SQL("delivery.load",
		`SELECT key, last_key, time, deliveries, consumer IS NOT NULL AS outstanding FROM delivery ORDER BY key`)
	selectHeld = store.SQL("message.load-held",
		`SELECT key, length(body) AS size, flags FROM message WHERE key BETWEEN ? AND ? ORDER BY key`)
	countUnsaved = store.SQL("message.count", `SELECT coalesce(max(key), 0), count(*), coalesce(sum(length(body)), 0),
		coalesce(sum(flags & 1), 0), coalesce(sum(length(body) * (flags & 1)), 0) FROM message WHERE key BETWEEN ? AND ?`)
)

// LoadAll fills new, empty queues from the file; find returns one by its id. It reads the rows that
// were in flight and those that the saved counters do not cover, never the backlog. What was
// unacknowledged returns to its place, and after a restart transient messages are dropped.
func LoadAll(tx *store.Tx, find func(id int64) *Queue, restart bool) {
	rows := store.Select[laneRow](tx, selectLanes)
	lanes := make(map[int64]*lane, len(rows))
	for _, row := range rows {
		q := find(row.QueueID)
		if q == nil {
			tx.Fail(store.Damaged("lane %d belongs to no queue", row.Owner))
			return
		}
		tx.KeepOwner(row.Owner)
		l := q.addLane(row.Owner, row.Priority)
		l.head, l.tail, l.savedTail, l.staleBelow, l.waiting = row.Head, row.Tail, row.Tail, row.StaleBelow, row.counters
		l.doubtBelow, lanes[row.Owner] = row.DoubtBelow, l
	}
	for _, row := range store.Select[deliveryRow](tx, selectDeliveries) {
		if l := lanes[store.Owner(row.Key)]; l != nil { // else it is garbage, not yet swept
			l.loadRun(tx, row, restart && l.losesTransient())
		}
	}
	for _, row := range rows {
		l := lanes[row.Owner]
		if row.Lags {
			l.countUnsaved(tx)
		}
		l.queue.ready += l.waiting.Count
		l.queue.readyBytes += l.waiting.Bytes
		if restart && l.losesTransient() && l.waiting.TransientCount > 0 {
			l.dropTransient(tx)
		}
		if !l.isEmpty() {
			tx.NextBatch(&l.queue.work)
		}
	}
}

func (l *lane) losesTransient() bool { return l.queue.options.Type != Quorum }

func (l *lane) loadRun(tx *store.Tx, row deliveryRow, dropTransient bool) {
	if row.LastKey < row.Key || row.LastKey-row.Key >= runLength {
		tx.Fail(store.Damaged("delivery %d has an impossible length", row.Key))
		return
	}
	r := &run{lane: l, first: store.Position(row.Key), held: make([]*Held, row.LastKey-row.Key+1), time: row.Time, stored: true}
	for _, m := range store.Select[heldRow](tx, selectHeld, row.Key, row.LastKey) {
		position := store.Position(m.Key)
		if dropTransient && store.Flags(m.Flags)&store.Transient != 0 {
			l.remove(tx, position)
			continue
		}
		h := &Held{run: r, position: position, size: m.Size, deliveries: row.Deliveries}
		r.held[position-r.first] = h
		r.live++
		l.addReturned(h)
	}
	if row.Outstanding || r.live == 0 {
		r.change(tx)
	}
	l.head = max(l.head, store.Position(row.LastKey)+1)
	l.tail = max(l.tail, l.head)
}

func (l *lane) countUnsaved(tx *store.Tx) {
	var last int64
	var c counters
	tx.Get(countUnsaved, []any{&last, &c.Count, &c.Bytes, &c.TransientCount, &c.TransientBytes}, l.key(l.tail), l.key(store.MaxPosition))
	if c.Count > 0 {
		l.tail = store.Position(last) + 1
	}
	w := l.waiting
	l.waiting = counters{w.Count + c.Count, w.Bytes + c.Bytes, w.TransientCount + c.TransientCount, w.TransientBytes + c.TransientBytes}
	l.saveAtCommit(tx)
}

// dropTransient takes the waiting transient messages off the counters. Their rows go when head passes them.
func (l *lane) dropTransient(tx *store.Tx) {
	w := l.waiting
	l.waiting = counters{Count: w.Count - w.TransientCount, Bytes: w.Bytes - w.TransientBytes}
	l.queue.ready -= w.TransientCount
	l.queue.readyBytes -= w.TransientBytes
	l.staleBelow = l.tail
	l.saveAtCommit(tx)
	if l.waiting.Count == 0 {
		l.dropWaiting(tx)
	}
}
