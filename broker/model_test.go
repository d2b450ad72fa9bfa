package broker_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
)

// world is a real broker under a property test, with a wall clock that the test can step.
type world struct {
	*broker.Broker
	folder  string
	path    string
	crashes int
	skew    time.Duration // of the wall clock
	elapsed time.Duration // what a model counts time by
	serial  int
}

var background = context.Background()

// property runs a seeded property test in virtual time. -rapid.seed=0 draws new seeds.
func property(t *testing.T, run func(*rapid.T, *world)) {
	t.Helper()
	given := false
	flag.Visit(func(f *flag.Flag) { given = given || f.Name == "rapid.seed" })
	if !given {
		must(t, flag.Set("rapid.seed", "1"))
		must(t, flag.Set("rapid.steps", "60"))
		must(t, flag.Set("rapid.checks", "25"))
	}
	must(t, flag.Set("rapid.nofailfile", "true"))
	rapid.Check(t, func(rt *rapid.T) {
		rapid.SyncTest(rt, func(rt *rapid.T) {
			w := &world{folder: t.TempDir(), skew: 26 * 365 * 24 * time.Hour}
			w.path = filepath.Join(w.folder, "0.db")
			w.open(rt)
			defer func() { must(rt, w.Close()) }()
			run(rt, w)
		})
	})
}

type fataler interface {
	Helper()
	Fatal(args ...any)
}

func must(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (w *world) open(t *rapid.T) {
	b, err := broker.OpenConfig(core.Config{Path: w.path, Clock: func() time.Time { return time.Now().Add(w.skew) }})
	must(t, err)
	w.Broker = b
}

// copyLiveFile copies the file of an idle broker as a kill would leave it.
func copyLiveFile(t fataler, from, to string) {
	t.Helper()
	for _, suffix := range []string{"", "-wal"} {
		bytes, err := os.ReadFile(from + suffix)
		must(t, err)
		must(t, os.WriteFile(to+suffix, bytes, 0o600))
	}
}

// restart closes and reopens the broker, or continues from what a crash would have left of its file.
func (w *world) restart(t *rapid.T) {
	synctest.Wait()
	if rapid.Bool().Draw(t, "crash") {
		_, err := w.Vhosts(background) // so that the last acknowledgements are not waiting for a sync
		must(t, err)
		w.crashes++
		next := filepath.Join(w.folder, fmt.Sprint(w.crashes, ".db"))
		copyLiveFile(t, w.path, next)
		w.path = next
	}
	must(t, w.Close())
	w.open(t)
}

func (w *world) wait(t *rapid.T) {
	d := time.Duration(rapid.IntRange(1, 12).Draw(t, "seconds")) * time.Second
	time.Sleep(d)
	synctest.Wait()
	w.elapsed += d
}

// stepClock moves the wall clock, as a wrong time source or its correction does.
func (w *world) stepClock(t *rapid.T) {
	synctest.Wait()
	const year = 365 * 24 * time.Hour
	w.skew = rapid.SampledFrom([]time.Duration{-30*year + 8*24*time.Hour, 26*year - time.Hour, 26 * year, 99 * year}).Draw(t, "clock")
	_, err := w.Vhosts(background) // the broker notices a step when it next runs
	must(t, err)
}

func (w *world) body(t *rapid.T) string {
	w.serial++
	return fmt.Sprintf("%0*d", rapid.SampledFrom([]int{1, 1, 20, 5000}).Draw(t, "size"), w.serial)
}
