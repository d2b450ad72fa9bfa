package store

import (
	"errors"
	"log/slog"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/message"
)

type testJob struct {
	run  func(*Tx)
	done chan error
}

func (j testJob) Run(tx *Tx)     { j.run(tx) }
func (j testJob) Done(err error) { j.done <- err }

type testStore struct {
	*Store
	loads int
}

func openTest(t *testing.T, config Config) *testStore {
	t.Helper()
	s := &testStore{}
	if config.Path == "" {
		config.Path = filepath.Join(t.TempDir(), "test.db")
	}
	config.Log, config.Load, config.Drop = slog.New(slog.DiscardHandler), func(*Tx, bool) { s.loads++ }, func(error, bool) {}
	var err error
	if s.Store, err = Open(config); err != nil {
		t.Fatal(err)
	}
	return s
}

func (s *testStore) do(run func(*Tx)) error {
	job := testJob{run, make(chan error, 1)}
	if err := s.Submit(job); err != nil {
		return err
	}
	return <-job.done
}

var (
	addVhost    = NewInsert("vhost.test-add", `INSERT INTO vhost (id, name)`)
	countVhosts = SQL("vhost.test-count", `SELECT count(*) FROM vhost`)
)

func (s *testStore) vhosts() (n int) {
	_ = s.do(func(tx *Tx) { tx.Get(countVhosts, []any{&n}) })
	return n
}

func TestTheFileIsSetUpToSyncAndShrink(t *testing.T) {
	s := openTest(t, Config{})
	defer s.Close() //nolint:errcheck // Other tests check that.
	_ = s.do(func(tx *Tx) {
		for name, want := range map[string]int64{"synchronous": 2, "fullfsync": 1, "auto_vacuum": 2, "page_size": format.PageSize, "user_version": int64(format.Version)} {
			if got, err := tx.file.pragma(name); got != want {
				t.Errorf("%s is %d (%v), want %d", name, got, err, want)
			}
		}
	})
}

func TestAPanicDropsItsBatchAndTheLoopGoesOn(t *testing.T) {
	s := openTest(t, Config{})
	err := s.do(func(tx *Tx) {
		tx.Insert(addVhost, 1, "half")
		tx.Get(countVhosts, []any{new(int)}) // so that SQLite has seen the row
		panic("a fault of ours")
	})
	if !errors.Is(err, message.ErrOutcomeUnknown) || s.vhosts() != 0 || s.loads != 2 {
		t.Errorf("got %v, %d rows and %d loads", err, s.vhosts(), s.loads)
	}
	err = s.do(func(tx *Tx) {
		for id := range 100 {
			tx.Insert(addVhost, id, "whole")
		}
	})
	if n := s.vhosts(); n != 100 || errors.Join(err, s.Close()) != nil {
		t.Errorf("got %d rows, %v", n, err)
	}
}

func TestOwnersAreReusedOnceTheyAreFree(t *testing.T) {
	tx := &Tx{owners: newOwners()}
	for range format.MaxOwner {
		tx.NewOwner()
	}
	if tx.HasOwners(1) {
		t.Error("there is no end to them")
	}
	tx.FreeOwner(77)
	if got := tx.NewOwner(); got != 77 || tx.Failed() {
		t.Errorf("got %d", got)
	}
}

func TestSteadyTimeCountsOnlyBelievableStops(t *testing.T) {
	const year = 365 * 24 * time.Hour
	synctest.Test(t, func(t *testing.T) {
		var wall time.Duration
		config := Config{Path: filepath.Join(t.TempDir(), "test.db"), Clock: func() time.Time { return time.Now().Add(wall) }}
		boot := func(at time.Duration) (now int64) {
			wall = at
			s := openTest(t, config)
			if err := errors.Join(s.do(func(tx *Tx) { now, _ = tx.Now(), tx.NewID() }), s.Close()); err != nil {
				t.Fatal(err)
			}
			return now
		}
		start := boot(26 * year)
		for _, step := range []struct{ wall, passed time.Duration }{
			{26*year + time.Hour, time.Hour}, {-30 * year, time.Hour}, {26*year + 2*time.Hour, time.Hour},
			{99 * year, time.Hour}, {26*year + 3*time.Hour, time.Hour}, {26*year + 4*time.Hour, 2 * time.Hour},
		} {
			if got := boot(step.wall) - start; got != step.passed.Milliseconds() {
				t.Errorf("booting at %v, %d ms had passed; want %v", step.wall, got, step.passed)
			}
		}
	})
}
