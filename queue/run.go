package queue

import (
	"cmp"
	"slices"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/packed"
)

// runLength is the most positions in a run. It bounds the work of rewriting a run.
const runLength = 256

// run is a range of neighbouring tracked messages that share one row of the delivery table. Removing one of the
// messages deletes its own row, and leaves the delivery row unchanged. The delivery row is deleted with the last
// message.
type run struct {
	first, length int64
	live          int64 // how many of its messages are still in the queue
	flags         runFlags
}

type runFlags uint8

const (
	runStored   runFlags = 1 << iota // the run has a row in the file
	runChanged                       // the row must be written in this batch
	runOutdated                      // the row should be written when a batch has room
)

// runs holds a lane's runs.
type runs struct {
	byFirst           packed.Map[struct{}] // each entry's number packs a run's flags, live count and length
	changed, outdated []int64              // the first positions of the runs with runChanged and with runOutdated
	open              run                  // the run that this batch's deliveries may still join; not yet in byFirst
	// recent is the run that a message last left. It is cached because the next message to leave is usually a
	// neighbour. Its live count is newer than the one in byFirst.
	recent run
}

func (r *run) covers(position int64) bool { return r.first <= position && position < r.first+r.length }

// runBits is how many bits a run's length, and its live count, each take in byFirst.
const runBits = 12

func (all *runs) put(r run) {
	all.byFirst.Put(r.first, struct{}{}, uint32(r.flags)<<(2*runBits)|uint32(r.live<<runBits|r.length))
}

// around returns the run that contains a position or, if there is none, the last run before the position.
func (all *runs) around(position int64) (run, bool) {
	if all.recent.length > 0 {
		all.put(all.recent)
		all.recent = run{}
	}
	if position >= all.open.first {
		all.closeOpen()
	}
	e, found := all.byFirst.Previous(position)
	const mask = 1<<runBits - 1
	return run{e.Key, int64(e.Number & mask), int64(e.Number >> runBits & mask), runFlags(e.Number >> (2 * runBits))}, found
}

func (all *runs) closeOpen() {
	if all.open.length > 0 {
		all.put(all.open)
		all.changed, all.open = append(all.changed, all.open.first), run{}
	}
}

// joinRun adds a message that has just left the head to the open run, or starts a new run with it.
func (l *lane) joinRun(tx *store.Tx, position int64) {
	open := &l.runs.open
	if open.length == 0 || open.first+open.length != position || open.length == runLength {
		l.runs.closeOpen()
		*open = run{first: position, flags: runChanged}
		tx.BeforeCommit(&l.flush)
	}
	open.length++
	open.live++
}

// leaveRun takes a message that is leaving the queue out of its run.
func (l *lane) leaveRun(tx *store.Tx, position int64) {
	r := &l.runs.recent
	if !r.covers(position) {
		*r, _ = l.runs.around(position)
	}
	r.live--
	if r.live == 0 {
		l.flagRun(tx, r, runChanged)
	}
}

// changeRun notes that a message's status has changed, so that its run must be rewritten. With runChanged, the run is
// rewritten in this batch. With runOutdated it may be rewritten later. Use runOutdated for a change that LoadAll would
// make anyway after a crash, such as returning a pending message.
func (l *lane) changeRun(tx *store.Tx, position int64, flag runFlags) {
	if r, _ := l.runs.around(position); r.flags&(flag|runChanged) == 0 {
		l.flagRun(tx, &r, flag)
		l.runs.put(r)
	}
}

func (l *lane) flagRun(tx *store.Tx, r *run, flag runFlags) {
	if r.flags&flag != 0 {
		return
	}
	r.flags |= flag
	if flag == runChanged {
		l.runs.changed = append(l.runs.changed, r.first)
	} else {
		l.runs.outdated = append(l.runs.outdated, r.first)
	}
	tx.BeforeCommit(&l.flush)
}

var (
	insertDelivery      = store.NewInsert("delivery.add", `INSERT INTO delivery (key, last_key, consumer, time, deliveries)`)
	insertDeliveryState = store.NewInsert("delivery.add-state", `INSERT INTO delivery (key, last_key, consumer, time, deliveries, state)`)
	insertDeliveryError = store.NewInsert("delivery.add-error", `INSERT INTO delivery (key, last_key, consumer, time, deliveries, state, error)`)
	deleteDelivery      = store.SQL("delivery.delete", `DELETE FROM delivery WHERE key = ?`)
)

// stateDoubted is a value of the column delivery.state. The other values are the names in waitReasons.
const stateDoubted = "doubted"

// state returns the value of delivery.state for this status. Empty stands for NULL.
func (s *status) state() string {
	if s.waiting == notWaiting && (s.doubted || s.unannounced) {
		return stateDoubted
	}
	return s.waiting.String()
}

// writeRuns writes all the changed runs, and as many outdated runs as the batch has room for. If exact is true, the
// rows that it writes cover no removed message.
func (l *lane) writeRuns(tx *store.Tx, exact bool) {
	all := &l.runs
	all.closeOpen()
	for _, first := range all.changed {
		l.writeRun(tx, first, exact)
	}
	all.changed = nil
	for ; len(all.outdated) > 0 && !tx.BatchOverfull(); all.outdated = all.outdated[1:] {
		l.writeRun(tx, all.outdated[0], exact)
	}
	if len(all.outdated) == 0 {
		all.outdated = nil
	} else {
		tx.NextBatch(&l.tidying)
	}
}

// writeRun rewrites a run. Each group of neighbouring messages with the same status becomes a run, with its own row.
func (l *lane) writeRun(tx *store.Tx, first int64, exact bool) {
	old, found := l.runs.around(first)
	if !found || old.first != first || old.flags&^runStored == 0 {
		return // the run has been written since it was flagged
	}
	l.runs.byFirst.Take(first)
	if old.flags&runStored != 0 {
		tx.Exec(deleteDelivery, l.key(first))
	}
	var piece run
	var shared *status
	for position := first; position < first+old.length && old.live > 0; position++ {
		s := l.statusAt(position)
		live := s != nil
		statusChanges := live && piece.live > 0 && s != shared && *s != *shared
		mustLeaveGap := !live && piece.live > 0 && exact
		if statusChanges || mustLeaveGap {
			l.insertRun(tx, piece, shared)
			piece = run{}
		}
		if !live {
			continue
		}
		if piece.live == 0 {
			piece.first, shared = position, s
		}
		piece.length = position - piece.first + 1
		piece.live++
		old.live--
	}
	if piece.live > 0 {
		l.insertRun(tx, piece, shared)
	}
	tx.Charge(int(old.length/32), 0)
}

func (l *lane) insertRun(tx *store.Tx, r run, s *status) {
	r.flags = runStored
	l.runs.put(r)
	var consumer any
	if s.consumer != nil {
		consumer = s.consumer.Name
	}
	first, last := l.key(r.first), l.key(r.first+r.length-1)
	switch state := s.state(); {
	case s.lastError != "" && !tx.AlmostOutOfRoom(): // the last room is for rows that must be written
		tx.Charge(0, len(s.lastError))
		tx.Insert(insertDeliveryError, first, last, consumer, s.time, s.deliveries, store.Null(state), s.lastError)
	case state != "":
		tx.Insert(insertDeliveryState, first, last, consumer, s.time, s.deliveries, state)
	default:
		tx.Insert(insertDelivery, first, last, consumer, s.time, s.deliveries)
	}
}

// positionRange is the positions from first to last.
type positionRange struct{ first, last int64 }

// deleteRow deletes a message's row at the commit. Neighbouring rows are deleted with one statement.
func (l *lane) deleteRow(tx *store.Tx, position int64) {
	if n := len(l.removed); n > 0 && l.removed[n-1].last+1 == position {
		l.removed[n-1].last = position
	} else {
		l.removed = append(l.removed, positionRange{position, position})
	}
	tx.Charge(1, 0)
	tx.BeforeCommit(&l.flush)
}

// deleteRows deletes the messages at a few positions now.
func (l *lane) deleteRows(tx *store.Tx, first, last int64) {
	tx.Delete(store.Messages, l.key(first), l.key(last))
	if l.hasUniqueKeys {
		tx.Delete(store.UniqueKeys, l.key(first), l.key(last))
	}
}

// discardRows turns the messages at any number of positions into garbage.
func (l *lane) discardRows(tx *store.Tx, first, last int64) {
	tx.Discard(store.Messages, l.key(first), l.key(last))
	if l.hasUniqueKeys {
		tx.Discard(store.UniqueKeys, l.key(first), l.key(last))
	}
}

// shortestDiscard is the fewest neighbouring rows for which it pays to write a garbage row instead of deleting them
// now.
const shortestDiscard = 16

// deleteRemoved deletes the rows of the messages that were removed in this batch. A transaction can remove more
// messages than the WAL has room to delete. Their rows then become garbage, which the store deletes later, and
// discarded is true. No delivery row may cover garbage, or a crash would bring those messages back.
func (l *lane) deleteRemoved(tx *store.Tx) (discarded bool) {
	slices.SortFunc(l.removed, func(a, b positionRange) int { return cmp.Compare(a.first, b.first) })
	for rest := l.removed; len(rest) > 0; {
		first, last := rest[0].first, rest[0].last
		for rest = rest[1:]; len(rest) > 0 && rest[0].first == last+1; rest = rest[1:] {
			last = rest[0].last
		}
		if last-first+1 < shortestDiscard || !tx.BatchOverfull() {
			l.deleteRows(tx, first, last)
			continue
		}
		l.discardRows(tx, first, last)
		for _, end := range [...]int64{first, last} { // only the runs at the two ends can still have messages
			if _, found := l.runs.around(end); found {
				l.changeRun(tx, end, runChanged)
			}
		}
		discarded = true
	}
	l.removed = nil
	return discarded
}

func (l *lane) writeChanges(tx *store.Tx) {
	discarded := l.deleteRemoved(tx)
	l.writeRuns(tx, discarded)
	if l.mustSave || discarded {
		l.save(tx)
	}
}

// tidy does one batch of the lane's deferred writing: it deletes stale messages and rewrites outdated runs.
func (l *lane) tidy(tx *store.Tx) {
	for it := range l.stale.All() {
		if tx.BatchFull() {
			break
		}
		l.stale.Take(it.Key)
		l.removeTracked(tx, it)
	}
	all := &l.runs
	for ; len(all.outdated) > 0 && !tx.BatchFull(); all.outdated = all.outdated[1:] {
		l.writeRun(tx, all.outdated[0], false)
	}
	if l.stale.Len()+len(all.outdated) > 0 {
		tx.NextBatch(&l.tidying)
	} else {
		all.outdated = nil
	}
}
