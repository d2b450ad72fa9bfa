package core

import "github.com/coney/coney/internal/store"

// Hold makes other Redis clients wait while one command works on some keys over several batches, so that they never see
// the command half done. Other protocols and expiry need not wait. They can only append to a held list or delete it.
// And commands on a stream refer to entries by id, so other changes between their steps do no harm.
type Hold struct {
	broker  *Broker
	keys    []*Destination
	waiting []*store.Task
}

// Hold puts a hold on keys. It skips a key that is nil or is held already.
func (s *Session) Hold(keys []*Destination) *Hold { return s.broker.hold(keys...) }

func (b *Broker) hold(keys ...*Destination) *Hold {
	h := &Hold{broker: b}
	for _, d := range keys {
		if d != nil && d.hold == nil {
			d.hold, h.keys = h, append(h.keys, d)
		}
	}
	b.heldKeys += len(h.keys)
	return h
}

// wakeInNextBatch holds a key until the next batch, so that its blocked clients stay ahead of new commands.
func (d *Destination) wakeInNextBatch(tx *store.Tx) {
	d.wakeAfterHold = true
	tx.NextBatch(&store.Task{Do: d.vhost.broker.hold(d).Release})
}

// AnyKeyIsHeld is a quick test. It is usually false, and then there is no need to call HoldOn.
func (s *Session) AnyKeyIsHeld() bool { return s.broker.heldKeys > 0 }

// HoldOn returns the hold on a key of a numbered database, or nil.
func (s *Session) HoldOn(database int, name string) *Hold {
	if v := s.broker.vhosts[databaseName(database)]; v != nil {
		if d := v.destinations[name]; d != nil {
			return d.hold
		}
	}
	return nil
}

// Await runs t once the hold has been released.
func (h *Hold) Await(t *store.Task) { h.waiting = append(h.waiting, t) }

// Release ends the hold. Clients that are blocked on the keys go first, then the tasks that await the hold.
func (h *Hold) Release(tx *store.Tx) {
	h.broker.heldKeys -= len(h.keys)
	for _, d := range h.keys {
		d.hold = nil
		if d.wakeAfterHold {
			d.wakeAfterHold = false
			d.wake(tx)
		}
	}
	for _, t := range h.waiting {
		tx.AfterCommand(t)
	}
}
