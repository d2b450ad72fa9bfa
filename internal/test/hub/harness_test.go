package hub

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/offline/repair"
	"github.com/coney/coney/internal/offline/snapshot"
	"github.com/coney/coney/internal/server/native"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/test/brokertest"
)

// hub is a broker with the stream temps, which keeps its newest entries.
type hub struct {
	testing.TB
	*broker.Broker
	path string
	// local is a client of the file itself, as a command is. What it puts counts as merged.
	local   *client
	sockets []net.Conn
}

func open(tb testing.TB, path string, options broker.Options) *hub {
	tb.Helper()
	h := &hub{TB: tb, Broker: brokertest.OpenAt(tb, path, options), path: path}
	h.local = h.connectAs(core.Peer{Protocol: "line", Local: true, Privileged: true})
	h.local.expect("STREAM temps latest=true", "OK")
	return h
}

func newHub(tb testing.TB) *hub {
	tb.Helper()
	return open(tb, brokertest.Path(tb), broker.Options{})
}

// inBubble runs a test on a new hub, with a clock that the test controls.
func inBubble(t *testing.T, test func(*hub)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(newHub(t)) })
}

func (h *hub) must(err error) {
	h.Helper()
	brokertest.Must(h.TB, err)
}

func (h *hub) restarted() *hub {
	h.Helper()
	for _, socket := range h.sockets {
		h.must(socket.Close()) // or the broker would wait for them to read its notice
	}
	h.must(h.Close())
	return open(h.TB, h.path, broker.Options{})
}

// crashed returns the path of a copy of the file as a crash would leave it now. The broker must be idle.
func (h *hub) crashed() string {
	h.Helper()
	path := brokertest.Path(h.TB)
	for _, suffix := range []string{"", "-wal"} {
		bytes, err := os.ReadFile(h.path + suffix)
		h.must(err)
		h.must(os.WriteFile(path+suffix, bytes, 0o600))
	}
	return path
}

func (h *hub) snapshot() string {
	h.Helper()
	source, err := reader.Open(h.Context(), h.path)
	h.must(err)
	path := brokertest.Path(h.TB)
	_, err = snapshot.Write(h.Context(), source, snapshot.Target{Path: path}, snapshot.Options{})
	h.must(err)
	h.must(source.Close())
	return path
}

func (h *hub) expectSound(path string) {
	h.Helper()
	report, err := repair.Check(h.Context(), path)
	if err != nil || len(report.Findings) > 0 {
		h.Errorf("check found %+v, %v", report, err)
	}
}

// expectRows checks the answer to a query, written with spaces between values and semicolons between rows.
func (h *hub) expectRows(path, query, want string) {
	h.Helper()
	file, err := reader.Open(h.Context(), path)
	h.must(err)
	var rows []string
	h.must(file.Query(h.Context(), query, func([]string) {}, func(values []any) error {
		rows = append(rows, strings.TrimSpace(fmt.Sprintln(values...)))
		return nil
	}))
	h.must(file.Close())
	if got := strings.Join(rows, "; "); got != want {
		h.Errorf("%s gave %q, want %q", query, got, want)
	}
}

func (h *hub) onLoop(do func(*store.Tx) error) {
	h.Helper()
	h.must(core.Of(h.Broker).Do(h.Context(), do))
}

// expectOrigins checks each origin's name, connection, last offset, lag and gaps.
func (h *hub) expectOrigins(stream, want string) {
	h.Helper()
	all, err := h.Origins(h.Context(), stream)
	h.must(err)
	text := func(n *int64) string {
		if n == nil {
			return "-"
		}
		return fmt.Sprint(*n)
	}
	var rows []string
	for _, o := range all {
		state := map[bool]string{false: "gone", true: "connected"}[o.Connected]
		if o.LastHeard.IsZero() {
			state = "never"
		}
		rows = append(rows, fmt.Sprintf("%s %s offset=%s lag=%s gaps=%d", o.Origin, state, text(o.LastOffset), text(o.Lag), o.Gaps))
	}
	if got := strings.Join(rows, "; "); got != want {
		h.Errorf("the origins of %s are %q, want %q", stream, got, want)
	}
}

// expectLatest checks the newest entries of temps, each written as origin/key=body.
func (h *hub) expectLatest(options broker.LatestOptions, want string) {
	h.Helper()
	var rows []string
	for e, err := range h.Latest(h.Context(), "temps", options) {
		h.must(err)
		name := ""
		if e.Origin != nil {
			name = e.Origin.Name
		}
		rows = append(rows, fmt.Sprintf("%s/%s=%s", name, e.Key, e.Body))
	}
	if got := strings.Join(rows, " "); got != want {
		h.Errorf("the newest entries of %+v are %q, want %q", options, got, want)
	}
}

// client speaks the line protocol.
type client struct {
	testing.TB
	net.Conn
	in *bufio.Reader
}

func (h *hub) connect() *client { return h.connectAs(core.Peer{Protocol: "line", Local: true}) }

func (h *hub) connectAs(peer core.Peer) *client {
	near, far := net.Pipe()
	h.sockets = append(h.sockets, near)
	done := make(chan struct{})
	go func() {
		defer close(done)
		native.ServeLines(core.Of(h.Broker), peer, far)
	}()
	h.Cleanup(func() {
		_ = near.Close()
		<-done
	})
	return &client{h.TB, near, bufio.NewReader(near)}
}

// addDevice adds a user who is tied to the origin of the same name, and returns its token.
func (h *hub) addDevice(name string) string {
	h.Helper()
	h.local.expect(fmt.Sprintf("USER %s origin=%[1]s\nGRANT %[1]s write=.* read=.*", name), "OK\nOK")
	token, err := h.CreateToken(h.Context(), name, broker.TokenOptions{})
	h.must(err)
	return token.Token
}

func (h *hub) connectDevice(name string) *client {
	h.Helper()
	token := h.addDevice(name)
	c := h.connect()
	c.expect("AUTH - "+token, "OK")
	return c
}

// ask sends commands, one on each line, and returns all the replies.
func (c *client) ask(commands string) string {
	c.Helper()
	go io.WriteString(c, commands+"\n") //nolint:errcheck // The read below fails too.
	var replies strings.Builder
	for left := strings.Count(commands, "\n") + 1; left > 0; {
		line, err := c.in.ReadString('\n')
		brokertest.Must(c.TB, err)
		replies.WriteString(line)
		if strings.HasPrefix(line, "OK") || strings.HasPrefix(line, "ERR") {
			left--
		}
	}
	return replies.String()
}

// expect checks that the replies have these parts, in order, and no error unless the first part is one.
func (c *client) expect(commands string, parts ...string) {
	c.Helper()
	answer := c.ask(commands)
	rest, found := answer, strings.Contains(answer, "ERR") == strings.HasPrefix(parts[0], "ERR")
	for i := 0; found && i < len(parts); i++ {
		_, rest, found = strings.Cut(rest, parts[i])
	}
	if !found {
		c.Fatalf("%.300s gave\n%.1000s\nwant %q", commands, answer, parts)
	}
}

// put returns a PUT to temps of a message with the key t.
func put(origin, stream string, offset, time int, body string) string {
	return fmt.Sprintf("PUT temps key=t origin=%s origin-stream=%s origin-offset=%d origin-time=%d :%s", origin, stream, offset, time, body)
}

func lines(n int, line func(i int) string) string {
	all := make([]string, n)
	for i := range all {
		all[i] = line(i)
	}
	return strings.Join(all, "\n")
}

// puts returns the PUTs of a device's offsets from first to last. Their times rise with the offsets.
func puts(origin, stream string, first, last int) string {
	return lines(last-first+1, func(i int) string { return put(origin, stream, first+i, 1000+first+i, fmt.Sprint(first+i)) })
}
