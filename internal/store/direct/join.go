package direct

import (
	"unsafe"

	"modernc.org/libc"
	sqlite3 "modernc.org/sqlite/lib"
)

// SQLite makes a system call for each page that it writes, and in the WAL another for the page's header. On Linux,
// writing and syncing many pages is about four times as fast when they are joined into a few large writes.
//
// So for the length of a commit or a checkpoint, a joiner replaces some methods of SQLite's open file. It holds back the
// writes that its rule allows, and passes them on before any other write, read, sync or truncation. So the file gets
// the same bytes in the same order. Each rule must make sure that SQLite learns of a failed write before it lets any
// other connection rely on that write.

// joinedBytes is the most that SQLite's Unix file accepts in one write.
const joinedBytes = 1<<17 - 1

// The types of the methods in sqlite3_io_methods.
type (
	transferFunc func(tls *libc.TLS, file, bytes uintptr, size int32, offset int64) int32
	syncFunc     func(tls *libc.TLS, file uintptr, flags int32) int32
	truncateFunc func(tls *libc.TLS, file uintptr, size int64) int32
	shmLockFunc  func(tls *libc.TLS, file uintptr, offset, count, flags int32) int32
)

// fileMethods are the methods that a joiner replaces.
type fileMethods struct {
	read, write transferFunc
	sync        syncFunc
	truncate    truncateFunc
	shmLock     shmLockFunc
}

type joiner struct {
	// table is a copy of the methods at source, with the replacements in it. The garbage collector does not look there,
	// so replacements keeps the functions alive.
	table                  buffer
	source                 uintptr
	original, replacements fileMethods

	mayHold     func(content []byte) bool // the rule
	lockRefused bool                      // SQLite has been refused a lock in the -shm

	held      buffer
	heldBytes int
	heldAt    int64 // the offset in the file
}

// joinWrites runs work, and meanwhile joins the writes to one of the connection's files. which is the file control that
// returns that file.
func (c *Conn) joinWrites(j *joiner, which int32, mayHold func([]byte) bool, work func() error) error {
	file := c.openFile(which)
	if file == 0 || !j.prepare(c.tls, libc.AtomicLoadPUintptr(file)) {
		return work()
	}
	j.mayHold, j.lockRefused, j.heldBytes = mayHold, false, 0 // failed work may have left bytes, which must never be written
	libc.AtomicStorePUintptr(file, j.table.start)             // a file's first word points to its methods
	defer libc.AtomicStorePUintptr(file, j.source)
	err := work()
	if err == nil && j.heldBytes > 0 {
		return &Error{sqlite3.SQLITE_IOERR, "SQLite has finished with pages that were not yet written"}
	}
	return err
}

func (c *Conn) openFile(which int32) uintptr {
	result := c.tls.Alloc(pointerBytes)
	defer c.tls.Free(pointerBytes)
	if sqlite3.Xsqlite3_file_control(c.tls, c.handle, 0, which, result) != sqlite3.SQLITE_OK {
		return 0
	}
	return libc.AtomicLoadPUintptr(result)
}

// prepare makes the table that replaces a file's methods, and reports whether it could.
func (j *joiner) prepare(tls *libc.TLS, methods uintptr) bool {
	var layout sqlite3.Tsqlite3_io_methods
	const tableBytes = int(unsafe.Sizeof(layout))
	if methods == 0 || !j.table.reserve(tls, tableBytes) || !j.held.reserve(tls, joinedBytes) {
		return false
	}
	if methods != j.source {
		j.source, j.replacements = methods, fileMethods{j.read, j.write, j.sync, j.truncate, j.shmLock}
		copy(j.table.bytes(), libc.GoBytes(methods, tableBytes))
		j.original = fileMethods{
			read:     replace(j.table.start+unsafe.Offsetof(layout.FxRead), j.replacements.read),
			write:    replace(j.table.start+unsafe.Offsetof(layout.FxWrite), j.replacements.write),
			sync:     replace(j.table.start+unsafe.Offsetof(layout.FxSync), j.replacements.sync),
			truncate: replace(j.table.start+unsafe.Offsetof(layout.FxTruncate), j.replacements.truncate),
			shmLock:  replace(j.table.start+unsafe.Offsetof(layout.FxShmLock), j.replacements.shmLock),
		}
	}
	return true
}

// replace stores a function in a slot of a table of methods, and returns the function that was there. It leaves an empty
// slot empty. In SQLite's translation to Go, a pointer to a function is a Go function value.
func replace[F transferFunc | syncFunc | truncateFunc | shmLockFunc](slot uintptr, replacement F) F {
	original := libc.AtomicLoadPUintptr(slot)
	if original != 0 {
		libc.AtomicStorePUintptr(slot, *(*uintptr)(unsafe.Pointer(&replacement)))
	}
	return *(*F)(unsafe.Pointer(&original))
}

func (j *joiner) write(tls *libc.TLS, file, start uintptr, size int32, offset int64) int32 {
	content := libc.GoBytes(start, int(size))
	mayHold := j.mayHold(content) && size <= joinedBytes
	if follows := offset == j.heldAt+int64(j.heldBytes) && j.heldBytes+len(content) <= joinedBytes; !follows {
		if code := j.flush(tls, file); code != sqlite3.SQLITE_OK {
			return code
		}
		j.heldAt = offset
	}
	if !mayHold && j.heldBytes == 0 {
		return j.original.write(tls, file, start, size, offset)
	}
	j.heldBytes += copy(j.held.bytes()[j.heldBytes:], content)
	if mayHold {
		return sqlite3.SQLITE_OK
	}
	return j.flush(tls, file)
}

func (j *joiner) flush(tls *libc.TLS, file uintptr) int32 {
	size := j.heldBytes
	if size == 0 {
		return sqlite3.SQLITE_OK
	}
	j.heldBytes = 0
	return j.original.write(tls, file, j.held.start, int32(size), j.heldAt)
}

func (j *joiner) read(tls *libc.TLS, file, start uintptr, size int32, offset int64) int32 {
	if code := j.flush(tls, file); code != sqlite3.SQLITE_OK {
		return code
	}
	return j.original.read(tls, file, start, size, offset)
}

func (j *joiner) sync(tls *libc.TLS, file uintptr, flags int32) int32 {
	if code := j.flush(tls, file); code != sqlite3.SQLITE_OK {
		return code
	}
	return j.original.sync(tls, file, flags)
}

func (j *joiner) truncate(tls *libc.TLS, file uintptr, size int64) int32 {
	if code := j.flush(tls, file); code != sqlite3.SQLITE_OK {
		return code
	}
	return j.original.truncate(tls, file, size)
}

func (j *joiner) shmLock(tls *libc.TLS, file uintptr, offset, count, flags int32) int32 {
	code := j.original.shmLock(tls, file, offset, count, flags)
	j.lockRefused = j.lockRefused || code != sqlite3.SQLITE_OK
	return code
}

func (j *joiner) free(tls *libc.TLS) {
	j.table.free(tls)
	j.held.free(tls)
}
