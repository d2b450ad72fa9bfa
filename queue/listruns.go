package queue

import (
	"encoding/json"
	"slices"
	"strconv"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/paged"
)

// A list is stored as a short sequence of runs, and a run is a range of consecutive keys. Each end of the list takes
// rising keys from its own region, so a list that is only pushed and popped has a few runs at most. An insertion or
// removal in the middle splits a run and moves no rows. When that has made too many runs, compact joins some.

// region is a part of a list's key space. Each End has a region, and items inserted or moved in the middle have a
// third.
type region uint8

const middle region = 2

const regions = 3

func regionOf(key int64) region { return region(format.Position(key) >> format.ListRegionBits) }

// itemRun is a run of a list: the items with keys from first to last.
type itemRun struct {
	first, last int64
	falling     bool // keys fall from left to right, as they do for pushes at the left end
}

func (r itemRun) len() int64 { return r.last - r.first + 1 }

// part returns the part of the run from index from up to but not including index to. Both count from the run's left.
func (r itemRun) part(from, to int64) itemRun {
	if r.falling {
		return itemRun{r.last - to + 1, r.last - from, true}
	}
	return itemRun{r.first + from, r.first + to - 1, false}
}

// indexOf returns how many of the run's items are left of the one with this key.
func (r itemRun) indexOf(key int64) int64 {
	if r.falling {
		return r.last - key
	}
	return key - r.first
}

// locate returns the place in l.runs of the run that contains an index, and how many of that run's items come before
// the index.
func (l *List) locate(index int64) (i int, before int64) {
	for ; i < len(l.runs) && index >= l.runs[i].len(); i++ {
		index -= l.runs[i].len()
	}
	return i, index
}

// split makes sure that a run starts at an index, and returns that run's place in l.runs.
func (l *List) split(index int64) int {
	i, before := l.locate(index)
	if before == 0 {
		return i
	}
	r := l.runs[i]
	l.runs[i] = r.part(0, before)
	l.runs = slices.Insert(l.runs, i+1, r.part(before, r.len()))
	return i + 1
}

// cut removes the items at a range of indexes. charged says that the caller has charged the batch for them.
func (l *List) cut(tx *store.Tx, gone paged.Range, charged bool) {
	if gone.Len() == 0 {
		return
	}
	l.Snapshots.Edit(tx, gone, -gone.Len())
	from := l.split(gone.From)
	to := l.split(gone.To)
	for _, r := range l.runs[from:to] {
		l.drop(tx, r, charged && !tx.BatchOverfull())
	}
	l.runs, l.ahead = slices.Delete(l.runs, from, to), nil
}

// droppedRun is a range of rows that have left the list, and have yet to be deleted.
type droppedRun struct {
	first, last int64
	fits        bool // the batch has room to delete them; otherwise the store decides when
}

// drop deletes the rows of a run that is leaving the list, either now or at the commit.
func (l *List) drop(tx *store.Tx, r itemRun, fits bool) {
	l.length -= r.len()
	l.uncache(tx, r)
	if next := &l.next[regionOf(r.first)]; fits && r.last+1 == *next {
		tx.Delete(store.ListItems, r.first, r.last)
		*next = r.first // reuse the keys, so that a list used as a stack stays one run
		return
	}
	if n := len(l.dropped); n > 0 && l.dropped[n-1].fits == fits {
		if latest := &l.dropped[n-1]; latest.last+1 == r.first || r.last+1 == latest.first {
			latest.first, latest.last = min(latest.first, r.first), max(latest.last, r.last)
			return
		}
	}
	l.dropped = append(l.dropped, droppedRun{r.first, r.last, fits})
	tx.Charge(1, 0)
}

func (l *List) deleteDropped(tx *store.Tx) {
	for _, r := range l.dropped {
		if r.fits {
			tx.Delete(store.ListItems, r.first, r.last)
		} else {
			tx.Discard(store.ListItems, r.first, r.last)
		}
	}
	l.dropped = nil
}

var (
	saveList    = store.SQL("list.save", `INSERT OR REPLACE INTO list (id, length, next_right, next_left, next_middle, runs) VALUES (?, ?, ?, ?, ?, ?)`)
	deleteList  = store.SQL("list.delete", `DELETE FROM list WHERE id = ?`)
	selectLists = store.SQL("list.load", `SELECT id, next_right, next_left, next_middle, runs FROM list`)
)

func (l *List) write(tx *store.Tx) {
	l.deleteDropped(tx)
	l.ahead, l.aheadSize = nil, 0
	runs, index := []byte{'['}, int64(0)
	for i, r := range l.runs {
		if i > 0 {
			runs = append(runs, ',')
		}
		from, to := r.first, r.last
		if r.falling {
			from, to = to, from
		}
		runs = append(strconv.AppendInt(append(runs, '['), index, 10), ',')
		runs = append(strconv.AppendInt(append(strconv.AppendInt(runs, from, 10), ','), to, 10), ']')
		index += r.len()
	}
	tx.Exec(saveList, l.id, l.length, l.next[Right], l.next[Left], l.next[middle], string(append(runs, ']')))
}

type listRow struct {
	ID     int64
	Right  int64 `db:"next_right"`
	Left   int64 `db:"next_left"`
	Middle int64 `db:"next_middle"`
	Runs   string
}

// LoadLists returns the file's lists by id, without reading their items. A list that it returns is empty only if it was
// being deleted.
func LoadLists(tx *store.Tx) map[int64]*List {
	lists := map[int64]*List{}
	for _, row := range store.Select[listRow](tx, selectLists) {
		l := &List{id: row.ID, owner: format.Owner(row.Right), next: [regions]int64{row.Right, row.Left, row.Middle}}
		l.save.Do, l.compaction.Do = l.write, l.compact
		if !l.loadRuns(row.Runs) {
			tx.Fail(store.Damaged("the runs of list %d cannot be read", row.ID))
			return nil
		}
		tx.KeepOwner(l.owner)
		lists[row.ID] = l
	}
	return lists
}

func (l *List) loadRuns(text string) bool {
	var runs [][3]int64
	if json.Unmarshal([]byte(text), &runs) != nil {
		return false
	}
	for _, stored := range runs {
		r := itemRun{first: min(stored[1], stored[2]), last: max(stored[1], stored[2])}
		in := regionOf(r.first)
		if format.Owner(r.first) != l.owner || in >= regions || r.last >= l.next[in] {
			return false
		}
		r.falling = in == region(Left)
		l.runs, l.length = append(l.runs, r), l.length+r.len()
	}
	return true
}
