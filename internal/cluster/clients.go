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
	// leaderPatience is how long a client waits for an election, counted from the loss of the leader.
	leaderPatience = 4 * time.Second
	// lastWords is how long the end of a connection may take to get through.
	lastWords = time.Second / 2
	// passBuffer holds one TLS record.
	passBuffer = 16 << 10
)

// client is who is at the far end of a passed connection.
type client struct {
	Protocol, Network, Address string
	Secure                     bool
	Certificate                string
}

// admit gives a client to the leader, or tells it why there is none. A client takes one of the slots
// until then, and for as long as it is passed on.
func (n *Node) admit(protocol string, socket net.Conn, slots chan struct{}) {
	select {
	case slots <- struct{}{}:
		defer func() { <-slots }()
	default:
		n.refuse(protocol, socket, fault.New(message.ErrLimit, "node %s has %d connections, which is its limit", n.config.Name, cap(slots)))
		return
	}
	if secure, ok := socket.(*tls.Conn); ok {
		ctx, cancel := context.WithTimeout(n.life, n.config.LoginTimeout)
		err := secure.HandshakeContext(ctx)
		if cancel(); err != nil {
			if _ = socket.Close(); !errors.Is(err, io.EOF) && n.life.Err() == nil { // a health check only connects
				n.log.Warn("a TLS handshake failed", "peer", socket.RemoteAddr().String(), "cause", err)
			}
			return
		}
	}
	if why := n.findLeader(protocol, socket); why != "" {
		n.refuse(protocol, socket, fault.New(fault.ErrUnavailable, "node %s cannot serve: %s", n.config.Name, why))
	}
}

func (n *Node) refuse(protocol string, socket net.Conn, why error) {
	defer socket.Close()
	_ = socket.SetDeadline(time.Now().Add(2 * lastWords)) // what follows fails if this does
	n.config.Refuse(protocol, socket, why)
	closeWrite(socket)
	_, _ = io.Copy(io.Discard, socket) // unread input would reset the connection, and lose the reason
}

// findLeader returns "" once the leader has the client. Nothing of the client's is read until then.
func (n *Node) findLeader(protocol string, socket net.Conn) (why string) {
	for arrived := time.Now(); ; {
		v := n.view()
		switch why = v.why; {
		case v.tenure != nil && v.tenure.inlet(protocol).take(socket):
			return ""
		case v.reign != nil && v.reign.leader.ID != n.id:
			greeting, peer := n.hello(passing), conn.PeerOf(protocol, socket)
			greeting.Client = &client{protocol, socket.RemoteAddr().Network(), peer.Address, peer.Secure, peer.Certificate}
			l, _, err := n.dial(v.reign.lasts, v.reign.leader, greeting)
			if err == nil {
				pass(v.reign.lasts, socket, l)
				return ""
			}
			why = cmp.Or(n.view().why, fmt.Sprintf("the leader, %s, does not take its clients: %v", v.reign.leader.Name, gist(err)))
		case v.reign == nil && v.since.Before(arrived):
			arrived = v.since
		}
		if time.Since(arrived) > leaderPatience {
			return cmp.Or(why, "it is handing over the leadership")
		}
		select {
		case <-v.changed:
		case <-time.After(redialPause):
		case <-n.life.Done():
			return "it is stopping"
		}
	}
}

// pass carries a client's bytes to the leader and back, until either closes or the leader's reign ends.
func pass(reign context.Context, socket net.Conn, l *link) {
	var upstream sync.WaitGroup
	defer upstream.Wait()
	defer socket.Close()
	defer l.Close() //nolint:errcheck // All has been said.
	_ = l.SetDeadline(time.Time{})
	wrapUp := func() {
		_ = l.SetDeadline(time.Now().Add(lastWords)) // these fail only when it is over already
		_ = socket.SetDeadline(time.Now().Add(lastWords))
	}
	defer context.AfterFunc(reign, wrapUp)()
	upstream.Go(func() {
		if readErr, writeErr := relay(l.Conn, socket); writeErr != nil {
			_, _ = io.Copy(io.Discard, socket) // the leader's last words are still on their way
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

// relay is io.Copy that tells which side has ended it.
func relay(to io.Writer, from io.Reader) (readErr, writeErr error) {
	for buffer := make([]byte, passBuffer); readErr == nil && writeErr == nil; {
		var n int
		if n, readErr = from.Read(buffer); n > 0 {
			_, writeErr = to.Write(buffer[:n])
		}
	}
	return readErr, writeErr
}

// closeWrite ends TCP's direction as well as TLS's, since a broker sees that behind unread input.
func closeWrite(socket net.Conn) {
	if half, ok := socket.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite() // the other side has gone, or soon hears of the whole close
	}
	if secure, ok := socket.(*tls.Conn); ok {
		closeWrite(secure.NetConn())
	}
}

// welcomeClient takes a client from another node. The client is dropped if that node falls silent, so
// that what it holds returns to the queues.
func (n *Node) welcomeClient(other *hello) (serve func(*link), refusal error) {
	v := n.view()
	if v.tenure == nil && v.reign != nil && v.reign.leader.ID == n.id {
		select { // it has just been elected
		case <-v.changed:
		case <-time.After(redialPause):
		}
		v = n.view()
	}
	n.mu.Lock()
	visit := n.visitors[other.ID]
	n.mu.Unlock()
	if v.tenure == nil || v.tenure.serving.Err() != nil || visit == nil {
		return nil, errors.New(cmp.Or(v.why, "it is not ready"))
	}
	return func(l *link) {
		_ = l.SetDeadline(time.Time{}) // the broker's first read fails if this does
		socket := &passedConn{Conn: l.Conn, link: l, client: other.Client}
		lasts, end := context.WithCancel(visit)
		defer end()
		if socket.end = end; v.tenure.inlet(socket.client.Protocol).take(socket) {
			<-lasts.Done()
		}
	}, nil
}

// passedConn is a client of another node, as the broker sees it. It implements [conn.Certified].
type passedConn struct {
	net.Conn
	link   *link
	client *client
	end    func()
}

func (c *passedConn) Certified() (name string, secure bool) {
	return c.client.Certificate, c.client.Secure
}

func (c *passedConn) RemoteAddr() net.Addr {
	if at, err := netip.ParseAddrPort(c.client.Address); err == nil && c.client.Network == "tcp" {
		return net.TCPAddrFromAddrPort(at)
	}
	return farAddress{c.client.Network, c.client.Address}
}

// NetConn lets the broker see that the client has gone.
func (c *passedConn) NetConn() net.Conn { return c.link.NetConn() }

func (c *passedConn) CloseWrite() error { return c.link.CloseWrite() }

func (c *passedConn) Close() error {
	defer c.end()
	return c.link.Close()
}

type farAddress struct{ network, text string }

func (a farAddress) Network() string { return a.network }
func (a farAddress) String() string  { return a.text }
