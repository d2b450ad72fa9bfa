package core

import (
	"cmp"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/stream"
)

// StreamTrim is a request to drop a stream's oldest entries, and its result.
type StreamTrim struct {
	stream.TrimOptions
	Dropped int64

	// The first batch fixes these offsets, so that the trim ends however fast the stream grows.
	stream      int64
	before, end int64
}

func (t *StreamTrim) check() error {
	if t.TrimOptions == (stream.TrimOptions{}) {
		return fault.Invalid("a trim needs max-length, max-bytes, max-age or before")
	}
	if t.MaxLength != nil && *t.MaxLength < 0 || t.MaxBytes != nil && *t.MaxBytes < 0 || t.MaxAge != nil && *t.MaxAge < 0 {
		return fault.Invalid("a stream's limits cannot be negative")
	}
	return nil
}

// TrimStream drops a stream's oldest entries until it is within all the limits. It needs no room on the disk. It may
// return [ErrNotYet].
func (s *Session) TrimStream(tx *store.Tx, name string, t *StreamTrim) error {
	d, err := s.streamKey(tx, name, Write)
	if err := cmp.Or(err, t.check()); err != nil {
		return err
	}
	if t.stream == 0 {
		t.stream, t.end = d.id, d.Stream.Resolve(tx, stream.Next())
		if t.Before != (stream.Position{}) {
			t.before = d.Stream.Resolve(tx, t.Before)
		}
		if t.MaxAge != nil {
			t.before = max(t.before, d.Stream.Resolve(tx, stream.AtAge(*t.MaxAge)))
		}
	} else if t.stream != d.id {
		return nil // the stream was deleted meanwhile, and this is a new one
	}
	dropped, done := d.Stream.TrimTo(tx, &t.TrimOptions, t.before, t.end)
	t.Dropped += dropped
	if !done {
		return ErrNotYet
	}
	return nil
}
