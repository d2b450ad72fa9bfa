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
func listAll[T any](listing core.Listing[T]) action { return (&listReply[T]{listing: listing}).run }

func (r *listReply[T]) run(c *connection, tx *store.Tx) error {
	if len(r.waiting) == 0 && !r.listed {
		items, more, err := r.listing(tx, c.Session)
		if err != nil {
			return err
		}
		r.listed = !more
		r.choose(items)
	}
	if len(r.waiting) == 0 && r.listed {
		r.takeRanked(tx)
	}
	r.stage(c, tx)
	if finished := r.listed && len(r.waiting) == 0 && !r.hasRanked(); !finished && r.staged == 0 {
		return core.ErrNotYet
	} else if !finished {
		return c.continueReply()
	}
	e := c.replyEncoder()
	if r.staged == 0 {
		e.startItems(c.ref)
	}
	e.endItems(c.ref, r.staged)
	if r.Skip > 0 || r.Count > 0 {
		e.number("total", r.matched)
	}
	e.end()
	return c.finishReply(tx)
}

func (r *listReply[T]) choose(items []core.Item[T]) {
	match := strings.ToLower(r.Match)
	r.waiting = items[:0]
	for _, item := range items {
		if match != "" && !strings.Contains(strings.ToLower(r.textOf(item)), match) {
			continue
		}
		r.matched++
		if r.counter == nil {
			r.pass(item)
		} else {
			r.rank(item)
		}
	}
}

func (r *listReply[T]) textOf(item core.Item[T]) string {
	if r.text == nil {
		return item.Name
	}
	return r.text(item.Describe())
}

// pass takes the next item in the final order, if it is on the page.
func (r *listReply[T]) pass(item core.Item[T]) {
	r.passed++
	if r.passed > int64(r.Skip) && !r.isAfterPage(r.passed) {
		r.waiting = append(r.waiting, item)
	}
}

func (r *listReply[T]) isAfterPage(items int64) bool {
	return r.Count > 0 && items > int64(r.Skip)+int64(r.Count)
}

// rank keeps only the items that may come before the page's end.
func (r *listReply[T]) rank(item core.Item[T]) {
	if r.ranked == nil {
		r.ranked = btree.NewG(16, (*rankedItem).before)
	}
	r.ranked.ReplaceOrInsert(&rankedItem{r.counter(item.Describe()), r.matched, func() { r.pass(item) }})
	if r.isAfterPage(int64(r.ranked.Len())) {
		r.ranked.DeleteMax()
	}
}

func (r *listReply[T]) hasRanked() bool { return r.ranked != nil && r.ranked.Len() > 0 }

func (r *listReply[T]) takeRanked(tx *store.Tx) {
	for taken := 0; taken < core.DescribedAtOnce && r.hasRanked(); taken++ {
		first, _ := r.ranked.DeleteMin()
		first.pass()
		tx.Charge(1, 0)
	}
}

func (r *listReply[T]) stage(c *connection, tx *store.Tx) {
	e, before, count := c.replyEncoder(), len(c.Staged), 0
	for ; count < min(len(r.waiting), core.DescribedAtOnce) && len(c.Staged)-before < stagedAtOnce; count++ {
		c.JoinBatch(tx) // for room in a buffer that is used again
		if r.staged == 0 {
			e.startItems(c.ref)
		}
		r.description = r.waiting[count].Describe()
		r.pairs = option.AppendPairs(r.pairs[:0], &r.description)
		e.item(r.staged, func(int) { e.pairs(r.pairs) })
		r.staged++
	}
	r.waiting = r.waiting[count:]
	tx.Charge(count*core.DescribedWork, 0)
}
