package core

import (
	"slices"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

// Kind says whether a destination is a queue, a stream or a list. In a lookup, AnyKind accepts all three.
type Kind string

// The kinds of destination, as the file names them.
const (
	AnyKind    Kind = ""
	QueueKind  Kind = "queue"
	StreamKind Kind = "stream"
	ListKind   Kind = "list"
)

// Destination is a queue, a stream or a list. A *Destination is valid until the end of the command that found it.
type Destination struct {
	target
	Kind Kind
	// Exactly one of these is set, as Kind says.
	Queue  *queue.Queue
	Stream *stream.Stream
	List   *queue.List

	engine engine
	keyState
	exclusiveTo *Session    // the session that may use an exclusive queue
	consumers   []*Consumer // in no order
	usedBy      queueUser   // nil unless MQTT uses the queue
	senders     []sender    // empty unless a rule pushes it, or another broker has pulled it since it was loaded
	// These are nil until a client of RabbitMQ's stream protocol uses the stream.
	publishers   map[*StreamPublisher]struct{}
	singleActive map[string]*singleActiveGroup
	// nextWarning is the steady time before which no further warning about this queue's dead letters is logged.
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

// createQueue makes d a new queue. If the options make it exclusive, only the session exclusiveTo may use it.
func (d *Destination) createQueue(tx *store.Tx, options queue.Options, exclusiveTo *Session) error {
	q, err := queue.New(tx, d.id, d.name, options, queueHost{d})
	if err != nil {
		return err
	}
	d.setQueue(q)
	if options.Exclusive {
		if exclusiveTo.exclusive == nil {
			exclusiveTo.exclusive = map[*Destination]struct{}{}
		}
		d.exclusiveTo, exclusiveTo.exclusive[d] = exclusiveTo, struct{}{}
	}
	d.create(tx, option.JSON(*q.Options()))
	return nil
}

// createStream makes d a new stream.
func (d *Destination) createStream(tx *store.Tx, options stream.Options) error {
	s, err := stream.Create(tx, d.id, d.name, options)
	if err != nil {
		return err
	}
	d.setStream(s)
	d.create(tx, option.JSON(options))
	streamEngine{d}.start(tx)
	d.changed(tx)
	return nil
}

// createList makes d a new list.
func (d *Destination) createList(tx *store.Tx) error {
	l, err := queue.NewList(tx, d.id)
	if err != nil {
		return err
	}
	d.setList(l)
	d.create(tx, "{}")
	listEngine{d}.start(tx)
	d.changed(tx)
	return nil
}

func noDestination(kind Kind, name string) error {
	if kind == AnyKind {
		kind = "queue or stream"
	}
	return fault.New(message.ErrNotFound, "no %s named %.255q", kind, name)
}

// Destination finds a queue or a stream on which the session has any right.
func (s *Session) Destination(name string) (*Destination, error) {
	return s.destination(auth.MaySee, name)
}

func (s *Session) destination(right auth.Right, name string) (*Destination, error) {
	d, err := s.find(right, AnyKind, name)
	if err != nil {
		return nil, err
	}
	return d, d.refuseList()
}

func (s *Session) find(right auth.Right, kind Kind, name string) (*Destination, error) {
	d, err := s.look(right, kind, name)
	if err != nil {
		return nil, err
	}
	if err := s.permitMQTTQueue(d.Kind, d.name); err != nil && right != auth.MaySee {
		return nil, err
	}
	return d, s.checkExclusive(d.name, d.exclusiveTo)
}

// look is find, but it also finds another connection's exclusive queue. Use it only to describe a destination.
func (s *Session) look(right auth.Right, kind Kind, name string) (*Destination, error) {
	v, err := s.vhostFor(right, name)
	if err != nil {
		return nil, err
	}
	d := v.destinations[name]
	if d == nil && v.namesSuperStream(name) {
		return nil, fault.New(message.ErrNotFound, "%v; it is a super stream, so name one of its partitions", noDestination(kind, name))
	} else if d == nil {
		return nil, noDestination(kind, name)
	}
	return d, d.checkKind(kind)
}

func (d *Destination) checkKind(wanted Kind) error { return checkKind(d.name, d.Kind, wanted) }

func checkKind(name string, kind, wanted Kind) error {
	if wanted != AnyKind && wanted != kind {
		return fault.New(message.ErrWrongType, "%q is a %s, not a %s", name, kind, wanted)
	}
	return nil
}

// exclusiveSession returns the session to which this session's exclusive queues belong. That is the session itself,
// except that all sessions of the embedding app share Broker.app.
func (s *Session) exclusiveSession() *Session {
	if s.App {
		return &s.broker.app
	}
	return s
}

func (s *Session) checkExclusive(name string, exclusiveTo *Session) error {
	if exclusiveTo != nil && exclusiveTo != s.exclusiveSession() {
		return fault.New(message.ErrLocked, "queue %q is exclusive to another connection", name)
	}
	return nil
}

// DeleteOptions make a deletion conditional.
type DeleteOptions struct {
	IfUnused bool `opt:"if-unused" help:"refuse if it has consumers"`
	IfEmpty  bool `opt:"if-empty" help:"refuse if it has messages that are ready, delayed or waiting for a retry"`
}

// Delete deletes a queue, a stream or a list, and returns how many messages were ready in it.
func (s *Session) Delete(tx *store.Tx, kind Kind, name string, options DeleteOptions) (int64, error) {
	d, err := s.find(auth.MayConfigure, kind, name)
	if err != nil {
		return 0, err
	}
	if err := d.checkDeletion(options); err != nil {
		return 0, err
	}
	ready := d.Ready()
	d.delete(tx)
	return ready, nil
}

func (d *Destination) checkDeletion(options DeleteOptions) error {
	switch counts := d.engine.counts(); {
	case options.IfUnused && len(d.consumers) > 0:
		return fault.New(message.ErrConflict, "%s %q has consumers", d.Kind, d.name)
	case options.IfEmpty && counts.Ready > 0:
		return fault.New(message.ErrConflict, "%s %q is not empty", d.Kind, d.name)
	case options.IfEmpty && counts.Delayed+counts.DeadLetters > 0:
		return fault.New(message.ErrConflict, "%s %q is not empty: it has delayed messages, retries or dead letters that wait", d.Kind, d.name)
	}
	return nil
}

// Ready returns how many messages a new consumer could get.
func (d *Destination) Ready() int64 { return d.engine.counts().Ready }

// Consumers returns how many consumers are subscribed.
func (d *Destination) Consumers() int { return len(d.consumers) }

func (d *Destination) delete(tx *store.Tx) {
	if !d.deleted {
		d.vhost.broker.remove(tx, d.unlink(tx))
	}
}

// unlink makes the destination unreachable, and returns what is left to remove.
func (d *Destination) unlink(tx *store.Tx) removal {
	if v := d.vhost; v.destinations[d.name] == d {
		delete(v.destinations, d.name)
		v.ordered.destinations.remove(d)
	}
	delete(d.vhost.broker.destinations, d.id)
	d.target.unlink(tx)
	if d.usedBy != nil {
		d.usedBy.queueDeleted(tx)
	}
	d.endClients(tx, "deleted")
	if d.exclusiveTo != nil {
		delete(d.exclusiveTo.exclusive, d)
	}
	d.engine.stop(tx)
	return removal{id: d.id, destination: d}
}

// endClients ends the destination's consumers and stream publishers.
func (d *Destination) endClients(tx *store.Tx, event string) {
	for p := range d.publishers {
		p.end(tx)
	}
	for len(d.consumers) > 0 {
		d.consumers[len(d.consumers)-1].end(tx, fault.New(message.ErrNotFound, "%s %q was %s", d.Kind, d.name, event))
	}
}

// erase deletes the rows of a destination that is unlinked.
func (d *Destination) erase(tx *store.Tx) {
	d.engine.erase(tx)
	tx.Exec(deleteDestination, d.id)
}

// without removes an element from a slice. It searches from the end, since callers that empty a slice start there.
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
	d, err := s.look(auth.MaySee, QueueKind, name)
	if err != nil {
		return queue.Info{}, err
	}
	return d.Queue.Info(), nil
}

// Stream describes one stream.
func (s *Session) Stream(name string) (stream.Info, error) {
	d, err := s.look(auth.MaySee, StreamKind, name)
	if err != nil {
		return stream.Info{}, err
	}
	return d.StreamInfo(), nil
}

// IsQueueOrStream reports whether the destination is not a list.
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
	info.Delayed = d.vhost.broker.schedule.Count(d.id)
	info.SuperStream = d.superStreamName()
	return info
}
