package queue

import (
	"slices"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/paged"
	"github.com/coney/coney/message"
)

// List is the engine's state for a list. Values are pushed and popped at both ends, and indexes count from 0 at the
// left.
type List struct {
	// Changed is called after each change.
	Changed func(tx *store.Tx)
	// Snapshots are the long replies that are being read from the list. Their positions are indexes.
	Snapshots paged.Set
	Traffic   store.Traffic

	id, owner int64
	length    int64
	runs      []itemRun
	next      [regions]int64 // the next unused key of each region
	dropped   []droppedRun   // the rows to delete at the commit

	recent store.Cache // the latest pushes to a short list; their keys are consecutive

	ahead     []Item // items read for later pops at aheadEnd, outermost first; dropped at the commit
	aheadEnd  End
	aheadSize int64 // how many items the last read for pops asked for, unless its pop wanted more

	save, compaction store.Task
}

// End is one end of a list.
type End uint8

// The ends of a list.
const (
	Right End = iota
	Left
)

// Item is a value in a list. Body is nil if its row is damaged.
type Item struct {
	Time int64
	Body []byte
}

var (
	insertItem = store.NewInsert("list_item.add", `INSERT INTO list_item (key, time, checksum, body)`)
	updateItem = store.SQL("list_item.set", `UPDATE list_item SET time = ?, checksum = ?, body = ? WHERE key = ?`)
)

// NewList returns an empty list. The caller must push to it in the same command, since the file holds no empty lists.
func NewList(tx *store.Tx, id int64) (*List, error) {
	if !tx.HasOwners(1) {
		return nil, store.ErrNoOwner
	}
	l := &List{id: id, owner: tx.NewOwner()}
	l.save.Do, l.compaction.Do = l.write, l.compact
	l.next = format.FirstListKeys(l.owner)
	return l, nil
}

// Len returns how many items the list has.
func (l *List) Len() int64 { return l.length }

// Admit returns an error if the list has no room for n more items.
func (l *List) Admit(n int) error {
	for _, next := range l.next {
		if next&(1<<format.ListRegionBits-1)+int64(n) > 1<<(format.ListRegionBits-1) {
			return fault.New(message.ErrLimit, "the list has used all its positions; it gets new ones once it has been empty")
		}
	}
	return nil
}

// Push adds a value at one end. The caller must not change body afterwards.
func (l *List) Push(tx *store.Tx, end End, body []byte) {
	index, edge := l.length, len(l.runs)-1
	if end == Left {
		index, edge = 0, 0
	}
	l.Snapshots.Edit(tx, paged.Range{From: index, To: index}, 1)
	added := l.addItem(tx, region(end), body)
	l.cachePush(tx, added.first, body)
	switch {
	case len(l.runs) > 0 && l.runs[edge].last+1 == added.first && l.runs[edge].falling == added.falling:
		l.runs[edge].last++
	case end == Left:
		l.runs = slices.Insert(l.runs, 0, added)
	default:
		l.runs = append(l.runs, added)
	}
	if end == l.aheadEnd {
		l.ahead = nil
	}
	l.changed(tx)
}

// addItem writes and counts a new item, and returns it as a run that the caller must add to l.runs.
func (l *List) addItem(tx *store.Tx, in region, body []byte) itemRun {
	key := l.writeItem(tx, in, Item{tx.Wall(), notNil(body)})
	l.length++
	tx.Count(&l.Traffic, store.Stored)
	return itemRun{first: key, last: key, falling: in == region(Left)}
}

func (l *List) writeItem(tx *store.Tx, in region, item Item) (key int64) {
	key = l.next[in]
	l.next[in]++
	insertItemAt(tx, key, item)
	return key
}

func insertItemAt(tx *store.Tx, key int64, item Item) {
	tx.Insert(insertItem, key, item.Time, format.ItemChecksum(item.Body), item.Body)
	tx.Charge(0, len(item.Body))
}

// notNil replaces a nil body with an empty one. A nil body would bind as NULL, and in an Item it means damage.
func notNil(body []byte) []byte {
	if body == nil {
		return []byte{}
	}
	return body
}

func (l *List) changed(tx *store.Tx) {
	l.compact(tx)
	tx.BeforeCommit(&l.save)
	l.Changed(tx)
}

// Pop removes up to count items from one end, and returns them outermost first. From a list that is not empty it takes
// at least one item, and at most a page.
func (l *List) Pop(tx *store.Tx, end End, count int64) []Item {
	popped := l.take(tx, end, count)
	l.changed(tx)
	return popped
}

func (l *List) take(tx *store.Tx, end End, count int64) []Item {
	if len(l.ahead) == 0 || l.aheadEnd != end {
		// The pops of one batch share a read. Each further read in the batch is four times as large.
		l.aheadSize = min(max(4*l.aheadSize, 1), 256)
		l.ahead, l.aheadEnd = l.read(tx, l.Edge(end, max(count, l.aheadSize)), end == Right), end
	}
	n := min(count, int64(len(l.ahead)))
	taken, rest := l.ahead[:n], l.ahead[n:]
	l.cut(tx, l.Edge(end, n), true)
	l.ahead = rest
	tx.CountMany(&l.Traffic, store.Delivered, n)
	return taken
}

// PopRange removes the items at a range of indexes, which the caller has read with ReadFrom. The range may be of any
// length.
func (l *List) PopRange(tx *store.Tx, read paged.Range) {
	if read.Len() > 0 && l.length > 0 { // the list may have been deleted since the read
		l.cut(tx, read, false)
		tx.CountMany(&l.Traffic, store.Delivered, read.Len())
		l.changed(tx)
	}
}

// Edge returns the indexes of up to n items at one end.
func (l *List) Edge(end End, n int64) paged.Range {
	n = min(n, l.length)
	if end == Left {
		return paged.Range{To: n}
	}
	return paged.Range{From: l.length - n, To: l.length}
}

// Move pops an item, pushes it to target, and returns its value. target may be l itself.
func (l *List) Move(tx *store.Tx, from End, target *List, to End) (body []byte) {
	for body == nil && l.length > 0 && !tx.Failed() { // a damaged item is dropped
		for _, item := range l.take(tx, from, 1) {
			body = item.Body
		}
	}
	if body != nil {
		target.Push(tx, to, body)
	}
	l.changed(tx)
	if body == nil && target != l {
		target.changed(tx) // target may be new and still empty, and must then be deleted
	}
	return body
}

// Set replaces the value at an index.
func (l *List) Set(tx *store.Tx, index int64, body []byte) {
	l.Snapshots.Edit(tx, paged.Range{From: index, To: index + 1}, 0)
	i, before := l.locate(index)
	tx.Exec(updateItem, tx.Wall(), format.ItemChecksum(body), notNil(body), l.runs[i].part(before, before+1).first)
	tx.Charge(0, len(body))
	l.recent.Clear(tx)
	l.ahead = nil
	l.changed(tx)
}

// Insert adds a value at an index, and moves the items from that index on one place to the right.
func (l *List) Insert(tx *store.Tx, index int64, body []byte) {
	l.Snapshots.Edit(tx, paged.Range{From: index, To: index}, 1)
	at := l.split(index)
	l.insertRun(at, l.addItem(tx, middle, body))
	l.ahead = nil
	l.changed(tx)
}

// Trim removes the items outside a range of indexes.
func (l *List) Trim(tx *store.Tx, keep paged.Range) {
	if keep.Len() == 0 {
		keep = paged.Range{}
	}
	// A capped list loses one item at a time. Up to fewItems rows are charged to this batch and deleted in it, which is
	// cheaper than having the store measure them as garbage.
	const fewItems = 4
	gone := l.length - keep.Len()
	few := gone <= fewItems
	if few {
		tx.Charge(int(gone), 0)
	}
	l.cut(tx, paged.Range{From: keep.To, To: l.length}, few)
	l.cut(tx, paged.Range{To: keep.From}, few)
	l.changed(tx)
}

// Delete drops the list and its items.
func (l *List) Delete(tx *store.Tx) {
	l.cut(tx, paged.Range{To: l.length}, false)
	l.deleteDropped(tx)
	l.recent.Clear(tx)
	tx.Cancel(&l.save)
	tx.Cancel(&l.compaction)
	tx.Exec(deleteList, l.id)
	tx.FreeOwner(l.owner)
}
