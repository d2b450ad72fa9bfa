package queue

import (
	"slices"

	"github.com/google/btree"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// laneCacheBytes is how much of what is published a lane keeps in memory for its consumers.
const laneCacheBytes = 2 << 20

// lane holds a queue's messages of one priority. Those from head on have never been delivered and
// are known only by their counters; each one below head has a Held.
type lane struct {
	queue    *Queue
	owner    int64
	priority uint8

	head, tail int64
	staleBelow int64
	doubtBelow int64 // a lease covered these when the broker crashed
	lease      lease
	eras       store.Eras
	waiting    counters
	cache      store.Cache // the first records from head on
	returned   *btree.BTreeG[*Held]
	reread     store.Record // of the first returned message

	savedTail int64
	mustSave  bool
	settled   []int64 // positions to delete at the commit
	changed   []*run
	open      *run // the run that deliveries of this batch may still join

	flush, checkpoint, renewal store.Task
}

// counters describe a lane's messages from head on.
type counters struct {
	Count, Bytes   int64
	TransientCount int64 `db:"transient_count"`
	TransientBytes int64 `db:"transient_bytes"`
}

func (c *counters) add(r *store.Record, n int64) {
	c.Count += n
	c.Bytes += n * int64(r.Size)
	if r.Flags&store.Transient != 0 {
		c.TransientCount += n
		c.TransientBytes += n * int64(r.Size)
	}
}

func newLane(q *Queue, owner int64, priority uint8) *lane {
	l := &lane{queue: q, owner: owner, priority: priority}
	l.flush.Do, l.checkpoint.Do, l.renewal.Do = l.writeChanges, l.save, l.renewLease
	return l
}

func (l *lane) key(position int64) int64 { return store.Key(l.owner, position) }

// count adds r to the waiting messages, or with n = -1 takes it off.
func (l *lane) count(r *store.Record, n int64) {
	l.waiting.add(r, n)
	l.queue.ready += n
	l.queue.readyBytes += n * int64(r.Size)
}

var (
	messageHeap = store.KeyedHeap("message", "length(body)")
	insertBare  = store.NewInsert("message.add-bare", `INSERT INTO message (key, time, checksum, flags, body)`)
	insertFull  = store.NewInsert("message.add",
		`INSERT INTO message (key, time, checksum, skew, deliveries, flags, exchange, routing_key, properties, headers, body)`)
	readMessages = store.Reading{
		Statement: store.SQL("message.read",
			`SELECT `+store.RecordColumns+`, skew, deliveries FROM message WHERE key BETWEEN ? AND ? ORDER BY key LIMIT ?+0`),
		Finish: func(r *store.Record, skew, deliveries int64) { r.Skew, r.Deliveries = skew, deliveries },
	}
)

func (l *lane) append(tx *store.Tx, m *message.Message, deliveries int64) {
	q := l.queue
	if q.Forwarded {
		l.eras.Enter(tx, l.key(l.tail))
	}
	r := tx.NewRecord(l.key(l.tail), m, q.name)
	r.Deliveries = deliveries
	if c := tx.Encode(&r); c.Bare() && r.Skew == 0 && deliveries == 0 {
		tx.Insert(insertBare, r.Row, r.Time, c.Checksum, int64(r.Flags), c.Body)
	} else {
		tx.Insert(insertFull, r.Row, r.Time, c.Checksum, r.Skew, deliveries, int64(r.Flags),
			store.Null(c.Exchange), store.Null(c.Key), store.Null(c.Properties), store.Null(c.Headers), c.Body)
	}
	wasEmpty := l.waiting.Count == 0
	cacheHasAll := int64(len(l.cache.Records())) == l.waiting.Count && l.head >= l.staleBelow
	if cacheHasAll && (wasEmpty || len(q.consumers) > 0 && l.cache.Bytes() < laneCacheBytes) {
		l.cache.Push(tx, r)
	}
	q.headChecked = q.headChecked && !wasEmpty
	l.tail++
	l.count(&r, 1)
	tx.AtCheckpoint(&l.checkpoint, r.Size)
}

// read returns up to limit records from first to last.
func (l *lane) read(tx *store.Tx, first, last int64, limit int) []store.Record {
	records := tx.ReadRecords(make([]store.Record, 0, limit), readMessages, l.queue.name, l.key(first), l.key(last), limit)
	for i := 0; i < len(records) && store.Position(records[i].Row) < l.doubtBelow; i++ {
		records[i].Deliveries = max(records[i].Deliveries, 1)
	}
	return records
}

// ReadAfter implements [store.Source].
func (l *lane) ReadAfter(tx *store.Tx, position int64, limit int) []store.Record {
	return l.read(tx, position+1, l.tail-1, limit)
}

func (l *lane) isStale(r *store.Record) bool {
	return r.Flags&store.Transient != 0 && store.Position(r.Row) < l.staleBelow
}

func (l *lane) firstReturned() *Held {
	if l.returned == nil {
		return nil
	}
	h, _ := l.returned.Min()
	return h
}

func (l *lane) isEmpty() bool { return l.waiting.Count == 0 && l.firstReturned() == nil }

// front returns the lane's next message. It returns nil if the lane is empty, or if the batch
// filled up while it passed over messages that do not count.
func (l *lane) front(tx *store.Tx) *store.Record {
	for h := l.firstReturned(); h != nil; h = l.firstReturned() {
		if l.reread.Message == nil || l.reread.Row != l.key(h.position) {
			l.reread = h.read(tx)
		}
		if l.reread.Message != nil {
			l.reread.Deliveries = h.deliveries
			return &l.reread
		}
		tx.FoundDamage()
		l.takeReturned(h)
		h.forget(tx)
	}
	for skipped := false; l.waiting.Count > 0 && (!skipped || !tx.Full()); skipped = true {
		if len(l.cache.Records()) == 0 {
			l.cache.Fill(tx, l, l.read(tx, l.head, l.tail-1, l.cache.NextPage()))
		}
		if len(l.cache.Records()) == 0 {
			tx.FoundDamage() // the counters promised rows that damage has taken
			l.dropWaiting(tx)
			break
		}
		switch r := &l.cache.Records()[0]; {
		case l.isStale(r):
			l.remove(tx, store.Position(r.Row))
			l.pass(tx)
		case r.Message == nil: // the row stays in the file, as evidence
			l.count(r, -1)
			l.pass(tx)
			l.saveAtCommit(tx)
		default:
			return r
		}
	}
	return nil
}

// pass moves head past the first cached record.
func (l *lane) pass(tx *store.Tx) {
	position := store.Position(l.cache.Records()[0].Row)
	l.cache.Pop(tx)
	// Beyond the saved tail, the start finds head and the counters from the rows themselves. If they
	// are all gone it uses their positions again, which a far side would take for repeats.
	if l.head = position + 1; position < l.savedTail || l.queue.Forwarded {
		l.saveAtCommit(tx)
	}
	if l.waiting.Count == 0 && l.head < l.staleBelow {
		l.dropWaiting(tx)
	}
}

// pop takes the record that front returned out of the ready messages. It returns its Held if it had
// been delivered before.
func (l *lane) pop(tx *store.Tx) (store.Record, *Held) {
	l.queue.headChecked = false
	if h := l.firstReturned(); h != nil {
		r := l.reread
		tx.NeedSync()
		l.takeReturned(h)
		return r, h
	}
	r := l.cache.Records()[0]
	l.cover(tx, store.Position(r.Row))
	l.count(&r, -1)
	l.pass(tx)
	return r, nil
}

// drop is pop for a message that leaves the queue for good.
func (l *lane) drop(tx *store.Tx) store.Record {
	r, h := l.pop(tx)
	if h != nil {
		h.forget(tx)
	}
	l.remove(tx, store.Position(r.Row))
	return r
}

func (l *lane) addReturned(h *Held) {
	if l.returned == nil {
		l.returned = btree.NewG(16, func(a, b *Held) bool { return a.position < b.position })
	}
	l.returned.ReplaceOrInsert(h)
	l.queue.ready++
	l.queue.readyBytes += h.size
	l.queue.headChecked = false
}

func (l *lane) takeReturned(h *Held) {
	l.returned.Delete(h)
	l.reread = store.Record{}
	l.queue.ready--
	l.queue.readyBytes -= h.size
}

// remove deletes a row at the commit, together with its neighbours.
func (l *lane) remove(tx *store.Tx, position int64) {
	l.settled = append(l.settled, position)
	tx.Charge(1, 0)
	tx.BeforeCommit(&l.flush)
}

func (l *lane) dropWaiting(tx *store.Tx) {
	tx.Discard(messageHeap, l.key(l.head), l.key(l.tail)-1)
	l.queue.ready -= l.waiting.Count
	l.queue.readyBytes -= l.waiting.Bytes
	l.head, l.waiting = l.tail, counters{}
	l.cache.Clear(tx)
	l.saveAtCommit(tx)
}

func (l *lane) purge(tx *store.Tx) {
	for h := l.firstReturned(); h != nil; h = l.firstReturned() {
		l.takeReturned(h)
		h.forget(tx)
		l.remove(tx, h.position)
	}
	if l.waiting.Count > 0 {
		l.dropWaiting(tx)
	}
}

func (l *lane) saveAtCommit(tx *store.Tx) {
	l.mustSave = true
	tx.BeforeCommit(&l.flush)
}

func (l *lane) writeChanges(tx *store.Tx) {
	slices.Sort(l.settled)
	for i := 0; i < len(l.settled); {
		first := i
		for i++; i < len(l.settled) && l.settled[i] == l.settled[i-1]+1; {
			i++
		}
		tx.Delete(messageHeap, l.key(l.settled[first]), l.key(l.settled[i-1]))
	}
	for _, r := range l.changed {
		r.write(tx)
	}
	l.settled, l.changed, l.open = nil, nil, nil
	if l.mustSave {
		l.save(tx)
	}
}

var (
	saveLane = store.SQL("lane.save", `INSERT OR REPLACE INTO lane
		(owner, queue_id, priority, head, tail, stale_below, doubt_below, count, bytes, transient_count, transient_bytes)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`)
	deleteLane = store.SQL("lane.delete", `DELETE FROM lane WHERE owner = ?`)
)

func (l *lane) save(tx *store.Tx) {
	w := l.waiting
	tx.Exec(saveLane, l.owner, l.queue.id, int64(l.priority), l.head, l.tail, l.staleBelow, max(l.doubtBelow, l.lease.below),
		w.Count, w.Bytes, w.TransientCount, w.TransientBytes)
	l.savedTail, l.mustSave = l.tail, false
}

func (l *lane) delete(tx *store.Tx) {
	tx.Cancel(&l.flush)
	tx.Cancel(&l.checkpoint)
	tx.Cancel(&l.renewal)
	tx.Cancel(&l.lease.expiry)
	l.cache.Clear(tx)
	tx.Exec(deleteLane, l.owner)
	tx.DiscardOwner(messageHeap, l.owner)
	tx.DiscardOwner(deliveryHeap, l.owner)
	tx.DiscardEras(l.owner)
	tx.FreeOwner(l.owner)
}
