package core

import (
	"errors"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
)

// Publication is a message and how to publish it.
type Publication struct {
	// Message passes to the broker, which keeps it. The publisher must not change it afterwards.
	Message *message.Message
	// Mandatory refuses a message that goes nowhere. The default exchange does so anyway, unless Lenient.
	Mandatory bool
	// Lenient is AMQP's way: a message that goes nowhere is never an error, and one that a full
	// queue refuses still goes to the others. The receipt says what happened.
	Lenient bool
	// Producer and Seq number a publisher's messages 1, 2, 3, …, so that it can resend any of them.
	Producer string
	Seq      int64
	// Put is nil unless the message has been published before.
	Put *Put
}

// Receipt says what became of a published message.
type Receipt struct {
	// Routed is false if it went nowhere. Duplicate is true if it had been stored before.
	Routed, Duplicate bool
	// Refused is why some queue did not take a Lenient publication.
	Refused error
	// Appended says that exactly one stream has it, at this Offset and ID.
	Appended bool
	Offset   int64
	ID       message.ID
}

// plan is a publication that has passed its checks, and where it goes.
type plan struct {
	*routes
	message *message.Message
	keys    []string
	refused []*Destination
	receipt Receipt

	vhost    *vhost // whose recorders get a copy, or nil
	origin   *store.Origin
	entrance int64 // the target that remembers the origin
}

// Publish routes and stores one message.
func (s *Session) Publish(tx *store.Tx, p Publication) (Receipt, error) {
	v, err := s.vhost()
	if err != nil {
		return Receipt{}, err
	}
	var from *producer
	if p.Producer != "" {
		var repeat bool
		if from, repeat, err = s.broker.dedup.checkSeq(tx, v, p); repeat || err != nil {
			return Receipt{Routed: repeat, Duplicate: repeat}, err
		}
	}
	planned := plan{routes: &s.broker.routing.scratch}
	defer planned.reset()
	if err := s.plan(tx, &planned, p, nil); err != nil {
		planned.refuse(tx)
		return Receipt{}, err
	}
	if from != nil {
		from.seq = p.Seq
	}
	s.CountPublished(tx, planned.receipt.Routed)
	return planned.carryOut(tx, s.broker), nil
}

// plan checks and routes p, and writes nothing. admitted is what the plans before it in a
// transaction will add, or nil.
func (s *Session) plan(tx *store.Tx, into *plan, p Publication, admitted map[*Destination]queue.Admitted) (err error) {
	if p.Put != nil {
		return s.planPut(tx, into, p, admitted)
	}
	m := p.Message
	v, x, err := s.entrance(m.Exchange)
	if err != nil {
		return err
	}
	if m, into.keys, err = s.prepare(m); err != nil {
		return err
	}
	into.message, into.vhost = m, v
	v.route(into.routes, x, m, into.keys)
	into.receipt.Routed = !into.isEmpty()
	switch {
	case into.receipt.Routed || p.Lenient:
	case x == nil:
		return noDestination(AnyKind, m.Key)
	case p.Mandatory:
		return fault.New(message.ErrNotFound, "exchange %q has no route for key %q", x.name, m.Key)
	}
	if rows := len(into.destinations) + len(into.delays) + len(v.recorders); rows > 0 {
		if err := tx.RoomForCopies(rows, storedSize(m)); err != nil {
			return err
		}
	}
	for _, d := range into.destinations {
		if err := s.broker.admit(tx, d, m, admitted); err != nil {
			if !errors.Is(err, message.ErrQueueFull) {
				return err
			}
			into.refused, into.receipt.Refused = append(into.refused, d), err
		}
	}
	if p.Lenient {
		return nil
	}
	return into.receipt.Refused
}

// storedSize is about how many bytes m takes in a row.
func storedSize(m *message.Message) int {
	headers, _ := codec.Measure(m.Headers) // it has been checked
	return len(m.Body) + len(m.Key) + len(m.DedupID) + headers
}

// entrance finds the exchange that a client publishes to. It is nil for the default one.
func (s *Session) entrance(name string) (*vhost, *Exchange, error) {
	v, err := s.vhost()
	if err != nil || name == "" {
		return v, nil, err
	}
	x, err := s.exchange(MayWrite, name)
	if err == nil && x.options.Internal {
		err = fault.New(message.ErrDenied, "exchange %q is internal: only other exchanges can publish to it", name)
	}
	return v, x, err
}

func (b *Broker) admit(tx *store.Tx, d *Destination, m *message.Message, admitted map[*Destination]queue.Admitted) (err error) {
	earlier := admitted[d]
	switch {
	case d.List != nil:
		return d.refuseList()
	case m.Delay > 0:
		return nil
	case d.Queue == nil:
		err = d.Stream.Admit(earlier.Count + 1)
	default:
		err = d.Queue.Admit(tx, m, earlier)
	}
	if err != nil && m.DedupID != "" {
		if _, repeat := b.dedup.seen(tx, d.id, m.DedupID); repeat {
			return nil // it needs no room
		}
	}
	if err == nil && admitted != nil {
		admitted[d] = queue.Admitted{Count: earlier.Count + 1, Bytes: earlier.Bytes + int64(len(m.Body))}
	}
	return err
}

// admitBeyondLimits is admit for a message that a queue's length limits do not refuse.
func (b *Broker) admitBeyondLimits(tx *store.Tx, d *Destination, m *message.Message) error {
	if err := b.admit(tx, d, m, nil); !errors.Is(err, message.ErrQueueFull) {
		return err
	}
	return nil
}

func (p *plan) refuse(tx *store.Tx) {
	var refused refusals
	for _, d := range p.refused {
		refused.add(d, asStored(p.message))
	}
	refused.deadLetter(tx)
}

// asStored returns m as it is stored and delivered: without what only concerned its publishing.
func asStored(m *message.Message) *message.Message {
	if m.DedupID == "" && m.Delay == 0 {
		return m
	}
	plain := *m
	plain.DedupID, plain.Delay = "", 0
	return &plain
}

func (p *plan) carryOut(tx *store.Tx, b *Broker) Receipt {
	if p.origin != nil && p.isRepeat(tx, b) {
		return Receipt{Routed: true, Duplicate: true}
	}
	m, dedupID, due := asStored(p.message), p.message.DedupID, tx.Now()+p.message.Delay.Milliseconds()
	fresh, repeats, streams := 0, 0, 0
	// put stores the message for one target, unless that has seen its deduplication id.
	put := func(t *target, d *Destination) {
		at, repeat := noPlace, false
		if dedupID != "" {
			at, repeat = b.dedup.seen(tx, t.id, dedupID)
		}
		if repeat {
			repeats++
		} else {
			fresh++
			if p.message.Delay > 0 {
				b.delay(tx, t, m, p.keys, due)
			} else {
				at = d.adopt(tx, m, p.origin)
			}
			if dedupID != "" {
				b.dedup.remember(tx, t.id, dedupID, at)
			}
		}
		if at != noPlace {
			streams++
			p.receipt.Offset, p.receipt.ID = at.offset, at.id
		}
	}
	refused := p.refused // in the same order as the destinations
	for _, d := range p.destinations {
		if len(refused) > 0 && refused[0] == d {
			refused = refused[1:]
		} else {
			put(&d.target, d)
		}
	}
	for _, x := range p.delays {
		put(&x.target, nil)
	}
	p.refuse(tx)
	p.receipt.Duplicate = repeats > 0 && fresh == 0
	if p.receipt.Appended = streams == 1; !p.receipt.Appended {
		p.receipt.Offset, p.receipt.ID = 0, message.ID{}
	}
	if !p.receipt.Duplicate {
		p.notify(tx, m)
		p.record(tx, m)
	}
	return p.receipt
}

// place is where a message stands in a stream.
type place struct {
	offset int64
	id     message.ID
}

var noPlace = place{offset: -1}

// add is the one step by which a message joins a destination.
func (d *Destination) add(tx *store.Tx, m *message.Message, past queue.Past) place {
	if d.Queue != nil {
		d.Queue.Publish(tx, m, past)
		return noPlace
	}
	id := d.Stream.NextID(tx)
	return place{d.Stream.Append(tx, m, id), id}
}

func (r *routes) notify(tx *store.Tx, m *message.Message) {
	for _, c := range r.subscribers {
		c.notify(tx, m)
	}
}

// queueHost is a destination as its queue sees it.
type queueHost struct{ *Destination }

func (h queueHost) Delay(tx *store.Tx, r *store.MessageRow, due int64) bool {
	if tx.RoomFor(store.ForGrowth, 1, storedSize(r.Message)) != nil {
		return false
	}
	h.vhost.broker.schedule.Add(tx, h.id, r.Message, queue.Past{Deliveries: r.Deliveries, Joined: r.Time + r.Skew}, due)
	return true
}

func (h queueHost) Scheduled() int64 { return h.vhost.broker.schedule.Count(h.id) }

func (h queueHost) FindQueue(name string) *queue.Queue {
	if d := h.vhost.destinations[name]; d != nil {
		return d.Queue
	}
	return nil
}

// DeleteUnused spares a queue whose consumers leave only because the broker does; they may be back.
func (h queueHost) DeleteUnused(tx *store.Tx) {
	if !h.vhost.broker.draining && !tx.Frozen {
		h.delete(tx)
	}
}
