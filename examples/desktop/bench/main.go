// Command bench runs no-op jobs through coney's Work and through goqite's job runner, and prints how many each runs in a
// second, and how long a job takes from being enqueued to its start. It is a module of its own, so that coney does not
// depend on goqite.
//
// Both use the same SQLite driver with the same settings: WAL mode, and a sync at each commit. With both, a job is on
// disk when the call that enqueues it returns, and runs at least once. goqite commits each job's start and each job's end.
// coney lets many ends share a commit, so a crash can repeat the jobs of the last 20 ms. With a low delivery limit, it
// also has each attempt on disk before the job starts, as goqite has.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"modernc.org/sqlite"
)

// system is a job queue on a new file.
type system interface {
	// enqueue adds one job, and returns once the job is on disk.
	enqueue(ctx context.Context) error
	// fill adds many jobs. It is not timed.
	fill(ctx context.Context, jobs int) error
	// work calls started for each job until ctx ends. It returns once the jobs' ends are on disk.
	work(ctx context.Context, concurrency int, started func()) error
	close() error
}

var body = []byte(`{"photo": 42}`)

var (
	parent  = flag.String("folder", ".", "where to put the files; it should be on a real disk")
	span    = flag.Duration("time", 2*time.Second, "about how long each measurement of a rate takes")
	samples = flag.Int("samples", 100, "how many jobs each measurement of a latency times")
)

var contenders = []struct {
	name string
	open func(folder string) (system, error)
}{
	{"coney", openConey},
	{"coney, with a delivery limit", openConeyWithLimit},
	{"coney, through the outbox", openOutbox},
	{"goqite, polling at 100 ms (default)", goqiteOpener(0)},
	{"goqite, polling at 10 ms", goqiteOpener(10 * time.Millisecond)},
	{"goqite, polling at 1 ms", goqiteOpener(time.Millisecond)},
}

func main() {
	flag.Parse()
	_, _ = sqlite.Fdatasync(true) // for both; it fails only on a system without that call
	concurrencies := []int{4, 16, 64, 256}
	fmt.Print("| Jobs a second, from a backlog |")
	for _, n := range concurrencies {
		fmt.Printf(" %d at once |", n)
	}
	fmt.Println("\n|---|--:|--:|--:|--:|")
	for _, c := range contenders {
		fmt.Printf("| %s |", c.name)
		for _, n := range concurrencies {
			fmt.Printf(" %.0f |", steadyRate(c.open, n))
		}
		fmt.Println()
	}
	fmt.Println("\n| From the call that enqueues to the start, in ms | Median | 99th percentile |\n|---|--:|--:|")
	for _, c := range contenders {
		sorted := measure(c.open, latencies)
		fmt.Printf("| %s | %.2f | %.2f |\n", c.name, sorted[len(sorted)/2], sorted[len(sorted)*99/100])
	}
}

// measure runs one measurement on a new file.
func measure[T any](open func(string) (system, error), run func(system) (T, error)) T {
	folder, err := os.MkdirTemp(*parent, "bench")
	if err != nil {
		log.Fatal(err)
	}
	var result T
	s, err := open(folder)
	if err == nil {
		result, err = run(s)
		err = errors.Join(err, s.close())
	}
	if err := errors.Join(err, os.RemoveAll(folder)); err != nil {
		log.Fatal(err)
	}
	return result
}

// steadyRate makes a short trial, to choose a backlog that lasts for the wanted time.
func steadyRate(open func(string) (system, error), concurrency int) float64 {
	rateOf := func(jobs int) float64 {
		return measure(open, func(s system) (float64, error) { return rate(s, concurrency, jobs) })
	}
	trial := rateOf(10 * concurrency)
	return rateOf(max(int(trial*span.Seconds()), 10*concurrency))
}

// rate works off a backlog. The time ends when the last job's end is on disk.
func rate(s system, concurrency, jobs int) (perSecond float64, err error) {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	if err := s.fill(ctx, jobs); err != nil {
		return 0, err
	}
	var count atomic.Int64
	began := time.Now()
	err = s.work(ctx, concurrency, func() {
		if count.Add(1) == int64(jobs) {
			stop()
		}
	})
	if err == nil && count.Load() != int64(jobs) {
		err = fmt.Errorf("%d jobs ran instead of %d", count.Load(), jobs)
	}
	return float64(jobs) / time.Since(began).Seconds(), err
}

// latencies enqueues one job at a time for idle workers, and returns the times in milliseconds, sorted.
func latencies(s system) (all []float64, err error) {
	ctx, stop := context.WithCancelCause(context.Background())
	starts := make(chan time.Time, 1)
	var worker sync.WaitGroup
	worker.Go(func() { stop(s.work(ctx, 4, func() { starts <- time.Now() })) })
	defer worker.Wait()
	defer stop(nil)
	for range *samples {
		// The random part spreads the jobs evenly over the longest polling interval.
		time.Sleep(30*time.Millisecond + rand.N(100*time.Millisecond))
		began := time.Now()
		if err := s.enqueue(ctx); err != nil {
			return nil, err
		}
		select {
		case started := <-starts:
			all = append(all, started.Sub(began).Seconds()*1000)
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	slices.Sort(all)
	return all, nil
}
