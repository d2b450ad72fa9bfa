package repair

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// read runs work in one transaction on the file, and again if a broker opens the file meanwhile. If the reader refuses
// the file as damaged, read opens it without checks, and passes the refusal to work as flaw.
func read(ctx context.Context, name string, work func(c *reader.Conn, flaw error) error) (err error) {
	f, flaw := reader.OpenDamaged(ctx, name)
	if flaw == nil {
		return errors.Join(f.Read(ctx, func(c *reader.Conn) error { return work(c, nil) }), f.Close())
	} else if !errors.Is(flaw, message.ErrBadFile) {
		return flaw
	}
	path, remove, err := reader.Unpacked(ctx, name)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, remove()) }()
	if path, err = filepath.Abs(path); err != nil {
		return err
	}
	query := "mode=ro&immutable=1"
	if wal, err := os.Stat(path + "-wal"); err == nil && wal.Size() > 0 {
		query = "mode=ro"
	}
	// With writable_schema, SQLite reads a file that is shorter than its header says.
	c, err := reader.Connect(ctx, store.URI(path, query+"&_pragma=writable_schema(ON)"))
	if err != nil {
		return flaw
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	var id, version int64
	err = errors.Join(c.GetContext(ctx, &id, "PRAGMA application_id"), c.GetContext(ctx, &version, "PRAGMA user_version"))
	if err != nil || format.CheckHeader(name, id, version) != nil {
		return flaw
	}
	return work(c, flaw)
}

// isDamage reports whether an error comes from the file's content or its disk, and not from a lack of memory or the
// like.
func isDamage(err error) bool {
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		switch e.Code() & 0xff {
		case sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_TOOBIG, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH:
			return true
		}
	}
	return false
}

// table is one of the format's tables, with its columns as this build defines them.
type table struct {
	*format.Table
	columns []string
	// defaults has SQL for the default value of each column.
	defaults []string
	// key is the primary key of a table without a rowid.
	key []string
}

// createFile makes a blank database an empty coney file, and returns its tables.
func createFile(ctx context.Context, c *reader.Conn) ([]table, error) {
	_, err := c.ExecContext(ctx, format.CreationScript())
	tables := make([]table, len(format.Tables))
	for i := 0; i < len(tables) && err == nil; i++ {
		t := &tables[i]
		t.Table = &format.Tables[i]
		err = errors.Join(c.SelectContext(ctx, &t.columns, `SELECT name FROM pragma_table_info(?) ORDER BY cid`, t.Name),
			c.SelectContext(ctx, &t.defaults, `SELECT coalesce(dflt_value, 'NULL') FROM pragma_table_info(?) ORDER BY cid`, t.Name),
			c.SelectContext(ctx, &t.key, `SELECT c.name FROM pragma_table_list(?1) t, pragma_table_info(?1) c WHERE t.wr AND c.pk ORDER BY c.pk`, t.Name))
	}
	return tables, err
}
