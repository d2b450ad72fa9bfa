package resp_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/transport/resp"
)

// timeout is how long a test waits for something that must happen.
const timeout = 60 * time.Second

// server is a broker on a real file that can be restarted.
type server struct {
	*broker.Broker
	tb            testing.TB
	path, address string
	settings      broker.Options
	options       resp.Options
}

func start(tb testing.TB) *server {
	tb.Helper()
	return startWith(tb, broker.Options{}, resp.Options{})
}

func startWith(tb testing.TB, settings broker.Options, options resp.Options) *server {
	tb.Helper()
	s := &server{tb: tb, path: brokertest.Path(tb), settings: settings, options: options}
	s.open()
	return s
}

func (s *server) open() {
	b := brokertest.OpenAt(s.tb, s.path, s.settings)
	s.Broker, s.address = b, brokertest.Serve(s.tb, func(l net.Listener) error { return resp.Serve(b, l, s.options) })
}

func (s *server) restart() {
	brokertest.Must(s.tb, s.Close())
	s.open()
}

func (s *server) dial() *client { return dial(s.tb, "tcp", s.address) }

// client speaks the protocol itself, so that tests see the exact types of replies.
type client struct {
	net.Conn
	tb testing.TB
	r  *bufio.Reader
}

func dial(tb testing.TB, network, address string) *client {
	tb.Helper()
	conn, err := net.Dial(network, address)
	brokertest.Must(tb, err)
	return wrap(tb, conn)
}

func wrap(tb testing.TB, conn net.Conn) *client {
	tb.Helper()
	tb.Cleanup(func() { _ = conn.Close() })
	return &client{Conn: conn, tb: tb, r: bufio.NewReader(conn)}
}

// value is a reply: its type's first byte, and its text or its elements.
type value struct {
	kind  byte
	text  string
	items []value
}

// String writes a bulk string bare, an array in brackets, and all else after its type.
func (v value) String() string {
	if v.items == nil {
		return strings.TrimPrefix(string(v.kind), "$") + v.text
	}
	items := make([]string, len(v.items))
	for i, item := range v.items {
		items[i] = item.String()
	}
	return strings.TrimPrefix(string(v.kind), "*") + "[" + strings.Join(items, " ") + "]"
}

func encode(commands ...[]string) (b []byte) {
	for _, args := range commands {
		b = fmt.Appendf(b, "*%d\r\n", len(args))
		for _, arg := range args {
			b = fmt.Appendf(b, "$%d\r\n%s\r\n", len(arg), arg)
		}
	}
	return b
}

func (c *client) write(b []byte) {
	c.tb.Helper()
	_, err := c.Write(b)
	brokertest.Must(c.tb, err)
}

// send sends commands whose arguments have no spaces, in one write.
func (c *client) send(commands ...string) {
	c.tb.Helper()
	var b []byte
	for _, command := range commands {
		b = append(b, encode(strings.Fields(command))...)
	}
	c.write(b)
}

func (c *client) read() value {
	c.tb.Helper()
	brokertest.Must(c.tb, c.SetReadDeadline(time.Now().Add(timeout)))
	v, err := readValue(c.r)
	brokertest.Must(c.tb, err)
	return v
}

func readValue(r *bufio.Reader) (value, error) {
	line, err := r.ReadString('\n')
	if err != nil {
		return value{}, err
	}
	v := value{kind: line[0], text: strings.TrimSuffix(line[1:], "\r\n")}
	n, _ := strconv.Atoi(v.text)
	switch {
	case n < 0 && v.kind != ':':
		return value{kind: '_', text: string(v.kind)}, nil
	case v.kind == '$' || v.kind == '=':
		b := make([]byte, n+2)
		_, err = io.ReadFull(r, b)
		v.text = string(b[:n])
	case strings.IndexByte("*%~>", v.kind) >= 0:
		if v.kind == '%' {
			n *= 2
		}
		v.text, v.items = "", make([]value, n)
		for i := 0; i < n && err == nil; i++ {
			v.items[i], err = readValue(r)
		}
	}
	return v, err
}

func (c *client) do(command string) value {
	c.tb.Helper()
	c.send(command)
	return c.read()
}

// expect reads a reply. A want that ends in … is a prefix.
func (c *client) expect(want string) {
	c.tb.Helper()
	got := c.read().String()
	if prefix, open := strings.CutSuffix(want, "…"); got != want && (!open || !strings.HasPrefix(got, prefix)) {
		c.tb.Fatalf("got %.300q, want %.300q", got, want)
	}
}

// check takes commands, each followed by its reply.
func (c *client) check(pairs ...string) {
	c.tb.Helper()
	for i := 0; i < len(pairs); i += 2 {
		c.send(pairs[i])
		c.expect(pairs[i+1])
	}
}

func (c *client) expectClosed() {
	c.tb.Helper()
	brokertest.Must(c.tb, c.SetReadDeadline(time.Now().Add(timeout)))
	if rest, err := io.ReadAll(c.r); len(rest) > 0 || err != nil {
		c.tb.Fatalf("got %.100q and %v, want the connection closed", rest, err)
	}
}

// awaitInfo waits until INFO has a line.
func (c *client) awaitInfo(line string) {
	c.tb.Helper()
	for deadline := time.Now().Add(timeout); !strings.Contains(c.do("INFO").text, "\n"+line+"\r"); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			c.tb.Fatalf("INFO never had %s", line)
		}
	}
}

// fill runs a command for each number from 1 to n, none of which may fail.
func (c *client) fill(n int, command func(i int) string) {
	c.tb.Helper()
	for from := 1; from <= n; from += 2000 {
		var commands []string
		for i := from; i < from+2000 && i <= n; i++ {
			commands = append(commands, command(i))
		}
		c.send(commands...)
		for range commands {
			if v := c.read(); v.kind == '-' {
				c.tb.Fatal(v)
			}
		}
	}
}
