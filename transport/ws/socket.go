package ws

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"time"

	"nhooyr.io/websocket"
)

// closeTimeout is how long a client has to answer the closing handshake.
const closeTimeout = 500 * time.Millisecond

// socket makes a WebSocket look like a stream with a message on each line.
type socket struct {
	conn       *websocket.Conn
	cork       *cork
	log        *slog.Logger
	peer       string
	message    io.Reader      // the message being read, or nil
	hasContent bool           // the message has more than white space
	ended      bool           // the message has been read, and Read has yet to return its line end
	sending    io.WriteCloser // the outgoing message that is not finished, or nil

	closing sync.Once
	closed  chan struct{}
	workers sync.WaitGroup
}

func newSocket(conn *websocket.Conn, cork *cork, log *slog.Logger, peer string) *socket {
	s := &socket{conn: conn, cork: cork, log: log, peer: peer, closed: make(chan struct{})}
	s.workers.Go(s.keepAlive)
	return s
}

func (s *socket) Read(b []byte) (n int, err error) {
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
func (s *socket) Write(lines []byte) (int, error) {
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

func (s *socket) writePiece(text []byte, ends bool) (err error) {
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

// Close sends a close frame, and waits up to closeTimeout for the client's answer.
func (s *socket) Close() error {
	s.closing.Do(func() {
		close(s.closed)
		timeout := time.AfterFunc(closeTimeout, func() { _ = s.cork.Close() })
		defer timeout.Stop()
		_ = s.conn.Close(websocket.StatusGoingAway, "") // it fails if the client closed first
		_ = s.cork.Close()
	})
	return nil
}

func (s *socket) wait() {
	_ = s.Close()
	s.workers.Wait()
	s.cork.flushers.Wait()
}
