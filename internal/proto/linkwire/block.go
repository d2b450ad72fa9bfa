package linkwire

import (
	"bytes"
	"compress/flate"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sync"
)

// A block is compressed on its own, with the records just before it as the dictionary. So a single reading compresses
// well, and yet a link needs no compressor or decompressor of its own: those take a megabyte and 40 kB.
const (
	blockBytes   = 8 << 10
	historyBytes = 4 << 10
	// smallestCompressed is the size below which a block, such as an acknowledgement, is not worth compressing.
	smallestCompressed = 12
	// storedAfterFailure is how many blocks of one write are left uncompressed after a block that did not shrink.
	storedAfterFailure = 15
	// pieceBytes is the most that is written at once. TLS hands over nothing until a whole piece has arrived, and a slow
	// link must show its progress within the timeout.
	pieceBytes = 1400
)

// A compressed block ends in a flush, whose last bytes are always flushMark and are left out. The reader adds them
// again, and then finalBlock.
const (
	flushMark  = "\x00\x00\xff\xff"
	finalBlock = "\x01\x00\x00\xff\xff"
)

// history is the last historyBytes of a direction's records.
type history []byte

func (h *history) add(records []byte) {
	records = records[max(len(records)-historyBytes, 0):]
	if excess := len(*h) + len(records) - historyBytes; excess > 0 {
		*h = slices.Delete(*h, 0, excess)
	}
	*h = append(*h, records...)
}

// Writer compresses records. Each Write is sent at once, and need not end between two records.
type Writer struct {
	output  io.Writer
	history history
}

// NewWriter returns a Writer to output.
func NewWriter(output io.Writer) *Writer { return &Writer{output: output} }

func (w *Writer) Write(records []byte) (int, error) {
	var unsent []byte
	leftToStore := 0
	for block := range slices.Chunk(records, blockBytes) {
		compressed := false
		if leftToStore > 0 {
			leftToStore--
		} else if len(block) >= smallestCompressed {
			unsent, compressed = appendCompressed(unsent, w.history, block)
			if !compressed {
				leftToStore = storedAfterFailure
			}
		}
		if !compressed {
			unsent = append(binary.AppendUvarint(unsent, uint64(len(block))<<1), block...)
		}
		w.history.add(block)
		whole := len(unsent) - len(unsent)%pieceBytes
		if err := w.send(unsent[:whole]); err != nil {
			return 0, err
		}
		unsent = slices.Delete(unsent, 0, whole)
	}
	if err := w.send(unsent); err != nil {
		return 0, err
	}
	return len(records), nil
}

func (w *Writer) send(blocks []byte) error {
	for piece := range slices.Chunk(blocks, pieceBytes) {
		if _, err := w.output.Write(piece); err != nil {
			return err
		}
	}
	return nil
}

type compressor struct {
	flate  *flate.Writer
	output bytes.Buffer
}

var (
	compressors, decompressors sync.Pool
	// compressing lets one goroutine compress at a time, so that a thousand links do not make a thousand compressors.
	compressing sync.Mutex
)

// appendCompressed appends a compressed block, unless that would be no shorter than the records.
func appendCompressed(b []byte, dictionary history, records []byte) (_ []byte, appended bool) {
	compressing.Lock()
	defer compressing.Unlock()
	c, ok := compressors.Get().(*compressor)
	if !ok {
		c = new(compressor)
		c.flate, _ = flate.NewWriter(nil, flate.DefaultCompression) // the level is valid
	}
	defer compressors.Put(c)
	// A flate.Writer cannot change its dictionary. Compressing the dictionary and discarding the output has that effect.
	c.flate.Reset(&c.output)
	for _, part := range [...][]byte{dictionary, records} {
		c.output.Reset()
		_, _ = c.flate.Write(part) // writing to a buffer never fails
		_ = c.flate.Flush()
	}
	block := bytes.TrimSuffix(c.output.Bytes(), []byte(flushMark))
	if len(block) >= len(records) {
		return b, false
	}
	return append(binary.AppendUvarint(b, uint64(len(block))<<1|1), block...), true
}

// Input is where a Decoder reads blocks from.
type Input interface {
	io.ByteReader
	// Next consumes and returns n bytes, which need to stay valid only until the next call.
	Next(n int) ([]byte, error)
}

type blockReader struct {
	input   Input
	history history
}

// next returns the records of the next block. They are valid until the next call.
func (r *blockReader) next() (records []byte, err error) {
	// The header is a varint of at most three bytes.
	var header int
	for shift, b := 0, byte(0x80); b >= 0x80; shift += 7 {
		if shift > 14 {
			return nil, errLongBlock
		}
		if b, err = r.input.ReadByte(); err != nil {
			return nil, err
		}
		header |= int(b&0x7f) << shift
	}
	size, isCompressed := header>>1, header&1 == 1
	if size > blockBytes {
		return nil, errLongBlock
	}
	records, err = r.input.Next(size)
	if err == nil && isCompressed {
		records, err = decompress(r.history, records)
	}
	r.history.add(records)
	return records, err
}

var errLongBlock = malformed("a block of more than %d bytes", blockBytes)

type decompressor struct {
	flate  io.Reader
	input  bytes.Buffer
	output bytes.Buffer
}

func decompress(dictionary history, block []byte) ([]byte, error) {
	d, ok := decompressors.Get().(*decompressor)
	if !ok {
		d = new(decompressor)
		d.flate = flate.NewReader(&d.input)
	}
	defer decompressors.Put(d)
	d.input.Reset()
	d.input.Write(block)
	d.input.WriteString(flushMark + finalBlock)
	d.output.Reset()
	resetter, _ := d.flate.(flate.Resetter) // package flate promises this
	resetErr := resetter.Reset(&d.input, dictionary)
	size, err := d.output.ReadFrom(io.LimitReader(d.flate, blockBytes+1))
	if err := errors.Join(resetErr, err); err != nil {
		return nil, malformed("a block that cannot be decompressed (%v)", err)
	}
	if size > blockBytes {
		return nil, errLongBlock
	}
	return bytes.Clone(d.output.Bytes()), nil
}
