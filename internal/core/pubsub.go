package core

import (
	"cmp"
	"maps"
	"slices"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Redis's pub/sub is the exchange amq.topic of the default vhost, with the channel as routing key. Its listeners match
// literally or by glob, never by topic pattern, so they are kept outside the exchange's routing table.

const (
	// maxPatternBytes keeps matching cheap. Its cost grows with a pattern's length times a channel's length.
	maxPatternBytes = 1024
)

// TopicKind says whether a listener names a channel, a pattern or a shard channel.
type TopicKind uint8

// The kinds of topic. Shard channels are a namespace of their own, which no exchange sees.
const (
	ChannelTopic TopicKind = iota
	PatternTopic
	ShardTopic
	TopicKinds
)

// Topic is a channel, a pattern or a shard channel.
type Topic struct {
	Kind TopicKind
	Name string
}

// Listener hears what is published. Hear runs on the loop, and must not call back into a session.
type Listener interface {
	Hear(tx *store.Tx, topic Topic, m *message.Message)
}

// pubSub holds the listeners. It wraps the routing table of amq.topic. When any listener matches a routing key, Match
// adds one extra binding to the result, through which pubSub gets the message and passes it to the listeners.
type pubSub struct {
	route.Table[*binding]
	listeners [TopicKinds]map[string]map[Listener]*Session
	patterns  globIndex
	binding   binding
	heard     int // how many deliveries the latest Broadcast made
}

// attach wraps the routing table of amq.topic, which has just been loaded.
func (p *pubSub) attach(b *Broker) {
	if x := b.vhosts[DefaultVhost].exchanges[topicExchange]; x != nil {
		ch := &Channel{session: &b.app, receiver: p}
		p.binding = binding{source: x, subscriber: ch.newConsumer("", nil, ConsumeOptions{})}
		p.Table, x.table = x.table, p
	}
}

func (p *pubSub) Match(into []*binding, key string, headers message.Table) []*binding {
	into = p.Table.Match(into, key, headers)
	if p.listeners[ChannelTopic][key] != nil {
		return append(into, &p.binding)
	}
	for range p.patterns.matching(key) {
		return append(into, &p.binding)
	}
	return into
}

func (p *pubSub) Congested() bool                       { return false }
func (p *pubSub) Overrun() bool                         { return false }
func (p *pubSub) Cancelled(*store.Tx, *Consumer, error) {}
func (p *pubSub) Deliver(tx *store.Tx, d *Delivery)     { p.tellAll(tx, d.Message) }

func (p *pubSub) tellAll(tx *store.Tx, m *message.Message) {
	p.tell(tx, Topic{ChannelTopic, m.Key}, m)
	for pattern := range p.patterns.matching(m.Key) {
		p.tell(tx, Topic{PatternTopic, pattern}, m)
	}
}

func (p *pubSub) tell(tx *store.Tx, topic Topic, m *message.Message) {
	for l, s := range p.listeners[topic.Kind][topic.Name] {
		if s.listeningRevoked() || !s.mayTopicIn(DefaultVhost, auth.MayRead, topicExchange, m.Key) {
			continue
		}
		l.Hear(tx, topic, m)
		tx.Charge(1, len(m.Body))
		p.heard++
	}
}

// CheckPattern refuses a glob pattern that is too long.
func CheckPattern(pattern string) error {
	if len(pattern) > maxPatternBytes {
		return fault.New(message.ErrTooLarge, "pattern %.32q… is longer than %d bytes", pattern, maxPatternBytes)
	}
	return nil
}

// CheckTopic says why the session may not listen to a topic, or returns nil.
func (s *Session) CheckTopic(topic Topic) error {
	return cmp.Or(s.permitChannel(auth.MayRead, topic.Name), topic.check())
}

func (topic Topic) check() error {
	if topic.Kind == PatternTopic {
		return CheckPattern(topic.Name)
	}
	return CheckKeyName("channel", topic.Name)
}

// Listen makes l hear a topic that has passed CheckTopic.
func (s *Session) Listen(l Listener, topic Topic) {
	named := &s.broker.pubSub.listeners[topic.Kind]
	if *named == nil {
		*named = map[string]map[Listener]*Session{}
	}
	if (*named)[topic.Name] == nil {
		(*named)[topic.Name] = map[Listener]*Session{}
		if topic.Kind == PatternTopic {
			s.broker.pubSub.patterns.add(topic.Name)
		}
	}
	if _, listening := (*named)[topic.Name][l]; !listening {
		(*named)[topic.Name][l] = s
		s.topics++
	}
}

// StopListening undoes Listen.
func (s *Session) StopListening(l Listener, topic Topic) {
	named := s.broker.pubSub.listeners[topic.Kind]
	if _, listening := named[topic.Name][l]; !listening {
		return
	}
	s.topics--
	delete(named[topic.Name], l)
	if len(named[topic.Name]) == 0 {
		delete(named, topic.Name)
		if topic.Kind == PatternTopic {
			s.broker.pubSub.patterns.remove(topic.Name)
		}
	}
}

// Topics returns the names of one kind that have listeners, in no particular order.
func (s *Session) Topics(kind TopicKind) []string {
	named := s.listeners(kind)
	return slices.AppendSeq(make([]string, 0, len(named)), maps.Keys(named))
}

// CountTopics returns how many names Topics would.
func (s *Session) CountTopics(kind TopicKind) int { return len(s.listeners(kind)) }

// Listeners returns how many listen to a topic.
func (s *Session) Listeners(topic Topic) int {
	return len(s.listeners(topic.Kind)[topic.Name])
}

func (s *Session) listeners(kind TopicKind) map[string]map[Listener]*Session {
	if !s.mayIn(DefaultVhost, auth.MaySee, topicExchange) {
		return nil
	}
	return s.broker.pubSub.listeners[kind]
}

// Broadcast publishes a body to a channel or a shard channel, and returns the number of deliveries to listeners.
func (s *Session) Broadcast(tx *store.Tx, topic Topic, body []byte) (heard int, err error) {
	if err := cmp.Or(s.permitChannel(auth.MayWrite, topic.Name), topic.check()); err != nil {
		return 0, err
	}
	p, m := &s.broker.pubSub, &message.Message{Exchange: topicExchange, Key: topic.Name, Body: body}
	p.heard = 0
	switch {
	case topic.Kind == ShardTopic:
		p.tell(tx, topic, m)
	case len(m.Key) > route.MaxTopicBytes: // too long for a routing key
		p.tellAll(tx, m)
	default:
		own := s.vhostName
		s.vhostName = DefaultVhost
		_, err = s.Publish(tx, Publication{Message: m})
		s.vhostName = own
	}
	return p.heard, err
}
