package packed

import (
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
)

func TestAMapAgreesWithAPlainOne(t *testing.T) {
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		keys, values := int64(1)<<(4+seed%8), 1<<(seed%11)
		var m Map[int]
		plain := map[int64]Entry[int]{}
		nearest := func(key, step int64) (Entry[int], bool) {
			for ; key >= 0 && key < keys; key += step {
				if e, found := plain[key]; found {
					return e, true
				}
			}
			return Entry[int]{}, false
		}
		for step := range 6000 {
			key := random.Int64N(keys)
			filling := step/1500%2 == 0
			if (random.IntN(10) > 0) == filling {
				plain[key] = Entry[int]{key, random.IntN(values), random.Uint32()}
				m.Put(key, plain[key].Value, plain[key].Number)
			} else if e, found := nearest(key, 1); found {
				delete(plain, e.Key)
				if got, _ := m.Take(e.Key); got != e {
					t.Fatalf("seed %d: took %v, want %v", seed, got, e)
				}
			}
			key = random.Int64N(keys)
			for step, find := range map[int64]func(int64) (Entry[int], bool){keys: m.Get, 1: m.Next, -1: m.Previous} {
				want, wanted := nearest(key, step)
				if got, found := find(key); got != want || found != wanted || m.Len() != len(plain) {
					t.Fatalf("seed %d: from %d by %d it found %v among %d, want %v among %d", seed, key, step, got, m.Len(), want, len(plain))
				}
			}
		}
		var left []int64
		for e := range m.All() {
			left = append(left, e.Key)
			m.Take(e.Key)
		}
		if !slices.Equal(left, slices.Sorted(maps.Keys(plain))) || m.Len() != 0 {
			t.Fatalf("seed %d: it held %v", seed, left)
		}
	}
}

func BenchmarkBytesOfAnEntry(b *testing.B) {
	var before, after runtime.MemStats
	var m Map[int]
	runtime.GC()
	runtime.ReadMemStats(&before)
	for key := range b.N {
		m.Put(int64(key), key%4, 0)
	}
	runtime.GC()
	runtime.ReadMemStats(&after)
	b.ReportMetric((float64(after.HeapAlloc)-float64(before.HeapAlloc))/float64(m.Len()), "B/entry")
}
