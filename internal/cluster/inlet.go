package cluster

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"syscall"
)

// Listener returns the clients of every node's doors with this protocol.
func (t *Tenure) Listener(protocol string) net.Listener { return t.inlet(protocol) }

func (t *Tenure) inlet(protocol string) *inlet {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.inlets[protocol] == nil {
		in := &inlet{conns: make(chan net.Conn), taken: &t.sockets, address: farAddress{"cluster", t.node.config.Name}}
		in.open, in.shut = context.WithCancel(t.serving)
		if i := slices.IndexFunc(t.node.doors, func(d Door) bool { return d.Protocol == protocol }); i >= 0 {
			in.address = t.node.doors[i].Listener.Addr()
		}
		t.inlets[protocol] = in
	}
	return t.inlets[protocol]
}

// inlet is a listener for connections that the node has accepted.
type inlet struct {
	conns   chan net.Conn
	taken   *socketList
	address net.Addr
	open    context.Context //nolint:containedctx // It is the listener's own lifetime.
	shut    context.CancelFunc
}

// take reports whether the broker has taken the connection.
func (in *inlet) take(conn net.Conn) bool {
	select {
	case in.conns <- conn:
		in.taken.add(conn)
		return true
	case <-in.open.Done():
		return false
	}
}

func (in *inlet) Accept() (net.Conn, error) {
	select {
	case conn := <-in.conns:
		return conn, nil
	case <-in.open.Done():
		return nil, fmt.Errorf("accept: %w", net.ErrClosed)
	}
}

func (in *inlet) Addr() net.Addr { return in.address }

func (in *inlet) Close() error {
	in.shut()
	return nil
}

// socketList has the sockets that a broker has taken, so that its clients can be sent away without its help.
type socketList struct {
	mu      sync.Mutex
	sockets []net.Conn
	// pruneAt is the length at which closed sockets are dropped from the list.
	pruneAt int
}

func (l *socketList) add(conn net.Conn) {
	if wrapped, ok := conn.(interface{ NetConn() net.Conn }); ok {
		conn = wrapped.NetConn()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.sockets) >= l.pruneAt {
		l.sockets = slices.DeleteFunc(l.sockets, isClosed)
		l.pruneAt = 2 * len(l.sockets)
	}
	l.sockets = append(l.sockets, conn)
}

func (l *socketList) closeAll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, socket := range l.sockets {
		_ = socket.Close()
	}
	l.sockets = nil
}

func isClosed(conn net.Conn) bool {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return true // or it would stay in the list for good
	}
	raw, err := socket.SyscallConn()
	return err != nil || raw.Control(func(uintptr) {}) != nil
}
