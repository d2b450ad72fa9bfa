package endure

import (
	"bytes"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/offline/repair"
	"github.com/coney/coney/internal/offline/selection"
	"github.com/coney/coney/internal/offline/snapshot"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/transport/forward"
	"github.com/coney/coney/transport/line"
	"github.com/coney/coney/transport/outbox"
)

// dialAsAdmin adds an administrator, unless the file has that user already, and logs in over a new line listener.
func (s *server) dialAsAdmin() *brokertest.LineClient {
	s.t.Helper()
	ctx := s.t.Context()
	info, err := s.CreateToken(ctx, "admin", broker.TokenOptions{})
	if errors.Is(err, message.ErrNotFound) {
		must(s.t, s.AddUser(ctx, "admin", "", broker.Role{Admin: true}))
		info, err = s.CreateToken(ctx, "admin", broker.TokenOptions{})
	}
	must(s.t, err)
	address := brokertest.Serve(s.t, func(l net.Listener) error { return line.Serve(s.Broker, l) })
	c := brokertest.DialLine(s.t, address, info.Token)
	s.clients = append(s.clients, c)
	return c
}

// closeAndCheck closes the broker, and checks that its file is sound.
func (s *server) closeAndCheck(path string) {
	s.t.Helper()
	s.hangUp()
	must(s.t, s.Close())
	if found := findings(s.t, path); found != "" {
		s.t.Errorf("the file is damaged: %s", found)
	}
}

func TestAPowerCutKeepsEachFeatureWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	for name, gather := range map[string]time.Duration{"a commit each": 0, "gathered commits": 20 * time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			d, random := newDisk(nil), rand.New(rand.NewPCG(5, uint64(gather)))
			// While the last command of a feature runs, the power is cut at the command's first sync.
			var armed atomic.Bool
			var mu sync.Mutex
			var cuts []image
			cut := func() {
				mu.Lock()
				defer mu.Unlock()
				cuts = append(cuts, d.cut(random))
			}
			d.before = func(operation string) error {
				if isSync(operation) && armed.Swap(false) {
					cut()
				}
				return nil
			}
			config := d.config(t)
			config.Gather = gather
			s := open(t, brokertest.Path(t), config)
			c := s.dialAsAdmin()
			for _, f := range brokertest.Features {
				last := len(f.Commands) - 1
				c.Do(f.Commands[:last]...)
				if missing := f.Missing(c); len(missing) < len(f.Shows) {
					t.Fatalf("%s shows before it is stored", f.Name)
				}
				armed.Store(true)
				c.Do(f.Commands[last])
				if armed.Load() {
					t.Fatalf("%s was confirmed without a sync", f.Name)
				}
			}
			cut()
			s.hangUp()
			must(t, s.Close())

			for confirmed, left := range cuts {
				isSampled := gather == 0 && confirmed%sampling() == 0
				if isSampled || confirmed == len(brokertest.Features) {
					auditFeatures(t, left.save(t), confirmed)
				}
			}
		})
	}
}

// auditFeatures checks a file in which so many features were confirmed, and the next was being stored.
func auditFeatures(t *testing.T, path string, confirmed int) {
	t.Helper()
	s := open(t, path, core.Config{})
	c := s.dialAsAdmin()
	for n, f := range brokertest.Features[:min(confirmed+1, len(brokertest.Features))] {
		missing := f.Missing(c)
		mayBeAbsent := n == confirmed && len(missing) == len(f.Shows)
		if len(missing) > 0 && !mayBeAbsent {
			t.Errorf("a cut after %d features has damaged %s: %q", confirmed, f.Name, missing)
		}
	}
	if confirmed == len(brokertest.Features) {
		c.ExpectFeaturesToWork()
	}
	s.closeAndCheck(path)
}

func TestFeaturesOnAFullDisk(t *testing.T) {
	large := strings.Repeat(filler, 10)
	refused := []struct{ command, query string }{
		{"PUBLISH jobs unique=new :" + large, "JOB jobs new"},
		{"PUBLISH retries at=" + time.Now().Add(time.Hour).Format(time.RFC3339) + " :" + large, "SHOW-QUEUE retries"},
		{"PUT temps key=boiler origin=gw-2 origin-stream=8f origin-offset=0 origin-time=1 :" + large, "DEVICES"},
		{"PUT temps key=boiler origin=gw-1 origin-stream=7f origin-offset=6 origin-time=3000 :" + large, "LATEST temps"},
		{"PUBLISH orders key=customer :" + large, "SUPER-STREAMS"},
		{"SCHEDULE yearly @daily jobs :" + strings.Repeat(large, 50), "SHOW-SCHEDULE yearly"},
	}
	withLittleRoom(t, func(b *smallBroker) {
		c := b.dialAsAdmin()
		c.StoreFeatures()
		c.Do("QUEUE q")
		b.fill("q", func() {})
		for _, r := range refused {
			before := c.Ask(r.query)
			c.Expect(r.command, "ERR no-space")
			if after := c.Ask(r.query); after != before {
				b.t.Errorf("the refusal of %.50s changed %.300q to %.300q", r.command, before, after)
			}
		}
		b.restart()
		c = b.dialAsAdmin()
		c.ExpectFeatures()
		c.Expect("PUT temps origin=gw-1 origin-stream=7f origin-offset=0 origin-time=1000 :repeat", "duplicate=true")

		// Taking a right away, and whatever makes room, must not need room.
		c.Do("TOPIC-PERMISSION gateway amq.topic write=^none", "TIE gateway gw-9", "DELETE-FORWARD commands",
			"DELETE-LATEST temps key=pump", "CANCEL-JOB jobs later", "UPDATE-QUEUE q max-length=1")
		b.awaitRoom("alarms")
		for _, r := range refused {
			eventually(b.t, "there is room for "+r.command[:30], func() bool {
				reply := c.Ask(r.command)
				if strings.Contains(reply, "duplicate=true") {
					b.t.Errorf("the refusal of %.50s has left a trace", r.command)
				}
				return strings.HasPrefix(reply, "OK")
			})
		}
	})
}

// fileWithFeatures returns the path of a closed file that has all the features.
func fileWithFeatures(t *testing.T) string {
	t.Helper()
	path := brokertest.Path(t)
	s := open(t, path, core.Config{})
	s.dialAsAdmin().StoreFeatures()
	s.closeAndCheck(path)
	return path
}

func writeSnapshot(t *testing.T, from string, options snapshot.Options) string {
	t.Helper()
	path := brokertest.Path(t)
	source, err := reader.Open(t.Context(), from)
	must(t, err)
	_, err = snapshot.Write(t.Context(), source, snapshot.Target{Path: path}, options)
	must(t, errors.Join(err, source.Close()))
	return path
}

func TestFeaturesInSnapshots(t *testing.T) {
	t.Parallel()
	original := fileWithFeatures(t)
	users := []string{"a tied user", "a topic permission"}
	usersAndRules := slices.Concat(users, []string{"a pull rule"})
	for name, test := range map[string]struct {
		options snapshot.Options
		lost    []string
	}{
		"a backup": {snapshot.Options{Credentials: true}, nil},
		"plain":    {snapshot.Options{}, users},
		"filtered": {snapshot.Options{Options: selection.Options{Where: "json ->> 'n' > 0"}}, usersAndRules},
		"redacted": {snapshot.Options{Options: selection.Options{Redact: []string{"$.pin"}}}, usersAndRules},
	} {
		t.Run(name, func(t *testing.T) {
			path := writeSnapshot(t, original, test.options)
			contents, err := os.ReadFile(path)
			must(t, err)
			if hasSecret := bytes.Contains(contents, []byte("SECRET")); hasSecret != (test.options.Redact == nil) {
				t.Errorf("whether the file has the secret is %t", hasSecret)
			}
			s := open(t, path, core.Config{})
			c := s.dialAsAdmin()
			c.Expect("THAW", "thawed=true")
			c.ExpectFeatures(test.lost...)
			c.ExpectFeaturesToWork()
			s.closeAndCheck(path)
		})
	}
}

// withoutTable returns a copy of a file in which a table's root page is ruined.
func withoutTable(t *testing.T, path, table string) string {
	t.Helper()
	db, err := sql.Open("sqlite", "file:"+path+"?mode=ro")
	must(t, err)
	var page int
	must(t, errors.Join(db.QueryRow(`SELECT rootpage FROM sqlite_schema WHERE name = ?`, table).Scan(&page), db.Close()))
	contents, err := os.ReadFile(path)
	must(t, err)
	copy(contents[(page-1)*format.PageSize:], bytes.Repeat([]byte{0xa5}, format.PageSize))
	return image{"coney.db": contents}.save(t)
}

func TestRecoverLosesOnlyTheFeaturesOfARuinedTable(t *testing.T) {
	t.Parallel()
	original := fileWithFeatures(t)
	for table, lost := range map[string][]string{
		"origin":           nil, // it is rebuilt from the runs of offsets
		"delayed":          {"a job for a time", "a retry"},
		"schedule":         {"a schedule"},
		"latest_entry":     {"a device's entry", "a device's gap"},
		"forward":          {"a pull rule"},
		"topic_permission": {"a topic permission"},
	} {
		t.Run(table, func(t *testing.T) {
			path := brokertest.Path(t)
			report, err := repair.Recover(t.Context(), withoutTable(t, original, table), path)
			must(t, err)
			if !strings.Contains(fmt.Sprint(report.Findings), table) {
				t.Errorf("recover reported %v", report.Findings)
			}
			s := open(t, path, core.Config{})
			c := s.dialAsAdmin()
			c.ExpectFeatures(lost...)
			if lost == nil {
				c.ExpectFeaturesToWork()
			}
			s.closeAndCheck(path)
		})
	}
}

func TestRedactionReachesUnsortedMessages(t *testing.T) {
	t.Parallel()
	f := newFleet(t, brokertest.Path(t), core.Config{})
	const count = 14 // only queues with a backlog leave messages unsorted
	for range count {
		f.broadcast(message.Message{Body: []byte(`{"n":1,"pin":"SECRET"}`)})
	}
	crashed := f.crashed()
	if _, live := countUnsorted(t, crashed); live == 0 {
		t.Fatal("no message is unsorted")
	}
	path := writeSnapshot(t, crashed, snapshot.Options{Options: selection.Options{Redact: []string{"$.pin"}}})
	contents, err := os.ReadFile(path)
	must(t, err)
	if bytes.Contains(contents, []byte("SECRET")) {
		t.Error("the snapshot has the secret")
	}
	for name := range f.want {
		f.want[name] = slices.Repeat([]string{`{"n":1}`}, count)
	}
	f.checkFile("a redacted snapshot", path)
}

func TestACopyRepeatsNoOutboxRowAndNoPulledEntry(t *testing.T) {
	t.Parallel()
	remote, app := serve(t, brokertest.Path(t), core.Config{}), brokertest.Path(t)
	publisher := remote.dial(remote.line).ask("STREAM news", "OK").ask("PUBLISH news :first", "OK")
	// run starts the outbox and the rules, and waits until so many entries have been pulled.
	run := func(s *server, pulled int64) {
		t.Helper()
		box, err := outbox.Open(s.Broker, app)
		must(t, err)
		db, err := sql.Open("sqlite", app)
		must(t, err)
		// The first row is the same each time, as after the app's file was restored from a backup.
		_, err = db.Exec(`INSERT OR IGNORE INTO coney_outbox (id, token, created, name, body) VALUES (1, 7, 1000, 'jobs', 'first')`)
		must(t, errors.Join(err, db.Close(), box.Flush(t.Context()), box.Close()))
		stopped := make(chan error, 1)
		go func() { stopped <- forward.Run(s.Broker) }()
		t.Cleanup(func() { must(t, errors.Join(s.Close(), <-stopped)) })
		eventually(t, "the entries are pulled", func() bool { return s.info("news").Ready >= pulled })
	}
	original := brokertest.Path(t)
	s := open(t, original, core.Config{})
	s.dialAsAdmin().Do("QUEUE jobs", "QUEUE news", "FORWARD news coney://"+remote.line+" pull=true")
	run(s, 1)
	s.closeAndCheck(original)
	publisher.ask("PUBLISH news :second", "OK")

	recovered := brokertest.Path(t)
	_, err := repair.Recover(t.Context(), original, recovered)
	must(t, err)
	for name, path := range map[string]string{"a snapshot": writeSnapshot(t, original, snapshot.Options{}), "a recovered file": recovered} {
		s := open(t, path, core.Config{})
		s.dialAsAdmin().Do("THAW")
		run(s, 2)
		if jobs, news := s.bodies("jobs"), s.bodies("news"); jobs != "first" || news != "first second" {
			t.Errorf("%s has the jobs %q and the news %q", name, jobs, news)
		}
		s.closeAndCheck(path)
	}
}

func TestAPowerCutWhileEntriesAreDroppedLosesOnlyTheOldest(t *testing.T) {
	t.Parallel()
	d, random := newDisk(nil), rand.New(rand.NewPCG(7, 7))
	var armed atomic.Bool
	var confirmed atomic.Int64
	var cuts []outage
	d.before = func(operation string) error {
		if isSync(operation) && armed.Swap(false) {
			cuts = append(cuts, outage{d.cut(random), ledger{confirmed: map[string]int{"s": int(confirmed.Load())}}})
		}
		return nil
	}
	config := d.config(t)
	config.WhenFull = core.DropOldest
	s := open(t, brokertest.Path(t), config)
	s.dialAsAdmin().Do("STREAM s latest=true", "PUBLISH s key=rare :oldest", "QUEUE q", "PUBLISH q :kept")
	confirmed.Store(1)
	// Each cut is in a commit that follows the first drop.
	for cutsLeft := 3; cutsLeft > 0; confirmed.Add(10) {
		if s.streamInfo("s").FirstOffset > 0 {
			armed.Store(true)
			cutsLeft--
		}
		must(t, s.record("s", 10, 30_000))
	}
	s.hangUp()
	must(t, s.Close())
	if len(cuts) != 3 {
		t.Fatalf("the power was cut %d times", len(cuts))
	}
	for _, o := range cuts {
		path := o.save(t)
		s := open(t, path, dropOldestAt8MiB)
		info := s.streamInfo("s")
		unconfirmed := int(info.FirstOffset+info.Length) - o.confirmed["s"]
		if unconfirmed != 0 && unconfirmed != 10 || info.FirstOffset == 0 || info.Bytes < 3<<20 {
			t.Errorf("after %d confirms the stream has %+v", o.confirmed["s"], info)
		}
		c := s.dialAsAdmin()
		c.Expect("LATEST s key=rare", ":oldest")
		c.Expect("BROWSE q", ":kept")
		must(t, s.record("s", 10, 30_000))
		s.closeAndCheck(path)
	}
}
