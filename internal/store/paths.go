package store

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/coney/coney/internal/format"
)

// SQLite goes on writing to files that have been deleted, moved or replaced, and the next start would find none of
// those writes. So the paths are checked after each commit, before any client is told of the commit.

// pathCheckInterval is how often batches that commit nothing check the paths.
const pathCheckInterval = 100 * time.Millisecond

// fileID tells a file from every other that exists at the same time.
type fileID struct{ device, inode uint64 }

// fileState describes the file at a path. It is zero if there is none.
type fileState struct {
	fileID
	size     int64
	sparse   bool
	modified int64 // only if it was asked for
}

// openedFiles identifies the files that a connection has open, to compare them with the files at their paths.
type openedFiles struct {
	// known is false if the paths are not checked: on Windows, on a VFS and for a connection that only reads.
	known        bool
	db, wal, shm fileID
	// dbFile and walFile are SQLite's own descriptors. If we opened others, closing them would drop SQLite's locks.
	dbFile, walFile descriptor
	// hasBroker is false for a Replica. A replica's file takes on the identity of the leader's file, so its identity is
	// not checked.
	hasBroker bool
	// borrowed says that a Replica has the file open too. If the file is lost, that Replica calls rescue.
	borrowed bool

	metaPage int64
	// lastDB is the state of the database when isOverwritten last looked at its contents.
	lastDB fileState
	// walHeader and identity are what the database held after the last checkpoint. Until the first checkpoint, both may
	// be only in the WAL.
	walHeader bool
	identity  []byte
	checkedAt time.Time
	// lost says what has happened to the files and what was saved. Nothing is written once it is set.
	lost error
}

// pathProblem is what has happened to one of the files.
type pathProblem uint8

const (
	noProblem pathProblem = iota
	databaseGone
	databaseOverwritten
	walGone
	walEmptied
	shmGone
)

// noteOpenedFiles remembers the files of a connection that has just been set up.
func (f *file) noteOpenedFiles() error {
	p := &f.opened
	p.dbFile, p.walFile, p.known = descriptorsOf(f.handle)
	if !p.known {
		return nil
	}
	db, dbErr := statFile(f.path, false)
	wal, walErr := statFile(f.path+"-wal", false)
	shm, shmErr := statFile(f.path+"-shm", false)
	err := errors.Join(dbErr, walErr, shmErr,
		f.conn.GetContext(context.Background(), &p.metaPage, `SELECT rootpage FROM sqlite_schema WHERE name = 'meta'`))
	p.db, p.wal, p.shm, p.known = db.fileID, wal.fileID, shm.fileID, err == nil
	f.noteContents()
	return err
}

// noteBroker notes that a broker uses the connection. borrowed is true on a cluster's leader, where a Replica has the
// file open too.
func (f *file) noteBroker(borrowed bool) {
	f.opened.hasBroker, f.opened.borrowed = true, borrowed
	f.noteContents()
}

// noteContents remembers enough of the database's contents to notice when another file is copied over it.
func (f *file) noteContents() {
	p := &f.opened
	if !p.known {
		return
	}
	var identity []byte
	p.walHeader, p.identity = p.hasWALHeader(), nil
	if p.hasBroker && f.get(selectIdentity, &identity) == nil && p.metaPageHolds(identity) {
		p.identity = identity
	}
}

var selectIdentity = &Statement{name: "identity", sql: `SELECT identity FROM meta`}

// hasWALHeader reports whether the database's header says WAL mode. A snapshot's header does not.
func (p *openedFiles) hasWALHeader() bool {
	const versionsAt, walVersions = 18, "\x02\x02"
	versions, err := p.dbFile.read(versionsAt, len(walVersions))
	return err != nil || string(versions) == walVersions
}

func (p *openedFiles) metaPageHolds(identity []byte) bool {
	page, err := p.dbFile.read((p.metaPage-1)*format.PageSize, format.PageSize)
	return err != nil || bytes.Contains(page, identity)
}

// isOverwritten reports whether another file has been copied over the database. A changed time or size does not prove
// that, since any connection may checkpoint.
func (p *openedFiles) isOverwritten() bool {
	return p.walHeader && !p.hasWALHeader() || p.identity != nil && !p.metaPageHolds(p.identity)
}

// isEmptied reports whether the WAL was truncated before the last commit. That commit has then left a hole at the WAL's
// start.
func (p *openedFiles) isEmptied(wal fileState) bool {
	if !wal.sparse {
		return false
	}
	magic, err := p.walFile.read(0, 4)
	return err == nil && string(magic) == "\x00\x00\x00\x00"
}

// isGone reports whether a path no longer leads to the file with this id. If the path cannot be checked, for example
// after its folder's permissions have changed, the file is assumed to be there.
func isGone(id fileID, found fileState, err error) bool {
	return errors.Is(err, fs.ErrNotExist) || err == nil && found.fileID != id
}

func (f *file) findProblem() pathProblem {
	p := &f.opened
	p.checkedAt = time.Now()
	db, err := statFile(f.path, true)
	if isGone(p.db, db, err) {
		return databaseGone
	}
	if db != p.lastDB && p.isOverwritten() {
		return databaseOverwritten
	}
	p.lastDB = db
	wal, err := statFile(f.path+"-wal", false)
	if isGone(p.wal, wal, err) {
		return walGone
	}
	if p.isEmptied(wal) {
		return walEmptied
	}
	if shm, err := statFile(f.path+"-shm", false); isGone(p.shm, shm, err) {
		return shmGone
	}
	return noProblem
}

// checkPaths fails, now and from then on, if the files are no longer at their paths. It first saves what it can.
func (f *file) checkPaths() error {
	if p := &f.opened; p.known && p.lost == nil {
		if found := f.findProblem(); found != noProblem {
			p.lost = f.rescue(found)
		}
	}
	return f.opened.lost
}

// pathsSeemRight is a cheaper checkPaths, for batches that commit nothing. It looks only once in pathCheckInterval.
func (f *file) pathsSeemRight() bool {
	p := &f.opened
	if !p.known || time.Since(p.checkedAt) < pathCheckInterval {
		return true
	}
	if f.findProblem() == noProblem {
		return true
	}
	p.checkedAt = time.Time{} // so that the next call checks again
	return false
}

// CheckPaths asks the loop to check soon that the file and its side files are still at their paths. Only an idle store
// needs this, since a busy one checks by itself. CheckPaths does not block.
func (s *Store) CheckPaths() {
	_ = s.Submit(pathCheck{}) // a store that is closing checks anyway
}

type pathCheck struct{}

func (pathCheck) Run(tx *Tx) {
	tx.file.opened.checkedAt = time.Time{}
	tx.AllowLateSync()
	if tx.replicator != nil {
		tx.Fail(tx.file.checkPaths()) // a leader's batch that writes nothing does not reach the file
	}
}

func (pathCheck) Done(error) {}
