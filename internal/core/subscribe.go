package core

import (
	"cmp"
	"slices"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// SubscribeOptions choose what a live subscription sees; broker.SubscribeOptions explains them.
type SubscribeOptions struct {
	Keys    []string      `opt:"key" help:"routing key, or for a topic exchange a pattern (default: all that a topic exchange gets)"`
	Headers message.Table `opt:"headers" help:"for a headers exchange, a header to match, as NAME=VALUE"`
	Count   int64         `opt:"count" help:"stop after this many messages"`
}

var errOverrun = fault.New(message.ErrLimit, "the subscriber fell too far behind")

// Subscribe delivers what an exchange routes from now on, without storing it.
func (ch *Channel) Subscribe(tag, name string, options SubscribeOptions) (*Consumer, error) {
	x, err := ch.session.exchange(auth.MayRead, name)
	if err != nil {
		return nil, err
	}
	if err := ch.checkConsumerLimit(); err != nil {
		return nil, err
	}
	keys := slices.Compact(slices.Sorted(slices.Values(options.Keys)))
	switch {
	case options.Count < 0 || len(keys) > maxCopyKeys:
		return nil, fault.Invalid("count cannot be negative, and a subscription has at most %d keys", maxCopyKeys)
	case len(keys) == 0 && x.options.Type == "direct":
		return nil, fault.Invalid("a subscription to the direct exchange %q needs a key", name)
	case len(keys) == 0:
		keys = []string{"#"}
	}
	c := ch.newConsumer(tag, nil, ConsumeOptions{Count: options.Count})
	for _, key := range keys {
		b := &binding{source: x, key: bindingKey{key: key}, subscriber: c}
		err = cmp.Or(checkRouting(key, options.Headers), ch.session.permitBindingKey(name, x.options.Type, key))
		if err == nil {
			err = x.table.Add(b, key, options.Headers)
		}
		if err != nil {
			c.unsubscribe()
			return nil, err
		}
		c.subscription = append(c.subscription, b)
	}
	c.addToListings()
	x.subscribers, ch.consumers = append(x.subscribers, c), append(ch.consumers, c)
	return c, nil
}

func (c *Consumer) unsubscribe() {
	for _, b := range c.subscription {
		b.source.table.Remove(b, b.key.key)
	}
	if len(c.subscription) > 0 {
		x := c.subscription[0].source
		x.subscribers = without(x.subscribers, c)
	}
}

func (c *Consumer) notify(tx *store.Tx, m *message.Message) {
	switch {
	case c.cancelled || c.revoked() || !c.mayHear(m):
	case c.channel.receiver.Overrun():
		c.end(tx, errOverrun)
	default:
		tx.Charge(1, 0)
		c.deliver(tx, &store.MessageRow{Message: m, Time: tx.Wall(), Size: len(m.Body)})
	}
}
