package ws

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
)

// jsonSocket makes a WebSocket look like a stream with a message on each line.
type jsonSocket struct {
	*socket
	message    io.Reader // the message being read, or nil
	hasContent bool      // the message has more than white space
	ended      bool      // the message has been read, and Read has yet to return its line end
	sending    bool      // an outgoing message is not finished
}

func (s *jsonSocket) Read(b []byte) (n int, err error) {
	if s.message == nil && !s.ended {
		if n = s.takeMessages(b); n > 0 {
			return n, nil
		}
		if _, s.message, err = s.conn.Reader(context.Background()); err != nil {
			s.message = nil
			return 0, errors.Join(net.ErrClosed, err)
		}
	}
	for s.message != nil && n < len(b) && err == nil {
		var more int
		more, err = s.message.Read(b[n:])
		n += more
		if err == io.EOF { //nolint:errorlint // A wrapped EOF is a broken connection, not a whole message.
			s.message, s.ended, err = nil, true, nil
		}
	}
	s.hasContent = flatten(b[:n]) || s.hasContent
	wasBlank := s.ended && !s.hasContent
	if wasBlank && n < len(b) {
		b[n], s.hasContent = blankMessage, true
		n++
	}
	if s.ended && n < len(b) {
		s.hasContent = false
		b[n], s.ended = '\n', false
		n++
	}
	return n, err
}

// takeMessages copies as many whole messages to b as have arrived and fit, each as a line.
func (s *jsonSocket) takeMessages(b []byte) (n int) {
	const added = 2 // a blankMessage and a line end
	for len(b)-n > added {
		size, taken := s.frames.takeMessage(b[n:len(b)-added], textFrame)
		if !taken {
			break
		}
		end := n + size
		if !flatten(b[n:end]) {
			b[end] = blankMessage
			end++
		}
		b[end] = '\n'
		n = end + 1
	}
	return n
}

// blankMessage is added to a message that has only white space. Such a message must get an error reply, but the decoder
// ignores a blank line.
const blankMessage = '?'

// flatten replaces the line ends in a message with tabs, which does not change whether it is valid JSON. It reports
// whether the message has more than white space.
func flatten(message []byte) (hasContent bool) {
	for rest := message; ; {
		i := bytes.IndexByte(rest, '\n')
		if i < 0 {
			return len(bytes.TrimLeft(message, " \t\r")) > 0
		}
		rest[i], rest = '\t', rest[i:]
	}
}

// Write sends each line as a message. A long line may arrive over several calls, and is then sent in fragments.
func (s *jsonSocket) Write(lines []byte) (int, error) {
	for line := range bytes.Lines(lines) {
		text, ends := bytes.CutSuffix(line, []byte("\n"))
		for more := true; more; {
			piece := text[:min(len(text), corkBytes)]
			text = text[len(piece):]
			more = len(text) > 0
			if err := s.sendPiece(piece, ends && !more); err != nil {
				return 0, err
			}
		}
	}
	return len(lines), s.cork.flush()
}

func (s *jsonSocket) sendPiece(text []byte, ends bool) error {
	first := byte(textFrame)
	if s.sending {
		first = continuationFrame
	}
	if ends {
		first |= finalBit
	}
	s.sending = !ends
	return s.cork.send(first, text)
}
