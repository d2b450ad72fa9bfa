// Package packed is an ordered map that takes about 8 bytes an entry, for the millions of messages that may be in
// flight. It is that small only when neighbouring keys share a few values, as messages that were delivered together do.
package packed

import (
	"iter"
	"math"
	"slices"

	"github.com/google/btree"
)

// pageKeys is how many neighbouring keys share a page. Within a page, one byte identifies a key and one a value.
const pageKeys = 256

// Entry is what a Map holds for one key: a value that it may share with others, and a number of its own.
type Entry[V comparable] struct {
	Key    int64
	Value  V
	Number uint32
}

// Map holds entries in the order of their keys, which are not negative. The zero value is empty.
type Map[V comparable] struct {
	pages *btree.BTreeG[anyPage] // nil while the map has at most one page
	// recent is the page that was used last, and earlier is the page used before that. Two are cached because entries
	// are usually added to one page and taken from another. Either may be nil.
	recent, earlier *page[V]
	length          int
}

// anyPage is a page of any Map, or a probe to search for a page with. The B-tree holds this interface, because the
// binary would otherwise contain the tree's code once for each type of value.
type anyPage interface{ firstKey() int64 }

type probe int64

func (p probe) firstKey() int64    { return int64(p) }
func (p *page[V]) firstKey() int64 { return p.base }

func comesBefore(a, b anyPage) bool { return a.firstKey() < b.firstKey() }

// asPage converts an item of the B-tree to a page. It returns nil if the item is nil.
func asPage[V comparable](held anyPage) *page[V] {
	p, _ := held.(*page[V])
	return p
}

type page[V comparable] struct {
	base   int64
	slots  []slot // sorted by key
	values []V    // some may be unused
	// peak is the most slots that the page has had since the last shrink.
	peak int
}

type slot struct {
	offset, value uint8
	number        uint32
}

// Len returns how many entries the map has.
func (m *Map[V]) Len() int { return m.length }

func baseOf(key int64) int64 { return key &^ (pageKeys - 1) }

// pageOf returns the page for a key, or nil.
func (m *Map[V]) pageOf(key int64) *page[V] {
	if m.recent != nil && m.recent.base == baseOf(key) {
		return m.recent
	}
	if m.earlier != nil && m.earlier.base == baseOf(key) {
		return m.earlier
	}
	if m.pages == nil {
		return nil
	}
	held, found := m.pages.Get(probe(baseOf(key)))
	if found {
		m.recent, m.earlier = asPage[V](held), m.recent
	}
	return asPage[V](held)
}

func (m *Map[V]) addPage(key int64) *page[V] {
	p := &page[V]{base: baseOf(key)}
	if m.pages == nil && m.recent != nil {
		m.pages = btree.NewWithFreeListG(16, comesBefore, btree.NewFreeListG[anyPage](0))
		m.pages.ReplaceOrInsert(m.recent)
	}
	if m.pages != nil {
		m.pages.ReplaceOrInsert(p)
	}
	m.recent, m.earlier = p, m.recent
	return p
}

func (m *Map[V]) removePage(p *page[V]) {
	m.recent, m.earlier = nil, nil
	if m.pages == nil {
		return
	}
	m.pages.Delete(p)
	if m.pages.Len() == 1 {
		last, _ := m.pages.Min()
		m.pages, m.recent = nil, asPage[V](last)
	}
}

// find returns the index of the page's first slot at or after a key, and whether that slot has the key.
func (p *page[V]) find(key int64) (int, bool) {
	offset := uint8(key - p.base)
	if len(p.slots) == 0 || offset > p.slots[len(p.slots)-1].offset {
		return len(p.slots), false
	}
	// If no keys are missing before this one, its index is its distance from the first key.
	if i := int(offset) - int(p.slots[0].offset); i >= 0 && i < len(p.slots) && p.slots[i].offset == offset {
		return i, true
	}
	return slices.BinarySearchFunc(p.slots, offset, func(s slot, offset uint8) int { return int(s.offset) - int(offset) })
}

func (p *page[V]) entry(i int) Entry[V] {
	s := p.slots[i]
	return Entry[V]{p.base + int64(s.offset), p.values[s.value], s.number}
}

// indexOf returns a value's index in p.values, and adds the value if it is missing. The page must have a free slot.
func (p *page[V]) indexOf(value V) uint8 {
	for i := len(p.values) - 1; i >= 0; i-- {
		if p.values[i] == value {
			return uint8(i)
		}
	}
	if len(p.values) == pageKeys {
		p.shrink()
	}
	p.values = append(p.values, value)
	return uint8(len(p.values) - 1)
}

// shrink drops the values that no slot uses, and frees the spare capacity of the slots.
func (p *page[V]) shrink() {
	var kept []V
	var renumbered [pageKeys]int // for each old index, 1 + the value's index in kept
	p.slots, p.peak = slices.Clone(p.slots), len(p.slots)
	for i := range p.slots {
		s := &p.slots[i]
		if renumbered[s.value] == 0 {
			kept = append(kept, p.values[s.value])
			renumbered[s.value] = len(kept)
		}
		s.value = uint8(renumbered[s.value] - 1)
	}
	p.values = kept
}

// Get returns a key's entry.
func (m *Map[V]) Get(key int64) (e Entry[V], found bool) {
	value, number := m.GetShared(key)
	if value == nil {
		return e, false
	}
	return Entry[V]{key, *value, number}, true
}

// GetShared is like Get, but does not copy the value. The value is nil if the key is missing. Other keys share the
// value, so the caller must not change it.
func (m *Map[V]) GetShared(key int64) (value *V, number uint32) {
	if p := m.pageOf(key); p != nil {
		if i, found := p.find(key); found {
			return &p.values[p.slots[i].value], p.slots[i].number
		}
	}
	return nil, 0
}

// Put adds an entry, or replaces the one that has its key.
func (m *Map[V]) Put(key int64, value V, number uint32) {
	p := m.pageOf(key)
	if p == nil {
		p = m.addPage(key)
	}
	i, found := p.find(key)
	if found && p.values[p.slots[i].value] == value {
		p.slots[i].number = number
		return
	}
	if found {
		p.slots = slices.Delete(p.slots, i, i+1)
	} else {
		m.length++
	}
	added := slot{uint8(key - p.base), p.indexOf(value), number}
	if n := len(p.slots); n == cap(p.slots) {
		p.slots = append(make([]slot, 0, min(max(4*n, 1), pageKeys)), p.slots...)
	}
	if i == len(p.slots) {
		p.slots = append(p.slots, added)
	} else {
		p.slots = slices.Insert(p.slots, i, added)
	}
	p.peak = max(p.peak, len(p.slots))
}

// Take removes a key's entry, and returns it.
func (m *Map[V]) Take(key int64) (e Entry[V], found bool) {
	value, number := m.TakeShared(key)
	if value == nil {
		return e, false
	}
	return Entry[V]{key, *value, number}, true
}

// TakeShared is like Take, but does not copy the value. See [Map.GetShared].
func (m *Map[V]) TakeShared(key int64) (value *V, number uint32) {
	p := m.pageOf(key)
	if p == nil {
		return nil, 0
	}
	i, found := p.find(key)
	if !found {
		return nil, 0
	}
	value, number = &p.values[p.slots[i].value], p.slots[i].number
	m.length--
	if i == 0 {
		p.slots = p.slots[1:]
	} else {
		p.slots = slices.Delete(p.slots, i, i+1)
	}
	if len(p.slots) == 0 {
		m.removePage(p)
	} else if len(p.slots) < p.peak/8 {
		p.shrink()
	}
	return value, number
}

// Next returns the first entry whose key is from or higher.
func (m *Map[V]) Next(from int64) (e Entry[V], found bool) {
	if p := m.pageOf(from); p != nil {
		if i, _ := p.find(from); i < len(p.slots) {
			return p.entry(i), true
		}
	}
	for p := range m.pagesFrom(baseOf(from) + 1) {
		return p.entry(0), true
	}
	return e, false
}

// Previous returns the last entry whose key is from or lower.
func (m *Map[V]) Previous(from int64) (e Entry[V], found bool) {
	if p := m.pageOf(from); p != nil {
		if i, exact := p.find(from); exact {
			return p.entry(i), true
		} else if i > 0 {
			return p.entry(i - 1), true
		}
	}
	last := m.recent
	if m.pages != nil {
		last = nil
		m.pages.DescendLessOrEqual(probe(baseOf(from)-1), func(held anyPage) bool {
			last = asPage[V](held)
			return false
		})
	}
	if last == nil || last.base >= baseOf(from) {
		return e, false
	}
	return last.entry(len(last.slots) - 1), true
}

func (m *Map[V]) pagesFrom(base int64) iter.Seq[*page[V]] {
	return func(yield func(*page[V]) bool) {
		if m.pages != nil {
			m.pages.AscendGreaterOrEqual(probe(base), func(held anyPage) bool { return yield(asPage[V](held)) })
		} else if m.recent != nil && m.recent.base >= base {
			yield(m.recent)
		}
	}
}

// Between yields the entries with keys from first to last, in order. The caller may change the map during the loop.
func (m *Map[V]) Between(first, last int64) iter.Seq[Entry[V]] {
	return func(yield func(Entry[V]) bool) {
		for e, found := m.Next(first); found && e.Key <= last; e, found = m.Next(e.Key + 1) {
			if !yield(e) || e.Key == last {
				return
			}
		}
	}
}

// All yields every entry, as Between does.
func (m *Map[V]) All() iter.Seq[Entry[V]] { return m.Between(0, math.MaxInt64) }
