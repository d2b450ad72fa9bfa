package ws

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"

	"nhooyr.io/websocket"
)

// jsonSocket makes a WebSocket look like a stream with a message on each line.
type jsonSocket struct {
	*socket
	message    io.Reader      // the message being read, or nil
	hasContent bool           // the message has more than white space
	ended      bool           // the message has been read, and Read has yet to return its line end
	sending    io.WriteCloser // the outgoing message that is not finished, or nil
}

func (s *jsonSocket) Read(b []byte) (n int, err error) {
	if s.message == nil && !s.ended {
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
	// A message must become one line, so replace its line ends with tabs. That does not change whether it is valid
	// JSON.
	for rest := b[:n]; ; {
		i := bytes.IndexByte(rest, '\n')
		if i < 0 {
			break
		}
		rest[i], rest = '\t', rest[i:]
	}
	s.hasContent = s.hasContent || len(bytes.Trim(b[:n], " \t\r")) > 0
	wasBlank := s.ended && !s.hasContent
	if wasBlank && n < len(b) {
		b[n], s.hasContent = '?', true // a blank message must get an error reply, but the decoder ignores a blank line
		n++
	}
	if s.ended && n < len(b) {
		s.hasContent = false
		b[n], s.ended = '\n', false
		n++
	}
	return n, err
}

// Write sends each line as a message. A long line may arrive over several calls, and is then sent in fragments.
func (s *jsonSocket) Write(lines []byte) (int, error) {
	s.cork.hold()
	for line := range bytes.Lines(lines) {
		text, ends := bytes.CutSuffix(line, []byte("\n"))
		for more := true; more; {
			piece := text[:min(len(text), corkBytes)]
			text = text[len(piece):]
			more = len(text) > 0
			if err := s.writePiece(piece, ends && !more); err != nil {
				return 0, err
			}
			if err := s.cork.flushIfFull(); err != nil {
				return 0, err
			}
		}
	}
	return len(lines), s.cork.flush()
}

func (s *jsonSocket) writePiece(text []byte, ends bool) (err error) {
	if s.sending == nil {
		if ends {
			return s.conn.Write(context.Background(), websocket.MessageText, text)
		}
		if s.sending, err = s.conn.Writer(context.Background(), websocket.MessageText); err != nil {
			return err
		}
	}
	_, err = s.sending.Write(text)
	if err == nil && ends {
		err, s.sending = s.sending.Close(), nil
	}
	return err
}
