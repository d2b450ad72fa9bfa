package broker

import (
	"context"
	"slices"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// The types of exchange.
const (
	// Direct routes to the bindings whose key equals the message's.
	Direct = "direct"
	// Fanout routes to all its bindings.
	Fanout = "fanout"
	// Topic routes by patterns of words between dots, where * is one word and # is any number.
	Topic = "topic"
	// Headers routes by the message's headers.
	Headers = "headers"
)

// ExchangeOptions are an exchange's settings. The zero value is a durable direct exchange.
type ExchangeOptions struct {
	// Type is Direct, Fanout, Topic or Headers.
	Type string
	// Transient drops the exchange when the broker restarts.
	Transient bool
	// AutoDelete drops it when its last binding goes.
	AutoDelete bool
	// Internal lets only other exchanges publish to it.
	Internal bool
	// Alternate names the exchange that gets the messages which match no binding.
	Alternate string
	// Delayed routes a message with a Delay when that has passed, not when it is published.
	Delayed bool
}

// ExchangeInfo describes an exchange.
type ExchangeInfo struct {
	Name string
	// Bindings counts those that lead from it.
	Bindings int
	// Policy names the policy that applies, if any. Alternate may come from it.
	Policy string
	ExchangeOptions
}

// Binding leads some of an exchange's messages to a queue, a stream or another exchange.
type Binding struct {
	Exchange    string
	Destination string
	// ToExchange says that Destination is an exchange. Cycles are safe, and a message arrives once.
	ToExchange bool
	// Key is a routing key, or for a topic exchange a pattern.
	Key string
	// Headers are what a headers exchange matches: all of them, or one if "x-match" is "any".
	Headers message.Table
}

// DeclareExchange creates an exchange. If it exists with other options, the error wraps [message.ErrConflict].
func (v *Vhost) DeclareExchange(ctx context.Context, name string, options ExchangeOptions) error {
	return v.do(ctx, func(tx *store.Tx, s *core.Session) error {
		return s.DeclareExchange(tx, name, core.ExchangeOptions(options))
	})
}

// DeleteExchange deletes an exchange and its bindings. IfUnused refuses if it has any.
func (v *Vhost) DeleteExchange(ctx context.Context, name string, options DeleteOptions) error {
	return v.do(ctx, func(tx *store.Tx, s *core.Session) error { return s.DeleteExchange(tx, name, options.IfUnused) })
}

func exchangeInfo(x core.ExchangeInfo) ExchangeInfo {
	return ExchangeInfo{x.Name, x.Bindings, x.Policy, ExchangeOptions(x.ExchangeOptions)}
}

// Exchange describes an exchange.
func (v *Vhost) Exchange(ctx context.Context, name string) (ExchangeInfo, error) {
	x, err := ask(ctx, v, func(_ *store.Tx, s *core.Session) (core.ExchangeInfo, error) { return s.Exchange(name) })
	return exchangeInfo(x), err
}

// Exchanges describes all the exchanges, by name.
func (v *Vhost) Exchanges(ctx context.Context) ([]ExchangeInfo, error) {
	all, err := collect(ctx, v, core.Exchanges(core.OwnVhost, (*core.Exchange).Info))
	return convert(all, exchangeInfo), err
}

func convert[From, To any](all []From, one func(From) To) []To {
	var converted []To
	for _, item := range all {
		converted = append(converted, one(item))
	}
	return converted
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

// Bindings lists all the bindings, by exchange and then by age.
func (v *Vhost) Bindings(ctx context.Context) ([]Binding, error) {
	all, err := collect(ctx, v, core.Bindings(core.OwnVhost, core.BindingFilter{}))
	return convert(all, func(b core.BindingDefinition) Binding { return Binding(b.Binding) }), err
}
