package remote

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
)

// The parts of an AMQP frame that a frameGate looks at.
const (
	frameHeader = 2 // the type of a content header
	frameBody   = 3

	frameHeadBytes = 7                  // type, channel and size
	bodySizeAt     = frameHeadBytes + 4 // in a content header, after the class and the weight
	// headerGrowth is about how many times larger headers of small values are in memory than in a frame.
	headerGrowth = 16
)

// frameGate stands between the socket and the client library, which would buffer messages of any size and number. It lets
// a message through only when the inbox has room for it. Once the inbox takes no more, it discards the frames of all
// channels, so that the closing handshake can still be made.
type frameGate struct {
	input     *bufio.Reader
	inbox     *inbox
	limit     int    // of a body
	frameLeft int64  // the bytes of the current frame that have not been passed on
	bodyLeft  uint64 // the bytes of the current body whose frames have not begun
	shut      bool
}

func newFrameGate(input io.Reader, in *inbox, maxMessageBytes int) *frameGate {
	return &frameGate{input: bufio.NewReaderSize(input, 16<<10), inbox: in, limit: maxMessageBytes}
}

func (g *frameGate) Read(b []byte) (int, error) {
	for g.frameLeft == 0 {
		if err := g.beginFrame(); err != nil {
			return 0, err
		}
	}
	n, err := g.input.Read(b[:min(int64(len(b)), g.frameLeft)])
	g.frameLeft -= int64(n)
	return n, err
}

// beginFrame sets frameLeft, or discards a frame.
func (g *frameGate) beginFrame() error {
	head, err := g.input.Peek(frameHeadBytes)
	if err != nil {
		return err
	}
	kind, channel, size := head[0], binary.BigEndian.Uint16(head[1:]), binary.BigEndian.Uint32(head[3:])
	switch {
	case size > amqpFrameBytes:
		return errors.New("the server sent a frame that is too large, or does not speak AMQP 0-9-1")
	case g.shut:
	case kind == frameHeader:
		if head, err = g.input.Peek(bodySizeAt + 8); err != nil {
			return err
		}
		g.bodyLeft = binary.BigEndian.Uint64(head[bodySizeAt:])
		if g.bodyLeft > uint64(g.limit) {
			g.inbox.refuseSize(g.bodyLeft, g.limit)
		}
		g.shut = !g.inbox.reserve(int(g.bodyLeft) + int(size)*headerGrowth)
	case kind == frameBody && uint64(size) > g.bodyLeft:
		return errors.New("the broker sent a body that is longer than its header says")
	case kind == frameBody:
		g.bodyLeft -= uint64(size)
	}
	length := frameHeadBytes + int(size) + 1
	if g.shut && channel != 0 {
		_, err = g.input.Discard(length)
		return err
	}
	g.frameLeft = int64(length)
	return nil
}
