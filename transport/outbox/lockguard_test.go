//go:build unix

package outbox

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"modernc.org/libc"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/coney/coney/internal/test/brokertest"
)

// The test spoils the header of the WAL's index, which is how the header looks to a reader in the middle of a commit.
func TestAReaderTakesTheWriteLockOnlyToRepairTheIndex(t *testing.T) {
	f := &appFile{path: filepath.Join(t.TempDir(), "app.db")}
	brokertest.Must(t, f.connect())
	_, err := f.db.Exec(`PRAGMA journal_mode = WAL; CREATE TABLE photos (name)`)
	brokertest.Must(t, err)
	index, err := os.OpenFile(f.path+"-shm", os.O_RDWR, 0)
	brokertest.Must(t, err)
	defer func() { brokertest.Must(t, errors.Join(f.close(), index.Close())) }()
	const changeCounter = 8
	whole := make([]byte, 1)
	_, err = index.ReadAt(whole, changeCounter)
	brokertest.Must(t, err)

	for _, commitEnds := range []bool{true, false} {
		_, err = index.WriteAt([]byte{whole[0] + 1}, changeCounter)
		brokertest.Must(t, err)
		tookWriteLock, shmLock := false, f.guard.shmLock
		f.guard.shmLock = func(tls *libc.TLS, file uintptr, offset, count, flags int32) int32 {
			tookWriteLock = tookWriteLock || offset == writeLock && flags&sqlite3.SQLITE_SHM_LOCK != 0
			if commitEnds {
				_, _ = index.WriteAt(whole, changeCounter) // if this fails, the lock is taken
			}
			return shmLock(tls, file, offset, count, flags)
		}
		var photos int
		brokertest.Must(t, f.db.QueryRow(`SELECT count(*) FROM photos`).Scan(&photos))
		f.guard.shmLock = shmLock
		if tookWriteLock == commitEnds {
			t.Errorf("the header became whole again: %v; the reader took the write lock: %v", commitEnds, tookWriteLock)
		}
	}
}
