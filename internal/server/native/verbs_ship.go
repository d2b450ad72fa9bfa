package native

import (
	"slices"
	"strconv"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/server/publication"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// putOptions describes the options that PUT takes besides those of PUBLISH. For speed, parsePut parses them by hand.
type putOptions struct {
	Key           string `opt:"key" help:"the message's routing key"`
	Route         bool   `opt:"route" help:"the name is an exchange, which routes the message by its key"`
	Stated        bool   `opt:"transient-stated" help:"the publisher marked the message as transient explicitly, and not by default"`
	Origin        string `opt:"origin" help:"the name of where the message was first stored"`
	OriginStream  string `opt:"origin-stream" help:"the identity of the stream or queue that the message was read from"`
	OriginOffset  int64  `opt:"origin-offset" help:"the message's offset there; a second message with the same origin-stream and origin-offset is dropped"`
	OriginTime    int64  `opt:"origin-time" help:"when it was stored there, in Unix milliseconds"`
	OriginSkipped int64  `opt:"origin-skipped" help:"how many offsets just before origin-offset will never be sent, and are no gap"`
}

type thawResult struct {
	Thawed bool `opt:"thawed,always"`
}

func shipVerbs() []*Verb {
	return []*Verb{
		{
			Name: "PUT", Args: []string{"name"}, HasBody: true, Options: option.Fields[putOptions](), parse: parsePut,
			Help: "store a message that was published before, with its own exchange, key and origin",
		},
		define("GAPS name", "list the offsets of each origin that are missing from a queue or a stream", func(r *responder, tx *store.Tx, args []string, search *core.GapSearch) error {
			err := r.session.FindGaps(tx, args[0], search)
			return list(r, search.Gaps, err)
		}),
		define("MKSTREAM name", "create a stream whose name may be any Redis key", func(r *responder, tx *store.Tx, args []string, _ *noOptions) error {
			return r.done(r.session.EnsureStreamKey(tx, args[0]))
		}),
		define("THAW", "let a snapshot's messages expire and be forwarded again", func(r *responder, tx *store.Tx, _ []string, _ *noOptions) error {
			thawed, err := r.session.Thaw(tx)
			return show(r, thawResult{thawed}, err)
		}),
		forwardVerb(),
		linkVerb(),
		defineLong("FORWARDS", "list the forwarding rules, with their lag and last error", listForwards),
		define("DELETE-FORWARD name", "delete a forwarding rule", func(r *responder, tx *store.Tx, args []string, _ *noOptions) error {
			return r.done(r.session.DeleteForward(tx, args[0]))
		}),
	}
}

// listForwards lists the oldest rule first, unless another order is asked for.
func listForwards(_ []string, o *listingOptions) statelessAction {
	rules := core.ListOf(func(tx *store.Tx, s *core.Session) ([]core.ForwardDetails, error) {
		all, err := s.Forwards(tx)
		if o.Sort == "name" {
			slices.SortFunc(all, func(a, b core.ForwardDetails) int { return strings.Compare(a.Name, b.Name) })
		}
		return all, err
	})
	return listing[core.ForwardDetails]{
		start:    func() core.Listing[core.ForwardDetails] { return rules },
		counters: map[string]func(core.ForwardDetails) int64{"lag": func(f core.ForwardDetails) int64 { return f.Lag }},
		text:     func(f core.ForwardDetails) string { return searchable(f.Name, f.Source, f.URL) },
	}.answer(nil, o)
}

func forwardVerb() *Verb {
	v := newVerb("FORWARD source url", "push a queue or a stream to another broker, or pull from one, whenever the link is up", option.Fields[core.ForwardOptions]())
	v.parseStateless = func(args []string, f *proto.Frame) (statelessAction, error) {
		source, url, given := args[0], args[1], slices.Clone(f.Options)
		run := func(r *responder, tx *store.Tx) error { return r.done(r.session.AmendForward(tx, source, url, given)) }
		return run, option.Set(new(core.ForwardOptions), given...)
	}
	return v
}

func parsePut(args []string, f *proto.Frame) (action, error) {
	p := core.Publication{Message: &message.Message{Body: f.Body}, Put: &core.Put{Name: args[0]}}
	var origin store.Origin
	var rest []option.Pair
	var hasStream, hasOffset, hasTime, stated bool
	for _, pair := range f.Options {
		var err error
		switch pair.Name {
		case "key":
			p.Message.Key = pair.Text
		case "route":
			p.Put.Route, err = pair.Bool()
		case "transient-stated":
			stated, err = pair.Bool()
		case "origin":
			origin.Name = pair.Text
		case "origin-stream":
			origin.Stream, hasStream = pair.Text, true
		case "origin-offset":
			origin.Offset, err = strconv.ParseInt(pair.Text, 10, 63)
			hasOffset = true
		case "origin-skipped":
			var skipped uint64
			skipped, err = strconv.ParseUint(pair.Text, 10, 62)
			origin.Skipped = int64(skipped)
		case "origin-time":
			origin.Time, err = strconv.ParseInt(pair.Text, 10, 64)
			hasTime = true
		default:
			rest = append(rest, pair)
		}
		if err != nil {
			return nil, fault.Invalid("option %s cannot be %.64q", pair.Name, pair.Text)
		}
	}
	if hasStream && hasOffset && hasTime {
		p.Put.Origin = &origin
	} else if hasStream || hasOffset || hasTime || origin != (store.Origin{}) {
		return nil, fault.Invalid("an origin needs origin-stream, origin-offset and origin-time")
	}
	if err := publication.Apply(&p, rest); err != nil {
		return nil, err
	}
	if stated && p.Message.Transient {
		p.Message.Explicit |= message.Transient
	}
	if p.Message.Headers == nil && slices.ContainsFunc(rest, func(p option.Pair) bool { return p.Name == "headers" }) {
		p.Message.Headers = message.Table{}
	}
	return func(c *connection, tx *store.Tx) error { return c.publish(tx, p) }, nil
}
