package conn

import (
	"bytes"
	"errors"
	"io"
	"math"
)

// A Reader's buffer starts small, since most connections are idle, and grows while reads fill it.
const (
	smallBuffer = 512
	freeBuffer  = 8 << 10
	largeBuffer = 64 << 10
)

// ErrLineTooLong is returned by ReadLine.
var ErrLineTooLong = errors.New("line too long")

// Reader buffers a connection's input. It allocates for bytes that have arrived, never for a length
// that was only declared.
type Reader struct {
	source     io.Reader
	buffer     []byte
	start, end int
	filled     bool // the last read filled the buffer

	// unfinished is about how many bytes of unfinished commands the parser holds, including buffered bytes.
	unfinished int
	// These are nil outside a connection.
	mayGrow func(size int) bool
	onMark  func()
}

// NewReader returns a Reader of source.
func NewReader(source io.Reader) *Reader { return &Reader{source: source} }

// reset replaces the buffer by one that is full of unread bytes.
func (r *Reader) reset(unread []byte) {
	r.buffer, r.start, r.end, r.filled = unread, 0, len(unread), false
}

// Buffered returns how many bytes can be read without waiting.
func (r *Reader) Buffered() int { return r.end - r.start }

// Mark says that the parser is between commands, and still holds this many bytes of unfinished ones, such as the
// messages of other AMQP channels. Call it before each command: the bytes read after it count toward the input budget
// and the frame timeout.
func (r *Reader) Mark(held int) {
	r.unfinished = held + r.Buffered()
	if held == 0 && r.onMark != nil {
		r.onMark()
	}
}

// fill reads at least one more byte.
func (r *Reader) fill() error { return r.fillUpTo(math.MaxInt) }

// skip is fill for bytes that are thrown away. They hold no memory, but the frame timeout still applies.
func (r *Reader) skip() error {
	r.start, r.unfinished = r.end, 1
	return r.fill()
}

// fillUpTo is fill for a caller that needs a buffer of no more than most bytes.
func (r *Reader) fillUpTo(most int) error {
	held, size := r.Buffered(), max(len(r.buffer), smallBuffer)
	switch {
	case held == size:
		size *= 2
		if size > most-most/4 {
			size = most
		}
	case r.filled && size < largeBuffer && r.allows(4*size):
		size *= 4
	case size > 2*largeBuffer && held < largeBuffer && r.allows(largeBuffer):
		size = largeBuffer
	case size > freeBuffer && held < freeBuffer && !r.allows(min(size, 2*largeBuffer)):
		size = freeBuffer
	}
	if size != len(r.buffer) {
		r.buffer = append(make([]byte, 0, size), r.buffer[r.start:r.end]...)[:size]
	} else if r.start > 0 {
		copy(r.buffer, r.buffer[r.start:r.end])
	}
	n, err := io.ReadAtLeast(r.source, r.buffer[held:], 1)
	r.start, r.end, r.filled = 0, held+n, held+n == size
	r.unfinished += n
	return err
}

func (r *Reader) allows(size int) bool {
	return size <= freeBuffer || r.mayGrow == nil || r.mayGrow(size)
}

// Peek returns the next n bytes without consuming them. They are valid until the next call.
func (r *Reader) Peek(n int) ([]byte, error) {
	for r.Buffered() < n {
		if err := r.fill(); err != nil {
			return nil, err
		}
	}
	return r.buffer[r.start : r.start+n], nil
}

// Next consumes and returns n bytes, which are valid until the next call.
func (r *Reader) Next(n int) ([]byte, error) {
	b, err := r.Peek(n)
	r.start += len(b)
	return b, err
}

// ReadByte implements [io.ByteReader].
func (r *Reader) ReadByte() (byte, error) {
	if r.start == r.end {
		if err := r.fill(); err != nil {
			return 0, err
		}
	}
	r.start++
	return r.buffer[r.start-1], nil
}

// Append consumes n bytes and appends them to b. total is the length that the client has declared for all of b; b's
// capacity grows toward total as the bytes arrive.
func (r *Reader) Append(b []byte, n, total int) ([]byte, error) {
	for n > 0 {
		if r.Buffered() == 0 {
			if err := r.fill(); err != nil {
				return nil, err
			}
		}
		part := min(n, r.Buffered())
		if len(b)+part > cap(b) {
			b = append(make([]byte, 0, max(len(b)+part, min(total, max(4*len(b), largeBuffer)))), b...)
		}
		b = append(b, r.buffer[r.start:r.start+part]...)
		r.start += part
		n -= part
	}
	return b, nil
}

// Discard consumes n bytes.
func (r *Reader) Discard(n int64) error {
	for n > int64(r.Buffered()) {
		n -= int64(r.Buffered())
		if err := r.skip(); err != nil {
			return err
		}
	}
	r.start += int(n)
	return nil
}

// ReadLine consumes a line and returns it without its LF, valid until the next call. A line longer
// than limit gives ErrLineTooLong and its first bytes, and consumes nothing. At the end of input it
// gives io.EOF and whatever came after the last LF.
func (r *Reader) ReadLine(limit int) ([]byte, error) {
	for searched := 0; ; {
		held := r.buffer[r.start:r.end]
		if i := bytes.IndexByte(held[searched:], '\n'); i >= 0 && searched+i <= limit {
			r.start += searched + i + 1
			return held[:searched+i], nil
		}
		searched = len(held)
		if searched > limit {
			return held[:limit], ErrLineTooLong
		}
		if err := r.fillUpTo(max(limit, limit+1, smallBuffer*2)); err != nil {
			held, r.start = r.buffer[r.start:r.end], r.end
			return held, err
		}
	}
}

// SkipLine consumes the rest of a line, however long, without keeping it.
func (r *Reader) SkipLine() error {
	for {
		if i := bytes.IndexByte(r.buffer[r.start:r.end], '\n'); i >= 0 {
			r.start += i + 1
			return nil
		}
		if err := r.skip(); err != nil {
			return err
		}
	}
}
