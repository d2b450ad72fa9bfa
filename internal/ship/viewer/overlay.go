package viewer

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"modernc.org/sqlite/vfs"
)

const blockBytes = 4096

// overlay is a copy-on-write file system for SQLite. Its database starts as the received file, and all writes go to a
// scratch folder. One connection uses it at a time.
type overlay struct {
	scratch string
	files   map[string]*layered // by the suffix after the database's name, such as -wal
	all     []*layered
}

// add makes a file that starts as a copy of the file at path. If path is "", the file starts empty.
func (o *overlay) add(suffix, path string) (f *layered, err error) {
	f = &layered{blocks: map[int64]int64{}}
	o.all = append(o.all, f)
	if f.changes, err = os.CreateTemp(o.scratch, "changes"); err != nil {
		return nil, err
	}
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

func suffixOf(name string) string { return strings.TrimPrefix(filepath.Base(name), standIn) }

func (o *overlay) Open(name string, flags vfs.OpenFlag) (vfs.File, vfs.OpenFlag, error) {
	if f := o.files[suffixOf(name)]; f != nil {
		return f, flags, nil
	} else if flags&vfs.OpenCreate == 0 {
		return nil, 0, fs.ErrNotExist
	}
	f, err := o.add(suffixOf(name), "")
	if err != nil {
		return nil, 0, err
	}
	return f, flags, nil
}

func (o *overlay) Delete(name string, _ bool) error {
	if o.files[suffixOf(name)] == nil {
		return fs.ErrNotExist
	}
	delete(o.files, suffixOf(name))
	return nil
}

func (o *overlay) Access(name string, _ vfs.AccessFlag) (bool, error) {
	return o.files[suffixOf(name)] != nil, nil
}

func (o *overlay) FullPathname(name string) (string, error) { return name, nil }

func (o *overlay) close() (err error) {
	for _, f := range o.all {
		for _, file := range []*os.File{f.base, f.changes} {
			if file != nil {
				err = errors.Join(err, file.Close())
			}
		}
	}
	return err
}

// layered is a copy-on-write file. A read gets a block from changes if the block has been written, and otherwise from
// base, which is never written.
type layered struct {
	base     *os.File
	seen     fs.FileInfo
	baseSize int64 // the size of base, or less after a Truncate
	changes  *os.File
	blocks   map[int64]int64 // by a block's index, its offset in changes
	end      int64           // the size of changes
	size     int64
}

func (f *layered) ReadAt(b []byte, at int64) (n int, err error) {
	for n < len(b) && at < f.size {
		part := b[n:][:min(int64(len(b)-n), blockBytes-at%blockBytes, f.size-at)]
		if err := f.readInBlock(part, at); err != nil {
			return n, err
		}
		n, at = n+len(part), at+int64(len(part))
	}
	if n < len(b) {
		return n, io.EOF
	}
	return n, nil
}

func (f *layered) readInBlock(b []byte, at int64) error {
	if place, ok := f.blocks[at/blockBytes]; ok {
		_, err := f.changes.ReadAt(b, place+at%blockBytes)
		return err
	}
	clear(b)
	if at >= f.baseSize {
		return nil
	}
	_, err := f.base.ReadAt(b[:min(int64(len(b)), f.baseSize-at)], at)
	if f.changed() { // its pages no longer match those that were read before
		return fmt.Errorf("%s has changed", f.base.Name())
	}
	return err
}

func (f *layered) changed() bool {
	if f.base == nil {
		return false
	}
	now, err := f.base.Stat()
	return err != nil || now.Size() != f.seen.Size() || !now.ModTime().Equal(f.seen.ModTime())
}

func (f *layered) WriteAt(b []byte, at int64) (n int, err error) {
	for n < len(b) {
		part := b[n:][:min(int64(len(b)-n), blockBytes-at%blockBytes)]
		if err := f.writeInBlock(part, at); err != nil {
			return n, err
		}
		n, at = n+len(part), at+int64(len(part))
		f.size = max(f.size, at)
	}
	return n, nil
}

func (f *layered) writeInBlock(b []byte, at int64) error {
	var block [blockBytes]byte
	index := at / blockBytes
	if len(b) < blockBytes {
		if err := f.readInBlock(block[:], index*blockBytes); err != nil {
			return err
		}
	}
	copy(block[at%blockBytes:], b)
	if _, ok := f.blocks[index]; !ok {
		f.blocks[index], f.end = f.end, f.end+blockBytes
	}
	_, err := f.changes.WriteAt(block[:], f.blocks[index])
	return err
}

func (f *layered) Truncate(size int64) error {
	for index := range f.blocks {
		if index*blockBytes >= size {
			delete(f.blocks, index)
		}
	}
	if len(f.blocks) == 0 {
		f.end = 0
	}
	f.size, f.baseSize = size, min(f.baseSize, size)
	if _, ok := f.blocks[size/blockBytes]; ok {
		return f.writeInBlock(make([]byte, blockBytes-size%blockBytes), size)
	}
	return nil
}

func (f *layered) Size() (int64, error)    { return f.size, nil }
func (f *layered) Sync(vfs.SyncFlag) error { return nil }
func (f *layered) Close() error            { return nil }
