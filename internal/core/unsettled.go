package core

import (
	"iter"

	"github.com/coney/coney/internal/store/packed"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

// trackedDelivery is what a channel remembers of a delivery until it is settled.
type trackedDelivery struct {
	consumer *Consumer
	time     int64
	// place is the rowid of a queue's message, or the offset of a stream's entry. A group's entry is identified by id
	// instead.
	place      int64
	id         message.ID
	deliveries int64 // how often a stream's entry was delivered before
	reserved   bool  // a transaction will settle it
	withdrawn  bool  // its job has been cancelled, so settling it does nothing to the queue
}

func (o *trackedDelivery) pendingID() queue.PendingID { return queue.PendingID(o.place) }

func (o *trackedDelivery) receipt() stream.Receipt {
	return stream.Receipt{Offset: o.place, ID: o.id, Deliveries: o.deliveries}
}

// unsettled holds a channel's unsettled deliveries, by tag. Deliveries that were made together differ only in the low
// bits of their places or ids. To save memory, those bits are stored separately, and the rest is stored once for all of
// them.
type unsettled struct{ byTag packed.Map[trackedDelivery] }

const (
	lowPlace      = 1<<32 - 1
	lowSeqBits    = 10
	lowSeq, lowMs = 1<<lowSeqBits - 1, 1<<(32-lowSeqBits) - 1
)

func (o *trackedDelivery) isOfGroup() bool { return o.consumer.options.Group != "" }

func (u *unsettled) put(tag uint64, o trackedDelivery) {
	low := uint32(o.place)
	if o.isOfGroup() {
		low = uint32(o.id.Ms<<lowSeqBits | o.id.Seq&lowSeq)
	}
	o.place, o.id = o.place&^lowPlace, message.ID{Ms: o.id.Ms &^ lowMs, Seq: o.id.Seq &^ lowSeq}
	u.byTag.Put(int64(tag), o, low)
}

// unpack sets o from the two parts that put split a delivery into. It returns false if shared is nil.
func (o *trackedDelivery) unpack(shared *trackedDelivery, low uint32) bool {
	if shared == nil {
		return false
	}
	*o = *shared
	if shared.isOfGroup() {
		o.id.Ms |= uint64(low) >> lowSeqBits
		o.id.Seq |= uint64(low) & lowSeq
	} else {
		o.place |= int64(low)
	}
	return true
}

func (u *unsettled) len() int { return u.byTag.Len() }

func (u *unsettled) get(tag uint64) (o trackedDelivery, found bool) {
	found = o.unpack(u.byTag.GetShared(int64(tag)))
	return o, found
}

// take removes a delivery and stores it in o. Returning it instead would copy it several times for each acknowledgement.
func (u *unsettled) take(tag uint64, o *trackedDelivery) (found bool) {
	return o.unpack(u.byTag.TakeShared(int64(tag)))
}

// between yields the deliveries whose tags lie from first to last. They may be settled meanwhile.
func (u *unsettled) between(first, last uint64) iter.Seq2[uint64, trackedDelivery] {
	return func(yield func(uint64, trackedDelivery) bool) {
		for e := range u.byTag.Between(int64(first), int64(last)) {
			var o trackedDelivery
			o.unpack(&e.Value, e.Number)
			if !yield(uint64(e.Key), o) {
				return
			}
		}
	}
}
