package cli

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// garbageBytes is how much garbage may gather between collections, or else a quarter of what is live.
const garbageBytes = 12 << 20

// TuneCollector makes the garbage collector follow garbageBytes. By default it lets the heap double:
// with as little live data as a broker usually has it then runs all the time, and with many
// connections it wastes as much memory as they use. This is a setting of the whole process.
func TuneCollector() {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}}
	metrics.Read(samples)
	const smallestHeap = 4 << 20 // the runtime scales this floor by the percentage too
	live := max(samples[0].Value.Uint64()+samples[1].Value.Uint64(), smallestHeap)
	debug.SetGCPercent(max(int(100*garbageBytes/live), 25))
	// This runs after the next collection, so an idle process is not woken for it.
	runtime.AddCleanup(new(*int), func(struct{}) { TuneCollector() }, struct{}{})
}
