package native

import (
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/store"
)

// listItem is an item of any listing. It hides the item's type from listReply, whose code would otherwise be in the
// binary once for each type.
type listItem interface {
	// text returns the text that the match option searches.
	text() string
	// counter returns the number to sort by.
	counter() int64
	appendPairs(pairs []option.Pair) []option.Pair
}

// itemSource turns the items of a listing into listItems.
type itemSource[T any] struct {
	listing core.Listing[T]
	text    func(T) string // nil if the item's name is searched
	counter func(T) int64

	description T // reused for every item, since an allocation can make the loop wait for the garbage collector
}

func (s *itemSource[T]) next(tx *store.Tx, session *core.Session) ([]listItem, bool, error) {
	found, more, err := s.listing(tx, session)
	items := make([]listItem, len(found))
	for i, item := range found {
		items[i] = &typedItem[T]{item, s}
	}
	return items, more, err
}

type typedItem[T any] struct {
	core.Item[T]
	source *itemSource[T]
}

func (i *typedItem[T]) text() string {
	if i.source.text == nil {
		return i.Name
	}
	return i.source.text(i.Describe())
}

func (i *typedItem[T]) counter() int64 { return i.source.counter(i.Describe()) }

func (i *typedItem[T]) appendPairs(pairs []option.Pair) []option.Pair {
	i.source.description = i.Describe()
	return option.AppendPairs(pairs, &i.source.description)
}
