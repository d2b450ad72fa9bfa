package store

import (
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/coney/coney/internal/store/direct"
)

// BenchmarkPlaceCheck alternates between commits with and without the look at the paths that follows
// each, so that both meet the same disk. It also times the look by itself.
func BenchmarkPlaceCheck(b *testing.B) {
	f, err := openFile(filepath.Join(b.TempDir(), "test.db"), "")
	if err != nil {
		b.Fatal(err)
	} else if !f.opened.known {
		b.Skip("this system needs no check")
	}
	const run = 50
	var with, without, alone time.Duration
	commitRun := func(checked bool) time.Duration {
		err = errors.Join(err, f.checkpoint(direct.KeepWAL))
		f.opened.known = checked
		began := time.Now()
		for range run {
			err = errors.Join(err, f.write(saveMeta, appendArgs(nil, []any{"", f.commits, 0, 0})), f.commit())
		}
		return time.Since(began)
	}
	for b.Loop() {
		without += commitRun(false)
		with += commitRun(true)
		began := time.Now()
		for range run {
			err = errors.Join(err, f.checkPaths())
		}
		alone += time.Since(began)
	}
	if err := errors.Join(err, f.close()); err != nil {
		b.Fatal(err)
	}
	for unit, total := range map[string]time.Duration{"µs/checked-commit": with, "µs/plain-commit": without, "µs/check": alone} {
		b.ReportMetric(total.Seconds()*1e6/float64(b.N*run), unit)
	}
}
