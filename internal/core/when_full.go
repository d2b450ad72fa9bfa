package core

import (
	"container/heap"

	"github.com/coney/coney/internal/store"
)

// WhenFull says what happens at the file's size limit and on a full disk; broker.WhenFull explains the values.
type WhenFull string

// The values of WhenFull. The empty one means Refuse.
const (
	Refuse     WhenFull = "refuse"
	DropOldest WhenFull = "drop-oldest"
)

const (
	// evictionLogInterval is the least time between two log lines about dropped entries.
	evictionLogInterval = 60_000
	// A stream loses at most its oldest 1/evictedSpan of time before the other streams are considered again.
	evictedSpan = 16
	// scannedPerMillisecond spaces the scans of a broker that has very many destinations.
	scannedPerMillisecond = 100
)

// evictor drops the oldest entries of all streams. It implements [store.Evictor].
type evictor struct {
	broker *Broker
	// oldest has the streams that had entries at the last scan. Any other stream's entries are newer than that scan.
	oldest              ageHeap
	bytes               int64 // what those streams can still give
	scannedAt, nextScan int64

	logged, nextLog int64 // the count of dropped entries at the last log line, and the time for the next
}

// scan lists the streams again, unless the last scan was only a moment ago.
func (e *evictor) scan(tx *store.Tx) {
	if tx.Now() < e.nextScan {
		return
	}
	all := e.broker.destinations
	e.oldest, e.bytes = nil, 0
	e.scannedAt, e.nextScan = tx.Now(), tx.Now()+int64(len(all)/scannedPerMillisecond)
	for _, d := range all {
		if d.Stream == nil {
			continue
		}
		if since, ok := d.Stream.Age(tx, false); ok {
			e.oldest = append(e.oldest, agedStream{d.id, since})
			e.bytes += d.Stream.Footprint()
		}
	}
	heap.Init(&e.oldest)
}

func (e *evictor) CanFree(tx *store.Tx, bytes int64) bool {
	if e.bytes < bytes {
		e.scan(tx)
	}
	return e.bytes >= bytes
}

func (e *evictor) DropOldest(tx *store.Tx, bytes int64) bool {
	if len(e.oldest) == 0 || e.oldest[0].since > e.scannedAt {
		e.scan(tx)
	}
	if len(e.oldest) == 0 {
		return false
	}
	// The heap's times may be too early. Correcting one is a step of its own, which the store charges to the batch.
	first, d := &e.oldest[0], e.broker.destinations[e.oldest[0].id]
	tx.Charge(1, 0)
	if d == nil || d.Stream == nil {
		heap.Pop(&e.oldest)
		return true
	}
	since, ok := d.Stream.Age(tx, true)
	switch {
	case !ok:
		heap.Pop(&e.oldest)
	case since > first.since:
		first.since = since
		heap.Fix(&e.oldest, 0)
	default:
		before := d.Stream.Footprint()
		tx.CountEvicted(d.Stream.Evict(tx, bytes, since+(tx.Now()-since)/evictedSpan))
		e.bytes -= before - d.Stream.Footprint()
		e.log(tx, d)
	}
	return true
}

func (e *evictor) log(tx *store.Tx, d *Destination) {
	if total := tx.Meters().Evicted; tx.Now() >= e.nextLog && total > e.logged {
		tx.Log.Warn("the file is full, so streams are losing their oldest entries",
			"dropped", total-e.logged, "since-start", total, "stream", d.name, "vhost", d.vhost.name)
		e.logged, e.nextLog = total, tx.Now()+evictionLogInterval
	}
}

// agedStream is a stream's id, and a steady time that none of its entries is older than.
type agedStream struct{ id, since int64 }

type ageHeap []agedStream

func (h *ageHeap) Len() int           { return len(*h) }
func (h *ageHeap) Less(i, j int) bool { return (*h)[i].since < (*h)[j].since }
func (h *ageHeap) Swap(i, j int)      { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }

func (h *ageHeap) Push(x any) {
	if s, ok := x.(agedStream); ok {
		*h = append(*h, s)
	}
}

func (h *ageHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
