package broker

import (
	"context"
	"sync/atomic"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Receipt says what became of a published message.
type Receipt struct {
	// Routed is false if an exchange had nowhere to send the message, and dropped it.
	Routed bool
	// Duplicate is true if its DedupID had been seen. The rest then describes the first message.
	Duplicate bool
	// Appended says that exactly one stream has the message, at this Offset and ID.
	Appended bool
	Offset   int64
	ID       message.ID
}

func receipt(r core.Receipt) Receipt {
	return Receipt{r.Routed, r.Duplicate, r.Appended, r.Offset, r.ID}
}

// publication copies m, since the broker keeps it and the caller may use its buffers again.
func (v *Vhost) publication(name string, m *message.Message) (core.Publication, error) {
	if err := v.engine.CheckSize(int64(len(m.Body))); err != nil {
		return core.Publication{}, err
	}
	kept := m.Clone()
	if name != "" {
		kept.Exchange, kept.Key = "", name
	}
	return core.Publication{Message: &kept}, nil
}

// Publish sends m to the queue or stream with this name, and returns once it is on disk. Only
// with an empty name do m's own Exchange and Key count, so a delivery can be passed on as it is.
func (v *Vhost) Publish(ctx context.Context, name string, m message.Message) (Receipt, error) {
	p, err := v.publication(name, &m)
	if err != nil {
		return Receipt{}, err
	}
	r, err := ask(ctx, v, func(tx *store.Tx, s *core.Session) (core.Receipt, error) { return s.Publish(tx, p) })
	return receipt(r), err
}

// PublishToExchange is Publish through an exchange, which drops m if no binding matches. The receipt says so.
func (v *Vhost) PublishToExchange(ctx context.Context, exchange, key string, m message.Message) (Receipt, error) {
	m.Exchange, m.Key = exchange, key
	return v.Publish(ctx, "", m)
}

// PublishBatch is Publish for many messages with one sync. It stores all of them or none.
func (v *Vhost) PublishBatch(ctx context.Context, name string, messages []message.Message) ([]Receipt, error) {
	t := v.Begin()
	for _, m := range messages {
		t.Publish(name, m)
	}
	return t.Commit(ctx)
}

// Transaction gathers publishes and acknowledgements that Commit carries out together or not at
// all. Nothing happens before that, so to roll one back, drop it. It is for one goroutine.
type Transaction struct {
	vhost *Vhost
	steps core.Transaction
	acks  []Delivery
	err   error
}

// Begin returns an empty transaction.
func (v *Vhost) Begin() *Transaction { return &Transaction{vhost: v} }

// Publish adds a message, as [Vhost.Publish] takes it.
func (t *Transaction) Publish(name string, m message.Message) {
	if t.err == nil {
		var p core.Publication
		if p, t.err = t.vhost.publication(name, &m); t.err == nil {
			t.err = t.steps.Publish(t.vhost.engine, p)
		}
	}
}

// Ack adds the acknowledgement of a delivery.
func (t *Transaction) Ack(d Delivery) {
	if d.from == nil || d.from.vhost.engine != t.vhost.engine {
		t.err = fault.Invalid("the delivery did not come from this broker")
	}
	t.acks = append(t.acks, d)
}

// Commit carries the transaction out, empties it, and returns a receipt for each message once all
// is on disk.
func (t *Transaction) Commit(ctx context.Context) ([]Receipt, error) {
	steps, acks, err := t.steps, t.acks, t.err
	if *t = (Transaction{vhost: t.vhost}); err != nil {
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
			d.from.closeIfSpent(tx)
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
