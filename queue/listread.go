package queue

import (
	"iter"
	"slices"

	"github.com/coney/coney/internal/paged"
	"github.com/coney/coney/internal/store"
)

// pageItems is the most items that one read returns.
const pageItems = 1024

var (
	itemsRising  = store.SQL("list_item.read", `SELECT time, checksum, body FROM list_item WHERE key BETWEEN ? AND ? ORDER BY key`)
	itemsFalling = store.SQL("list_item.read-back", `SELECT time, checksum, body FROM list_item WHERE key BETWEEN ? AND ? ORDER BY key DESC`)
	findRising   = store.SQL("list_item.find", `SELECT key FROM list_item WHERE key BETWEEN ? AND ? AND body = ? ORDER BY key`)
	findFalling  = store.SQL("list_item.find-back", `SELECT key FROM list_item WHERE key BETWEEN ? AND ? AND body = ? ORDER BY key DESC`)
)

// parts yields the runs that make up a range of indexes, each with the index of its leftmost item.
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

// Read returns the first items of a range of indexes: at least one, and at most a page.
func (l *List) Read(tx *store.Tx, within paged.Range) []Item { return l.read(tx, within, false) }

func (l *List) read(tx *store.Tx, within paged.Range, backward bool) []Item {
	items := make([]Item, 0, min(within.Len(), pageItems))
	var item Item
	var checksum int64
	bytes := 0
	dest := []any{store.Integer(&item.Time), store.Integer(&checksum), store.Blob(&item.Body)}
	hasRoom := func() bool { return len(items) < pageItems && bytes < store.PageBytes }
	scanned := func() bool {
		if item.Body = notNil(item.Body); itemChecksum(item.Body) != checksum {
			tx.Log.Error("an item of a list is damaged", "list", l.id)
			tx.FoundDamage()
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

// Search says which occurrences of a value to find.
type Search struct {
	From End
	// Skip passes over the first matches, and Count stops after that many more. Within looks only at
	// that many items. Zero is no limit.
	Skip, Count, Within int64
}

// Find returns the indexes of a value, in the order that it meets them.
func (l *List) Find(tx *store.Tx, body []byte, search Search) (indexes []int64) {
	within, backward := paged.Range{To: l.length}, search.From == Right
	if search.Within > 0 {
		within = l.edge(search.From, search.Within)
	}
	var key int64
	wanted := func() bool { return search.Count == 0 || int64(len(indexes)) < search.Count }
	for start, r := range l.parts(within, backward) {
		query := findRising
		if r.falling != backward {
			query = findFalling
		}
		tx.Each(query, []any{store.Integer(&key)}, func() bool {
			switch {
			case search.Skip > 0:
				search.Skip--
			case r.falling:
				indexes = append(indexes, start+r.last-key)
			default:
				indexes = append(indexes, start+key-r.first)
			}
			return wanted()
		}, r.first, r.last, notNil(body))
		if !wanted() {
			break
		}
		tx.Charge(int(r.len()/8), 0) // a row that SQLite passes over is cheap
	}
	return indexes
}
