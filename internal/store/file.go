package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/jmoiron/sqlx"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store/direct"
	"github.com/coney/coney/message"
)

// file is the one connection that writes. It never passes a context that can end, since an interrupt would silently
// roll back the transaction.
type file struct {
	path     string
	db       *sqlx.DB
	conn     *sqlx.Conn
	handle   uintptr // SQLite's own pointer to conn
	prepared map[*Statement]*sqlx.Stmt
	// direct is the same connection, for writes and for the reads of messages.
	direct         *direct.Conn
	preparedDirect map[*Statement]*direct.Statement
	open           bool // a transaction is open
	commits        int64
	// walBytes and walCommits are what has been written since the last checkpoint.
	walBytes, walCommits int64
	// distrusted is set after an I/O error or corruption, and keeps close from writing.
	distrusted bool
	meters     Meters
	opened     openedFiles
	// overQuotaUntil is the time until which the disk quota counts as used up; see quotaPause.
	overQuotaUntil time.Time
}

var (
	beginStatement    = &Statement{name: "begin", sql: "BEGIN IMMEDIATE"}
	rollbackStatement = &Statement{name: "rollback", sql: "ROLLBACK"}
)

func (f *file) prepare(statement *Statement) (*sqlx.Stmt, error) {
	prepared := f.prepared[statement]
	if prepared != nil {
		return prepared, nil
	}
	prepared, err := f.conn.PreparexContext(context.Background(), statement.sql)
	if err == nil {
		f.prepared[statement] = prepared
	}
	return prepared, err
}

func (f *file) prepareDirect(statement *Statement) (*direct.Statement, error) {
	prepared := f.preparedDirect[statement]
	if prepared != nil {
		return prepared, nil
	}
	prepared, err := f.direct.Prepare(statement.sql)
	if err == nil {
		f.preparedDirect[statement] = prepared
	}
	return prepared, err
}

func (f *file) exec(statement *Statement, args []direct.Value) error {
	prepared, err := f.prepareDirect(statement)
	if err != nil {
		return err
	}
	return prepared.Exec(args)
}

// get runs a statement that has no arguments, and reads its first row.
func (f *file) get(statement *Statement, dest ...any) error {
	prepared, err := f.prepare(statement)
	if err != nil {
		return err
	}
	return prepared.QueryRowContext(context.Background()).Scan(dest...)
}

// write begins a transaction if none is open. So a batch that only reads costs no commit.
func (f *file) write(statement *Statement, args []direct.Value) error {
	if !f.open {
		if err := f.begin(); err != nil {
			return err
		}
	}
	return f.nameLimit(f.exec(statement, args))
}

func (f *file) begin() error {
	err := f.exec(beginStatement, nil)
	f.open = err == nil
	return err
}

// commit commits the open transaction. It also fails if the files have been moved or deleted, since the next start
// would not find the commit.
func (f *file) commit() error {
	if !f.open {
		if f.pathsSeemRight() {
			return nil
		}
		return f.checkPaths()
	}
	if err := f.direct.Commit(); err != nil {
		return fmt.Errorf("commit: %w", f.nameLimit(err))
	}
	f.open = false
	f.commits++
	f.walCommits++
	if err := f.checkPaths(); err != nil {
		return err
	}
	return f.countWritten()
}

// countWritten adds the pages that SQLite has written to the WAL since the last call.
func (f *file) countWritten() error {
	return f.conn.Raw(func(raw any) (err error) {
		if status, ok := raw.(sqlite.DBStatus); ok {
			var pages int
			pages, _, err = status.Status(sqlite.DBStatusCacheWrite, true)
			f.walBytes += int64(pages) * format.PageSize
		}
		return err
	})
}

func (f *file) rollback() {
	if f.open {
		// ROLLBACK fails if SQLite has rolled back already. After any other failure, the next BEGIN fails too.
		_ = f.exec(rollbackStatement, nil)
		f.open = false
	}
}

func (f *file) script(sql string) error {
	_, err := f.conn.ExecContext(context.Background(), sql)
	return f.nameLimit(err)
}

func (f *file) pragma(name string) (value int64, err error) {
	err = f.conn.GetContext(context.Background(), &value, "PRAGMA "+name)
	return value, err
}

// checkpoint copies as much of the WAL into the database as it can without waiting for readers.
func (f *file) checkpoint(mode direct.CheckpointMode) error {
	if err := f.checkPaths(); err != nil {
		return err
	}
	defer f.noteContents()
	defer f.meters.Checkpoint.since(time.Now())
	f.walBytes, f.walCommits = 0, 0
	if err := f.script("PRAGMA busy_timeout = 0"); err != nil {
		return err
	}
	return errors.Join(f.nameLimit(f.direct.Checkpoint(mode)), f.script(setBusyTimeout))
}

// vacuum cuts up to this many free pages off the file's end, for about as long as limit.
func (f *file) vacuum(pages int64, limit time.Duration) error {
	const step = 16
	err := f.script("BEGIN IMMEDIATE")
	for began := time.Now(); err == nil && pages > 0 && time.Since(began) < limit; pages -= step {
		err = f.script(fmt.Sprintf("PRAGMA incremental_vacuum(%d)", step))
	}
	if err == nil {
		err = f.script("COMMIT")
	}
	if err != nil {
		_ = f.exec(rollbackStatement, nil) // as in rollback
		return err
	}
	return f.countWritten()
}

// close checkpoints first, because SQLite skips its own last checkpoint while another connection is open.
func (f *file) close() error {
	var errs []error
	reported := f.opened.lost != nil
	if !reported && f.checkPaths() != nil {
		errs = append(errs, Describe(f.path, f.opened.lost))
	}
	if f.commits > 0 && !f.distrusted && f.opened.lost == nil {
		// On a full disk the WAL stays, and the next start finds it.
		if err := f.checkpoint(direct.TruncateWAL); !isFull(err) {
			errs = append(errs, err)
		}
	}
	for _, prepared := range f.prepared {
		errs = append(errs, prepared.Close())
	}
	if f.direct != nil {
		f.direct.Close()
	}
	return errors.Join(append(errs, f.conn.Close(), f.db.Close())...)
}

// sqliteError is an error from the driver or from package direct.
type sqliteError interface {
	error
	Code() int
}

func resultCode(err error) int {
	if e, ok := errors.AsType[sqliteError](err); ok {
		return e.Code() & 0xff
	}
	return sqlite3.SQLITE_OK
}

// isFull reports whether a write failed for want of room: on the disk, in a quota or under a file size limit.
func isFull(err error) bool {
	if _, limited := errors.AsType[limitError](err); limited {
		return true
	}
	e, ok := errors.AsType[sqliteError](err)
	return ok && (e.Code() == sqlite3.SQLITE_FULL || e.Code() == sqlite3.SQLITE_IOERR_SHMSIZE)
}

// harmless reports whether a failed batch is known to have left the file as it was.
func harmless(err error) bool {
	switch resultCode(err) {
	case sqlite3.SQLITE_BUSY, sqlite3.SQLITE_NOMEM, sqlite3.SQLITE_TOOBIG:
		return true
	}
	return isFull(err) || errors.Is(err, errPanic) || errors.Is(err, ErrNoOwner)
}

// Damaged returns the error for rows that break the format's own rules.
func Damaged(format string, args ...any) error {
	return fault.New(message.ErrBadFile, "the file is damaged: "+format, args...)
}

// Describe names the file in an error from SQLite, and gives it a kind.
func Describe(path string, err error) error {
	switch resultCode(err) {
	case sqlite3.SQLITE_NOTADB:
		return fault.New(message.ErrBadFile, "%s is not a coney file: it is not a SQLite database", path)
	case sqlite3.SQLITE_CORRUPT:
		return fault.New(message.ErrBadFile, "%s is damaged: %v", path, err)
	}
	if limit, ok := errors.AsType[limitError](err); ok {
		return fault.New(message.ErrNoSpace, "%s: %v", path, limit)
	}
	if isFull(err) {
		return fault.New(message.ErrNoSpace, "%s: the disk is full", path)
	}
	return fmt.Errorf("%s: %w", path, SuggestLimit(err))
}

// Handle returns SQLite's own pointer to a connection, for the calls that the driver does not offer.
// It is valid until the connection is closed.
func Handle(conn *sql.Conn) (handle uintptr, err error) {
	err = conn.Raw(func(raw any) error {
		field := reflect.ValueOf(raw).Elem().FieldByName("db")
		if field.Kind() != reflect.Uintptr {
			return errors.New("the SQLite driver hides its handle")
		}
		handle = uintptr(field.Uint())
		return nil
	})
	return handle, err
}
