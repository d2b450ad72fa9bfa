package broker

import (
	"context"
	"slices"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// The types of exchange.
const (
	// Direct routes to the bindings whose key equals the message's.
	Direct = "direct"
	// Fanout routes to all its bindings.
	Fanout = "fanout"
	// Topic routes by patterns of words separated by dots, where * matches one word and # any number of words.
	Topic = "topic"
	// Headers routes by the message's headers.
	Headers = "headers"
)

// ExchangeOptions are an exchange's settings. The zero value is a durable direct exchange.
type ExchangeOptions struct {
	// Type is Direct, Fanout, Topic or Headers.
	Type string
	// Transient deletes the exchange when the broker restarts.
	Transient bool
	// AutoDelete deletes the exchange when its last binding is removed.
	AutoDelete bool
	// Internal lets only other exchanges publish to this exchange.
	Internal bool
	// Alternate names the exchange that gets the messages which match no binding.
	Alternate string
	// Delayed routes a message that has a Delay when the delay ends, instead of when the message is published.
	Delayed bool
}

// ExchangeInfo describes an exchange.
type ExchangeInfo struct {
	Name string
	// Bindings is the number of bindings that lead from the exchange.
	Bindings int
	// Policy names the policy that applies, if any. The policy may have set Alternate.
	Policy string
	ExchangeOptions
}

// Binding routes the matching messages of an exchange to a queue, a stream or another exchange.
type Binding struct {
	Exchange    string
	Destination string
	// ToExchange says that Destination is an exchange. Cycles are safe: a message reaches each queue or stream only
	// once.
	ToExchange bool
	// Key is a routing key, or for a topic exchange a pattern.
	Key string
	// Headers are what a headers exchange matches. A message must have all of them, or at least one if "x-match" is
	// "any".
	Headers message.Table
}

// DeclareExchange creates an exchange. If it exists with other options, the error wraps [message.ErrConflict].
func (v *Vhost) DeclareExchange(ctx context.Context, name string, options ExchangeOptions) error {
	return v.do(ctx, func(tx *store.Tx, s *core.Session) error {
		return s.DeclareExchange(tx, name, core.ExchangeOptions(options))
	})
}

// DeleteExchange deletes an exchange and its bindings. With IfUnused, it fails if the exchange has bindings. With
// IfEmpty, it fails if the exchange holds delayed messages.
func (v *Vhost) DeleteExchange(ctx context.Context, name string, options DeleteOptions) error {
	return v.do(ctx, func(tx *store.Tx, s *core.Session) error {
		if x, err := s.Exchange(name); err == nil && options.IfEmpty && x.Waiting > 0 {
			return fault.New(message.ErrConflict, "exchange %q has delayed messages", name)
		}
		return s.DeleteExchange(tx, name, options.IfUnused)
	})
}

func exchangeInfo(x core.ExchangeInfo) ExchangeInfo {
	return ExchangeInfo{x.Name, x.Bindings, x.Policy, ExchangeOptions(x.ExchangeOptions)}
}

// Exchange describes an exchange.
func (v *Vhost) Exchange(ctx context.Context, name string) (ExchangeInfo, error) {
	x, err := ask(ctx, v, func(_ *store.Tx, s *core.Session) (core.ExchangeInfo, error) { return s.Exchange(name) })
	return exchangeInfo(x), err
}

// Exchanges describes all the exchanges, sorted by name.
func (v *Vhost) Exchanges(ctx context.Context) ([]ExchangeInfo, error) {
	all, err := collect(ctx, v, core.Exchanges(core.OwnVhost, (*core.Exchange).Info))
	return convert(all, exchangeInfo), err
}

// Bind adds a binding unless it exists.
func (v *Vhost) Bind(ctx context.Context, binding Binding) error {
	binding.Headers = slices.Clone(binding.Headers)
	return v.do(ctx, func(tx *store.Tx, s *core.Session) error { return s.Bind(tx, core.Binding(binding)) })
}

// Unbind removes a binding.
func (v *Vhost) Unbind(ctx context.Context, binding Binding) error {
	binding.Headers = slices.Clone(binding.Headers)
	return v.do(ctx, func(tx *store.Tx, s *core.Session) error { return s.Unbind(tx, core.Binding(binding)) })
}

// Bindings lists all the bindings, sorted by exchange and then by age.
func (v *Vhost) Bindings(ctx context.Context) ([]Binding, error) {
	all, err := collect(ctx, v, core.Bindings(core.OwnVhost, core.BindingFilter{}))
	return convert(all, func(b core.BindingDefinition) Binding { return Binding(b.Binding) }), err
}
