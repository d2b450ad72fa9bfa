package core

import (
	"cmp"
	"net"
	"slices"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/lock"
	"github.com/coney/coney/message"
)

// Peer is who is at the other end of a session.
type Peer struct {
	Protocol string
	Address  string
	// Local is true if the peer is on this machine.
	Local bool
	// Privileged is true if the peer could open the file itself: the embedding app, a client on stdio or on the local
	// socket.
	Privileged bool
	// App is true if the peer is the program that embeds the broker. All its sessions share their exclusive queues.
	App bool
	// Secure is true if the peer came over TLS. Certificate is the name in its client certificate, if it has one.
	Secure      bool
	Certificate string
	// ClientID is an MQTT client's id, for the variable {client_id} of topic permissions. Other protocols have none.
	ClientID string

	identity
}

// PeerAt returns the peer at a connection's remote address.
func PeerAt(protocol string, address net.Addr) Peer {
	peer := Peer{Protocol: protocol, Address: address.String()}
	if tcp, ok := address.(*net.TCPAddr); ok {
		peer.Local = tcp.IP.IsLoopback()
	} else {
		peer.Local = address.Network() == "unix" || address.Network() == "pipe"
	}
	return peer
}

// Client is a session's transport. Its methods run on the loop.
type Client interface {
	// Closing says that the broker is shutting down. Deliveries have stopped, but commands still run for a moment. It
	// returns whether the broker should wait for this client to disconnect by itself.
	Closing(tx *store.Tx) (wait bool)
	// Ended says that the broker has ended the session. tx is nil if a dropped batch is the cause.
	Ended(tx *store.Tx, cause error)
}

// Session is the broker's side of one client's connection. Every operation of a client is a method of its Session, or
// of one of the Session's channels.
type Session struct {
	Peer
	ID int64
	activity
	reviewState

	broker    *Broker
	client    Client
	vhostName string // a name and not a pointer, since a dropped batch reloads the vhosts
	channels  []*Channel
	exclusive map[*Destination]struct{}
	pins      int
	topics    int // how many pub/sub topics the session listens to
	waiter    *Waiter
	lookups   Lookups
	mqtt      *MQTTClient // nil unless the connection is attached to an MQTT session
	links     originLinks
	deadline  store.Task
	awaited   bool
	closed    bool
	importing bool
	purged    int64 // how many messages the purge in progress has dropped so far

	streamPublishers []*StreamPublisher
}

// DefaultVhost is where a session starts.
const DefaultVhost = "/"

// Connect starts a session, or says why the peer is not let in.
func (b *Broker) Connect(tx *store.Tx, peer Peer, client Client) (*Session, error) {
	s := &Session{Peer: peer, broker: b, client: client, vhostName: cmp.Or(peer.startVhost, DefaultVhost)}
	if err := s.identifyPeer(tx); err != nil {
		return nil, err
	}
	if b.draining {
		return nil, store.ErrClosed
	}
	b.lastSession++
	s.ID, s.since = b.lastSession, time.Now()
	b.sessions[s] = struct{}{}
	b.sessionIndex.add(s)
	s.armDeadline(tx)
	return s, nil
}

// Broker returns the session's broker.
func (s *Session) Broker() *Broker { return s.broker }

// Vhost returns the name of the vhost that the session is in.
func (s *Session) Vhost() string { return s.vhostName }

// UseVhost moves the session to another vhost.
func (s *Session) UseVhost(name string) error {
	if err := s.permitVhost(name); err != nil {
		return err
	}
	return s.moveTo(name)
}

// UseOrWatchVhost is UseVhost, but also lets a monitoring user move to a vhost in which the user has no permissions.
func (s *Session) UseOrWatchVhost(name string) error {
	if !s.mayEnterOrMonitor(name) {
		return s.permitVhost(name)
	}
	return s.moveTo(name)
}

func (s *Session) moveTo(name string) error {
	if s.broker.vhosts[name] == nil {
		return noVhost(name)
	}
	if name != s.vhostName && s.holdsAnything() {
		return fault.New(message.ErrConflict, "a connection with consumers, unacknowledged messages or exclusive queues cannot change its vhost")
	}
	s.vhostName = name
	return nil
}

func (s *Session) holdsAnything() bool {
	return len(s.exclusive)+len(s.streamPublishers) > 0 || slices.ContainsFunc(s.channels, (*Channel).holdsAnything)
}

// Wake resumes the deliveries that stopped because the session's client was congested.
func (s *Session) Wake(tx *store.Tx) {
	for _, ch := range s.channels {
		ch.wake(tx)
	}
}

// Close ends the session of a client that has gone. Its unacknowledged messages are requeued, and its exclusive queues
// are deleted.
func (s *Session) Close(tx *store.Tx) {
	if s.closed {
		return
	}
	s.forget()
	s.closeOriginLinks(tx, nil)
	tx.Cancel(&s.deadline)
	if s.mqtt != nil {
		s.mqtt.detach(tx)
	}
	for len(s.channels) > 0 {
		s.channels[len(s.channels)-1].Close(tx)
	}
	for len(s.streamPublishers) > 0 {
		s.streamPublishers[len(s.streamPublishers)-1].Close()
	}
	s.deleteExclusive(tx)
}

// deleteExclusive deletes the session's exclusive queues, over several batches if they are many. A crash meanwhile does
// no harm, since a start deletes exclusive queues too.
func (s *Session) deleteExclusive(tx *store.Tx) {
	for d := range s.exclusive {
		d.delete(tx)
		if len(s.exclusive) > 0 && tx.BatchOverfull() {
			tx.NextBatch(&store.Task{Do: s.deleteExclusive})
			return
		}
	}
}

// End closes the session and tells the client why.
func (s *Session) End(tx *store.Tx, cause error) {
	if !s.closed {
		s.closeOriginLinks(tx, cause)
		s.Close(tx)
		s.client.Ended(tx, cause)
	}
}

func (s *Session) forget() {
	s.closed = true
	delete(s.broker.sessions, s)
	s.broker.sessionIndex.remove(s)
	if s.awaited {
		s.broker.checkDrained()
	}
}

// Yield asks this broker, which must run inside a coney command, to release the file.
func (s *Session) Yield() error {
	if !s.Privileged || s.broker.config.Role != lock.Command {
		return fault.New(message.ErrDenied, "only a command yields its file, and only when asked on its local socket")
	}
	s.broker.yield()
	return nil
}

func (b *Broker) sessionsInOrder() []*Session {
	return slices.Collect(b.sessionIndex.from(indexKey{}))
}

func (b *Broker) startDraining(tx *store.Tx) {
	b.draining = true
	for _, s := range b.sessionsInOrder() {
		s.awaited = s.client.Closing(tx)
	}
	b.checkDrained()
}

func (b *Broker) checkDrained() {
	for s := range b.sessions {
		if s.awaited {
			return
		}
	}
	select {
	case b.drained <- struct{}{}:
	default:
	}
}

// HoldsDeliveries reports whether the session has messages that it has not settled.
func (s *Session) HoldsDeliveries() bool {
	return slices.ContainsFunc(s.channels, func(ch *Channel) bool { return ch.unsettled.len() > 0 })
}

// drop is called when a batch has been dropped, so that memory no longer agrees with the file. It ends the sessions
// that depend on that memory. The other sessions continue after the reload, unless final says that the store is
// stopping.
func (b *Broker) drop(cause error, final bool) {
	for _, s := range b.sessionsInOrder() {
		s.readsAs = nil // the reload makes new groups
		if final || s.holdsAnything() || s.pins > 0 {
			for _, ch := range s.channels {
				ch.abandon()
			}
			s.channels, s.exclusive, s.streamPublishers = nil, nil, nil
			s.forget()
			s.closeOriginLinks(nil, cause)
			s.client.Ended(nil, cause)
		}
	}
}
