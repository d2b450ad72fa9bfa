package amqp

import (
	"errors"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/server/rabbit"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

func (ch *channel) qos(tx *store.Tx, cmd *command) error {
	size, count, global := cmd.numbers[0], int(cmd.numbers[1]), cmd.bits.has(0)
	if size != 0 {
		return notImplemented.because("prefetch_size!=0 (%d)", size)
	}
	if !global {
		ch.prefetch = count
	}
	if global || ch.conn.client.qosCoversChannel {
		ch.core.SetPrefetch(tx, count)
	} else {
		ch.core.SetPrefetch(tx, 0) // as in RabbitMQ, a qos that is not global lifts an earlier global limit
	}
	return ch.ok(cmd)
}

func (ch *channel) consume(tx *store.Tx, cmd *command) (err error) {
	name, tag := cmd.texts[0], cmd.texts[1]
	autoAck, exclusive := cmd.bits.has(1), cmd.bits.has(2)
	if tag == "" {
		tag = core.GenerateName("amq.ctag-")
	} else if ch.core.Consumer(tag) != nil {
		return notAllowed.because("attempt to reuse consumer tag '%s'", tag)
	}
	switch {
	case name != core.ReplyQueue:
		err = ch.subscribe(tx, name, tag, core.ConsumeOptions{AutoAck: autoAck, Exclusive: exclusive}, cmd.table)
	case autoAck:
		err = ch.core.ConsumeReplies(tag)
	default:
		err = preconditionFailed.because("reply consumer cannot acknowledge")
	}
	if err != nil {
		return err
	}
	return ch.answer(cmd, ch.reply(cmd).shortText(tag))
}

func (ch *channel) subscribe(tx *store.Tx, name, tag string, options core.ConsumeOptions, table message.Table) error {
	d, err := ch.find(name)
	if err != nil {
		return err
	}
	of := ch.describe(d.Name())
	origins, err := wantsOrigins(table, d, of)
	if err != nil {
		return err
	}
	switch {
	case d.Stream == nil:
		options.Priority, err = rabbit.ConsumerPriority(table, of)
		if !ch.conn.client.qosCoversChannel {
			options.Prefetch = ch.prefetch
		}
	case options.AutoAck:
		return notImplemented.because("automatic acknowledgement not supported by stream %s", of)
	case ch.prefetch == 0:
		return preconditionFailed.because("consumer prefetch count is not set for stream %s", of)
	default:
		options, err = rabbit.ReaderOptions(table, of)
		options.Prefetch = ch.prefetch
	}
	if err != nil {
		return err
	}
	if origins { // before Consume, which may deliver at once; if it fails, the channel closes
		if ch.withOrigins == nil {
			ch.withOrigins = map[string]bool{}
		}
		ch.withOrigins[tag] = true
	}
	_, err = ch.core.Consume(tx, tag, d.Name(), options)
	return err
}

func (ch *channel) cancel(tx *store.Tx, cmd *command) error {
	if c := ch.core.Consumer(cmd.texts[0]); c != nil {
		c.Cancel(tx)
		delete(ch.withOrigins, c.Tag)
	}
	return ch.answer(cmd, ch.reply(cmd).shortText(cmd.texts[0]))
}

func (ch *channel) get(tx *store.Tx, cmd *command) error {
	d, err := ch.find(cmd.texts[0])
	if err != nil {
		return err
	}
	if d.Stream != nil {
		return notImplemented.because("basic.get not supported by stream queues %s", ch.describe(d.Name()))
	}
	found, err := ch.core.Get(tx, d.Name(), cmd.bits.has(0))
	if err == nil && !found {
		ch.conn.stage(ch.begin(basicGetEmpty).shortText(""))
	}
	return err
}

func (ch *channel) ack(tx *store.Tx, cmd *command) error {
	return ch.settle(tx, core.Settlement{Tag: cmd.tag, Multiple: cmd.bits.has(0), Outcome: core.Ack})
}

func (ch *channel) nack(tx *store.Tx, cmd *command) error {
	return ch.settle(tx, core.Settlement{Tag: cmd.tag, Multiple: cmd.bits.has(0), Outcome: refusal(cmd.bits.has(1))})
}

func (ch *channel) reject(tx *store.Tx, cmd *command) error {
	return ch.settle(tx, core.Settlement{Tag: cmd.tag, Outcome: refusal(cmd.bits.has(0))})
}

func refusal(requeue bool) core.Outcome {
	if requeue {
		return core.Requeue
	}
	return core.Reject
}

func (ch *channel) settle(tx *store.Tx, s core.Settlement) error {
	if ch.transaction != nil {
		return ch.transaction.Settle(ch.core, s)
	}
	return ch.core.Settle(tx, s)
}

func (ch *channel) recover(tx *store.Tx, cmd *command) error {
	if requeue := cmd.bits.has(0); !requeue {
		return notImplemented.because("requeue=false")
	}
	ch.core.Recover(tx)
	if cmd.id == basicRecoverAsync {
		return nil
	}
	return ch.ok(cmd)
}

// Congested implements [core.Receiver].
func (ch *channel) Congested() bool { return ch.closing || ch.conn.Congested() }

// Overrun implements [core.Receiver].
func (ch *channel) Overrun() bool { return ch.conn.Overrun() }

// Deliver implements [core.Receiver].
func (ch *channel) Deliver(tx *store.Tx, d *core.Delivery) {
	if ch.closing {
		return // only a direct reply gets here, since it does not wait for a congested channel
	}
	c := ch.conn
	c.JoinBatch(tx)
	if tag := d.Consumer.Tag; tag != "" {
		c.stage(ch.begin(basicDeliver).shortText(tag).uint64(d.Tag).bool(d.Deliveries > 0).shortText(d.Exchange).shortText(d.Key))
	} else {
		c.stage(ch.begin(basicGetOk).uint64(d.Tag).bool(d.Deliveries > 0).shortText(d.Exchange).shortText(d.Key).count(d.From.Ready()))
	}
	switch from := d.From; {
	case from != nil && from.Stream != nil:
		m := d.Message
		if ch.withOrigins[d.Consumer.Tag] {
			m = withOrigin(m, from.Origin(tx, &d.MessageRow))
		}
		c.stageContent(ch.number, m, &message.Field{Name: "x-stream-offset", Value: message.Int(stream.Offset(&d.MessageRow))})
	case from != nil && d.Deliveries > 0 && countsDeliveries(from.Queue.Options()):
		c.stageContent(ch.number, d.Message, &message.Field{Name: "x-delivery-count", Value: message.Int(d.Deliveries)})
	default:
		c.stageContent(ch.number, d.Message, nil)
	}
}

// countsDeliveries reports whether deliveries carry x-delivery-count. They do from a quorum queue, and from a classic
// queue with a delivery limit or a retry delay, which RabbitMQ's classic queues do not have.
func countsDeliveries(o *queue.Options) bool {
	return o.Type == queue.Quorum || o.DeliveryLimit != nil || o.RetryDelay > 0
}

// Cancelled implements [core.Receiver].
func (ch *channel) Cancelled(tx *store.Tx, consumer *core.Consumer, cause error) {
	ch.conn.JoinBatch(tx)
	delete(ch.withOrigins, consumer.Tag)
	switch {
	case ch.closing:
	case errors.Is(cause, core.ErrAckTimeout):
		ch.raise(tx, preconditionFailed.because("delivery acknowledgement on channel %d timed out", ch.number), 0)
	case ch.conn.client.supportsCancel:
		ch.conn.stage(ch.begin(basicCancel).shortText(consumer.Tag).bool(true))
	}
}
