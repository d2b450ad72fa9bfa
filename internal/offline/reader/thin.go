package reader

import (
	"cmp"
	"slices"
)

// fineBuckets is how many buckets a thinner keeps for each bucket of its result.
const fineBuckets = 4

// thinner reduces points to the lowest and the highest in each of some equal buckets of time, so that spikes survive.
//
// It sees each point once and in any order, and does not know the range of times in advance. So it keeps fine buckets,
// doubles their width when there are too many, and joins neighbours at the end. Only buckets with a point count toward
// the limit. So a few points from a clock that was wrong by years cost the other points no detail.
type thinner struct {
	most  int // the most buckets in the result
	added int64

	shift   uint // a fine bucket is 1 << shift milliseconds wide
	buckets []bucket
	indexes map[int64]int32 // into buckets, by bucket.number
	recent  int32           // the bucket of the last point, which is usually that of the next
}

// bucket holds the extremes of the points whose time, divided by the bucket's width, is number.
type bucket struct {
	number    int64
	low, high Point
	several   bool // it has more than one point
}

func newThinner(most int) *thinner { return &thinner{most: most, indexes: map[int64]int32{}} }

// isBelow orders points by value and then by time, so that two points of equal value are a bucket's low and high.
func (p Point) isBelow(other Point) bool {
	return p.Value < other.Value || p.Value == other.Value && p.Time < other.Time
}

func (b *bucket) join(other bucket) {
	if other.low.isBelow(b.low) {
		b.low = other.low
	}
	if b.high.isBelow(other.high) {
		b.high = other.high
	}
	b.several = true
}

func (t *thinner) add(p Point) {
	t.added++
	t.insert(bucket{number: p.Time >> t.shift, low: p, high: p})
	for len(t.buckets) > fineBuckets*t.most {
		t.widen()
	}
}

func (t *thinner) insert(b bucket) {
	if len(t.buckets) == 0 || t.buckets[t.recent].number != b.number {
		index, exists := t.indexes[b.number]
		if !exists {
			t.recent = int32(len(t.buckets))
			t.indexes[b.number] = t.recent
			t.buckets = append(t.buckets, b)
			return
		}
		t.recent = index
	}
	t.buckets[t.recent].join(b)
}

// widen doubles the width of the fine buckets, in place.
func (t *thinner) widen() {
	narrow := t.buckets
	t.shift++
	t.buckets = t.buckets[:0]
	clear(t.indexes)
	for _, b := range narrow {
		b.number >>= 1
		t.insert(b)
	}
}

// points returns the result in the order of time. No point may be added afterwards.
func (t *thinner) points() (points []Point) {
	slices.SortFunc(t.buckets, func(a, b bucket) int { return cmp.Compare(a.number, b.number) })
	width := int64(1)
	joined := t.joinedBy(width)
	for len(joined) > t.most {
		width += max(width/4, 1)
		joined = t.joinedBy(width)
	}
	for _, b := range joined {
		switch {
		case !b.several:
			points = append(points, b.low)
		case b.low.Time <= b.high.Time:
			points = append(points, b.low, b.high)
		default:
			points = append(points, b.high, b.low)
		}
	}
	return points
}

// joinedBy returns the sorted fine buckets, joined into buckets that are width times as wide. It stops early once it has
// too many.
func (t *thinner) joinedBy(width int64) (joined []bucket) {
	for _, b := range t.buckets {
		b.number = (b.number - t.buckets[0].number) / width
		if last := len(joined) - 1; last >= 0 && joined[last].number == b.number {
			joined[last].join(b)
			continue
		}
		joined = append(joined, b)
		if len(joined) > t.most {
			break
		}
	}
	return joined
}
