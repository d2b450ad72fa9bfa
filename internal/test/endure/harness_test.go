package endure

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/internal/test/mqtttest"
	"github.com/coney/coney/internal/test/streamtest"
	"github.com/coney/coney/transport/amqp"
	"github.com/coney/coney/transport/line"
	"github.com/coney/coney/transport/mqtt"
	"github.com/coney/coney/transport/rabbitstream"
	"github.com/coney/coney/transport/resp"
	"github.com/coney/coney/transport/ws"
)

var must = brokertest.Must

// waitTimeout is how long a test waits for something that should happen at once.
const waitTimeout = time.Minute

func TestMain(m *testing.M) {
	brokertest.SetParallel(4) // many tests wait for a timeout or a sync
	m.Run()
}

// server is a broker with a listener for each protocol.
type server struct {
	*broker.Broker
	t                          *testing.T
	log                        *logBuffer
	line, ws, amqp, resp, mqtt string
	rabbitStream               string
	clients                    []net.Conn
}

// open opens a broker with no listeners. The cleanup ignores Close's error, so a test that cares must call Close
// itself.
func open(t *testing.T, path string, options core.Config) *server {
	t.Helper()
	s := &server{t: t, log: &logBuffer{}}
	options.Log = slog.New(slog.NewTextHandler(s.log, nil))
	var err error
	options.Path = path
	s.Broker, err = broker.OpenConfig(options)
	must(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func serve(t *testing.T, path string, options core.Config) *server {
	t.Helper()
	s := open(t, path, options)
	s.line = brokertest.Serve(t, func(l net.Listener) error { return line.Serve(s.Broker, l) })
	s.ws = brokertest.Serve(t, func(l net.Listener) error { return ws.Serve(s.Broker, l, ws.Options{}) })
	s.amqp = brokertest.Serve(t, func(l net.Listener) error { return amqp.Serve(s.Broker, l, amqp.Options{}) })
	s.resp = brokertest.Serve(t, func(l net.Listener) error { return resp.Serve(s.Broker, l, resp.Options{}) })
	s.mqtt = brokertest.Serve(t, func(l net.Listener) error { return mqtt.Serve(s.Broker, l, mqtt.Options{}) })
	s.serveRabbitStream()
	return s
}

func (s *server) serveRabbitStream() {
	s.rabbitStream = brokertest.Serve(s.t, func(l net.Listener) error { return rabbitstream.Serve(s.Broker, l, rabbitstream.Options{}) })
}

func (s *server) amqpURL() string { return "amqp://guest:guest@" + s.amqp + "/" }

func (s *server) awaitLog(text string) {
	s.t.Helper()
	eventually(s.t, "the log says "+text, func() bool { return strings.Contains(s.log.String(), text) })
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logBuffer) Write(b []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(b)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for began := time.Now(); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Since(began) > waitTimeout {
			t.Fatalf("it never happened that %s", what)
		}
	}
}

// client speaks any line-based protocol.
type client struct {
	net.Conn
	t       *testing.T
	replies *bufio.Reader
}

func (s *server) dial(address string) *client {
	s.t.Helper()
	conn, err := net.Dial("tcp", address)
	must(s.t, err)
	must(s.t, conn.SetDeadline(time.Now().Add(2*waitTimeout)))
	s.t.Cleanup(func() { _ = conn.Close() })
	s.clients = append(s.clients, conn)
	return &client{conn, s.t, bufio.NewReader(conn)}
}

// persist connects as often as it takes to bring one end of a flow to a count.
func (s *server) persist(address string, connect func(net.Conn) error, work func(count int) error, count int) {
	for !s.t.Failed() {
		socket, err := net.Dial("tcp", address)
		if err != nil {
			s.t.Error(err)
			return
		}
		if err = connect(socket); err == nil {
			err = work(count)
		}
		_ = socket.Close()
		if err == nil {
			return
		} else if errors.Is(err, mqtttest.ErrBrokenPromise) || errors.Is(err, streamtest.ErrBrokenPromise) || errors.Is(err, os.ErrDeadlineExceeded) {
			s.t.Error(err)
		}
	}
}

// hangUp closes the clients' connections, so that closing the broker need not wait for them.
func (s *server) hangUp() {
	for _, conn := range s.clients {
		_ = conn.Close()
	}
}

func (c *client) send(text string) *client {
	c.t.Helper()
	_, err := io.WriteString(c, text)
	must(c.t, err)
	return c
}

// next returns the next line, or the error's text if reading fails.
func (c *client) next() string {
	text, err := c.replies.ReadString('\n')
	if err != nil {
		return err.Error()
	}
	return strings.TrimRight(text, "\r\n")
}

// expect reads one line for each part, and checks that the line contains the part.
func (c *client) expect(parts ...string) *client {
	c.t.Helper()
	for _, part := range parts {
		if got := c.next(); !strings.Contains(got, part) {
			c.t.Fatalf("got %.200q, want a line with %.200q", got, part)
		}
	}
	return c
}

func (c *client) ask(command, part string) *client {
	c.t.Helper()
	return c.send(command + "\r\n").expect(part)
}
