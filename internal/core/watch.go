package core

import (
	"container/list"

	"github.com/coney/coney/internal/store"
)

// keyName names a key that need not exist.
type keyName struct{ vhost, key string }

// interest is who watches and who waits for one name.
type interest struct {
	name    keyName
	watches map[*Watch]struct{}
	waiters list.List // of *Waiter, longest waiting first
	serve   store.Task
}

func (b *Broker) interestIn(name keyName) *interest {
	i := b.interests[name]
	if i == nil {
		i = &interest{name: name, watches: map[*Watch]struct{}{}}
		i.serve.Do = func(tx *store.Tx) { b.serveWaiters(tx, i) }
		b.interests[name] = i
	}
	return i
}

func (b *Broker) dropIfUnused(i *interest) {
	if len(i.watches)+i.waiters.Len() == 0 {
		delete(b.interests, i.name)
	}
}

// changed tells those who watch or wait for a key that it was written.
func (d *Destination) changed(tx *store.Tx) {
	if i := d.vhost.broker.interests[keyName{d.vhost.name, d.name}]; i != nil {
		for w := range i.watches {
			w.changed = true
		}
		tx.Soon(&i.serve)
	}
}

// wake tells those who wait for a key that it may have something for them.
func (d *Destination) wake(tx *store.Tx) {
	if i := d.vhost.broker.interests[keyName{d.vhost.name, d.name}]; i != nil {
		tx.Soon(&i.serve)
	}
}

// Watch notices writes to some keys, by any protocol. The zero value watches nothing.
type Watch struct {
	interests []*interest
	changed   bool
}

// Watch adds a key to w.
func (s *Session) Watch(tx *store.Tx, w *Watch, name string) error {
	if _, err := s.Key(tx, name, AnyKind, Look); err != nil {
		return err
	}
	i := s.broker.interestIn(keyName{s.vhostName, name})
	if _, watching := i.watches[w]; !watching {
		i.watches[w], w.interests = struct{}{}, append(w.interests, i)
	}
	return nil
}

// Unwatch empties w, and reports whether any of its keys was written or has expired.
func (s *Session) Unwatch(tx *store.Tx, w *Watch) (changed bool) {
	for _, i := range w.interests {
		s.broker.key(tx, i.name)
		delete(i.watches, w)
		s.broker.dropIfUnused(i)
	}
	changed, *w = w.changed, Watch{}
	return changed
}

// Len returns how many keys w watches.
func (w *Watch) Len() int { return len(w.interests) }

// Waiter is a client that waits for any of some keys to have something for it.
type Waiter struct {
	// Kind is what a key must be for Retry to be called. AnyKind also hears of a key that has gone.
	Kind Kind
	// Retry runs after the command that changed a key, for the longest waiting first. It calls
	// StopWaiting if it got what it wanted, and must not disturb any other waiter.
	Retry func(tx *store.Tx)

	places map[*interest]*list.Element
}

// Wait puts w at the end of the line for each key.
func (s *Session) Wait(w *Waiter, names []string) {
	w.places = make(map[*interest]*list.Element, len(names))
	for _, name := range names {
		if i := s.broker.interestIn(keyName{s.vhostName, name}); w.places[i] == nil {
			w.places[i] = i.waiters.PushBack(w)
		}
	}
	s.waiter = w
	s.Pin()
}

// StopWaiting undoes Wait.
func (s *Session) StopWaiting(w *Waiter) {
	for i, place := range w.places {
		i.waiters.Remove(place)
		s.broker.dropIfUnused(i)
	}
	w.places, s.waiter = nil, nil
	s.Unpin()
}

func (b *Broker) serveWaiters(tx *store.Tx, i *interest) {
	d := b.key(tx, i.name)
	for place := i.waiters.Front(); place != nil; {
		w, _ := place.Value.(*Waiter)
		if place = place.Next(); w.Kind == AnyKind || d != nil && d.Kind == w.Kind {
			w.Retry(tx)
			d = b.key(tx, i.name)
		}
	}
}

// Pin says that the client relies on a timer or an engine, so that a dropped batch must end the session.
func (s *Session) Pin() { s.pins++ }

// Unpin undoes one Pin.
func (s *Session) Unpin() { s.pins-- }
