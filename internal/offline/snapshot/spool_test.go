package snapshot

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"testing"

	"modernc.org/sqlite/vfs"
	"pgregory.net/rapid"
)

// Whatever room it has, a spool reads as a plain file would.
func TestASpoolIsLikeAFile(t *testing.T) {
	folder := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		s := newSpool([]string{folder}, 0)
		defer s.discard() //nolint:errcheck // Its content has been checked.
		s.room = min(s.room, rapid.Int64Range(0, 4).Draw(t, "room")*blockBytes)
		s.plain = s.room * rapid.Int64Range(0, 1).Draw(t, "is plain")
		s.used = s.plain
		var want []byte
		for range rapid.IntRange(1, 12).Draw(t, "writes") {
			at, data := rapid.IntRange(0, 6*blockBytes).Draw(t, "at"), make([]byte, rapid.IntRange(1, 2*blockBytes).Draw(t, "length"))
			_, _ = rand.NewChaCha8([32]byte{byte(at)}).Read(data[:rapid.IntRange(0, len(data)).Draw(t, "random bytes")])
			if _, err := s.WriteAt(data, int64(at)); err != nil {
				t.Fatal(err)
			}
			want = append(want, make([]byte, max(at+len(data)-len(want), 0))...)
			copy(want[at:], data)
		}
		if got, err := io.ReadAll(io.NewSectionReader(s, 0, 1<<30)); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("read %d bytes that differ from the %d written: %v", len(got), len(want), err)
		}
	})
}

func TestASpoolWithoutADiskIsBoundedByItsMemory(t *testing.T) {
	s, random, block := newSpool(nil, 0), rand.NewChaCha8([32]byte{}), make([]byte, blockBytes)
	var err error
	for err == nil && s.size < 2*memoryLimit {
		_, _ = random.Read(block)
		_, err = s.WriteAt(block, s.size)
	}
	if !errors.Is(err, vfs.ErrFull) || s.size > memoryLimit+2*blockBytes {
		t.Errorf("%v after %d bytes", err, s.size)
	}
}
