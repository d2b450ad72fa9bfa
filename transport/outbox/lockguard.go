package outbox

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"unsafe"

	"modernc.org/libc"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/coney/coney/internal/store"
)

// Even in WAL mode, a reader can make a writer fail. If the reader looks at the WAL's index while a commit is changing
// the index's header, it suspects damage, and takes the write lock to look again. The app's next write may then meet that
// lock. This is rare for most readers, but the outbox reads exactly when the app commits.
//
// A lockGuard answers "busy" to such a request, so that SQLite reads the header again without the lock. Only if the
// header stays wrong, as it does after a crash, may the reader have the lock and repair the index.

const (
	// The positions of the locks, from SQLite's "WAL-mode File Format".
	writeLock     = 0
	firstReadLock = 3
	// refusalsBeforeRepair makes SQLite look at the header for about 2 ms.
	refusalsBeforeRepair = 14
)

// shmLockFunc is the method xShmLock of an open file. The driver's function pointers are Go's function values.
type shmLockFunc func(tls *libc.TLS, file uintptr, offset, count, flags int32) int32

// lockGuard stands between one connection and its locks on the WAL's index.
type lockGuard struct {
	methods     uintptr // a copy of the file's methods in SQLite's memory, with guardedShmLock in it
	shmLock     shmLockFunc
	hasReadLock bool
	refusals    int
}

// guards maps lockGuard.methods to its *lockGuard.
var guards sync.Map

// guardLocks guards the one connection of a pool. Call release after the pool is closed.
func guardLocks(db *sql.DB) (*lockGuard, error) {
	conn, err := db.Conn(context.Background())
	if err != nil {
		return nil, err
	}
	defer conn.Close() //nolint:errcheck // This only returns it to the pool.
	handle, err := store.Handle(conn)
	if err != nil {
		return nil, err
	}
	tls := libc.NewTLS()
	defer tls.Close()
	const pointerBytes, methodsBytes = unsafe.Sizeof(uintptr(0)), unsafe.Sizeof(sqlite3.Tsqlite3_io_methods{})
	result := tls.Alloc(int(pointerBytes))
	defer tls.Free(int(pointerBytes))
	if sqlite3.Xsqlite3_file_control(tls, handle, 0, sqlite3.SQLITE_FCNTL_FILE_POINTER, result) != sqlite3.SQLITE_OK {
		return nil, errors.New("SQLite does not show its open file")
	}
	file := libc.AtomicLoadPUintptr(result) // its first word points to its methods
	original := libc.AtomicLoadPUintptr(file)
	g := &lockGuard{methods: sqlite3.Xsqlite3_malloc(tls, int32(methodsBytes))}
	if original == 0 || g.methods == 0 {
		return nil, errors.New("SQLite has not opened the file, or is out of memory")
	}
	for at := uintptr(0); at < methodsBytes; at += pointerBytes {
		libc.AtomicStorePUintptr(g.methods+at, libc.AtomicLoadPUintptr(original+at))
	}
	slot := g.methods + unsafe.Offsetof(sqlite3.Tsqlite3_io_methods{}.FxShmLock)
	unguarded, guarded := libc.AtomicLoadPUintptr(slot), shmLockFunc(guardedShmLock)
	g.shmLock = *(*shmLockFunc)(unsafe.Pointer(&unguarded))
	guards.Store(g.methods, g)
	libc.AtomicStorePUintptr(slot, *(*uintptr)(unsafe.Pointer(&guarded)))
	libc.AtomicStorePUintptr(file, g.methods)
	return g, nil
}

func guardedShmLock(tls *libc.TLS, file uintptr, offset, count, flags int32) int32 {
	found, _ := guards.Load(libc.AtomicLoadPUintptr(file))
	g := found.(*lockGuard)
	// A connection that means to write has a read lock already.
	isReaderSuspicious := offset == writeLock && flags == sqlite3.SQLITE_SHM_LOCK|sqlite3.SQLITE_SHM_EXCLUSIVE && !g.hasReadLock
	if isReaderSuspicious && g.refusals < refusalsBeforeRepair {
		g.refusals++
		return sqlite3.SQLITE_BUSY
	}
	result := g.shmLock(tls, file, offset, count, flags)
	if offset >= firstReadLock && flags&sqlite3.SQLITE_SHM_SHARED != 0 && result == sqlite3.SQLITE_OK {
		g.hasReadLock, g.refusals = flags&sqlite3.SQLITE_SHM_LOCK != 0, 0
	}
	return result
}

func (g *lockGuard) release() {
	guards.Delete(g.methods)
	tls := libc.NewTLS()
	defer tls.Close()
	sqlite3.Xsqlite3_free(tls, g.methods)
}
