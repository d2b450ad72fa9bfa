package store

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/coney/coney/internal/format"
)

// A connection goes on writing to files that have been deleted, moved or replaced, and the next start
// would find none of it. So each commit is followed by a look at the paths, before anyone is told of it.

// placeInterval is how often the paths are looked at while nothing is committed.
const placeInterval = 100 * time.Millisecond

// fileID tells a file from every other that exists at the same time.
type fileID struct{ device, inode uint64 }

// fileState is what is at a path. It is zero if nothing is.
type fileState struct {
	fileID
	size     int64
	sparse   bool
	modified int64 // only if it was asked for
}

// place is where a connection's files were when it opened them.
type place struct {
	// known is false where nothing can or need be checked: on Windows, on a VFS and for a reader.
	known        bool
	db, wal, shm fileID
	// dbFile and walFile are SQLite's own descriptors. Closing one of our own would drop SQLite's locks.
	dbFile, walFile descriptor
	// hasBroker is false for a Replica, whose file takes on the identity of its leader's.
	hasBroker bool
	// borrowed says that a Replica has the file open too, and will save what it can.
	borrowed bool

	metaPage int64
	// lastDB is the database when its contents were last compared with what the last checkpoint left.
	lastDB fileState
	// walHeader and identity are what that was. Until a first checkpoint, both may be only in the WAL.
	walHeader bool
	identity  []byte
	checkedAt time.Time
	// lost says what has happened to the files and what was saved. Nothing is written once it is set.
	lost error
}

// mishap is what has happened to one of the files.
type mishap uint8

const (
	noMishap mishap = iota
	databaseGone
	databaseOverwritten
	walGone
	walEmptied
	shmGone
)

// notePlace remembers the files of a connection that has just been set up.
func (f *file) notePlace() error {
	p := &f.place
	if p.dbFile, p.walFile, p.known = descriptorsOf(f.handle); !p.known {
		return nil
	}
	db, dbErr := lookAt(f.path, false)
	wal, walErr := lookAt(f.path+"-wal", false)
	shm, shmErr := lookAt(f.path+"-shm", false)
	err := errors.Join(dbErr, walErr, shmErr,
		f.conn.GetContext(context.Background(), &p.metaPage, `SELECT rootpage FROM sqlite_schema WHERE name = 'meta'`))
	p.db, p.wal, p.shm, p.known = db.fileID, wal.fileID, shm.fileID, err == nil
	f.noteContents()
	return err
}

// noteBroker says that the connection is a broker's, which on a leader has borrowed the file from a Replica.
func (f *file) noteBroker(borrowed bool) {
	f.place.hasBroker, f.place.borrowed = true, borrowed
	f.noteContents()
}

// noteContents remembers what tells the database from a file that is copied over it.
func (f *file) noteContents() {
	p := &f.place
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

// hasWALHeader reports whether the header says that the database is in WAL mode, as a snapshot's does not.
func (p *place) hasWALHeader() bool {
	const versionsAt, walVersions = 18, "\x02\x02"
	versions, err := p.dbFile.read(versionsAt, len(walVersions))
	return err != nil || string(versions) == walVersions
}

func (p *place) metaPageHolds(identity []byte) bool {
	page, err := p.dbFile.read((p.metaPage-1)*format.PageSize, format.PageSize)
	return err != nil || bytes.Contains(page, identity)
}

// isOverwritten reports whether the database's contents are no longer ours. That they have changed
// proves nothing, since any connection may checkpoint.
func (p *place) isOverwritten() bool {
	return p.walHeader && !p.hasWALHeader() || p.identity != nil && !p.metaPageHolds(p.identity)
}

// isEmptied reports whether the WAL was cut to nothing before the last commit, which has then left a hole.
func (p *place) isEmptied(wal fileState) bool {
	if !wal.sparse {
		return false
	}
	magic, err := p.walFile.read(0, 4)
	return err == nil && string(magic) == "\x00\x00\x00\x00"
}

// isGone reports whether a path no longer leads to a file. One that cannot be looked at, as after a
// change of its folder's mode, is taken to be there.
func isGone(id fileID, found fileState, err error) bool {
	return errors.Is(err, fs.ErrNotExist) || err == nil && found.fileID != id
}

func (f *file) findMishap() mishap {
	p := &f.place
	p.checkedAt = time.Now()
	db, err := lookAt(f.path, true)
	if isGone(p.db, db, err) {
		return databaseGone
	}
	if db != p.lastDB && p.isOverwritten() {
		return databaseOverwritten
	}
	p.lastDB = db
	wal, err := lookAt(f.path+"-wal", false)
	if isGone(p.wal, wal, err) {
		return walGone
	}
	if p.isEmptied(wal) {
		return walEmptied
	}
	if shm, err := lookAt(f.path+"-shm", false); isGone(p.shm, shm, err) {
		return shmGone
	}
	return noMishap
}

// checkPlace fails for good once the files are not where they were, and first saves what it can.
func (f *file) checkPlace() error {
	if p := &f.place; p.known && p.lost == nil {
		if found := f.findMishap(); found != noMishap {
			p.lost = f.rescue(found)
		}
	}
	return f.place.lost
}

// seemsInPlace is for a batch that commits nothing, and is cheap enough for each of those.
func (f *file) seemsInPlace() bool {
	p := &f.place
	if !p.known || time.Since(p.checkedAt) < placeInterval {
		return true
	}
	if f.findMishap() == noMishap {
		return true
	}
	p.checkedAt = time.Time{} // so that the next answer is the same
	return false
}

// CheckPaths has the loop make sure, soon, that the file and its side files are still at their paths.
// A store notices by itself when it has work, so this is for one that is idle. It does not block.
func (s *Store) CheckPaths() {
	_ = s.Submit(placeCheck{}) // a store that is closing checks anyway
}

type placeCheck struct{}

func (placeCheck) Run(tx *Tx) {
	tx.file.place.checkedAt = time.Time{}
	if tx.AllowLateSync(); tx.replicator != nil {
		tx.Fail(tx.file.checkPlace()) // a leader's batch that writes nothing does not reach the file
	}
}

func (placeCheck) Done(error) {}
