package native

import (
	"cmp"
	"strings"

	"github.com/google/btree"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/store"
)

// maxStagedBytes limits how much of a list is staged in one batch. The last item may exceed the limit.
const maxStagedBytes = 256 << 10

// listReply replies with the items of a listing, filtered, sorted and paged by its options. It handles one slice of the
// listing in each batch.
type listReply struct {
	listing func(*store.Tx, *core.Session) (items []listItem, more bool, err error)
	listingOptions
	byCounter bool // the items are sorted by their counters, and not in the listing's own order
	// summary, if set, returns more options for the reply. It is called after the listing has ended.
	summary func() []option.Pair

	listed   bool  // the listing has ended
	matched  int64 // how many items have matched so far
	ranked   *btree.BTreeG[*rankedItem]
	emitted  int64 // how many items have been emitted, including those outside the page
	unstaged []listItem
	staged   int
	pairs    []option.Pair // reused for every item, since an allocation can make the loop wait for the garbage collector
}

type rankedItem struct {
	counter, serial int64
	item            listItem
}

// before puts the largest counter first. Items with equal counters keep the listing's order.
func (a *rankedItem) before(b *rankedItem) bool {
	return cmp.Or(cmp.Compare(b.counter, a.counter), cmp.Compare(a.serial, b.serial)) < 0
}

// listAll is the action that answers with a whole listing.
func listAll[T any](listing core.Listing[T]) statelessAction {
	return (&listReply{listing: (&itemSource[T]{listing: listing}).next}).run
}

func (l *listReply) run(r *responder, tx *store.Tx) error {
	if len(l.unstaged) == 0 && !l.listed {
		items, more, err := l.listing(tx, r.session)
		if err != nil {
			return err
		}
		l.listed = !more
		l.choose(items)
	}
	if len(l.unstaged) == 0 && l.listed {
		l.takeRanked(tx)
	}
	l.stage(r, tx)
	finished := l.listed && len(l.unstaged) == 0 && !l.hasRanked()
	if !finished && l.staged == 0 {
		return core.ErrNotYet
	} else if !finished {
		return r.parts.continueReply()
	}
	e := r.parts.partEncoder(tx)
	if l.staged == 0 {
		e.StartItems(r.ref)
	}
	e.EndItems(r.ref, l.staged)
	if l.Skip > 0 || l.Count > 0 {
		e.Number("total", l.matched)
	}
	if l.summary != nil {
		e.Pairs(l.summary())
	}
	e.EndFrame()
	return r.parts.finishReply(tx)
}

// choose filters a slice of the listing, and emits or ranks the items that match.
func (l *listReply) choose(items []listItem) {
	match := strings.ToLower(l.Match)
	l.unstaged = items[:0]
	for _, item := range items {
		if match != "" && !strings.Contains(strings.ToLower(item.text()), match) {
			continue
		}
		l.matched++
		if l.byCounter {
			l.rank(item)
		} else {
			l.emit(item)
		}
	}
}

// emit takes the next item in the final order, and queues it for staging if it is on the page.
func (l *listReply) emit(item listItem) {
	l.emitted++
	if l.emitted > int64(l.Skip) && !l.isAfterPage(l.emitted) {
		l.unstaged = append(l.unstaged, item)
	}
}

func (l *listReply) isAfterPage(items int64) bool {
	return l.Count > 0 && items > int64(l.Skip)+int64(l.Count)
}

// rank inserts an item in sorted order, and drops the last item if that one falls after the page.
func (l *listReply) rank(item listItem) {
	if l.ranked == nil {
		l.ranked = btree.NewG(16, (*rankedItem).before)
	}
	l.ranked.ReplaceOrInsert(&rankedItem{item.counter(), l.matched, item})
	if l.isAfterPage(int64(l.ranked.Len())) {
		l.ranked.DeleteMax()
	}
}

func (l *listReply) hasRanked() bool { return l.ranked != nil && l.ranked.Len() > 0 }

func (l *listReply) takeRanked(tx *store.Tx) {
	for taken := 0; taken < core.DescribedAtOnce && l.hasRanked(); taken++ {
		first, _ := l.ranked.DeleteMin()
		l.emit(first.item)
		tx.Charge(1, 0)
	}
}

func (l *listReply) stage(r *responder, tx *store.Tx) {
	count, bytes := 0, 0
	for ; count < min(len(l.unstaged), core.DescribedAtOnce) && bytes < maxStagedBytes; count++ {
		e := r.parts.partEncoder(tx)
		before := len(*e.Out)
		if l.staged == 0 {
			e.StartItems(r.ref)
		}
		l.pairs = l.unstaged[count].appendPairs(l.pairs[:0])
		e.Item(l.staged, func(int) { e.Pairs(l.pairs) })
		l.staged++
		bytes += len(*e.Out) - before
	}
	l.unstaged = l.unstaged[count:]
	tx.Charge(count*core.DescribedWork, 0)
}
