package outbox

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"modernc.org/sqlite"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// All the SQL for the app's file works in SQLite 3.7, which is the first with WAL mode. The token has 53 bits so that
// JavaScript can read it.
const (
	createTable = `CREATE TABLE IF NOT EXISTS coney_outbox (
  id         INTEGER PRIMARY KEY AUTOINCREMENT CHECK (id > 0),
  name       TEXT NOT NULL, -- a queue or a stream; with an exchange, the routing key
  body       BLOB,          -- text or bytes
  vhost      TEXT,
  exchange   TEXT,
  headers    TEXT,          -- a JSON object
  priority   INTEGER,
  ttl        INTEGER,       -- milliseconds, or text such as '10m'
  delay      INTEGER,       -- the same
  at         INTEGER,       -- Unix milliseconds, or text such as '2030-01-02T03:00:00Z'
  unique_key TEXT,
  dedup      TEXT,
  options    TEXT,          -- a JSON object with any other options of PUBLISH
  token      INTEGER NOT NULL DEFAULT (random() & 9007199254740991), -- leave id, token and created to their defaults
  created    INTEGER NOT NULL DEFAULT (CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER))
)`
	createIdentity = `CREATE TABLE IF NOT EXISTS coney_outbox_identity (identity TEXT NOT NULL)`
	insertIdentity = `INSERT INTO coney_outbox_identity SELECT ? WHERE NOT EXISTS (SELECT 1 FROM coney_outbox_identity)`
	selectIdentity = `SELECT identity FROM coney_outbox_identity`
	findTable      = `SELECT count(*) FROM sqlite_master WHERE type = 'table' AND name = 'coney_outbox' COLLATE NOCASE`
)

// quietTime is how long the app must have left its file alone, before the outbox writes to it at a start or a stop.
const quietTime = 100 * time.Millisecond

// appFile is the app's database. It is only ever opened through SQLite, since closing any other descriptor would drop
// the process's locks. Each statement is a transaction of its own.
type appFile struct {
	broker   *core.Broker
	path     string
	db       *sql.DB
	isShared bool       // db is the app's
	guard    *lockGuard // nil if db is the app's
	info     fs.FileInfo
	identity string
	queries  queries

	selectState, selectNext, selectHeld *sql.Stmt
}

var errReplaced = errors.New("the file has been deleted or replaced")

// checkPath refuses what cannot be an app's database, without opening it.
func checkPath(path, brokerPath string) error {
	info, err := os.Stat(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err == nil && !info.Mode().IsRegular() {
		return fault.New(message.ErrBadFile, "%s is a folder or a device, and not a SQLite database", path)
	}
	for _, suffix := range []string{"", "-wal", "-shm", "-journal", ".lock"} {
		own, _ := os.Stat(brokerPath + suffix)
		if path == brokerPath+suffix || info != nil && own != nil && os.SameFile(info, own) {
			return fault.Invalid("%s is the broker's own file; the outbox belongs in the app's file", path)
		}
	}
	return nil
}

// openFile connects to the file, and creates what is missing. oldMode is the journal mode that it has changed, if any.
func openFile(ctx context.Context, b *core.Broker, path string, options Options) (f *appFile, oldMode string, err error) {
	f = &appFile{broker: b, path: path, db: options.DB, isShared: options.DB != nil}
	if f.isShared {
		err = f.checkPool(ctx)
	} else {
		err = f.connect()
	}
	ctx = f.bound(ctx)
	if err == nil {
		oldMode, err = f.setUp(ctx, options.SwitchToWAL)
	}
	if err == nil {
		err = f.prepare(ctx)
	}
	if err == nil {
		f.info, err = statNow(path)
	}
	if err != nil {
		return nil, "", errors.Join(fmt.Errorf("%s: %w", path, err), f.close())
	}
	return f, oldMode, nil
}

// connect opens a connection of the outbox's own.
func (f *appFile) connect() error {
	// The drivers that bring a SQLite library of their own all register this name.
	if slices.Contains(sql.Drivers(), "sqlite3") {
		return fault.Invalid("this program has a second SQLite library, whose locks the outbox would not see; set Options.DB to the app's own *sql.DB")
	}
	connector, err := sqlite.NewConnector(store.URI(f.path, ""))
	if err != nil {
		return err
	}
	f.db = sql.OpenDB(connector)
	f.db.SetMaxOpenConns(1)
	if f.guard, err = guardLocks(f.db); err != nil {
		return err
	}
	// With synchronous=NORMAL, no sync lengthens the write lock. A deletion that a power cut undoes is simply repeated.
	_, err = f.db.Exec(`PRAGMA busy_timeout = 2000; PRAGMA synchronous = NORMAL; PRAGMA fullfsync = ON`)
	return err
}

// bound returns the context for a statement. Only a wait for the app's pool can be cut short. An interrupt would make
// the outbox's own pool replace its one connection, and close the old one in the background.
func (f *appFile) bound(ctx context.Context) context.Context {
	if f.isShared {
		return ctx
	}
	return context.WithoutCancel(ctx)
}

// checkPool refuses an app's pool that is on another file.
func (f *appFile) checkPool(ctx context.Context) error {
	var seq, name, path string
	if err := f.db.QueryRowContext(ctx, `PRAGMA database_list`).Scan(&seq, &name, &path); err != nil {
		return err
	}
	has, _ := os.Stat(path)
	wanted, _ := os.Stat(f.path)
	if has == nil || wanted == nil || !os.SameFile(has, wanted) {
		return fault.Invalid("Options.DB is open on another file, %q", path)
	}
	return nil
}

// setUp writes nothing to a file that is set up already.
func (f *appFile) setUp(ctx context.Context, switchToWAL bool) (oldMode string, err error) {
	var applicationID int64
	if err := f.db.QueryRowContext(ctx, `PRAGMA application_id`).Scan(&applicationID); err != nil && !errors.Is(err, sql.ErrNoRows) {
		return "", err
	}
	if applicationID == format.ApplicationID {
		return "", fault.Invalid("it is a broker's file; the outbox belongs in the app's file")
	}
	f.queries = newQueries(ctx, f.db, f.broker.Config().MaxMessageBytes)
	var hasTable bool
	if err := f.db.QueryRowContext(ctx, findTable).Scan(&hasTable); err != nil {
		return "", err
	}
	if hasTable {
		if _, err := f.db.ExecContext(ctx, f.queries.rows+` WHERE 0`); err != nil {
			return "", fault.Invalid("its table coney_outbox is not an outbox: %v", err)
		}
	}
	if oldMode, err = f.requireWAL(ctx, switchToWAL); err != nil {
		return "", err
	}
	if !hasTable {
		if _, err := f.db.ExecContext(ctx, createTable); err != nil {
			return "", err
		}
	}
	return oldMode, f.identify(ctx)
}

func (f *appFile) prepare(ctx context.Context) (err error) {
	if f.selectState, err = f.db.PrepareContext(ctx, selectState); err != nil {
		return err
	}
	if f.selectNext, err = f.db.PrepareContext(ctx, f.queries.rows+whereNext); err != nil {
		return err
	}
	f.selectHeld, err = f.db.PrepareContext(ctx, f.queries.rows+whereHeld)
	return err
}

func (f *appFile) requireWAL(ctx context.Context, maySwitch bool) (oldMode string, err error) {
	var mode string
	var pages int64
	if err := f.db.QueryRowContext(ctx, `PRAGMA page_count`).Scan(&pages); err != nil {
		return "", err
	}
	if err := f.db.QueryRowContext(ctx, `PRAGMA journal_mode`).Scan(&mode); err != nil || mode == "wal" {
		return "", err
	}
	if pages > 0 {
		if !maySwitch {
			return "", fault.Invalid("its journal mode is %s, in which reading the outbox would block the app's commits; run PRAGMA journal_mode = WAL first", mode)
		}
		oldMode = mode
	}
	if err := f.db.QueryRowContext(ctx, `PRAGMA journal_mode = WAL`).Scan(&mode); err != nil {
		return "", fmt.Errorf("cannot put it in WAL mode: %w", err)
	}
	if mode != "wal" {
		return "", fault.Invalid("an outbox needs WAL mode, and SQLite keeps this file in the mode %s", mode)
	}
	return oldMode, nil
}

// identify reads the random name by which the broker knows the outbox, wherever its file is moved or copied.
func (f *appFile) identify(ctx context.Context) error {
	if f.db.QueryRowContext(ctx, selectIdentity).Scan(&f.identity) == nil {
		return nil
	}
	if _, err := f.db.ExecContext(ctx, createIdentity); err != nil {
		return err
	}
	if _, err := f.db.ExecContext(ctx, insertIdentity, rand.Text()); err != nil {
		return err
	}
	return f.db.QueryRowContext(ctx, selectIdentity).Scan(&f.identity)
}

// statNow is os.Stat for a result that is kept. On Windows, os.SameFile reads a file's identity at its first call.
func statNow(path string) (fs.FileInfo, error) {
	info, err := os.Stat(path)
	if err == nil {
		os.SameFile(info, info)
	}
	return info, err
}

// isReplaced reports whether the path no longer leads to the file that is open.
func (f *appFile) isReplaced() bool {
	now, err := os.Stat(f.path)
	return errors.Is(err, fs.ErrNotExist) || err == nil && !os.SameFile(now, f.info)
}

// lastWrite returns when the database at path, or its WAL, was last written.
func lastWrite(path string) (last time.Time) {
	for _, name := range []string{path, path + "-wal"} {
		if info, err := os.Stat(name); err == nil && info.Size() > 0 && info.ModTime().After(last) {
			last = info.ModTime()
		}
	}
	return last
}

// awaitQuiet waits until quietTime has passed since the last write. It reports whether no other write came meanwhile.
func awaitQuiet(path string) bool {
	last := lastWrite(path)
	time.Sleep(min(quietTime-time.Since(last), quietTime))
	return lastWrite(path).Equal(last)
}

// syncWAL makes the commits that have been read durable. If the app does not sync each commit, a power cut could
// otherwise undo a row whose message stays. SQLite holds no lock on the WAL, so the WAL may be opened here.
func (f *appFile) syncWAL() error {
	wal, err := os.OpenFile(f.path+"-wal", os.O_WRONLY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // a checkpoint has synced everything
	} else if err != nil {
		return err
	}
	return errors.Join(syncFile(wal), wal.Close())
}

func (f *appFile) close() (err error) {
	for _, statement := range []*sql.Stmt{f.selectState, f.selectNext, f.selectHeld} {
		if statement != nil {
			err = errors.Join(err, statement.Close())
		}
	}
	if f.db != nil && !f.isShared {
		err = errors.Join(err, f.db.Close())
	}
	if f.guard != nil {
		f.guard.release()
	}
	return err
}
