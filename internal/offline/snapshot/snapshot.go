// Package snapshot writes snapshots: compact, self-contained copies of a file as it was at one moment.
//
//   - A snapshot is built row by row in a new file, so what it leaves out is in none of its pages.
//   - It appears under its name whole and synced, or not at all.
//   - It is frozen, and belongs to no cluster.
package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/portable"
	"github.com/coney/coney/message"
)

// Options choose what a snapshot holds. The zero value is everything but credentials.
type Options struct {
	// Only lists the destinations to keep, or is nil for all.
	Only []reader.Destination
	// Span keeps only the messages, apart from the items of lists, that were first stored within it.
	Span        reader.Span
	Credentials bool
	// Replace lets the snapshot take the place of a file that is not in use.
	Replace bool
}

// Write writes a snapshot of source at path.
func Write(ctx context.Context, source *reader.File, path string, options Options) (err error) {
	if err := checkTarget(source, path, options.Replace); err != nil {
		return err
	}
	folder, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return err
	}
	partial, err := os.CreateTemp(folder, ".coney-snapshot-*.partial")
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("cannot write %s: %w", path, failed.Err)
	} else if err != nil {
		return err
	}
	defer os.Remove(partial.Name()) //nolint:errcheck // It is gone if it was renamed.
	err = source.Read(ctx, func(*reader.Conn) error {
		if err := partial.Truncate(0); err != nil {
			return err
		}
		return build(ctx, source, partial.Name(), path, options)
	})
	if err == nil {
		err = partial.Sync()
	}
	if err := errors.Join(err, partial.Close()); err != nil {
		return err
	}
	if err := publish(partial.Name(), path, options.Replace); err != nil {
		return err
	}
	return portable.SyncFolder(folder)
}

func errExists(path string) error {
	return fault.New(message.ErrConflict, "%s exists already: choose another name, or replace it with --force", path)
}

func checkTarget(source *reader.File, path string, replace bool) error {
	if info, err := os.Stat(path); err == nil {
		switch from, err := os.Stat(source.Name()); {
		case err == nil && os.SameFile(info, from):
			return fault.New(message.ErrConflict, "%s is the file that the snapshot is taken of", path)
		case !info.Mode().IsRegular():
			return fault.New(message.ErrConflict, "%s is a folder or a device", path)
		case !replace:
			return errExists(path)
		}
	}
	// SQLite would apply these files to the snapshot, and damage it.
	for _, side := range []string{"-wal", "-journal"} {
		if _, err := os.Lstat(path + side); err == nil {
			return fault.New(message.ErrLocked, "%s exists, so a broker has that file or has crashed: choose another name", path+side)
		}
	}
	return nil
}

// publish gives a finished file its name. Unless replace is true, it does not overwrite a file that has appeared meanwhile.
func publish(partial, path string, replace bool) error {
	if replace {
		return portable.Rename(partial, path)
	}
	err := portable.RenameToNew(partial, path)
	if errors.Is(err, fs.ErrExist) {
		return errExists(path)
	}
	return err
}
