package cli

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// garbageBytes is how much garbage may build up between collections. A quarter of the live data applies instead, if
// that is more.
const garbageBytes = 12 << 20

// TuneCollector sets the garbage collector's target from garbageBytes, and does so again after every collection. By
// default the collector lets the Go heap double. A broker usually has little live data, so the collector would run all
// the time. With many connections it would waste as much memory as they use. The setting affects the whole process.
func TuneCollector() {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}}
	metrics.Read(samples)
	const smallestHeap = 4 << 20 // the runtime's minimum Go heap, which it also scales by the percentage
	live := max(samples[0].Value.Uint64()+samples[1].Value.Uint64(), smallestHeap)
	debug.SetGCPercent(max(int(100*garbageBytes/live), 25))
	// The cleanup runs after the next collection. Unlike a timer, it does not wake an idle process.
	runtime.AddCleanup(new(*int), func(struct{}) { TuneCollector() }, struct{}{})
}
