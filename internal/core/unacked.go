package core

import (
	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/store"
)

// Unacked is a queue's message that has been delivered, and is not settled yet.
type Unacked struct {
	store.MessageRow
	Place int64
	// Since is the time of the delivery, in Unix milliseconds.
	Since int64
	// Holder is zero if the session may not see the consumer.
	Holder Holder
}

// Holder describes the consumer that holds a message.
type Holder struct {
	// Name is the consumer's name or tag, or "get" if the client fetched the message by itself.
	Name       string `opt:"holder"`
	Connection int64  `opt:"connection"`
	Protocol   string `opt:"protocol"`
	Address    string `opt:"address"`
	User       string `opt:"user"`
}

// Unacked lists a page of a queue's unacknowledged messages, starting at the place from. next is where the following
// page starts, or -1 at the end.
func (s *Session) Unacked(tx *store.Tx, name string, from int64, limit int) (found []Unacked, next int64, err error) {
	d, err := s.find(auth.MayRead, QueueKind, name)
	if err != nil {
		return nil, 0, err
	}
	pending, next := d.Queue.BrowsePending(tx, max(from, 0), pageSize(limit))
	found = make([]Unacked, len(pending))
	for i, p := range pending {
		found[i] = Unacked{MessageRow: p.MessageRow, Place: d.Queue.Place(&p.MessageRow), Since: p.Since}
		if other := p.Holder.Sink.(sink).channel.session; s.seesConsumersOf(other) {
			found[i].Holder = Holder{p.Holder.Name, other.ID, other.Protocol, other.Address, other.User()}
		}
	}
	return found, next, nil
}
