//go:build !unix

package store

import "errors"

// On this system a file that SQLite has open can be neither deleted nor renamed. So the paths are never checked, and
// only descriptorsOf is called.

type descriptor struct{}

func descriptorsOf(uintptr) (db, wal descriptor, ok bool) { return db, wal, false }

func (descriptor) read(int64, int) ([]byte, error) { return nil, errors.ErrUnsupported }
func (descriptor) hasName() bool                   { return true }
func (descriptor) describeName() string            { return "" }

func statFile(string, bool) (fileState, error) { return fileState{}, errors.ErrUnsupported }
