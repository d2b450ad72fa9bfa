package core

import (
	"slices"

	"github.com/coney/coney/internal/store"
)

const (
	// DescribedWork is the cost of describing and encoding one item of a listing, counted in rows.
	DescribedWork = 8
	// DescribedAtOnce is how many items should be described in one batch.
	DescribedAtOnce = sliceWork / DescribedWork
)

// Listing returns the next slice of a list on each call, until more is false. Each call does a bounded amount of work,
// and checks the session's rights again. Call it at most once in a batch, so that other clients get their turn.
//
// Whatever exists from the first call to the last is listed exactly once. Whatever is created, deleted or renamed
// meanwhile may be left out.
type Listing[T any] func(tx *store.Tx, s *Session) (items []Item[T], more bool, err error)

// Item is one element of a listing. It is small, so that a sort can hold many.
type Item[T any] struct {
	Name string
	// Describe runs on the loop. It may be called in any later batch, even after the element has been deleted.
	Describe func() T
}

// newListing makes a Listing from a function that continues a walk until the walk pauses or ends.
func newListing[T any](resume func(w *walk, add func(Item[T])) error) Listing[T] {
	w, lastCount := new(walk), 0
	return func(tx *store.Tx, s *Session) (items []Item[T], more bool, err error) {
		items = make([]Item[T], 0, lastCount)
		more, err = w.slice(tx, s, func() error { return resume(w, func(item Item[T]) { items = append(items, item) }) })
		lastCount = len(items)
		return items, more, err
	}
}

// described returns an item with a ready description. Use it where the description cannot be made later.
func described[T any](w *walk, name string, description T) Item[T] {
	w.work += DescribedWork
	return Item[T]{name, func() T { return description }}
}

// ListOf makes a Listing from a function that returns the whole list at once.
func ListOf[T any](get func(*store.Tx, *Session) ([]T, error)) Listing[T] {
	var rest []T
	return newListing(func(w *walk, add func(Item[T])) (err error) {
		if rest == nil {
			rest, err = get(w.tx, w.session)
			w.tx.Charge(len(rest), 0)
		}
		for ; len(rest) > 0 && w.proceed(); rest = rest[1:] {
			add(described(w, "", rest[0]))
		}
		return err
	})
}

// Where keeps the items whose description passes a test.
func (l Listing[T]) Where(keep func(T) bool) Listing[T] {
	return func(tx *store.Tx, s *Session) ([]Item[T], bool, error) {
		items, more, err := l(tx, s)
		return slices.DeleteFunc(items, func(item Item[T]) bool { return !keep(item.Describe()) }), more, err
	}
}

// Reader describes all the items of a listing, a few in each batch.
type Reader[T any] struct {
	listing Listing[T]
	waiting []Item[T]
	more    bool
	some    []T
}

// Reader starts to read a listing that has not been called yet.
func (l Listing[T]) Reader() *Reader[T] { return &Reader[T]{listing: l, more: true} }

// Read returns up to DescribedAtOnce descriptions, which are valid until the next call. It may return none even though
// more is true.
func (r *Reader[T]) Read(tx *store.Tx, s *Session) (some []T, more bool, err error) {
	if len(r.waiting) == 0 && r.more {
		if r.waiting, r.more, err = r.listing(tx, s); err != nil {
			return nil, false, err
		}
	}
	r.some = DescribeSome(tx, r.some[:0], r.waiting)
	r.waiting = r.waiting[len(r.some):]
	return r.some, r.more || len(r.waiting) > 0, nil
}

// DescribeSome appends the descriptions of the first DescribedAtOnce items.
func DescribeSome[T any](tx *store.Tx, into []T, items []Item[T]) []T {
	items = items[:min(len(items), DescribedAtOnce)]
	into = slices.Grow(into, len(items))
	for _, item := range items {
		into = append(into, item.Describe())
	}
	tx.Charge(len(items)*DescribedWork, 0)
	return into
}
