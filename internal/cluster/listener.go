package cluster

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"syscall"
)

// Listener returns a listener that accepts the clients of this protocol from every node's endpoints.
func (ls *Leadership) Listener(protocol string) net.Listener { return ls.listener(protocol) }

func (ls *Leadership) listener(protocol string) *clientListener {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.listeners[protocol] == nil {
		l := &clientListener{conns: make(chan net.Conn), accepted: &ls.sockets, address: remoteAddress{"cluster", ls.node.config.Name}}
		l.open, l.cancel = context.WithCancel(ls.serving)
		if i := slices.IndexFunc(ls.node.endpoints, func(d Endpoint) bool { return d.Protocol == protocol }); i >= 0 {
			l.address = ls.node.endpoints[i].Listener.Addr()
		}
		ls.listeners[protocol] = l
	}
	return ls.listeners[protocol]
}

// clientListener passes the connections that the node has accepted to the broker.
type clientListener struct {
	conns    chan net.Conn
	accepted *socketList
	address  net.Addr
	open     context.Context //nolint:containedctx // It is the listener's own lifetime.
	cancel   context.CancelFunc
}

// offer waits until the broker accepts the connection. It returns false if the listener closes first.
func (l *clientListener) offer(conn net.Conn) bool {
	select {
	case l.conns <- conn:
		l.accepted.add(conn)
		return true
	case <-l.open.Done():
		return false
	}
}

func (l *clientListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.open.Done():
		return nil, fmt.Errorf("accept: %w", net.ErrClosed)
	}
}

func (l *clientListener) Addr() net.Addr { return l.address }

func (l *clientListener) Close() error {
	l.cancel()
	return nil
}

// socketList has the sockets that a broker has accepted, so that the node can close them if the broker is stuck.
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
		return true // it cannot be checked, and would otherwise stay in the list forever
	}
	raw, err := socket.SyscallConn()
	return err != nil || raw.Control(func(uintptr) {}) != nil
}
