package endure

import (
	"database/sql"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

var dropOldestAt8MiB = core.Config{MaxSize: 8 << 20, WhenFull: core.DropOldest}

// record publishes count messages of size bytes in one batch.
func (s *server) record(name string, count, size int) error {
	batch := make([]message.Message, count)
	for i := range batch {
		batch[i].Body = make([]byte, size)
	}
	_, err := s.PublishBatch(s.t.Context(), name, batch)
	return err
}

func (s *server) streamInfo(name string) stream.Info {
	s.t.Helper()
	info, err := s.Stream(s.t.Context(), name)
	must(s.t, err)
	return info
}

func (s *server) declareStreams(names ...string) {
	s.t.Helper()
	for _, name := range names {
		must(s.t, s.DeclareStream(s.t.Context(), name, stream.Options{}))
	}
}

func TestRecordingGoesOnInAFullFile(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*core.Config){
		"size":   func(*core.Config) {},
		"sync":   func(c *core.Config) { c.Sync = time.Hour },
		"gather": func(c *core.Config) { c.Gather = time.Millisecond },
		"disk":   func(c *core.Config) { c.MaxSize, c.Path = 0, "on a small disk" },
	} {
		t.Run(name, func(t *testing.T) {
			options, path := dropOldestAt8MiB, brokertest.Path(t)
			change(&options)
			if options.Path != "" {
				path = smallDisk(t)
			}
			s := serve(t, path, options)
			s.declareStreams("s")
			s.dial(s.line).ask("QUEUE q", "OK").ask("PUBLISH q :kept", "OK")
			for i := range 120 {
				size := []int{500, 8000, 100_000}[i%3]
				must(t, s.record("s", 150_000/size, size))
				if total := sizeOf(path) + sizeOf(path+"-wal"); options.MaxSize > 0 && total > options.MaxSize {
					t.Fatalf("the file and its WAL take %d bytes", total)
				}
			}
			s.awaitLog("losing their oldest entries")
			s.dial(s.line).ask("STATUS", "dropped-when-full=")
			must(t, s.Close())
			if found := findings(t, path); found != "" || strings.Count(s.log.String(), "\n") != 1 {
				t.Errorf("the check says %q, and the log %s", found, s.log)
			}
			s = open(t, path, core.Config{})
			if info := s.streamInfo("s"); info.Bytes < 4<<20 || info.FirstOffset+info.Length != 40*(300+18+1) || s.bodies("q") != "kept" {
				t.Errorf("the stream has %+v, and the queue %q", info, s.bodies("q"))
			}
		})
	}
}

func TestTheOldestEntriesOfAllStreamsGoFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, brokertest.Path(t), dropOldestAt8MiB)
		s.declareStreams("old", "fast", "slow")
		must(t, s.DeclareStream(t.Context(), "segments", stream.Options{SegmentBytes: 50_000}))
		must(t, s.record("old", 10, 1000))
		for range 100 {
			time.Sleep(time.Minute)
			must(t, errors.Join(s.record("fast", 10, 8000), s.record("segments", 5, 8000), s.record("slow", 1, 2000)))
		}
		synctest.Wait()
		fast, segments, slow := s.streamInfo("fast"), s.streamInfo("segments"), s.streamInfo("slow")
		minutes := []int64{fast.Length / 10, segments.Length / 5, slow.Length}
		if s.streamInfo("old").Length > 0 || slices.Min(minutes) < 30 || slices.Max(minutes)-slices.Min(minutes) > 4 {
			t.Errorf("the streams keep %v minutes, and the old one %+v", minutes, s.streamInfo("old"))
		}
		if got, want := s.meters().Evicted, 10+fast.FirstOffset+segments.FirstOffset+slow.FirstOffset; got != want {
			t.Errorf("%d entries are counted as dropped, want %d", got, want)
		}
	})
}

func TestAFullFileRefusesWhatStreamsCannotMakeRoomFor(t *testing.T) {
	t.Parallel()
	s := open(t, brokertest.Path(t), dropOldestAt8MiB)
	s.declareStreams("s")
	must(t, s.DeclareQueue(t.Context(), "q", queue.Options{}))
	must(t, s.record("s", 500, 2000))
	if err := s.record("s", 1, 7<<20); !errors.Is(err, message.ErrNoSpace) || s.streamInfo("s").Length != 500 {
		t.Errorf("a message that can never fit gave %v, and left %+v", err, s.streamInfo("s"))
	}
	stored := s.fill("q", func() {})
	if info := s.streamInfo("s"); info.Length > 1 || stored < 2000 {
		t.Errorf("the queue took %d messages, and the stream has %+v", stored, info)
	}
	s.drain(0, stored)
}

func TestAFileShrinksToALowerLimitUnlessItIsFrozen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := brokertest.Path(t)
		s := open(t, path, core.Config{})
		s.declareStreams("s")
		must(t, errors.Join(s.record("s", 1500, 8000), s.Close()))
		freeze(t, path)
		s = open(t, path, dropOldestAt8MiB)
		time.Sleep(time.Minute)
		if err := s.record("s", 1, 10); !errors.Is(err, message.ErrNoSpace) || s.streamInfo("s").Length != 1500 {
			t.Errorf("a frozen file gave %v, and has %+v", err, s.streamInfo("s"))
		}
		must(t, s.Thaw(t.Context()))
		for _, size := range []int{10, 1 << 20} { // the second needs more of the WAL than is kept for it
			_ = s.record("s", 1, size) // it is refused until the file has shrunk
			time.Sleep(5 * time.Second)
			must(t, s.record("s", 1, size))
		}
		if info := s.streamInfo("s"); info.Bytes < 3<<20 || sizeOf(path) > 8<<20 {
			t.Errorf("the file takes %d bytes, and has %+v", sizeOf(path), info)
		}
	})
}

func freeze(t *testing.T, path string) {
	t.Helper()
	db, err := sql.Open("sqlite", path)
	must(t, err)
	_, err = db.Exec(`INSERT INTO frozen (time, next_id) SELECT clock, next_id FROM meta`)
	must(t, errors.Join(err, db.Close()))
}

func TestStreamsGiveWayAsAnotherProgramFillsTheDisk(t *testing.T) {
	folder := brokertest.SmallDisk(t)
	synctest.Test(t, func(t *testing.T) {
		s := open(t, filepath.Join(folder, "coney.db"), core.Config{WhenFull: core.DropOldest})
		s.declareStreams("s")
		for i := range 250 {
			must(t, s.record("s", 10, 8000))
			if i >= 180 {
				must(t, os.WriteFile(filepath.Join(folder, fmt.Sprint("log", i)), make([]byte, 40_000), 0o600))
				time.Sleep(2 * time.Second)
			}
		}
		if info := s.streamInfo("s"); info.Bytes < 8<<20 {
			t.Errorf("the stream has %+v", info)
		}
	})
}

// The WAL cannot be reused while a reader is open, and dropping entries would only make it grow.
func TestAReaderThatBlocksTheWALDoesNotCostTheStreams(t *testing.T) {
	t.Parallel()
	path := brokertest.Path(t)
	s := open(t, path, dropOldestAt8MiB)
	s.declareStreams("s")
	for range 50 {
		must(t, s.record("s", 15, 8000))
	}
	db, err := sql.Open("sqlite", path)
	must(t, err)
	reader, err := db.Begin()
	must(t, err)
	must(t, reader.QueryRow(`SELECT count(*) FROM entry`).Scan(new(int)))
	for range 100 {
		err = s.record("s", 15, 8000)
	}
	if info := s.streamInfo("s"); !errors.Is(err, message.ErrNoSpace) || info.Bytes < 4<<20 {
		t.Errorf("got %v, and the stream has %+v", err, info)
	}
	must(t, errors.Join(reader.Rollback(), db.Close()))
}

// Appends to many streams take new pages at the same moment, and so more room than they ask for.
func TestAFloodIntoManyStreamsIsNotRefusedInAFullFile(t *testing.T) {
	t.Parallel()
	const streams, count = 100, 24_000
	s := serve(t, brokertest.Path(t), dropOldestAt8MiB)
	var commands strings.Builder
	for i := range streams {
		fmt.Fprintf(&commands, "STREAM s%d\n", i)
	}
	for i := range count {
		fmt.Fprintf(&commands, "PUBLISH s%d :%s\n", i%streams, filler[:300])
	}
	c := s.dial(s.line)
	go func() { _, _ = io.WriteString(c, commands.String()) }()
	for range streams + count {
		c.expect("OK")
	}
	if s.meters().Evicted == 0 {
		t.Error("the file was never full")
	}
	s.hangUp()
}
