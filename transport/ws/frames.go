package ws

import (
	"bufio"
	"encoding/binary"
	"io"
	"math"
	"sync"
)

// The WebSocket library passes every frame that it reads or writes to a goroutine of its own, which costs more than
// all else that the broker does with a small message. So this package frames the messages that it sends, and takes the
// plainest incoming frames out of the input itself. The library does the handshakes, pings and close frames, reads
// every other frame, and refuses those that break the protocol.

// The first two bytes of a frame (RFC 6455, section 5.2).
const (
	finalBit                                  = 0x80
	continuationFrame, textFrame, binaryFrame = 0x0, 0x1, 0x2
	closeFrame                                = 0x8
	maskedBit                                 = 0x80
	length16, length64                        = 126, 127 // the length follows in that many bits
	maskBytes                                 = 4
)

// appendFrame appends a frame as a server sends it. first is its first byte.
func appendFrame(b []byte, first byte, payload []byte) []byte {
	switch size := len(payload); {
	case size < length16:
		b = append(b, first, byte(size))
	case size <= math.MaxUint16:
		b = binary.BigEndian.AppendUint16(append(b, first, length16), uint16(size))
	default:
		b = binary.BigEndian.AppendUint64(append(b, first, length64), uint64(size))
	}
	return append(b, payload...)
}

// headerSize returns the size of the header whose second byte this is.
func headerSize(second byte) int {
	size := 2
	switch second &^ maskedBit {
	case length16:
		size += 2
	case length64:
		size += 8
	}
	if second&maskedBit != 0 {
		size += maskBytes
	}
	return size
}

// payloadSize returns the length in a whole header. It is capped, so that the size of a header can be added to it.
func payloadSize(header []byte) int64 {
	switch size := header[1] &^ maskedBit; size {
	case length16:
		return int64(binary.BigEndian.Uint16(header[2:]))
	case length64:
		return int64(min(binary.BigEndian.Uint64(header[2:]), math.MaxInt64/2))
	default:
		return int64(size)
	}
}

// inputBytes is the size of a connection's buffer for frames.
const inputBytes = 8 << 10

// frameReader shares a connection's input between the library and takeMessage.
type frameReader struct {
	mu    sync.Mutex // the library also reads while it closes the connection
	input *bufio.Reader
	left  int64 // how much of a frame the library has yet to read
}

func newFrameReader(input io.Reader) *frameReader {
	return &frameReader{input: bufio.NewReaderSize(input, inputBytes)}
}

// Read is for the library. It stops at the end of each frame, so that the library buffers nothing beyond a message.
func (r *frameReader) Read(b []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.left == 0 {
		header, err := r.input.Peek(2)
		if err == nil {
			header, err = r.input.Peek(headerSize(header[1]))
		}
		if err != nil {
			return 0, err
		}
		r.left = int64(len(header)) + payloadSize(header)
	}
	n, err := r.input.Read(b[:min(int64(len(b)), r.left)])
	r.left -= int64(n)
	return n, err
}

// takeMessage copies the next message to b, if that message has arrived whole as one valid frame of this type, and fits.
// It does not wait for input. Call it only between the library's messages.
func (r *frameReader) takeMessage(b []byte, frameType byte) (n int, taken bool) {
	if !r.mu.TryLock() {
		return 0, false
	}
	defer r.mu.Unlock()
	frame, _ := r.input.Peek(r.input.Buffered())
	if r.left > 0 || len(frame) < 2 || frame[0] != finalBit|frameType || frame[1]&maskedBit == 0 {
		return 0, false
	}
	start := headerSize(frame[1])
	if len(frame) < start || payloadSize(frame) > int64(min(len(frame)-start, len(b))) {
		return 0, false
	}
	n = int(payloadSize(frame))
	mask := [maskBytes]byte(frame[start-maskBytes:])
	for i, masked := range frame[start : start+n] {
		b[i] = masked ^ mask[i%maskBytes]
	}
	_, _ = r.input.Discard(start + n) // these bytes are buffered
	return n, true
}
