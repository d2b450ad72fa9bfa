package cluster

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/server/conn"
	"github.com/coney/coney/message"
)

const (
	// electionWait is how long a client waits for a new leader, counted from the loss of the old leader.
	electionWait = 4 * time.Second
	// closeTimeout is how long the last output of a connection may take to reach the client.
	closeTimeout = time.Second / 2
	// proxyBuffer is the size of the largest TLS payload.
	proxyBuffer = 16 << 10
)

// client describes a proxied client to the leader.
type client struct {
	Protocol, Network, Address string
	Secure                     bool
	Certificate                string
	// Host and Port are what the client's node advertises to it.
	Host string
	Port int
}

// routeClient gives a client to the leader, or tells the client why there is no leader. The client takes one of the
// slots while it waits, and for as long as it is proxied.
func (n *Node) routeClient(protocol string, socket net.Conn, slots chan struct{}) {
	select {
	case slots <- struct{}{}:
		defer func() { <-slots }()
	default:
		n.refuse(protocol, socket, fault.New(message.ErrLimit, "node %s has %d connections, which is its limit", n.config.Name, cap(slots)))
		return
	}
	if secure, ok := socket.(*tls.Conn); ok {
		ctx, cancel := context.WithTimeout(n.handshakes.Context(n.lifetime), n.config.LoginTimeout)
		err := secure.HandshakeContext(ctx)
		cancel()
		if err != nil {
			_ = socket.Close()
			if n.lifetime.Err() == nil {
				n.handshakes.Failed(n.log, socket.RemoteAddr(), err)
			}
			return
		}
	}
	if why := n.giveToLeader(protocol, socket); why != "" {
		n.refuse(protocol, socket, fault.New(fault.ErrUnavailable, "node %s cannot serve: %s", n.config.Name, why))
	}
}

func (n *Node) refuse(protocol string, socket net.Conn, why error) {
	defer socket.Close()
	_ = socket.SetDeadline(time.Now().Add(2 * closeTimeout)) // if this fails, the reads and writes below fail too
	n.config.Refuse(protocol, socket, why)
	closeWrite(socket)
	_, _ = io.Copy(io.Discard, socket) // unread input would reset the connection, and the client could lose the reason
}

// giveToLeader waits for a leader, and gives the client to this node's broker or proxies it to another node. It returns
// "" if that worked, and otherwise the reason. It reads none of the client's input while it waits.
func (n *Node) giveToLeader(protocol string, socket net.Conn) (why string) {
	for arrived := time.Now(); ; {
		v := n.view()
		why = v.why
		switch {
		case v.leadership != nil && v.leadership.listener(protocol).offer(socket):
			return ""
		case v.leaderTerm != nil && v.leaderTerm.leader.ID != n.id:
			ownHello, peer := n.hello(proxiedClient), conn.PeerOf(protocol, socket)
			host, port := n.config.Advertised.Address(socket)
			ownHello.Client = &client{protocol, socket.RemoteAddr().Network(), peer.Address, peer.Secure, peer.Certificate, host, port}
			l, _, err := n.dial(v.leaderTerm.ctx, v.leaderTerm.leader, ownHello)
			if err == nil {
				proxy(v.leaderTerm.ctx, socket, l)
				return ""
			}
			why = cmp.Or(n.view().why, fmt.Sprintf("the leader, %s, does not take its clients: %v", v.leaderTerm.leader.Name, rootCause(err)))
		case v.leaderTerm == nil && v.since.Before(arrived):
			arrived = v.since
		}
		if time.Since(arrived) > electionWait {
			return cmp.Or(why, "it is handing over the leadership")
		}
		select {
		case <-v.changed:
		case <-time.After(redialPause):
		case <-n.lifetime.Done():
			return "it is stopping"
		}
	}
}

// proxy copies a client's bytes to the leader and back, until either side closes or the leader's term ends.
func proxy(term context.Context, socket net.Conn, l *link) {
	var upstream sync.WaitGroup
	defer upstream.Wait()
	defer socket.Close()
	defer l.Close() //nolint:errcheck // Nothing is left to send.
	_ = l.SetDeadline(time.Time{})
	wrapUp := func() {
		_ = l.SetDeadline(time.Now().Add(closeTimeout)) // these fail only if the connection is closed already
		_ = socket.SetDeadline(time.Now().Add(closeTimeout))
	}
	defer context.AfterFunc(term, wrapUp)()
	upstream.Go(func() {
		if readErr, writeErr := relay(l.Conn, socket); writeErr != nil {
			_, _ = io.Copy(io.Discard, socket) // stay open for the leader's last output
		} else if errors.Is(readErr, io.EOF) {
			closeWrite(l.Conn)
		} else {
			_ = l.Close()
		}
	})
	if _, writeErr := relay(socket, l.Conn); writeErr == nil {
		closeWrite(socket)
		wrapUp()
		upstream.Wait()
	}
}

// relay is io.Copy, but reports whether the read or the write failed.
func relay(to io.Writer, from io.Reader) (readErr, writeErr error) {
	for buffer := make([]byte, proxyBuffer); readErr == nil && writeErr == nil; {
		var n int
		n, readErr = from.Read(buffer)
		if n > 0 {
			_, writeErr = to.Write(buffer[:n])
		}
	}
	return readErr, writeErr
}

// closeWrite half-closes a socket. For TLS it half-closes the TCP connection too, since a broker can see that even
// while earlier input is unread.
func closeWrite(socket net.Conn) {
	if half, ok := socket.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite() // if this fails, the other side has gone or will soon see the full close
	}
	if secure, ok := socket.(*tls.Conn); ok {
		closeWrite(secure.NetConn())
	}
}

// acceptClient takes a client that another node proxies. The client is disconnected if that node's link breaks, so that
// the client's pending messages return to their queues.
func (n *Node) acceptClient(other *hello) (serve func(*link), refusal error) {
	v := n.view()
	if v.leadership == nil && v.leaderTerm != nil && v.leaderTerm.leader.ID == n.id {
		select { // this node has just been elected, and its broker is about to start
		case <-v.changed:
		case <-time.After(redialPause):
		}
		v = n.view()
	}
	n.mu.Lock()
	inbound := n.inbound[other.ID]
	n.mu.Unlock()
	if v.leadership == nil || v.leadership.serving.Err() != nil || inbound == nil {
		return nil, errors.New(cmp.Or(v.why, "it is not ready"))
	}
	return func(l *link) {
		_ = l.SetDeadline(time.Time{}) // if this fails, the broker's first read fails too
		socket := &proxiedConn{Conn: l.Conn, link: l, client: other.Client}
		ctx, end := context.WithCancel(inbound)
		defer end()
		socket.end = end
		if v.leadership.listener(socket.client.Protocol).offer(socket) {
			<-ctx.Done()
		}
	}, nil
}

// proxiedConn is a client of another node, as the broker sees it. It implements [conn.Certified].
type proxiedConn struct {
	net.Conn
	link   *link
	client *client
	end    func()
}

func (c *proxiedConn) Certified() (name string, secure bool) {
	return c.client.Certificate, c.client.Secure
}

// Advertised is for [conn.Advertised.Address].
func (c *proxiedConn) Advertised() (host string, port int) { return c.client.Host, c.client.Port }

func (c *proxiedConn) RemoteAddr() net.Addr {
	if at, err := netip.ParseAddrPort(c.client.Address); err == nil && c.client.Network == "tcp" {
		return net.TCPAddrFromAddrPort(at)
	}
	return remoteAddress{c.client.Network, c.client.Address}
}

// NetConn returns the TCP connection, on which the broker can see that the client has hung up.
func (c *proxiedConn) NetConn() net.Conn { return c.link.NetConn() }

func (c *proxiedConn) CloseWrite() error { return c.link.CloseWrite() }

func (c *proxiedConn) Close() error {
	defer c.end()
	return c.link.Close()
}

type remoteAddress struct{ network, text string }

func (a remoteAddress) Network() string { return a.network }
func (a remoteAddress) String() string  { return a.text }
