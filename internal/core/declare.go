package core

import (
	"cmp"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

// This file has the rules for declaring exchanges, queues, streams and bindings. Each rule is a check that changes
// nothing, and looks only at a topology. A declaration runs the check on its vhost. An import first runs all its
// checks on the vhosts as they would be after the earlier definitions, so that it can fail before it has changed anything.

// topology is what exists in a vhost, as far as the checks need to know.
type topology interface {
	findExchange(name string) (ExchangeOptions, bool)
	// findQueue finds a queue, a stream or a list. The definition has no arguments.
	findQueue(name string) (q QueueDefinition, exclusiveTo *Session, found bool)
	defaultQueueType() string
}

func (v *vhost) findExchange(name string) (ExchangeOptions, bool) {
	if x := v.exchanges[name]; x != nil {
		return x.options, true
	}
	return ExchangeOptions{}, false
}

func (v *vhost) findQueue(name string) (q QueueDefinition, exclusiveTo *Session, found bool) {
	d := v.destinations[name]
	if d == nil {
		return q, nil, false
	}
	q = d.engine.definition()
	q.Vhost, q.Name, q.Kind = v.name, name, d.Kind
	return q, d.exclusiveTo, true
}

// ExchangeDefinition is an exchange as it is declared.
type ExchangeDefinition struct {
	Vhost, Name string
	Options     ExchangeOptions
	// Arguments are kept as they came over AMQP, known or not, so that an export and the HTTP API can give them
	// back. Only the options that were made from them have any effect.
	Arguments message.Table
}

// QueueDefinition is a queue or a stream as it is declared.
type QueueDefinition struct {
	Vhost, Name string
	// Kind says whether Queue or Stream has the options.
	Kind   Kind
	Queue  queue.Options
	Stream stream.Options
	// Arguments are as in [ExchangeDefinition].
	Arguments message.Table
	// WithType is set if the queue is declared in RabbitMQ's words and names no type. It reads the arguments as those of
	// a type, and its result takes the place of this definition.
	WithType func(queueType string) (QueueDefinition, error)
}

// checkExchange says why an exchange cannot be declared. It fills in x's defaults.
func (s *Session) checkExchange(in topology, x *ExchangeDefinition) (isNew bool, err error) {
	x.Options.Type = cmp.Or(x.Options.Type, "direct")
	if err := cmp.Or(checkHeaders(x.Arguments), x.Options.check()); err != nil {
		return false, err
	}
	if x.Name == "" {
		return false, errDefaultExchange
	}
	if current, found := in.findExchange(x.Name); found {
		return false, conflict("exchange", x.Name, option.Difference(current, x.Options))
	}
	err = checkUnreservedName("exchange", x.Name)
	if err == nil && x.Options.Alternate != "" {
		err = s.permitOutlet(x.Name, x.Options.Alternate, nil)
	}
	return true, err
}

// conflict refuses a second declaration that differs from the first. It returns nil if there is no difference.
func conflict(kind Kind, name, difference string) error {
	if difference == "" {
		return nil
	}
	return fault.New(message.ErrConflict, "%s %q exists with %s", kind, name, difference)
}

// checkQueue says why a queue or a stream cannot be declared, and fills in q's type. nameIsGenerated allows a reserved name.
func (s *Session) checkQueue(in topology, q *QueueDefinition, nameIsGenerated bool) (isNew bool, err error) {
	if err := checkHeaders(q.Arguments); err != nil {
		return false, err
	}
	if err := q.applyDefaultType(in); err != nil {
		return false, err
	}
	current, exclusiveTo, found := in.findQueue(q.Name)
	if found {
		err = s.checkRedeclarer(&current, exclusiveTo, q)
	} else if !nameIsGenerated {
		err = checkUnreservedName(string(q.Kind), q.Name)
	}
	err = cmp.Or(err, q.Queue.Check(), q.Stream.Check())
	switch {
	case err != nil:
		return false, err
	case !found:
		return true, s.permitNewQueue(q)
	case q.Kind == StreamKind:
		// A stock client cannot know of this option, and loses nothing by it.
		current.Stream.Latest = current.Stream.Latest && q.Stream.Latest
		return false, conflict(q.Kind, q.Name, option.Difference(current.Stream, q.Stream))
	}
	difference := queue.Difference(option.Redeclaration[queue.Options]{Current: current.Queue, Asked: q.Queue})
	return false, conflict(q.Kind, q.Name, difference)
}

// checkRedeclarer refuses to declare a name again as another kind, or with another exclusive connection.
func (s *Session) checkRedeclarer(current *QueueDefinition, exclusiveTo *Session, asked *QueueDefinition) error {
	if err := cmp.Or(checkKind(current.Name, current.Kind, asked.Kind), s.checkExclusive(current.Name, exclusiveTo)); err != nil {
		return err
	}
	if isExclusive := exclusiveTo != nil; isExclusive != asked.Queue.Exclusive {
		return fault.New(message.ErrLocked, "queue %q exists with exclusive=%t", current.Name, isExclusive)
	}
	return nil
}

// permitNewQueue checks the options that need more than the right to configure the name.
func (s *Session) permitNewQueue(q *QueueDefinition) error {
	if o := &q.Queue; o.DeadLetterExchange != nil || o.DeadLetterKey != nil {
		exchange := *cmp.Or(o.DeadLetterExchange, new("")) // a key alone means the default exchange
		if err := s.permitOutlet(q.Name, exchange, o.DeadLetterKey); err != nil {
			return err
		}
	}
	switch {
	case q.Queue.Exclusive && s.client == nil && !s.App:
		return fault.Invalid("an exclusive queue needs a connection to belong to")
	case q.Stream.Record && !s.isAdmin():
		return s.refusal("is not an administrator, and a recording gets all that is published in the vhost")
	}
	return nil
}

// checkBindingEnds says why a binding cannot be added or removed. It returns the type of the binding's exchange.
func (s *Session) checkBindingEnds(in topology, b Binding) (exchangeType string, err error) {
	if err := cmp.Or(checkRouting(b.Key, b.Headers), s.Permit(auth.MayWrite, b.Destination)); err != nil {
		return "", err
	}
	if b.ToExchange && b.Destination == "" {
		return "", errDefaultExchange
	}
	if err := s.Permit(auth.MayRead, b.Exchange); err != nil {
		return "", err
	}
	source, found := in.findExchange(b.Exchange)
	if b.Exchange == "" {
		return "", errDefaultExchange
	} else if !found {
		return "", noExchange(b.Exchange)
	}
	if err := s.permitBindingKey(b.Exchange, source.Type, b.Key); err != nil {
		return "", err
	}
	if b.ToExchange {
		if _, found := in.findExchange(b.Destination); !found {
			return "", noExchange(b.Destination)
		}
		return source.Type, nil
	}
	switch q, exclusiveTo, found := in.findQueue(b.Destination); {
	case !found:
		return "", noDestination(AnyKind, b.Destination)
	case q.Kind == ListKind:
		return "", errIsList(q.Name)
	default:
		return source.Type, cmp.Or(s.permitMQTTQueue(q.Kind, q.Name), s.checkExclusive(q.Name, exclusiveTo))
	}
}

// checkBinding says why a binding cannot be added.
func (s *Session) checkBinding(in topology, b Binding) error {
	exchangeType, err := s.checkBindingEnds(in, b)
	if err == nil && b.ToExchange {
		err = s.permitRouteInto(b.Destination, nil)
	} else if q, _, _ := in.findQueue(b.Destination); err == nil && isMQTTQueue(q.Kind, q.Name) {
		err = fault.New(message.ErrDenied, "the queue %q belongs to MQTT clients, so only their subscriptions bind it", q.Name)
	}
	if err != nil || len(b.Headers) == 0 {
		return err
	}
	return route.New[*binding](exchangeType).Add(nil, b.Key, b.Headers) // only headers can make a table refuse a binding
}

// roomToDeclare keeps declarations from taking the room that consumers need. An import has taken room for all its
// definitions beforehand.
func (s *Session) roomToDeclare(tx *store.Tx, bytes int) error {
	if s.importing {
		return nil
	}
	return tx.RoomFor(store.ForMoving, 1, bytes)
}

// DeclareExchange creates an exchange, or checks that the exchange of this name has these options.
func (s *Session) DeclareExchange(tx *store.Tx, name string, options ExchangeOptions) error {
	return s.DeclareExchangeAs(tx, ExchangeDefinition{Name: name, Options: options})
}

// DeclareExchangeAs is DeclareExchange, and keeps the arguments of a new exchange. The vhost is the session's.
func (s *Session) DeclareExchangeAs(tx *store.Tx, x ExchangeDefinition) error {
	v, err := s.vhostFor(auth.MayConfigure, x.Name)
	if err != nil {
		return err
	}
	if isNew, err := s.checkExchange(v, &x); err != nil || !isNew {
		return err
	}
	if err := s.roomToDeclare(tx, len(x.Name)); err != nil {
		return err
	}
	v.createExchange(tx, x.Name, x.Options).keepArguments(tx, saveExchangeArguments, x.Arguments)
	return nil
}

// DeclareQueue creates a queue, or checks that the queue of this name has these options. If the name is empty,
// the broker makes one up.
func (s *Session) DeclareQueue(tx *store.Tx, name string, options queue.Options) (*Destination, error) {
	return s.DeclareQueueAs(tx, QueueDefinition{Name: name, Kind: QueueKind, Queue: options})
}

// DeclareStream creates a stream, or checks that the stream of this name has these options.
func (s *Session) DeclareStream(tx *store.Tx, name string, options stream.Options) (*Destination, error) {
	return s.DeclareQueueAs(tx, QueueDefinition{Name: name, Kind: StreamKind, Stream: options})
}

// DeclareQueueAs is DeclareQueue or DeclareStream, and keeps the arguments of a new destination. The vhost is the session's.
func (s *Session) DeclareQueueAs(tx *store.Tx, q QueueDefinition) (*Destination, error) {
	nameIsGenerated := q.Name == "" && q.Kind == QueueKind
	if nameIsGenerated {
		q.Name = GenerateName("amq.gen-")
	}
	v, err := s.vhostFor(auth.MayConfigure, q.Name)
	if err != nil {
		return nil, err
	}
	isNew, err := s.checkQueue(v, &q, nameIsGenerated)
	if err != nil {
		return nil, err
	}
	if !isNew {
		d := v.destinations[q.Name]
		d.noteRedeclared(tx)
		return d, nil
	}
	if err := s.roomToDeclare(tx, len(q.Name)); err != nil {
		return nil, err
	}
	d := v.newDestination(tx.NewID(), q.Name, q.Kind)
	if q.Kind == StreamKind {
		err = d.createStream(tx, q.Stream)
	} else {
		err = d.createQueue(tx, q.Queue, s.exclusiveSession())
	}
	if err != nil {
		return nil, err
	}
	d.keepArguments(tx, saveDestinationArguments, q.Arguments)
	return d, nil
}

func (d *Destination) noteRedeclared(tx *store.Tx) {
	if d.Queue != nil {
		d.Queue.MarkUsed(tx)
	}
	if d.implicit { // FLUSHDB deletes only the streams that no one has declared
		d.implicit = false
		d.saveKey(tx)
	}
}

var (
	saveDestinationArguments = store.SQL("destination.arguments", `UPDATE destination SET arguments = ? WHERE id = ?`)
	saveExchangeArguments    = store.SQL("exchange.arguments", `UPDATE exchange SET arguments = ? WHERE id = ?`)
)

func (t *target) keepArguments(tx *store.Tx, save *store.Statement, arguments message.Table) {
	if len(arguments) > 0 && !tx.Failed() {
		t.arguments, _ = codec.EncodeTable(arguments)
		tx.Exec(save, t.arguments, t.id)
	}
}

// Arguments returns the AMQP arguments that the exchange or destination was created with, if any.
func (t *target) Arguments() message.Table {
	arguments, _ := codec.DecodeTable(t.arguments, "") // those of a damaged row are lost
	return arguments
}

// LatestArgument is the AMQP argument that stands for a stream's option Latest.
const LatestArgument = "x-coney-latest"

// Definition returns how a queue or a stream was declared, whatever its policy.
func (d *Destination) Definition() QueueDefinition {
	q := d.engine.definition()
	q.Vhost, q.Name, q.Kind, q.Arguments = d.vhost.name, d.name, d.Kind, d.Arguments()
	if _, has := q.Arguments.Get(LatestArgument); q.Stream.Latest && !has {
		q.Arguments = q.Arguments.With(LatestArgument, message.Bool(true))
	}
	return q
}

// Definition returns how the exchange was declared, whatever its policy.
func (x *Exchange) Definition() ExchangeDefinition {
	return ExchangeDefinition{x.vhost.name, x.name, x.options, x.Arguments()}
}
