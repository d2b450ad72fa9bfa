package queue

import (
	"math"
	"slices"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/paged"
)

// When a list has too many runs, the shortest neighbours are moved to new keys in the middle region,
// where they are one run. That goes a step at a time, and the list is whole after each.

const (
	maxRuns = 128
	// One step moves up to pageItems items and movedBytes, or else one larger item.
	movedBytes = 64 << 10
)

var (
	moveItems = store.SQL("list_item.move", `UPDATE list_item SET key = ? + key * ? WHERE key BETWEEN ? AND ?`)

	sizesRising  = store.SQL("list_item.sizes", `SELECT length(body) FROM list_item WHERE key BETWEEN ? AND ? ORDER BY key`)
	sizesFalling = store.SQL("list_item.sizes-back", `SELECT length(body) FROM list_item WHERE key BETWEEN ? AND ? ORDER BY key DESC`)
)

// compact joins runs until few enough are left, and leaves to later batches what this one has no room for.
func (l *List) compact(tx *store.Tx) {
	for len(l.runs) > maxRuns {
		if tx.BatchFull() {
			tx.NextBatch(&l.joining)
			return
		}
		if !l.join(tx) {
			return
		}
	}
}

// join moves some items to the end of the newest run of the middle region, or starts another such run.
// It reports whether it could. A large item is not moved while the disk has no room for its copy.
func (l *List) join(tx *store.Tx) bool {
	start, r := l.nextToMove()
	n := l.fitting(tx, paged.Range{From: start, To: start + r.len()})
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
		// Its right neighbour can follow it without moving it. So a row of short runs is moved only once.
		if start, r = end, l.runs[newest+1]; r.len() <= l.length/maxRuns {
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

// newestMiddleRun returns the run that the next key of the middle region would continue, and the index
// that follows it. Without such a run it returns -1 and the list's length.
func (l *List) newestMiddleRun() (i int, end int64) {
	for i, r := range l.runs {
		if end += r.len(); r.last+1 == l.next[middle] {
			return i, end
		}
	}
	return -1, end
}

// fitting returns how many items from the left of a range can be moved in one step.
func (l *List) fitting(tx *store.Tx, within paged.Range) (n int64) {
	var size, bytes int64
	for _, r := range l.parts(narrow(within, pageItems, false), false) {
		tx.Each(r.sizes(), []any{store.Integer(&size)}, func() bool {
			if bytes += size; bytes <= movedBytes {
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

// insertRun puts a rising run at a place among the others, or adds it to the run that it continues.
func (l *List) insertRun(at int, r itemRun) {
	if at > 0 && l.runs[at-1].last+1 == r.first {
		l.runs[at-1].last = r.last
	} else if r.len() > 0 {
		l.runs = slices.Insert(l.runs, at, r)
	}
}

// replace puts a run of new rows in the place of a range of indexes, whose rows it deletes.
func (l *List) replace(tx *store.Tx, old paged.Range, with itemRun) {
	from := l.split(old.From)
	to := l.split(old.To)
	for _, r := range l.runs[from:to] {
		l.forget(tx, r)
		tx.Delete(store.ListItems, r.first, r.last)
	}
	l.runs = slices.Delete(l.runs, from, to)
	l.insertRun(from, with)
	l.length += with.len() - old.Len()
	l.ahead = nil
}
