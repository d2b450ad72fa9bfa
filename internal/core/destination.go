package core

import (
	"cmp"
	"slices"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

// Kind is what a destination is. Where a Kind is asked for, AnyKind accepts all.
type Kind string

// The kinds of destination, as the file names them.
const (
	AnyKind    Kind = ""
	QueueKind  Kind = "queue"
	StreamKind Kind = "stream"
	ListKind   Kind = "list"
)

// Destination is a name that holds messages. Exactly one of its engines is set. It is valid until
// the end of the command that found it.
type Destination struct {
	target
	Kind   Kind
	Queue  *queue.Queue
	Stream *stream.Stream
	List   *queue.List

	keyState
	exclusiveTo *Session    // of an exclusive queue
	consumers   []*Consumer // in no order
	// nextWarning is the steady time from which the log may say more about its dead letters.
	nextWarning int64
}

var (
	insertDestination = store.NewInsert("destination.add", `INSERT INTO destination (id, vhost_id, name, kind, options, implicit)`)
	deleteDestination = store.SQL("destination.delete", `DELETE FROM destination WHERE id = ?`)
)

// Name returns the destination's name.
func (d *Destination) Name() string { return d.name }

func (v *vhost) newDestination(id int64, name string, kind Kind) *Destination {
	return &Destination{target: target{vhost: v, id: id, name: name}, Kind: kind}
}

func (d *Destination) register() {
	d.vhost.destinations[d.name], d.vhost.broker.destinations[d.id] = d, d
	d.vhost.ordered.destinations.add(d)
}

func (d *Destination) create(tx *store.Tx, options string) {
	d.register()
	tx.Insert(insertDestination, d.id, d.vhost.id, d.name, string(d.Kind), options, d.implicit)
	d.vhost.chooseFirstPolicy(tx, d)
	d.vhost.routesChanged(tx)
}

// roomToDeclare keeps declarations from taking the room that consumers need. An import has asked for all of its own.
func (s *Session) roomToDeclare(tx *store.Tx, bytes int) error {
	if s.importing {
		return nil
	}
	return tx.RoomFor(store.ForMoving, 1, bytes)
}

func noDestination(kind Kind, name string) error {
	if kind == AnyKind {
		kind = "queue or stream"
	}
	return fault.New(message.ErrNotFound, "no %s named %.255q", kind, name)
}

// Destination finds a queue or a stream on which the session has any right.
func (s *Session) Destination(name string) (*Destination, error) { return s.destination(MaySee, name) }

func (s *Session) destination(right Right, name string) (*Destination, error) {
	d, err := s.find(right, AnyKind, name)
	if err != nil {
		return nil, err
	}
	return d, d.refuseList()
}

func (s *Session) find(right Right, kind Kind, name string) (*Destination, error) {
	d, err := s.look(right, kind, name)
	if err != nil {
		return nil, err
	}
	return d, s.checkExclusive(d)
}

// look is find for what anyone may see of another connection's exclusive queue.
func (s *Session) look(right Right, kind Kind, name string) (*Destination, error) {
	v, err := s.vhostFor(right, name)
	if err != nil {
		return nil, err
	}
	d := v.destinations[name]
	if d == nil {
		return nil, noDestination(kind, name)
	}
	return d, d.checkKind(kind)
}

func (d *Destination) checkKind(kind Kind) error {
	if kind != AnyKind && kind != d.Kind {
		return fault.New(message.ErrWrongType, "%q is a %s, not a %s", d.name, d.Kind, kind)
	}
	return nil
}

// claimant returns the session that this one's exclusive queues belong to.
func (s *Session) claimant() *Session {
	if s.App {
		return &s.broker.app
	}
	return s
}

func (s *Session) checkExclusive(d *Destination) error {
	if d.exclusiveTo != nil && d.exclusiveTo != s.claimant() {
		return fault.New(message.ErrLocked, "queue %q is exclusive to another connection", d.name)
	}
	return nil
}

// DeclareQueue creates a queue, or checks that the one of this name has these options. An empty
// name has the broker make one up.
func (s *Session) DeclareQueue(tx *store.Tx, name string, options queue.Options) (*Destination, error) {
	generated := name == ""
	if generated {
		name = GenerateName("amq.gen-")
	}
	v, err := s.vhostFor(MayConfigure, name)
	if err != nil {
		return nil, err
	}
	if d := v.destinations[name]; d != nil {
		return d, s.redeclareQueue(tx, d, options)
	}
	if err := checkUnreservedName("queue", name); err != nil && !generated {
		return nil, err
	}
	if x := options.DeadLetterExchange; x != nil || options.DeadLetterKey != nil {
		if err := s.permitOutlet(name, *cmp.Or(x, new("")), options.DeadLetterKey); err != nil {
			return nil, err
		}
	}
	if options.Exclusive && s.client == nil && !s.App {
		return nil, fault.Invalid("an exclusive queue needs a connection to belong to")
	}
	if err := s.roomToDeclare(tx, len(name)); err != nil {
		return nil, err
	}
	d := v.newDestination(tx.NewID(), name, QueueKind)
	if d.Queue, err = queue.New(tx, d.id, name, options, queueHost{d}); err != nil {
		return nil, err
	}
	if options.Exclusive {
		d.exclusiveTo = s.claimant()
		if d.exclusiveTo.exclusive == nil {
			d.exclusiveTo.exclusive = map[*Destination]struct{}{}
		}
		d.exclusiveTo.exclusive[d] = struct{}{}
	}
	d.create(tx, option.JSON(*d.Queue.Options()))
	return d, nil
}

func (s *Session) redeclareQueue(tx *store.Tx, d *Destination, options queue.Options) error {
	if err := d.checkKind(QueueKind); err != nil {
		return err
	}
	if err := s.checkExclusive(d); err != nil {
		return err
	}
	if options.Exclusive != (d.exclusiveTo != nil) {
		return fault.New(message.ErrLocked, "queue %q exists with exclusive=%t", d.name, d.exclusiveTo != nil)
	}
	return d.Queue.Redeclare(tx, options)
}

// DeclareStream creates a stream, or checks that the one of this name has these options.
func (s *Session) DeclareStream(tx *store.Tx, name string, options stream.Options) (*Destination, error) {
	v, err := s.vhostFor(MayConfigure, name)
	if err != nil {
		return nil, err
	}
	if d := v.destinations[name]; d != nil {
		if err := d.checkKind(StreamKind); err != nil {
			return nil, err
		}
		if err := d.Stream.Redeclare(options); err != nil {
			return nil, err
		}
		if d.implicit { // from now on FLUSHDB spares it
			d.implicit = false
			d.saveKey(tx)
		}
		return d, nil
	}
	if err := checkUnreservedName("stream", name); err != nil {
		return nil, err
	}
	if options.Record && !s.isAdmin() {
		return nil, s.refusal("is not an administrator, and a recording gets all that is published in the vhost")
	}
	if err := s.roomToDeclare(tx, len(name)); err != nil {
		return nil, err
	}
	return v.createStream(tx, name, options)
}

func (v *vhost) createStream(tx *store.Tx, name string, options stream.Options) (_ *Destination, err error) {
	d := v.newDestination(tx.NewID(), name, StreamKind)
	if d.Stream, err = stream.Create(tx, d.id, name, options); err != nil {
		return nil, err
	}
	d.create(tx, option.JSON(options))
	d.startKey(tx)
	d.changed(tx)
	return d, nil
}

// DeleteOptions make a deletion conditional.
type DeleteOptions struct {
	IfUnused bool `opt:"if-unused" help:"refuse if it has consumers"`
	IfEmpty  bool `opt:"if-empty" help:"refuse if it has messages that are ready, delayed or waiting for a retry"`
}

// Delete deletes a queue, a stream or a list, and returns how many messages were ready in it.
func (s *Session) Delete(tx *store.Tx, kind Kind, name string, options DeleteOptions) (int64, error) {
	d, err := s.find(MayConfigure, kind, name)
	if err != nil {
		return 0, err
	}
	count := d.Ready()
	if options.IfUnused && len(d.consumers) > 0 {
		return 0, fault.New(message.ErrConflict, "%s %q has consumers", d.Kind, name)
	}
	if options.IfEmpty && count > 0 {
		return 0, fault.New(message.ErrConflict, "%s %q is not empty", d.Kind, name)
	}
	if options.IfEmpty && (d.Delayed() > 0 || d.Queue != nil && d.Queue.DeadLetters() > 0) {
		return 0, fault.New(message.ErrConflict, "%s %q is not empty: it has delayed messages, retries or dead letters that wait", d.Kind, name)
	}
	d.delete(tx)
	return count, nil
}

// Ready returns how many messages a new consumer could get.
func (d *Destination) Ready() int64 {
	switch d.Kind {
	case QueueKind:
		return d.Queue.Ready()
	case ListKind:
		return d.List.Len()
	}
	return d.Stream.Len()
}

// Consumers returns how many consumers are subscribed.
func (d *Destination) Consumers() int { return len(d.consumers) }

func (d *Destination) delete(tx *store.Tx) {
	if !d.deleted {
		d.vhost.broker.remove(tx, d.unlink(tx))
	}
}

// unlink takes the destination out of reach, and returns what is left to remove.
func (d *Destination) unlink(tx *store.Tx) remains {
	if v := d.vhost; v.destinations[d.name] == d {
		delete(v.destinations, d.name)
		v.ordered.destinations.remove(d)
	}
	delete(d.vhost.broker.destinations, d.id)
	d.target.unlink(tx)
	d.endConsumers(tx, "deleted")
	if d.exclusiveTo != nil {
		delete(d.exclusiveTo.exclusive, d)
	}
	if d.Queue != nil {
		d.Queue.Stop(tx)
	} else {
		d.endKey(tx)
	}
	return remains{id: d.id, destination: d}
}

func (d *Destination) endConsumers(tx *store.Tx, event string) {
	for len(d.consumers) > 0 {
		d.consumers[len(d.consumers)-1].end(tx, fault.New(message.ErrNotFound, "%s %q was %s", d.Kind, d.name, event))
	}
}

// erase deletes the rows of a destination that is unlinked.
func (d *Destination) erase(tx *store.Tx) {
	switch d.Kind {
	case QueueKind:
		d.Queue.Delete(tx)
	case ListKind:
		d.List.Delete(tx)
	default:
		d.Stream.Delete(tx)
	}
	tx.Exec(deleteDestination, d.id)
}

// without searches from the end, since whoever empties a list starts there.
func without[T comparable](list []T, gone T) []T {
	for i, element := range slices.Backward(list) {
		if element == gone {
			return slices.Delete(list, i, i+1)
		}
	}
	return list
}

// Queue describes one queue.
func (s *Session) Queue(name string) (queue.Info, error) {
	d, err := s.look(MaySee, QueueKind, name)
	if err != nil {
		return queue.Info{}, err
	}
	return d.Queue.Info(), nil
}

// Stream describes one stream.
func (s *Session) Stream(name string) (stream.Info, error) {
	d, err := s.look(MaySee, StreamKind, name)
	if err != nil {
		return stream.Info{}, err
	}
	return d.StreamInfo(), nil
}

// IsQueueOrStream is false for a list.
func (d *Destination) IsQueueOrStream() bool { return d.Kind != ListKind }

// QueueInfo describes a destination that is a queue.
func (d *Destination) QueueInfo() queue.Info { return d.Queue.Info() }

// ListInfo describes a destination that is a list.
func (d *Destination) ListInfo() queue.ListInfo {
	return queue.ListInfo{Name: d.name, Length: d.List.Len()}
}

// StreamInfo describes a destination that is a stream.
func (d *Destination) StreamInfo() stream.Info {
	info := d.Stream.Info()
	info.Delayed = d.Delayed()
	return info
}
