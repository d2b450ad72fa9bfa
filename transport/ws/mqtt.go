package ws

import (
	"context"
	"errors"
	"io"
	"net"

	"nhooyr.io/websocket"

	"github.com/coney/coney/internal/proto/mqttwire"
)

// mqttSubprotocols are the names under which clients ask for MQTT. Clients of MQTT 3.1 send the second.
var mqttSubprotocols = []string{"mqtt", "mqttv3.1"}

// errTextMessage is bad input to the MQTT server, which logs it and tells the client.
var errTextMessage = &mqttwire.Error{Reason: mqttwire.ProtocolError, Text: "MQTT needs binary WebSocket messages, and the client sent text"}

// mqttSocket makes a WebSocket's binary messages look like one stream of bytes. In both directions, a message may hold
// several packets or a part of one.
type mqttSocket struct {
	*socket
	message io.Reader // the message being read, or nil
	readErr error     // ends the input for good
}

func (s *mqttSocket) Read(b []byte) (n int, err error) {
	for n == 0 && len(b) > 0 && s.readErr == nil {
		if s.message == nil {
			n = s.takeMessages(b)
		}
		if n > 0 {
			break
		}
		if s.message == nil {
			s.message, s.readErr = s.nextMessage()
			continue
		}
		n, err = s.message.Read(b)
		if err == io.EOF { // a wrapped EOF is a broken connection, not a whole message
			s.message = nil
		} else {
			s.readErr = err
		}
	}
	return n, s.readErr
}

// takeMessages copies as many whole messages to b as have arrived and fit.
func (s *mqttSocket) takeMessages(b []byte) (n int) {
	for {
		size, taken := s.frames.takeMessage(b[n:], binaryFrame)
		if !taken {
			return n
		}
		n += size
	}
}

func (s *mqttSocket) nextMessage() (io.Reader, error) {
	kind, message, err := s.conn.Reader(context.Background())
	switch {
	case err != nil:
		return nil, errors.Join(net.ErrClosed, err)
	case kind != websocket.MessageBinary:
		return nil, errTextMessage
	}
	return message, nil
}

// Write sends b in messages of up to corkBytes.
func (s *mqttSocket) Write(b []byte) (n int, err error) {
	for n < len(b) {
		piece := b[n:min(len(b), n+corkBytes)]
		if err := s.cork.send(finalBit|binaryFrame, piece); err != nil {
			return n, err
		}
		n += len(piece)
	}
	return n, s.cork.flush()
}
