package rabbitstream

import (
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// subscription is a client's subscription to a stream. It implements [core.StreamReceiver].
type subscription struct {
	core   *core.StreamSubscription
	conn   *connection
	id     uint8
	stream string
	credit int // how many more chunks may be started
	// asked is the correlation id of the ConsumerUpdate that the client has not answered, or 0.
	asked uint32
	// start ends the wait of startDelay, after which started is true.
	start   store.Task
	started bool
}

// startDelay is how many milliseconds pass between the response to Subscribe and the first chunk. If both came in one
// packet, RabbitMQ's JavaScript client would call the app's handler before the app has got its consumer.
const startDelay = 5

// position reads an offset specification. The type "none" gives the unset position.
func (d *decoder) position() stream.Position {
	const none, first, last, next, offset, timestamp = 0, 1, 2, 3, 4, 5
	switch kind := d.uint16(); kind {
	case none:
	case first:
		return stream.First()
	case last:
		return stream.Last()
	case next:
		return stream.Next()
	case offset:
		return stream.AtOffset(int64(min(d.uint64(), math.MaxInt64)))
	case timestamp:
		return stream.AtTime(time.UnixMilli(int64(d.uint64())))
	default:
		d.fail(unknownFrame.because("offset type %d is unknown", kind))
	}
	return stream.Position{}
}

func parseSubscribe(d *decoder) command {
	r, s := d.request(keySubscribe), &subscription{id: d.uint8(), stream: d.text()}
	from := d.position()
	s.credit = int(d.uint16())
	options := subscriptionOptions(d.properties())
	options.ID, options.From = int(s.id), from
	return func(c *connection, tx *store.Tx) error {
		return c.finish(c.respond(tx, r, c.subscribe(tx, s, options)))
	}
}

// subscriptionOptions reads a subscription's properties. Clients also use them for notes of their own.
func subscriptionOptions(properties message.Table) core.StreamSubscriptionOptions {
	o := core.StreamSubscriptionOptions{Properties: properties}
	for _, p := range properties {
		switch value := p.Value.String(); {
		case p.Name == "name":
			o.Name = value
		case p.Name == "single-active-consumer":
			o.SingleActive = value == "true"
		case p.Name == "super-stream":
			o.SuperStream = value
		case p.Name == "match-unfiltered":
			o.Unfiltered = value == "true"
		case strings.HasPrefix(p.Name, "filter."):
			o.Filter = append(o.Filter, value)
		}
	}
	return o
}

func (c *connection) subscribe(tx *store.Tx, s *subscription, options core.StreamSubscriptionOptions) (err error) {
	if c.subscriptions[s.id] != nil {
		return subscriptionExists.because("subscription id %d is in use", s.id)
	}
	s.conn = c
	tag := "stream.subid-" + strconv.Itoa(int(s.id)) // as RabbitMQ lists it
	if s.core, err = c.Session.SubscribeToStream(tx, s.stream, tag, s, options); err != nil {
		return err
	}
	c.subscriptions[s.id] = s
	s.start.Do = func(tx *store.Tx) {
		s.started = true
		s.core.Wake(tx)
	}
	tx.At(&s.start, tx.Now()+startDelay)
	return nil
}

func (s *subscription) cancel(tx *store.Tx) {
	s.core.Cancel(tx)
	tx.Cancel(&s.start)
	delete(s.conn.subscriptions, s.id)
}

func parseUnsubscribe(d *decoder) command {
	r, id := d.request(keyUnsubscribe), d.uint8()
	return func(c *connection, tx *store.Tx) error {
		s := c.subscriptions[id]
		if s == nil {
			return c.finish(c.respond(tx, r, noSuchSubscription.because("no subscription has the id %d", id)))
		}
		s.cancel(tx)
		return c.finish(c.respond(tx, r, nil))
	}
}

// parseCredit reads a command that is answered only if something is wrong. A single active consumer that is not reading
// keeps the credit, and is told so, as in RabbitMQ.
func parseCredit(d *decoder) command {
	id, credit := d.uint8(), int(d.uint16())
	return func(c *connection, tx *store.Tx) error {
		s := c.subscriptions[id]
		if s == nil {
			return c.finish(c.begin(keyCredit | responseBit).code(noSuchSubscription).uint8(id))
		}
		s.credit = min(s.credit, math.MaxInt32-credit) + credit
		if !s.core.Reading() {
			return c.finish(c.begin(keyCredit | responseBit).code(preconditionFailed).uint8(id))
		}
		s.core.Wake(tx)
		c.NoReply()
		return nil
	}
}

// AskToSwitch implements [core.StreamReceiver].
func (s *subscription) AskToSwitch(tx *store.Tx, active bool) {
	c := s.conn
	c.JoinBatch(tx)
	c.lastRequest = max(c.lastRequest+1, 1)
	s.asked = c.lastRequest
	var flag uint8
	if active {
		flag = 1
	}
	c.stage(c.begin(keyConsumerUpdate).uint32(s.asked).uint8(s.id).uint8(flag))
}

// parseConsumerUpdateResponse ignores the client's response code, as RabbitMQ does.
func parseConsumerUpdateResponse(d *decoder) command {
	correlation, _, from := d.uint32(), d.uint16(), d.position()
	d.take(len(d.rest)) // some clients add an offset to the types that take none
	return func(c *connection, tx *store.Tx) error {
		for _, s := range c.subscriptions {
			if s.asked == correlation && correlation != 0 {
				s.asked = 0
				s.core.Switched(tx, from)
			}
		}
		return nil
	}
}

// Cancelled implements [core.Receiver].
func (s *subscription) Cancelled(tx *store.Tx, _ *core.Consumer, _ error) {
	s.conn.streamGone(tx, s.stream)
}

// Credit implements [core.StreamReceiver].
func (s *subscription) Credit() int { return s.credit }

// parseStoreOffset reads a command that has no response, so only the log can say that it was refused.
func parseStoreOffset(d *decoder) command {
	name, stream, offset := d.text(), d.text(), int64(d.uint64())
	return func(c *connection, tx *store.Tx) error {
		if err := c.Session.StoreOffset(tx, stream, name, offset); err != nil {
			c.warn(tx, "did not store a stream client's offset", err)
		}
		c.NoReply()
		return nil
	}
}

func parseQueryOffset(d *decoder) command {
	r, name, stream := d.request(keyQueryOffset), d.text(), d.text()
	return func(c *connection, tx *store.Tx) error {
		offset, err := c.Session.StoredOffset(tx, stream, name)
		if err == nil && offset < 0 {
			offset, err = 0, noOffset.because("no offset is stored")
		}
		return c.finish(c.respond(tx, r, err).uint64(uint64(offset)))
	}
}
