package conn

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
)

// testBroker is a real broker whose clients speak the protocol of [testHandler] over pipes, in virtual time.
type testBroker struct {
	*core.Broker
	t *testing.T
}

// smallBuffers gives all connections together 64 KiB for large commands, and 512 KiB for output.
var smallBuffers = core.Limits{MaxBufferBytes: 1 << 20}

// openBroker must be called in a synctest bubble. At the end of the test, it checks that the connections have returned
// all their memory.
func openBroker(t *testing.T, limits core.Limits) *testBroker {
	t.Helper()
	b, err := core.Open(core.Config{Path: filepath.Join(t.TempDir(), "coney.db"), MaxMessageBytes: 64 << 10, Limits: limits})
	must(t, err)
	t.Cleanup(func() {
		must(t, b.Close())
		pools := b.Budget()
		for name, used := range map[string]int{
			"connections": pools.Connections.Used(), "buffers": pools.Buffers.Used(), "parsed commands": pools.Parsed.Used(),
			"transactions": pools.Transactions.Used(), "input": pools.Input.Held(), "output": pools.Output.Unsent(),
		} {
			expect(t, "the budget used for "+name, used, 0)
		}
	})
	return &testBroker{b, t}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// onLoop runs work as a batch of its own, once every goroutine has done what it can.
func (b *testBroker) onLoop(work func(tx *store.Tx)) {
	b.t.Helper()
	synctest.Wait()
	must(b.t, b.Do(b.t.Context(), func(tx *store.Tx) error {
		work(tx)
		return nil
	}))
}

// pipeEnd is one end of a connection in memory. As with TCP, each direction can be closed by itself. Nothing is
// buffered, so a write waits until the other end reads.
type pipeEnd struct {
	in, out net.Conn
}

func newPipe() (near, far pipeEnd) {
	near.in, far.out = net.Pipe()
	far.in, near.out = net.Pipe()
	return near, far
}

func (p pipeEnd) Read(b []byte) (int, error)  { return p.in.Read(b) }
func (p pipeEnd) Write(b []byte) (int, error) { return p.out.Write(b) }
func (p pipeEnd) CloseWrite() error           { return p.out.Close() }
func (p pipeEnd) Close() error                { return errors.Join(p.in.Close(), p.out.Close()) }

// testHandler is a protocol of lines. A command is answered with its first word, unless Execute says otherwise.
type testHandler struct {
	*Conn[string]
	// waitFor is what the command "wait" waits for. With nil, the command finishes.
	waitFor atomic.Pointer[core.NotYet]
	// stay is the result of Closing.
	stay atomic.Bool
	// inBatch, if set, is called by the command "call".
	inBatch func(tx *store.Tx)

	executed, released atomic.Int64
}

func (h *testHandler) Parse(r *Reader) {
	for {
		r.Mark(0)
		line, err := r.ReadLine(8 << 20)
		if err != nil {
			return
		}
		if string(line) == "panic-in-parser" {
			panic("in the parser")
		}
		h.Push(string(line), len(line))
	}
}

func (h *testHandler) Execute(tx *store.Tx, command *string) *core.NotYet {
	h.executed.Add(1)
	verb, argument, _ := strings.Cut(*command, " ")
	size, _ := strconv.Atoi(argument)
	switch verb {
	case "wait":
		if notYet := h.waitFor.Load(); notYet != nil {
			return notYet
		}
	case "call":
		h.inBatch(tx)
	case "output": // is answered with a line of this many bytes
		h.AppendBody([]byte(strings.Repeat("x", size)))
		verb = ""
	case "retain":
		if err := h.Retain(size); err != nil {
			verb = "refused"
		}
	case "end":
		defer h.End(tx)
	case "end-and-await":
		defer h.EndAndAwaitHangUp(tx)
	case "panic-on-loop":
		panic("on the loop")
	}
	h.Staged = append(h.Staged, verb+"\n"...)
	return nil
}

func (h *testHandler) Closing(*store.Tx) bool {
	h.Staged = append(h.Staged, "closing\n"...)
	return h.stay.Load()
}

func (h *testHandler) Farewell(cause error, lost int) {
	h.Staged = fmt.Appendf(h.Staged, "farewell, %d lost: %v\n", lost, cause)
}

func (h *testHandler) Release(*store.Tx) { h.released.Add(1) }

// testClient is the client's end of a connection, together with the broker's end for the test to inspect.
type testClient struct {
	t      *testing.T
	broker *testBroker
	socket pipeEnd
	lines  *bufio.Reader
	server *testHandler
	served chan struct{} // closed when Serve has returned
}

func (b *testBroker) connect() *testClient { return b.connectAs(core.Peer{Local: true}) }

func (b *testBroker) connectAs(peer core.Peer) *testClient {
	near, far := newPipe()
	c := &testClient{
		t: b.t, broker: b, socket: near, lines: bufio.NewReader(near),
		server: &testHandler{Conn: NewConn[string](b.Broker, peer, far)}, served: make(chan struct{}),
	}
	go func() {
		defer close(c.served)
		c.server.Serve(c.server)
	}()
	b.t.Cleanup(func() { _ = near.Close() })
	synctest.Wait()
	return c
}

// send writes text, and waits until the broker has done all that it can do without time passing.
func (c *testClient) send(text string) {
	c.t.Helper()
	_, err := io.WriteString(c.socket, text)
	must(c.t, err)
	synctest.Wait()
}

// sendInBackground is send for text that the broker may not read at once. The channel gets the write's result.
func (c *testClient) sendInBackground(text string) <-chan error {
	written := make(chan error, 1)
	go func() {
		_, err := io.WriteString(c.socket, text)
		written <- err
	}()
	synctest.Wait()
	return written
}

// read returns the next line.
func (c *testClient) read() string {
	c.t.Helper()
	_ = c.socket.in.SetReadDeadline(time.Now().Add(time.Hour)) // fails only after a close, which the read reports
	line, err := c.lines.ReadString('\n')
	must(c.t, err)
	return strings.TrimSuffix(line, "\n")
}

func (c *testClient) expectLines(lines ...string) {
	c.t.Helper()
	for _, want := range lines {
		expect(c.t, "the next line", c.read(), want)
	}
}

func (c *testClient) expectEOF() {
	c.t.Helper()
	rest, err := io.ReadAll(c.lines)
	must(c.t, err)
	expect(c.t, "the last output", string(rest), "")
}

// expectFarewell reads a farewell that contains text, and then the end of the output.
func (c *testClient) expectFarewell(text string) {
	c.t.Helper()
	if line := c.read(); !strings.HasPrefix(line, "farewell") || !strings.Contains(line, text) {
		c.t.Errorf("got %q, want a farewell with %q", line, text)
	}
	c.expectEOF()
}

func (c *testClient) expectPhase(want phase) {
	c.t.Helper()
	var got phase
	c.broker.onLoop(func(*store.Tx) { got = c.server.phase })
	expect(c.t, "the phase", got, want)
}

func (c *testClient) expectWriter(want writerState) {
	c.t.Helper()
	synctest.Wait()
	c.server.Outbox.mu.Lock()
	defer c.server.Outbox.mu.Unlock()
	expect(c.t, "the writer's state", c.server.writer, want)
}

func (c *testClient) expectLogin(want loginState) {
	c.t.Helper()
	var got loginState
	c.broker.onLoop(func(*store.Tx) { got = c.server.login })
	expect(c.t, "the login state", got, want)
}

// expectServedAfter checks how long it takes from now until Serve returns.
func (c *testClient) expectServedAfter(want time.Duration) {
	c.t.Helper()
	start := time.Now()
	select {
	case <-c.served:
	case <-time.After(time.Hour):
	}
	expect(c.t, "the time until Serve returned", time.Since(start), want)
}

// block sends a command that blocks, followed by more text.
func (c *testClient) block(more string) {
	c.t.Helper()
	c.server.waitFor.Store(core.ErrBlocked)
	c.send("wait\n" + more)
}

func (c *testClient) unblock() {
	c.server.waitFor.Store(nil)
	c.server.Resume()
}

// padded returns the start of a command: its verb, and this many more bytes.
func padded(verb string, bytes int) string { return verb + " " + strings.Repeat("x", bytes) }
