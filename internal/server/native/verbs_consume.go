package native

import (
	"strconv"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

type detailsOption struct {
	Details bool `opt:"details" help:"add each message's time, position and count of deliveries"`
}

type consumeOptions struct {
	core.ConsumeOptions
	detailsOption
}

type subscribeOptions struct {
	core.SubscribeOptions
	detailsOption
}

type getOptions struct {
	AutoAck bool `opt:"auto-ack" help:"count the message as acknowledged once it is sent"`
	detailsOption
}

type ackOptions struct {
	Multiple bool `opt:"multiple" help:"also every earlier delivery; with tag 0, all"`
}

type nackOptions struct {
	ackOptions
	Requeue *bool `opt:"requeue" help:"put the message back, or else dead-letter or drop it"`
	Unseen  bool  `opt:"unseen" help:"nobody looked at the message, so put it back as if it had not been delivered"`
}

func (o *nackOptions) outcome(requeueByDefault bool) core.Outcome {
	if o.Unseen {
		return core.Unseen
	}
	if o.Requeue == nil && requeueByDefault || o.Requeue != nil && *o.Requeue {
		return core.Requeue
	}
	return core.Reject
}

func consumeVerbs() []*Verb {
	return []*Verb{
		defineOnConnection("CONSUME name", "receive a queue's or a stream's messages", func(c *connection, tx *store.Tx, args []string, o *consumeOptions) error {
			consumer, err := c.channel.Consume(tx, c.nextTag(), args[0], o.ConsumeOptions)
			if err == nil && o.Drain && (o.AutoAck || consumer.Start >= 0 && o.Prefetch == 0 && o.Consumer+o.Group == "") {
				if c.draining == nil {
					c.draining = map[*core.Consumer]bool{}
				}
				c.draining[consumer], c.Unfinished = true, true
			}
			return c.started(consumer, o.Details, err)
		}),
		defineOnConnection("SUBSCRIBE exchange", "receive what an exchange routes from now on, unstored", func(c *connection, _ *store.Tx, args []string, o *subscribeOptions) error {
			consumer, err := c.channel.Subscribe(c.nextTag(), args[0], o.SubscribeOptions)
			return c.started(consumer, o.Details, err)
		}),
		defineOnConnection("CANCEL consumer", "stop a consumer; what it holds can still be settled", (*connection).cancel),
		defineOnConnection("GET name", "take one message from a queue", (*connection).get),
		defineOnConnection("START tag", "count a delivery as an attempt, for a consumer with attempts=started", func(c *connection, tx *store.Tx, args []string, _ *noOptions) error {
			tag, err := parseTag(args[0])
			if err != nil {
				return err
			}
			return c.done(c.channel.Start(tx, tag))
		}),
		defineOnConnection("ACK tag", "acknowledge a delivery", func(c *connection, tx *store.Tx, args []string, o *ackOptions) error {
			return c.settle(tx, args[0], o.Multiple, core.Ack)
		}),
		defineOnConnection("NACK tag", "give a delivery back for another try", func(c *connection, tx *store.Tx, args []string, o *nackOptions) error {
			return c.settle(tx, args[0], o.Multiple, o.outcome(true))
		}),
		defineOnConnection("REJECT tag", "give a delivery up, to be dead-lettered or dropped", func(c *connection, tx *store.Tx, args []string, o *nackOptions) error {
			return c.settle(tx, args[0], o.Multiple, o.outcome(false))
		}),
	}
}

func (c *connection) nextTag() string { return "c" + strconv.Itoa(c.consumers+1) }

func (c *connection) started(consumer *core.Consumer, details bool, err error) error {
	if err != nil {
		return err
	}
	c.consumers++
	c.OpenReply(c.ref, true)
	if c.Word("consumer", consumer.Tag); details {
		if c.detailed == nil {
			c.detailed = map[*core.Consumer]bool{}
		}
		if c.detailed[consumer] = true; consumer.Start >= 0 {
			c.Number("offset", consumer.Start)
		}
	}
	c.EndFrame()
	return nil
}

func (c *connection) cancel(tx *store.Tx, args []string, _ *noOptions) error {
	consumer := c.channel.Consumer(args[0])
	if consumer == nil {
		return fault.New(message.ErrNotFound, "this connection has no consumer %.64q", args[0])
	}
	consumer.Cancel(tx)
	c.forget(consumer)
	return c.ok()
}

// get leaves the reply to Deliver if there is a message.
func (c *connection) get(tx *store.Tx, args []string, o *getOptions) error {
	c.details = o.Details
	found, err := c.channel.Get(tx, args[0], o.AutoAck)
	if found || err != nil {
		return err
	}
	return c.ok(option.Pair{Name: "empty", Text: "true", Literal: true})
}

func parseTag(text string) (uint64, error) {
	tag, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, fault.Invalid("%.64q is not a delivery tag, which is the number after the consumer in a MSG", text)
	}
	return tag, nil
}

func (c *connection) settle(tx *store.Tx, tag string, multiple bool, outcome core.Outcome) error {
	n, err := parseTag(tag)
	if err != nil {
		return err
	}
	settlement := core.Settlement{Tag: n, Multiple: multiple, Outcome: outcome}
	if c.txn != nil {
		return c.done(c.txn.Settle(c.channel, settlement))
	}
	return c.done(c.channel.Settle(tx, settlement))
}
