package broker

import (
	"context"
	"sync/atomic"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Receipt says what happened to a published message.
type Receipt struct {
	// Routed is false if an exchange had nowhere to send the message, and dropped it.
	Routed bool
	// Duplicate is true if the message was dropped because its DedupID had been used before, or because a job with its
	// Unique key waits or runs. The other fields then describe the first message.
	Duplicate bool
	// Appended is true if exactly one stream stored the message. Offset and ID are then its position in that stream.
	Appended bool
	Offset   int64
	ID       message.ID
}

func receipt(r core.Receipt) Receipt {
	return Receipt{r.Routed, r.Duplicate, r.Appended, r.Offset, r.ID}
}

// publication copies m, because the broker keeps the message and the caller may reuse its buffers.
func (v *Vhost) publication(name string, m *message.Message) (core.Publication, error) {
	if err := v.coreBroker.CheckSize(int64(len(m.Body))); err != nil {
		return core.Publication{}, err
	}
	kept := m.Clone()
	if name != "" {
		kept.Exchange, kept.Key = "", name
	}
	return core.Publication{Message: &kept}, nil
}

// Publish sends m to the queue or stream with this name, and returns once m is on disk.
//
// The Exchange and Key of m are ignored, so a received message can be published elsewhere unchanged. If name is empty,
// they are used to route m instead.
func (v *Vhost) Publish(ctx context.Context, name string, m message.Message) (Receipt, error) {
	p, err := v.publication(name, &m)
	if err != nil {
		return Receipt{}, err
	}
	r, err := ask(ctx, v, func(tx *store.Tx, s *core.Session) (core.Receipt, error) { return s.Publish(tx, p) })
	return receipt(r), err
}

// PublishToExchange is like Publish, but routes m through an exchange with this routing key. If no binding matches, m
// is dropped and the receipt's Routed is false.
func (v *Vhost) PublishToExchange(ctx context.Context, exchange, key string, m message.Message) (Receipt, error) {
	m.Exchange, m.Key = exchange, key
	return v.Publish(ctx, "", m)
}

// PublishBatch is like Publish, but stores many messages with one sync. It stores all of them or none.
func (v *Vhost) PublishBatch(ctx context.Context, name string, messages []message.Message) ([]Receipt, error) {
	t := v.Begin()
	for _, m := range messages {
		t.Publish(name, m)
	}
	return t.Commit(ctx)
}

// Transaction collects publishes and acknowledgements, and Commit applies all of them or none. Nothing happens before
// Commit, so to roll a transaction back, simply discard it. A Transaction is not safe for concurrent use.
type Transaction struct {
	vhost *Vhost
	steps core.Transaction
	acks  []Delivery
	err   error
}

// Begin returns an empty transaction.
func (v *Vhost) Begin() *Transaction { return &Transaction{vhost: v} }

// Publish adds a message to the transaction. The arguments are as in [Vhost.Publish].
func (t *Transaction) Publish(name string, m message.Message) {
	if t.err != nil {
		return
	}
	p, err := t.vhost.publication(name, &m)
	if err == nil {
		err = t.steps.Publish(t.vhost.coreBroker, p)
	}
	t.err = err
}

// Ack adds the acknowledgement of a delivery to the transaction.
func (t *Transaction) Ack(d Delivery) {
	if d.from == nil || d.from.vhost.coreBroker != t.vhost.coreBroker {
		t.err = fault.Invalid("the delivery did not come from this broker")
	}
	t.acks = append(t.acks, d)
}

// Commit applies the transaction, and returns a receipt for each message once everything is on disk. The transaction is
// empty afterwards, even if Commit fails.
func (t *Transaction) Commit(ctx context.Context) ([]Receipt, error) {
	steps, acks, err := t.steps, t.acks, t.err
	*t = Transaction{vhost: t.vhost}
	if err != nil {
		return nil, err
	}
	receipts, err := ask(ctx, t.vhost, func(tx *store.Tx, s *core.Session) ([]core.Receipt, error) {
		defer steps.Rollback()
		for _, d := range acks {
			d.from.applySettlements(tx)
			if err := steps.Settle(d.from.channel, core.Settlement{Tag: d.tag}); err != nil {
				return nil, errSettled
			}
		}
		receipts, err := s.Commit(tx, &steps)
		for _, d := range acks {
			d.from.closeIfGetSettled(tx)
		}
		return receipts, err
	})
	if err == nil {
		for _, d := range acks {
			atomic.StoreUint32(d.settled, 1)
		}
	}
	return convert(receipts, receipt), err
}
