package direct_test

import (
	"database/sql"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	_ "modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
	"modernc.org/sqlite/vfs"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/direct"
)

// database is one connection, through the driver and through package direct.
type database struct {
	*testing.T
	*direct.Conn
	driver *sql.Conn
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connect(t *testing.T, path, query string) database {
	t.Helper()
	pool, err := sql.Open("sqlite", store.URI(path, query))
	must(t, err)
	conn, err := pool.Conn(t.Context())
	must(t, err)
	handle, err := store.Handle(conn)
	must(t, err)
	db := database{t, direct.New(handle), conn}
	t.Cleanup(func() {
		db.Close()
		must(t, errors.Join(conn.Close(), pool.Close()))
	})
	db.run("PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 0; CREATE TABLE IF NOT EXISTS t (id INTEGER PRIMARY KEY, value)")
	return db
}

func (db database) run(script string) {
	db.Helper()
	_, err := db.driver.ExecContext(db.Context(), script)
	must(db.T, err)
}

func (db database) text(query string) (text string) {
	db.Helper()
	must(db.T, db.driver.QueryRowContext(db.Context(), query).Scan(&text))
	return text
}

func (db database) prepare(sql string) *direct.Statement {
	db.Helper()
	s, err := db.Prepare(sql)
	must(db.T, err)
	return s
}

// addPages begins a transaction, and adds rows that fill about a hundred pages.
func (db database) addPages() {
	db.Helper()
	db.run(`BEGIN; WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 100) INSERT INTO t (value) SELECT randomblob(4000) FROM n`)
}

func TestValuesKeepTheirTypes(t *testing.T) {
	db := connect(t, filepath.Join(t.TempDir(), "test.db"), "")
	echo, large := db.prepare(`SELECT typeof(?1), ?1`), strings.Repeat("\x00\xff", 1<<20)
	for _, c := range []struct {
		value      direct.Value
		kind, text string
		integer    int64
		blob       []byte
	}{
		{value: direct.Value{}, kind: "null"},
		{value: direct.Blob(nil), kind: "null"},
		{value: direct.Integer(math.MinInt64), kind: "integer", integer: math.MinInt64},
		{value: direct.Real(1.5), kind: "real"},
		{value: direct.Text(""), kind: "text"},
		{value: direct.Text("7"), kind: "text", text: "7"},
		{value: direct.Text(large), kind: "text", text: large},
		{value: direct.Blob([]byte{}), kind: "blob", blob: []byte{}},
		{value: direct.Blob([]byte(large)), kind: "blob", blob: []byte(large)},
		{value: direct.Blob([]byte("7")), kind: "blob", blob: []byte("7")},
	} {
		var got string
		must(t, echo.Query([]direct.Value{c.value}, func(row direct.Row) bool {
			got = fmt.Sprintf("%s %d %s %s %t", row.Text(0), row.Integer(1), row.Text(1), row.Blob(1), row.Blob(1) == nil)
			return true
		}))
		if want := fmt.Sprintf("%s %d %s %s %t", c.kind, c.integer, c.text, c.blob, c.blob == nil); got != want {
			t.Errorf("got %.40q, want %.40q", got, want)
		}
	}
}

func TestAFailedStatementSaysWhyAndCanRunAgain(t *testing.T) {
	db := connect(t, filepath.Join(t.TempDir(), "test.db"), "")
	insert := db.prepare(`INSERT INTO t (id) VALUES (?)`)
	must(t, insert.Exec([]direct.Value{direct.Integer(1)}))
	err := insert.Exec([]direct.Value{direct.Integer(1)})
	if e, ok := errors.AsType[*direct.Error](err); !ok || e.Code() != sqlite3.SQLITE_CONSTRAINT_PRIMARYKEY || !strings.Contains(e.Error(), "t.id") {
		t.Errorf("a repeated key gave %v", err)
	}
	if insert.Exec(nil) == nil {
		t.Error("a statement ran without its argument")
	}
	must(t, insert.Exec([]direct.Value{direct.Integer(2)}))
	for _, bad := range []string{"", "SELECT nothing", "SELECT 1; SELECT 2"} {
		if _, err := db.Prepare(bad); err == nil {
			t.Errorf("%q was prepared", bad)
		}
	}
}

// countingDisk is the system's own files. It counts the writes, and fails the one that has the number failing.
type countingDisk struct{ writes, failing int }

type countedFile struct {
	*os.File
	disk *countingDisk
}

func (*countingDisk) FullPathname(name string) (string, error) { return name, nil }
func (*countingDisk) Delete(name string, _ bool) error         { return os.Remove(name) }

func (*countingDisk) Access(name string, _ vfs.AccessFlag) (bool, error) {
	_, err := os.Stat(name)
	return !errors.Is(err, fs.ErrNotExist), nil
}

func (d *countingDisk) Open(name string, flags vfs.OpenFlag) (vfs.File, vfs.OpenFlag, error) {
	f, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE, 0o600)
	return countedFile{f, d}, flags, err
}

func (f countedFile) Size() (int64, error)  { return f.Seek(0, io.SeekEnd) }
func (countedFile) Sync(vfs.SyncFlag) error { return nil }

func (f countedFile) WriteAt(b []byte, at int64) (int, error) {
	f.disk.writes++
	if f.disk.writes == f.disk.failing {
		return 0, io.ErrShortWrite
	}
	return f.File.WriteAt(b, at)
}

func connectCounted(t *testing.T) (database, *countingDisk) {
	t.Helper()
	disk := &countingDisk{}
	name, registered, err := vfs.Register(disk)
	must(t, err)
	t.Cleanup(func() { must(t, registered.Close()) })
	return connect(t, filepath.Join(t.TempDir(), "test.db"), "vfs="+name+"&_pragma=locking_mode(EXCLUSIVE)"), disk
}

// Each write fails in turn. The work must fail with it, and leave the rows as they were.
func TestJoinedWritesAreFewAndEachFailureIsReported(t *testing.T) {
	const mostWrites = 8
	db, disk := connectCounted(t)
	for name, work := range map[string]func() error{
		"commit": func() error {
			db.addPages()
			return db.Commit()
		},
		"checkpoint": func() error { return db.Checkpoint(direct.KeepWAL) },
	} {
		disk.failing = 0
		db.addPages()
		must(t, db.Commit())
		rows := db.text(`SELECT count(*) FROM t`)
		for failing := 1; ; failing++ {
			disk.writes, disk.failing = 0, failing
			err := work()
			if disk.writes < failing {
				must(t, err)
				if disk.writes < 3 || disk.writes > mostWrites {
					t.Errorf("a %s of a hundred pages took %d writes", name, disk.writes)
				}
				break
			}
			db.run("PRAGMA shrink_memory")
			if got := db.text(`SELECT count(*) FROM t`); err == nil || got != rows || db.text("PRAGMA integrity_check") != "ok" {
				t.Fatalf("write %d of a %s failed, which gave %v and left %s rows of %s", failing, name, err, got, rows)
			}
		}
		disk.failing = 0
		must(t, db.Checkpoint(direct.TruncateWAL))
	}
}

// Without a sync at the commit, and with a checkpoint that a reader cuts short, SQLite calls nothing after its last write.
func TestAnotherConnectionSeesAllThatWasJoined(t *testing.T) {
	path := filepath.Join(t.TempDir(), "test.db")
	writer := connect(t, path, "_pragma=synchronous(OFF)&_pragma=cache_size(20)")
	early, late := connect(t, path, ""), connect(t, path, "")
	for round := 1; round <= 3; round++ {
		writer.addPages()
		must(t, writer.Commit())
		early.run("BEGIN; SELECT count(*) FROM t")
		writer.addPages()
		writer.run("UPDATE t SET value = randomblob(4000)") // pages that have left the small cache are written twice
		must(t, writer.Commit())
		must(t, writer.Checkpoint(direct.KeepWAL))
		if got := late.text(`SELECT count(*) FROM t`); got != fmt.Sprint(200*round) || late.text("PRAGMA integrity_check") != "ok" {
			t.Fatalf("another connection sees %s rows in round %d", got, round)
		}
		early.run("COMMIT")
		must(t, writer.Checkpoint(direct.KeepWAL))
	}
}
