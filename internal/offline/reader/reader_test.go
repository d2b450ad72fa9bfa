package reader_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

var must = brokertest.Must

func publish(t *testing.T, b *broker.Broker, from, to int) {
	t.Helper()
	var batch []message.Message
	for n := from; n < to; n++ {
		batch = append(batch, message.Message{Body: []byte(strconv.Itoa(n))})
	}
	_, err := b.PublishBatch(t.Context(), "s", batch)
	must(t, err)
}

// filled returns a broker whose stream s has this many entries.
func filled(t *testing.T, entries int, options stream.Options) (*broker.Broker, string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "a #1%41.db")
	b := brokertest.OpenAt(t, path, broker.Options{})
	must(t, b.DeclareStream(t.Context(), "s", options))
	publish(t, b, 0, entries)
	return b, path
}

func open(t *testing.T, path string) *reader.File {
	t.Helper()
	f, err := reader.Open(t.Context(), path)
	must(t, err)
	t.Cleanup(func() { must(t, f.Close()) })
	return f
}

func cursor(t *testing.T, f *reader.File, r reader.Range) *reader.Cursor {
	t.Helper()
	all, err := f.Destinations(t.Context())
	must(t, err)
	c, err := f.NewCursor(t.Context(), &all[0], r)
	must(t, err)
	return c
}

// bodies reads up to this many pages.
func bodies(t *testing.T, c *reader.Cursor, pages int) (all []string) {
	t.Helper()
	for ; pages > 0; pages-- {
		page, err := c.Next(t.Context())
		if must(t, err); len(page) == 0 {
			break
		}
		for _, e := range page {
			if e.Message == nil {
				all = append(all, "damaged")
			} else {
				all = append(all, string(e.Body))
			}
		}
	}
	return all
}

const toTheEnd = 1 << 30

func expectNumbers(t *testing.T, got []string, from, to int) {
	t.Helper()
	if len(got) != to-from {
		t.Fatalf("got %d entries, want %d", len(got), to-from)
	}
	for i, body := range got {
		if body != strconv.Itoa(from+i) {
			t.Fatalf("entry %d is %q", from+i, body)
		}
	}
}

func contents(t *testing.T, folder string) map[string]string {
	t.Helper()
	entries, err := os.ReadDir(folder)
	must(t, err)
	all := map[string]string{}
	for _, e := range entries {
		data, err := os.ReadFile(filepath.Join(folder, e.Name()))
		must(t, err)
		all[e.Name()] = string(data)
	}
	return all
}

func TestLeavesACrashedOrClosedFileAsItIs(t *testing.T) {
	for _, sides := range [][]string{{"", "-wal", "-shm"}, {"", "-wal"}, {""}} {
		t.Run(fmt.Sprint(sides), func(t *testing.T) {
			b, path := filled(t, 5000, stream.Options{})
			if len(sides) == 1 {
				must(t, b.Close())
			}
			folder, live := t.TempDir(), contents(t, filepath.Dir(path))
			for _, side := range sides {
				must(t, os.WriteFile(filepath.Join(folder, "x.db"+side), []byte(live[filepath.Base(path)+side]), 0o400))
			}
			must(t, os.Chmod(folder, 0o500))
			defer os.Chmod(folder, 0o700) //nolint:errcheck // Removing the folder would fail too.
			before := contents(t, folder)
			f := open(t, filepath.Join(folder, "x.db"))
			expectNumbers(t, bodies(t, cursor(t, f, reader.All), toTheEnd), 0, 5000)
			if must(t, f.Close()); !maps.Equal(before, contents(t, folder)) {
				t.Errorf("the folder changed, and has %v", slices.Collect(maps.Keys(contents(t, folder))))
			}
		})
	}
}

func TestBrokersComeAndGoDuringARead(t *testing.T) {
	b, path := filled(t, 20_000, stream.Options{})
	must(t, b.Close())
	f := open(t, path)
	c := cursor(t, f, reader.All)
	got := bodies(t, c, 1)
	for turn := range 3 {
		b = brokertest.OpenAt(t, path, broker.Options{})
		if publish(t, b, 0, 3000); turn > 0 {
			got = append(got, bodies(t, c, 1)...)
		}
		must(t, b.Close())
		got = append(got, bodies(t, c, 1)...)
	}
	expectNumbers(t, append(got, bodies(t, c, toTheEnd)...), 0, 20_000)
	must(t, f.Close())
	if names := slices.Sorted(maps.Keys(contents(t, filepath.Dir(path)))); len(names) != 2 {
		t.Errorf("the folder has %q", names)
	}
}

func TestAPausedReaderDoesNotPinTheWAL(t *testing.T) {
	b, path := filled(t, 5000, stream.Options{})
	c := cursor(t, open(t, path), reader.All)
	bodies(t, c, 1)
	for range 40 {
		_, err := b.Publish(t.Context(), "s", message.Message{Body: make([]byte, 1<<20)})
		must(t, err)
	}
	if info, err := os.Stat(path + "-wal"); err != nil || info.Size() > 20<<20 {
		t.Errorf("the -wal has %d bytes: %v", info.Size(), err)
	}
}

func TestRetentionAndDeletionDuringARead(t *testing.T) {
	b, path := filled(t, 8000, stream.Options{MaxLength: 8000})
	f := open(t, path)
	c, other := cursor(t, f, reader.All), cursor(t, f, reader.All)
	read := len(bodies(t, c, 1))
	publish(t, b, 8000, 13_000)
	if expectNumbers(t, bodies(t, c, toTheEnd), 5000, 8000); c.Overtaken != int64(5000-read) {
		t.Errorf("overtaken by %d, want %d", c.Overtaken, 5000-read)
	}
	must(t, b.DeleteStream(t.Context(), "s", broker.DeleteOptions{}))
	if _, err := other.Next(t.Context()); !errors.Is(err, message.ErrNotFound) {
		t.Errorf("after the deletion: %v", err)
	}
}

func alter(t *testing.T, path, sql string) {
	t.Helper()
	c, err := reader.Connect(t.Context(), store.URI(path, ""))
	must(t, err)
	_, err = c.ExecContext(t.Context(), sql)
	must(t, errors.Join(err, c.Close()))
}

func TestRefusals(t *testing.T) {
	b, path := filled(t, 5000, stream.Options{})
	must(t, b.Close())
	good, err := os.ReadFile(path)
	must(t, err)
	spoiled := slices.Clone(good)
	clear(spoiled[len(good)-8192:])
	for name, c := range map[string]struct {
		data      []byte
		sql, want string
	}{
		"empty":        {nil, "", "it is empty"},
		"short text":   {[]byte("x"), "", "not a SQLite database"},
		"text":         {[]byte(strings.Repeat("text\n", 1000)), "", "not a SQLite database"},
		"half":         {good[:len(good)/16384*8192], "", "cut short"},
		"a byte short": {good[:len(good)-1], "", "cut short"},
		"blank page":   {spoiled, "", "is damaged"},
		"foreign":      {nil, "CREATE TABLE t (x)", "another program's"},
		"newer":        {good, "PRAGMA user_version = 99", "use a newer coney"},
		"trigger":      {good, "CREATE TRIGGER t AFTER INSERT ON vhost BEGIN DELETE FROM entry; END", "trigger t is not coney's"},
		"column":       {good, "ALTER TABLE entry ADD COLUMN x TEXT", "table entry is not as coney makes it"},
		"no view":      {good, "DROP VIEW pending", "view pending is missing"},
		"endless view": {good, "DROP TABLE frozen; CREATE VIEW frozen AS WITH RECURSIVE n(time) AS (SELECT 1 UNION ALL SELECT time FROM n) SELECT * FROM n", "table frozen is missing"},
	} {
		path := brokertest.Path(t)
		if must(t, os.WriteFile(path, c.data, 0o600)); c.sql != "" {
			alter(t, path, c.sql)
		}
		if _, err := reader.Open(t.Context(), path); !errors.Is(err, message.ErrBadFile) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
		if left := contents(t, filepath.Dir(path)); len(left) != 1 {
			t.Errorf("%s: %d files are left", name, len(left))
		}
	}
}

func TestOtherCommentsAreNoAlterationAndABadRowIsMarked(t *testing.T) {
	b, path := filled(t, 3, stream.Options{})
	must(t, b.Close())
	alter(t, path, `UPDATE entry SET body = x'39' WHERE body = x'31';
		PRAGMA writable_schema = ON; UPDATE sqlite_schema SET sql = replace(sql, 'exactly one row', 'it''s "one" row') WHERE name = 'meta'`)
	if got := fmt.Sprint(bodies(t, cursor(t, open(t, path), reader.All), toTheEnd)); got != "[0 damaged 2]" {
		t.Error(got)
	}
}

func TestAQueueIsReadInTheOrderOfDelivery(t *testing.T) {
	path := brokertest.Path(t)
	b := brokertest.OpenAt(t, path, broker.Options{})
	must(t, b.DeclareQueue(t.Context(), "q", queue.Options{MaxPriority: 5}))
	for n, priority := range []uint8{0, 5, 0, 5, 5, 2} {
		_, err := b.Publish(t.Context(), "q", message.Message{Body: []byte(strconv.Itoa(n)), Priority: priority})
		must(t, err)
	}
	_, _, err := b.Get(t.Context(), "q")
	must(t, err)
	second, _, err := b.Get(t.Context(), "q")
	must(t, err)
	ack := b.Begin()
	ack.Ack(second)
	_, err = ack.Commit(t.Context())
	must(t, err)
	f := open(t, path)
	if got := fmt.Sprint(bodies(t, cursor(t, f, reader.All), toTheEnd)); got != "[1 4 5 0 2]" {
		t.Error(got)
	}
	if got := fmt.Sprint(bodies(t, cursor(t, f, reader.Range{First: 1, Last: 5 << 45}), toTheEnd)); got != "[4 5 0]" {
		t.Error(got)
	}
	summary, err := f.Inspect(t.Context())
	if must(t, err); summary.Destinations[0].Messages != 5 || summary.Destinations[0].Unacked != 1 {
		t.Errorf("%+v", summary)
	}
}

func TestAQuorumQueueIsResumedAtAnyOffset(t *testing.T) {
	path := brokertest.Path(t)
	b := brokertest.OpenAt(t, path, broker.Options{})
	must(t, b.DeclareQueue(t.Context(), "q", queue.Options{Type: queue.Quorum}))
	for n, priority := range []uint8{9, 5, 9, 0, 4, 0} {
		_, err := b.Publish(t.Context(), "q", message.Message{Body: []byte(strconv.Itoa(n)), Priority: priority})
		must(t, err)
	}
	f := open(t, path)
	rest := reader.All
	for n := range 6 {
		expectNumbers(t, bodies(t, cursor(t, f, rest), toTheEnd), n, 6)
		page, err := cursor(t, f, rest).Next(t.Context())
		must(t, err)
		rest.First = page[0].Offset + 1
	}
}

func TestSpansAndHistogramAcrossAStepOfTheClock(t *testing.T) {
	start, path := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), brokertest.Path(t)
	hours := []int{5, 6, 7, 0, 1, 6, 23}
	for n, hour := range hours {
		options := core.Config{Clock: func() time.Time { return start.Add(time.Duration(hour) * time.Hour) }}
		b := brokertest.OpenConfig(t, path, options)
		must(t, b.DeclareStream(t.Context(), "s", stream.Options{SegmentBytes: 2}))
		if publish(t, b, n, n+1); n == 3 {
			must(t, b.DeclareGroup(t.Context(), "s", "g", stream.Next()))
			must(t, b.SetOffset(t.Context(), "s", "c", stream.AtOffset(1)))
		}
		must(t, b.Close())
	}
	f := open(t, path)
	for since := range 25 {
		for _, length := range []int{1, 2, 7} {
			var want []string
			for n, hour := range hours {
				if hour >= since && hour < since+length {
					want = append(want, strconv.Itoa(n))
				}
			}
			r := reader.All
			r.Since, r.Until = start.Add(time.Duration(since)*time.Hour), start.Add(time.Duration(since+length)*time.Hour)
			if got := bodies(t, cursor(t, f, r), toTheEnd); !slices.Equal(got, want) {
				t.Errorf("%d hours from %d: got %v, want %v", length, since, got, want)
			}
		}
	}
	summary, err := f.Inspect(t.Context())
	must(t, err)
	s := summary.Destinations[0]
	if got := fmt.Sprint(s.Histogram, s.Consumers); got != "[1 1 0 0 0 1 2 1 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 1] [{c consumer 6 0} {g group 3 0}]" {
		t.Error(got)
	}
}

func TestAQueryOnlyReads(t *testing.T) {
	_, path := filled(t, 3, stream.Options{})
	f, other := open(t, path), filepath.Join(t.TempDir(), "other.db")
	var got []any
	query := func(sql string) error {
		return f.Query(t.Context(), sql, func([]string) {}, func(row []any) error {
			got = row
			return nil
		})
	}
	for _, sql := range []string{
		"DELETE FROM entry", "SELECT 1; DELETE FROM entry", "CREATE TEMP TABLE t (x)", "PRAGMA wal_checkpoint", "COMMIT",
		"ATTACH '" + other + "' AS o", "VACUUM INTO '" + other + "'",
	} {
		if err := query(sql); !errors.Is(err, message.ErrDenied) && !errors.Is(err, message.ErrInvalid) {
			t.Errorf("%s: %v", sql, err)
		}
	}
	for _, view := range []string{"pending", "queues", "list_items", "pragma_table_info('streams')"} {
		must(t, query("SELECT * FROM "+view))
	}
	must(t, query("SELECT count(*), sum(json) FROM stream_entries"))
	if _, err := os.Stat(other); err == nil || fmt.Sprint(got) != "[3 3]" {
		t.Errorf("got %v; the other file: %v", got, err)
	}
}
