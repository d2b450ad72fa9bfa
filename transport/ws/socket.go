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

// closePatience is how long a client gets to answer the closing handshake.
const closePatience = 500 * time.Millisecond

// socket makes a WebSocket look like a stream with a message on each line.
type socket struct {
	conn    *websocket.Conn
	cork    *cork
	log     *slog.Logger
	peer    string
	message io.Reader      // the one being read, or nil
	spoke   bool           // it has more than white space
	ended   bool           // it has been read, and its line end is still to give
	sending io.WriteCloser // the message whose end is still to be written, or nil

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
		if n += more; err == io.EOF { //nolint:errorlint // A wrapped EOF is a broken connection, not a whole message.
			s.message, s.ended, err = nil, true, nil
		}
	}
	// JSON allows a tab wherever it allows a line end, and nowhere else.
	for rest := b[:n]; ; {
		i := bytes.IndexByte(rest, '\n')
		if i < 0 {
			break
		}
		rest[i], rest = '\t', rest[i:]
	}
	if s.spoke = s.spoke || len(bytes.Trim(b[:n], " \t\r")) > 0; s.ended && !s.spoke && n < len(b) {
		b[n], s.spoke = '?', true // a blank line would get no reply, and a blank message should
		n++
	}
	if s.ended && n < len(b) {
		s.spoke = false
		b[n], s.ended = '\n', false
		n++
	}
	return n, err
}

// Write sends each line as a message. A long one may come, and then goes, in pieces.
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
	if _, err = s.sending.Write(text); err == nil && ends {
		err, s.sending = s.sending.Close(), nil
	}
	return err
}

// Close says goodbye if the client is listening, and does not wait for one that is stuck.
func (s *socket) Close() error {
	s.closing.Do(func() {
		close(s.closed)
		impatient := time.AfterFunc(closePatience, func() { _ = s.cork.Close() })
		defer impatient.Stop()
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
