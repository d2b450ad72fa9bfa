package store

import (
	"container/heap"
	"slices"
	"time"
)

// Task is work that an engine asks the loop to do at some moment. If it is scheduled twice for the same moment, it runs
// once. Keep a Task in the struct that it works on, and do not copy it.
type Task struct {
	Do func(*Tx)

	queued moment
	due    int64
	slot   int // 1 + its index in the timers; 0 if no time is set
}

type moment uint8

const (
	afterCommand moment = 1 << iota
	nextBatch
	beforeCommit
	atCounterSave
	whenRoom
	atClose
)

// counterSaveRows is how many rows may be written before the counters are saved. It bounds the rows that a start after
// a crash must read.
const counterSaveRows = 32768

type tasks struct {
	afterCommand, nextBatch, beforeCommit, atCounterSave, atClose taskList

	piggybacks []*Piggyback
	timers     timerHeap
	unsaved    int
	// staleCounters is how many of the tasks in atCounterSave are due.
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

// runFirst takes the first task off the list, and runs the task unless it was cancelled.
func (l *taskList) runFirst(tx *Tx, when moment) {
	t := l.tasks[l.taken]
	l.taken++
	if 2*l.taken >= len(l.tasks) {
		l.tasks, l.taken = slices.Delete(l.tasks, 0, l.taken), 0
	}
	if t.queued&when != 0 {
		t.queued &^= when
		t.Do(tx)
	}
}

// AfterCommand runs t after the current command and its reply, in this batch.
func (tx *Tx) AfterCommand(t *Task) { enqueue(&tx.afterCommand, t, afterCommand) }

// NextBatch runs t in the next batch, which starts without waiting for a job.
func (tx *Tx) NextBatch(t *Task) { enqueue(&tx.nextBatch, t, nextBatch) }

// BeforeCommit runs t at the end of this batch, so that it can write many changes as one.
func (tx *Tx) BeforeCommit(t *Task) { enqueue(&tx.beforeCommit, t, beforeCommit) }

// AtCounterSave runs t now and then, and before the file is closed. It is for saving counters that a start can also
// work out from the rows. bytes is the size of the row that has made the saved counters stale.
func (tx *Tx) AtCounterSave(t *Task, bytes int) {
	enqueue(&tx.atCounterSave, t, atCounterSave)
	tx.unsaved += 1 + min(bytes, 4096)/256
}

// AtClose runs t before the file is closed. It may run earlier, to keep the list short.
func (tx *Tx) AtClose(t *Task) {
	enqueue(&tx.atClose, t, atClose)
	if tx.atClose.len() > 1024 {
		tx.atClose.runFirst(tx, atClose)
	}
}

// Due returns the steady time that is set for t, or 0 if none is.
func (tx *Tx) Due(t *Task) int64 {
	if t.slot == 0 {
		return 0
	}
	return t.due
}

// At runs t once the steady clock reaches due. It replaces any time that was set for t before.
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

// wallCheckInterval is how many milliseconds may pass before the loop notices that the wall clock has jumped, as it does
// when a computer wakes from sleep. It applies only while a task waits for a wall time.
const wallCheckInterval = 10_000

// NoLaterThanWall is NoLaterThan for a wall time. The wall clock may jump meanwhile, so t also runs every
// wallCheckInterval. It must compare [Tx.Wall] with its time, and call NoLaterThanWall again if it is early.
func (tx *Tx) NoLaterThanWall(t *Task, wall int64) {
	nextCheck := (tx.Now()/wallCheckInterval + 1) * wallCheckInterval // the same for all tasks, so the loop wakes once
	tx.NoLaterThan(t, min(wall+tx.Skew(), nextCheck))
}

// Cancel removes t from every moment that it is scheduled for.
func (tx *Tx) Cancel(t *Task) {
	t.queued = 0
	if t.slot != 0 {
		heap.Remove(&tx.timers, t.slot-1)
	}
}

// run runs the tasks of a list until the list is empty, including those that are added meanwhile.
func (tx *Tx) run(list *taskList, when moment) {
	for list.len() > 0 && tx.err == nil {
		list.runFirst(tx, when)
	}
}

// FinishCommand runs the tasks of [Tx.AfterCommand]. Call it between commands, after each command's reply.
func (tx *Tx) FinishCommand() { tx.run(&tx.afterCommand, afterCommand) }

func (tx *Tx) runBeforeCommit() {
	for tx.err == nil && tx.afterCommand.len()+tx.beforeCommit.len() > 0 {
		tx.FinishCommand()
		tx.run(&tx.beforeCommit, beforeCommit)
	}
}

// makeCountersDue marks all the tasks of [Tx.AtCounterSave] as due. They start to run in this batch.
func (tx *Tx) makeCountersDue() {
	tx.unsaved, tx.staleCounters = 0, tx.atCounterSave.len()
	tx.meta.changed = tx.meta.changed || tx.wrote || tx.staleCounters > 0
}

// saveCounters writes the counters that are due. If they are too many for one batch, the next batch goes on.
func (tx *Tx) saveCounters() {
	if tx.unsaved >= counterSaveRows {
		tx.makeCountersDue()
	}
	for range min(tx.staleCounters, tx.batchEnd.rows) {
		tx.atCounterSave.runFirst(tx, atCounterSave)
		tx.staleCounters--
	}
	if tx.staleCounters > 0 {
		tx.moreCounters.Do = func(*Tx) {} // this only starts another batch, whose commit calls saveCounters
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

// forgetTasks resets every scheduled task after a dropped batch, so that a task which is still in use can be scheduled
// again.
func (tx *Tx) forgetTasks() {
	for _, list := range [][]*Task{tx.afterCommand.tasks, tx.nextBatch.tasks, tx.beforeCommit.tasks, tx.atCounterSave.tasks, tx.atClose.tasks, tx.space.waiters.tasks, tx.timers} {
		for _, t := range list {
			t.queued, t.slot = 0, 0
		}
	}
	for _, p := range tx.piggybacks {
		p.waiting = false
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
