package native

import (
	"cmp"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

type unbindOptions struct {
	Key         string        `opt:"key" help:"routing key, or for a topic exchange a pattern such as eu.*.sensor.#"`
	ToExchange  bool          `opt:"to-exchange" help:"the destination is another exchange"`
	Headers     message.Table `opt:"headers" help:"for a headers exchange, a header to match, as NAME=VALUE; x-match=any asks for one of them"`
	HeaderTypes string        `opt:"header-types" help:"an AMQP type letter for each header value, such as Sl"`
}

func (o *unbindOptions) binding(args []string, headers message.Table) core.Binding {
	return core.Binding{Exchange: args[0], Destination: args[1], ToExchange: o.ToExchange, Key: o.Key, Headers: headers}
}

type bindOptions struct {
	unbindOptions
	IfNew bool `opt:"if-new" help:"refuse if the binding exists"`
}

type bindingDetails struct {
	Details bool `opt:"details" help:"add the kind of each destination, and the headers as a text that no JSON parser changes"`
}

type traceOptions struct {
	Exchange    string        `opt:"exchange" help:"the exchange that it would be published to (default: the one that routes by name)"`
	Headers     message.Table `opt:"headers" help:"a header of the message, as NAME=VALUE"`
	HeaderTypes string        `opt:"header-types" help:"an AMQP type letter for each header value, such as Sl"`
	Count       uint32        `opt:"count" help:"list at most this many steps, and count the queues and streams that are reached"`
	bindingDetails
}

type bindingListOptions struct {
	listingOptions
	Exchange    string  `opt:"exchange" help:"only those of this exchange"`
	Destination *string `opt:"destination" help:"only those that lead to this name"`
	bindingDetails
}

func bindingVerbs() []*Verb {
	return []*Verb{
		defineWithHeaders("BIND exchange destination", "route an exchange's messages to a queue, stream or exchange",
			func(r *responder, tx *store.Tx, args []string, o *bindOptions, headers message.Table) error {
				if o.IfNew {
					return r.done(r.session.BindNew(tx, o.binding(args, headers)))
				}
				return r.done(r.session.Bind(tx, o.binding(args, headers)))
			}),
		defineWithHeaders("UNBIND exchange destination", "remove a binding",
			func(r *responder, tx *store.Tx, args []string, o *unbindOptions, headers message.Table) error {
				return r.done(r.session.Unbind(tx, o.binding(args, headers)))
			}),
		defineWithHeaders("TRACE key", "show where a message with a routing key would go, and publish nothing", (*responder).trace),
		defineLong("BINDINGS", "list the bindings", answerBindings),
	}
}

// bindingItem is a binding, or a step of a trace, as a reply shows it.
type bindingItem struct {
	core.Binding
	HeaderTypes string    `opt:"header-types"`
	Via         string    `opt:"via"`
	Kind        core.Kind `opt:"kind"`
	// HeadersText can be sent back as the option headers. Parsing the object would turn the decimal 150e-2 into 1.5,
	// and might reorder the names.
	HeadersText string `opt:"headers-text"`
}

func (o bindingDetails) describe(s *core.Session, b core.Binding, via string) bindingItem {
	item := bindingItem{Binding: b, Via: via}
	var text string
	if len(b.Headers) > 0 {
		text, item.HeaderTypes = codec.EncodeTable(b.Headers)
	}
	if o.Details {
		item.Kind, item.HeadersText = s.DestinationKind(b), text
	}
	return item
}

func (r *responder) trace(_ *store.Tx, args []string, o *traceOptions, headers message.Table) error {
	trace, err := r.session.Trace(o.Exchange, args[0], headers, int(o.Count))
	if err != nil {
		return err
	}
	hops := trace.Hops
	r.OpenList(r.ref, len(hops), func(i int) { r.Pairs(option.Pairs(o.describe(r.session, hops[i].Binding, hops[i].Via))) })
	if o.Count > 0 {
		r.Number("reached", int64(len(trace.Reached)))
	}
	r.EndFrame()
	return nil
}

func answerBindings(_ []string, o *bindingListOptions) statelessAction {
	filter := core.BindingFilter{Source: o.Exchange, Destination: *cmp.Or(o.Destination, new(""))}
	all := core.Bindings(core.OwnVhost, filter)
	if o.Destination != nil && filter.Destination == "" { // the filter takes an empty name for any name
		all = all.Where(func(core.BindingDefinition) bool { return false })
	}
	items := func(tx *store.Tx, s *core.Session) ([]core.Item[bindingItem], bool, error) {
		found, more, err := all(tx, s)
		items := make([]core.Item[bindingItem], len(found))
		for i, b := range found {
			items[i].Describe = func() bindingItem { return o.describe(s, b.Describe().Binding, "") }
		}
		return items, more, err
	}
	return listing[bindingItem]{
		start: func() core.Listing[bindingItem] { return items },
		text:  func(b bindingItem) string { return searchable(b.Exchange, b.Destination, b.Key) },
	}.answer(nil, &o.listingOptions)
}
