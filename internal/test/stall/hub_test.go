package stall

import (
	"fmt"
	"testing"
)

// putEach stores n entries in a stream that keeps its newest ones. describe gives each entry's key, device and offset.
func putEach(describe func(i int) (key, device, offset int)) func(*server, int) {
	return func(s *server, n int) {
		s.dial("line").line("STREAM s latest=true")
		s.dial("line").lines(n, func(i int) string {
			key, device, offset := describe(i)
			return fmt.Sprintf("PUT s key=site.%d.temp origin=gw-%d origin-stream=%[2]d@e origin-offset=%d origin-time=1 :21.5", key, device, offset)
		})
		s.restart()
	}
}

func BenchmarkSearch(b *testing.B) {
	devices := putEach(func(i int) (int, int, int) { return i % 100, i % 10, i / 10 })
	measureAll(b, []operation{
		{name: "text", n: 20_000, prepare: fillStream, run: lineCommand("BROWSE s text=fault")},
		{name: "origin", n: 12_000, prepare: devices, run: lineCommand("BROWSE s origin=gw-3 key=site.13.* count=1000")},
		{name: "reverse", n: 12_000, prepare: devices, run: lineCommand("BROWSE s reverse=true count=1000")},
		{name: "queue", n: 20_000, prepare: fillQueue(""), run: lineCommand("BROWSE q text=fault")},
	})
}

func BenchmarkHub(b *testing.B) {
	keys := putEach(func(i int) (int, int, int) { return i, 0, i })
	devices := putEach(func(i int) (int, int, int) { return 0, i, 0 })
	gaps := putEach(func(i int) (int, int, int) { return 0, 0, 2 * i })
	measureAll(b, []operation{
		{name: "ORIGINS", n: 1000, prepare: devices, run: lineCommand("ORIGINS s")},
		{name: "ORIGINS-gaps", n: 10_000, prepare: gaps, run: lineCommand("ORIGINS s")},
		{name: "DEVICES", n: 1000, prepare: devices, run: lineCommand("DEVICES count=50")},
		{name: "LATEST", n: 10_000, prepare: keys, run: lineCommand("LATEST s")},
		{name: "LATEST-without-a-match", n: 10_000, prepare: keys, run: lineCommand("LATEST s key=#.humidity")},
		{name: "DELETE-LATEST", n: 10_000, prepare: keys, run: lineCommand("DELETE-LATEST s key=#")},
		{name: "TRIM", n: 50_000, prepare: fillStream, run: lineCommand("TRIM s max-length=10")},
		{name: "TRIM-segments", n: 10_000, prepare: fillSegments, run: lineCommand("TRIM s max-length=10")},
	})
}
