package store

import (
	"math/bits"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/message"
)

// ErrNoOwner refuses a queue, priority or stream for which no owner id is left.
var ErrNoOwner = fault.New(message.ErrLimit, "a file holds at most %d streams, lists and queue priorities", format.MaxOwner)

// owners tracks which owner ids are in use.
type owners struct {
	users map[int64]int // how many things use each id
	taken []uint64      // a bit for each id, so that a free one is found quickly among many
	last  int64
}

func newOwners() owners {
	o := owners{users: map[int64]int{}, taken: make([]uint64, (format.MaxOwner+1)/64)}
	o.taken[0] = 1 // no owner has the id 0
	return o
}

// HasOwners reports whether NewOwner can be called n times.
func (tx *Tx) HasOwners(n int) bool { return len(tx.owners.users)+n <= format.MaxOwner }

// NewOwner returns an owner id that has no rows. Check HasOwners first. Ids rise until they wrap around, so the newest
// queue appends at the end of its table, where SQLite fills pages best.
func (tx *Tx) NewOwner() int64 {
	if !tx.HasOwners(1) {
		tx.Fail(ErrNoOwner)
		return 0
	}
	o := &tx.owners
	for id := (o.last + 1) & format.MaxOwner; ; id = (id | 63 + 1) & format.MaxOwner {
		if free := ^o.taken[id/64] >> (id % 64); free != 0 {
			id += int64(bits.TrailingZeros64(free))
			tx.KeepOwner(id)
			o.last = id
			return id
		}
	}
}

// KeepOwner marks an owner id that was read from the file as in use.
func (tx *Tx) KeepOwner(owner int64) {
	if owner < 1 || owner > format.MaxOwner {
		tx.Fail(Damaged("%d is not an owner id", owner))
		return
	}
	o := &tx.owners
	o.users[owner]++
	o.taken[owner/64] |= 1 << (owner % 64)
	o.last = max(o.last, owner)
}

// FreeOwner undoes NewOwner or KeepOwner. The id can be given out again once its garbage is deleted.
func (tx *Tx) FreeOwner(owner int64) {
	o := &tx.owners
	if o.users[owner] > 1 {
		o.users[owner]--
	} else if o.users[owner] == 1 {
		delete(o.users, owner)
		o.taken[owner/64] &^= 1 << (owner % 64)
	}
}
