package rabbitstream

import (
	"errors"
	"fmt"
	"io"
	"net"
	"reflect"
	"testing"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/server/conn"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/internal/test/streamtest"
	"github.com/coney/coney/stream"
)

var must = brokertest.Must

type fields = streamtest.Fields

// server is a broker with the stream "s".
type server struct {
	*broker.Broker
	tb      testing.TB
	options Options
	address string // empty if clients connect through pipes
}

func newServer(tb testing.TB, b *broker.Broker, options Options) *server {
	tb.Helper()
	must(tb, b.DeclareStream(tb.Context(), "s", stream.Options{}))
	return &server{Broker: b, tb: tb, options: options}
}

// start returns a server on a loopback port.
func start(tb testing.TB) *server {
	tb.Helper()
	return newServer(tb, brokertest.Open(tb), Options{}).listen()
}

// startInBubble returns a server that needs no socket, for a test that controls time.
func startInBubble(tb testing.TB) *server {
	tb.Helper()
	return newServer(tb, brokertest.Open(tb), Options{})
}

func (s *server) listen() *server {
	s.address = brokertest.Serve(s.tb, func(l net.Listener) error { return Serve(s.Broker, l, s.options) })
	return s
}

// client is a connection whose helpers end the test on an error.
type client struct {
	*streamtest.Conn
	tb testing.TB
}

// dial returns a client that has sent nothing.
func (s *server) dial() client {
	s.tb.Helper()
	var socket net.Conn
	var err error
	if s.address != "" {
		socket, err = net.Dial("tcp", s.address)
	} else {
		var far net.Conn
		socket, far = net.Pipe()
		options, _ := s.options.withDefaults()
		err = conn.Go(core.Of(s.Broker), func() { serve(core.Of(s.Broker), far, &options) })
	}
	must(s.tb, err)
	s.tb.Cleanup(func() { _ = socket.Close() })
	return client{streamtest.NewConn(socket), s.tb}
}

func (s *server) connect() client {
	s.tb.Helper()
	c := s.dial()
	must(s.tb, c.Handshake("guest", "guest", "/"))
	return c
}

// publisher returns a client whose publisher 0 is on "s".
func (s *server) publisher(name string) client {
	s.tb.Helper()
	c := s.connect()
	must(s.tb, c.DeclarePublisher(0, name, "s"))
	return c
}

// bodies returns the bodies in a stream.
func (s *server) bodies(name string) (all []string) {
	s.tb.Helper()
	for m, err := range s.Browse(s.tb.Context(), name, stream.First()) {
		must(s.tb, err)
		all = append(all, string(m.Body))
	}
	return all
}

func (c client) call(k streamtest.Key, f fields) *streamtest.Frame {
	c.tb.Helper()
	response, err := c.Call(k, f)
	must(c.tb, err)
	return response
}

// answers checks the code with which a request is answered.
func (c client) answers(want streamtest.Code, k streamtest.Key, f fields) {
	c.tb.Helper()
	_, err := c.Call(k, f)
	hasCode(c.tb, err, want)
}

func (c client) expect(k streamtest.Key) *streamtest.Frame {
	c.tb.Helper()
	f, err := c.Expect(k)
	must(c.tb, err)
	return f
}

// publish sends bodies in one frame of publisher 0, and waits for their confirms.
func (c client) publish(firstID uint64, bodies ...string) {
	c.tb.Helper()
	var messages [][]byte
	for _, body := range bodies {
		messages = append(messages, streamtest.Data(body))
	}
	must(c.tb, c.Publish(0, firstID, messages...))
	for next := firstID; next != firstID+uint64(len(bodies)); {
		ids, err := c.Confirmed()
		must(c.tb, err)
		for _, id := range ids {
			equal(c.tb, id, next)
			next++
		}
	}
}

func (c client) chunk() streamtest.Chunk {
	c.tb.Helper()
	chunk, err := c.Chunk()
	must(c.tb, err)
	return chunk
}

// span describes the next chunk by its first offset and its number of entries, as in 3+2.
func (c client) span() string {
	c.tb.Helper()
	chunk := c.chunk()
	return fmt.Sprintf("%d+%d", chunk.FirstOffset, len(chunk.Messages))
}

// isQuiet checks that the broker has sent nothing that the test has not read.
func (c client) isQuiet() {
	c.tb.Helper()
	for range 2 { // what the first request causes comes after its response
		c.call(streamtest.Metadata, fields{}.Texts())
	}
	if c.Skipped() > 0 {
		f, _ := c.Next()
		c.tb.Fatalf("unexpected frame %#x: %q", f.Key, f.Rest)
	}
}

func (c client) isDisconnected() {
	c.tb.Helper()
	if f, err := c.Next(); !errors.Is(err, io.EOF) {
		c.tb.Fatalf("got %+v and %v, want the end of the connection", f, err)
	}
}

// isClosedWith checks that the broker sends a Close frame with a code, and then hangs up.
func (c client) isClosedWith(want streamtest.Code) {
	c.tb.Helper()
	_, err := c.Expect(streamtest.Heartbeat)
	hasCode(c.tb, err, want)
	c.isDisconnected()
}

func hasCode(tb testing.TB, err error, want streamtest.Code) {
	tb.Helper()
	if !errors.Is(err, want) && (err != nil || want != streamtest.OK) {
		tb.Fatalf("got %v, want %v", err, want)
	}
}

func equal[T any](tb testing.TB, got, want T) {
	tb.Helper()
	if !reflect.DeepEqual(got, want) {
		tb.Fatalf("got %.300v, want %.300v", fmt.Sprint(got), fmt.Sprint(want))
	}
}
