// Package direct runs prepared statements through SQLite's own functions, on a connection that the driver has opened.
//
// The store uses it for every write and for the reads of messages. The driver allocates for each argument and each
// column, which for small rows costs as much as SQLite's own work. Commits and checkpoints also run here, so that their
// writes to the disk can be joined.
//
//   - A Conn and its statements are for one goroutine, which must not use the driver's connection at the same time.
//   - SQLite is never given a pointer into Go's memory, and the caller never keeps a pointer into SQLite's.
package direct

import (
	"fmt"
	"unsafe"

	"modernc.org/libc"
	sqlite3 "modernc.org/sqlite/lib"
)

const pointerBytes = int(unsafe.Sizeof(uintptr(0)))

// keptBytes is the largest buffer for arguments that a Conn keeps between statements.
const keptBytes = 1 << 20

// Conn is an open connection.
type Conn struct {
	tls           *libc.TLS
	handle        uintptr
	statements    []*Statement
	arguments     buffer // the texts and blobs of the statement that is running
	commit        *Statement
	wal, database joiner
}

// New returns the connection that has this sqlite3 pointer. Close it before the driver closes the connection.
func New(handle uintptr) *Conn { return &Conn{tls: libc.NewTLS(), handle: handle} }

// Close frees the statements. It leaves the connection open.
func (c *Conn) Close() {
	for _, s := range c.statements {
		sqlite3.Xsqlite3_finalize(c.tls, s.handle) // its result repeats that of the statement's last run
	}
	c.statements = nil
	c.arguments.free(c.tls)
	c.wal.free(c.tls)
	c.database.free(c.tls)
	c.tls.Close()
}

// Error is a failure that SQLite has reported.
type Error struct {
	code int
	text string
}

func (e *Error) Error() string { return e.text }

// Code returns SQLite's extended result code, as the driver's errors do.
func (e *Error) Code() int { return e.code }

var errNoMemory = &Error{sqlite3.SQLITE_NOMEM, "out of memory"}

// lastError describes the result of the connection's last call, in the driver's words.
func (c *Conn) lastError(code int32) error {
	text := libc.GoString(sqlite3.Xsqlite3_errstr(c.tls, code))
	if detail := libc.GoString(sqlite3.Xsqlite3_errmsg(c.tls, c.handle)); detail != text {
		text += ": " + detail
	}
	return &Error{int(code), fmt.Sprintf("%s (%d)", text, code)}
}

// buffer is memory that SQLite may be given.
type buffer struct {
	start uintptr
	size  int
}

// reserve makes the buffer at least this large, and reports whether there was memory. It does not keep the contents.
func (b *buffer) reserve(tls *libc.TLS, size int) bool {
	if b.start == 0 || size > b.size {
		b.free(tls)
		b.size = max(size+size/4, 1<<10)
		b.start = sqlite3.Xsqlite3_malloc64(tls, uint64(b.size))
	}
	return b.start != 0
}

func (b *buffer) bytes() []byte { return libc.GoBytes(b.start, b.size) }

func (b *buffer) free(tls *libc.TLS) {
	sqlite3.Xsqlite3_free(tls, b.start)
	*b = buffer{}
}
