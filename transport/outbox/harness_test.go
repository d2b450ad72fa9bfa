package outbox_test

import (
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
	"github.com/coney/coney/transport/outbox"
)

var must = brokertest.Must

// rig is an app with a broker, a queue named jobs and an outbox. The app's connection has SQLite's defaults, so any
// lock that it meets is an error.
type rig struct {
	*testing.T
	folder        string
	brokerOptions broker.Options
	options       outbox.Options
	broker        *broker.Broker
	box           *outbox.Outbox
	db            *sql.DB
}

func newRig(t *testing.T) *rig {
	t.Helper()
	t.Parallel()
	return &rig{T: t, folder: t.TempDir()}
}

func (r *rig) path(name string) string { return filepath.Join(r.folder, name) }

func (r *rig) connect(name string) *sql.DB {
	r.Helper()
	db, err := sql.Open("sqlite", r.path(name))
	must(r, err)
	db.SetMaxOpenConns(1)
	r.Cleanup(func() { must(r, db.Close()) })
	return db
}

func (r *rig) startBroker() {
	r.Helper()
	r.broker = brokertest.OpenAt(r, r.path("coney.db"), r.brokerOptions)
	must(r, r.broker.DeclareQueue(r.Context(), "jobs", queue.Options{}))
}

func (r *rig) start() *rig {
	r.Helper()
	r.startBroker()
	r.openOutbox()
	r.db = r.connect("app.db")
	return r
}

func (r *rig) openOutbox() {
	r.Helper()
	var err error
	r.box, err = outbox.OpenWith(r.broker, r.path("app.db"), r.options)
	must(r, err)
}

func (r *rig) stop() {
	r.Helper()
	must(r, r.db.Close())
	must(r, r.broker.Close())
}

func (r *rig) exec(query string, args ...any) {
	r.Helper()
	_, err := r.db.Exec(query, args...)
	must(r, err)
}

func (r *rig) insert(name string, bodies ...string) {
	r.Helper()
	for _, body := range bodies {
		r.exec(`INSERT INTO coney_outbox (name, body) VALUES (?, ?)`, name, body)
	}
}

// insertMany adds rows in one statement. body is SQL, in which n is the row's number from 1.
func (r *rig) insertMany(name string, count int, body string) {
	r.Helper()
	r.exec(fmt.Sprintf(`WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < %d)
		INSERT INTO coney_outbox (name, body) SELECT ?, %s FROM c`, count, body), name)
}

func (r *rig) flush() {
	r.Helper()
	must(r, r.box.Flush(r.Context()))
}

func (r *rig) column(db *sql.DB, query string) (values []string) {
	r.Helper()
	rows, err := db.Query(query)
	must(r, err)
	defer rows.Close()
	for rows.Next() {
		var value string
		must(r, rows.Scan(&value))
		values = append(values, value)
	}
	must(r, rows.Err())
	return values
}

func (r *rig) expectRows(want ...string) {
	r.Helper()
	if got := r.column(r.db, `SELECT body FROM coney_outbox ORDER BY id`); !slices.Equal(got, want) {
		r.Errorf("the outbox has the rows %.20q, want %q", got, want)
	}
}

// expectFailures checks the view outbox_failures. Each wanted text is an id, a space and a part of the reason.
func (r *rig) expectFailures(want ...string) {
	r.Helper()
	db := r.connect("coney.db")
	got := r.column(db, `SELECT id || ' ' || reason FROM outbox_failures ORDER BY id`)
	must(r, db.Close())
	if !slices.EqualFunc(got, want, func(got, want string) bool {
		id, part, _ := strings.Cut(want, " ")
		return strings.HasPrefix(got, id+" ") && strings.Contains(got, part)
	}) {
		r.Errorf("the failures are %q, want %q", got, want)
	}
}

func (r *rig) messages(name string) (all []message.Stored) {
	r.Helper()
	for m, err := range r.broker.Browse(r.Context(), name, stream.Position{}) {
		must(r, err)
		all = append(all, m)
	}
	return all
}

// expect flushes the outbox, and checks the bodies that a queue then has.
func (r *rig) expect(name string, want ...string) {
	r.Helper()
	r.flush()
	var got []string
	for _, m := range r.messages(name) {
		got = append(got, string(m.Body))
	}
	if !slices.Equal(got, want) {
		r.Fatalf("%s has %d messages, %.20q…, want %d, %.20q…", name, len(got), got[:min(len(got), 20)], len(want), want[:min(len(want), 20)])
	}
}

// receive waits for the next messages of a queue, without a flush.
func (r *rig) receive(name string, want ...string) {
	r.Helper()
	i := 0
	for d, err := range r.broker.Consume(r.Context(), name, broker.ConsumeOptions{Count: int64(len(want)), AutoAck: true}) {
		if must(r, err); string(d.Body) != want[i] {
			r.Fatalf("message %d of %s is %.20q, want %.20q", i, name, d.Body, want[i])
		}
		i++
	}
}

func (r *rig) backUp(name string) { r.Helper(); r.exec(`VACUUM INTO ?`, r.path(name)) }

// restore copies a backup over the app's file, while nothing has that file open.
func (r *rig) restore(name string) {
	r.Helper()
	content, err := os.ReadFile(r.path(name))
	must(r, err)
	must(r, os.WriteFile(r.path("app.db"), content, 0o644))
	r.db = r.connect("app.db")
	r.exec(`PRAGMA journal_mode = WAL`)
}

func numbers(from, to int) (all []string) {
	for n := from; n <= to; n++ {
		all = append(all, fmt.Sprint(n))
	}
	return all
}
