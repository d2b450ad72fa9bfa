package core

import (
	"context"
	"fmt"
	"slices"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

// An Outflow holds at most this many unconfirmed messages and bytes.
const (
	outflowMessages = 2048
	outflowBytes    = 1 << 20
)

// Outflow is the consumer of a forwarding rule. It stays open while the link reconnects, and its deliveries do not
// count as attempts. So neither a bad link nor a restart uses up a queue's delivery limit. One goroutine, which is not
// the loop, calls its exported methods.
type Outflow struct {
	broker *Broker
	ready  chan struct{}

	// Only the loop uses these fields.
	rule    *forward
	session *Session
	channel *Channel
	held    []Outgoing
	bytes   int
	next    int64 // the offset that a stream is expected to deliver next
	ended   error
}

// Outgoing is a message to forward. Its origin has a name only if the message came from another broker.
type Outgoing struct {
	Message *message.Message
	Origin  store.Origin
	// Offset is the message's offset in the source, if that is a stream.
	Offset int64

	tag uint64
}

var forwarder = Peer{Protocol: "forward", Address: "local", Local: true, Privileged: true}

// OpenOutflow starts to consume a rule's source.
func (b *Broker) OpenOutflow(id int64) (*Outflow, error) {
	o := &Outflow{broker: b, ready: make(chan struct{}, 1)}
	return o, b.onRule(id, func(tx *store.Tx, f *forward) (err error) {
		if o.session, err = b.Connect(tx, forwarder, outflowClient{o}); err != nil {
			return err
		}
		o.rule, o.session.vhostName, o.channel = f, f.source.vhost.name, o.session.OpenChannel(outflowClient{o})
		options := ConsumeOptions{Prefetch: outflowMessages, Consumer: f.consumer(), From: stream.First(), Attempts: queue.AttemptsFailed}
		if _, err := o.channel.Consume(tx, f.consumer(), f.source.name, options); err != nil {
			o.session.Close(tx)
			return err
		}
		f.outflow = o
		f.source.asForwardSource().outflowOpened(tx, o)
		return nil
	})
}

// Ready returns a channel that receives a value when Advance may have new messages or an error.
func (o *Outflow) Ready() <-chan struct{} { return o.ready }

// Advance returns all the messages that the remote broker has not confirmed. confirmed is how many of those that the
// previous call returned have been confirmed since; Advance acknowledges them. After an error the Outflow must be
// closed.
func (o *Outflow) Advance(confirmed int) (unsent []Outgoing, err error) {
	err = o.broker.Do(context.Background(), func(tx *store.Tx) error {
		if o.ended != nil {
			return o.ended
		}
		if confirmed > 0 {
			if err := o.channel.Settle(tx, Settlement{Tag: o.held[confirmed-1].tag, Multiple: true}); err != nil {
				return err
			}
			for _, sent := range o.held[:confirmed] {
				o.bytes -= len(sent.Message.Body)
			}
			o.held = slices.Delete(o.held, 0, confirmed)
			o.session.Wake(tx)
			tx.FinishCommand()
		}
		unsent = slices.Clone(o.held)
		o.keepOrigins(tx, unsent)
		return o.ended
	})
	return unsent, err
}

// keepOrigins gives each entry that came from another broker the origin that it arrived with. So a ring of brokers, or
// two paths to one broker, stores nothing twice.
func (o *Outflow) keepOrigins(tx *store.Tx, unsent []Outgoing) {
	s := o.rule.source.Stream
	if s == nil || len(unsent) == 0 || len(o.broker.origins.targets) == 0 {
		return
	}
	origins := s.Origins(tx, unsent[0].Offset, unsent[len(unsent)-1].Offset)
	for i := range unsent {
		if origin, ok := origins[unsent[i].Offset]; ok {
			unsent[i].Origin = origin
		}
	}
}

// Close ends the consumer. The unconfirmed messages return to their source.
func (o *Outflow) Close() {
	_ = o.broker.onLoop(func(tx *store.Tx) { // if that fails, the session has ended anyway
		o.session.Close(tx)
		if o.rule.outflow == o {
			o.rule.outflow = nil
		}
	})
}

// noteLoss reports entries that retention has dropped before the rule could send them.
func (o *Outflow) noteLoss(tx *store.Tx, entries int64) {
	if f := o.rule; entries > 0 {
		f.failure, f.failureAt = fmt.Sprintf("offsets %d to %d were dropped here before they could be sent", o.next, o.next+entries-1), tx.Wall()
		tx.Log.Warn("forwarding has missed entries", "rule", f.options.Name, "vhost", f.source.vhost.name, "cause", f.failure)
		f.save(tx)
	}
}

// outflowClient has the methods that an Outflow's session and channel call.
type outflowClient struct{ *Outflow }

func (c outflowClient) signal() {
	select {
	case c.ready <- struct{}{}:
	default:
	}
}

func (c outflowClient) Deliver(tx *store.Tx, d *Delivery) {
	out := d.From.asForwardSource().outgoing(tx, c.Outflow, &d.MessageRow)
	out.tag = d.Tag
	c.held, c.bytes = append(c.held, out), c.bytes+len(d.Body)
	c.signal()
}

func (c outflowClient) Ended(_ *store.Tx, cause error) {
	c.ended = cause
	c.signal()
}

func (c outflowClient) Cancelled(tx *store.Tx, _ *Consumer, cause error) { c.Ended(tx, cause) }
func (c outflowClient) Congested() bool                                  { return c.bytes >= outflowBytes }
func (c outflowClient) Overrun() bool                                    { return false }

// Closing asks the broker to wait a moment, so that confirms that are on their way can still be acknowledged.
func (c outflowClient) Closing(*store.Tx) bool { return len(c.held) > 0 }
