package remote

import (
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/proto/mqttmsg"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/route"
)

const (
	// mqttPosition starts a Position. The rest is the filter that the session is subscribed to.
	mqttPosition = "mqtt:"
	// mqttHeadBytes is the room that a PUBLISH gets for its topic and properties.
	mqttHeadBytes = 192 << 10

	subscribeID   = 1
	unsubscribeID = 2
)

// mqttSource subscribes in a session that outlives the connection, so the broker keeps what is not acknowledged.
type mqttSource struct {
	client  *mqttClient
	inbox   *inbox
	options PullOptions

	answered     chan struct{} // closed when Pull need not wait any longer for the subscription
	answeredOnce sync.Once
	refusal      error // set before answered is closed

	// Only the reading goroutine uses these.
	previous   string // the filter of the stored Position, or ""
	resumed    bool   // the session was there, and had the same filter
	awaited    mqttwire.Type
	subscribed bool
}

func checkMQTTPull(o Options, p PullOptions) error {
	switch {
	case o.ClientID == "":
		return fault.Invalid("pulling from MQTT needs a client id, under which the broker keeps the messages while the link is down")
	case !p.startsAtFirst():
		return fault.Invalid("an MQTT subscription cannot start at %s", p.Start)
	}
	return route.CheckFilter(route.KeyOf(p.From))
}

func pullMQTT(conn *watchedConn, u *url.URL, version mqttwire.Version, p PullOptions) (Source, error) {
	client, err := connectMQTT(conn, u.User, version, true)
	if err != nil {
		return nil, err
	}
	conn.loggedIn()
	s := &mqttSource{client: client, inbox: newInbox(), options: p, answered: make(chan struct{}), awaited: mqttwire.TypeSuback}
	if filter, ok := strings.CutPrefix(p.Position, mqttPosition); ok {
		s.previous, s.resumed = filter, client.sessionPresent && filter == p.From
	}
	defer conn.expect()()
	// Even a session that is present may lack the subscription, if the connection that created it was cut.
	const retainedIfNew = 1
	filter := mqttwire.Filter{Filter: p.From, QoS: 1, RetainAsPublished: true, RetainHandling: retainedIfNew}
	client.start(s.handle, func(err error) {
		s.inbox.fail(err)
		s.answer(err)
	})
	client.write((&mqttwire.Subscribe{PacketID: subscribeID, Filters: []mqttwire.Filter{filter}}).Append(nil, version))
	<-s.answered
	if s.refusal != nil {
		_ = s.Close()
		return nil, s.refusal
	}
	return s, nil
}

func (s *mqttSource) answer(refusal error) {
	s.answeredOnce.Do(func() {
		s.refusal = refusal
		close(s.answered)
	})
}

// handle reads the body of a packet that only a subscriber gets.
func (s *mqttSource) handle(h mqttwire.Header) error {
	switch h.Type {
	case mqttwire.TypePublish:
		s.answer(nil) // the session's backlog may come before the SUBACK, and be more than the inbox holds
		return s.readPublish(h)
	case s.awaited:
		return s.readResults(h)
	}
	return unexpectedPacket(h)
}

func (s *mqttSource) readResults(h mqttwire.Header) error {
	body, err := s.client.readBody(h, nil)
	if err != nil {
		return err
	}
	var results mqttwire.Results
	if err := results.Decode(s.client.version, h, body); err != nil {
		return badPacket(err)
	}
	if len(results.Reasons) > 0 && results.Reasons[0].Failed() {
		request := fmt.Sprintf("the subscription to %.200q", s.options.From)
		if h.Type == mqttwire.TypeUnsuback {
			request = fmt.Sprintf("to end the earlier subscription to %.200q", s.previous)
		}
		refusal := fmt.Errorf("the broker refused %s: %s", request, describeReason(results.Reasons[0], results.Properties))
		s.inbox.fail(refusal) // the connection stays open for the acknowledgements of what has arrived
		s.answer(refusal)
		return nil
	}
	s.awaited, s.subscribed = 0, true
	replacesFilter := s.client.sessionPresent && s.previous != "" && s.previous != s.options.From
	if h.Type == mqttwire.TypeSuback && replacesFilter {
		s.awaited = mqttwire.TypeUnsuback
		s.client.write((&mqttwire.Unsubscribe{PacketID: unsubscribeID, Filters: []string{s.previous}}).Append(nil, s.client.version))
		return nil
	}
	if !s.resumed {
		item := Incoming{Position: mqttPosition + s.options.From}
		if s.previous != "" && !s.client.sessionPresent {
			item.Missed = errors.New("the broker no longer had the session, so messages published while the link was down are missing")
		}
		s.inbox.note(item)
	}
	s.answer(nil)
	return nil
}

func (s *mqttSource) readPublish(h mqttwire.Header) error {
	c, limit := s.client, s.options.MaxMessageBytes
	if h.Length-mqttHeadBytes > limit {
		s.inbox.refuseSize(uint64(h.Length), limit)
	}
	if !s.inbox.reserve(h.Length) { // the connection stays open for the acknowledgements that are under way
		if _, err := c.reader.Discard(h.Length); err != nil {
			return c.conn.lost(err)
		}
		return nil
	}
	body := make([]byte, h.Length)
	if _, err := io.ReadFull(c.reader, body); err != nil {
		return c.conn.lost(err)
	}
	var p mqttwire.Publish
	err := p.Decode(c.version, h, body)
	if err == nil {
		err = route.CheckTopic(route.KeyOf(p.Topic))
	}
	// Before version 5, every SUBSCRIBE brings the retained messages again, and only they have the retain flag.
	isRepeat := c.version != mqttwire.V5 && s.resumed && s.subscribed && p.Retain && !p.Dup
	switch {
	case err != nil:
		s.inbox.fail(badPacket(err))
	case p.QoS == 2:
		s.inbox.fail(errors.New("the broker sent a message with QoS 2, so another client has subscribed under this client id"))
	case isRepeat:
		s.inbox.put(Incoming{Position: s.options.Position}, uint64(p.PacketID))
	default:
		s.inbox.put(Incoming{Message: mqttmsg.ToMessage(&p)}, uint64(p.PacketID))
	}
	return nil
}

func (s *mqttSource) Receive() ([]Incoming, error) {
	conn := s.client.conn
	defer conn.expect()()
	timeout := conn.options.Timeout
	return s.inbox.take(timeout/checksPerTimeout, func() {
		if time.Since(conn.socket.heardAt()) >= timeout/2 && !s.client.awaitsPong() {
			s.client.sendPing()
		}
	})
}

func (s *mqttSource) Confirm(n int) error {
	return s.inbox.confirm(n, func(packetIDs []uint64) error {
		var acks []byte
		for _, id := range packetIDs {
			acks = (&mqttwire.Ack{Type: mqttwire.TypePuback, PacketID: uint16(id)}).Append(acks, s.client.version)
		}
		defer s.client.conn.expect()()
		s.client.write(acks) // Receive reports a broken connection
		return nil
	})
}

// Lag is unknown, since MQTT has no way to ask for it.
func (s *mqttSource) Lag() int64 { return -1 }

func (s *mqttSource) Close() error {
	s.client.close(s.inbox.close())
	return nil
}
