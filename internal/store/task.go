package store

import (
	"container/heap"
	"slices"
	"time"
)

// Task is work that an engine asks the loop to do at some moment. Asking twice for the same moment
// does it once. Keep a Task in the thing that it works on, and do not copy it.
type Task struct {
	Do func(*Tx)

	queued moment
	due    int64
	slot   int // 1 + its place among the timers; 0 when it has no time
}

type moment uint8

const (
	soon moment = 1 << iota
	nextBatch
	beforeCommit
	atCheckpoint
	whenRoom
	atClose
)

// checkpointRows bounds the rows that counters in the file may lag by, and so the rows that are
// read at the start after a crash.
const checkpointRows = 32768

type tasks struct {
	woken, nextBatch, beforeCommit, atCheckpoint, atClose taskList

	timers  timerHeap
	unsaved int
	// staleCounters is how many of the tasks in atCheckpoint are due.
	staleCounters int
	moreCounters  Task
}

// taskList is first in, first out, and may be run from within one of its tasks.
type taskList struct {
	tasks []*Task
	taken int
}

func (l *taskList) len() int { return len(l.tasks) - l.taken }

func enqueue(l *taskList, t *Task, when moment) {
	if t.queued&when == 0 {
		t.queued |= when
		l.tasks = append(l.tasks, t)
	}
}

// runFirst takes the first task off the list, and runs it unless it was cancelled.
func (l *taskList) runFirst(tx *Tx, when moment) {
	t := l.tasks[l.taken]
	if l.taken++; 2*l.taken >= len(l.tasks) {
		l.tasks, l.taken = slices.Delete(l.tasks, 0, l.taken), 0
	}
	if t.queued&when != 0 {
		t.queued &^= when
		t.Do(tx)
	}
}

// AfterCommand runs t after the current command and its reply, in this batch.
func (tx *Tx) AfterCommand(t *Task) { enqueue(&tx.woken, t, soon) }

// NextBatch runs t in the next batch, which starts without waiting for a job.
func (tx *Tx) NextBatch(t *Task) { enqueue(&tx.nextBatch, t, nextBatch) }

// BeforeCommit runs t at the end of this batch, so that it can write many changes as one.
func (tx *Tx) BeforeCommit(t *Task) { enqueue(&tx.beforeCommit, t, beforeCommit) }

// AtCounterSave runs t now and then, and before the file is closed. It is for counters that can be
// derived by reading rows at the start; bytes is the size of the row that makes them stale.
func (tx *Tx) AtCounterSave(t *Task, bytes int) {
	enqueue(&tx.atCheckpoint, t, atCheckpoint)
	tx.unsaved += 1 + min(bytes, 4096)/256
}

// AtClose runs t before the file is closed. It may run earlier, to keep the list short.
func (tx *Tx) AtClose(t *Task) {
	if enqueue(&tx.atClose, t, atClose); tx.atClose.len() > 1024 {
		tx.atClose.runFirst(tx, atClose)
	}
}

// At runs t once the steady clock reaches due, instead of at any time asked for before.
func (tx *Tx) At(t *Task, due int64) {
	if t.slot == 0 {
		t.due = due
		heap.Push(&tx.timers, t)
	} else if t.due != due {
		t.due = due
		heap.Fix(&tx.timers, t.slot-1)
	}
}

// NoLaterThan is At, unless t is already set for an earlier time.
func (tx *Tx) NoLaterThan(t *Task, due int64) {
	if t.slot == 0 || due < t.due {
		tx.At(t, due)
	}
}

// Cancel keeps t from running at any moment asked for so far.
func (tx *Tx) Cancel(t *Task) {
	t.queued = 0
	if t.slot != 0 {
		heap.Remove(&tx.timers, t.slot-1)
	}
}

// run empties a list, including the tasks that join it meanwhile.
func (tx *Tx) run(list *taskList, when moment) {
	for list.len() > 0 && tx.err == nil {
		list.runFirst(tx, when)
	}
}

// FinishCommand runs what was asked for with Soon. Call it between commands, after each one's reply.
func (tx *Tx) FinishCommand() { tx.run(&tx.woken, soon) }

func (tx *Tx) runBeforeCommit() {
	for tx.err == nil && tx.woken.len()+tx.beforeCommit.len() > 0 {
		tx.FinishCommand()
		tx.run(&tx.beforeCommit, beforeCommit)
	}
}

// checkpoint makes all the counters due.
func (tx *Tx) checkpoint() {
	tx.unsaved, tx.staleCounters = 0, tx.atCheckpoint.len()
	tx.meta.changed = tx.meta.changed || tx.wrote || tx.staleCounters > 0
}

// saveCounters writes the counters that are due, and leaves what is more than a batch's worth to the next.
func (tx *Tx) saveCounters() {
	if tx.unsaved >= checkpointRows {
		tx.checkpoint()
	}
	for range min(tx.staleCounters, tx.batchEnd.rows) {
		tx.atCheckpoint.runFirst(tx, atCheckpoint)
		tx.staleCounters--
	}
	if tx.staleCounters > 0 {
		tx.moreCounters.Do = func(*Tx) {} // the commit does the work
		tx.NextBatch(&tx.moreCounters)
	}
}

// runDeferred runs due timers and what earlier batches left, first come first served, while the
// batch has room.
func (tx *Tx) runDeferred() {
	for range batchRows {
		if len(tx.timers) == 0 || tx.timers[0].due > tx.Now() {
			break
		}
		t := tx.timers[0]
		heap.Pop(&tx.timers)
		tx.NextBatch(t)
	}
	for left := tx.nextBatch.len(); left > 0 && !tx.BatchFull(); left-- {
		tx.NeedSync()
		tx.nextBatch.runFirst(tx, nextBatch)
		tx.FinishCommand()
		tx.ChargeTime()
	}
}

func (tx *Tx) untilNextTimer() (time.Duration, bool) {
	if len(tx.timers) == 0 {
		return 0, false
	}
	return tx.clock.until(tx.timers[0].due), true
}

// forgetTasks leaves the tasks that outlive a dropped batch fit to be asked for again.
func (tx *Tx) forgetTasks() {
	for _, list := range [][]*Task{tx.woken.tasks, tx.nextBatch.tasks, tx.beforeCommit.tasks, tx.atCheckpoint.tasks, tx.atClose.tasks, tx.space.waiters.tasks, tx.timers} {
		for _, t := range list {
			t.queued, t.slot = 0, 0
		}
	}
}

type timerHeap []*Task

func (h *timerHeap) Len() int           { return len(*h) }
func (h *timerHeap) Less(i, j int) bool { return (*h)[i].due < (*h)[j].due }

func (h *timerHeap) Swap(i, j int) {
	a, b := (*h)[j], (*h)[i]
	(*h)[i], (*h)[j] = a, b
	a.slot, b.slot = i+1, j+1
}

func (h *timerHeap) Push(x any) {
	if t, ok := x.(*Task); ok {
		*h = append(*h, t)
		t.slot = len(*h)
	}
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	t.slot = 0
	return t
}
