package endure

import (
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/offline/repair"
	"github.com/coney/coney/internal/offline/selection"
	"github.com/coney/coney/internal/offline/snapshot"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

// fleetSize is enough queues that a fan-out to all of them leaves its messages unsorted.
const fleetSize = 140

// fleet is a broker with a queue for each device, and a model of what each queue holds. The body of a transient message
// starts with "t".
type fleet struct {
	*server
	path   string
	config core.Config
	want   map[string][]string
	serial int
}

func queueOf(n int) string { return fmt.Sprint("device-", n) }

func newFleet(t *testing.T, path string, config core.Config) *fleet {
	t.Helper()
	f := &fleet{server: open(t, path, config), path: path, config: config, want: map[string][]string{}}
	for n := range fleetSize {
		f.declare(queueOf(n))
	}
	return f
}

func (f *fleet) declare(name string) {
	must(f.t, f.DeclareQueue(f.t.Context(), name, queue.Options{}))
	must(f.t, f.Bind(f.t.Context(), broker.Binding{Exchange: "amq.fanout", Destination: name}))
	f.want[name] = nil
}

func (f *fleet) newMessage(transient bool, padding int) message.Message {
	f.serial++
	body := fmt.Sprint(f.serial, strings.Repeat("x", padding))
	if transient {
		body = "t" + body
	}
	return message.Message{Body: []byte(body), Transient: transient}
}

func (f *fleet) broadcast(m message.Message) {
	_, err := f.PublishToExchange(f.t.Context(), "amq.fanout", "all", m)
	must(f.t, err)
	for name := range f.want {
		f.want[name] = append(f.want[name], string(m.Body))
	}
}

// take consumes up to count messages of a queue.
func (f *fleet) take(name string, count int) {
	count = min(count, len(f.want[name]))
	if count == 0 {
		return
	}
	for d, err := range f.Consume(f.t.Context(), name, broker.ConsumeOptions{Count: int64(count)}) {
		must(f.t, err)
		if string(d.Body) != f.want[name][0] {
			f.t.Fatalf("%s delivered %.20s, want %.20s", name, d.Body, f.want[name][0])
		}
		f.want[name] = f.want[name][1:]
		must(f.t, d.Ack())
	}
}

// crashed returns a copy of the file as a kill would leave it.
func (f *fleet) crashed() string {
	_, err := f.Vhosts(f.t.Context()) // so that the last acknowledgements are not waiting for a sync
	must(f.t, err)
	_, err = f.Vhosts(f.t.Context()) // so that the checkpoint after that sync is over
	must(f.t, err)
	files := image{}
	for _, name := range []string{"coney.db-wal", "coney.db"} {
		files[name], err = os.ReadFile(filepath.Join(filepath.Dir(f.path), name))
		must(f.t, err)
	}
	return files.save(f.t)
}

// restart closes the broker, and opens one on the file at path.
func (f *fleet) restart(path string) {
	must(f.t, f.Close())
	f.server, f.path = open(f.t, path, f.config), path
	for name, bodies := range f.want {
		f.want[name] = slices.DeleteFunc(bodies, func(body string) bool { return body[0] == 't' })
	}
}

// compare fails unless got has the same bodies as the model.
func (f *fleet) compare(what string, got map[string][]string) {
	f.t.Helper()
	for _, name := range slices.Sorted(maps.Keys(f.want)) {
		if !slices.Equal(got[name], f.want[name]) {
			f.t.Fatalf("%s: %s has %d messages, want %d:\n%.8q\n%.8q", what, name, len(got[name]), len(f.want[name]), got[name], f.want[name])
		}
	}
}

func browseAll(t *testing.T, b *broker.Broker) map[string][]string {
	t.Helper()
	queues, err := b.Queues(t.Context())
	must(t, err)
	got := map[string][]string{}
	for _, q := range queues {
		bytes := 0
		for m, err := range b.Browse(t.Context(), q.Name, stream.First()) {
			must(t, err)
			got[q.Name], bytes = append(got[q.Name], string(m.Body)), bytes+len(m.Body)
		}
		if q.Ready != int64(len(got[q.Name])) || q.Bytes != int64(bytes) {
			t.Fatalf("%s counts %d messages of %d bytes, and has %d of %d", q.Name, q.Ready, q.Bytes, len(got[q.Name]), bytes)
		}
	}
	return got
}

func queryFile(t *testing.T, path, query string, row func([]any)) {
	t.Helper()
	file, err := reader.Open(t.Context(), path)
	must(t, err)
	defer func() { must(t, file.Close()) }()
	must(t, file.Query(t.Context(), query, func([]string) {}, func(values []any) error {
		row(values)
		return nil
	}))
}

// countUnsorted returns how many rows the table unsorted has, and how many of them count.
func countUnsorted(t *testing.T, path string) (rows, live int64) {
	t.Helper()
	queryFile(t, path, `SELECT count(*), coalesce(sum(key - (owner << 45) >= tail), 0) FROM unsorted LEFT JOIN lane ON owner = key >> 45`, func(values []any) {
		rows, _ = values[0].(int64)
		live, _ = values[1].(int64)
	})
	return rows, live
}

// checkFile compares the model with what check, the views, a cursor and a survey find in a file.
func (f *fleet) checkFile(what, path string) {
	t := f.t
	t.Helper()
	report, err := repair.Check(t.Context(), path)
	if err != nil || len(report.Findings) > 0 {
		t.Fatalf("%s: check found %+v, %v", what, report.Findings, err)
	}
	viewed := map[string][]string{}
	queryFile(t, path, `SELECT queue, CAST(body AS TEXT) FROM queue_messages ORDER BY position`, func(values []any) {
		name := fmt.Sprint(values[0])
		viewed[name] = append(viewed[name], fmt.Sprint(values[1]))
	})
	f.compare(what+", queue_messages", viewed)
	queryFile(t, path, `SELECT name, messages, bytes FROM queues`, func(values []any) {
		want := f.want[fmt.Sprint(values[0])]
		if values[1] != int64(len(want)) || values[2] != int64(len(strings.Join(want, ""))) {
			t.Fatalf("%s: the view queues has %v, want %d messages", what, values, len(want))
		}
	})

	file, err := reader.Open(t.Context(), path)
	must(t, err)
	defer func() { must(t, file.Close()) }()
	destinations, err := file.Destinations(t.Context())
	must(t, err)
	read := map[string][]string{}
	for _, d := range destinations {
		cursor, err := file.NewCursor(t.Context(), &d, reader.All)
		must(t, err)
		cursor.PageBytes, cursor.ReadsState = 8000, true
		for page, err := cursor.Next(t.Context()); len(page) > 0 || err != nil; page, err = cursor.Next(t.Context()) {
			must(t, err)
			for _, e := range page {
				read[d.Name] = append(read[d.Name], string(e.Body))
			}
		}
		if content, err := file.Survey(t.Context(), &d); err != nil || content.Messages != int64(len(f.want[d.Name])) {
			t.Fatalf("%s: a survey of %s counts %d, want %d (%v)", what, d.Name, content.Messages, len(f.want[d.Name]), err)
		}
	}
	f.compare(what+", a cursor", read)
}

// checkCopies checks the snapshots of a file, and what recover makes of it.
func (f *fleet) checkCopies(path string) {
	t := f.t
	t.Helper()
	copies := map[string]string{"a recovered file": brokertest.Path(t)}
	_, err := repair.Recover(t.Context(), path, copies["a recovered file"])
	must(t, err)
	for what, options := range map[string]selection.Options{
		"a snapshot": {}, "a snapshot of a span": {Since: "2001-01-01T00:00:00Z"}, "a filtered snapshot": {Where: "state = 'ready'"},
	} {
		copies[what] = brokertest.Path(t)
		source, err := reader.Open(t.Context(), path)
		must(t, err)
		_, err = snapshot.Write(t.Context(), source, snapshot.Target{Path: copies[what]}, snapshot.Options{Options: options})
		must(t, errors.Join(err, source.Close()))
	}
	for what, copied := range copies {
		f.checkFile(what, copied)
		if rows, _ := countUnsorted(t, copied); rows > 0 {
			t.Errorf("%s has %d unsorted rows", what, rows)
		}
		s := open(t, copied, core.Config{})
		browseAll(t, s.Broker) // which compares the counters with the messages
		must(t, s.Close())
	}
}

func (f *fleet) randomStep(random *rand.Rand) {
	t, name := f.t, queueOf(random.IntN(8))
	switch random.IntN(12) {
	case 0:
		f.take(name, 1+random.IntN(40))
	case 1:
		_, err := f.PurgeQueue(t.Context(), name)
		must(t, err)
		f.want[name] = nil
	case 2:
		must(t, f.DeleteQueue(t.Context(), name, broker.DeleteOptions{}))
		f.declare(name)
	case 3:
		m := f.newMessage(false, random.IntN(2)*5000)
		_, err := f.Publish(t.Context(), name, m)
		must(t, err)
		f.want[name] = append(f.want[name], string(m.Body))
	case 4:
		m := f.newMessage(false, 0)
		m.Unique = string(m.Body)
		f.broadcast(m)
		_, err := f.CancelJob(t.Context(), name, m.Unique)
		must(t, err)
		f.want[name] = f.want[name][:len(f.want[name])-1]
	default:
		f.broadcast(f.newMessage(random.IntN(4) == 0, random.IntN(30)))
	}
}

func TestUnsortedMessagesAgreeWithAModel(t *testing.T) {
	t.Parallel()
	f, random := newFleet(t, brokertest.Path(t), core.Config{}), rand.New(rand.NewPCG(1, 3))
	sawLive, sawDead := false, false
	for round := range 5/sampling() + 1 {
		for range 30 {
			f.randomStep(random)
		}
		f.compare("the broker", browseAll(t, f.Broker))
		crashed := f.crashed()
		rows, live := countUnsorted(t, crashed)
		sawLive, sawDead = sawLive || live > 0, sawDead || rows > live
		f.checkFile("a crashed file", crashed)
		if round == 2 {
			f.checkCopies(crashed)
		}
		if round%3 == 2 {
			must(t, f.Close())
			if rows, _ := countUnsorted(t, f.path); rows > 0 {
				t.Errorf("a closed file has %d unsorted rows", rows)
			}
			crashed = f.path
		}
		f.restart(crashed)
		f.compare("after a restart", browseAll(t, f.Broker))
	}
	if !sawLive || !sawDead {
		t.Errorf("the table unsorted had rows that count: %t; rows that do not: %t", sawLive, sawDead)
	}
	for name, bodies := range f.want {
		f.take(name, len(bodies))
	}
	f.checkFile("the drained file", f.crashed())
}

// A restart drops transient messages by their positions, and leaves their rows unsorted.
func TestCopiesDoNotCountUnsortedMessagesThatARestartHasDropped(t *testing.T) {
	t.Parallel()
	f := newFleet(t, brokertest.Path(t), core.Config{})
	for n := range 14 {
		f.broadcast(f.newMessage(n > 10, 0))
	}
	f.restart(f.crashed())
	f.checkCopies(f.crashed())
}

func TestCloseLeavesMessagesUnsortedWhileAnotherProgramLocksTheFile(t *testing.T) {
	t.Parallel()
	f := newFleet(t, brokertest.Path(t), core.Config{})
	for range 12 {
		f.broadcast(f.newMessage(false, 0))
	}
	other, err := sql.Open("sqlite", f.path)
	must(t, err)
	other.SetMaxOpenConns(1)
	_, err = other.ExecContext(t.Context(), "BEGIN IMMEDIATE")
	must(t, err)
	_ = f.Close() // it may report that the counters could not be saved
	must(t, other.Close())
	if _, live := countUnsorted(t, f.path); live == 0 {
		t.Error("no message is unsorted")
	}
	f.compare("after a restart", browseAll(t, open(t, f.path, core.Config{}).Broker))
}

// The rows of a deleted queue must not pass to the next queue with its owner id, which a restart gives out again.
func TestANewQueueGetsNoUnsortedMessagesOfADeletedOne(t *testing.T) {
	t.Parallel()
	f := newFleet(t, brokertest.Path(t), core.Config{})
	for range 12 {
		f.broadcast(f.newMessage(false, 0))
	}
	var last string
	queryFile(t, f.crashed(), `SELECT name FROM lane JOIN destination d ON d.id = queue_id ORDER BY owner DESC LIMIT 1`, func(values []any) { last = fmt.Sprint(values[0]) })
	must(t, f.DeleteQueue(t.Context(), last, broker.DeleteOptions{}))
	f.restart(f.crashed())
	f.declare(last)
	f.broadcast(f.newMessage(false, 0))
	f.checkFile("the file", f.crashed())
}

// sortingRounds is how many fan-outs of sortingPadding bytes fill the table unsorted, and then see it emptied.
const sortingRounds, sortingPadding = 52, 1500

func TestAPowerCutWhileMessagesAreSortedLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	d, random := newDisk(nil), rand.New(rand.NewPCG(1, 4))
	config := d.config(t)
	config.MaxSize = 0
	f := newFleet(t, brokertest.Path(t), config)
	type cut struct {
		image
		confirmed int64
	}
	var cuts []cut
	var confirmed atomic.Int64
	d.before = func(operation string) error {
		isSorting := confirmed.Load() >= sortingRounds-6
		if isSorting && (operation == "sync" && random.IntN(2*sampling()) == 0 || operation == "write" && random.IntN(150*sampling()) == 0) {
			cuts = append(cuts, cut{confirmed: confirmed.Load(), image: d.cut(random)})
		}
		return nil
	}
	for range sortingRounds {
		f.broadcast(f.newMessage(false, sortingPadding))
		confirmed.Add(1)
	}
	must(t, f.Close())
	sawHalfSorted := false
	for _, c := range cuts {
		path := c.save(t)
		rows, live := countUnsorted(t, path)
		sawHalfSorted = sawHalfSorted || 0 < live && live < rows
		s := open(t, path, core.Config{})
		got := browseAll(t, s.Broker)
		must(t, s.Close())
		kept := len(got[queueOf(0)])
		for name, want := range f.want {
			if int64(kept) < c.confirmed || !slices.Equal(got[name], want[:kept]) {
				t.Fatalf("after %d confirms, %s has %d messages and the first queue %d", c.confirmed, name, len(got[name]), kept)
			}
		}
	}
	if !sawHalfSorted && !testing.Short() {
		t.Errorf("none of %d cuts came while the table was being sorted", len(cuts))
	}
}

func TestUnsortedMessagesCanBeConsumedOnADiskThatAnotherProgramHasFilled(t *testing.T) {
	t.Parallel()
	folder := brokertest.DiskOf(t, 200<<20)
	f := newFleet(t, filepath.Join(folder, "coney.db"), core.Config{})
	for range sortingRounds - 8 {
		f.broadcast(f.newMessage(false, sortingPadding))
	}
	if _, live := countUnsorted(t, f.crashed()); live < 4000 {
		t.Fatalf("only %d messages are unsorted", live)
	}
	must(t, f.DeclareStream(t.Context(), "probe", stream.Options{}))
	defer brokertest.FillDisk(t, folder)()
	eventually(t, "publishing is refused", func() bool {
		_, err := f.Publish(t.Context(), "probe", message.Message{})
		return errors.Is(err, message.ErrNoSpace)
	})
	for name, bodies := range f.want {
		f.take(name, len(bodies))
	}
	f.compare("the broker", browseAll(t, f.Broker))
}

func TestMessagesAreSortedBeforeTheFileReachesItsLimit(t *testing.T) {
	t.Parallel()
	f := newFleet(t, brokertest.Path(t), core.Config{MaxSize: 110 << 20})
	for range 20 {
		f.broadcast(f.newMessage(false, 100))
	}
	if _, live := countUnsorted(t, f.crashed()); live == 0 {
		t.Fatal("no message is unsorted")
	}
	must(t, f.DeclareStream(t.Context(), "filler", stream.Options{}))
	var err error
	for err == nil {
		_, err = f.Publish(t.Context(), "filler", message.Message{Body: make([]byte, 1<<20)})
	}
	if rows, _ := countUnsorted(t, f.crashed()); !errors.Is(err, message.ErrNoSpace) || rows > 0 {
		t.Errorf("%d rows were unsorted when publishing failed with %v", rows, err)
	}
	f.compare("the broker", browseAll(t, f.Broker))
}
