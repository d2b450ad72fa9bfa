// Package overlay lets SQLite write to a database without changing its file. The pages that SQLite writes go to
// memory or a temporary folder, and all other pages are read from the file and its -wal.
//
//   - The file and its -wal are only read, and nothing is made beside them.
//   - If either changes, later reads fail. A reader never gets a mix of old and new pages.
//   - An overlay takes no locks, so only one connection may write to it, and only one may use it at a time.
//
// Closing an overlay closes a descriptor of the file, which drops this process's POSIX locks on the file. So close it
// before this process opens the file in any other way.
package overlay

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"modernc.org/sqlite/vfs"

	"github.com/coney/coney/internal/portable"
)

// Overlay is a SQLite VFS that holds one database, whatever path SQLite asks for.
type Overlay struct {
	// VFS is the name that selects the overlay in a URI.
	VFS string

	scratch    string // empty until it is needed
	registered *vfs.FS
	files      map[string]*layered // by the suffix after the database's name, such as -wal
	all        []*layered          // those of files, and the deleted ones
}

// New returns an overlay whose database starts as the file at path.
func New(path string) (*Overlay, error) {
	o := &Overlay{files: map[string]*layered{}}
	_, err := o.add("", path)
	if wal, missing := os.Stat(path + "-wal"); err == nil && missing == nil && wal.Size() > 0 {
		_, err = o.add("-wal", path+"-wal")
	}
	if err == nil {
		o.VFS, o.registered, err = vfs.Register(fileSystem{o})
	}
	if err != nil {
		return nil, errors.Join(err, o.Close())
	}
	return o, nil
}

// StandIn returns a path in the temporary folder, for a broker to lock in place of the file.
func (o *Overlay) StandIn() (string, error) {
	err := o.makeScratch()
	return filepath.Join(o.scratch, "stand-in.db"), err
}

func (o *Overlay) makeScratch() (err error) {
	if o.scratch == "" {
		o.scratch, err = os.MkdirTemp("", "coney-overlay-")
	}
	return err
}

func (o *Overlay) createTemporary() (*os.File, error) {
	if err := o.makeScratch(); err != nil {
		return nil, err
	}
	return os.CreateTemp(o.scratch, "changes")
}

// FileChanged reports whether the file or its -wal has changed since New.
func (o *Overlay) FileChanged() bool { return slices.ContainsFunc(o.all, (*layered).changed) }

// Explain returns the cause of an error from SQLite, if that is a failure to write to the temporary folder. SQLite reports
// only an I/O error. Any other error, or nil, is returned as it is.
func (o *Overlay) Explain(err error) error {
	for _, f := range o.all {
		if err != nil && f.changes.failure != nil {
			return fmt.Errorf("reading the file needs room in the temporary folder: %w", f.changes.failure)
		}
	}
	return err
}

// Close drops all that was written. Close the connections first.
func (o *Overlay) Close() (err error) {
	if o.registered != nil {
		err = o.registered.Close()
	}
	for _, f := range o.all {
		for _, file := range []*os.File{f.base, f.changes.file} {
			if file != nil {
				err = errors.Join(err, file.Close())
			}
		}
	}
	if o.scratch != "" {
		err = errors.Join(err, portable.RemoveAll(o.scratch))
	}
	return err
}

// add makes a file that starts as a copy of the file at path. If path is "", the file starts empty.
func (o *Overlay) add(suffix, path string) (f *layered, err error) {
	f = &layered{blocks: map[int64]int64{}, changes: spill{memoryLimit: memoryBytes, create: o.createTemporary}}
	o.all = append(o.all, f)
	if path != "" {
		if f.base, err = os.Open(path); err != nil {
			return nil, err
		}
		if f.seen, err = f.base.Stat(); err != nil {
			return nil, err
		}
		f.size, f.baseSize = f.seen.Size(), f.seen.Size()
	}
	o.files[suffix] = f
	return f, nil
}

// fileSystem is the overlay as SQLite sees it.
type fileSystem struct{ *Overlay }

// database is the only name that SQLite gets for the database, so the name of each side file is this and a suffix.
const database = "database"

func (fileSystem) FullPathname(string) (string, error) { return database, nil }

func suffixOf(name string) string { return strings.TrimPrefix(name, database) }

func (s fileSystem) Open(name string, flags vfs.OpenFlag) (vfs.File, vfs.OpenFlag, error) {
	if f := s.files[suffixOf(name)]; f != nil {
		return f, flags, nil
	} else if flags&vfs.OpenCreate == 0 {
		return nil, 0, fs.ErrNotExist
	}
	f, err := s.add(suffixOf(name), "")
	if err != nil {
		return nil, 0, err
	}
	return f, flags, nil
}

func (s fileSystem) Delete(name string, _ bool) error {
	if s.files[suffixOf(name)] == nil {
		return fs.ErrNotExist
	}
	delete(s.files, suffixOf(name))
	return nil
}

func (s fileSystem) Access(name string, _ vfs.AccessFlag) (bool, error) {
	return s.files[suffixOf(name)] != nil, nil
}
