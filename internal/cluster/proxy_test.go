//go:build unix

package cluster_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coney/coney/internal/test/brokertest"
)

// proxy carries the links from one node to another. While it is cut it holds their bytes back, as a
// broken network does, and tells neither end.
type proxy struct {
	listener net.Listener
	uplink   *uplink
	target   *node
	workers  sync.WaitGroup

	mu     sync.Mutex
	healed chan struct{} // nil unless it is cut
	conns  map[net.Conn]bool

	breakNext atomic.Bool // the next connection breaks as soon as it is made
}

func newProxy(t *testing.T, from *uplink, target *node) *proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	brokertest.Must(t, err)
	p := &proxy{listener: listener, uplink: from, target: target, conns: map[net.Conn]bool{}}
	p.workers.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			p.workers.Go(func() { p.serve(conn) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		p.heal(true)
		p.workers.Wait()
	})
	return p
}

func (p *proxy) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.healed == nil {
		p.healed = make(chan struct{})
	}
}

// heal delivers what was held back, or with reset breaks the connections that were cut.
func (p *proxy) heal(reset bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.healed == nil {
		return
	}
	for conn := range p.conns {
		if reset {
			_ = conn.Close()
		}
	}
	close(p.healed)
	p.healed = nil
}

// reset breaks the connections, and lets new ones through.
func (p *proxy) reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for conn := range p.conns {
		_ = conn.Close()
	}
}

func (p *proxy) wait() {
	p.mu.Lock()
	healed := p.healed
	p.mu.Unlock()
	if healed != nil {
		<-healed
	}
}

func (p *proxy) serve(near net.Conn) {
	defer near.Close()
	if p.breakNext.Swap(false) {
		return
	}
	p.wait()
	far, err := p.target.dial("cluster")
	if err != nil {
		return
	}
	defer far.Close()
	p.mu.Lock()
	p.conns[near], p.conns[far] = true, true
	p.mu.Unlock()
	var back sync.WaitGroup
	back.Go(func() { p.carry(near, far, &p.target.uplink) })
	p.carry(far, near, p.uplink)
	back.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.conns, near)
	delete(p.conns, far)
}

func (p *proxy) carry(to, from net.Conn, sender *uplink) {
	for buffer := make([]byte, 32<<10); ; {
		n, err := from.Read(buffer)
		sender.delay(n)
		p.wait()
		if err == nil {
			_, err = to.Write(buffer[:n])
		}
		if tcp, ok := to.(*net.TCPConn); ok && errors.Is(err, io.EOF) {
			_ = tcp.CloseWrite()
			return
		} else if err != nil {
			_, _ = to.Close(), from.Close()
			return
		}
	}
}

// uplink is a node's network card, which all its links share. It has no limit until setRate.
type uplink struct {
	mu             sync.Mutex
	bytesPerSecond int
	freeAt         time.Time
}

func (u *uplink) setRate(bytesPerSecond int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.bytesPerSecond = bytesPerSecond
}

// delay waits until this many bytes have had their turn.
func (u *uplink) delay(bytes int) {
	u.mu.Lock()
	if u.freeAt.Before(time.Now()) {
		u.freeAt = time.Now()
	}
	if u.bytesPerSecond > 0 {
		u.freeAt = u.freeAt.Add(time.Duration(bytes) * time.Second / time.Duration(u.bytesPerSecond))
	}
	wait := time.Until(u.freeAt)
	u.mu.Unlock()
	time.Sleep(wait)
}

func (n *node) dial(protocol string) (net.Conn, error) {
	address := n.address(protocol)
	if address == "" {
		return nil, fmt.Errorf("node %s is down", n.name)
	}
	return net.DialTimeout("tcp", address, time.Second)
}

// talker is a client of the line protocol.
type talker struct {
	net.Conn
	lines   *bufio.Reader
	timeout time.Duration
}

func newTalker(conn net.Conn, timeout time.Duration) *talker {
	return &talker{conn, bufio.NewReader(conn), timeout}
}

func (s *site) talk(name string) *talker {
	s.Helper()
	conn, err := s.nodes[name].dial("line")
	s.must(err)
	s.Cleanup(func() { _ = conn.Close() })
	return newTalker(conn, waitTimeout)
}

func (c *talker) send(format string, args ...any) error {
	_ = c.SetDeadline(time.Now().Add(c.timeout)) // the write fails if this does
	_, err := fmt.Fprintf(c, format+"\n", args...)
	return err
}

// read returns the next line that is not a notice.
func (c *talker) read() (string, error) {
	for {
		if line, err := c.lines.ReadString('\n'); err != nil || !strings.HasPrefix(line, "NOTICE") {
			return strings.TrimSpace(line), err
		}
	}
}

// ask returns the reply, or "" if there is none.
func (c *talker) ask(format string, args ...any) string {
	if c.send(format, args...) != nil {
		return ""
	}
	line, err := c.read()
	if err != nil {
		return ""
	}
	return line
}

func (s *site) hear(c *talker, command, want string) {
	s.Helper()
	if got := c.ask("%s", command); !strings.Contains(got, want) {
		s.Fatalf("%s: got %q, want %q in it", command, got, want)
	}
}
