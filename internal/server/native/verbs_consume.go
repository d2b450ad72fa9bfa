package native

import (
	"strconv"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
)

type detailsOption struct {
	Details bool `opt:"details" help:"add each message's time, position and count of deliveries"`
}

type consumeOptions struct {
	core.ConsumeOptions
	detailsOption
}

// waitsForAcks reports whether a consumer with these options depends on its client's acknowledgements.
func (o *consumeOptions) waitsForAcks(consumer *core.Consumer) bool {
	readsStream := consumer.Start >= 0
	isPlainReader := readsStream && o.Prefetch == 0 && o.Consumer == "" && o.Group == ""
	return !o.AutoAck && !isPlainReader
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
	Unseen  bool  `opt:"unseen" help:"put the message back as if it had never been delivered, because the client did not look at it; this overrides requeue"`

	Uncharged bool           `opt:"uncharged" help:"put the message back, and do not count this attempt"`
	Error     string         `opt:"error" help:"why the attempt failed; the text stays with the dead letter"`
	Delay     *time.Duration `opt:"delay" help:"try the message again after this long, instead of after the retry delay"`
}

type extendOptions struct {
	By time.Duration `opt:"by" help:"how long from now the delivery may be held"`
}

// nack runs a NACK or a REJECT.
func (c *connection) nack(tx *store.Tx, tag string, o *nackOptions, requeueByDefault bool) error {
	s := core.Settlement{Multiple: o.Multiple, Outcome: o.outcome(requeueByDefault)}
	if o.Uncharged && s.Outcome != core.Requeue {
		return fault.Invalid("option uncharged is for a message that is requeued, and that was seen")
	} else if o.Uncharged {
		s.Outcome = core.GiveBack
	}
	if o.Error != "" || o.Delay != nil {
		s.Failure = &queue.Failure{Error: o.Error, Delay: o.Delay}
	}
	return c.settle(tx, tag, s)
}

func (o *nackOptions) outcome(requeueByDefault bool) core.Outcome {
	if o.Unseen {
		return core.Unseen
	}
	requeue := requeueByDefault
	if o.Requeue != nil {
		requeue = *o.Requeue
	}
	if requeue {
		return core.Requeue
	}
	return core.Reject
}

func consumeVerbs() []*Verb {
	return []*Verb{
		defineOnConnection("CONSUME name", "receive a queue's or a stream's messages", func(c *connection, tx *store.Tx, args []string, o *consumeOptions) error {
			consumer, err := c.channel.Consume(tx, c.nextTag(), args[0], o.ConsumeOptions)
			if err == nil && o.Drain && !o.waitsForAcks(consumer) {
				if c.draining == nil {
					c.draining = map[*core.Consumer]bool{}
				}
				c.draining[consumer], c.Unfinished = true, true
			}
			return c.replyWithConsumer(consumer, o.Details, err)
		}),
		defineOnConnection("SUBSCRIBE exchange", "receive what an exchange routes from now on, without storing it", func(c *connection, _ *store.Tx, args []string, o *subscribeOptions) error {
			consumer, err := c.channel.Subscribe(c.nextTag(), args[0], o.SubscribeOptions)
			return c.replyWithConsumer(consumer, o.Details, err)
		}),
		defineOnConnection("CANCEL consumer", "stop a consumer; its pending messages can still be settled", (*connection).cancel),
		defineOnConnection("GET name", "take one message from a queue", (*connection).get),
		defineOnConnection("START tag", "count a delivery as an attempt, for a consumer with attempts=started", func(c *connection, tx *store.Tx, args []string, _ *noOptions) error {
			tag, err := parseTag(args[0])
			if err != nil {
				return err
			}
			return c.done(c.channel.Start(tx, tag))
		}),
		defineOnConnection("ACK tag", "acknowledge a delivery", func(c *connection, tx *store.Tx, args []string, o *ackOptions) error {
			return c.settle(tx, args[0], core.Settlement{Multiple: o.Multiple})
		}),
		defineOnConnection("NACK tag", "return a delivery, to be delivered again", func(c *connection, tx *store.Tx, args []string, o *nackOptions) error {
			return c.nack(tx, args[0], o, true)
		}),
		defineOnConnection("REJECT tag", "reject a delivery, so that it is dead-lettered or dropped", func(c *connection, tx *store.Tx, args []string, o *nackOptions) error {
			return c.nack(tx, args[0], o, false)
		}),
		defineOnConnection("EXTEND tag", "ask for more time than the queue's ack-timeout", func(c *connection, tx *store.Tx, args []string, o *extendOptions) error {
			tag, err := parseTag(args[0])
			if err != nil {
				return err
			}
			return c.done(c.channel.Extend(tx, tag, o.By))
		}),
		defineOnConnection("REPLIES", "receive the replies to requests, at an address to give as reply-to", (*connection).consumeReplies),
	}
}

func (c *connection) nextTag() string { return "c" + strconv.Itoa(c.consumers+1) }

// replyWithConsumer stages the reply to CONSUME or SUBSCRIBE, unless there is an error.
func (c *connection) replyWithConsumer(consumer *core.Consumer, details bool, err error) error {
	if err != nil {
		return err
	}
	c.consumers++
	c.OpenReply(c.ref, true)
	c.Word("consumer", consumer.Tag)
	if details {
		if c.detailed == nil {
			c.detailed = map[*core.Consumer]bool{}
		}
		c.detailed[consumer] = true
		if consumer.Start >= 0 {
			c.Number("offset", consumer.Start)
		}
	}
	c.EndFrame()
	return nil
}

func (c *connection) consumeReplies(*store.Tx, []string, *noOptions) error {
	tag := c.nextTag()
	if err := c.channel.ConsumeReplies(tag); err != nil {
		return err
	}
	c.consumers++
	address, _ := c.channel.ReplyAddress()
	c.OpenReply(c.ref, true)
	c.Word("consumer", tag)
	c.Text("address", address)
	c.EndFrame()
	return nil
}

func (c *connection) cancel(tx *store.Tx, args []string, _ *noOptions) error {
	consumer := c.channel.Consumer(args[0])
	if consumer == nil {
		return fault.New(message.ErrNotFound, "this connection has no consumer %.64q", args[0])
	}
	consumer.Cancel(tx)
	c.forgetConsumer(consumer)
	return c.ok()
}

// get takes one message from a queue. If there is a message, Deliver stages the reply.
func (c *connection) get(tx *store.Tx, args []string, o *getOptions) error {
	c.getDetails = o.Details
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

func (c *connection) settle(tx *store.Tx, tag string, settlement core.Settlement) (err error) {
	if settlement.Tag, err = parseTag(tag); err != nil {
		return err
	}
	if c.txn != nil {
		return c.done(c.txn.Settle(c.channel, settlement))
	}
	return c.done(c.channel.Settle(tx, settlement))
}
