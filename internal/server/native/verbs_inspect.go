package native

import (
	"strconv"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/store"
)

type delayedTargetOption struct {
	OfExchange bool `opt:"of-exchange" help:"the name is that of a delayed exchange"`
}

type delayedOptions struct {
	delayedTargetOption
	From  int64 `opt:"from" help:"start at this id"`
	Count int   `opt:"count" help:"how many messages to show (default 100)"`
}

// redrive keeps a redrive's progress beside its options, since it takes many batches.
type redrive struct {
	core.RedriveOptions
	progress *core.Redrive
}

// listVerb makes a verb that replies with a whole listing.
func listVerb[T any](usage, help string, start func() core.Listing[T]) *Verb {
	return defineLong(usage, help, func([]string, *noOptions) statelessAction { return listAll(start()) })
}

// showVerb makes a verb that describes the object named by its argument.
func showVerb[T any](usage, help string, one func(*core.Session, string) (T, error)) *Verb {
	return define(usage, help, func(r *responder, _ *store.Tx, args []string, _ *noOptions) error {
		info, err := one(r.session, args[0])
		return show(r, info, err)
	})
}

func inspectVerbs() []*Verb {
	return []*Verb{
		listVerb("VHOSTS", "list the vhosts", listVhosts),
		showVerb("SHOW-QUEUE name", "describe a queue", (*core.Session).Queue),
		showVerb("SHOW-STREAM name", "describe a stream", (*core.Session).Stream),
		showVerb("SHOW-LIST name", "describe a list", (*core.Session).DescribeList),
		showVerb("SHOW-EXCHANGE name", "describe an exchange", (*core.Session).Exchange),
		showVerb("SHOW-SUPER-STREAM name", "describe a super stream", (*core.Session).SuperStream),
		defineLong("SUPER-STREAMS", "list the super streams", listSuperStreams),
		defineLong("PARTITIONS name", "list a super stream's partitions", listPartitions),
		defineLong("OFFSETS name", "list a stream's named consumers", listOffsets),
		defineLong("GROUPS name", "list a stream's consumer groups", listGroups),
		defineLong("GROUP-CONSUMERS name group", "list a group's consumers, and how many entries each has pending", listGroupConsumers),
		define("PENDING name group", "list the entries that a group has delivered and that are not acknowledged", func(r *responder, tx *store.Tx, args []string, o *core.PendingOptions) error {
			items, err := r.session.Pending(tx, args[0], args[1], *o)
			return list(r, items, err)
		}),
		define("CLAIM name group consumer", "give a group's longest idle entries to a consumer", func(r *responder, tx *store.Tx, args []string, o *core.ClaimOptions) error {
			items, err := r.session.Claim(tx, args[0], args[1], args[2], *o)
			return list(r, items, err)
		}),
		define("SEGMENTS name", "list a stream's segments, and when retention drops them", func(r *responder, tx *store.Tx, args []string, o *core.SegmentsOptions) error {
			items, next, err := r.session.Segments(tx, args[0], *o)
			if err == nil {
				r.OpenList(r.ref, len(items), func(i int) { r.Pairs(option.Pairs(items[i])) })
				r.endPage(next)
			}
			return err
		}),
		define("BROWSE name", "read or search messages without consuming them", (*responder).browse),
		define("DELAYED name", "list the delayed messages that are not due yet", (*responder).delayed),
		define("CANCEL-DELAYED name id", "drop a delayed message", func(r *responder, tx *store.Tx, args []string, o *delayedTargetOption) error {
			id, err := strconv.ParseInt(args[1], 10, 64)
			if err != nil {
				return fault.Invalid("%.64q is not the id of a delayed message", args[1])
			}
			return r.done(r.session.CancelDelayed(tx, core.DelayedTarget{Name: args[0], OfExchange: o.OfExchange}, id))
		}),
		define("REDRIVE name", "send a queue's dead letters back to the queues that they died in", func(r *responder, tx *store.Tx, args []string, o *redrive) error {
			if o.progress == nil {
				o.progress = &core.Redrive{Name: args[0], Options: o.RedriveOptions}
			}
			err := r.session.Redrive(tx, o.progress)
			return show(r, o.progress.Result, err)
		}),
	}
}

func (r *responder) browse(tx *store.Tx, args []string, o *core.Search) error {
	if o.IsSearch() {
		return r.search(tx, args[0], o)
	}
	page, err := r.session.BrowseRange(tx, args[0], o.From, o.Until, o.Count)
	if err == nil {
		r.OpenList(r.ref, len(page.Rows), func(i int) { r.storedMessage(tx, page.From, &page.Rows[i], true) })
		r.endPage(page.Next)
	}
	return err
}

func (r *responder) search(tx *store.Tx, name string, q *core.Search) error {
	err := r.session.Search(tx, name, q)
	if err == nil {
		r.OpenList(r.ref, len(q.Matches), func(i int) { r.messageAt(q.In, &q.Matches[i].MessageRow, q.Matches[i].Whereabouts, true) })
		r.endPage(q.Next)
	}
	return err
}

func (r *responder) delayed(tx *store.Tx, args []string, o *delayedOptions) error {
	found, next, err := r.session.Delayed(tx, core.DelayedTarget{Name: args[0], OfExchange: o.OfExchange}, o.From, o.Count)
	if err == nil {
		r.OpenList(r.ref, len(found), func(i int) {
			r.Number("id", found[i].RowID)
			r.time("due", found[i].Due(tx))
			r.storedMessage(tx, nil, &found[i].MessageRow, true)
		})
		r.endPage(next)
	}
	return err
}
