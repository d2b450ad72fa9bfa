package overlay

import (
	"fmt"
	"io"
	"io/fs"
	"os"

	"modernc.org/sqlite/vfs"

	"github.com/coney/coney/internal/format"
)

const blockBytes = format.PageSize

// layered is a copy-on-write file. A read gets a block from changes if the block has been written, and otherwise from
// base, which is never written.
type layered struct {
	base     *os.File
	seen     fs.FileInfo
	baseSize int64 // the size of base, or less after a Truncate
	changes  spill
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
		return f.changes.read(b, place+at%blockBytes)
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
	return f.changes.write(block[:], f.blocks[index])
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
