package resp

import (
	"maps"
	"slices"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// topicPrefixes are the prefixes of the words subscribe, unsubscribe and message for each kind of topic.
var topicPrefixes = [core.TopicKinds]string{core.PatternTopic: "p", core.ShardTopic: "s"}

// waitingPushBytes bounds the pushes that wait behind a reply.
const waitingPushBytes = 32 << 20

func (c *connection) subscribed() bool {
	return len(c.topics[core.ChannelTopic])+len(c.topics[core.PatternTopic])+len(c.topics[core.ShardTopic]) > 0
}

// Hear implements [core.Listener].
func (c *connection) Hear(tx *store.Tx, topic core.Topic, m *message.Message) {
	c.JoinBatch(tx)
	w := c.writer
	if c.current != nil { // a push must not land inside a reply
		w.out = &c.waitingPushes
	}
	direct := w.out == &c.Staged
	if c.overrun == nil && (c.Overrun() || !direct && len(*w.out) > waitingPushBytes) {
		c.overrun = &store.Task{Do: func(tx *store.Tx) {
			tx.Log.Warn("disconnected a subscriber that fell too far behind", "peer", c.Session.Address)
			c.Session.End(tx, fault.New(message.ErrLimit, "the subscriber fell too far behind"))
		}}
		tx.AfterCommand(c.overrun)
	}
	if c.overrun != nil {
		return
	}
	if topic.Kind == core.PatternTopic {
		w.push(4)
		w.bulk("pmessage")
		w.bulk(topic.Name)
	} else {
		w.push(3)
		w.bulk(topicPrefixes[topic.Kind] + "message")
	}
	w.bulk(m.Key)
	if !direct {
		w.bulk(textOf(m.Body))
		return
	}
	c.Staged = appendHeader(c.Staged, '$', int64(len(m.Body)))
	c.AppendBody(m.Body)
	w.raw("\r\n")
}

// confirm tells the client of a change to its subscriptions. name is nil if there was no subscription to end.
func (c *connection) confirm(kind core.TopicKind, verb string, name *string) {
	c.push(3)
	c.bulk(topicPrefixes[kind] + verb)
	if name == nil {
		c.null()
	} else {
		c.bulk(*name)
	}
	if kind == core.ShardTopic {
		c.count(len(c.topics[kind]))
	} else {
		c.count(len(c.topics[core.ChannelTopic]) + len(c.topics[core.PatternTopic]))
	}
}

func subscribe(kind core.TopicKind) handler {
	return func(c *connection, names []string) error {
		if len(c.topics[kind])+len(names) > maxWatched {
			return errorf("ERR a connection can have at most %d subscriptions of a kind", maxWatched)
		}
		for _, name := range names {
			if err := c.Session.CheckTopic(core.Topic{Kind: kind, Name: name}); err != nil {
				return err
			}
		}
		if c.topics[kind] == nil {
			c.topics[kind] = map[string]struct{}{}
		}
		return c.inSteps(each(names, func(name string) {
			if c.released {
				return
			}
			name = strings.Clone(name)
			c.topics[kind][name] = struct{}{}
			c.Session.Listen(c, core.Topic{Kind: kind, Name: name})
			c.confirm(kind, "subscribe", &name)
		}))
	}
}

func unsubscribe(kind core.TopicKind) handler {
	return func(c *connection, names []string) error {
		if len(names) == 0 {
			names = slices.Sorted(maps.Keys(c.topics[kind]))
			if len(names) == 0 {
				c.confirm(kind, "unsubscribe", nil)
			}
		}
		return c.inSteps(each(names, func(name string) {
			delete(c.topics[kind], name)
			c.Session.StopListening(c, core.Topic{Kind: kind, Name: name})
			c.confirm(kind, "unsubscribe", &name)
		}))
	}
}

func publish(kind core.TopicKind) handler {
	return func(c *connection, args []string) error {
		receivers, err := c.Session.Broadcast(c.tx, core.Topic{Kind: kind, Name: args[0]}, bytesOf(args[1]))
		if err == nil {
			c.count(receivers)
		}
		return err
	}
}

func listChannels(kind core.TopicKind) handler {
	return func(c *connection, args []string) error {
		if len(args) > 1 {
			return c.errSubcommand()
		}
		pattern := "*"
		if len(args) == 1 {
			pattern = args[0]
		}
		if err := core.CheckPattern(pattern); err != nil {
			return err
		}
		names := c.Session.Topics(kind)
		if len(names) <= maxWatched { // Redis promises no order, and sorting more would take too long
			slices.Sort(names)
		}
		start, n := c.mark(), 0
		return c.forEach(len(names), func(i int) {
			if route.Glob(pattern, names[i]) {
				c.bulk(names[i])
				n++
			}
		}, func() { start.header('*', n) })
	}
}

func countSubscribers(kind core.TopicKind) handler {
	return func(c *connection, names []string) error {
		c.array(2 * len(names))
		for _, name := range names {
			c.namedInt(name, int64(c.Session.Listeners(core.Topic{Kind: kind, Name: name})))
		}
		return nil
	}
}

func (c *connection) countPatterns([]string) error {
	c.count(c.Session.CountTopics(core.PatternTopic))
	return nil
}
