package repair

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// read runs work in one transaction on the file, again if a broker takes that meanwhile. flaw is why
// the file could only be opened by force, or nil.
func read(ctx context.Context, name string, work func(c *reader.Conn, flaw error) error) (err error) {
	f, flaw := reader.OpenDamaged(ctx, name)
	if flaw == nil {
		return errors.Join(f.Read(ctx, func(c *reader.Conn) error { return work(c, nil) }), f.Close())
	} else if !errors.Is(flaw, message.ErrBadFile) {
		return flaw
	}
	path, err := filepath.Abs(name)
	if err != nil {
		return err
	}
	query := "mode=ro&immutable=1"
	if wal, err := os.Stat(path + "-wal"); err == nil && wal.Size() > 0 {
		query = "mode=ro"
	}
	// With writable_schema, SQLite reads a file that is shorter than its header says.
	c, err := reader.Connect(ctx, reader.URI(path, query+"&_pragma=writable_schema(ON)"))
	if err != nil {
		return flaw
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	var id, format int64
	if c.GetContext(ctx, &id, "PRAGMA application_id") != nil || c.GetContext(ctx, &format, "PRAGMA user_version") != nil ||
		id != store.ApplicationID || format < 1 || format > int64(store.Format) {
		return flaw
	}
	return work(c, flaw)
}

// isDamage tells an error that the file's content or medium has caused from one of the machine's.
func isDamage(err error) bool {
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		switch e.Code() & 0xff {
		case sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_TOOBIG, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH:
			return true
		}
	}
	return false
}

// table is one of the format's tables, as this build defines it.
type table struct {
	name    string
	columns []string
	// key is the primary key of a table without a rowid.
	key []string
}

// createFile makes a blank database an empty coney file, and returns its tables.
func createFile(ctx context.Context, c *reader.Conn) ([]table, error) {
	if _, err := c.ExecContext(ctx, store.CreationScript()); err != nil {
		return nil, err
	}
	var columns []struct {
		Table, Name string
		Keyed       bool
	}
	err := c.SelectContext(ctx, &columns, `SELECT t.name AS "table", c.name, t.wr AND c.pk AS keyed
		FROM pragma_table_list t, pragma_table_info(t.name) c WHERE t.type = 'table' AND t.name NOT LIKE 'sqlite%' ORDER BY t.name, c.cid`)
	var tables []table
	for _, column := range columns {
		if len(tables) == 0 || tables[len(tables)-1].name != column.Table {
			tables = append(tables, table{name: column.Table})
		}
		t := &tables[len(tables)-1]
		if t.columns = append(t.columns, column.Name); column.Keyed {
			t.key = append(t.key, column.Name)
		}
	}
	return tables, err
}
