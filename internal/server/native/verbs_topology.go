package native

import (
	"slices"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

type streamOptions struct {
	stream.Options
	Partitions  *int     `opt:"partitions" help:"make a super stream of this many streams, over which messages are spread by the hash of their keys"`
	BindingKeys []string `opt:"binding-key" help:"make a super stream that has a stream for this key; repeat it for each key"`
}

func (o *streamOptions) declare(tx *store.Tx, s *core.Session, name string) error {
	if o.Partitions == nil && o.BindingKeys == nil {
		_, err := s.DeclareStream(tx, name, o.Options)
		return err
	}
	partitions, err := core.PartitionsOf(name, o.Partitions, o.BindingKeys)
	if err != nil {
		return err
	}
	return s.DeclareSuperStream(tx, core.SuperStreamDefinition{QueueDefinition: core.QueueDefinition{Name: name, Stream: o.Options}, Partitions: partitions})
}

type deleteExchangeOptions struct {
	IfUnused bool `opt:"if-unused" help:"refuse if it has bindings"`
}

type fromOption struct {
	From stream.Position `opt:"from" help:"first, last, next (the default), an offset, an id, a time or an age"`
}

func topologyVerbs() []*Verb {
	return slices.Concat(bindingVerbs(), queueVerbs(), []*Verb{
		defineOnConnection("QUEUE name", "declare a queue", func(c *connection, tx *store.Tx, args []string, o *queue.Options) error {
			d, err := c.Session.DeclareQueue(tx, args[0], *o)
			if err == nil && args[0] == "" {
				return c.ok(option.Pair{Name: "name", Text: d.Name()})
			}
			return c.done(err)
		}),
		define("STREAM name", "declare a stream, or a super stream with its partitions", func(r *responder, tx *store.Tx, args []string, o *streamOptions) error {
			return r.done(o.declare(tx, r.session, args[0]))
		}),
		define("EXCHANGE name", "declare an exchange", func(r *responder, tx *store.Tx, args []string, o *core.ExchangeOptions) error {
			return r.done(r.session.DeclareExchange(tx, args[0], *o))
		}),
		define("GROUP name group", "declare a stream's consumer group", func(r *responder, tx *store.Tx, args []string, o *fromOption) error {
			return r.done(r.session.DeclareGroup(tx, args[0], args[1], o.From))
		}),
		define("OFFSET name consumer", "set where a stream's named consumer resumes", func(r *responder, tx *store.Tx, args []string, o *fromOption) error {
			info, err := r.session.SetOffset(tx, args[0], args[1], o.From)
			return show(r, info, err)
		}),
		define("CREATE-VHOST name", "declare a vhost", func(r *responder, tx *store.Tx, args []string, o *core.VhostOptions) error {
			r.session.SendsCopies() // coney merge starts with this verb, in every release, and a forwarding rule never sends it
			return r.done(r.session.DeclareVhostWith(tx, args[0], *o))
		}),
		define("UPDATE-VHOST name", "change a vhost's default queue type, description or tags", (*responder).updateVhost),
		define("PURGE name", "drop a queue's messages, apart from those that are pending or were published with a delay", func(r *responder, tx *store.Tx, args []string, _ *noOptions) error {
			return r.count(r.session.Purge(tx, args[0]))
		}),
		define("PURGE-STREAM name", "drop a stream's entries, and keep its groups and named consumers", func(r *responder, tx *store.Tx, args []string, _ *noOptions) error {
			return r.count(r.session.PurgeStream(tx, args[0]))
		}),
		define("TRIM name", "drop a stream's oldest entries now", func(r *responder, tx *store.Tx, args []string, t *core.StreamTrim) error {
			err := r.session.TrimStream(tx, args[0], t)
			return r.count(t.Dropped, err)
		}),
		define("DELETE-STREAM name", "delete a stream and its entries, or a super stream and its partitions", func(r *responder, tx *store.Tx, args []string, o *core.DeleteOptions) error {
			if r.session.NamesSuperStream(args[0]) {
				return r.count(r.session.DeleteSuperStream(tx, args[0], *o))
			}
			before, _ := r.session.Stream(args[0]) // if this fails, so does Delete
			entries, err := r.session.Delete(tx, core.StreamKind, args[0], *o)
			return show(r, deletedMessages{Count: entries, Delayed: before.Delayed}, err)
		}),
		define("DELETE-LIST name", "delete a list and its items", func(r *responder, tx *store.Tx, args []string, _ *noOptions) error {
			return r.count(r.session.Delete(tx, core.ListKind, args[0], core.DeleteOptions{}))
		}),
		define("DELETE-EXCHANGE name", "delete an exchange and its bindings", func(r *responder, tx *store.Tx, args []string, o *deleteExchangeOptions) error {
			return r.done(r.session.DeleteExchange(tx, args[0], o.IfUnused))
		}),
		define("DELETE-GROUP name group", "delete a stream's consumer group", func(r *responder, tx *store.Tx, args []string, _ *noOptions) error {
			return r.done(r.session.DeleteGroup(tx, args[0], args[1]))
		}),
		define("DELETE-OFFSET name consumer", "forget a stream's named consumer", func(r *responder, tx *store.Tx, args []string, _ *noOptions) error {
			return r.done(r.session.DeleteOffset(tx, args[0], args[1]))
		}),
		define("DELETE-VHOST name", "delete a vhost and all that is in it", func(r *responder, tx *store.Tx, args []string, _ *noOptions) error {
			return r.done(r.session.DeleteVhost(tx, args[0]))
		}),
	})
}
