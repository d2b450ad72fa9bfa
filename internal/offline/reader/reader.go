// Package reader reads a coney file without taking its lock.
//
//   - It changes neither the file nor its -wal, and leaves nothing beside them.
//   - The file may be live, crashed, compressed or on read-only media. A broker may open or close it during a read.
//   - The file is not trusted: none of coney's queries runs until the schema has been checked.
//   - No transaction outlasts a call, so a slow reader does not make a live -wal grow.
package reader

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/jmoiron/sqlx"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/offline/overlay"
	"github.com/coney/coney/internal/portable"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

const (
	// longestRow is the largest message that a broker can be set to take, with room for its headers.
	longestRow = 520 << 20
	// checkedBytes is the largest file whose structure Open checks. A larger file would make every command wait, so its
	// pages are checked as they are read.
	checkedBytes = 128 << 20
	// attempts bounds how often a read is tried while brokers keep opening and closing the file.
	attempts = 50
)

// File is an open file. It is for one goroutine.
type File struct {
	name    string // as the user gave it
	path    string // of the file that is read, which may be a copy in the folder scratch
	scratch string
	// removeUnpacked deletes the expanded copy of a compressed file.
	removeUnpacked func() error
	// originalSize is the size of the user's file, if path names a migrated copy of it.
	originalSize int64
	added        []string // see Additions

	conn *Conn
	uri  string
	// migrated holds what the migration has written, while conn reads a file of an earlier format.
	migrated *overlay.Overlay
	// sortsInMemory says that conn makes no temporary files.
	sortsInMemory bool
	// shared says that SQLite's locks guard the reads. Otherwise no broker had the file when it was opened, and a read
	// is valid only if the file's size and time still match seen.
	shared bool
	seen   fs.FileInfo
	// sawSides says that the -wal and -shm existed at some connect, and sawHolder that the lock file named a holder.
	sawSides, sawHolder bool
	sawFrames           bool // the -wal was not empty at some connect
}

// Open opens a file. It refuses a file that is missing, another program's, of a newer format, truncated or damaged, or
// whose schema has been altered.
func Open(ctx context.Context, name string) (*File, error) {
	f, err := OpenDamaged(ctx, name)
	if err != nil || f.Size() > checkedBytes {
		return f, err
	}
	err = f.Read(ctx, func(c *Conn) error {
		damage, err := c.CheckPages(ctx, "quick_check")
		if len(damage) == 0 {
			return err
		}
		return fault.New(message.ErrBadFile, "%s is damaged: %s", name, damage[0])
	})
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// OpenDamaged is Open without the check of the file's pages, for a caller that looks for damage.
func OpenDamaged(ctx context.Context, name string) (*File, error) {
	path, err := filepath.Abs(name)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.New(message.ErrNotFound, "%s does not exist", name)
	} else if err != nil {
		return nil, err
	}
	f := &File{name: name, path: path}
	err = f.Read(ctx, func(*Conn) error { return nil })
	if errors.Is(err, message.ErrBadFile) && IsCompressed(ctx, path) {
		if f.path, f.removeUnpacked, err = unpackToTemporary(ctx, name); err == nil {
			err = f.Read(ctx, func(*Conn) error { return nil })
		}
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// Path returns the database that is read. That is a temporary copy, which lasts until Close, if the file is compressed, has
// a -wal and no -shm, or is of an earlier format and in use.
func (f *File) Path() string { return f.path }

// Name returns the name that the file was opened by.
func (f *File) Name() string { return f.name }

// Size returns the bytes of the file and its -wal.
func (f *File) Size() int64 {
	return cmp.Or(f.originalSize, max(size(f.path), 0)+max(size(f.path+"-wal"), 0))
}

// URI returns how another connection can attach the file, whatever VFS that connection uses. It is valid within Read.
func (f *File) URI() string { return f.uri }

// size returns the bytes of the file at path, or -1 if it is missing.
func size(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return -1
	}
	return info.Size()
}

// Read calls read in one transaction, so that read sees the file as of one moment. If a broker opens the file
// meanwhile, read is called again, and must replace what it gathered before.
func (f *File) Read(ctx context.Context, read func(*Conn) error) error {
	for attempt := 1; ; attempt++ {
		if f.conn != nil && f.changed() {
			if err := f.disconnect(); err != nil {
				return err
			}
		}
		err := f.transact(ctx, read)
		again := f.changed() || f.shared && inTransition(err) || errors.Is(err, errCopyOutdated)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case !again:
			return f.describe(err)
		case attempt == attempts && err != nil:
			return f.describe(err)
		case attempt == attempts:
			return f.errChanged()
		}
		if err := f.disconnect(); err != nil {
			return err
		}
		time.Sleep(time.Duration(attempt) * time.Millisecond)
	}
}

func (f *File) errChanged() error {
	return fault.New(message.ErrConflict, "%s changed while it was being read: try again", f.name)
}

// inTransition reports whether err may be caused by a broker that is just creating or removing its side files.
func inTransition(err error) bool {
	e, ok := errors.AsType[*sqlite.Error](err)
	return ok && (e.Code()&0xff == sqlite3.SQLITE_CANTOPEN || e.Code()&0xff == sqlite3.SQLITE_READONLY)
}

func (f *File) describe(err error) error {
	if e, ok := errors.AsType[*sqlite.Error](err); ok && e.Code()&0xff == sqlite3.SQLITE_CANTOPEN {
		return fault.New(message.ErrDenied, "%s cannot be opened: this user must be able to read it, and its -wal and -shm if it has them", f.name)
	} else if ok {
		return store.Describe(f.name, err)
	}
	return err
}

func (f *File) transact(ctx context.Context, read func(*Conn) error) error {
	if f.conn == nil {
		if err := f.connect(ctx); err != nil {
			return errors.Join(err, f.disconnect())
		}
	}
	if _, err := f.conn.ExecContext(ctx, "BEGIN"); err != nil {
		return err
	}
	// ROLLBACK fails only if an error has ended the transaction already.
	defer f.conn.ExecContext(context.WithoutCancel(ctx), "ROLLBACK") //nolint:errcheck // See above.
	return read(f.conn)
}

// changed reports whether a file that is read without SQLite's locks has changed since it was opened.
func (f *File) changed() bool {
	switch {
	case f.migrated != nil:
		return f.migrated.FileChanged()
	case f.shared || f.seen == nil:
		return false
	}
	isDeleted := size(f.path) < 0 // the open descriptor still reads what it had
	return size(f.path+"-wal") > 0 || !isDeleted && !isUnchanged(f.path, f.seen)
}

func (f *File) connect(ctx context.Context) (err error) {
	f.seen = nil
	info, err := os.Stat(f.path)
	switch {
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fault.New(message.ErrBadFile, "%s is not a coney file: it is a folder or a device", f.name)
	case info.Size() == 0:
		return fault.New(message.ErrBadFile, "%s is not a coney file: it is empty", f.name)
	}
	// Plain mode=ro would create the side files, or rebuild a crashed broker's -shm.
	query := "mode=ro&immutable=1"
	f.sawHolder = f.sawHolder || size(f.path+".lock") > 0
	switch wal := size(f.path + "-wal"); {
	case f.scratch != "":
		f.shared, query = true, "mode=ro"
	case wal >= 0 && size(f.path+"-shm") >= 0:
		f.shared, query = true, "mode=ro&readonly_shm=1"
		f.sawSides, f.sawFrames = true, f.sawFrames || wal > 0
	case wal > 0:
		if err := f.moveToScratch(info); err != nil {
			return fmt.Errorf("%s has a -wal and no -shm, so it must be read from a temporary copy: %w", f.name, err)
		}
		return f.connect(ctx)
	default:
		f.shared = false
	}
	f.seen = info
	return f.connectTo(ctx, store.URI(f.path, query+"&vfs="+portable.SQLiteVFS))
}

func (f *File) connectTo(ctx context.Context, uri string) (err error) {
	f.uri = uri
	if f.conn, err = Connect(ctx, f.uri+"&_defensive=1"); err != nil {
		return err
	}
	if f.sortsInMemory {
		if _, err := f.conn.ExecContext(ctx, "PRAGMA temp_store = MEMORY"); err != nil {
			return err
		}
	}
	return f.checkFormat(ctx)
}

// sortInMemory makes later reads use no temporary files.
func (f *File) sortInMemory() error {
	if f.sortsInMemory {
		return nil
	}
	f.sortsInMemory = true
	return f.disconnect()
}

var errCopyOutdated = fault.New(message.ErrConflict, "a broker opened or closed the file while it was being copied: try again")

// moveToScratch copies the file and its -wal to a temporary folder, and reads the copy from then on. A file without a
// -shm is not open anywhere, except for a moment while a broker opens or closes it. So the copy is used only if
// neither file has changed meanwhile. database describes the file as it was before.
func (f *File) moveToScratch(database fs.FileInfo) error {
	wal, err := os.Stat(f.path + "-wal")
	if errors.Is(err, fs.ErrNotExist) {
		return errCopyOutdated
	} else if err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "coney-read-")
	if err != nil {
		return err
	}
	copied := filepath.Join(scratch, "coney.db")
	err = errors.Join(copyFile(f.path, copied), copyFile(f.path+"-wal", copied+"-wal"))
	if !isUnchanged(f.path, database) || !isUnchanged(f.path+"-wal", wal) || size(f.path+"-shm") >= 0 {
		err = errCopyOutdated
	}
	if err != nil {
		return errors.Join(err, portable.RemoveAll(scratch))
	}
	f.scratch, f.path = scratch, copied
	return nil
}

func isUnchanged(path string, before fs.FileInfo) bool {
	now, err := os.Stat(path)
	return err == nil && now.Size() == before.Size() && now.ModTime().Equal(before.ModTime())
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	target, err := os.Create(to)
	if err == nil {
		_, err = io.Copy(target, source)
		err = errors.Join(err, target.Close())
	}
	return errors.Join(err, source.Close())
}

func (f *File) disconnect() (err error) {
	if f.conn != nil {
		err = f.conn.Close()
		f.conn = nil
	}
	if f.migrated != nil {
		err = errors.Join(err, f.migrated.Close())
		f.migrated = nil
	}
	if f.sawSides && f.brokerLeft() {
		f.removeSideFiles()
	}
	return err
}

// brokerLeft reports whether a broker has stopped cleanly since this reader opened the file, and left its -wal behind.
// A broker that stops empties the -wal unless a read is under way, and then empties its lock file.
func (f *File) brokerLeft() bool {
	wal, released := size(f.path+"-wal"), size(f.path+".lock") == 0
	return wal == 0 && (f.sawFrames || released) || wal > 0 && f.sawHolder && released
}

// removeSideFiles finishes the clean stop of a broker that could not remove its side files because this reader had them
// open. It opens and closes a connection that may write. As the last connection, that makes SQLite checkpoint and
// remove the side files.
func (f *File) removeSideFiles() {
	if c, err := Connect(context.Background(), store.URI(f.path, "mode=rw")); err == nil {
		_, _ = c.ExecContext(context.Background(), "PRAGMA fullfsync = ON; PRAGMA user_version") // at worst they stay, as after a crash
		_ = c.Close()
	}
}

// Release frees the memory and descriptors that the file takes. The next read opens the file again.
func (f *File) Release() error { return f.disconnect() }

// Close closes the file, and removes any temporary copy.
func (f *File) Close() error {
	err := f.disconnect()
	if f.scratch != "" {
		err = errors.Join(err, portable.RemoveAll(f.scratch))
	}
	if f.removeUnpacked != nil {
		err = errors.Join(err, f.removeUnpacked())
	}
	return err
}

// Conn is a connection that is set up for a file that is not trusted.
type Conn struct {
	*sqlx.Conn
	db *sqlx.DB
}

// Connect opens a connection to any database. It checks nothing.
func Connect(ctx context.Context, uri string) (*Conn, error) {
	connector, err := sqlite.NewConnector(uri)
	if err != nil {
		return nil, err
	}
	c := &Conn{db: sqlx.NewDb(sql.OpenDB(connector), "sqlite3")}
	if c.Conn, err = c.db.Connx(ctx); err != nil {
		return nil, errors.Join(err, c.db.Close())
	}
	_, err = sqlite.Limit(c.Conn.Conn, sqlite3.SQLITE_LIMIT_LENGTH, longestRow)
	if err == nil {
		_, err = c.ExecContext(ctx, "PRAGMA busy_timeout = 5000; PRAGMA trusted_schema = OFF; PRAGMA cell_size_check = ON")
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// Close closes the connection.
func (c *Conn) Close() error {
	_ = c.Conn.Close() // an interrupt may have closed it
	return c.db.Close()
}
