package native

import (
	"slices"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

type updateOptions struct {
	Reset   []string `opt:"reset" help:"return this option to its default"`
	Replace bool     `opt:"replace" help:"return all the options that are not given to their defaults, and create it if it is missing"`
}

func updateVerbs() []*Verb {
	return []*Verb{
		updateVerb("UPDATE-QUEUE name", "change a queue's options, and keep its messages", core.QueueKind,
			func(q *core.QueueDefinition) *queue.Options { return &q.Queue }),
		updateVerb("UPDATE-STREAM name", "change a stream's options, and keep its entries", core.StreamKind,
			func(q *core.QueueDefinition) *stream.Options { return &q.Stream }),
		define("DECLARED name", "show the options that a queue or a stream has of its own, without those of its policy", (*responder).declared),
	}
}

func (r *responder) declared(_ *store.Tx, args []string, _ *noOptions) error {
	q, err := r.session.Declared(core.AnyKind, args[0])
	if q.Kind == core.StreamKind {
		return show(r, q.Stream, err)
	}
	return show(r, q.Queue, err)
}

// updateVerb makes a verb that changes some of the options O of a queue or a stream.
func updateVerb[O any](usage, help string, kind core.Kind, optionsOf func(*core.QueueDefinition) *O) *Verb {
	own := option.Fields[updateOptions]()
	v := newVerb(usage, help, slices.Concat(option.Fields[O](), own))
	v.parseStateless = func(args []string, f *proto.Frame) (statelessAction, error) {
		var how updateOptions
		name := args[0]
		ownPairs, given := splitOptions(f.Options, own)
		if err := option.Set(&how, ownPairs...); err != nil {
			return nil, err
		}
		if len(given)+len(how.Reset) == 0 && !how.Replace {
			return nil, fault.Invalid("no change is given: name a setting and its new value, or use reset")
		}
		if i := slices.IndexFunc(given, func(p option.Pair) bool { return slices.Contains(how.Reset, p.Name) }); i >= 0 {
			return nil, fault.Invalid("%.64q is both set and reset", given[i].Name)
		}
		change := func(options *O) error {
			if err := option.Reset(options, how.Reset...); err != nil {
				return err
			}
			return option.Set(options, given...)
		}
		return func(r *responder, tx *store.Tx) (err error) {
			q := core.QueueDefinition{Name: name, Kind: kind}
			if !how.Replace {
				if q, err = r.session.Declared(kind, name); err != nil {
					return err
				}
			}
			if err := change(optionsOf(&q)); err != nil {
				return err
			}
			return r.done(r.session.Update(tx, q))
		}, change(new(O))
	}
	return v
}
