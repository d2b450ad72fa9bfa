// Package snapshot writes snapshots: compact, self-contained copies of a file as it was at one moment.
//
//   - A snapshot is built row by row in a new file, so what it leaves out or redacts is in none of its pages.
//   - It appears under its name whole and synced, or not at all.
//   - It is frozen, and belongs to no cluster.
//   - One that is sent elsewhere needs no room on the disk.
package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/dustin/go-humanize"
	"github.com/klauspost/compress/zstd"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
	"modernc.org/sqlite/vfs"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/offline/selection"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Options choose what a snapshot holds. The zero value is everything but credentials, uncompressed.
type Options struct {
	selection.Options
	Credentials bool `opt:"credentials" help:"keep the credentials too, which makes it a backup"`
	Zstd        bool `opt:"zstd" help:"compress it with zstd"`
	// Vhost is where the names of streams and queues are looked up.
	Vhost string
}

// Result describes a snapshot that has been made.
type Result struct {
	Bytes    int64 `opt:"bytes,always"`
	Messages int64 `opt:"messages,always"`
	// Mark is the value of After for the next snapshot of a series.
	Mark string `opt:"mark"`
	// Notes are what the user should hear: what was left out, and why.
	Notes []string `opt:"notes"`
}

// build makes a snapshot in the database at a URI. reset makes that database blank.
func build(ctx context.Context, source *reader.File, uri string, reset func() error, o Options) (r Result, err error) {
	s, err := selection.New(ctx, o.Options)
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	if err := s.Resolve(ctx, source, o.Vhost); err != nil {
		return r, err
	}
	err = source.Read(ctx, func(*reader.Conn) (err error) {
		if err = reset(); err == nil {
			r, err = fill(ctx, source, uri, s, o.Credentials)
		}
		if e, ok := errors.AsType[*sqlite.Error](err); ok && (e.Code() == sqlite3.SQLITE_FULL || e.Code() == sqlite3.SQLITE_IOERR_WRITE) {
			return writeError{e}
		}
		return err
	})
	if err != nil {
		return r, err
	}
	more, err := notes(ctx, source, s, r.Messages)
	r.Notes = append(more, r.Notes...)
	return r, err
}

// writeError is a failure to write the snapshot. Any other failure comes from the source. It hides its cause from the
// reader, which would name the source in it.
type writeError struct{ cause *sqlite.Error }

func (e writeError) Error() string { return e.cause.Error() }

func notes(ctx context.Context, source *reader.File, s *selection.Selection, messages int64) (all []string, err error) {
	all = slices.Concat(reader.LeftOutNotes(source.Additions()), s.DamageNotes(), s.RedactionNotes())
	if messages > 0 || !s.IsNarrow() {
		return all, nil
	}
	from := s.Only
	if from == nil {
		if from, err = source.Destinations(ctx); err != nil {
			return nil, err
		}
	}
	why, err := s.WhyEmpty(ctx, source, from)
	return append(all, why), err
}

// Write writes a snapshot of source to a target.
func Write(ctx context.Context, source *reader.File, target Target, o Options) (r Result, err error) {
	if err := target.Check(source.Name()); err != nil {
		return r, err
	}
	err = target.Create(func(partial *os.File) (err error) {
		if o.Zstd {
			r, err = stream(ctx, source, partial, []string{filepath.Dir(partial.Name()), os.TempDir()}, o)
			return err
		}
		r, err = build(ctx, source, store.URI(partial.Name(), ""), func() error { return partial.Truncate(0) }, o)
		if e, ok := errors.AsType[writeError](err); ok && e.cause.Code() == sqlite3.SQLITE_FULL {
			return store.Describe(target.Path, e.cause)
		} else if ok {
			return fmt.Errorf("cannot write %s", store.Describe(target.Path, e.cause).Error())
		} else if err == nil {
			r.Bytes, err = partial.Seek(0, io.SeekEnd)
		}
		return err
	})
	return r, err
}

// Stream writes a snapshot of source to out, once it is complete.
func Stream(ctx context.Context, source *reader.File, out io.Writer, o Options) (Result, error) {
	return stream(ctx, source, out, spoolFolders(source), o)
}

func spoolFolders(source *reader.File) []string {
	return []string{os.TempDir(), filepath.Dir(source.Name())}
}

func stream(ctx context.Context, source *reader.File, out io.Writer, folders []string, o Options) (r Result, err error) {
	database := newSpool(folders, source.Size())
	defer func() { err = errors.Join(err, database.discard()) }()
	if r, err = buildInSpool(ctx, source, database, o); err != nil {
		return r, err
	}
	counted := &countingWriter{Writer: out}
	err = drain(ctx, counted, database, o.Zstd)
	r.Bytes = counted.bytes
	return r, err
}

type countingWriter struct {
	io.Writer
	bytes int64
}

func (w *countingWriter) Write(b []byte) (int, error) {
	n, err := w.Writer.Write(b)
	w.bytes += int64(n)
	return n, err
}

var errNoRoom = fault.New(message.ErrNoSpace, "the snapshot fits neither on the disk nor, compressed, in %s of memory: "+
	"select less, or take it in parts with --until and --after", humanize.IBytes(memoryLimit))

func buildInSpool(ctx context.Context, source *reader.File, database *spool, o Options) (Result, error) {
	name, registered, err := vfs.Register(spoolFS{database})
	if err != nil {
		return Result{}, err
	}
	r, err := build(ctx, source, store.URI("snapshot.db", "vfs="+name), func() error { return database.Truncate(0) }, o)
	if _, ok := errors.AsType[writeError](err); ok {
		err = errNoRoom
	}
	r.Bytes = database.size
	return r, errors.Join(err, registered.Close())
}

// drain copies a spool to out, and frees its memory as it goes.
func drain(ctx context.Context, out io.Writer, from *spool, compresses bool) (err error) {
	if compresses {
		encoder, newErr := zstd.NewWriter(out, zstd.WithEncoderLevel(zstd.SpeedBetterCompression), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20))
		if newErr != nil {
			return newErr
		}
		encoder.ResetContentSize(out, from.size)
		defer func() {
			if closeErr := encoder.Close(); err == nil {
				err = closeErr
			}
		}()
		out = encoder
	}
	block := make([]byte, blockBytes)
	for at := int64(0); at < from.size && ctx.Err() == nil; at += blockBytes {
		part := block[:min(blockBytes, from.size-at)]
		if _, err := from.ReadAt(part, at); err != nil {
			return err
		}
		from.forget(at)
		if _, err := out.Write(part); err != nil {
			return err
		}
	}
	return ctx.Err()
}
