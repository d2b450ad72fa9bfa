package queue

import (
	"iter"
	"slices"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/paged"
	"github.com/coney/coney/message"
)

// pageItems is the most items that one read returns.
const pageItems = 1024

var (
	itemsRising  = store.SQL("list_item.read", `SELECT time, checksum, body FROM list_item WHERE key BETWEEN ? AND ? ORDER BY key`)
	itemsFalling = store.SQL("list_item.read-back", `SELECT time, checksum, body FROM list_item WHERE key BETWEEN ? AND ? ORDER BY key DESC`)
)

// parts yields the parts of runs that make up a range of indexes, each with the index of its leftmost item.
func (l *List) parts(within paged.Range, backward bool) iter.Seq2[int64, itemRun] {
	return func(yield func(int64, itemRun) bool) {
		runs, start := slices.All(l.runs), int64(0)
		if backward {
			runs, start = slices.Backward(l.runs), l.length
		}
		for _, r := range runs {
			if backward {
				start -= r.len()
			}
			from, to := max(within.From, start), min(within.To, start+r.len())
			if from < to && !yield(from, r.part(from-start, to-start)) {
				return
			}
			if !backward {
				start += r.len()
			}
		}
	}
}

// Read returns the first items of a range of indexes: at least one item, and at most a page.
func (l *List) Read(tx *store.Tx, within paged.Range) []Item { return l.read(tx, within, false) }

// ReadFrom is like Read, but starts at the given end of the range and returns the items outermost first.
func (l *List) ReadFrom(tx *store.Tx, end End, within paged.Range) []Item {
	return l.read(tx, within, end == Right)
}

func (l *List) read(tx *store.Tx, within paged.Range, backward bool) []Item {
	items := make([]Item, 0, min(within.Len(), pageItems))
	var item Item
	var checksum int64
	bytes := 0
	dest := []any{&item.Time, &checksum, &item.Body}
	hasRoom := func() bool { return len(items) < pageItems && bytes < store.PageBytes }
	scanned := func() bool {
		item.Body = notNil(item.Body)
		if format.ItemChecksum(item.Body) != checksum {
			tx.Log.Error("an item of a list is damaged", "list", l.id)
			tx.ReportDamage()
			item.Body = nil
		}
		items, bytes = append(items, item), bytes+len(item.Body)
		return hasRoom()
	}
	for _, r := range l.parts(within, backward) {
		query, want := itemsRising, int64(len(items))+r.len()
		if r.falling != backward {
			query = itemsFalling
		}
		if cached := l.cached(r); cached != nil && query == itemsRising {
			for i := 0; i < len(cached) && hasRoom(); i++ {
				items, bytes = append(items, Item{cached[i].Time, cached[i].Body}), bytes+cached[i].Size
			}
		} else {
			tx.Each(query, dest, scanned, r.first, r.last)
		}
		if !hasRoom() {
			break
		}
		if int64(len(items)) != want {
			tx.Fail(store.Damaged("list %d lacks some of its rows", l.id))
			break
		}
	}
	tx.Charge(0, bytes)
	return items
}

// A list whose consumers keep up stays short. Its latest pushes are cached, so that pops read nothing from the file.
const (
	shortList   = 4096
	recentBytes = 2 << 20
)

func (l *List) cachePush(tx *store.Tx, key int64, body []byte) {
	recent := l.recent.Rows()
	if l.length > shortList || len(recent) > 0 && recent[len(recent)-1].RowID+1 != key {
		l.recent.Clear(tx)
	}
	if l.length <= shortList {
		for l.recent.Bytes() > recentBytes {
			l.recent.Pop(tx)
		}
		l.recent.Push(tx, store.MessageRow{Message: &message.Message{Body: notNil(body)}, RowID: key, Time: tx.Wall(), Size: len(body)})
	}
}

// uncache drops the oldest cached items for as long as they belong to r, a run that is leaving the list.
func (l *List) uncache(tx *store.Tx, r itemRun) {
	for recent := l.recent.Rows(); len(recent) > 0 && r.first <= recent[0].RowID && recent[0].RowID <= r.last; recent = l.recent.Rows() {
		l.recent.Pop(tx)
	}
}

// cached returns a run's items in the order of their keys, or nil unless all of them are cached.
func (l *List) cached(r itemRun) []store.MessageRow {
	recent := l.recent.Rows()
	if len(recent) == 0 || r.first < recent[0].RowID || r.last > recent[len(recent)-1].RowID {
		return nil
	}
	return recent[r.first-recent[0].RowID:][:r.len()]
}
