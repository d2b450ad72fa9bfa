package overlay

import "os"

// memoryBytes is more than a migration and the usual WAL of a crashed broker take. So a file of an earlier format can be
// read even if every disk is full.
const memoryBytes = 2048 * blockBytes

// spill stores whole blocks: the first in memory, and the rest in a temporary file. A read or a write stays within one
// block.
type spill struct {
	memoryLimit int64 // a multiple of blockBytes
	memory      []byte
	file        *os.File // nil until it is needed
	create      func() (*os.File, error)
	failure     error // why the last write failed
}

func (s *spill) read(b []byte, at int64) error {
	if at < s.memoryLimit {
		copy(b, s.memory[at:])
		return nil
	}
	_, err := s.file.ReadAt(b, at-s.memoryLimit)
	return err
}

// write replaces a block, or adds one at the end.
func (s *spill) write(block []byte, at int64) (err error) {
	defer func() { s.failure = err }()
	switch {
	case at < int64(len(s.memory)):
		copy(s.memory[at:], block)
		return nil
	case at < s.memoryLimit:
		s.memory = append(s.memory, block...)
		return nil
	case s.file == nil:
		if s.file, err = s.create(); err != nil {
			return err
		}
	}
	_, err = s.file.WriteAt(block, at-s.memoryLimit)
	return err
}
