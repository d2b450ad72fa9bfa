package stall

import (
	"fmt"
	"testing"
	"time"
)

// operation is a row of a benchmark's table.
type operation struct {
	name string
	// n is the smaller of the two sizes.
	n int
	// flags are added to those of coney serve.
	flags []string
	// prepare fills a new server, unmeasured. It may be nil.
	prepare func(s *server, n int)
	// run does the operation, and returns when it has been answered.
	run func(s *server, n int)
}

// measureAll runs each operation at N and 10 N, each time on a new server.
func measureAll(b *testing.B, operations []operation) {
	b.Helper()
	for _, op := range operations {
		for _, n := range []int{op.n, 10 * op.n} {
			b.Run(fmt.Sprintf("%s/%d", op.name, n), func(b *testing.B) {
				var worst figures
				b.StopTimer()
				for range b.N {
					f := measure(b, op, n)
					worst = figures{max(worst.stall, f.stall), max(worst.cpu, f.cpu), max(worst.peakBytes, f.peakBytes)}
				}
				b.ReportMetric(float64(worst.stall.Milliseconds()), "stall-ms")
				b.ReportMetric(float64(worst.cpu.Milliseconds()), "cpu-ms")
				b.ReportMetric(float64(worst.peakBytes>>20), "peak-MiB")
			})
		}
	}
}

type figures struct {
	stall, cpu time.Duration
	peakBytes  int64
}

func measure(b *testing.B, op operation, n int) figures {
	b.Helper()
	s := startServer(b, op.flags)
	defer s.stop()
	if op.prepare != nil {
		op.prepare(s, n)
		s.awaitIdle()
	}
	stopPinging := s.keepPinging()
	s.process.resetPeak()
	began := s.process.cpu()
	b.StartTimer()
	op.run(s, n)
	b.StopTimer()
	stall := stopPinging()
	return figures{stall, s.process.cpu() - began, s.process.peakBytes()}
}

// awaitIdle waits for the work that the server does after it has answered, such as deleting rows.
func (s *server) awaitIdle() {
	const interval = 100 * time.Millisecond
	for deadline := time.Now().Add(time.Minute); processIsVisible && time.Now().Before(deadline); {
		before := s.process.cpu()
		time.Sleep(interval)
		if s.process.cpu()-before < interval/10 {
			return
		}
	}
}

// keepPinging sends PINGs from a client of its own. The function that it returns waits until the server
// is idle, ends the PINGs, and returns the longest wait.
func (s *server) keepPinging() (stop func() time.Duration) {
	other := s.dial("line")
	stopping, result := make(chan struct{}), make(chan error, 1)
	var longest time.Duration
	go func() {
		for {
			before := s.process.cpu()
			_, err := other.Write([]byte("PING\n"))
			if err == nil {
				_, err = other.in.ReadSlice('\n')
			}
			longest = max(longest, s.process.cpu()-before)
			select {
			case <-time.After(5 * time.Millisecond):
				if err == nil {
					continue
				}
			case <-stopping:
			}
			result <- err
			return
		}
	}()
	return func() time.Duration {
		s.awaitIdle()
		close(stopping)
		s.must(<-result)
		return longest
	}
}
