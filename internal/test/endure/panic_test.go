package endure

import (
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/internal/test/streamtest"
	"github.com/coney/coney/transport/amqp"
	"github.com/coney/coney/transport/line"
	"github.com/coney/coney/transport/mqtt"
	"github.com/coney/coney/transport/rabbitstream"
	"github.com/coney/coney/transport/resp"
)

// panicListener accepts connections that panic once, in the first read or the first write.
type panicListener struct {
	net.Listener
	in string
}

type panicConn struct {
	net.Conn
	in       string
	panicked atomic.Bool
}

func (l panicListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return &panicConn{Conn: conn, in: l.in}, err
}

func (c *panicConn) maybePanic(in string) {
	if in == c.in && !c.panicked.Swap(true) {
		panic("in a " + in)
	}
}

func (c *panicConn) Read(b []byte) (int, error) {
	c.maybePanic("read")
	return c.Conn.Read(b)
}

func (c *panicConn) Write(b []byte) (int, error) {
	c.maybePanic("write")
	return c.Conn.Write(b)
}

func TestAPanicEndsOnlyItsOwnConnection(t *testing.T) {
	t.Parallel()
	s := serve(t, brokertest.Path(t), core.Config{})
	bystander := s.dial(s.line).ask("QUEUE q", "OK").ask("PUBLISH q :held", "OK").ask("GET q", "tag=1")
	mqttConnect := string((&mqttwire.Connect{Version: mqttwire.V311, CleanStart: true}).Append(nil, mqttwire.V311))
	streamClose := string(streamtest.Encode(streamtest.Close, 1, streamtest.Fields{}.Uint32(1).Uint16(1).Text("")))
	for greeting, serve := range map[string]func(net.Listener) error{
		"HELLO\n":              func(l net.Listener) error { return line.Serve(s.Broker, l) },
		"PING\r\n":             func(l net.Listener) error { return resp.Serve(s.Broker, l, resp.Options{}) },
		"AMQP\x00\x00\x09\x01": func(l net.Listener) error { return amqp.Serve(s.Broker, l, amqp.Options{}) },
		mqttConnect:            func(l net.Listener) error { return mqtt.Serve(s.Broker, l, mqtt.Options{}) },
		streamClose:            func(l net.Listener) error { return rabbitstream.Serve(s.Broker, l, rabbitstream.Options{}) },
	} {
		for _, in := range []string{"read", "write"} {
			victim := s.dial(brokertest.Serve(t, func(l net.Listener) error { return serve(panicListener{l, in}) }))
			_, _ = io.WriteString(victim, greeting) // the broker may have closed the connection already
			_, _ = io.ReadAll(victim)               // this ends in a reset if the greeting was not read
		}
	}
	bystander.ask("ACK 1", "OK")
	if n := strings.Count(s.log.String(), "panic in a connection"); n != 10 {
		t.Errorf("the log has %d panics", n)
	}
}
