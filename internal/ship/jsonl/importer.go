package jsonl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/ship/remote"
	"github.com/coney/coney/internal/store"
)

// An input of up to wholeBytes, by [remote.Item.Size] and lineBytes more for each message, is stored
// in one transaction. A larger one takes many of pieceBytes, so that memory stays small.
const (
	wholeBytes = 16 << 20
	pieceBytes = 1 << 20
	lineBytes  = 1 << 10
)

// Importer stores the messages of an input. It reads that twice, so that a bad line stores nothing.
type Importer struct {
	Input io.ReadSeeker
	Options
	// Origin names where the messages come from, unless a line does.
	Origin string
	// Skip passes over this many lines at the start.
	Skip int64
	// Imported counts the messages that are stored, and Line is the number of the last.
	Imported, Line int64

	places   []Place
	reader   *Reader
	batch    []remote.Item
	identity string // with a line's number, it keeps a batch that is sent again from being stored twice
	began    int64
	limit    int // of a transaction
}

func (im *Importer) rewind() (err error) {
	if _, err = im.Input.Seek(0, io.SeekStart); err == nil {
		im.reader, err = NewReader(im.Input, im.Options)
	}
	return err
}

// Check reads all the input, and says what is wrong with it.
func (im *Importer) Check(ctx context.Context) error {
	if err := im.rewind(); err != nil {
		return err
	}
	known, room := map[Place]bool{}, wholeBytes
	im.limit = wholeBytes
	for im.places = nil; ctx.Err() == nil; {
		line, err := im.reader.Next()
		if errors.Is(err, io.EOF) {
			im.identity, im.began = core.SparseOrigin+store.NewIdentity(), time.Now().UnixMilli()
			return im.rewind()
		} else if err != nil {
			return err
		}
		if room = max(room-lineBytes-(&remote.Item{Message: line.Message}).Size(), -1); room < 0 {
			im.limit = pieceBytes
		}
		if err = core.CheckPut(line.Message, line.Origin); err == nil && !known[line.Place] {
			known[line.Place], im.places = true, append(im.places, line.Place)
			err = codec.CheckName(line.Kind, line.Name)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", line.Number, err)
		}
	}
	return ctx.Err()
}

// Run stores what Check has passed. After a link is lost it can be called again.
func (im *Importer) Run(ctx context.Context, link *remote.Coney, progress func(imported int64)) error {
	for _, place := range im.places {
		if err := link.Ensure(place.Name, place.Kind); err != nil {
			return err
		}
	}
	for ctx.Err() == nil {
		if len(im.batch) == 0 {
			if err := im.gather(); err != nil || len(im.batch) == 0 {
				return err
			}
		}
		if err := link.SendAtomically(im.batch); err != nil {
			return err
		}
		im.Imported, im.Line = im.Imported+int64(len(im.batch)), im.batch[len(im.batch)-1].Origin.Offset
		im.batch = slices.Delete(im.batch, 0, len(im.batch))
		progress(im.Imported)
	}
	return ctx.Err()
}

func (im *Importer) gather() error {
	for bytes := 0; bytes < im.limit; {
		line, err := im.reader.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if line.Number <= im.Skip {
			continue
		}
		item := remote.Item{Message: line.Message, To: line.Name, Origin: &store.Origin{
			Name: cmp.Or(line.Origin, im.Origin), Stream: im.identity, Offset: line.Number, Time: *cmp.Or(line.Time, &im.began),
		}}
		im.batch, bytes = append(im.batch, item), bytes+lineBytes+item.Size()
	}
	return nil
}
