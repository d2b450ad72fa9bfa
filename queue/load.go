package queue

import (
	"slices"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
)

type laneRow struct {
	Owner, Head, Tail int64
	Priority          uint8
	QueueID           int64 `db:"queue_id"`
	StaleBelow        int64 `db:"stale_below"`
	DoubtBelow        int64 `db:"doubt_below"`
	Lags              bool  // the file has messages beyond the saved tail
	HasUniqueKeys     bool  `db:"has_unique_keys"`
	counters
}

var (
	// This also reads two other tables. That is safe at load, when no writes to those tables are buffered.
	selectLanes = store.SQL("lane.load", format.Expand(`SELECT owner, queue_id, priority, head, tail, stale_below, doubt_below,
		count, bytes, transient_count, transient_bytes,
		EXISTS (SELECT 1 FROM message WHERE key $FROM_POSITION(owner, tail)) AS lags,
		EXISTS (SELECT 1 FROM unique_key WHERE key $OF_OWNER(owner)) AS has_unique_keys
		FROM lane ORDER BY owner`))
	selectDeliveries = store.SQL("delivery.load", `SELECT r.key, r.last_key, r.time, r.deliveries, r.consumer IS NOT NULL, r.state, r.error,
		coalesce(m.key, -1), length(m.body), m.flags
		FROM delivery r LEFT JOIN message m ON m.key BETWEEN r.key AND r.last_key ORDER BY r.key`)
	// Stale rows lie beyond the saved tail only in a snapshot, which has taken them from the table unsorted.
	countUnsaved = store.SQL("message.count", format.Expand(`SELECT coalesce(max(key), 0), $COUNTERS_WITHOUT_STALE
		FROM (SELECT ?+0 AS owner, ?+0 AS stale_below) l CROSS JOIN message m WHERE key BETWEEN ? AND ?`))
)

// LoadAll fills new, empty queues from the file. find returns a queue by its id. LoadAll reads the tracked messages and
// those that the saved counters do not cover, but never the backlog. Messages that were pending return to their
// original places. If restart is true, transient messages are dropped.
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
		l.doubtBelow, l.hasUniqueKeys, lanes[row.Owner] = row.DoubtBelow, row.HasUniqueKeys, l
	}
	loadDeliveries(tx, lanes, restart)
	unsorted := map[int64]*unsortedRow{}
	for _, row := range store.Select[unsortedRow](tx, countUnsorted) {
		unsorted[row.Owner] = &row
	}
	for _, row := range rows {
		l := lanes[row.Owner]
		if row.Lags {
			l.countUnsaved(tx)
		}
		if found := unsorted[row.Owner]; found != nil {
			l.loadUnsorted(tx, found)
		}
		l.queue.ready += l.waiting.Count
		l.queue.readyBytes += l.waiting.Bytes
		if restart && l.losesTransient() && (l.waiting.TransientCount > 0 || l.stale.Len() > 0) {
			l.dropTransient(tx)
		}
		l.resume(tx)
	}
}

func (l *lane) losesTransient() bool { return l.queue.options.Type != Quorum }

// deliveryRow is a row of the delivery table joined with one of its messages. message is -1 if the row has no messages
// left.
type deliveryRow struct {
	first, last, time, deliveries, hadConsumer int64
	state, lastError                           string
	message, size, flags                       int64
}

func loadDeliveries(tx *store.Tx, lanes map[int64]*lane, restart bool) {
	var row deliveryRow
	var damage error
	columns := []any{&row.first, &row.last, &row.time, &row.deliveries, &row.hadConsumer, &row.state, &row.lastError, &row.message, &row.size, &row.flags}
	tx.Each(selectDeliveries, columns, func() bool {
		if l := lanes[format.Owner(row.first)]; l != nil { // a row with no lane is garbage that has yet to be deleted
			damage = l.loadDelivery(tx, &row, restart)
		}
		return damage == nil
	})
	tx.Fail(damage)
}

// loadDelivery tracks one message of a delivery row. It uses tx only to read the clock.
func (l *lane) loadDelivery(tx *store.Tx, row *deliveryRow, restart bool) error {
	s := status{deliveries: row.deliveries, time: row.time, doubted: row.state == stateDoubted, lastError: row.lastError}
	reason := slices.Index(waitReasons[:], row.state)
	badLength, badState := row.last < row.first || row.last-row.first >= runLength, reason < 0 && !s.doubted
	if badLength || badState {
		return store.Damaged("delivery %d has an impossible length or state", row.first)
	}
	s.waiting = waitReason(max(reason, 0))
	first := format.Position(row.first)
	r, found := l.runs.around(first)
	if !found || r.first != first {
		r = run{first: first, length: row.last - row.first + 1, flags: runStored}
		if row.hadConsumer != 0 || row.message < 0 {
			r.flags |= runOutdated
			l.runs.outdated = append(l.runs.outdated, first)
		}
		l.head = max(l.head, first+r.length)
		l.tail = max(l.tail, l.head)
	}
	if row.message >= 0 {
		r.live++
		it := item{Key: format.Position(row.message), Value: s, Number: uint32(row.size)}
		isStale := format.Flags(row.flags)&format.Transient != 0 && (restart && l.losesTransient() || it.Key < l.staleBelow)
		switch {
		case isStale:
			l.stale.Put(it.Key, s, it.Number)
		case s.waiting == notWaiting:
			l.addReturned(it)
		case s.waiting == forRetry:
			failed := min(s.time+tx.Skew(), tx.Now()) // never in the future, even if the wall clock has been set back
			l.addRetrying(it, failed+l.queue.options.retryDelay(0, s.deliveries))
		default:
			l.addLetter(&l.letters, it)
		}
	}
	l.runs.put(r)
	return nil
}

// resume restarts the work that was in progress when the file was last written.
func (l *lane) resume(tx *store.Tx) {
	q := l.queue
	if !l.isEmpty() {
		tx.NextBatch(&q.work)
	}
	if l.letters.Len() > 0 {
		tx.NextBatch(&q.letters.send)
	}
	if l.retrying.Len() > 0 && !tx.Frozen {
		tx.NextBatch(&q.retries.timer)
	}
	if l.stale.Len() > 0 {
		tx.NextBatch(&l.tidying)
	}
	if len(l.runs.outdated) > 0 {
		tx.BeforeCommit(&l.flush)
	}
}

// countUnsaved adds the messages beyond the saved tail to the lane's counters.
func (l *lane) countUnsaved(tx *store.Tx) {
	var last int64
	var c counters
	tx.Get(countUnsaved, []any{&last, &c.Count, &c.Bytes, &c.TransientCount, &c.TransientBytes},
		l.owner, l.staleBelow, l.key(l.tail), l.key(format.MaxPosition))
	if last > 0 {
		l.tail = format.Position(last) + 1
	}
	l.waiting = l.waiting.plus(c)
	tx.NextBatch(&l.saveCounters)
}

// dropTransient subtracts the waiting transient messages from the counters, which makes them stale. Their rows are
// deleted when head passes them.
func (l *lane) dropTransient(tx *store.Tx) {
	w := l.waiting
	l.waiting = w.minus(w.transient())
	if u := l.unsorted; u != nil {
		u.counters = u.counters.minus(u.counters.transient())
	}
	l.queue.ready -= w.TransientCount
	l.queue.readyBytes -= w.TransientBytes
	l.staleBelow = l.tail
	l.saveAtCommit(tx)
	if l.waiting.Count == 0 {
		l.dropWaiting(tx)
	}
}
