package native

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

type listingOptions struct {
	Match string `opt:"match" help:"only those with this text in their name, in any case"`
	Sort  string `opt:"sort" help:"a counter to order by, largest first, such as bytes"`
	Skip  uint32 `opt:"skip" help:"leave out this many at the start"`
	Count uint32 `opt:"count" help:"list at most this many (default: all)"`
}

// listing says how to get, search and order one kind of thing.
type listing[T any] struct {
	all      func(*core.Session) ([]T, error)
	name     func(*T) string
	counters map[string]func(*T) int64
}

func listingVerbs() []*Verb {
	return []*Verb{
		define("QUEUES", "list the queues", (*conn).queues),
		listing[stream.Info]{(*core.Session).Streams, func(s *stream.Info) string { return s.Name }, map[string]func(*stream.Info) int64{
			"length":    func(s *stream.Info) int64 { return s.Length },
			"bytes":     func(s *stream.Info) int64 { return s.Bytes },
			"consumers": func(s *stream.Info) int64 { return int64(s.Consumers) },
			"groups":    func(s *stream.Info) int64 { return int64(s.Groups) },
		}}.verb("STREAMS", "list the streams"),
		listing[queue.ListInfo]{(*core.Session).Lists, func(l *queue.ListInfo) string { return l.Name }, map[string]func(*queue.ListInfo) int64{
			"length": func(l *queue.ListInfo) int64 { return l.Length },
		}}.verb("LISTS", "list the lists that Redis clients have made"),
		listing[core.ExchangeInfo]{(*core.Session).Exchanges, func(x *core.ExchangeInfo) string { return x.Name }, map[string]func(*core.ExchangeInfo) int64{
			"bindings": func(x *core.ExchangeInfo) int64 { return int64(x.Bindings) },
		}}.verb("EXCHANGES", "list the exchanges"),
		listing[core.ConnectionInfo]{(*core.Session).Connections, func(c *core.ConnectionInfo) string {
			return strings.Join([]string{c.Name, c.Address, c.User, c.Protocol}, "\x00")
		}, map[string]func(*core.ConnectionInfo) int64{
			"consumers": func(c *core.ConnectionInfo) int64 { return int64(c.Consumers) },
			"unacked":   func(c *core.ConnectionInfo) int64 { return int64(c.Unacked) },
			"published": func(c *core.ConnectionInfo) int64 { return c.Published },
			"delivered": func(c *core.ConnectionInfo) int64 { return c.Delivered },
		}}.verb("CONNECTIONS", "list the connections"),
		define("BINDINGS", "list the bindings", (*conn).bindings),
	}
}

// queues describes only those on the page, since that is most of the work.
func (c *conn) queues(_ *store.Tx, _ []string, o *listingOptions) error {
	type row struct{ *core.Destination }
	return listing[row]{
		all: func(s *core.Session) ([]row, error) {
			return core.Each(s, core.QueueKind, func(d *core.Destination) row { return row{d} })
		},
		name: (*row).Name,
		counters: map[string]func(*row) int64{
			"ready":     (*row).Ready,
			"unacked":   func(r *row) int64 { return r.Queue.Unacked() },
			"bytes":     func(r *row) int64 { return r.Queue.Bytes() },
			"consumers": func(r *row) int64 { return int64(r.Consumers()) },
		},
	}.answer(c, o, func(r row) []option.Pair { return option.Pairs(r.Queue.Info()) })
}

type bindingsOptions struct {
	listingOptions
	Destination *string `opt:"destination" help:"only those that lead to this name"`
}

func (c *conn) bindings(_ *store.Tx, _ []string, o *bindingsOptions) error {
	return listing[core.Binding]{
		all: func(s *core.Session) ([]core.Binding, error) {
			all, err := s.Bindings()
			return slices.DeleteFunc(all, func(b core.Binding) bool { return o.Destination != nil && b.Destination != *o.Destination }), err
		},
		name: func(b *core.Binding) string { return b.Exchange + "\x00" + b.Destination + "\x00" + b.Key },
	}.answer(c, &o.listingOptions, option.Pairs)
}

func (l listing[T]) verb(usage, help string) *Verb {
	return define(usage, help, func(c *conn, _ *store.Tx, _ []string, o *listingOptions) error { return l.answer(c, o, option.Pairs) })
}

func (l listing[T]) answer(c *conn, o *listingOptions, describe func(T) []option.Pair) error {
	items, err := l.all(c.Session)
	if err != nil {
		return err
	}
	chosen, err := l.choose(items, o)
	if err != nil {
		return err
	}
	page := chosen[min(uint64(o.Skip), uint64(len(chosen))):]
	if o.Count > 0 {
		page = page[:min(uint64(o.Count), uint64(len(page)))]
	}
	if c.openList(c.ref, len(page), func(i int) { c.pairs(describe(*page[i])) }); o.Skip > 0 || o.Count > 0 {
		c.number("total", int64(len(chosen)))
	}
	c.end()
	return nil
}

// choose keeps the order that items came in, among those with equal counters.
func (l listing[T]) choose(items []T, o *listingOptions) (chosen []*T, _ error) {
	counter := l.counters[o.Sort]
	if counter == nil && o.Sort != "" && o.Sort != "name" {
		return nil, fault.Invalid("option sort: %.64q is not one of %s", o.Sort, strings.Join(append([]string{"name"}, slices.Sorted(maps.Keys(l.counters))...), ", "))
	}
	match := strings.ToLower(o.Match)
	for i := range items {
		if match == "" || strings.Contains(strings.ToLower(l.name(&items[i])), match) {
			chosen = append(chosen, &items[i])
		}
	}
	if counter != nil {
		slices.SortStableFunc(chosen, func(a, b *T) int { return cmp.Compare(counter(b), counter(a)) })
	}
	return chosen, nil
}
