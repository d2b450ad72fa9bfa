package stall

import (
	"fmt"
	"strings"
	"testing"
)

// fillReadings stores n entries of 128 bytes, from 10 devices with a key each.
func fillReadings(s *server, n int) {
	note := strings.Repeat("x", 75)
	s.dial("line").line("STREAM s")
	s.dial("line").lines(n, func(i int) string {
		return fmt.Sprintf(`PUT s key=pump.%d origin=gw-%[1]d origin-stream=%[1]d origin-offset=%d origin-time=%d :{"state":"running","note":%q,"rpm":1450,"bar":%.3f}`,
			i%10, i/10, 1798156800000+int64(i)*10, note, float64(i*7919%9000)/1000)
	})
	s.restart()
}

// BenchmarkScan measures the verbs that read a whole stream off the loop. Its ns/op is the time until the reply.
func BenchmarkScan(b *testing.B) {
	measureAll(b, []operation{
		{name: "PLOT", n: 1_000_000, prepare: fillReadings, run: lineCommand("PLOT s field=bar origin-time=true count=2000")},
		{name: "TIMELINE", n: 100_000, prepare: fillReadings, run: lineCommand("TIMELINE s origin-time=true")},
		{name: "TIMELINE-text", n: 100_000, prepare: fillReadings, run: lineCommand("TIMELINE s origin-time=true text=running")},
	})
}
