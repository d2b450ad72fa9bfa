package mqtttest

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/coney/coney/internal/proto/mqttwire"
)

// A Publisher and a Subscriber are the two ends of a flow of numbered messages, for tests that break the broker. Each has
// a persistent session, keeps its own side of it as the standard says, and resumes it on the next connection. One
// goroutine uses a client, but any goroutine may clone it.

// ErrBrokenPromise says that the broker has lost, repeated or reordered something. Any other error is a lost connection.
var ErrBrokenPromise = errors.New("the broker has broken a promise")

// session is what the two clients share.
type session struct {
	clientID, topic string
	version         mqttwire.Version
	exists          bool // a CONNACK has accepted it
}

func (s *session) broken(format string, args ...any) error {
	return fmt.Errorf("%w to %s: %s", ErrBrokenPromise, s.clientID, fmt.Sprintf(format, args...))
}

// unexpected returns the error for a packet that is not a step of any exchange.
func (s *session) unexpected(packet Packet) error {
	if d, isEnd := packet.(*mqttwire.Disconnect); isEnd {
		return fmt.Errorf("%s was disconnected: %v", s.clientID, d.Reason)
	}
	return s.broken("it got %T%+v", packet, packet)
}

// open sends the CONNECT, and reads the CONNACK. mu guards the session.
func (s *session) open(socket net.Conn, mu *sync.Mutex) (*Conn, error) {
	const day = 24 * 60 * 60
	c, properties := NewConn(socket, s.version), Expiry(day)
	properties.ReceiveMaximum = window
	properties.Set(mqttwire.PropReceiveMaximum)
	if err := c.WritePackets(&mqttwire.Connect{Version: s.version, ClientID: s.clientID, Properties: properties}); err != nil {
		return nil, err
	}
	packet, err := c.ReadPacket()
	switch connack, _ := packet.(*mqttwire.Connack); {
	case err != nil:
		return nil, err
	case connack == nil:
		return nil, s.unexpected(packet)
	case connack.Reason.Failed():
		return nil, fmt.Errorf("%s was refused: %v", s.clientID, connack.Reason)
	case s.exists && !connack.SessionPresent:
		return nil, s.broken("its session is gone")
	}
	mu.Lock()
	defer mu.Unlock()
	s.exists = true
	return c, nil
}

// window is how many packet ids a Publisher uses, and a client's Receive Maximum. It is small, so that an id which the
// broker fails to forget is soon used again.
const window = 4

// Publisher publishes the messages 0, 1, 2 and so on with QoS 2.
type Publisher struct {
	conn *Conn

	mu sync.Mutex
	session
	// Messages below sent have had their PUBLISH, those below received their PUBREC, and those below completed their PUBCOMP.
	sent, received, completed int
}

// NewPublisher returns a Publisher that is not connected.
func NewPublisher(clientID, topic string, v mqttwire.Version) *Publisher {
	return &Publisher{session: session{clientID: clientID, topic: topic, version: v}}
}

// Clone returns the client as it is now, without its connection.
func (p *Publisher) Clone() *Publisher {
	p.mu.Lock()
	defer p.mu.Unlock()
	return &Publisher{session: p.session, sent: p.sent, received: p.received, completed: p.completed}
}

// Sent returns how many messages the client has begun to publish.
func (p *Publisher) Sent() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.sent
}

func idOf(n int) uint16 { return uint16(n%window + 1) }

func (p *Publisher) packet(n int, dup bool) Packet {
	if n < p.received {
		return &mqttwire.Ack{Type: mqttwire.TypePubrel, PacketID: idOf(n)}
	}
	return &mqttwire.Publish{Topic: p.topic, Payload: fmt.Append(nil, n, "-", strings.Repeat("x", n%3*300)), QoS: 2, PacketID: idOf(n), Dup: dup}
}

// Connect starts or resumes the session, and repeats the last packet of each unfinished exchange.
func (p *Publisher) Connect(socket net.Conn) (err error) {
	p.conn, err = p.open(socket, &p.mu)
	for n := p.completed; n < p.sent && err == nil; n++ {
		err = p.conn.WritePackets(p.packet(n, true))
	}
	return err
}

// PublishUntil returns once this many messages in all have had their PUBREC. It does not wait for their PUBCOMP.
func (p *Publisher) PublishUntil(count int) error {
	for p.received < count {
		reply, err := p.step(count)
		if err == nil && reply != nil {
			err = p.conn.WritePackets(reply)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// step starts a message if a packet id is free, or else takes in a packet. It returns what to send, or nil.
func (p *Publisher) step(count int) (Packet, error) {
	if p.sent < min(count, p.completed+window) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.sent++
		return p.packet(p.sent-1, false), nil
	}
	packet, err := p.conn.ReadPacket()
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch ack, _ := packet.(*mqttwire.Ack); {
	case ack == nil || ack.Reason.Failed():
	case ack.Type == mqttwire.TypePubrec && ack.PacketID == idOf(p.received) && p.received < p.sent:
		p.received++
		return p.packet(p.received-1, false), nil
	case ack.Type == mqttwire.TypePubcomp && ack.PacketID == idOf(p.completed) && p.completed < p.received:
		p.completed++
		return nil, nil
	}
	return nil, p.unexpected(packet)
}

// Subscriber receives a Publisher's messages. With QoS 2 it must get each once and in order. With QoS 1 it may get a
// message again, but only with the DUP flag and the same packet id.
type Subscriber struct {
	conn *Conn
	qos  byte

	mu sync.Mutex
	session
	subscribed bool
	ids        []uint16       // the packet id of each message so far
	unreleased map[uint16]int // the QoS 2 messages that await their PUBREL, by packet id
}

// NewSubscriber returns a Subscriber that is not connected.
func NewSubscriber(clientID, topic string, v mqttwire.Version, qos byte) *Subscriber {
	return &Subscriber{session: session{clientID: clientID, topic: topic, version: v}, qos: qos, unreleased: map[uint16]int{}}
}

// Clone returns the client as it is now, without its connection.
func (s *Subscriber) Clone() *Subscriber {
	s.mu.Lock()
	defer s.mu.Unlock()
	return &Subscriber{qos: s.qos, session: s.session, subscribed: s.subscribed, ids: slices.Clone(s.ids), unreleased: maps.Clone(s.unreleased)}
}

// Received returns how many different messages the client has got.
func (s *Subscriber) Received() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.ids)
}

// Connect starts or resumes the session. It subscribes only if the client has never had a SUBACK.
func (s *Subscriber) Connect(socket net.Conn) (err error) {
	s.conn, err = s.open(socket, &s.mu)
	if err == nil && !s.subscribed {
		err = s.conn.WritePackets(&mqttwire.Subscribe{PacketID: 1, Filters: []mqttwire.Filter{{Filter: s.topic, QoS: s.qos}}})
	}
	for err == nil && !s.subscribed {
		err = s.step()
	}
	return err
}

// ReceiveUntil returns once this many messages in all have arrived. It does not wait for their PUBREL.
func (s *Subscriber) ReceiveUntil(count int) (err error) {
	for err == nil && len(s.ids) < count {
		err = s.step()
	}
	return err
}

func (s *Subscriber) step() error {
	packet, err := s.conn.ReadPacket()
	if err != nil {
		return err
	}
	reply, err := s.take(packet)
	if err != nil || reply == nil {
		return err
	}
	return s.conn.WritePackets(reply)
}

// take returns the reply to a packet, or nil.
func (s *Subscriber) take(packet Packet) (Packet, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch p := packet.(type) {
	case *mqttwire.Results:
		if s.subscribed = p.Reasons[0] == mqttwire.Reason(s.qos); s.subscribed {
			return nil, nil
		}
	case *mqttwire.Ack:
		if p.Type == mqttwire.TypePubrel {
			delete(s.unreleased, p.PacketID)
			return &mqttwire.Ack{Type: mqttwire.TypePubcomp, PacketID: p.PacketID}, nil
		}
	case *mqttwire.Publish:
		ack := &mqttwire.Ack{Type: mqttwire.TypePuback, PacketID: p.PacketID}
		if s.qos == 2 {
			ack.Type = mqttwire.TypePubrec
		}
		return ack, s.takePublish(p)
	}
	return nil, s.unexpected(packet)
}

func (s *Subscriber) takePublish(p *mqttwire.Publish) error {
	number, _, _ := strings.Cut(string(p.Payload), "-")
	n, err := strconv.Atoi(number)
	earlier, isUnreleased := s.unreleased[p.PacketID]
	switch {
	case err != nil || p.QoS != s.qos:
		return s.broken("it got %.20q with QoS %d", p.Payload, p.QoS)
	case isUnreleased && n != earlier:
		return s.broken("message %d has the packet id of message %d, which was not released", n, earlier)
	case n > len(s.ids):
		return s.broken("message %d came where %d was due", n, len(s.ids))
	case n == len(s.ids):
		s.ids = append(s.ids, p.PacketID)
		if s.qos == 2 {
			s.unreleased[p.PacketID] = n
		}
	case s.qos == 2 && !isUnreleased:
		return s.broken("message %d came twice", n)
	case !p.Dup || p.PacketID != s.ids[n]:
		return s.broken("message %d had packet id %d, and came again with id %d and DUP %t", n, s.ids[n], p.PacketID, p.Dup)
	}
	return nil
}
