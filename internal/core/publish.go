package core

import (
	"errors"
	"time"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/core/dedup"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
)

// Publication is a message and how to publish it.
type Publication struct {
	// Message is kept by the broker. The publisher must not change it afterwards.
	Message *message.Message
	// Mandatory refuses a message that has no route. The default exchange does so anyway, unless Lenient is set.
	Mandatory bool
	// Lenient asks for AMQP's behaviour. A message that has no route is not an error, and a message that a full queue
	// refuses still goes to the other queues. The receipt says what happened.
	Lenient bool
	// Producer and Seq number a publisher's messages 1, 2, 3, …, so that it can resend any of them.
	Producer string
	Seq      int64
	// Put is nil unless the message has been published before.
	Put *Put
	// StoredKey, unless it is nil, is the key with which a message for the default exchange is stored. The message's own
	// key still names the queue or stream, and decides the rights. In a super stream, StoredKey chooses the partition.
	StoredKey *string

	from     *mqttSession // nil unless an MQTT client publishes
	liveOnly bool         // the message goes to live subscribers, and is stored nowhere
}

// Receipt says what became of a published message.
type Receipt struct {
	// Routed is false if the message had no route. Duplicate is true if it had been stored before.
	Routed, Duplicate bool
	// Refused is why some queue did not take a Lenient publication.
	Refused error
	// Appended says that exactly one stream has stored the message, at this Offset and ID.
	Appended bool
	Offset   int64
	ID       message.ID
}

// plan is a publication that has passed its checks, with its routes. Making a plan writes nothing; carryOut does.
type plan struct {
	*routes
	message *message.Message
	keys    []string
	refused []*Destination
	receipt Receipt
	retain  bool // the message becomes the retained message of its MQTT topic

	vhost *vhost // the vhost whose recorders get a copy, or nil
	past  queue.Past
	// expired says that the TTL ran out elsewhere. Queues see that by themselves, and live subscribers get nothing.
	expired bool

	session      *Session
	tied         string // the origin that the session's user is tied to
	origin       *store.Origin
	originTarget *target // it remembers the origin
	gaps         privateGaps
	arrival      arrival
	copied       bool // the message is merged or imported
	keyFrom      keySource
}

// Publish routes and stores one message.
func (s *Session) Publish(tx *store.Tx, p Publication) (Receipt, error) {
	from, isRepeat, err := s.checkSeq(tx, p.Producer, p.Seq)
	if isRepeat || err != nil {
		return Receipt{Routed: isRepeat, Duplicate: isRepeat}, err
	}
	planned := plan{routes: &s.broker.routing.scratch}
	defer planned.reset()
	if err := s.plan(tx, &planned, p, nil); err != nil {
		planned.refuse(tx)
		return Receipt{}, err
	}
	if from != nil {
		from.Advance()
	}
	s.countPublished(tx, planned.receipt.Routed)
	return planned.carryOut(tx, s.broker), nil
}

// checkSeq checks the number of a publication. from is nil if the publication has no producer.
func (s *Session) checkSeq(tx *store.Tx, producer string, seq int64) (from *dedup.Producer, isRepeat bool, err error) {
	v, err := s.vhost()
	if err != nil || producer == "" {
		return nil, false, err
	}
	return s.broker.dedup.CheckSeq(tx, v.id, producer, seq)
}

// Refuse notes that a transport has refused a numbered publication before it could call Publish. Without the note, a
// new producer's next message would be accepted as its first, and overtake the refused one.
func (s *Session) Refuse(tx *store.Tx, producer string, seq int64) {
	_, _, _ = s.checkSeq(tx, producer, seq) // the message is refused whatever this says
}

// plan checks and routes p, and writes nothing. In a transaction, admitted counts what the earlier plans will add to
// each destination. Otherwise it is nil.
func (s *Session) plan(tx *store.Tx, into *plan, p Publication, admitted map[*Destination]queue.Admitted) (err error) {
	into.session, into.tied, into.keyFrom = s, s.TiedOrigin(), keySourceOf(p)
	if p.Put != nil {
		return s.planPut(tx, into, p, admitted)
	}
	v, x, err := s.publishExchange(p.Message.Exchange)
	if err != nil {
		return err
	}
	if err := checkPublished(p.Message); err != nil {
		return err
	}
	if x == nil && !p.Lenient {
		if p.Message, err = s.choosePartition(v, p.Message, p.StoredKey); err != nil {
			return err
		}
	}
	if p.StoredKey == nil {
		return s.planRoutes(tx, into, v, x, p, admitted)
	}
	if err := checkRouting(*p.StoredKey, nil); err != nil {
		return err
	}
	err = s.planRoutes(tx, into, v, x, p, admitted)
	if into.message != nil { // a refused message may become a dead letter
		into.message = new(*into.message)
		into.message.Key = *p.StoredKey
	}
	return err
}

// planRoutes routes and admits a message that is published to the exchange x, or to the default exchange if x is nil.
func (s *Session) planRoutes(tx *store.Tx, into *plan, v *vhost, x *Exchange, p Publication, admitted map[*Destination]queue.Admitted) (err error) {
	m := p.Message
	if m, into.keys, err = s.prepare(m); err != nil {
		return err
	}
	if m, err = resolveTime(tx, m); err != nil {
		return err
	}
	if into.retain, err = checkRetained(x, m); err != nil {
		return err
	}
	into.message, into.vhost, into.mqtt.publisher, into.mqtt.origin = m, v, p.from, into.originName()
	v.route(into.routes, x, m, into.keys)
	if isEcho, err := into.checkRing(tx); isEcho || err != nil {
		into.drop()
		return err
	}
	// A retained message has a place to go. An MQTT client is still told that no subscription matched.
	into.receipt.Routed = !into.isEmpty() || into.mqtt.notEchoed || into.retain && p.from == nil
	if p.liveOnly {
		into.destinations, into.delays, into.vhost, into.retain = nil, nil, nil, false
		return nil
	}
	switch {
	case into.receipt.Routed || p.Lenient || into.retain:
	case x == nil && isMQTTQueue(QueueKind, m.Key):
		return fault.New(message.ErrNotFound, "%.255q is a name for MQTT clients' queues, which only a publish to amq.topic reaches", m.Key)
	case x == nil:
		return noDestination(AnyKind, m.Key)
	case p.Mandatory:
		return fault.New(message.ErrNotFound, "exchange %q has no route for key %q", x.name, m.Key)
	}
	if x == nil && len(into.destinations) == 1 {
		if err := into.destinations[0].checkUnique(p.Message); err != nil {
			return err
		}
	}
	rows := len(into.destinations) + len(into.delays) + len(v.recorders) + countLatestCopies(into.destinations...)
	if into.retain && len(m.Body) > 0 {
		rows++
	}
	if rows > 0 {
		if err := tx.RoomForCopies(rows, storedSize(m)); err != nil {
			return err
		}
	}
	for _, d := range into.destinations {
		if err := s.broker.admit(tx, d, m, admitted); err != nil {
			if !errors.Is(err, message.ErrQueueFull) {
				return err
			} else if admitted == nil && into.isDuplicateJob(tx, d) {
				continue // a duplicate needs no room; but a transaction may free the key before it stores the message
			}
			into.refused, into.receipt.Refused = append(into.refused, d), err
		}
	}
	if p.Lenient {
		return nil
	}
	return into.receipt.Refused
}

// drop makes the plan store and send nothing. Its origin still counts as received, so that it leaves no hole in the runs.
func (p *plan) drop() {
	p.reset()
	p.vhost, p.retain, p.receipt.Routed = nil, false, true
}

// storedSize is about how many bytes m takes in a row.
func storedSize(m *message.Message) int {
	headers, _ := codec.Measure(m.Headers) // the headers have been checked
	// A unique key is also in a row of its own, and in an index.
	return len(m.Body) + len(m.Key) + len(m.DedupID) + headers + len(m.Envelope)*4/3 + 2*len(codec.UniqueKey(m))
}

// publishExchange finds an exchange that the client may publish to. It returns a nil Exchange for the default one.
func (s *Session) publishExchange(name string) (*vhost, *Exchange, error) {
	v, err := s.vhost()
	if err != nil || name == "" {
		return v, nil, err
	}
	x, err := s.exchange(auth.MayWrite, name)
	if err == nil && x.options.Internal {
		err = fault.New(message.ErrDenied, "exchange %q is internal: only other exchanges can publish to it", name)
	}
	return v, x, err
}

func (b *Broker) admit(tx *store.Tx, d *Destination, m *message.Message, admitted map[*Destination]queue.Admitted) (err error) {
	earlier := admitted[d]
	err = d.engine.admit(tx, m, earlier)
	if err != nil && m.DedupID != "" {
		if _, _, repeat := b.dedup.Seen(tx, d.id, m.DedupID); repeat {
			return nil // a repeat is not stored, so it needs no room
		}
	}
	if err == nil && admitted != nil && m.Delay == 0 {
		admitted[d] = queue.Admitted{Count: earlier.Count + 1, Bytes: earlier.Bytes + int64(len(m.Body))}
	}
	return err
}

// admitBeyondLimits is admit, but ignores a queue's length limits.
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

// asStored returns m as it is stored and delivered: without its deduplication id, its delay and its time.
func asStored(m *message.Message) *message.Message {
	if m.DedupID == "" && m.Delay == 0 && m.At.IsZero() {
		return m
	}
	plain := *m
	plain.DedupID, plain.Delay, plain.At = "", 0, time.Time{}
	return &plain
}

func (p *plan) carryOut(tx *store.Tx, b *Broker) Receipt {
	if p.origin != nil && p.receive(tx) {
		return Receipt{Routed: true, Duplicate: true}
	}
	m, dedupID, due := asStored(p.message), p.message.DedupID, dueTime(tx, p.message)
	fresh, repeats, streams := 0, 0, 0
	// put stores the message for one target, unless the target has seen its deduplication id or has a job with its key.
	put := func(t *target, d *Destination) {
		at, repeat := noPlace, false
		if dedupID != "" {
			if offset, id, seen := b.dedup.Seen(tx, t.id, dedupID); seen {
				at, repeat = place{offset, id}, true
			}
		}
		if repeat || p.isDuplicateJob(tx, d) {
			repeats++
		} else {
			fresh++
			if p.message.Delay > 0 {
				b.delay(tx, t, p.copyFor(d, m), p.keys, due)
			} else {
				at = p.addTo(tx, d, p.copyFor(d, m))
			}
			if dedupID != "" {
				b.dedup.Remember(tx, t.id, dedupID, at.offset, at.id)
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
	p.receipt.Appended = streams == 1
	if !p.receipt.Appended {
		p.receipt.Offset, p.receipt.ID = 0, message.ID{}
	}
	if !p.receipt.Duplicate {
		if !p.expired {
			p.notify(tx, m)
		}
		if p.retain && !p.expired {
			p.vhost.retain(tx, m, p.originName())
		}
		if p.vhost != nil {
			p.vhost.record(tx, m, p.destinations...)
		}
	}
	return p.receipt
}

// add stores a message that has been admitted and has no origin.
func (d *Destination) add(tx *store.Tx, m *message.Message, past queue.Past) {
	d.engine.add(tx, m, past, nil)
}

func (r *routes) notify(tx *store.Tx, m *message.Message) {
	for _, c := range r.subscribers {
		c.notify(tx, m)
	}
	r.mqtt.sendLive(tx, m)
}
