package broker

import (
	"cmp"
	"context"
	"crypto/rand"
	"strings"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Request publishes m as [Vhost.Publish] does, and waits until ctx ends for the first reply, which a consumer sends with
// [Delivery.Reply]. It sets the ReplyTo of m, so a consumer of any protocol can reply too.
//
// If ctx has a deadline and m has no TTL, the request expires from its queue at that deadline. A reply is not stored.
func (v *Vhost) Request(ctx context.Context, name string, m message.Message) (message.Message, error) {
	if m.ReplyTo != "" {
		return message.Message{}, fault.Invalid("a request gets its ReplyTo from the broker")
	}
	if deadline, has := ctx.Deadline(); has && !codec.HasTTL(&m) {
		m.TTL = min(max(time.Until(deadline), time.Millisecond), core.LongestWait)
	}
	m.CorrelationID = cmp.Or(m.CorrelationID, rand.Text())
	p, err := v.publication(name, &m)
	if err != nil {
		return message.Message{}, err
	}
	p.Mandatory = true
	in, err := v.openInbox(ctx, func(tx *store.Tx, in *inbox) error {
		in.isSubscription = true
		if err := in.channel.ConsumeReplies("go"); err != nil {
			return err
		}
		p.Message.ReplyTo, _ = in.channel.ReplyAddress()
		receipt, err := in.session.Publish(tx, p)
		if receipt.Duplicate {
			return fault.New(message.ErrConflict, "the request is a duplicate, so no reply would come")
		}
		return err
	})
	if err != nil {
		return message.Message{}, err
	}
	defer in.close() //nolint:errcheck // The consumer has nothing to settle.
	reply, _, err := in.next(ctx)
	return reply.Message, err
}

// Reply answers a request: it publishes m to the delivery's ReplyTo, with the delivery's CorrelationID. If the caller of
// [Vhost.Request] has stopped waiting, the reply is dropped, and that is no error. Reply does not settle the delivery.
func (d Delivery) Reply(ctx context.Context, m message.Message) error {
	if d.from == nil || d.ReplyTo == "" {
		return fault.Invalid("the message is not a request, since it has no ReplyTo")
	}
	v := d.from.vhost
	m.CorrelationID = d.CorrelationID
	p, err := v.publication(d.ReplyTo, &m)
	if err != nil {
		return err
	}
	p.Lenient = strings.HasPrefix(d.ReplyTo, core.ReplyQueue)
	return v.do(ctx, func(tx *store.Tx, s *core.Session) error {
		_, err := s.Publish(tx, p)
		return err
	})
}
