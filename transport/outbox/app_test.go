package outbox_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/transport/outbox"
)

// publish enqueues in a deferred transaction that reads before it writes. between runs after the read.
func (r *rig) publish(m message.Message, between func()) {
	r.Helper()
	tx, err := r.db.Begin()
	must(r, err)
	var tables int
	must(r, tx.QueryRow(`SELECT count(*) FROM sqlite_master`).Scan(&tables))
	between()
	must(r, errors.Join(r.box.Publish(r.Context(), tx, "jobs", m), tx.Commit()))
}

// Any commit of the outbox between the app's read and its write would fail that write, whatever its busy timeout.
func TestTheOutboxWritesNothingWhileItRuns(t *testing.T) {
	const rows = 300
	r := newRig(t).start()
	r.exec(`PRAGMA synchronous = OFF`)
	version := r.column(r.db, `PRAGMA data_version`)
	r.insert("missing", "held")
	for _, body := range numbers(1, rows) {
		r.publish(message.Message{Body: []byte(body)}, func() {
			if strings.HasSuffix(body, "0") {
				r.flush()
			}
		})
	}
	r.expect("jobs", numbers(1, rows)...)
	if now := r.column(r.db, `PRAGMA data_version`); !slices.Equal(now, version) {
		t.Error("another connection has written to the app's file")
	}
	r.publish(message.Message{Body: []byte("last")}, func() {})
	r.expectRows("held", fmt.Sprint(rows), "last")
}

func TestPruningOnAScheduleKeepsOnlyHeldRowsAndTheLast(t *testing.T) {
	r := newRig(t)
	r.options.PruneEvery = time.Millisecond
	r.start().exec(`PRAGMA busy_timeout = 10000`)
	r.insert("missing", "held")
	r.insertMany("jobs", 1200, "n")
	r.receive("jobs", numbers(1, 1200)...)
	for deadline := time.Now().Add(time.Minute); len(r.column(r.db, `SELECT id FROM coney_outbox`)) > 2 && time.Now().Before(deadline); {
		time.Sleep(5 * time.Millisecond)
	}
	r.expectRows("held", "1200")
}

func TestAStartDeletesWhatAnEarlierRunHasLeft(t *testing.T) {
	r := newRig(t).start()
	r.insert("jobs", "a", "b")
	r.backUp("crashed.db")
	r.stop()
	r.restore("crashed.db")
	r.start().expectRows()
}

func TestTheAppsOwnPoolCanBeUsed(t *testing.T) {
	r := newRig(t)
	r.options.DB = r.connect("app.db")
	r.start()
	r.db = r.options.DB
	r.publish(message.Message{Body: []byte("a")}, func() {})
	r.receive("jobs", "a")
	must(t, r.box.Close())
	r.expectRows() // and the pool is still open
	if err := r.box.Flush(t.Context()); !errors.Is(err, message.ErrClosed) {
		t.Errorf("a flush after Close gave %v", err)
	}
}

func TestTheHelperKeepsAllOfAMessage(t *testing.T) {
	r := newRig(t).start()
	must(t, r.broker.DeclareQueue(t.Context(), "direct", queue.Options{}))
	for _, m := range []message.Message{
		{},
		{Body: []byte(`{"a": "b"}`), Fields: true, At: time.Unix(5, 0)},
		{
			Body: []byte("\xff\x00"), ContentType: "a/b", CorrelationID: "\xfe", Timestamp: 7, TTL: time.Hour, Priority: 3, Transient: true,
			Explicit: message.ReplyTo, Unique: "key", DedupID: "id",
			Headers: message.Table{
				{Name: "n", Value: message.Int(5)}, {Name: "n", Value: message.String("5")}, {Name: "raw", Value: message.Bytes([]byte{255})},
				{Name: "list", Value: message.Array(message.Bool(true), message.String("\xff"))},
			},
		},
	} {
		r.publish(m, func() {})
		_, err := r.broker.Publish(t.Context(), "direct", m)
		must(t, err)
	}
	r.flush()
	got, want := r.messages("jobs"), r.messages("direct")
	if len(got) != len(want) {
		t.Fatalf("%d of %d messages have arrived", len(got), len(want))
	}
	for i := range want {
		if want[i].Key = "jobs"; !reflect.DeepEqual(got[i].Clone(), want[i].Clone()) {
			t.Errorf("got\n%+v, want\n%+v", got[i].Message, want[i].Message)
		}
	}

	tx, err := r.db.Begin()
	must(t, err)
	for name, m := range map[string]message.Message{
		"": {}, "ttl": {TTL: -1}, "both": {Delay: time.Hour, At: time.Now()}, "key": {Unique: strings.Repeat("k", 256)},
	} {
		if err := outbox.Publish(t.Context(), tx, name, m); !errors.Is(err, message.ErrInvalid) {
			t.Errorf("%q gave %v", name, err)
		}
	}
	must(t, tx.Rollback())
}

func TestEachColumnIsHonoured(t *testing.T) {
	r := newRig(t).start()
	must(t, r.broker.DeclareVhost(t.Context(), "shop"))
	must(t, r.broker.In("shop").DeclareQueue(t.Context(), "jobs", queue.Options{}))
	r.exec(`INSERT INTO coney_outbox (name, body, headers, priority, ttl, options)
			VALUES ('jobs', 'text', '{"n": 1}', 2.0, 60000, '{"content-type": "a/b", "key": "k", "type": null}');
		INSERT INTO coney_outbox (name, body) VALUES ('jobs', x'00ff'), ('jobs', 12345678.0), ('jobs', NULL), ('jobs', 'a' || char(0) || 'b');
		INSERT INTO coney_outbox (name, body, unique_key) VALUES ('jobs', 'unique', 'u'), ('jobs', 'again', 'u');
		INSERT INTO coney_outbox (name, body, dedup) VALUES ('jobs', 'dedup', 'd'), ('jobs', 'again', 'd');
		INSERT INTO coney_outbox (name, delay) VALUES ('jobs', '1h'), ('jobs', 3600000);
		INSERT INTO coney_outbox (name, at) VALUES ('jobs', datetime('now', '+1 day')), ('jobs', unixepoch('now', '+1 day') * 1000);
		INSERT INTO coney_outbox (name, vhost) VALUES ('jobs', 'shop')`)
	r.expect("jobs", "text", "\x00\xff", "12345678", "", "a\x00b", "unique", "dedup")
	if m := r.messages("jobs")[0]; m.Priority != 2 || m.TTL != time.Minute || m.ContentType != "a/b" || m.Key != "k" || len(m.Headers) != 1 {
		t.Errorf("the first message is %+v", m)
	}
	if counts := r.column(r.connect("coney.db"), `SELECT messages || ' ' || delayed FROM queues ORDER BY vhost`); !slices.Equal(counts, []string{"7 4", "1 0"}) {
		t.Errorf("the queues have %q messages and delayed ones", counts)
	}
}

func TestTheJournalModeChangesOnlyIfAskedAndWithAWarning(t *testing.T) {
	r := newRig(t)
	var log bytes.Buffer
	r.brokerOptions.Log = slog.New(slog.NewTextHandler(&log, nil))
	r.startBroker()
	r.db = r.connect("app.db")
	r.exec(`CREATE TABLE photos (name)`)
	if _, err := outbox.Open(r.broker, r.path("app.db")); !errors.Is(err, message.ErrInvalid) || !strings.Contains(err.Error(), "journal_mode = WAL") {
		t.Errorf("a file with a rollback journal gave %v", err)
	}
	if got := r.column(r.db, `SELECT name FROM sqlite_master UNION ALL SELECT * FROM pragma_journal_mode`); !slices.Equal(got, []string{"photos", "delete"}) {
		t.Errorf("the refusal left %q", got)
	}
	r.options.SwitchToWAL = true
	r.openOutbox()
	r.insert("jobs", "a")
	r.expect("jobs", "a")
	if r.stop(); !strings.Contains(log.String(), "changed the file's journal mode") {
		t.Errorf("the log has %q", log.String())
	}
}

func TestWhatCannotBeAnOutboxIsRefused(t *testing.T) {
	r := newRig(t)
	r.startBroker()
	r.db = r.connect("coney.db")
	r.backUp("copy.db")
	r.db = r.connect("taken.db")
	r.exec(`CREATE TABLE coney_outbox (name, body)`)
	must(t, os.WriteFile(r.path("notes.txt"), bytes.Repeat([]byte("text"), 500), 0o644))
	for name, cause := range map[string]string{
		"coney.db": "broker's own file", "coney.db-shm": "broker's own file", "copy.db": "a broker's file", ".": "a folder",
		"taken.db": "is not an outbox", "notes.txt": "not a database", "no/app.db": "folder does not exist",
	} {
		if _, err := outbox.Open(r.broker, r.path(name)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s gave %v, want %q", name, err, cause)
		}
	}
	if _, err := outbox.OpenWith(r.broker, r.path("app.db"), outbox.Options{DB: r.db}); !errors.Is(err, message.ErrInvalid) {
		t.Errorf("a pool on another file gave %v", err)
	}
	must(t, r.broker.Close())
	if _, err := outbox.Open(r.broker, r.path("app.db")); !errors.Is(err, message.ErrClosed) {
		t.Errorf("a closed broker gave %v", err)
	}
}
