package amqp

import (
	"errors"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/server/rabbit"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// describe names a queue in the words of RabbitMQ's errors, since some applications match on those.
func (ch *channel) describe(queue string) string {
	return rabbit.Describe(queue, ch.conn.Session.Vhost())
}

// queueName resolves an empty name to the queue that the channel declared last.
func (ch *channel) queueName(name string) (string, error) {
	switch {
	case name != "":
		return name, nil
	case ch.lastQueue == "":
		return "", notFound.because("no previously declared queue")
	}
	return ch.lastQueue, nil
}

func (ch *channel) find(name string) (*core.Destination, error) {
	name, err := ch.queueName(name)
	if err != nil {
		return nil, err
	}
	d, err := ch.conn.Session.Destination(name)
	if errors.Is(err, message.ErrNotFound) {
		return nil, notFound.because("no %s", ch.describe(name))
	}
	return d, err
}

// unlessMissing drops a not-found error. RabbitMQ allows deleting what does not exist.
func unlessMissing(err error) error {
	if errors.Is(err, message.ErrNotFound) {
		return nil
	}
	return err
}

func (ch *channel) declareExchange(tx *store.Tx, cmd *command) error {
	name, session := cmd.texts[0], ch.conn.Session
	if passive := cmd.bits.has(0); passive {
		if _, err := session.Exchange(name); errors.Is(err, message.ErrNotFound) {
			return notFound.because("no exchange '%s' in vhost '%s'", name, session.Vhost())
		} else if err != nil {
			return err
		}
		return ch.ok(cmd)
	}
	x, err := rabbit.Exchange{
		Name: name, Type: cmd.texts[1], Durable: new(rabbit.Bool(cmd.bits.has(1))), AutoDelete: rabbit.Bool(cmd.bits.has(2)),
		Internal: rabbit.Bool(cmd.bits.has(3)), Arguments: rabbit.Table(cmd.table),
	}.Definition()
	if err != nil {
		return err
	}
	if err := session.DeclareExchangeAs(tx, x); err != nil {
		return err
	}
	return ch.ok(cmd)
}

func (ch *channel) deleteExchange(tx *store.Tx, cmd *command) error {
	if err := unlessMissing(ch.conn.Session.DeleteExchange(tx, cmd.texts[0], cmd.bits.has(0))); err != nil {
		return err
	}
	return ch.ok(cmd)
}

// binding returns the binding that an exchange.bind, exchange.unbind, queue.bind or queue.unbind names.
func (ch *channel) binding(cmd *command) (b core.Binding, err error) {
	b = core.Binding{Destination: cmd.texts[0], Exchange: cmd.texts[1], Key: cmd.texts[2], Headers: cmd.table}
	b.ToExchange = cmd.id == exchangeBind || cmd.id == exchangeUnbind
	if !b.ToExchange && b.Destination == "" {
		b.Destination, err = ch.queueName("")
		if b.Key == "" {
			b.Key = b.Destination
		}
	}
	return b, err
}

func (ch *channel) bind(tx *store.Tx, cmd *command) error {
	b, err := ch.binding(cmd)
	if err != nil {
		return err
	}
	if err := ch.conn.Session.Bind(tx, b); err != nil {
		return err
	}
	return ch.ok(cmd)
}

func (ch *channel) unbind(tx *store.Tx, cmd *command) error {
	b, err := ch.binding(cmd)
	if err != nil {
		return err
	}
	if err := unlessMissing(ch.conn.Session.Unbind(tx, b)); err != nil {
		return err
	}
	return ch.ok(cmd)
}

func (ch *channel) declareQueue(tx *store.Tx, cmd *command) (err error) {
	var d *core.Destination
	switch name, passive := cmd.texts[0], cmd.bits.has(0); {
	case strings.HasPrefix(name, core.ReplyQueue):
		// A responder declares a reply address to learn whether the requester is still connected.
		if name != core.ReplyQueue && !ch.conn.Session.AwaitsReplies(name) {
			return notFound.because("no %s", ch.describe(name))
		}
		return ch.answer(cmd, ch.reply(cmd).shortText(name).count(0).count(1))
	case passive && name == "":
		return notFound.because("no %s", ch.describe(name))
	case passive:
		d, err = ch.find(name)
		if err == nil && d.Queue != nil {
			d.Queue.MarkUsed(tx)
		}
	default:
		d, err = ch.create(tx, cmd)
	}
	if err != nil {
		return err
	}
	ch.lastQueue = d.Name()
	return ch.answer(cmd, ch.reply(cmd).shortText(d.Name()).count(d.Ready()).count(int64(d.Consumers())))
}

func (ch *channel) create(tx *store.Tx, cmd *command) (*core.Destination, error) {
	q, err := rabbit.Queue{
		Name: cmd.texts[0], Vhost: ch.conn.Session.Vhost(), Durable: new(rabbit.Bool(cmd.bits.has(1))), Exclusive: cmd.bits.has(2), AutoDelete: rabbit.Bool(cmd.bits.has(3)),
		Arguments: rabbit.Table(cmd.table),
	}.Definition()
	if err != nil {
		return nil, err
	}
	return ch.conn.Session.DeclareQueueAs(tx, q)
}

func (ch *channel) purge(tx *store.Tx, cmd *command) error {
	d, err := ch.find(cmd.texts[0])
	if err != nil {
		return err
	}
	if d.Stream != nil {
		return notImplemented.because("queue.purge not supported by stream %s", ch.describe(d.Name()))
	}
	count, err := ch.conn.Session.Purge(tx, d.Name())
	if err != nil {
		return err
	}
	return ch.answer(cmd, ch.reply(cmd).count(count))
}

func (ch *channel) deleteQueue(tx *store.Tx, cmd *command) error {
	name, err := ch.queueName(cmd.texts[0])
	if err != nil {
		return err
	}
	count, err := ch.conn.Session.Delete(tx, core.AnyKind, name, core.DeleteOptions{IfUnused: cmd.bits.has(0), IfEmpty: cmd.bits.has(1)})
	if err := unlessMissing(err); err != nil {
		return err
	}
	return ch.answer(cmd, ch.reply(cmd).count(count))
}
