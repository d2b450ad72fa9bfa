package direct

import (
	"encoding/binary"
	"unsafe"

	"modernc.org/libc"
	sqlite3 "modernc.org/sqlite/lib"
)

// SQLite writes each page to the WAL with two system calls: one for the frame's header, and one for the page. On Linux
// a commit of many pages is about four times as fast when its frames are joined into a few large writes.
//
// So for the length of a COMMIT, a walWriter replaces three methods of the WAL's open file. It holds back only frames
// that do not end a transaction, which no reader and no recovery can use until the frame that ends it is written. It
// writes them before any other write, read or sync. So the file gets the same bytes in the same order, and SQLite
// learns of a failed write before it counts the transaction as committed.
const (
	frameHeaderBytes = 24
	// joinedBytes is the most that SQLite's Unix file accepts in one write.
	joinedBytes = 1<<17 - 1
)

// The types of the methods xRead and xWrite, and xSync, of sqlite3_io_methods.
type (
	transferFunc func(tls *libc.TLS, file, bytes uintptr, size int32, offset int64) int32
	syncFunc     func(tls *libc.TLS, file uintptr, flags int32) int32
)

// walMethods are the methods that a walWriter replaces.
type walMethods struct {
	read, write transferFunc
	sync        syncFunc
}

// Where each of those methods stands in sqlite3_io_methods.
const (
	readSlot     = unsafe.Offsetof(sqlite3.Tsqlite3_io_methods{}.FxRead)
	writeSlot    = unsafe.Offsetof(sqlite3.Tsqlite3_io_methods{}.FxWrite)
	syncSlot     = unsafe.Offsetof(sqlite3.Tsqlite3_io_methods{}.FxSync)
	methodsBytes = int(unsafe.Sizeof(sqlite3.Tsqlite3_io_methods{}))
)

type walWriter struct {
	// table is a copy of the methods at source, with the replacements in it. The garbage collector does not look there,
	// so replacements keeps the functions alive.
	table                  buffer
	source                 uintptr
	original, replacements walMethods

	held       buffer
	heldBytes  int
	heldAt     int64 // the offset in the WAL
	awaitsPage bool  // the last write was a header that is held, so its page may be held too
}

// Commit runs a COMMIT statement, and joins its writes to the WAL.
func (s *Statement) Commit() error {
	c, w := s.conn, &s.conn.wal
	file := c.journalFile()
	if file == 0 || !w.prepare(c.tls, libc.AtomicLoadPUintptr(file)) {
		return s.Exec(nil)
	}
	libc.AtomicStorePUintptr(file, w.table.start) // a file's first word points to its methods
	defer libc.AtomicStorePUintptr(file, w.source)
	w.heldBytes, w.awaitsPage = 0, false // a commit that failed may have left frames, which must never be written
	return s.Exec(nil)
}

// journalFile returns SQLite's open WAL, or 0 if the connection has none.
func (c *Conn) journalFile() uintptr {
	result := c.tls.Alloc(pointerBytes)
	defer c.tls.Free(pointerBytes)
	if sqlite3.Xsqlite3_file_control(c.tls, c.handle, 0, sqlite3.SQLITE_FCNTL_JOURNAL_POINTER, result) != sqlite3.SQLITE_OK {
		return 0
	}
	return libc.AtomicLoadPUintptr(result)
}

// prepare makes the table that replaces a file's methods, and reports whether it could.
func (w *walWriter) prepare(tls *libc.TLS, methods uintptr) bool {
	if methods == 0 || !w.table.reserve(tls, methodsBytes) || !w.held.reserve(tls, joinedBytes) {
		return false
	}
	if methods != w.source {
		w.source, w.replacements = methods, walMethods{w.read, w.write, w.sync}
		copy(w.table.bytes(), libc.GoBytes(methods, methodsBytes))
		w.original = walMethods{
			read:  replace(w.table.start+readSlot, w.replacements.read),
			write: replace(w.table.start+writeSlot, w.replacements.write),
			sync:  replace(w.table.start+syncSlot, w.replacements.sync),
		}
	}
	return true
}

// replace stores a function in a slot of a table of methods, and returns the function that was there. In SQLite's
// translation to Go, a pointer to a function is a Go function value.
func replace[F transferFunc | syncFunc](slot uintptr, replacement F) F {
	original := libc.AtomicLoadPUintptr(slot)
	libc.AtomicStorePUintptr(slot, *(*uintptr)(unsafe.Pointer(&replacement)))
	return *(*F)(unsafe.Pointer(&original))
}

// endsTransaction reports whether a frame's header has the size of the database, as only a transaction's last frame does.
func endsTransaction(header []byte) bool { return binary.BigEndian.Uint32(header[4:]) != 0 }

func (w *walWriter) write(tls *libc.TLS, file, start uintptr, size int32, offset int64) int32 {
	content := libc.GoBytes(start, int(size))
	isHeader := size == frameHeaderBytes
	mayWait := isHeader && !endsTransaction(content) || !isHeader && w.awaitsPage
	w.awaitsPage = isHeader && mayWait

	follows := offset == w.heldAt+int64(w.heldBytes) && w.heldBytes+len(content) <= joinedBytes
	if !follows {
		if code := w.flush(tls, file); code != sqlite3.SQLITE_OK {
			return code
		}
		w.heldAt = offset
	}
	if !mayWait && w.heldBytes == 0 {
		return w.original.write(tls, file, start, size, offset)
	}
	w.heldBytes += copy(w.held.bytes()[w.heldBytes:], content)
	if mayWait {
		return sqlite3.SQLITE_OK
	}
	return w.flush(tls, file)
}

func (w *walWriter) flush(tls *libc.TLS, file uintptr) int32 {
	size := w.heldBytes
	if size == 0 {
		return sqlite3.SQLITE_OK
	}
	w.heldBytes = 0
	return w.original.write(tls, file, w.held.start, int32(size), w.heldAt)
}

func (w *walWriter) read(tls *libc.TLS, file, start uintptr, size int32, offset int64) int32 {
	if code := w.flush(tls, file); code != sqlite3.SQLITE_OK {
		return code
	}
	return w.original.read(tls, file, start, size, offset)
}

func (w *walWriter) sync(tls *libc.TLS, file uintptr, flags int32) int32 {
	if code := w.flush(tls, file); code != sqlite3.SQLITE_OK {
		return code
	}
	return w.original.sync(tls, file, flags)
}

func (w *walWriter) free(tls *libc.TLS) {
	w.table.free(tls)
	w.held.free(tls)
}
