package core

import (
	"iter"

	"github.com/google/btree"
)

// indexKey orders an index: by name, and then by id. An item with a unique name leaves the id at 0, and an item without
// a name leaves the name empty.
type indexKey struct {
	name string
	id   int64
}

// indexed is an item of an index. Its key must not change while it is in the index.
type indexed interface{ indexKey() indexKey }

func (p indexKey) indexKey() indexKey     { return p }
func (v *vhost) indexKey() indexKey       { return indexKey{name: v.name} }
func (t *target) indexKey() indexKey      { return indexKey{name: t.name} }
func (p *policy) indexKey() indexKey      { return indexKey{name: p.Name} }
func (u *listedUser) indexKey() indexKey  { return indexKey{name: u.Name} }
func (b *binding) indexKey() indexKey     { return indexKey{b.source.name, b.id} }
func (c *Consumer) indexKey() indexKey    { return indexKey{id: c.id} }
func (s *Session) indexKey() indexKey     { return indexKey{id: s.ID} }
func (p indexKey) before(q indexKey) bool { return p.name < q.name || p.name == q.name && p.id < q.id }

// index keeps items in the order in which they are listed. So a listing can stop after one slice and continue in a
// later batch, whatever has changed meanwhile. The zero value is an empty index.
type index[T indexed] struct{ tree *btree.BTreeG[indexed] }

// vhostIndexes are the indexes of one vhost.
type vhostIndexes struct {
	exchanges    index[*Exchange]
	destinations index[*Destination]
	bindings     index[*binding]
	consumers    index[*Consumer]
}

func (x *index[T]) add(item T) {
	if x.tree == nil {
		x.tree = btree.NewG(32, func(a, b indexed) bool { return a.indexKey().before(b.indexKey()) })
	}
	x.tree.ReplaceOrInsert(item)
}

// remove removes an item. If a newer item has taken the same key, that one stays.
func (x *index[T]) remove(item T) {
	if x.tree == nil {
		return
	}
	if removed, found := x.tree.Delete(item); found && removed != indexed(item) {
		x.tree.ReplaceOrInsert(removed)
	}
}

func (x *index[T]) get(at indexKey) (item T, found bool) {
	if x.tree != nil {
		held, _ := x.tree.Get(at)
		item, found = held.(T)
	}
	return item, found
}

func (x *index[T]) first() (item T, found bool) {
	if x.tree != nil {
		held, _ := x.tree.Min()
		item, found = held.(T)
	}
	return item, found
}

// from yields the items at and after a key. The index must not change meanwhile.
func (x *index[T]) from(start indexKey) iter.Seq[T] {
	return func(yield func(T) bool) {
		if x.tree != nil {
			x.tree.AscendGreaterOrEqual(start, func(held indexed) bool {
				item, _ := held.(T)
				return yield(item)
			})
		}
	}
}
