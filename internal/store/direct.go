package store

import (
	"context"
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
		for err = rows.Next(row); err == nil && visit(); {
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
