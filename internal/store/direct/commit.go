package direct

import (
	"encoding/binary"

	sqlite3 "modernc.org/sqlite/lib"
)

// frameHeaderBytes is the size of what stands before each page in the WAL.
const frameHeaderBytes = 24

// Commit commits the open transaction, and joins its writes to the WAL. It holds back only the frames that do not end
// the transaction. No reader and no recovery uses those until the frame that ends the transaction is written.
//
// The database must be in WAL mode. In any other mode SQLite closes the journal during the commit, while its methods are
// replaced.
func (c *Conn) Commit() (err error) {
	if c.commit == nil {
		if c.commit, err = c.Prepare("COMMIT"); err != nil {
			return err
		}
	}
	afterHeldHeader := false
	mayHold := func(content []byte) bool {
		isPageOfHeldHeader := afterHeldHeader
		afterHeldHeader = len(content) == frameHeaderBytes && !endsTransaction(content)
		return afterHeldHeader || isPageOfHeldHeader && len(content) > frameHeaderBytes
	}
	return c.joinWrites(&c.wal, sqlite3.SQLITE_FCNTL_JOURNAL_POINTER, mayHold, func() error { return c.commit.Exec(nil) })
}

// endsTransaction reports whether a frame's header has the size of the database, as only a transaction's last frame does.
func endsTransaction(header []byte) bool { return binary.BigEndian.Uint32(header[4:]) != 0 }

// CheckpointMode says what a checkpoint does with the WAL once it has copied all of it.
type CheckpointMode int32

// The WAL either keeps its size, and is written again from its start, or is truncated.
const (
	KeepWAL     CheckpointMode = sqlite3.SQLITE_CHECKPOINT_FULL
	TruncateWAL CheckpointMode = sqlite3.SQLITE_CHECKPOINT_TRUNCATE
)

// Checkpoint copies as much of the WAL into the database as other connections allow, and joins the writes. It waits
// for those connections as long as the busy timeout says.
//
// A checkpoint that gets all its locks copies the whole WAL, since these modes keep other writers out. It then truncates
// and syncs the database before it counts the pages as copied. A checkpoint that is refused a lock may do neither, so
// none of its writes is held back.
func (c *Conn) Checkpoint(mode CheckpointMode) error {
	mayHold := func([]byte) bool { return !c.database.lockRefused }
	return c.joinWrites(&c.database, sqlite3.SQLITE_FCNTL_FILE_POINTER, mayHold, func() error {
		code := sqlite3.Xsqlite3_wal_checkpoint_v2(c.tls, c.handle, 0, int32(mode), 0, 0)
		if code != sqlite3.SQLITE_OK && code != sqlite3.SQLITE_BUSY {
			return c.lastError(code)
		}
		return nil
	})
}
