package remote

import (
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/proto/mqttmsg"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/route"
)

// mqttMaxBatch is the most messages in an mqttBatch, where each has its own packet identifier.
const mqttMaxBatch = 1<<16 - 1

// mqttLink publishes each message under the topic that its key stands for. It does not use Item.To.
type mqttLink struct {
	client   *mqttClient
	acks     chan mqttwire.Ack // closed when the reading goroutine ends, after it sets readErr
	readErr  error
	packets  []mqttwire.Publish
	out      []byte // the encoded packets that the next flush writes
	unrouted int64
}

func openMQTT(conn *watchedConn, u *url.URL, version mqttwire.Version) (Link, error) {
	client, err := connectMQTT(conn, u.User, version, false)
	if err != nil {
		return nil, err
	}
	l := &mqttLink{client: client, acks: make(chan mqttwire.Ack, client.window)}
	buffer := make([]byte, 256)
	client.start(func(h mqttwire.Header) error { return l.readAck(h, buffer) }, func(err error) {
		l.readErr = err
		close(l.acks)
	})
	return l, nil
}

func (l *mqttLink) readAck(h mqttwire.Header, buffer []byte) error {
	if h.Type != mqttwire.TypePuback && h.Type != mqttwire.TypePubrec && h.Type != mqttwire.TypePubcomp {
		return unexpectedPacket(h)
	}
	body, err := l.client.readBody(h, buffer)
	if err != nil {
		return err
	}
	var ack mqttwire.Ack
	if err := ack.Decode(l.client.version, h, body); err != nil {
		return badPacket(err)
	}
	select {
	case l.acks <- ack:
		return nil
	default: // the channel has room for an answer to every packet in the window
		return unexpectedAck(ack)
	}
}

// Ensure has nothing to do, since a topic needs no declaration.
func (l *mqttLink) Ensure(string, string) error { return nil }

func (l *mqttLink) Send(items []Item) (confirmed int, err error) {
	largest := 0
	for i := range items {
		largest = max(largest, items[i].Size())
	}
	defer l.client.conn.expectAfter(largest)()
	for chunk := range slices.Chunk(items, mqttMaxBatch) {
		// The messages before one that cannot be sent are still published.
		unsendable := l.convert(chunk)
		n, err := l.publish()
		confirmed += n
		if err != nil {
			return confirmed, err
		}
		if unsendable != nil {
			return confirmed, unsendable
		}
	}
	return confirmed, nil
}

// convert fills l.packets. It stops at the first item that the broker cannot take.
func (l *mqttLink) convert(items []Item) error {
	l.packets = l.packets[:0]
	for i := range items {
		if items[i].Key == "" {
			return fault.Invalid("a message has no routing key, which MQTT needs as its topic")
		}
		if err := route.CheckTopic(items[i].Key); err != nil {
			return err
		}
		var p mqttwire.Publish
		mqttmsg.ToPublish(items[i].Message, &p)
		p.QoS, p.PacketID = min(max(p.QoS, 1), l.client.maxQoS), uint16(i+1)
		p.Retain = p.Retain && (l.client.retains || l.client.conn.options.needsRetain)
		if codec.HasTTL(items[i].Message) && items[i].Age > 0 {
			mqttmsg.SetExpiry(p.Properties, max(items[i].TTL-items[i].Age, time.Second)) // some brokers take 0 for no expiry
		}
		if err := l.client.check(&p); err != nil {
			return fault.Invalid("the message for the topic %.200q cannot be sent: %v", p.Topic, err)
		}
		l.packets = append(l.packets, p)
	}
	return nil
}

func (l *mqttLink) flush() {
	l.client.write(l.out)
	l.out = l.out[:0]
}

// publish sends l.packets, and returns how many of them, counted from the first, the broker has confirmed.
func (l *mqttLink) publish() (confirmed int, err error) {
	if l.client.maxQoS == 0 {
		return l.publishUnacknowledged()
	}
	b := mqttBatch{link: l, packets: l.packets, awaited: make([]mqttwire.Type, 0, len(l.packets))}
	reported := 0
	defer func() { l.client.conn.confirmed(confirmed - reported) }()
	for b.confirmed < len(b.packets) {
		b.fillWindow()
		if len(l.acks) == 0 { // otherwise more packets can join this write
			l.client.conn.confirmed(b.confirmed - reported)
			reported = b.confirmed
			if len(l.out) > 0 {
				l.flush()
				continue
			}
		}
		ack, open := <-l.acks
		if !open {
			return b.confirmed, l.readErr
		}
		if err := b.take(ack); err != nil {
			return b.confirmed, err
		}
	}
	return b.confirmed, b.refusal
}

// publishUnacknowledged is for a broker that has only QoS 0. The answer to a ping shows that the packets have arrived.
func (l *mqttLink) publishUnacknowledged() (arrived int, err error) {
	for i := range l.packets {
		l.out = l.packets[i].Append(l.out, l.client.version)
	}
	defer l.client.conn.expectAfter(len(l.out))()
	l.flush()
	if err := l.ping(); err != nil {
		return 0, err
	}
	l.client.conn.confirmed(len(l.packets))
	return len(l.packets), nil
}

// mqttBatch follows packets of QoS 1 and 2 until they are confirmed. A packet's identifier is its index plus one.
type mqttBatch struct {
	link       *mqttLink
	packets    []mqttwire.Publish // a refusal cuts off the refused packet and those after it
	awaited    []mqttwire.Type    // for each packet that was sent, the answer that is due, or 0
	confirmed  int                // how many packets, counted from the first, need no more answers
	unreleased int                // how many packets await a PUBREC
	refusal    error
}

// fillWindow encodes packets that may be sent now. It stops after a short write's worth, so that acknowledgements are
// seen between the writes to a slow link.
func (b *mqttBatch) fillWindow() {
	client := b.link.client
	for len(b.awaited) < min(len(b.packets), b.confirmed+client.window) && len(b.link.out) < client.conn.socket.out.piece() {
		p, answer := &b.packets[len(b.awaited)], mqttwire.TypePuback
		if p.QoS == 2 {
			answer = mqttwire.TypePubrec
			b.unreleased++
		} else if b.unreleased > 0 {
			return // a broker may hold a message of QoS 2 until its PUBREL, and this message would overtake it
		}
		b.link.out = p.Append(b.link.out, client.version)
		b.awaited = append(b.awaited, answer)
	}
}

// take handles one answer of the broker.
func (b *mqttBatch) take(ack mqttwire.Ack) error {
	i := int(ack.PacketID) - 1
	switch {
	case i >= len(b.awaited) || b.awaited[i] != ack.Type:
		return unexpectedAck(ack)
	case i >= len(b.packets): // it was sent after a packet that was refused
		return nil
	case ack.Reason.Failed():
		b.refusal = fmt.Errorf("the broker refused the message for the topic %.200q: %s",
			b.packets[i].Topic, describeReason(ack.Reason, ack.Properties))
		b.packets = b.packets[:i]
		return nil
	case ack.Reason == mqttwire.NoMatchingSubscribers && !b.packets[i].Retain:
		b.link.unrouted++
	}
	b.awaited[i] = 0
	if ack.Type == mqttwire.TypePubrec {
		release := mqttwire.Ack{Type: mqttwire.TypePubrel, PacketID: ack.PacketID}
		b.link.out = release.Append(b.link.out, b.link.client.version)
		b.awaited[i] = mqttwire.TypePubcomp
		b.unreleased--
	}
	for b.confirmed < len(b.awaited) && b.awaited[b.confirmed] == 0 {
		b.confirmed++
	}
	return nil
}

func (l *mqttLink) Unrouted() int64 { return l.unrouted }

func (l *mqttLink) Ping() error {
	defer l.client.conn.expect()()
	return l.ping()
}

// ping returns once the broker has read all that was written. The caller starts the timeout.
func (l *mqttLink) ping() error {
	for n := l.client.sendPing(); l.client.pongs.Load() < n; {
		select {
		case <-l.client.ponged:
		case ack, open := <-l.acks:
			if !open {
				return l.readErr
			}
			return unexpectedAck(ack)
		}
	}
	return nil
}

func (l *mqttLink) Close() error {
	l.client.close(false)
	return nil
}

func (l *mqttLink) Closed() <-chan struct{} { return l.client.ended }
