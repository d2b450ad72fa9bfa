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
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/ship/remote"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// An input of up to wholeBytes is stored in one transaction. A larger input is stored in transactions of pieceBytes, so
// that memory use stays small. Each message counts as its [remote.Item.Size] plus lineBytes.
const (
	wholeBytes = 16 << 20
	pieceBytes = 1 << 20
	lineBytes  = 1 << 10
)

// Importer stores the messages of an input. It reads the input twice, first to check it, so that nothing is stored if a
// line is bad.
type Importer struct {
	Input io.ReadSeeker
	Options
	// Origin names where the messages come from. A line's own origin overrides it.
	Origin string
	// Skip is the number of lines to skip at the start.
	Skip int64
	// Imported counts the messages that are stored. Line is the line number of the last one.
	Imported, Line int64
	// LeftOut counts, for each exchange that the broker lacks, the delayed messages that would wait in it.
	LeftOut map[string]int64

	places    []Place
	isMissing map[Place]bool
	reader    *Reader
	batch     []remote.Item
	identity  string // identifies this import; the broker drops a resent message by this and its line number
	began     int64
	limit     int // the size of one transaction, in bytes
}

func (im *Importer) rewind() (err error) {
	_, err = im.Input.Seek(0, io.SeekStart)
	if err == nil {
		im.reader, err = NewReader(im.Input, im.Options)
	}
	return err
}

// Check reads the whole input, and returns its first error.
func (im *Importer) Check(ctx context.Context) error {
	if err := im.rewind(); err != nil {
		return err
	}
	known, room := map[Place]bool{}, wholeBytes
	im.limit, im.isMissing, im.LeftOut = wholeBytes, map[Place]bool{}, map[string]int64{}
	for im.places = nil; ctx.Err() == nil; {
		line, err := im.reader.Next()
		if errors.Is(err, io.EOF) {
			im.identity, im.began = core.SparseOrigin+store.NewIdentity(), time.Now().UnixMilli()
			return im.rewind()
		} else if err != nil {
			return err
		}
		room = max(room-lineBytes-(&remote.Item{Message: line.Message}).Size(), -1)
		if room < 0 {
			im.limit = pieceBytes
		}
		err = core.CheckPut(line.Message, line.Origin)
		if err == nil && !known[line.Place] {
			known[line.Place], im.places = true, append(im.places, line.Place)
			if line.Kind == reader.Stream || line.Kind == reader.List { // a Redis client may have named it
				err = core.CheckKeyName(line.Kind, line.Name)
			} else {
				err = codec.CheckName(line.Kind, line.Name)
			}
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", line.Number, err)
		}
	}
	return ctx.Err()
}

// Run stores the input, after Check has succeeded. If the link is lost, Run can be called again to continue.
func (im *Importer) Run(ctx context.Context, link *remote.Coney, progress func(imported int64)) error {
	for _, place := range im.places {
		if err := im.ensure(link, place); err != nil {
			return err
		}
	}
	for ctx.Err() == nil {
		if len(im.batch) == 0 {
			if err := im.gather(); err != nil || len(im.batch) == 0 {
				return err
			}
		}
		stored, err := send(link, im.batch)
		if stored > 0 {
			im.Imported, im.Line = im.Imported+int64(stored), im.batch[stored-1].Origin.Offset
			im.batch = slices.Delete(im.batch, 0, stored)
		}
		if err != nil {
			return err
		}
		progress(im.Imported)
	}
	return ctx.Err()
}

func (im *Importer) ensure(link *remote.Coney, place Place) error {
	switch place.Kind {
	case reader.List: // its first item creates it
		if err := link.Call(nil, "SHOW-LIST", place.Name); !errors.Is(err, message.ErrNotFound) {
			return err
		}
		return nil
	case reader.Exchange: // a line does not say what type and bindings it had
		err := link.Call(nil, "SHOW-EXCHANGE", place.Name)
		if errors.Is(err, message.ErrNotFound) {
			im.isMissing[place] = true
			return nil
		}
		return err
	}
	return link.Ensure(place.Name, place.Kind)
}

// send stores the batch up to where it changes between list items and other messages. A transaction cannot hold list
// items.
func send(link *remote.Coney, batch []remote.Item) (stored int, err error) {
	if end := slices.IndexFunc(batch, func(item remote.Item) bool { return item.ToList != batch[0].ToList }); end > 0 {
		batch = batch[:end]
	}
	if batch[0].ToList {
		return link.Send(batch)
	} else if err := link.SendAtomically(batch); err != nil {
		return 0, err
	}
	return len(batch), nil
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
		} else if im.isMissing[line.Place] {
			im.LeftOut[line.Name]++
			continue
		}
		item := remote.Item{Message: line.Message, To: line.Name, Route: line.Kind == reader.Exchange, ToList: line.Kind == reader.List, Origin: &store.Origin{
			Name: cmp.Or(line.Origin, im.Origin), Stream: im.identity, Offset: line.Number, Time: *cmp.Or(line.Time, &im.began),
		}}
		im.batch, bytes = append(im.batch, item), bytes+lineBytes+item.Size()
	}
	return nil
}
