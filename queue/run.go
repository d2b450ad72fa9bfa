package queue

import (
	"cmp"
	"slices"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/packed"
)

// runLength bounds a run, and so the work of rewriting one.
const runLength = 256

// run is neighbouring messages below a lane's head, which share one delivery row. Settling one does
// not change the row, since the message's own row goes; the row goes with the last of them.
type run struct {
	first, length int64
	live          int64
	flags         runFlags
}

type runFlags uint8

const (
	runStored   runFlags = 1 << iota // it has a row
	runChanged                       // its row must be written in this batch
	runOutdated                      // its row is to be written when there is time
)

// runs holds a lane's runs.
type runs struct {
	byFirst           packed.Map[struct{}]
	changed, outdated []int64 // the first positions of those with that flag
	open              run     // the one that this batch's deliveries may still join; not yet in byFirst
	// settling is the run of the message that was settled last, since the next is usually its neighbour.
	// Its count is newer than the one in byFirst.
	settling run
}

func (r *run) covers(position int64) bool { return r.first <= position && position < r.first+r.length }

// runBits is the width of a run's length, and of its count, in its entry's number.
const runBits = 12

func (all *runs) put(r run) {
	all.byFirst.Put(r.first, struct{}{}, uint32(r.flags)<<(2*runBits)|uint32(r.live<<runBits|r.length))
}

// around returns the run that a position belongs to, or else the last before it.
func (all *runs) around(position int64) (run, bool) {
	if all.settling.length > 0 {
		all.put(all.settling)
		all.settling = run{}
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

// joinRun covers a message that has just left the head.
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

// leaveRun takes a message that is settled out of its run.
func (l *lane) leaveRun(tx *store.Tx, position int64) {
	r := &l.runs.settling
	if !r.covers(position) {
		*r, _ = l.runs.around(position)
	}
	r.live--
	if r.live == 0 {
		l.flagRun(tx, r, runChanged)
	}
}

// changeRun says that a message's status has changed. With runOutdated the file may learn of it later, which
// is for a change that a start would make anyway.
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
	deleteDelivery      = store.SQL("delivery.delete", `DELETE FROM delivery WHERE key = ?`)
)

// stateDoubted is in delivery.state, as is each waitReason.
const stateDoubted = "doubted"

// state returns the status as delivery.state has it.
func (s *status) state() string {
	if s.waiting == notWaiting && (s.doubted || s.unannounced) {
		return stateDoubted
	}
	return s.waiting.String()
}

// writeRuns writes the runs that have changed, and those that are outdated as far as the batch has room.
// With exact, no row covers a settled message.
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

// writeRun replaces a run by one run, and one row, for each stretch of it that has one status.
func (l *lane) writeRun(tx *store.Tx, first int64, exact bool) {
	old, found := l.runs.around(first)
	if !found || old.first != first || old.flags&^runStored == 0 {
		return // it has been written since it was listed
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
	if state := s.state(); state == "" {
		tx.Insert(insertDelivery, first, last, consumer, s.time, s.deliveries)
	} else {
		tx.Insert(insertDeliveryState, first, last, consumer, s.time, s.deliveries, state)
	}
}

// stretch is the positions from first to last.
type stretch struct{ first, last int64 }

// remove deletes a message's row at the commit, together with its neighbours.
func (l *lane) remove(tx *store.Tx, position int64) {
	if n := len(l.settled); n > 0 && l.settled[n-1].last+1 == position {
		l.settled[n-1].last = position
	} else {
		l.settled = append(l.settled, stretch{position, position})
	}
	tx.Charge(1, 0)
	tx.BeforeCommit(&l.flush)
}

// shortestDiscard is the fewest neighbouring rows that are worth a row of garbage.
const shortestDiscard = 16

// deleteSettled deletes the rows of the messages that were settled in this batch. A transaction can settle
// more than the WAL has room to delete. They then become garbage, and no run may cover them any more.
func (l *lane) deleteSettled(tx *store.Tx) (discarded bool) {
	slices.SortFunc(l.settled, func(a, b stretch) int { return cmp.Compare(a.first, b.first) })
	for rest := l.settled; len(rest) > 0; {
		first, last := rest[0].first, rest[0].last
		for rest = rest[1:]; len(rest) > 0 && rest[0].first == last+1; rest = rest[1:] {
			last = rest[0].last
		}
		if last-first+1 < shortestDiscard || !tx.BatchOverfull() {
			tx.Delete(store.Messages, l.key(first), l.key(last))
			continue
		}
		tx.Discard(store.Messages, l.key(first), l.key(last))
		for _, end := range [...]int64{first, last} { // the runs between these two are empty
			if _, found := l.runs.around(end); found {
				l.changeRun(tx, end, runChanged)
			}
		}
		discarded = true
	}
	l.settled = nil
	return discarded
}

func (l *lane) writeChanges(tx *store.Tx) {
	discarded := l.deleteSettled(tx)
	l.writeRuns(tx, discarded)
	if l.mustSave || discarded {
		l.save(tx)
	}
}

// tidy does a batch's worth of the writing that could wait.
func (l *lane) tidy(tx *store.Tx) {
	for it := range l.lost.All() {
		if tx.BatchFull() {
			break
		}
		l.lost.Take(it.Key)
		l.forget(tx, it)
	}
	all := &l.runs
	for ; len(all.outdated) > 0 && !tx.BatchFull(); all.outdated = all.outdated[1:] {
		l.writeRun(tx, all.outdated[0], false)
	}
	if l.lost.Len()+len(all.outdated) > 0 {
		tx.NextBatch(&l.tidying)
	} else {
		all.outdated = nil
	}
}
