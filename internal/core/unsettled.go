package core

import (
	"cmp"
	"slices"

	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

// outstanding is a delivery that is not settled.
type outstanding struct {
	tag      uint64
	consumer *Consumer // nil once settled
	held     *queue.Held
	receipt  stream.Receipt
	time     int64
	reserved bool // a transaction will settle it
}

// unsettled is a channel's outstanding deliveries, by tag. Settled ones leave gaps until there are
// enough of them to be worth closing.
type unsettled struct {
	entries []outstanding
	live    int
	room    []outstanding // the array that entries slides along
}

// keptRoom is the most entries that an idle channel keeps room for.
const keptRoom = 2048

func (u *unsettled) add(o outstanding) {
	if n := len(u.entries); n == cap(u.entries) {
		if 2*n >= len(u.room) {
			u.room = make([]outstanding, 2*n+2)
		}
		u.entries = u.room[:copy(u.room, u.entries)]
		clear(u.room[n:])
	}
	u.entries = append(u.entries, o)
	u.live++
}

// index returns how many entries come before a tag, and whether it is outstanding.
func (u *unsettled) index(tag uint64) (int, bool) {
	i, found := 0, len(u.entries) > 0 && u.entries[0].tag == tag
	if !found {
		i, found = slices.BinarySearchFunc(u.entries, tag, func(o outstanding, tag uint64) int { return cmp.Compare(o.tag, tag) })
	}
	return i, found && u.entries[i].consumer != nil
}

// take removes an entry. Indexes stay valid until tidy.
func (u *unsettled) take(i int) outstanding {
	o := u.entries[i]
	u.entries[i] = outstanding{tag: o.tag}
	u.live--
	return o
}

func (u *unsettled) tidy() {
	for len(u.entries) > 0 && u.entries[0].consumer == nil {
		u.entries = u.entries[1:]
	}
	if len(u.entries) == 0 && len(u.room) > keptRoom {
		u.entries, u.room = nil, nil
	} else if len(u.entries) > 2*u.live+64 {
		u.entries = slices.DeleteFunc(u.entries, func(o outstanding) bool { return o.consumer == nil })
	}
}
