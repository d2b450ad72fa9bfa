package queue

import (
	"bytes"
	"slices"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/paged"
)

// One step of a search looks at up to searchedItems items, compares up to searchedBytes bytes, and returns up to
// foundItems matches.
const (
	searchedItems = 4096
	searchedBytes = 1 << 20
	foundItems    = 512
	// SQLite scans this many rows in the time that it takes to write one.
	scannedPerRow = 8
)

// Values of up to comparedInSQL bytes are compared by SQLite. Larger values are compared in Go, so that a step can stop
// after searchedBytes. In both cases, only items of the same length as the value are read.
const comparedInSQL = 256

const (
	findEqual    = `SELECT key FROM list_item WHERE key BETWEEN ? AND ? AND length(body) = ? AND body = ? ORDER BY key`
	findSameSize = `SELECT key, body FROM list_item WHERE key BETWEEN ? AND ? AND length(body) = ? ORDER BY key`
)

var (
	equalRising     = store.SQL("list_item.find", findEqual)
	equalFalling    = store.SQL("list_item.find-back", findEqual+` DESC`)
	sameSizeRising  = store.SQL("list_item.find-size", findSameSize)
	sameSizeFalling = store.SQL("list_item.find-size-back", findSameSize+` DESC`)
)

// Search says which occurrences of a value to find.
type Search struct {
	From End
	// Skip is how many of the first matches to ignore. Count is the most matches to return, and Within is the most
	// items to look at. For those two, zero means no limit.
	Skip, Count, Within int64
}

// Finder is a search in progress. Between its steps, the only changes allowed to the list are pushes at the right end
// and deletion.
type Finder struct {
	list     *List
	body     []byte
	backward bool
	rest     paged.Range // the indexes that are still to be searched
	end      int64       // the list's length when the search started
	skip     int64
	wanted   int64

	found    []int64 // the matches of this step
	compared int     // the bytes compared in this step
}

// Find starts a search.
func (l *List) Find(body []byte, search Search) *Finder {
	f := &Finder{list: l, body: notNil(body), backward: search.From == Right, skip: search.Skip}
	f.rest, f.end, f.wanted = paged.Range{To: l.length}, l.length, l.length
	if search.Within > 0 {
		f.rest = l.Edge(search.From, search.Within)
	}
	if search.Count > 0 {
		f.wanted = search.Count
	}
	return f
}

// Done reports whether the search has ended.
func (f *Finder) Done() bool { return f.wanted == 0 || f.rest.Len() == 0 || f.list.length == 0 }

// Next does one step of the search, and returns the indexes of the matches in the order in which it found them. The
// slice is valid until the next call.
func (f *Finder) Next(tx *store.Tx) []int64 {
	if f.Done() {
		return nil
	}
	// Insertions and removals start with a search. Compacting here first keeps them from splitting runs faster than the
	// runs are joined.
	if len(f.list.runs) > 2*maxRuns && f.list.join(tx) {
		return nil
	}
	f.found, f.compared = f.found[:0], 0
	for start, r := range f.list.parts(narrow(f.rest, searchedItems, f.backward), f.backward) {
		looked := f.searchRun(tx, start, r)
		if f.backward {
			f.rest.To -= looked
		} else {
			f.rest.From += looked
		}
		if f.stepIsOver() {
			break
		}
	}
	tx.Charge(0, f.compared)
	tx.ChargeTime()
	return f.found
}

func (f *Finder) stepIsOver() bool {
	return f.wanted == 0 || len(f.found) == foundItems || f.compared >= searchedBytes
}

// searchRun finds the matches in a run whose leftmost item has the index start. It returns how many items it looked at.
func (f *Finder) searchRun(tx *store.Tx, start int64, r itemRun) (looked int64) {
	equal, sameSize, firstKey := equalRising, sameSizeRising, r.first
	if r.falling != f.backward {
		equal, sameSize, firstKey = equalFalling, sameSizeFalling, r.last
	}
	key, body := int64(0), f.body
	looked = r.len()
	visit := func() bool {
		f.compared += len(body)
		switch {
		case !bytes.Equal(body, f.body):
		case f.skip > 0:
			f.skip--
		default:
			f.found = append(f.found, start+r.indexOf(key))
			f.wanted--
		}
		if f.stepIsOver() {
			looked = 1 + max(key-firstKey, firstKey-key)
			return false
		}
		return true
	}
	if size := int64(len(f.body)); size <= comparedInSQL {
		tx.Each(equal, []any{&key}, visit, r.first, r.last, size, f.body)
	} else {
		tx.Each(sameSize, []any{&key, &body}, visit, r.first, r.last, size)
	}
	tx.Charge(int(looked/scannedPerRow), 0)
	return looked
}

// narrow returns up to n indexes from the low end of a range, or from the high end if backward.
func narrow(r paged.Range, n int64, backward bool) paged.Range {
	n = min(n, r.Len())
	if backward {
		return paged.Range{From: r.To - n, To: r.To}
	}
	return paged.Range{From: r.From, To: r.From + n}
}

// Removing matches that lie close together would leave too many short runs between them. So if a step has at least
// denseMatches matches, on average no more than denseGap items apart, the items between them are rewritten as one run.
const (
	denseMatches = 32
	denseGap     = 16
)

// Removal removes the occurrences of a value in steps. The list is consistent after each step. Between steps, the list
// may change only as a [Finder] allows.
type Removal struct {
	// Removed is how many items have been removed so far.
	Removed int64

	finder       *Finder
	found        []int64 // indexes that are still to be removed
	tooManyFound bool    // a search from the right has found too many matches to keep in found
}

// Remove starts to remove the count occurrences of a value that are nearest to one end. A count of zero removes all.
func (l *List) Remove(body []byte, from End, count int64) *Removal {
	return &Removal{finder: l.Find(body, Search{From: from, Count: count})}
}

// Step does a bounded part of the removal, and reports whether the removal is complete.
func (r *Removal) Step(tx *store.Tx) (done bool) {
	f, l := r.finder, r.finder.list
	if f.backward {
		r.stepBackward(tx)
	} else if len(r.found) == 0 {
		r.found = f.Next(tx)
	}
	if !f.backward && len(r.found) > 0 && l.length > 0 {
		n := r.rewrite(tx)
		if n == 0 {
			n = r.cutFirst(tx)
		}
		r.found = r.found[n:]
		for i := range r.found {
			r.found[i] -= n
		}
		f.rest = paged.Range{From: f.rest.From - n, To: f.rest.To - n}
		r.Removed += n
		l.changed(tx)
	}
	return l.length == 0 || !f.backward && len(r.found) == 0 && f.Done()
}

// stepBackward does one step of a search from the right, to find the leftmost item to remove. The items are then
// removed from left to right, because only in that order do the rewritten runs join up.
func (r *Removal) stepBackward(tx *store.Tx) {
	f := r.finder
	r.found = append(r.found, f.Next(tx)...)
	if n := len(r.found); n > foundItems {
		r.found, r.tooManyFound = r.found[n-1:], true
	}
	if !f.Done() {
		return
	}
	slices.Reverse(r.found)
	f.backward, f.wanted = false, 0
	if r.tooManyFound {
		f.rest, f.wanted, r.found = paged.Range{From: r.found[0], To: f.end}, f.end, nil
	}
}

// cutFirst removes the first match and any matches that directly follow it, and returns how many it removed.
func (r *Removal) cutFirst(tx *store.Tx) int64 {
	first, size := r.found[0], int64(len(r.finder.body))
	n := int64(1)
	for n < int64(len(r.found)) && r.found[n] == first+n && n*size < movedBytes {
		n++
	}
	tx.Charge(int(n), int(n*size))
	r.finder.list.cut(tx, paged.Range{From: first, To: first + n}, true)
	return n
}

// rewrite removes the first matches by writing the items between them again as one run, and returns how many matches it
// removed. It does nothing if splitting runs is cheaper.
func (r *Removal) rewrite(tx *store.Tx) (removed int64) {
	l, n := r.finder.list, int64(len(r.found))
	within := paged.Range{From: r.found[0], To: r.found[n-1] + 1}
	dense := n >= denseMatches && within.Len() <= denseGap*n
	splitsTooOften := within.Len() > n && len(l.runs)+int(n) > maxRuns
	if !dense || !splitsTooOften {
		return 0
	}
	if _, end := l.newestMiddleRun(); end < within.From && within.From-end <= denseGap*denseMatches {
		within.From = end // start early, so that this step's run extends the previous step's run
	}
	within.To = within.From + l.movableCount(tx, within)
	if within.To <= r.found[0] {
		return 0
	}
	items := l.read(tx, within, false)
	if int64(len(items)) != within.Len() || slices.ContainsFunc(items, func(item Item) bool { return item.Body == nil }) {
		return 0
	}
	// Tell the snapshots from right to left, so that no edit shifts the index of the next.
	covered, _ := slices.BinarySearch(r.found, within.To)
	for _, index := range slices.Backward(r.found[:covered]) {
		l.Snapshots.Edit(tx, paged.Range{From: index, To: index + 1}, -1)
	}
	joined := itemRun{first: l.next[middle]}
	for i, item := range items {
		if removed < n && r.found[removed] == within.From+int64(i) {
			removed++
		} else {
			l.writeItem(tx, middle, item)
		}
	}
	joined.last = l.next[middle] - 1
	l.replace(tx, within, joined)
	return removed
}
