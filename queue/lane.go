package queue

import (
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// laneCacheBytes limits the newly published messages that a lane keeps in memory for its consumers.
const laneCacheBytes = 2 << 20

// lane holds a queue's messages of one priority, in the order of their positions.
//
// The messages from head up to tail are the waiting messages. They have not been delivered since they joined the lane,
// and memory has only their counters. The messages below head that are still in the queue are tracked one by one.
type lane struct {
	queue    *Queue
	owner    int64
	priority uint8

	head, tail int64
	staleBelow int64 // transient messages below this position were dropped by a restart
	doubtBelow int64 // the advance mark that the file had at the start
	mark       advanceMark
	eras       store.Eras
	waiting    counters
	cache      store.Cache // the first waiting messages
	reread     store.Cache // the first of the returned messages

	unsorted *unsortedMessages // nil if all the messages are in the table message
	appends  store.Appends

	hasUniqueKeys bool // the table unique_key may have rows of this lane

	tracked
	runs runs
	// While rerouting is true, the unroutable letters from rerouteFrom on have yet to be tried again.
	rerouting   bool
	rerouteFrom int64

	savedTail int64 // the tail as the lane's row has it
	mustSave  bool
	removed   []positionRange // the rows to delete at the commit

	flush, saveCounters, extension, tidying store.Task
}

// counters describe a lane's waiting messages.
type counters struct {
	Count, Bytes   int64
	TransientCount int64 `db:"transient_count"`
	TransientBytes int64 `db:"transient_bytes"`
}

func (c *counters) add(r *store.MessageRow, n int64) {
	c.Count += n
	c.Bytes += n * int64(r.Size)
	if r.Flags&format.Transient != 0 {
		c.TransientCount += n
		c.TransientBytes += n * int64(r.Size)
	}
}

func (c counters) plus(other counters) counters {
	return counters{c.Count + other.Count, c.Bytes + other.Bytes, c.TransientCount + other.TransientCount, c.TransientBytes + other.TransientBytes}
}

func (c counters) minus(other counters) counters {
	return c.plus(counters{-other.Count, -other.Bytes, -other.TransientCount, -other.TransientBytes})
}

// transient returns the part of the counters that a restart drops.
func (c counters) transient() counters {
	return counters{c.TransientCount, c.TransientBytes, c.TransientCount, c.TransientBytes}
}

func newLane(q *Queue, owner int64, priority uint8) *lane {
	l := &lane{queue: q, owner: owner, priority: priority}
	l.flush.Do, l.saveCounters.Do, l.extension.Do, l.tidying.Do = l.writeChanges, l.save, l.extendMark, l.tidy
	return l
}

func (l *lane) key(position int64) int64 { return format.Key(l.owner, position) }

// count adds r to the counters if n is 1, and subtracts r if n is -1.
func (l *lane) count(r *store.MessageRow, n int64) {
	l.waiting.add(r, n)
	l.queue.ready += n
	l.queue.readyBytes += n * int64(r.Size)
}

// messageInserts add rows to a table of messages. bare is for a row whose other columns have their defaults.
type messageInserts struct{ bare, full *store.Insert }

var (
	intoMessage = messageInserts{
		bare: store.NewInsert("message.add-bare", `INSERT INTO message (key, time, checksum, flags, body)`),
		full: store.NewInsert("message.add",
			`INSERT INTO message (key, time, checksum, skew, deliveries, flags, exchange, routing_key, properties, headers, body)`),
	}
	readMessages = store.MessageQuery{
		Statement: store.SQL("message.read",
			`SELECT `+format.MessageColumns+`, skew, deliveries FROM message WHERE key BETWEEN ? AND ? ORDER BY key LIMIT ?+0`),
		Finish: func(r *store.MessageRow, skew, deliveries int64) { r.Skew, r.Deliveries = skew, deliveries },
	}
)

func (l *lane) append(tx *store.Tx, m *message.Message, past Past) {
	q := l.queue
	if q.Forwarded {
		l.eras.Enter(tx, l.key(l.tail))
	}
	r := tx.NewMessageRow(l.key(l.tail), m, q.name)
	r.Deliveries = past.Deliveries
	if past.Joined != 0 {
		r.Skew = past.Joined - r.Time
	}
	c := tx.Encode(&r)
	into := l.chooseTable(tx, &r, &c)
	if c.Bare() && r.Skew == 0 && r.Deliveries == 0 {
		tx.Insert(into.bare, r.RowID, r.Time, c.Checksum, int64(r.Flags), c.Body)
	} else {
		tx.Insert(into.full, r.RowID, r.Time, c.Checksum, r.Skew, r.Deliveries, int64(r.Flags),
			store.Null(c.Exchange), store.Null(c.Key), store.Null(c.Properties), store.Null(c.Headers), c.Body)
	}
	if key := codec.UniqueKey(m); key != "" {
		l.addUniqueKey(tx, r.RowID, key)
	}
	wasEmpty := l.waiting.Count == 0
	cacheHasAll := int64(len(l.cache.Rows())) == l.waiting.Count && l.head >= l.staleBelow
	if cacheHasAll && (wasEmpty || q.consumers.count > 0 && l.cache.Bytes() < laneCacheBytes) {
		l.cache.Push(tx, r)
	}
	q.headChecked = q.headChecked && !wasEmpty
	l.tail++
	l.count(&r, 1)
}

// read returns the first of the messages with positions from first to last, and at most limit of them.
func (l *lane) read(tx *store.Tx, first, last int64, limit int) []store.MessageRow {
	rows := make([]store.MessageRow, 0, limit)
	if first < l.sortedTail() {
		rows = tx.ReadMessages(rows, readMessages, l.queue.name, l.key(first), l.key(last), limit)
	}
	if len(rows) == 0 && l.unsorted != nil {
		rows = tx.ReadMessages(rows, readUnsorted, l.queue.name, max(l.key(first), l.unsorted.First), l.key(last), limit)
	}
	return rows
}

// ReadAfter implements [store.Source].
func (l *lane) ReadAfter(tx *store.Tx, position int64, limit int) []store.MessageRow {
	return l.read(tx, position+1, l.tail-1, limit)
}

func (l *lane) isStale(r *store.MessageRow) bool {
	return r.Flags&format.Transient != 0 && format.Position(r.RowID) < l.staleBelow
}

func (l *lane) isEmpty() bool { return l.waiting.Count == 0 && l.returned.Len() == 0 }

// hasFront reports whether front can return without reading the file.
func (l *lane) hasFront() bool {
	if first, found := l.returned.Next(0); found {
		return len(l.reread.Rows()) > 0 && l.reread.Rows()[0].RowID == l.key(first.Key)
	}
	return l.waiting.Count == 0 || len(l.cache.Rows()) > 0
}

// front returns the lane's next message, and leaves it in the lane. It returns nil if the lane is empty, or if the
// batch filled up while front was skipping stale or damaged messages.
func (l *lane) front(tx *store.Tx) *store.MessageRow {
	for l.returned.Len() > 0 {
		if l.hasFront() {
			return &l.reread.Rows()[0]
		}
		first, _ := l.returned.Next(0)
		l.reread.Clear(tx)
		if r := l.readTracked(tx, first); r.Message != nil {
			l.reread.Push(tx, r)
		} else {
			tx.ReportDamage()
			l.leaveRun(tx, l.takeReturned(tx, first.Key).Key) // the damaged row stays in the file, where it can be examined
			if tx.Failed() {
				return nil
			}
		}
	}
	for skipped := false; l.waiting.Count > 0 && (!skipped || !tx.BatchFull()); skipped = true {
		if len(l.cache.Rows()) == 0 {
			l.cache.Fill(tx, l, l.read(tx, l.head, l.tail-1, l.cache.NextPage()))
		}
		if len(l.cache.Rows()) == 0 {
			tx.ReportDamage() // the counters include rows that are missing from the file
			l.dropWaiting(tx)
			break
		}
		switch r := &l.cache.Rows()[0]; {
		case l.isStale(r):
			l.deleteRow(tx, format.Position(r.RowID))
			l.advanceHead(tx)
		case r.Message == nil: // the damaged row stays in the file, where it can be examined
			l.count(r, -1)
			l.advanceHead(tx)
			l.saveAtCommit(tx)
		default:
			return r
		}
	}
	return nil
}

// advanceHead moves head past the first cached message.
func (l *lane) advanceHead(tx *store.Tx) {
	position := format.Position(l.cache.Rows()[0].RowID)
	l.sortUpTo(tx, position)
	l.cache.Pop(tx)
	l.head = position + 1
	// For positions beyond the saved tail, LoadAll works out head and the counters from the rows, so the lane need not
	// be saved. But if all those rows are gone, their positions are used again after a restart. A forwarded queue must
	// avoid that, because the remote broker would drop the new messages as duplicates.
	if position < l.savedTail || l.queue.Forwarded {
		l.saveAtCommit(tx)
	}
	if l.waiting.Count == 0 && l.head < l.staleBelow {
		l.dropWaiting(tx)
	}
}

// pop takes the message that front returned out of the ready messages. inRun is true for a returned message, which
// already belongs to a run, and false for a message from the head.
func (l *lane) pop(tx *store.Tx) (r store.MessageRow, it item, inRun bool) {
	l.queue.headChecked = false
	if l.returned.Len() > 0 {
		r = l.reread.Rows()[0]
		tx.NeedSync()
		return r, l.takeReturned(tx, format.Position(r.RowID)), true
	}
	r = l.cache.Rows()[0]
	position := format.Position(r.RowID)
	l.markDelivered(tx, position)
	l.count(&r, -1)
	l.advanceHead(tx)
	return r, item{Key: position, Value: l.statusOf(&r), Number: uint32(r.Size)}, false
}

// savePopped writes what became of a message that pop returned. Either the message has left the queue, or it is now
// tracked.
func (l *lane) savePopped(tx *store.Tx, it item, inRun, left bool) {
	switch {
	case left && inRun:
		l.removeTracked(tx, it)
	case left:
		l.deleteRow(tx, it.Key)
	case inRun:
		l.changeRun(tx, it.Key, runChanged)
	default:
		l.joinRun(tx, it.Key)
	}
}

// statusOf returns the status of a waiting message.
func (l *lane) statusOf(r *store.MessageRow) status {
	return status{deliveries: r.Deliveries, doubted: format.Position(r.RowID) < l.doubtBelow}
}

// dropWaiting discards all the waiting messages. The store deletes their rows later.
func (l *lane) dropWaiting(tx *store.Tx) {
	l.discardRows(tx, l.head, l.tail-1)
	l.dropUnsorted(tx)
	l.queue.ready -= l.waiting.Count
	l.queue.readyBytes -= l.waiting.Bytes
	l.head, l.waiting = l.tail, counters{}
	l.cache.Clear(tx)
	l.saveAtCommit(tx)
}

func (l *lane) saveAtCommit(tx *store.Tx) {
	l.mustSave = true
	tx.BeforeCommit(&l.flush)
}

var (
	// A lane's queue never changes. Replacing the whole row would also rewrite a page of the index on queue_id.
	saveLane = store.SQL("lane.upsert", `INSERT INTO lane
		(owner, queue_id, priority, head, tail, stale_below, doubt_below, count, bytes, transient_count, transient_bytes)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (owner) DO UPDATE SET
		head = excluded.head, tail = excluded.tail, stale_below = excluded.stale_below, doubt_below = excluded.doubt_below,
		count = excluded.count, bytes = excluded.bytes, transient_count = excluded.transient_count, transient_bytes = excluded.transient_bytes`)
	deleteLane = store.SQL("lane.delete", `DELETE FROM lane WHERE owner = ?`)
)

func (l *lane) save(tx *store.Tx) {
	w, tail := l.waiting, l.sortedTail()
	if l.unsorted != nil {
		w = w.minus(l.unsorted.counters)
	}
	tx.Exec(saveLane, l.owner, l.queue.id, int64(l.priority), l.head, tail, l.staleBelow, max(l.doubtBelow, l.mark.below),
		w.Count, w.Bytes, w.TransientCount, w.TransientBytes)
	l.savedTail, l.mustSave = tail, false
}

func (l *lane) delete(tx *store.Tx) {
	tx.Cancel(&l.flush)
	tx.Cancel(&l.saveCounters)
	tx.Cancel(&l.extension)
	tx.Cancel(&l.tidying)
	tx.Cancel(&l.mark.expiry)
	l.cache.Clear(tx)
	l.reread.Clear(tx)
	tx.Exec(deleteLane, l.owner)
	l.dropUnsorted(tx)
	tx.DiscardUnsorted(l.owner)
	tx.DiscardOwner(store.Messages, l.owner)
	tx.DiscardOwner(store.Deliveries, l.owner)
	if l.hasUniqueKeys {
		tx.DiscardOwner(store.UniqueKeys, l.owner)
	}
	tx.DiscardEras(l.owner)
	tx.FreeOwner(l.owner)
}
