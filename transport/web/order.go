package web

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/message"
)

// smallSort is how many items every request may hold for sorting. Only one request at a time may hold more.
const smallSort = 8192

// sortEntry holds only an item's sort key. The item is described again when it is written.
type sortEntry struct {
	number   float64
	text     string
	serial   int
	describe func() description
}

// sorter orders the items of a list by a member of their JSON, and keeps only those up to the page's end.
type sorter struct {
	request *request
	query   *listQuery

	entries []*sortEntry // pointers, since all pointer types share one copy of the code that sorts
	added   int
	large   bool // this request holds the largeSort semaphore
}

func (s *sorter) add(items []listItem) error {
	if err := s.makeRoom(len(items)); err != nil {
		return err
	}
	if s.query.sort == "" {
		for _, item := range items {
			s.keep(item, "")
		}
		return nil
	}
	for len(items) > 0 {
		err := s.request.inTurn(func() error {
			_, err := s.request.encode(items, func(text []byte) {
				s.keep(items[0], member(jsonx.Raw(text), s.query.sort))
				items = items[1:]
			})
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// member returns the JSON member at a dotted path, such as message_stats.publish.
func member(value jsonx.Raw, column string) jsonx.Raw {
	for name := range strings.SplitSeq(column[:min(len(column), 255)], ".") {
		value = value.Get(name)
	}
	return value
}

func (s *sorter) keep(item listItem, value jsonx.Raw) {
	number, _ := strconv.ParseFloat(string(value), 64)
	s.entries = append(s.entries, &sortEntry{number, strings.Clone(value.Text()), s.added, item.Describe})
	s.added++
}

// makeRoom prepares for more entries. It drops the entries that fall after the page, and waits for the largeSort
// semaphore if too many remain.
func (s *sorter) makeRoom(more int) error {
	if len(s.entries)/2 > s.query.end {
		s.sort()
	}
	if s.large || len(s.entries)+more <= smallSort {
		return nil
	}
	ctx, cancel := context.WithDeadline(s.request.Context(), s.request.deadline())
	defer cancel()
	select {
	case s.request.largeSort <- struct{}{}:
		s.large = true
		return nil
	case <-ctx.Done():
		return fault.New(message.ErrLimit, "another request is sorting a long list; ask for one of the first pages, or try later")
	}
}

// release frees the largeSort semaphore. Call it after the last use of the entries.
func (s *sorter) release() {
	if s.large {
		<-s.request.largeSort
	}
}

// sort orders the entries, and drops those after the page.
func (s *sorter) sort() {
	slices.SortFunc(s.entries, func(a, b *sortEntry) int {
		if s.query.reverse {
			a, b = b, a
		}
		return cmp.Or(cmp.Compare(a.number, b.number), strings.Compare(a.text, b.text), cmp.Compare(a.serial, b.serial))
	})
	s.entries = slices.Delete(s.entries, min(len(s.entries), s.query.end), len(s.entries))
}

// drain passes the sorted items to use, a few at a time, up to the end of the page.
func (s *sorter) drain(use func([]listItem) error) error {
	s.sort()
	for entries := range slices.Chunk(s.entries, core.DescribedAtOnce) {
		items := make([]listItem, len(entries))
		for i, entry := range entries {
			items[i].Describe = entry.describe
		}
		if err := use(items); err != nil {
			return err
		}
	}
	return nil
}
