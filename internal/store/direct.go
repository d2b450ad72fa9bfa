package store

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"

	"modernc.org/sqlite"

	"github.com/coney/coney/internal/format"
)

// Writes and the reads of messages use the driver's own statements on the same connection. Through
// database/sql, each argument and column is copied and converted once more, which for rows this
// small is a large part of their cost.

type directStatement interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

func appendArgs(bound []driver.NamedValue, args []any) []driver.NamedValue {
	for _, arg := range args {
		switch arg.(type) {
		case int64, []byte, string, nil, bool:
		default:
			var err error
			if arg, err = driver.DefaultParameterConverter.ConvertValue(arg); err != nil {
				panic(err)
			}
		}
		bound = append(bound, driver.NamedValue{Value: arg})
	}
	return bound
}

func (f *file) directly(statement *Statement, args []driver.NamedValue, use func(directStatement) error) error {
	for i := range args {
		args[i].Ordinal = i + 1
	}
	return f.conn.Raw(func(raw any) error {
		prepared := f.direct[statement]
		if conn, ok := raw.(driver.Conn); ok && prepared == nil {
			made, err := conn.Prepare(statement.sql)
			if err != nil {
				return err
			}
			prepared, _ = made.(directStatement)
			f.direct[statement] = prepared
		}
		if prepared == nil {
			return fmt.Errorf("the SQLite driver's %T takes no context", raw)
		}
		return use(prepared)
	})
}

func (f *file) exec(statement *Statement, args []driver.NamedValue) error {
	return f.directly(statement, args, func(prepared directStatement) error {
		_, err := prepared.ExecContext(context.Background(), args)
		return err
	})
}

func (f *file) scan(statement *Statement, args []driver.NamedValue, row []driver.Value, visit func() bool) error {
	return f.directly(statement, args, func(prepared directStatement) (err error) {
		rows, err := prepared.QueryContext(context.Background(), args)
		if err != nil {
			return err
		}
		defer func() {
			// A panic that reached database/sql would make it close the connection.
			if p := recover(); p != nil {
				err = fmt.Errorf("%w: %v", errPanic, p)
			}
			err = errors.Join(err, rows.Close())
		}()
		err = rows.Next(row)
		for err == nil && visit() {
			err = rows.Next(row)
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	})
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

func (f *file) closeDirect() error {
	return f.conn.Raw(func(any) (err error) {
		for _, prepared := range f.direct {
			err = errors.Join(err, prepared.Close())
		}
		return err
	})
}

// scan runs a read that sees the batch's writes, and calls visit with each row until visit returns false. The driver
// allocates each text and blob afresh, so visit may keep them.
func (tx *Tx) scan(statement *Statement, args []any, row []driver.Value, visit func() bool) {
	tx.beforeRead(statement)
	if tx.err != nil {
		return
	}
	tx.rows++
	if err := tx.file.scan(statement, appendArgs(nil, args), row, visit); err != nil {
		tx.Fail(fmt.Errorf("%s: %w", statement.name, err))
	}
}

// Each reads one row after another into dest, until visit returns false. It is for hot paths. dest may hold only the
// results of Integer and Blob, pointers to strings, and [sql.Scanner] values. visit must not use tx for anything but
// Charge.
func (tx *Tx) Each(statement *Statement, dest []any, visit func() bool, args ...any) {
	row := make([]driver.Value, len(dest))
	tx.scan(statement, args, row, func() bool {
		for i, value := range row {
			switch d := dest[i].(type) {
			case *int64:
				*d = as[int64](value)
			case *[]byte:
				*d = as[[]byte](value)
			case *string:
				*d = as[string](value)
			case sql.Scanner:
				tx.Fail(d.Scan(value))
			default:
				panic(fmt.Sprintf("%s cannot be read into %T", statement.name, d))
			}
		}
		tx.rows++
		return tx.err == nil && visit()
	})
}

// Integer returns n as a destination for Each.
func Integer(n *int64) any { return n }

// Blob returns b as a destination for Each.
func Blob(b *[]byte) any { return b }
