package queue

import (
	"slices"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Update replaces the queue's declared options, or changes nothing and says why. Call SetPolicy next, which puts the
// options into force.
func (q *Queue) Update(tx *store.Tx, options Options) error {
	options, err := options.normalized()
	if err == nil {
		err = q.checkUpdate(tx, &options)
	}
	if err != nil {
		return err
	}
	for len(q.lanes) > 0 && q.lanes[0].priority > options.topPriority() {
		q.lanes[0].delete(tx)
		q.lanes = slices.Delete(q.lanes, 0, 1)
	}
	if !options.SingleActive {
		q.active = nil
	} else if q.active == nil {
		q.active = q.consumers.first
	}
	q.declared = options
	return nil
}

func (q *Queue) checkUpdate(tx *store.Tx, asked *Options) error {
	refuse := func(why string) error {
		return fault.New(message.ErrConflict, "queue %q cannot be updated: %s", q.name, why)
	}
	current := &q.declared
	isInUseAboveTop := func(l *lane) bool { return l.priority > asked.topPriority() && l.holdsMessages() }
	// The places of the messages depend on max-priority, and another broker drops a message whose place it has seen.
	// Forwarded is not set until that broker has connected, but the eras are in the file.
	mayBeForwarded := func(l *lane) bool { return l.holdsMessages() && tx.HasEras(l.owner) }
	switch {
	case asked.Type != current.Type || asked.Transient != current.Transient || asked.Exclusive != current.Exclusive:
		return refuse("type, transient and exclusive stay as they were declared")
	case asked.SingleActive && q.consumers.first != nil && q.consumers.first.Exclusive:
		return refuse("single-active cannot be set while it has an exclusive consumer")
	case asked.MaxPriority != current.MaxPriority && (q.Forwarded || slices.ContainsFunc(q.lanes, mayBeForwarded)):
		return refuse("max-priority cannot change while it is forwarded, or has messages and was forwarded before")
	case slices.ContainsFunc(q.lanes, isInUseAboveTop):
		return refuse("it still has messages above the new max-priority")
	}
	return nil
}

func (l *lane) holdsMessages() bool {
	return !l.isEmpty() || l.pending.Len()+l.letters.Len()+l.unroutable.Len()+l.retrying.Len() > 0
}
