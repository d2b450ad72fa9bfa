package core

import (
	"cmp"
	"slices"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

var saveDestinationOptions = store.SQL("destination.options", `UPDATE destination SET options = ?, arguments = ? WHERE id = ?`)

// Declared returns the options that a queue or a stream has by its declaration, to be changed and given to Update.
func (s *Session) Declared(kind Kind, name string) (QueueDefinition, error) {
	d, err := s.find(auth.MayConfigure, kind, name)
	if err != nil {
		return QueueDefinition{}, err
	}
	q := d.Definition()
	// A key implies the default exchange. If that stayed when the key is reset, dead letters would return to this queue.
	if o := &q.Queue; o.DeadLetterKey != nil && *o.DeadLetterExchange == "" {
		o.DeadLetterExchange = nil
	}
	return q, nil
}

// Update gives a queue or a stream exactly these options, and creates it if it is missing. No message is moved.
func (s *Session) Update(tx *store.Tx, q QueueDefinition) error {
	v, err := s.vhostFor(auth.MayConfigure, q.Name)
	if err != nil {
		return err
	}
	if v.destinations[q.Name] == nil {
		if err = codec.CheckName(string(q.Kind), q.Name); err == nil {
			_, err = s.DeclareQueueAs(tx, q)
		}
		return err
	}
	d, err := s.find(auth.MayConfigure, q.Kind, q.Name)
	if err := cmp.Or(err, q.applyDefaultType(v), q.Queue.Check(), q.Stream.Check()); err != nil {
		return err
	}
	if d.Kind == StreamKind {
		err = s.updateStream(tx, d, q.Stream)
	} else {
		err = s.updateQueue(tx, d, q.Queue)
	}
	if err == nil {
		d.noteRedeclared(tx)
	}
	return err
}

func (s *Session) updateQueue(tx *store.Tx, d *Destination, options queue.Options) error {
	if queue.Difference(option.Redeclaration[queue.Options]{Current: d.Queue.Info().Declared, Asked: options}) == "" {
		return nil
	}
	if d.usedBy != nil {
		return fault.New(message.ErrDenied, "the queue %q belongs to MQTT clients; a policy can give it options", d.name)
	}
	err := cmp.Or(s.permitNewQueue(&QueueDefinition{Name: d.name, Queue: options}), s.roomToDeclare(tx, len(d.name)))
	if err == nil {
		err = d.Queue.Update(tx, options)
	}
	if err == nil {
		d.saveOptions(tx, option.JSON(d.Queue.Info().Declared))
	}
	return err
}

func (s *Session) updateStream(tx *store.Tx, d *Destination, options stream.Options) error {
	if d.Stream.Info().Declared == options {
		return nil
	}
	err := cmp.Or(s.permitNewQueue(&QueueDefinition{Name: d.name, Stream: options}), s.roomToDeclare(tx, len(d.name)))
	if err == nil {
		err = d.Stream.Update(tx, options)
	}
	if err != nil {
		return err
	}
	d.vhost.recorders = without(d.vhost.recorders, d)
	if options.Record {
		d.vhost.recorders = append(d.vhost.recorders, d)
	}
	d.saveOptions(tx, option.JSON(options))
	return nil
}

// optionArguments are the AMQP arguments that stand for options which an update can change. An update drops them from
// the arguments that were declared, so that an export and the HTTP API derive them from the options.
var optionArguments = []string{
	"x-message-ttl", "x-expires", "x-max-length", "x-max-length-bytes", "x-overflow", "x-max-priority", "x-single-active-consumer",
	"x-dead-letter-exchange", "x-dead-letter-routing-key", "x-dead-letter-strategy", "x-delivery-limit", "x-consumer-timeout",
	"x-retry-delay", "x-retry-max-delay", "x-max-age", "x-stream-max-segment-size-bytes",
	"x-coney-max-length", "x-coney-max-age", "x-coney-record", LatestArgument,
}

// saveOptions stores the options of a destination that has been updated, and puts them into force with its policy.
func (d *Destination) saveOptions(tx *store.Tx, options string) {
	kept := slices.DeleteFunc(d.Arguments(), func(f message.Field) bool { return slices.Contains(optionArguments, f.Name) })
	d.arguments, _ = codec.EncodeTable(kept)
	tx.Exec(saveDestinationOptions, options, d.arguments, d.id)
	d.engine.applyPolicy(tx, cmp.Or(d.policy, noSettings))
}
