package snapshot

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/portable"
	"github.com/coney/coney/message"
)

// Target is the file that a snapshot or a recovered copy becomes.
type Target struct {
	Path string
	// Replace lets the snapshot take the place of a file that is not in use.
	Replace bool
}

func (t Target) errExists() error {
	return fault.New(message.ErrConflict, "%s exists already: choose another name, or replace it with --force", t.Path)
}

// Check says why a snapshot of the file called source cannot go to the target. source is empty for a remote file.
func (t Target) Check(source string) error {
	if info, err := os.Stat(t.Path); err == nil {
		switch from, err := os.Stat(source); {
		case err == nil && os.SameFile(info, from):
			return fault.New(message.ErrConflict, "%s is the file that the snapshot is taken of", t.Path)
		case !info.Mode().IsRegular():
			return fault.New(message.ErrConflict, "%s is a folder or a device", t.Path)
		case !t.Replace:
			return t.errExists()
		}
	}
	// SQLite would apply these files to the snapshot, and damage it.
	for _, side := range []string{"-wal", "-journal"} {
		if _, err := os.Lstat(t.Path + side); err == nil {
			return fault.New(message.ErrLocked, "%s exists, so a broker has that file or has crashed: choose another name", t.Path+side)
		}
	}
	return nil
}

// Create has write fill a new file beside the target, and then gives that file the target's name.
func (t Target) Create(write func(partial *os.File) error) error {
	folder, err := filepath.Abs(filepath.Dir(t.Path))
	if err != nil {
		return err
	}
	partial, err := os.CreateTemp(folder, ".coney-snapshot-*.partial")
	if err != nil {
		return t.Explain(err)
	}
	defer os.Remove(partial.Name()) //nolint:errcheck // It is gone if it was renamed.
	if err := write(partial); err != nil {
		if failed, ok := errors.AsType[*fs.PathError](err); ok && failed.Path == partial.Name() {
			err = t.Explain(err)
		}
		return errors.Join(err, partial.Close())
	}
	return t.Adopt(partial)
}

// Explain names the target in an error about a partial file.
func (t Target) Explain(err error) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("cannot write %s: %w", t.Path, failed.Err)
	}
	return err
}

// Adopt syncs and closes a finished file in the target's folder, and gives it the target's name. Unless Replace is true,
// it does not overwrite a file that has appeared meanwhile.
func (t Target) Adopt(finished *os.File) error {
	if err := errors.Join(finished.Sync(), finished.Close()); err != nil {
		return t.Explain(err)
	}
	rename := portable.RenameToNew
	if t.Replace {
		rename = portable.Rename
	}
	if err := rename(finished.Name(), t.Path); errors.Is(err, fs.ErrExist) {
		return t.errExists()
	} else if err != nil {
		return err
	}
	_ = portable.SyncFolder(filepath.Dir(t.Path)) // not every file system can sync a folder
	return nil
}
