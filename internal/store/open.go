package store

import (
	"context"
	"database/sql"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/jmoiron/sqlx"
	"modernc.org/sqlite"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store/direct"
	"github.com/coney/coney/message"
)

const setBusyTimeout = "PRAGMA busy_timeout = 2000"

// URI returns SQLite's name for an absolute path, with any ?, # or % in the path escaped.
func URI(path, query string) string {
	slashed := filepath.ToSlash(path)
	if !strings.HasPrefix(slashed, "/") {
		slashed = "/" + slashed
	}
	return (&url.URL{Scheme: "file", Path: slashed, RawQuery: query}).String()
}

func connect(path, query string) (*file, error) {
	connector, err := sqlite.NewConnector(URI(path, query))
	if err != nil {
		return nil, err
	}
	f := &file{
		path: path, db: sqlx.NewDb(sql.OpenDB(connector), "sqlite3"),
		prepared: map[*Statement]*sqlx.Stmt{}, preparedDirect: map[*Statement]*direct.Statement{},
	}
	if f.conn, err = f.db.Connx(context.Background()); err != nil {
		return nil, errors.Join(err, f.db.Close())
	}
	if f.handle, err = Handle(f.conn.Conn); err != nil {
		return nil, errors.Join(err, f.close())
	}
	f.direct = direct.New(f.handle)
	if err := f.script(setBusyTimeout + "; PRAGMA trusted_schema = OFF"); err != nil {
		return nil, errors.Join(err, f.close())
	}
	return f, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// Check refuses a file that is not coney's or is of a newer format. It does not change the file, and creates no side
// files. A missing or empty file passes.
func Check(path string) error {
	_, err := peekFormat(path)
	return err
}

// HasEarlierFormat reports whether opening the file for writing would migrate it. It reads the file as Check does.
func HasEarlierFormat(path string) bool {
	version, err := peekFormat(path)
	return err == nil && version != blank && version < format.Version
}

func peekFormat(path string) (version int, err error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return blank, nil
	case err != nil:
		return 0, err
	case !info.Mode().IsRegular():
		return 0, fault.New(message.ErrBadFile, "%s is not a coney file: it is a folder or a device", path)
	case info.Size() == 0 || exists(path+"-journal"):
		return blank, nil // creation was interrupted; only a writer can roll that back, and openFile checks again
	case info.Size() < 512:
		return 0, fault.New(message.ErrBadFile, "%s is not a coney file: it is not a SQLite database", path)
	}
	query := "mode=ro"
	if !exists(path + "-wal") {
		query += "&immutable=1"
	}
	f, err := connect(path, query)
	if err != nil {
		return 0, Describe(path, err)
	}
	version, err = f.identify(path)
	return version, errors.Join(err, f.close())
}

// blank is the format of a database that holds nothing yet.
const blank = 0

// identify returns the file's format version. It refuses a file that is neither blank nor of a format that this build
// reads.
func (f *file) identify(path string) (version int, err error) {
	var id, objects int64
	err = f.conn.QueryRowContext(context.Background(), `SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
		FROM pragma_application_id, pragma_user_version`).Scan(&id, &version, &objects)
	switch {
	case err != nil:
		return 0, Describe(path, f.nameLimit(err))
	case id == 0 && version == 0 && objects == 0:
		return blank, nil
	}
	return version, format.CheckHeader(path, id, int64(version))
}

// openFile opens or creates a file for writing. It leaves a file of an earlier format as it is.
func openFile(path, vfs string) (*file, error) {
	if vfs == "" {
		if err := Check(path); err != nil {
			return nil, err
		}
	}
	f, err := connectThrough(path, vfs)
	if err != nil {
		return nil, Describe(path, err)
	}
	version, err := f.identify(path)
	if err != nil {
		return nil, errors.Join(err, f.close())
	}
	err = f.setUp(version)
	if err == nil && vfs == "" {
		err = f.noteOpenedFiles()
	}
	if err != nil {
		return nil, errors.Join(Describe(path, err), f.close())
	}
	return f, nil
}

func (f *file) setUp(version int) error {
	if version == blank {
		if err := f.script(format.PageSettings()); err != nil {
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
	if version == blank {
		return f.script(format.SchemaScript())
	}
	// If the last process was killed between writing a commit and syncing it, that commit is visible now, but a power
	// cut could still lose it. A checkpoint syncs the WAL before anything in it is delivered or confirmed. The sync is
	// the checkpoint's first step, so it is done even if the checkpoint then finds the disk full.
	return f.checkpointIfRoom()
}

func (f *file) checkpointIfRoom() error {
	if err := f.checkpoint(direct.KeepWAL); !isFull(err) {
		return err
	}
	return nil
}

// connectThrough connects to a file through a VFS, or through the system's if vfs is empty.
func connectThrough(path, vfs string) (*file, error) {
	if vfs == "" {
		return connect(path, "")
	}
	// A VFS written in Go has no shared memory. WAL mode then works only with an exclusive lock.
	return connect(path, url.Values{"vfs": {vfs}, "_pragma": {"locking_mode(EXCLUSIVE)"}}.Encode())
}
