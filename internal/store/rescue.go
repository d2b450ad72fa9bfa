package store

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"modernc.org/libc"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/coney/coney/internal/portable"
)

var problemTexts = map[pathProblem]string{
	databaseGone:        "it was deleted, moved or replaced while it was open",
	databaseOverwritten: "it was overwritten while it was open",
	walGone:             "its -wal was deleted, moved or replaced while it was open",
	walEmptied:          "its -wal was emptied while it was open",
	shmGone:             "its -shm was deleted, moved or replaced while it was open",
}

// rescue saves what the connection can still read. It returns an error that says what has happened and where the
// messages are. It does not change a file that someone else has put at one of the paths.
func (f *file) rescue(found pathProblem) error {
	f.rollback()
	f.keepCloseFromWriting()
	switch {
	case f.opened.borrowed:
		return errors.New(problemTexts[found])
	case found == databaseOverwritten:
		return fmt.Errorf("%s; its earlier contents cannot be saved%s", problemTexts[found], f.setWALAside())
	case found == walEmptied:
		return fmt.Errorf("%s; what was only in the -wal cannot be saved%s", problemTexts[found], f.setWALAside())
	}
	return fmt.Errorf("%s; %s", problemTexts[found], f.save(found))
}

// keepCloseFromWriting stops SQLite from checkpointing as it closes, and from deleting whatever files then have the
// names of its -wal and -shm.
func (f *file) keepCloseFromWriting() {
	tls := libc.NewTLS()
	defer tls.Close()
	args := libc.NewVaList(int32(1), uintptr(0))
	defer libc.Xfree(tls, args)
	sqlite3.Xsqlite3_db_config(tls, f.handle, sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, args)
}

// save puts all commits into a file that will outlast the connection, and returns a sentence that says which file.
func (f *file) save(found pathProblem) (outcome string) {
	checkpointed := f.checkpointAll()
	switch {
	case checkpointed && found == databaseGone && f.opened.dbFile.hasName():
		outcome = "all that was confirmed is in the file, under its new name" + f.opened.dbFile.describeName()
	case checkpointed && found != databaseGone && !f.hasForeignWAL():
		outcome = "all that was confirmed is in the file"
	default:
		outcome = f.saveCopy()
	}
	switch {
	case checkpointed:
		f.removeSideFiles()
	case found == databaseGone:
		outcome += f.setWALAside()
	}
	return outcome
}

// checkpointAll tries to copy the whole WAL into the database, and reports whether it did. It waits a moment for
// readers.
func (f *file) checkpointAll() bool {
	var busy, frames, copied int64
	err := f.conn.QueryRowContext(context.Background(), "PRAGMA wal_checkpoint(TRUNCATE)").Scan(&busy, &frames, &copied)
	return err == nil && frames >= 0 && frames == copied
}

// hasForeignWAL reports whether the next start would apply another file's WAL to the database.
func (f *file) hasForeignWAL() bool {
	wal, err := statFile(f.path+"-wal", false)
	return err == nil && wal.fileID != f.opened.wal && wal.size > 0
}

func isAt(path string, id fileID) bool {
	found, err := statFile(path, false)
	return err == nil && found.fileID == id
}

// removeSideFiles removes the -wal and the -shm, each only if it is still this connection's.
func (f *file) removeSideFiles() {
	for suffix, id := range map[string]fileID{"-wal": f.opened.wal, "-shm": f.opened.shm} {
		if isAt(f.path+suffix, id) {
			_ = os.Remove(f.path + suffix) // an empty -wal and a stale -shm do no harm
		}
	}
}

// setWALAside renames our WAL, which would corrupt the different database that is at the path now. It returns a remark
// for the operator.
func (f *file) setWALAside() (remark string) {
	wal, aside := f.path+"-wal", f.path+".orphaned-wal-"+timeInName()
	if isAt(wal, f.opened.wal) && sizeOf(wal) > 0 {
		if err := portable.Rename(wal, aside); err != nil {
			return fmt.Sprintf("; move %s away before the next start, since it does not fit the file", wal)
		}
		remark = "; the -wal is now " + aside
	}
	f.removeSideFiles()
	return remark
}

func timeInName() string { return time.Now().UTC().Format("20060102T150405Z") }

// saveCopy writes a copy of the database, as the connection sees it, into the file's folder or else the temporary
// folder. It returns a sentence that says where.
func (f *file) saveCopy() string {
	var failures []string
	for _, folder := range []string{filepath.Dir(f.path), os.TempDir()} {
		name, err := f.copyInto(folder)
		if err == nil {
			return "all that was confirmed has been saved as " + name + ": to go on with it, give it the file's name, where no -wal lies"
		}
		failures = append(failures, err.Error())
	}
	return "no copy could be saved: " + strings.Join(failures, "; ")
}

// copyInto makes a copy that appears whole and synced, or not at all.
func (f *file) copyInto(folder string) (name string, err error) {
	const unfinished = ".partial"
	partial, err := os.CreateTemp(folder, filepath.Base(f.path)+".rescued-"+timeInName()+"-*"+unfinished)
	if err != nil {
		return "", err
	}
	defer os.Remove(partial.Name()) //nolint:errcheck // It is gone if it was renamed.
	err = f.copyPages(context.Background(), func(c pageCopier) (*sqlite.Backup, error) {
		return c.NewBackup(URI(partial.Name(), "_pragma=journal_mode(OFF)&_pragma=synchronous(OFF)"))
	})
	if err == nil {
		err = partial.Sync()
	}
	name = strings.TrimSuffix(partial.Name(), unfinished)
	if err := errors.Join(err, partial.Close()); err != nil {
		return "", Describe(name, err)
	}
	if err := portable.Rename(partial.Name(), name); err != nil {
		return "", err
	}
	_ = portable.SyncFolder(folder) // not every file system can sync a folder
	return name, nil
}
