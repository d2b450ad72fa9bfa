package overlay

import "os"

// memoryBytes is more than a migration writes, unless it indexes a backlog. So a file of an earlier format can be read
// even if every disk is full.
const memoryBytes = 256 * blockBytes

// spill stores whole blocks: the first in memory, and the rest in a temporary file. A read or a write stays within one
// block.
type spill struct {
	memoryLimit int64 // a multiple of blockBytes
	memory      []byte
	file        *os.File // nil until it is needed
	create      func() (*os.File, error)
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
