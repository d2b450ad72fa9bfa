package core

import (
	"container/list"

	"github.com/coney/coney/internal/store"
)

// keyName names a key that need not exist.
type keyName struct{ vhost, key string }

// interest holds the clients that watch one key name (WATCH) or are blocked on it (BLPOP, XREAD BLOCK and the like).
type interest struct {
	name    keyName
	watches int
	version int64 // rises with each write

	waiters  list.List // of *Waiter, longest waiting first
	anyKinds int       // how many of the waiters are also told when the key is deleted
	serve    store.Task
}

func (b *Broker) interestIn(name keyName) *interest {
	i := b.interests[name]
	if i == nil {
		i = &interest{name: name}
		i.serve.Do = func(tx *store.Tx) { b.serveWaiters(tx, i) }
		b.interests[name] = i
	}
	return i
}

func (b *Broker) dropIfUnused(i *interest) {
	if i.watches+i.waiters.Len() == 0 {
		delete(b.interests, i.name)
	}
}

// changed tells the clients that watch a key, or are blocked on it, that it was written.
func (d *Destination) changed(tx *store.Tx) {
	if i := d.wakeWaiters(tx); i != nil {
		i.version++
	}
}

// wake tells the clients that are blocked on a key that it may have something for them.
func (d *Destination) wake(tx *store.Tx) { d.wakeWaiters(tx) }

func (d *Destination) wakeWaiters(tx *store.Tx) *interest {
	i := d.vhost.broker.interests[keyName{d.vhost.name, d.name}]
	if d.hold != nil {
		d.wakeAfterHold = true
	} else if i != nil {
		tx.AfterCommand(&i.serve)
	}
	return i
}

// Watch notices writes to some keys, by any protocol. The zero value watches nothing.
type Watch struct {
	versions map[*interest]int64 // each key's version when the watch began
}

// Watch adds a key to w.
func (s *Session) Watch(tx *store.Tx, w *Watch, name string) error {
	if _, err := s.Key(tx, name, AnyKind, Look); err != nil {
		return err
	}
	i := s.broker.interestIn(keyName{s.vhostName, name})
	if w.versions == nil {
		w.versions = map[*interest]int64{}
	}
	if _, watching := w.versions[i]; !watching {
		w.versions[i] = i.version
		i.watches++
		if i.watches == 1 {
			s.broker.keyFigures.Watched++
		}
	}
	return nil
}

// Unwatch empties w, and reports whether any of its keys was written or has expired.
func (s *Session) Unwatch(tx *store.Tx, w *Watch) (changed bool) {
	for i, version := range w.versions {
		s.broker.key(tx, i.name)
		changed = changed || i.version != version
		i.watches--
		if i.watches == 0 {
			s.broker.keyFigures.Watched--
		}
		s.broker.dropIfUnused(i)
	}
	w.versions = nil
	return changed
}

// Len returns how many keys w watches.
func (w *Watch) Len() int { return len(w.versions) }

// Waiter is a client that is blocked until one of its keys has something for it.
type Waiter struct {
	// Kind is what a key must be for Retry to be called. With AnyKind, Retry is also called when a key is deleted.
	Kind Kind
	// Retry runs after the command that changed a key. The client that has waited longest goes first. Retry calls
	// StopWaiting if it got what it wanted, and must not stop any other waiter.
	Retry func(tx *store.Tx)
	// Wants may be nil. It is a cheap test of whether an existing key may have anything for the client.
	Wants func(d *Destination) bool

	places map[*interest]*list.Element
}

// Wait puts w at the end of the line for each key.
func (s *Session) Wait(w *Waiter, names []string) {
	w.places = make(map[*interest]*list.Element, len(names))
	for _, name := range names {
		if i := s.broker.interestIn(keyName{s.vhostName, name}); w.places[i] == nil {
			w.places[i] = s.broker.addWaiter(i, w)
		}
	}
	s.waiter = w
	s.Pin()
}

// StopWaiting undoes Wait.
func (s *Session) StopWaiting(w *Waiter) {
	for i, place := range w.places {
		s.broker.removeWaiter(i, w, place)
	}
	w.places, s.waiter = nil, nil
	s.Unpin()
}

func (b *Broker) addWaiter(i *interest, w *Waiter) *list.Element {
	if i.waiters.Len() == 0 {
		b.keyFigures.Blocking++
	}
	if w.Kind == AnyKind {
		if i.anyKinds == 0 {
			b.keyFigures.BlockingOnDelete++
		}
		i.anyKinds++
	}
	return i.waiters.PushBack(w)
}

func (b *Broker) removeWaiter(i *interest, w *Waiter, place *list.Element) {
	i.waiters.Remove(place)
	if i.waiters.Len() == 0 {
		b.keyFigures.Blocking--
	}
	if w.Kind == AnyKind {
		i.anyKinds--
		if i.anyKinds == 0 {
			b.keyFigures.BlockingOnDelete--
		}
	}
	b.dropIfUnused(i)
}

// servedAtOnce is how many clients that are blocked on a list are served in one batch, even if the batch is full.
const servedAtOnce = 128

func (b *Broker) serveWaiters(tx *store.Tx, i *interest) {
	d, served := b.key(tx, i.name), 0
	for place := i.waiters.Front(); place != nil && (d != nil || i.anyKinds > 0); {
		if d != nil && d.hold != nil {
			d.wakeAfterHold = true
			return
		}
		if d != nil && d.List != nil && served >= servedAtOnce && tx.BatchFull() {
			d.wakeInNextBatch(tx)
			return
		}
		w, _ := place.Value.(*Waiter)
		place = place.Next()
		if w.wants(d) {
			w.Retry(tx)
			tx.Charge(1, 0)
			tx.ChargeTime()
			if w.places == nil {
				served++
			}
			d = b.key(tx, i.name)
		}
	}
}

func (w *Waiter) wants(d *Destination) bool {
	if d == nil {
		return w.Kind == AnyKind
	}
	return (w.Kind == AnyKind || w.Kind == d.Kind) && (w.Wants == nil || w.Wants(d))
}

// Pin says that the client depends on a timer or an engine, so that a dropped batch must end the session.
func (s *Session) Pin() { s.pins++ }

// Unpin undoes one Pin.
func (s *Session) Unpin() { s.pins-- }
