package reader

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"modernc.org/libc"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// isPublic reports whether a sandboxed query may read a table, directly or through a view. The query may not read a
// table that a user has added.
func isPublic(name string) bool {
	table := format.TableNamed(name)
	return name == "sqlite_master" || table != nil && table.Access == format.Public
}

const (
	// SQLite cannot limit one connection's memory. So the length of a value is limited instead: to sandboxBytes divided
	// by the number of instructions in the query's program that can each hold a value.
	sandboxBytes        = 256 << 20
	longestSandboxValue = 32 << 20
	mostInstructions    = 10_000
	longestQuery        = 64 << 10
	longestPattern      = 256
)

// holdsValue lists the instructions that can make a long value, or a table or sorter with its own cache.
var holdsValue = []string{
	"Column", "VColumn", "RowData", "SorterData", "Copy", "Concat", "Function", "PureFunc", "AggStep", "MakeRecord",
	"OpenEphemeral", "OpenAutoindex", "SorterOpen", "VFilter",
}

// Sandbox is [File.Query] for a user who may not read the file itself. The query must be one statement. It cannot read
// credentials, its memory is limited, and it is stopped when ctx ends.
func Sandbox(ctx context.Context, path, query string, head func(columns []string), row func(values []any) error) error {
	query, err := oneStatement(query)
	if err != nil {
		return err
	}
	f, err := OpenDamaged(ctx, path) // to check every page first would take longer than most queries
	if err != nil {
		return err
	}
	started := false
	err = f.Read(ctx, func(c *Conn) error {
		if started {
			return f.errChanged()
		}
		s := sandbox{conn: c}
		return s.run(ctx, query, func(columns []string) {
			started = true
			head(columns)
		}, row)
	})
	return errors.Join(err, f.Close())
}

// oneStatement drops a closing semicolon and refuses any other, since the driver would run each statement.
func oneStatement(query string) (string, error) {
	bare := quotedOrBlank().ReplaceAllStringFunc(query, func(match string) string {
		if strings.ContainsAny(match[:1], "'\"[`") {
			return strings.Repeat("q", len(match))
		}
		return strings.Repeat(" ", len(match))
	})
	bare = strings.TrimRight(bare, "; ")
	switch {
	case len(query) > longestQuery:
		return "", fault.New(message.ErrTooLarge, "a query may have at most %d bytes", longestQuery)
	case bare == "":
		return "", fault.Invalid("the query is empty")
	case strings.Contains(bare, ";") || strings.Contains(query, "\x00"):
		return "", fault.Invalid("send one statement at a time")
	}
	return query[:len(bare)], nil
}

type sandbox struct {
	conn    *Conn
	objects []schemaObject
	longest int    // the longest value that the query may make, in bytes
	closed  string // the table that the query was refused for
}

type schemaObject struct {
	Type, Name, Table string
	Root              int64
}

func (s *sandbox) run(ctx context.Context, query string, head func([]string), row func([]any) error) (err error) {
	c := s.conn
	if err := c.SelectContext(ctx, &s.objects, `SELECT type, name, tbl_name AS "table", rootpage AS root FROM sqlite_schema`); err != nil {
		return err
	}
	handle, err := store.Handle(c.Conn.Conn)
	if err != nil {
		return err
	}
	tls := libc.NewTLS()
	defer tls.Close()
	// Virtual tables such as sqlite_dbpage see every page, so all are dropped. SQLite registers json_each again when a
	// query names it.
	sqlite3.Xsqlite3_drop_modules(tls, handle, 0)
	err = errors.Join(c.limit(sqlite3.SQLITE_LIMIT_VDBE_OP, mostInstructions), c.limit(sqlite3.SQLITE_LIMIT_LIKE_PATTERN_LENGTH, longestPattern), c.authorize(s.policy))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(s.explain(err), c.authorize(nil)) }()
	defer interruptWhenDone(ctx, tls, handle)()
	ctx = context.WithoutCancel(ctx) // or the driver could close the handle meanwhile
	if err := s.examine(ctx, query); err != nil {
		return err
	}
	return c.each(ctx, query, head, row)
}

func (s *sandbox) policy(action sqlite.AuthorizerActionCode, name, column, _, _ string) sqlite.AuthorizerReturnCode {
	switch action {
	case sqlite.AuthSelect, sqlite.AuthFunction, sqlite.AuthRecursive:
		return sqlite.AuthorizerOK
	case sqlite.AuthRead:
		name = strings.ToLower(name)
		i := slices.IndexFunc(s.objects, func(o schemaObject) bool { return o.Name == name })
		isView := i >= 0 && s.objects[i].Type == "view"
		mayBeCommonTableExpression := i < 0 && column == ""
		if isPublic(name) || name == "json_each" || name == "json_tree" || isView || mayBeCommonTableExpression {
			return sqlite.AuthorizerOK
		}
		s.closed = name
	}
	return sqlite.AuthorizerDeny
}

// examine checks the tables that the query's program opens, and limits the length of its values. The authorizer alone
// is not enough: SQLite may not call it for a column that only USING or NATURAL names.
func (s *sandbox) examine(ctx context.Context, query string) error {
	if word, _, _ := strings.Cut(withoutComments(query), " "); strings.EqualFold(word, "EXPLAIN") {
		return nil // EXPLAIN runs nothing
	}
	var program []struct {
		Addr, P1, P2, P3, P5 int64
		Opcode               string
		P4, Comment          sql.NullString
	}
	if err := s.conn.SelectContext(ctx, &program, "EXPLAIN "+query); err != nil {
		return err
	}
	values := 1
	for _, step := range program {
		if slices.Contains(holdsValue, step.Opcode) {
			values++
		}
		opensTable := step.Opcode == "OpenRead" || step.Opcode == "ReopenIdx"
		for _, o := range s.objects {
			if opensTable && o.Root == step.P2 && !isPublic(o.Table) {
				s.closed = o.Table
				return message.ErrDenied
			}
		}
	}
	s.longest = min(sandboxBytes/values, longestSandboxValue)
	return s.conn.limit(sqlite3.SQLITE_LIMIT_LENGTH, s.longest)
}

func (s *sandbox) explain(err error) error {
	e, ok := errors.AsType[*sqlite.Error](err)
	switch {
	case err != nil && s.closed != "":
		return fault.New(message.ErrDenied, "%.64q is closed to this query, which may read only the views and their tables", s.closed)
	case ok && e.Code() == sqlite3.SQLITE_TOOBIG:
		return fault.New(message.ErrTooLarge, "this query may not read or make a value over %s; one with fewer columns and functions may have more",
			humanize.IBytes(uint64(s.longest)))
	case ok && e.Code() == sqlite3.SQLITE_NOMEM:
		return fault.New(message.ErrLimit, "the query is too complex")
	}
	return explainQuery(err)
}

func (c *Conn) limit(what, value int) error {
	_, err := sqlite.Limit(c.Conn.Conn, what, value)
	return err
}

// interruptWhenDone interrupts whatever runs on a connection after ctx has ended. The driver alone would interrupt only
// the search for a query's first row.
func interruptWhenDone(ctx context.Context, tls *libc.TLS, handle uintptr) (stop func()) {
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		select {
		case <-stopping:
			return
		case <-ctx.Done():
		}
		for { // SQLite forgets an interrupt that comes before a statement has started
			sqlite3.Xsqlite3_interrupt(tls, handle)
			select {
			case <-stopping:
				return
			case <-time.After(10 * time.Millisecond):
			}
		}
	}()
	return func() {
		close(stopping)
		<-stopped
	}
}
