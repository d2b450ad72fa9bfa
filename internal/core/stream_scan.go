package core

import (
	"context"
	"errors"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/store"
)

// StreamScan is the state of a read of a stream from the file, off the loop.
type StreamScan struct {
	of      *Destination
	running *NotYet
	err     error
}

// StreamInFile says where a scan finds a stream.
type StreamInFile struct {
	Path string
	ID   int64
	Name string
}

// ScanStream calls scan once, on a goroutine that Close interrupts and waits for. The scan sees what the session's
// earlier commands wrote. ScanStream returns a [NotYet] until the scan has ended, and then the scan's error.
func (s *Session) ScanStream(tx *store.Tx, name string, state *StreamScan, scan func(context.Context, StreamInFile) error) error {
	d, err := s.find(auth.MayRead, StreamKind, name)
	switch {
	case err != nil:
		return err
	case state.of == nil:
		state.of = d
		tx.ForceSync() // or the transaction may stay open, and hide its rows from the scan
		return ErrNotYet
	case state.of != d:
		return noDestination(StreamKind, name)
	case state.running == nil:
		source := StreamInFile{Path: s.broker.File(), ID: d.id, Name: d.name}
		state.running, err = s.broker.InBackground(func(closing context.Context) { state.err = scan(closing, source) })
		if err != nil {
			return err
		}
	}
	switch {
	case state.running.Running():
		return state.running
	case errors.Is(state.err, context.Canceled):
		return store.ErrClosed
	}
	return state.err
}
