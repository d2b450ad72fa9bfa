package native

import (
	"strconv"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/server/rabbit"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/stream"
)

type browseOptions struct {
	From  stream.Position `opt:"from" help:"in a stream, where to start: first (the default), last, an offset, an id, a time or an age"`
	Until stream.Position `opt:"until" help:"in a stream, stop before this offset, id, time or age"`
	Count int             `opt:"count" help:"how many messages to show (default 100)"`
}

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

type vhostInfo struct {
	Name string `opt:"name"`
}

// lister makes a verb that answers with a whole listing.
func lister[T any](usage, help string, start func() core.Listing[T]) *Verb {
	return defineLong(usage, help, func([]string, *noOptions) action { return listAll(start()) })
}

// shower makes a verb that describes one thing.
func shower[T any](usage, help string, one func(*core.Session, string) (T, error)) *Verb {
	return define(usage, help, func(c *connection, _ *store.Tx, args []string, _ *noOptions) error {
		info, err := one(c.Session, args[0])
		return show(c, info, err)
	})
}

func inspectVerbs() []*Verb {
	return []*Verb{
		lister("VHOSTS", "list the vhosts", func() core.Listing[vhostInfo] {
			return core.ListOf(func(_ *store.Tx, s *core.Session) ([]vhostInfo, error) {
				return rabbit.Each(s.Vhosts(), func(name string) vhostInfo { return vhostInfo{name} }), nil
			})
		}),
		shower("SHOW-QUEUE name", "describe a queue", (*core.Session).Queue),
		shower("SHOW-STREAM name", "describe a stream", (*core.Session).Stream),
		shower("SHOW-EXCHANGE name", "describe an exchange", (*core.Session).Exchange),
		defineLong("OFFSETS name", "list a stream's named consumers", func(args []string, _ *noOptions) action {
			return listAll(core.ListOf(func(_ *store.Tx, s *core.Session) ([]stream.OffsetInfo, error) { return s.Offsets(args[0]) }))
		}),
		defineLong("GROUPS name", "list a stream's consumer groups", func(args []string, _ *noOptions) action {
			return listAll(core.Groups(args[0]))
		}),
		define("PENDING name group", "list what a group has handed out and is not acknowledged", func(c *connection, tx *store.Tx, args []string, o *core.PendingOptions) error {
			items, err := c.Session.Pending(tx, args[0], args[1], *o)
			return list(c, items, err)
		}),
		define("CLAIM name group consumer", "give a group's longest idle entries to a consumer", func(c *connection, tx *store.Tx, args []string, o *core.ClaimOptions) error {
			items, err := c.Session.Claim(tx, args[0], args[1], args[2], *o)
			return list(c, items, err)
		}),
		define("BROWSE name", "read messages without consuming them", (*connection).browse),
		define("DELAYED name", "list the messages that wait for their time", (*connection).delayed),
		define("CANCEL-DELAYED name id", "drop a delayed message", func(c *connection, tx *store.Tx, args []string, o *delayedTargetOption) error {
			id, err := strconv.ParseInt(args[1], 10, 64)
			if err != nil {
				return fault.Invalid("%.64q is not the id of a delayed message", args[1])
			}
			return c.done(c.Session.CancelDelayed(tx, core.DelayedTarget{Name: args[0], OfExchange: o.OfExchange}, id))
		}),
		define("REDRIVE name", "send a queue's dead letters back to the queues that they died in", func(c *connection, tx *store.Tx, args []string, r *redrive) error {
			if r.progress == nil {
				r.progress = &core.Redrive{Name: args[0], Options: r.RedriveOptions}
			}
			err := c.Session.Redrive(tx, r.progress)
			return show(c, r.progress.Result, err)
		}),
	}
}

func (c *connection) browse(tx *store.Tx, args []string, o *browseOptions) error {
	page, err := c.Session.BrowseRange(tx, args[0], o.From, o.Until, o.Count)
	if err == nil {
		c.openList(c.ref, len(page.Rows), func(i int) { c.record(tx, page.From, &page.Rows[i], true) })
		c.endPage(page.Next)
	}
	return err
}

func (c *connection) delayed(tx *store.Tx, args []string, o *delayedOptions) error {
	found, next, err := c.Session.Delayed(tx, core.DelayedTarget{Name: args[0], OfExchange: o.OfExchange}, o.From, o.Count)
	if err == nil {
		c.openList(c.ref, len(found), func(i int) {
			c.number("id", found[i].RowID)
			c.time("due", core.DueTime(tx, &found[i]))
			c.record(tx, nil, &found[i].MessageRow, true)
		})
		c.endPage(next)
	}
	return err
}

// endPage ends a list's reply with what to pass as from for the next page, if there may be one.
func (c *connection) endPage(next int64) {
	if next >= 0 {
		c.number("next", next)
	}
	c.end()
}
