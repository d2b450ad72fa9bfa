package reader

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/dustin/go-humanize"
	"github.com/klauspost/compress/zstd"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/portable"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

const (
	// unpackLimitVariable names the environment variable that replaces defaultUnpackLimit.
	unpackLimitVariable = "CONEY_UNPACK_LIMIT"
	// defaultUnpackLimit is the largest database that a compressed file may hold.
	defaultUnpackLimit = 4 << 30
	// largestWindow is the most memory that the zstd command itself gives a file unless it is told otherwise.
	largestWindow = 128 << 20
	// sqliteHeaderBytes is the size of the header at the start of a database.
	sqliteHeaderBytes = 100
)

// IsCompressed reports whether a file is in the zstd format. It asks SQLite first, since opening a database in any
// other way would drop the locks that this process has on it.
func IsCompressed(ctx context.Context, name string) bool {
	path, err := filepath.Abs(name)
	if info, statErr := os.Stat(name); err != nil || statErr != nil || !info.Mode().IsRegular() {
		return false
	}
	c, err := Connect(ctx, store.URI(path, "mode=ro&immutable=1"))
	if err == nil {
		_, err = c.ExecContext(ctx, "PRAGMA user_version")
		_ = c.Close()
	}
	if e, ok := errors.AsType[*sqlite.Error](err); !ok || e.Code() != sqlite3.SQLITE_NOTADB {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close() //nolint:errcheck // It is only read.
	start := make([]byte, zstd.HeaderMaxSize)
	n, _ := io.ReadFull(file, start)
	return new(zstd.Header).Decode(start[:n]) == nil
}

// Unpacked returns the path of the database that a file holds. For a compressed file that is a copy in the temporary
// folder, which remove deletes. For any other file it is the name itself.
func Unpacked(ctx context.Context, name string) (path string, remove func() error, err error) {
	if !IsCompressed(ctx, name) {
		return name, func() error { return nil }, nil
	}
	return unpackToTemporary(ctx, name)
}

func unpackToTemporary(ctx context.Context, name string) (path string, remove func() error, err error) {
	source, err := os.Open(name)
	if err != nil {
		return "", nil, err
	}
	defer source.Close() //nolint:errcheck // It is only read.
	folder, err := os.MkdirTemp("", "coney-read-")
	if err != nil {
		return "", nil, fmt.Errorf("%s is compressed, so it must be read from a temporary copy: %w", name, err)
	}
	remove = func() error { return portable.RemoveAll(folder) }
	target, err := os.Create(filepath.Join(folder, "unpacked.db"))
	if err == nil {
		err = errors.Join(Unpack(ctx, target, source, name, folder), target.Close())
	}
	if err != nil {
		return "", nil, errors.Join(err, remove())
	}
	return target.Name(), remove, nil
}

// Unpack writes the database that the zstd file called name holds. A database states its size in its first bytes, so
// Unpack refuses at once a file that is above the limit, or that does not fit into the folder. folder is empty if the
// target is not a file.
func Unpack(ctx context.Context, target io.Writer, source io.Reader, name, folder string) error {
	decoder, err := zstd.NewReader(source, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(largestWindow))
	if err != nil {
		return err
	}
	defer decoder.Close()
	piece := make([]byte, 256<<10)
	left := int64(-1)
	for ctx.Err() == nil {
		n, readErr := ReadPiece(decoder, piece)
		if readErr != nil && !errors.Is(readErr, io.EOF) {
			return explainUnpacking(name, readErr)
		}
		if left < 0 {
			if left, err = checkUnpackedSize(piece[:n], name, folder); err != nil {
				return err
			}
		}
		left -= int64(n)
		if left < 0 {
			return fault.New(message.ErrTooLarge, "%s expands past the size that its database states", name)
		}
		if _, err := target.Write(piece[:n]); err != nil || readErr != nil {
			return err
		}
	}
	return ctx.Err()
}

// ReadPiece is io.ReadFull, but tells the end of the input, which is io.EOF, from an input that is cut short.
func ReadPiece(r io.Reader, piece []byte) (filled int, err error) {
	for filled < len(piece) && err == nil {
		var n int
		n, err = r.Read(piece[filled:])
		filled += n
	}
	return filled, err
}

func explainUnpacking(name string, err error) error {
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return fault.New(message.ErrBadFile, "%s is damaged: it is cut short", name)
	case errors.Is(err, zstd.ErrWindowSizeExceeded), errors.Is(err, zstd.ErrDecoderSizeExceeded):
		return fault.New(message.ErrTooLarge, "%s takes more than %s of memory to expand: use zstd -d", name, humanize.IBytes(largestWindow))
	}
	return fault.New(message.ErrBadFile, "%s is damaged: it cannot be expanded: %v", name, err)
}

// checkUnpackedSize returns the size that a database's header states.
func checkUnpackedSize(start []byte, name, folder string) (size int64, err error) {
	if len(start) < sqliteHeaderBytes || !bytes.HasPrefix(start, []byte("SQLite format 3\x00")) {
		return 0, fault.New(message.ErrBadFile, "%s is not a coney file: it is compressed, and holds no SQLite database", name)
	}
	pageSize, pages := int64(binary.BigEndian.Uint16(start[16:])), int64(binary.BigEndian.Uint32(start[28:]))
	if pageSize == 1 {
		pageSize = 1 << 16
	}
	size = pageSize * pages
	limit := int64(defaultUnpackLimit)
	if text := os.Getenv(unpackLimitVariable); text != "" {
		if limit, err = option.ParseSize(text); err != nil {
			return 0, fmt.Errorf("%s: %w", unpackLimitVariable, err)
		}
	}
	if size > limit {
		return 0, fault.New(message.ErrTooLarge, "%s expands to %s, and the limit is %s; %s sets another",
			name, humanize.IBytes(uint64(size)), humanize.IBytes(uint64(limit)), unpackLimitVariable)
	}
	if free := store.FreeSpace(folder); folder != "" && size > free {
		return 0, fault.New(message.ErrNoSpace, "%s expands to %s, and %s has only %s free",
			name, humanize.IBytes(uint64(size)), folder, humanize.IBytes(uint64(free)))
	}
	return size, nil
}
