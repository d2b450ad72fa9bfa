package core

import (
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// forwardSource is what differs between forwarding a queue and forwarding a stream.
type forwardSource interface {
	// checkStart refuses a start position that the source does not have.
	checkStart(from stream.Position) error
	// startRule sets the position of a new rule.
	startRule(tx *store.Tx, f *forward, from stream.Position) error
	// ruleAdded is called for a new rule and for one that is loaded. ruleDeleted is called when a client deletes one.
	ruleAdded()
	ruleDeleted(tx *store.Tx, f *forward)
	// ruleLag returns how many messages the remote broker has yet to confirm.
	ruleLag(f *forward) int64
	// outflowOpened prepares for an outflow's first delivery.
	outflowOpened(tx *store.Tx, o *Outflow)
	// outgoing gives a delivered row the origin by which the remote broker recognises a duplicate.
	outgoing(tx *store.Tx, o *Outflow, r *store.MessageRow) Outgoing
}

// asForwardSource returns nil for a list, which cannot be forwarded.
func (d *Destination) asForwardSource() forwardSource {
	source, _ := d.engine.(forwardSource)
	return source
}

func (e queueEngine) checkStart(from stream.Position) error {
	if !startsAtFirst(from) {
		return fault.New(message.ErrWrongType, "%q is a queue, and from is for streams", e.d.name)
	}
	return nil
}

func (queueEngine) startRule(*store.Tx, *forward, stream.Position) error { return nil }
func (e queueEngine) ruleAdded()                                         { e.d.Queue.Forwarded = true }
func (queueEngine) ruleDeleted(*store.Tx, *forward)                      {}
func (e queueEngine) ruleLag(*forward) int64                             { return e.d.Queue.Ready() + e.d.Queue.Unacked() }

// outflowOpened gives the queue its identity as an origin. That is done only now, so that devices which start from
// copies of one prepared file get different identities.
func (queueEngine) outflowOpened(tx *store.Tx, o *Outflow) {
	if f := o.rule; f.identity == "" {
		f.identity = SparseOrigin + store.NewIdentity()
		f.save(tx)
	}
}

func (e queueEngine) outgoing(tx *store.Tx, o *Outflow, r *store.MessageRow) Outgoing {
	q := e.d.Queue
	origin := store.Origin{Stream: format.InEra(o.rule.identity, q.Era(tx, r)), Offset: q.Place(r), Time: r.Time}
	return Outgoing{Message: r.Message, Origin: origin}
}

func (streamEngine) checkStart(stream.Position) error { return nil }

func (e streamEngine) startRule(tx *store.Tx, f *forward, from stream.Position) error {
	_, err := e.d.Stream.SetOffset(tx, f.consumer(), from)
	return err
}

func (streamEngine) ruleAdded() {}

func (e streamEngine) ruleDeleted(tx *store.Tx, f *forward) {
	_ = e.d.Stream.DeleteOffset(tx, f.consumer()) // a client may have deleted the offset, or be reading under its name
}

func (e streamEngine) ruleLag(f *forward) int64 {
	for _, o := range e.d.Stream.Offsets() {
		if o.Consumer == f.consumer() {
			return o.Lag
		}
	}
	return e.d.Stream.Info().Length
}

func (e streamEngine) outflowOpened(_ *store.Tx, o *Outflow) {
	o.next = e.d.Stream.StoredOffset(o.rule.consumer())
}

func (e streamEngine) outgoing(tx *store.Tx, o *Outflow, r *store.MessageRow) Outgoing {
	s, offset := e.d.Stream, stream.Offset(r)
	o.noteLoss(tx, min(offset, s.Resolve(tx, stream.First()))-o.next)
	o.next = offset + 1
	origin := store.Origin{Stream: s.IdentityAt(tx, offset), Offset: offset, Time: r.Time}
	return Outgoing{Message: r.Message, Origin: origin, Offset: offset}
}
