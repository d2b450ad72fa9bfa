package core

import (
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
)

// Weight returns about how much memory a transaction takes to keep p.
func (p Publication) Weight() int {
	const overhead = 400
	headers, _ := codec.Measure(p.Message.Headers) // headers that cannot be measured are refused later
	return overhead + headers + len(p.Message.Envelope) + len(p.Message.Body)
}

// Transaction collects publishes and settlements that happen together or not at all. The zero value is empty. Commit
// and Rollback empty it again.
type Transaction struct {
	publications []Publication
	settlements  []reservation
	covered      reservation // all of this channel's deliveries up to this tag are in settlements already
	bytes        int
}

type reservation struct {
	channel *Channel
	tag     uint64
	outcome Outcome
	failure *queue.Failure
}

// Publish adds a message. It may be called off the loop. The limit on bytes does not apply to the first message.
func (t *Transaction) Publish(b *Broker, p Publication) error {
	if p.Producer != "" {
		return fault.Invalid("producer and seq cannot be used in a transaction; use deduplication ids")
	}
	headers, err := codec.Measure(p.Message.Headers)
	if err != nil {
		return err
	}
	size, limits := len(p.Message.Body)+headers+len(p.Message.Envelope), &b.config.Limits
	if len(t.publications) >= limits.MaxTransactionMessages || len(t.publications) > 0 && t.bytes+size > limits.MaxTransactionBytes {
		return fault.New(message.ErrLimit, "a transaction holds at most %d messages and %s", limits.MaxTransactionMessages, humanize.IBytes(uint64(limits.MaxTransactionBytes)))
	}
	t.publications = append(t.publications, p)
	t.bytes += size
	return nil
}

// Publications returns what has been added, in the order of Commit's receipts.
func (t *Transaction) Publications() []Publication { return t.publications }

// Settle adds a settlement. Its deliveries cannot be settled in any other way until the transaction ends.
func (t *Transaction) Settle(ch *Channel, s Settlement) error {
	if s.Failure != nil {
		if err := ch.checkFailure(s); err != nil {
			return err
		}
	}
	first, last, err := ch.span(s)
	if s.Multiple && err == nil {
		if t.covered.channel == ch {
			first = t.covered.tag + 1
		}
		t.covered = reservation{channel: ch, tag: max(last, first-1)}
	}
	for tag, o := range ch.unsettled.between(first, last) {
		if !o.reserved {
			o.reserved = true
			ch.unsettled.put(tag, o)
			t.settlements = append(t.settlements, reservation{ch, tag, s.Outcome, s.Failure})
		}
	}
	return err
}

// Rollback empties the transaction. Its deliveries stay unsettled.
func (t *Transaction) Rollback() {
	for _, r := range t.settlements {
		if o, found := r.channel.unsettled.get(r.tag); found {
			o.reserved = false
			r.channel.unsettled.put(r.tag, o)
		}
	}
	*t = Transaction{}
}

// CheckPublishExchange says why nothing can be published to an exchange, so that a transport can refuse a
// step of a transaction before its commit.
func (s *Session) CheckPublishExchange(exchange string) error {
	_, _, err := s.publishExchange(exchange)
	return err
}

// Commit applies a transaction, or rolls it back and says why. It checks every step before it applies the first. After
// [message.ErrNoSpace] the transaction is kept, so that it can be tried again.
func (s *Session) Commit(tx *store.Tx, t *Transaction) (_ []Receipt, err error) {
	defer func() {
		if !errors.Is(err, message.ErrNoSpace) {
			t.Rollback()
		}
	}()
	for _, r := range t.settlements {
		if o, found := r.channel.unsettled.get(r.tag); !found {
			return nil, fault.New(message.ErrConflict, "delivery %d returned to its queue before the commit", r.tag)
		} else if o.withdrawn {
			return nil, fault.New(message.ErrConflict, "the job of delivery %d was cancelled before the commit", r.tag)
		}
	}
	plans, all := make([]plan, len(t.publications)), make([]routes, len(t.publications))
	admitted, hasUniqueKeys := map[*Destination]queue.Admitted{}, false
	for i, p := range t.publications {
		plans[i].routes = &all[i]
		if err := s.plan(tx, &plans[i], p, admitted); err != nil {
			if len(plans) > 1 && !p.Lenient {
				err = fmt.Errorf("message %d of %d: %w", i+1, len(plans), err)
			}
			return nil, err
		}
		hasUniqueKeys = hasUniqueKeys || codec.UniqueKey(plans[i].message) != ""
	}
	// A job that is settled here frees its key first, so that the transaction can publish its successor under that key.
	if hasUniqueKeys {
		t.settle(tx)
	}
	receipts := make([]Receipt, len(plans))
	for i := range plans {
		s.countPublished(tx, plans[i].receipt.Routed)
		receipts[i] = plans[i].carryOut(tx, s.broker)
	}
	if !hasUniqueKeys {
		t.settle(tx)
	}
	return receipts, nil
}

func (t *Transaction) settle(tx *store.Tx) {
	for _, r := range t.settlements {
		r.channel.settle(tx, r.tag, r.outcome, r.failure)
	}
}
