package direct

import (
	"bytes"
	"fmt"
	"math"
	"strings"

	"modernc.org/libc"
	sqlite3 "modernc.org/sqlite/lib"
)

// Statement is a prepared statement. It lasts until its Conn is closed.
type Statement struct {
	conn       *Conn
	handle     uintptr
	parameters int
}

// Prepare compiles one statement.
func (c *Conn) Prepare(sql string) (*Statement, error) {
	text, err := libc.CString(sql)
	if err != nil {
		return nil, err
	}
	defer libc.Xfree(c.tls, text)
	handleAt := c.tls.Alloc(2 * pointerBytes)
	defer c.tls.Free(2 * pointerBytes)
	restAt := handleAt + uintptr(pointerBytes)
	if code := sqlite3.Xsqlite3_prepare_v2(c.tls, c.handle, text, -1, handleAt, restAt); code != sqlite3.SQLITE_OK {
		return nil, c.lastError(code)
	}
	handle, rest := libc.AtomicLoadPUintptr(handleAt), libc.GoString(libc.AtomicLoadPUintptr(restAt))
	if handle == 0 || strings.TrimSpace(rest) != "" {
		sqlite3.Xsqlite3_finalize(c.tls, handle)
		return nil, fmt.Errorf("%.64q is not one statement", sql)
	}
	s := &Statement{c, handle, int(sqlite3.Xsqlite3_bind_parameter_count(c.tls, handle))}
	c.statements = append(c.statements, s)
	return s, nil
}

// bind sets every parameter. So SQLite never reads a value of an earlier run, whose memory has been used again.
func (s *Statement) bind(args []Value) error {
	if len(args) < s.parameters {
		return fmt.Errorf("the statement needs %d arguments, and got %d", s.parameters, len(args))
	}
	c, tls := s.conn, s.conn.tls
	if !c.arguments.reserve(tls, Size(args)) {
		return errNoMemory
	}
	const notCopied = 0 // SQLITE_STATIC
	memory, used := c.arguments.bytes(), 0
	for i := range args[:s.parameters] {
		arg, parameter, at := &args[i], int32(i+1), c.arguments.start+uintptr(used)
		var code int32
		switch arg.Kind {
		case KindNull:
			code = sqlite3.Xsqlite3_bind_null(tls, s.handle, parameter)
		case KindInteger:
			code = sqlite3.Xsqlite3_bind_int64(tls, s.handle, parameter, arg.Number)
		case KindReal:
			code = sqlite3.Xsqlite3_bind_double(tls, s.handle, parameter, math.Float64frombits(uint64(arg.Number)))
		case KindText:
			used += copy(memory[used:], arg.Content)
			code = sqlite3.Xsqlite3_bind_text64(tls, s.handle, parameter, at, uint64(len(arg.Content)), notCopied, sqlite3.SQLITE_UTF8)
		case KindBlob:
			used += copy(memory[used:], arg.Content)
			code = sqlite3.Xsqlite3_bind_blob64(tls, s.handle, parameter, at, uint64(len(arg.Content)), notCopied)
		}
		if code != sqlite3.SQLITE_OK {
			return c.lastError(code)
		}
	}
	return nil
}

// Exec runs the statement to its end.
func (s *Statement) Exec(args []Value) error {
	return s.Query(args, func(Row) bool { return true })
}

// Query runs the statement, and calls visit with each row until visit returns false. visit must not use the connection.
func (s *Statement) Query(args []Value, visit func(Row) bool) error {
	defer s.reset()
	if err := s.bind(args); err != nil {
		return err
	}
	for {
		switch code := sqlite3.Xsqlite3_step(s.conn.tls, s.handle); {
		case code == sqlite3.SQLITE_DONE:
			return nil
		case code != sqlite3.SQLITE_ROW:
			return s.conn.lastError(code)
		case !visit(Row{s.conn.tls, s.handle}):
			return nil
		}
	}
}

func (s *Statement) reset() {
	c := s.conn
	sqlite3.Xsqlite3_reset(c.tls, s.handle) // its result repeats that of the last step
	if c.arguments.size > keptBytes {
		c.arguments.free(c.tls)
	}
}

// Row is the row that a query has reached. It is valid until visit returns. A column of another type than the one that
// is asked for reads as zero.
type Row struct {
	tls       *libc.TLS
	statement uintptr
}

// column returns SQLite's pointer to a column's value, or 0 unless the value has this type.
func (r Row) column(index int, sqliteType int32) uintptr {
	value := sqlite3.Xsqlite3_column_value(r.tls, r.statement, int32(index))
	if sqlite3.Xsqlite3_value_type(r.tls, value) != sqliteType {
		return 0
	}
	return value
}

// content returns SQLite's own bytes of a text or a blob.
func (r Row) content(value uintptr) []byte {
	start := sqlite3.Xsqlite3_value_blob(r.tls, value) // unlike sqlite3_value_text, it copies nothing to add a NUL
	if start == 0 {
		return []byte{}
	}
	return libc.GoBytes(start, int(sqlite3.Xsqlite3_value_bytes(r.tls, value)))
}

// Integer returns a column that holds an integer.
func (r Row) Integer(index int) int64 {
	if value := r.column(index, sqlite3.SQLITE_INTEGER); value != 0 {
		return sqlite3.Xsqlite3_value_int64(r.tls, value)
	}
	return 0
}

// Text returns a column that holds a text.
func (r Row) Text(index int) string {
	if value := r.column(index, sqlite3.SQLITE_TEXT); value != 0 {
		return string(r.content(value))
	}
	return ""
}

// Blob returns a copy of a column that holds a blob. An empty blob is not nil.
func (r Row) Blob(index int) []byte {
	if value := r.column(index, sqlite3.SQLITE_BLOB); value != 0 {
		return bytes.Clone(r.content(value))
	}
	return nil
}
