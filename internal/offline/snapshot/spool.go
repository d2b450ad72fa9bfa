package snapshot

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"sync"

	"github.com/klauspost/compress/zstd"
	"modernc.org/sqlite/vfs"

	"github.com/coney/coney/internal/store"
)

const (
	// spareBytes is the free space that a spool leaves alone. It takes at most half of the rest, so that a broker on the
	// same disk keeps its room.
	spareBytes = 256 << 20
	// memoryLimit is how much memory a spool may take for what does not fit on the disk.
	memoryLimit = 64 << 20
	blockBytes  = 64 << 10
)

// spool holds a snapshot until it is sent. If the disk has room, that is a plain temporary file. Otherwise the spool
// compresses each block, and keeps in memory the blocks that still do not fit. So a device whose disk is full can send a
// snapshot too.
type spool struct {
	mu       sync.Mutex
	file     *os.File // nil if no folder has room
	room     int64    // how large file may grow; a multiple of blockBytes
	plain    int64    // the content below this offset is in file as it is, and the rest is in blocks
	used     int64    // the part of file that is plain, or given to blocks
	size     int64
	isClosed bool

	blocks   map[int64]block // by their offsets in the content
	inMemory int             // the bytes of the blocks that are not in file
	// current is the block at currentOffset, expanded. It replaces the one in blocks if it has changed.
	current       []byte
	currentOffset int64
	hasChanged    bool
}

// block is blockBytes of a spool's content, compressed. Either packed holds it, or the spool's file does.
type block struct {
	packed               []byte
	at, length, capacity int64
}

// Both are safe for concurrent use, and cannot fail with these options.
var (
	blockEncoder = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(blockBytes), zstd.WithLowerEncoderMem(true))
		return e
	})
	blockDecoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
		return d
	})
)

// newSpool returns an empty spool, whose file is in the one of the folders that has the most room. The spool is
// plain if that room is at least expectedBytes.
func newSpool(folders []string, expectedBytes int64) *spool {
	s := &spool{blocks: map[int64]block{}}
	for _, folder := range folders {
		room := (store.FreeSpace(folder) - spareBytes) / 2 / blockBytes * blockBytes
		if room <= s.room {
			continue
		}
		file, err := os.CreateTemp(folder, ".coney-snapshot-*.partial")
		if err != nil {
			continue
		}
		_ = os.Remove(file.Name()) // so that a crash leaves nothing; Windows refuses, and closeFile tries again
		_ = s.closeFile()
		s.file, s.room = file, room
	}
	if s.room >= expectedBytes {
		s.plain, s.used = s.room, s.room
	}
	return s
}

func (s *spool) closeFile() error {
	if s.file == nil {
		return nil
	}
	defer os.Remove(s.file.Name()) //nolint:errcheck // On most systems it is gone already.
	return s.file.Close()
}

// discard frees the spool. Later reads fail.
func (s *spool) discard() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isClosed {
		return nil
	}
	s.isClosed, s.blocks, s.current = true, nil, nil
	return s.closeFile()
}

// load makes the block that holds an offset the current one, and returns its part from that offset on.
func (s *spool) load(at int64) (part []byte, err error) {
	offset := at / blockBytes * blockBytes
	if s.current != nil && offset == s.currentOffset {
		return s.current[at-offset:], nil
	}
	if s.hasChanged {
		s.store(s.currentOffset, blockEncoder().EncodeAll(s.current, nil))
		s.hasChanged = false
	}
	if s.current == nil {
		s.current = make([]byte, blockBytes)
	}
	clear(s.current)
	s.currentOffset = offset
	b, exists := s.blocks[offset]
	if exists && b.packed == nil {
		b.packed = make([]byte, b.length)
		_, err = s.file.ReadAt(b.packed, b.at)
	}
	if exists && err == nil {
		s.current, err = blockDecoder().DecodeAll(b.packed, s.current[:0])
	}
	if err != nil {
		s.current = nil
		return nil, err
	}
	return s.current[at-offset:], nil
}

// store replaces the block at an offset. It writes to the file if it can.
func (s *spool) store(offset int64, packed []byte) {
	b := s.blocks[offset]
	s.forget(offset)
	b.packed, b.length = nil, int64(len(packed))
	if b.length > b.capacity { // doubling bounds the room that a block which keeps growing leaves behind
		b.at, b.capacity = s.used, max(b.length, 2*b.capacity)
		s.used += b.capacity
	}
	fits := b.at+b.capacity <= s.room
	if fits {
		_, err := s.file.WriteAt(packed, b.at)
		fits = err == nil
	}
	if !fits {
		b = block{packed: append([]byte{}, packed...)} // the copy has no spare capacity
		s.inMemory += len(packed)
	}
	s.blocks[offset] = b
}

// forget frees the memory of the block at an offset.
func (s *spool) forget(offset int64) {
	s.inMemory -= len(s.blocks[offset].packed)
	delete(s.blocks, offset)
}

func (s *spool) ReadAt(b []byte, at int64) (read int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isClosed {
		return 0, fs.ErrClosed
	}
	wanted := len(b)
	b = b[:min(int64(len(b)), max(s.size-at, 0))]
	if at < s.plain {
		read = int(min(int64(len(b)), s.plain-at))
		clear(b[:read]) // the file may end before a gap that is yet to be written
		if _, err := s.file.ReadAt(b[:read], at); err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
	}
	for read < len(b) {
		part, err := s.load(at + int64(read))
		if err != nil {
			return read, err
		}
		read += copy(b[read:], part)
	}
	if read < wanted {
		return read, io.EOF
	}
	return read, nil
}

func (s *spool) WriteAt(b []byte, at int64) (written int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at < s.plain {
		if written, err = s.file.WriteAt(b[:min(int64(len(b)), s.plain-at)], at); err != nil {
			return written, errors.Join(vfs.ErrFull, err)
		}
	}
	for written < len(b) {
		part, err := s.load(at + int64(written))
		if err != nil {
			return written, err
		} else if s.inMemory > memoryLimit {
			return written, vfs.ErrFull
		}
		written += copy(part, b[written:])
		s.hasChanged = true
	}
	s.size = max(s.size, at+int64(written))
	return written, nil
}

// Truncate only has to shorten the spool: SQLite writes every page that it adds.
func (s *spool) Truncate(size int64) error {
	s.size = min(s.size, size)
	return nil
}

func (s *spool) Size() (int64, error)    { return s.size, nil }
func (s *spool) Sync(vfs.SyncFlag) error { return nil }

// Close is for SQLite, and leaves the content in place.
func (s *spool) Close() error { return nil }

// spoolFS is a file system for SQLite whose only file is a database in a spool.
type spoolFS struct{ database *spool }

func (f spoolFS) Open(_ string, flags vfs.OpenFlag) (vfs.File, vfs.OpenFlag, error) {
	if flags&vfs.OpenMainDB == 0 {
		return nil, 0, fs.ErrNotExist
	}
	return f.database, flags, nil
}

func (spoolFS) Delete(string, bool) error                   { return nil }
func (spoolFS) Access(string, vfs.AccessFlag) (bool, error) { return false, nil }
func (spoolFS) FullPathname(name string) (string, error)    { return name, nil }
