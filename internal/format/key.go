package format

// A key is the rowid of a message, an entry or a list item. It packs an owner (a stream, a list, or one
// priority of a queue) and a position within that owner.
const (
	positionBits = 45
	// MaxOwner is the highest owner id that a key can hold.
	MaxOwner = 1<<18 - 1
	// MaxPosition is the highest position or offset that a key can hold.
	MaxPosition = 1<<positionBits - 1
)

// Key returns the rowid of an owner's row.
func Key(owner, position int64) int64 { return owner<<positionBits + position }

// Position returns the position in a key.
func Position(key int64) int64 { return key & MaxPosition }

// Owner returns the owner in a key.
func Owner(key int64) int64 { return key >> positionBits }

// QuorumHighPriority is the priority of a quorum queue's upper lane, which holds the messages of that priority or
// more. The other messages are in the lane of priority 0.
const QuorumHighPriority = 5

// LaneRank numbers a queue's lanes in the order of delivery, from 0 for the highest priority that the queue has.
// Key(rank, position) is a message's place in its queue, which users see as its offset.
func LaneRank(topPriority, priority int64) int64 { return topPriority - priority }

// ListRegionBits is how many bits of a position lie within one region of a list's keys.
const ListRegionBits = 43

// FirstListKeys returns the first keys of a list's three regions: for pushes on the right, for pushes on the left, and
// for items in the middle.
func FirstListKeys(owner int64) (keys [3]int64) {
	for i := range keys {
		keys[i] = Key(owner, int64(i)<<ListRegionBits)
	}
	return keys
}
