package core

import (
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

// engine is what differs between a queue, a stream and a list. A destination gets its engine when it is created or
// loaded. An operation that exists for only one kind is not here: it finds a destination of that kind, and uses the
// destination's Queue, Stream or List directly.
type engine interface {
	// admit says why m cannot be added, or returns nil. earlier counts the messages that the same transaction will add
	// before m.
	admit(tx *store.Tx, m *message.Message, earlier queue.Admitted) error
	// add stores a message that has been admitted. Only a queue keeps past, and only a stream keeps origin.
	add(tx *store.Tx, m *message.Message, past queue.Past, origin *store.Origin) place
	// subscribe starts the deliveries to a consumer, or refuses the consumer's options.
	subscribe(tx *store.Tx, c *Consumer) error
	// browse reads up to count messages without consuming them. Only a stream has an until.
	browse(tx *store.Tx, from, until stream.Position, count int) (Page, error)

	// counts fills in the figures that the engine keeps.
	counts() DestinationCounts
	traffic() *store.Traffic
	// definition fills in the options that the destination was declared with.
	definition() QueueDefinition

	// policyKind is the narrowest apply-to that covers the destination, or "" if no policy applies to its kind.
	policyKind() string
	applyPolicy(tx *store.Tx, p *policy)

	// thaw starts the timers that do not run in a snapshot.
	thaw(tx *store.Tx)
	// stop ends the engine's work when the destination is deleted, and erase then deletes its rows.
	stop(tx *store.Tx)
	erase(tx *store.Tx)
}

func (d *Destination) setQueue(q *queue.Queue)    { d.Queue, d.engine = q, queueEngine{d} }
func (d *Destination) setStream(s *stream.Stream) { d.Stream, d.engine = s, streamEngine{d} }
func (d *Destination) setList(l *queue.List)      { d.List, d.engine = l, listEngine{d} }

// place is where a message stands in a stream.
type place struct {
	offset int64
	id     message.ID
}

// noPlace is the place of a message that did not go to a stream.
var noPlace = place{offset: -1}

// browseStart returns where a page of a queue or a list starts: at the first message, or where an earlier page ended.
func (d *Destination) browseStart(from stream.Position) (int64, error) {
	start, isOffset := from.Offset()
	if !isOffset && from != stream.First() {
		return 0, fault.New(message.ErrWrongType, "%q is a %s, which cannot be browsed from %s", d.name, d.Kind, from)
	}
	return max(start, 0), nil
}
