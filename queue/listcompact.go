package queue

import (
	"math"
	"slices"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/paged"
)

// When a list has more than maxRuns runs, compaction moves the shortest neighbouring runs to new keys in the middle
// region, where they form one run. It works in steps, and the list is consistent after each step.

const (
	maxRuns = 128
	// One step moves at most pageItems items and movedBytes bytes, or else a single larger item.
	movedBytes = 64 << 10
)

var (
	moveItems = store.SQL("list_item.move", `UPDATE list_item SET key = ? + key * ? WHERE key BETWEEN ? AND ?`)

	sizesRising  = store.SQL("list_item.sizes", `SELECT length(body) FROM list_item WHERE key BETWEEN ? AND ? ORDER BY key`)
	sizesFalling = store.SQL("list_item.sizes-back", `SELECT length(body) FROM list_item WHERE key BETWEEN ? AND ? ORDER BY key DESC`)
)

// compact joins runs until at most maxRuns are left. If the batch fills up, it continues in the next batch.
func (l *List) compact(tx *store.Tx) {
	for len(l.runs) > maxRuns {
		if tx.BatchFull() {
			tx.NextBatch(&l.compaction)
			return
		}
		if !l.join(tx) {
			return
		}
	}
}

// join does one step of compaction, and reports whether it could. It moves some items to the next keys of the middle
// region, where they either extend the newest run of that region or start a new one. A large item is not moved while
// the disk has no room for a copy of it.
func (l *List) join(tx *store.Tx) bool {
	start, r := l.nextToMove()
	n := l.movableCount(tx, paged.Range{From: start, To: start + r.len()})
	if n == 0 {
		if size := l.sizeOfLeftmost(tx, r); size == 0 || tx.RoomFor(store.ForMoving, 1, size) != nil {
			return false
		}
		n = 1
	}
	r = r.part(0, n)
	moved := itemRun{first: l.next[middle], last: l.next[middle] + n - 1}
	if r.falling {
		tx.Exec(moveItems, moved.first+r.last, -1, r.first, r.last)
	} else {
		tx.Exec(moveItems, moved.first-r.first, 1, r.first, r.last)
	}
	l.next[middle] += n
	at := l.split(start)
	l.split(start + n)
	l.runs = slices.Delete(l.runs, at, at+1)
	l.insertRun(at, moved)
	tx.Charge(int(n)+len(l.runs)/maxRuns, 0)
	tx.BeforeCommit(&l.save)
	return !tx.Failed()
}

// nextToMove returns the run whose items should move first, and the index of its leftmost item.
func (l *List) nextToMove() (start int64, r itemRun) {
	newest, end := l.newestMiddleRun()
	cheapest := int64(math.MaxInt64)
	if newest >= 0 && newest+1 < len(l.runs) {
		// Moving the run to the right of the newest run extends the newest run, which itself stays in place. A sequence
		// of short runs is therefore joined by moving each run only once.
		start, r = end, l.runs[newest+1]
		if r.len() <= l.length/maxRuns {
			return start, r
		}
		cheapest = r.len()
	}
	index := int64(0)
	for i, left := range l.runs[:len(l.runs)-1] {
		if cost := left.len() + l.runs[i+1].len(); cost < cheapest {
			start, r, cheapest = index, left, cost
		}
		index += left.len()
	}
	return start, r
}

// newestMiddleRun returns the place in l.runs of the run that the next key of the middle region would extend, and the
// index just after that run's last item. If there is no such run, it returns -1 and the list's length.
func (l *List) newestMiddleRun() (i int, end int64) {
	for i, r := range l.runs {
		end += r.len()
		if r.last+1 == l.next[middle] {
			return i, end
		}
	}
	return -1, end
}

// movableCount returns how many items from the left of a range can be moved in one step.
func (l *List) movableCount(tx *store.Tx, within paged.Range) (n int64) {
	var size, bytes int64
	for _, r := range l.parts(narrow(within, pageItems, false), false) {
		tx.Each(r.sizes(), []any{&size}, func() bool {
			bytes += size
			if bytes <= movedBytes {
				n++
			}
			return bytes <= movedBytes
		}, r.first, r.last)
		if bytes > movedBytes {
			break
		}
	}
	tx.Charge(0, 2*int(bytes)) // the old rows' pages are written too
	return n
}

func (l *List) sizeOfLeftmost(tx *store.Tx, r itemRun) (size int) {
	tx.Get(r.sizes(), []any{&size}, r.first, r.last)
	return size
}

// sizes returns the statement that reads the sizes of the run's items from left to right.
func (r itemRun) sizes() *store.Statement {
	if r.falling {
		return sizesFalling
	}
	return sizesRising
}

// insertRun inserts a rising run at l.runs[at]. If its keys continue the previous run, it extends that run instead.
func (l *List) insertRun(at int, r itemRun) {
	if at > 0 && l.runs[at-1].last+1 == r.first {
		l.runs[at-1].last = r.last
	} else if r.len() > 0 {
		l.runs = slices.Insert(l.runs, at, r)
	}
}

// replace deletes the items at a range of indexes, and puts a run of newly written rows in their place.
func (l *List) replace(tx *store.Tx, old paged.Range, with itemRun) {
	from := l.split(old.From)
	to := l.split(old.To)
	for _, r := range l.runs[from:to] {
		l.uncache(tx, r)
		tx.Delete(store.ListItems, r.first, r.last)
	}
	l.runs = slices.Delete(l.runs, from, to)
	l.insertRun(from, with)
	l.length += with.len() - old.Len()
	l.ahead = nil
}
