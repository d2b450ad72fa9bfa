package native

import (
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
	Sort  string `opt:"sort" help:"a column to order by: name, or a counter with the largest first"`
	Skip  uint32 `opt:"skip" help:"leave out this many at the start"`
	Count uint32 `opt:"count" help:"list at most this many (default: all)"`
}

// listing says how to list, search and sort one kind of object.
type listing[T any] struct {
	start    func() core.Listing[T]
	counters map[string]func(T) int64
	// text returns the text that the match option searches. If text is nil, the name is searched.
	text func(T) string
	// summary, if set, returns more options for the reply.
	summary func() []option.Pair
}

// searchable joins the texts of an item, so that a search cannot match across two of them.
func searchable(texts ...string) string { return strings.Join(texts, "\x00") }

// protocolNames has the names that people search for, where a connection's protocol is an abbreviation.
var protocolNames = map[string]string{"resp": "redis", "ws": "websocket", core.StreamProtocol: "rabbitmq streams"}

func listingVerbs() []*Verb {
	return []*Verb{
		listing[queue.Info]{start: func() core.Listing[queue.Info] {
			return core.Destinations(core.OwnVhost, core.QueueKind.Includes, (*core.Destination).QueueInfo)
		}, counters: map[string]func(queue.Info) int64{
			"ready":     func(q queue.Info) int64 { return q.Ready },
			"unacked":   func(q queue.Info) int64 { return q.Unacked },
			"delayed":   func(q queue.Info) int64 { return q.Delayed },
			"bytes":     func(q queue.Info) int64 { return q.Bytes },
			"consumers": func(q queue.Info) int64 { return int64(q.Consumers) },
		}}.verb("QUEUES", "list the queues"),
		listing[stream.Info]{start: func() core.Listing[stream.Info] {
			return core.Destinations(core.OwnVhost, core.StreamKind.Includes, (*core.Destination).StreamInfo)
		}, counters: map[string]func(stream.Info) int64{
			"length":    func(s stream.Info) int64 { return s.Length },
			"delayed":   func(s stream.Info) int64 { return s.Delayed },
			"bytes":     func(s stream.Info) int64 { return s.Bytes },
			"consumers": func(s stream.Info) int64 { return int64(s.Consumers) },
			"groups":    func(s stream.Info) int64 { return int64(s.Groups) },
		}}.verb("STREAMS", "list the streams"),
		listing[queue.ListInfo]{start: func() core.Listing[queue.ListInfo] {
			return core.Destinations(core.OwnVhost, core.ListKind.Includes, (*core.Destination).ListInfo)
		}, counters: map[string]func(queue.ListInfo) int64{
			"length": func(l queue.ListInfo) int64 { return l.Length },
		}}.verb("LISTS", "list the lists that Redis clients have made"),
		listing[core.ExchangeInfo]{start: func() core.Listing[core.ExchangeInfo] {
			return core.Exchanges(core.OwnVhost, (*core.Exchange).Info)
		}, counters: map[string]func(core.ExchangeInfo) int64{
			"bindings": func(x core.ExchangeInfo) int64 { return int64(x.Bindings) },
		}}.verb("EXCHANGES", "list the exchanges"),
		listing[core.ConnectionInfo]{start: core.Connections, counters: map[string]func(core.ConnectionInfo) int64{
			"consumers": func(c core.ConnectionInfo) int64 { return int64(c.Consumers) },
			"unacked":   func(c core.ConnectionInfo) int64 { return int64(c.Unacked) },
			"published": func(c core.ConnectionInfo) int64 { return c.Published },
			"delivered": func(c core.ConnectionInfo) int64 { return c.Delivered },
		}, text: func(c core.ConnectionInfo) string {
			return searchable(c.Name, c.Address, c.User, c.Vhost, c.Protocol, protocolNames[c.Protocol])
		}}.verb("CONNECTIONS", "list the connections"),
	}
}

func (l listing[T]) verb(usage, help string) *Verb { return defineLong(usage, help, l.answer) }

func (l listing[T]) answer(_ []string, o *listingOptions) statelessAction {
	counter := l.counters[o.Sort]
	if counter == nil && o.Sort != "" && o.Sort != "name" {
		choices := append([]string{"name"}, slices.Sorted(maps.Keys(l.counters))...)
		return func(*responder, *store.Tx) error {
			return fault.Invalid("option sort: %.64q is not one of %s", o.Sort, strings.Join(choices, ", "))
		}
	}
	source := &itemSource[T]{listing: l.start(), text: l.text, counter: counter}
	return (&listReply{listing: source.next, listingOptions: *o, byCounter: counter != nil, summary: l.summary}).run
}
