package native

import (
	"cmp"
	"strings"

	"github.com/google/btree"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/store"
)

// stagedAtOnce is as many bytes of a list as are staged in one batch, apart from the item that passes it.
const stagedAtOnce = 256 << 10

// listReply answers with the items of a listing that its options choose, a slice in each batch.
type listReply[T any] struct {
	listing core.Listing[T]
	listingOptions
	// text is where Match is looked for. If it is nil, that is the item's name.
	text func(T) string
	// counter is what to sort by, or nil.
	counter func(T) int64

	listed  bool  // the listing has ended
	matched int64 // so far
	ranked  *btree.BTreeG[*rankedItem]
	passed  int64 // how many have come up in the final order, on the page or not
	waiting []core.Item[T]
	staged  int
	// These serve every item. Garbage that the loop makes can make it wait for a collection of the whole heap.
	description T
	pairs       []option.Pair
}

// rankedItem has no type parameter, since the tree's code would be in the binary once for each type.
type rankedItem struct {
	counter, serial int64
	pass            func()
}

// before puts the largest counter first, and keeps the listing's order among equal ones.
func (a *rankedItem) before(b *rankedItem) bool {
	return cmp.Or(cmp.Compare(b.counter, a.counter), cmp.Compare(a.serial, b.serial)) < 0
}

// listAll is the action that answers with a whole listing.
func listAll[T any](listing core.Listing[T]) statelessAction {
	return (&listReply[T]{listing: listing}).run
}

func (l *listReply[T]) run(r *responder, tx *store.Tx) error {
	if len(l.waiting) == 0 && !l.listed {
		items, more, err := l.listing(tx, r.session)
		if err != nil {
			return err
		}
		l.listed = !more
		l.choose(items)
	}
	if len(l.waiting) == 0 && l.listed {
		l.takeRanked(tx)
	}
	l.stage(r, tx)
	if finished := l.listed && len(l.waiting) == 0 && !l.hasRanked(); !finished && l.staged == 0 {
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
	e.EndFrame()
	return r.parts.finishReply(tx)
}

func (l *listReply[T]) choose(items []core.Item[T]) {
	match := strings.ToLower(l.Match)
	l.waiting = items[:0]
	for _, item := range items {
		if match != "" && !strings.Contains(strings.ToLower(l.textOf(item)), match) {
			continue
		}
		l.matched++
		if l.counter == nil {
			l.pass(item)
		} else {
			l.rank(item)
		}
	}
}

func (l *listReply[T]) textOf(item core.Item[T]) string {
	if l.text == nil {
		return item.Name
	}
	return l.text(item.Describe())
}

// pass takes the next item in the final order, if it is on the page.
func (l *listReply[T]) pass(item core.Item[T]) {
	l.passed++
	if l.passed > int64(l.Skip) && !l.isAfterPage(l.passed) {
		l.waiting = append(l.waiting, item)
	}
}

func (l *listReply[T]) isAfterPage(items int64) bool {
	return l.Count > 0 && items > int64(l.Skip)+int64(l.Count)
}

// rank keeps only the items that may come before the page's end.
func (l *listReply[T]) rank(item core.Item[T]) {
	if l.ranked == nil {
		l.ranked = btree.NewG(16, (*rankedItem).before)
	}
	l.ranked.ReplaceOrInsert(&rankedItem{l.counter(item.Describe()), l.matched, func() { l.pass(item) }})
	if l.isAfterPage(int64(l.ranked.Len())) {
		l.ranked.DeleteMax()
	}
}

func (l *listReply[T]) hasRanked() bool { return l.ranked != nil && l.ranked.Len() > 0 }

func (l *listReply[T]) takeRanked(tx *store.Tx) {
	for taken := 0; taken < core.DescribedAtOnce && l.hasRanked(); taken++ {
		first, _ := l.ranked.DeleteMin()
		first.pass()
		tx.Charge(1, 0)
	}
}

func (l *listReply[T]) stage(r *responder, tx *store.Tx) {
	count, bytes := 0, 0
	for ; count < min(len(l.waiting), core.DescribedAtOnce) && bytes < stagedAtOnce; count++ {
		e := r.parts.partEncoder(tx)
		before := len(*e.Out)
		if l.staged == 0 {
			e.StartItems(r.ref)
		}
		l.description = l.waiting[count].Describe()
		l.pairs = option.AppendPairs(l.pairs[:0], &l.description)
		e.Item(l.staged, func(int) { e.Pairs(l.pairs) })
		l.staged++
		bytes += len(*e.Out) - before
	}
	l.waiting = l.waiting[count:]
	tx.Charge(count*core.DescribedWork, 0)
}
