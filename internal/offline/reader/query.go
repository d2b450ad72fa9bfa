package reader

import (
	"context"
	"errors"
	"strings"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/message"
)

// Query runs a user's query. It calls head with the names of the columns, and then row for each row. A value is nil, an
// int64, a float64, a string or a []byte. Query refuses any statement that does more than read, since even a read-only
// connection could write another file with ATTACH or VACUUM INTO.
func (f *File) Query(ctx context.Context, query string, head func(columns []string), row func(values []any) error) error {
	query, err := oneStatement(query) // the driver would show only the last statement's rows
	if err != nil {
		return err
	}
	started := false
	return f.Read(ctx, func(c *Conn) (err error) {
		if started {
			return f.errChanged()
		}
		if err := c.authorize(onlyReading); err != nil {
			return err
		}
		defer func() { err = errors.Join(explainQuery(err), c.authorize(nil)) }()
		return c.each(ctx, query, func(columns []string) {
			started = true
			head(columns)
		}, row)
	})
}

func (c *Conn) each(ctx context.Context, query string, head func(columns []string), row func(values []any) error) error {
	rows, err := c.QueryxContext(ctx, query)
	if err != nil {
		return err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil {
		return err
	}
	head(columns)
	for rows.Next() {
		values, err := rows.SliceScan()
		if err != nil {
			return err
		}
		if err := row(values); err != nil {
			return err
		}
	}
	return rows.Err()
}

func (c *Conn) authorize(policy sqlite.AuthorizerFn) error {
	return c.Raw(func(conn any) error {
		registerer, ok := conn.(sqlite.AuthorizerRegisterer)
		if !ok {
			return errors.New("the SQLite driver has no authorizer")
		}
		return registerer.RegisterAuthorizer(policy)
	})
}

func onlyReading(action sqlite.AuthorizerActionCode, name, _, _, _ string) sqlite.AuthorizerReturnCode {
	switch {
	case action == sqlite.AuthSelect, action == sqlite.AuthRead, action == sqlite.AuthFunction, action == sqlite.AuthRecursive,
		action == sqlite.AuthPragma && strings.EqualFold(name, "table_info"):
		return sqlite.AuthorizerOK
	}
	return sqlite.AuthorizerDeny
}

// lacksArgument recognises the driver's errors for a parameter with no value, which have no type of their own.
func lacksArgument(err error) bool {
	return err != nil && (strings.HasPrefix(err.Error(), "missing argument") || strings.HasPrefix(err.Error(), "missing named argument"))
}

func explainQuery(err error) error {
	e, ok := errors.AsType[*sqlite.Error](err)
	switch {
	case !ok && lacksArgument(err):
		return fault.Invalid("the query has a parameter, such as ? or :name, and cannot be given a value for it: write the value itself")
	case ok && e.Code() == sqlite3.SQLITE_AUTH:
		return fault.New(message.ErrDenied, "the query may only read")
	case ok && e.Code() == sqlite3.SQLITE_ERROR:
		return fault.Invalid("%s", strings.TrimSuffix(strings.TrimPrefix(e.Error(), "SQL logic error: "), " (1)"))
	}
	return err
}
