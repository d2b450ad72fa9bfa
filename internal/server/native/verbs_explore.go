package native

import (
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

type traceOptions struct {
	Exchange string        `opt:"exchange" help:"the exchange that it would be published to (default: the one that routes by name)"`
	Headers  message.Table `opt:"headers" help:"a header of the message, as NAME=VALUE"`
}

// timeline keeps a timeline's progress beside its options, since it takes many batches.
type timeline struct {
	core.TimelineOptions
	progress *core.Timeline
}

func exploreVerbs() []*Verb {
	return append(listingVerbs(),
		define("TRACE key", "show where a message with a routing key would go, and publish nothing", func(c *connection, _ *store.Tx, args []string, o *traceOptions) error {
			hops, err := c.Session.Trace(o.Exchange, args[0], o.Headers)
			return list(c, hops, err)
		}),
		define("TIMELINE name", "count a stream's entries in spans of equal time", func(c *connection, tx *store.Tx, args []string, t *timeline) error {
			if t.progress == nil {
				t.progress = &core.Timeline{Name: args[0], Options: t.TimelineOptions}
			}
			err := c.Session.Timeline(tx, t.progress)
			return list(c, t.progress.Spans, err)
		}),
		define("SEGMENTS name", "list a stream's segments, and when retention drops them", func(c *connection, tx *store.Tx, args []string, o *core.SegmentsOptions) error {
			items, next, err := c.Session.Segments(tx, args[0], *o)
			if err == nil {
				c.openList(c.ref, len(items), func(i int) { c.pairs(option.Pairs(items[i])) })
				c.endPage(next)
			}
			return err
		}),
		shower("SHOW-LIST name", "describe a list", (*core.Session).DescribeList),
		define("DELETE-LIST name", "delete a list and its items", func(c *connection, tx *store.Tx, args []string, _ *noOptions) error {
			return c.count(c.Session.Delete(tx, core.ListKind, args[0], core.DeleteOptions{}))
		}),
		define("PURGE-STREAM name", "drop a stream's entries, and keep its groups and named consumers", func(c *connection, tx *store.Tx, args []string, _ *noOptions) error {
			return c.count(c.Session.PurgeStream(tx, args[0]))
		}),
		&Verb{Name: "PUSH", Args: []string{"name"}, HasBody: true, Help: "add an item at the right of a list", parse: parsePush},
		queryVerb(),
	)
}

func parsePush(args []string, f *Frame) (action, error) {
	name, value := args[0], f.Body
	return func(c *connection, tx *store.Tx) error { return c.count(c.Session.Push(tx, name, value)) }, option.Set(&noOptions{}, f.Options...)
}
