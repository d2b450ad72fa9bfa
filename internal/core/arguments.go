package core

import (
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

// The AMQP arguments of a declaration are kept as they came, known or not, so that an export and the
// HTTP API can give them back. Only the options made from them have any effect.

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

// Arguments returns the AMQP arguments that it was created with, if any.
func (t *target) Arguments() message.Table {
	arguments, _ := codec.DecodeTable(t.arguments, "") // a damaged row's are lost
	return arguments
}

// DeclareQueueAs declares a queue or a stream in the session's vhost, and keeps its arguments if it is new.
func (s *Session) DeclareQueueAs(tx *store.Tx, q QueueDefinition) (d *Destination, err error) {
	if err := checkRouting("", q.Arguments); err != nil {
		return nil, err
	}
	v := s.broker.vhosts[s.vhostName]
	isNew := v != nil && (q.Name == "" || v.destinations[q.Name] == nil)
	if q.Kind == StreamKind {
		d, err = s.DeclareStream(tx, q.Name, q.Stream)
	} else {
		d, err = s.DeclareQueue(tx, q.Name, q.Queue)
	}
	if err == nil && isNew {
		d.keepArguments(tx, saveDestinationArguments, q.Arguments)
	}
	return d, err
}

// DeclareExchangeAs declares an exchange in the session's vhost, and keeps its arguments if it is new.
func (s *Session) DeclareExchangeAs(tx *store.Tx, x ExchangeDefinition) error {
	if err := checkRouting("", x.Arguments); err != nil {
		return err
	}
	v := s.broker.vhosts[s.vhostName]
	isNew := v != nil && v.exchanges[x.Name] == nil
	err := s.DeclareExchange(tx, x.Name, x.Options)
	if err == nil && isNew {
		v.exchanges[x.Name].keepArguments(tx, saveExchangeArguments, x.Arguments)
	}
	return err
}

// QueueDefinition is a queue or a stream as it is declared.
type QueueDefinition struct {
	Vhost, Name string
	// Kind says which of Queue and Stream counts.
	Kind      Kind
	Queue     queue.Options
	Stream    stream.Options
	Arguments message.Table
}

// ExchangeDefinition is an exchange as it is declared.
type ExchangeDefinition struct {
	Vhost, Name string
	Options     ExchangeOptions
	Arguments   message.Table
}

// Definition returns how a queue or a stream was declared, whatever its policy.
func (d *Destination) Definition() QueueDefinition {
	q := QueueDefinition{Vhost: d.vhost.name, Name: d.name, Kind: d.Kind, Arguments: d.Arguments()}
	if d.Queue != nil {
		q.Queue = d.Queue.Info().Declared
	} else if d.Stream != nil {
		q.Stream = d.Stream.Info().Declared
	}
	return q
}

// Definition returns how the exchange was declared, whatever its policy.
func (x *Exchange) Definition() ExchangeDefinition {
	return ExchangeDefinition{x.vhost.name, x.name, x.options, x.Arguments()}
}
