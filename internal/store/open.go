package store

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/jmoiron/sqlx"
	"modernc.org/sqlite"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/message"
)

//go:generate cp ../../schema.sql schema.sql
//go:embed schema.sql
var schema string

const (
	applicationID = 0x636f6e79 // "cony"
	pageSize      = 8192

	setBusyTimeout = "PRAGMA busy_timeout = 2000"
)

// uri keeps a ?, # or % in the path from meaning anything.
func uri(path, query string) string {
	slashed := filepath.ToSlash(path)
	if !strings.HasPrefix(slashed, "/") {
		slashed = "/" + slashed
	}
	return (&url.URL{Scheme: "file", Path: slashed, RawQuery: query}).String()
}

func connect(path, query string) (*file, error) {
	connector, err := sqlite.NewConnector(uri(path, query))
	if err != nil {
		return nil, err
	}
	f := &file{path: path, direct: map[*Statement]directStatement{}, db: sqlx.NewDb(sql.OpenDB(connector), "sqlite3"), prepared: map[*Statement]*sqlx.Stmt{}}
	if f.conn, err = f.db.Connx(context.Background()); err != nil {
		return nil, errors.Join(err, f.db.Close())
	}
	if f.handle, err = Handle(f.conn.Conn); err != nil {
		return nil, errors.Join(err, f.close())
	}
	if err := f.script(setBusyTimeout + "; PRAGMA trusted_schema = OFF"); err != nil {
		return nil, errors.Join(err, f.close())
	}
	return f, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// Check refuses a file that is not coney's or is of a newer format, without changing it or leaving
// anything beside it. A missing or empty file passes.
func Check(path string) error {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fault.New(message.ErrBadFile, "%s is not a coney file: it is a folder or a device", path)
	case info.Size() == 0 || exists(path+"-journal"):
		return nil // creation was cut short; only a writer can roll that back, and it checks again
	case info.Size() < 512:
		return fault.New(message.ErrBadFile, "%s is not a coney file: it is not a SQLite database", path)
	}
	query := "mode=ro"
	if !exists(path + "-wal") {
		query += "&immutable=1"
	}
	f, err := connect(path, query)
	if err != nil {
		return describe(path, err)
	}
	_, err = f.identify(path)
	return errors.Join(err, f.close())
}

// blank is the format of a database that holds nothing yet.
const blank = 0

// identify returns the file's format, and refuses it unless it is blank or one that this build reads.
func (f *file) identify(path string) (format int, err error) {
	var id, objects int64
	err = f.conn.QueryRowContext(context.Background(), `SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
		FROM pragma_application_id, pragma_user_version`).Scan(&id, &format, &objects)
	switch {
	case err != nil:
		return 0, describe(path, f.nameLimit(err))
	case id == 0 && format == 0 && objects == 0:
		return blank, nil
	case id != applicationID || format < 1:
		return 0, fault.New(message.ErrBadFile, "%s is not a coney file: it is another program's SQLite database", path)
	case format > Format:
		return 0, fault.New(message.ErrBadFile, "%s has format %d and this coney reads up to %d: use a newer coney", path, format, Format)
	}
	return format, nil
}

func openFile(path, vfs string) (*file, error) {
	var query string
	if vfs != "" {
		// A VFS in Go has no shared memory, which WAL mode needs unless it has the file to itself.
		query = url.Values{"vfs": {vfs}, "_pragma": {"locking_mode(EXCLUSIVE)"}}.Encode()
	} else if err := Check(path); err != nil {
		return nil, err
	}
	f, err := connect(path, query)
	if err != nil {
		return nil, describe(path, err)
	}
	format, err := f.identify(path)
	if err != nil {
		return nil, errors.Join(err, f.close())
	}
	if err = f.setUp(format); err == nil && vfs == "" {
		err = f.notePlace()
	}
	if err != nil {
		return nil, errors.Join(describe(path, err), f.close())
	}
	return f, nil
}

func (f *file) setUp(format int) error {
	if format == blank {
		// SQLite silently ignores each of these after the next, and both after WAL mode.
		if err := f.script(fmt.Sprintf("PRAGMA page_size = %d; PRAGMA auto_vacuum = INCREMENTAL", pageSize)); err != nil {
			return err
		}
	}
	if err := f.script(`PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA temp_store = MEMORY;
		PRAGMA cache_size = -4096; PRAGMA wal_autocheckpoint = 0`); err != nil {
		return err
	}
	var mode string
	if err := f.conn.GetContext(context.Background(), &mode, "PRAGMA journal_mode = WAL"); err != nil {
		return f.nameLimit(err)
	} else if mode != "wal" {
		return errors.New("this file system does not support SQLite's WAL mode")
	}
	if format == blank {
		return f.script(fmt.Sprintf("BEGIN IMMEDIATE;\n%s\nPRAGMA application_id = %d; PRAGMA user_version = %d; COMMIT",
			schema, applicationID, Format))
	}
	if err := f.refuseOldMember(format); errors.Is(err, message.ErrLocked) {
		f.outdated = err
	} else if err != nil {
		return err
	} else if err := f.migrate(format); err != nil {
		return err
	}
	// A commit that was written but not synced before a kill is visible now, and a power cut could
	// still take it. A checkpoint syncs it before anything is delivered or confirmed on its strength.
	// It does that first, so one that then finds the disk full has still done it.
	if err := f.checkpoint("PASSIVE"); !isFull(err) {
		return err
	}
	return nil
}
