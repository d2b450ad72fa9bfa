package core

import (
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

// These listings show what the session has any right on, in its own vhost.

// Queues describes the vhost's queues, by name.
func Queues() Listing[queue.Info] {
	return listDestinations(ownVhost, isKind(QueueKind), func(d *Destination) queue.Info { return d.Queue.Info() })
}

// Streams describes the vhost's streams, by name.
func Streams() Listing[stream.Info] {
	return listDestinations(ownVhost, isKind(StreamKind), (*Destination).streamInfo)
}

// Lists describes the vhost's lists, by name.
func Lists() Listing[queue.ListInfo] {
	return listDestinations(ownVhost, isKind(ListKind), func(d *Destination) queue.ListInfo { return queue.ListInfo{Name: d.name, Length: d.List.Len()} })
}

func isKind(kind Kind) func(*Destination) bool {
	return func(d *Destination) bool { return d.Kind == kind }
}

func listDestinations[T any](sc scope, chosen func(*Destination) bool, describe func(*Destination) T) Listing[T] {
	return newListing(func(w *walk, add func(Item[T])) error {
		return w.eachVhost(sc, func(v *vhost) {
			w.destinationsIn(v, sc, func(d *Destination) {
				if chosen(d) {
					add(Item[T]{d.name, func() T { return describe(d) }})
				}
			})
		})
	})
}

// Exchanges describes the vhost's exchanges, by name.
func Exchanges() Listing[ExchangeInfo] {
	return newListing(func(w *walk, add func(Item[ExchangeInfo])) error {
		return w.eachVhost(ownVhost, func(v *vhost) {
			w.exchangesIn(v, ownVhost, func(x *exchange) { add(Item[ExchangeInfo]{x.name, x.info}) })
		})
	})
}

// Bindings lists the vhost's bindings, by exchange and then by age.
func Bindings(filter BindingFilter) Listing[Binding] {
	return newListing(func(w *walk, add func(Item[Binding])) error {
		return w.eachVhost(ownVhost, func(v *vhost) {
			w.bindingsIn(v, ownVhost, filter, func(b *binding) { add(Item[Binding]{Describe: b.describe}) })
		})
	})
}

// Consumers describes the vhost's consumers, oldest first.
func Consumers(options ConsumerOptions) Listing[ConsumerInfo] {
	return listConsumers(scope{own: true, name: options.Source})
}

func listConsumers(sc scope) Listing[ConsumerInfo] {
	return newListing(func(w *walk, add func(Item[ConsumerInfo])) error {
		return w.eachVhost(sc, func(v *vhost) {
			walkIndex(w, v.consumersFrom(sc.name), "", func(c *Consumer) {
				if source := c.source(); (sc.name == "" || sc.name == source.name) && sc.shows(w.session, source) {
					add(described(w, "", c.describe(w.tx)))
				}
			})
		})
	})
}
