package core

import (
	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// A topic permission limits the routing keys that a user may use on an exchange. It gives no right, so its checks come
// on top of those in access.go. It limits an administrator too, but never a privileged peer.

// topicGrant returns the topic permission that limits the session on an exchange, or nil.
func (s *Session) topicGrant(vhost, exchange string) *auth.TopicGrant {
	if s.userID == 0 || s.Privileged {
		return nil
	}
	return s.account().TopicGrant(vhost, exchange)
}

func (s *Session) mayTopicIn(vhost string, right auth.Right, exchange, key string) bool {
	g := s.topicGrant(vhost, exchange)
	return g == nil || g.Allows(right, key, s.ClientID)
}

// mayTopic reports whether the session's topic permissions let it write or read a routing key on an exchange in its
// vhost. It does not check the right on the exchange itself.
func (s *Session) mayTopic(right auth.Right, exchange, key string) bool {
	return s.mayTopicIn(s.vhostName, right, exchange, key)
}

// permitTopic is mayTopic, but returns the reason for a refusal.
func (s *Session) permitTopic(right auth.Right, exchange, key string) error {
	if s.mayTopic(right, exchange, key) {
		return nil
	}
	return s.topicRefusal(s.vhostName, right, exchange, key)
}

func (s *Session) topicRefusal(vhost string, right auth.Right, exchange, key string) error {
	return s.refusal("may not %s topic %.255q of exchange %.255q in vhost %q", right.Verb(), key, exchange, vhost)
}

// permitPublishedTopics checks a message's routing key, and the keys of its CC and BCC.
func (s *Session) permitPublishedTopics(m *message.Message, further []string) error {
	err := s.permitTopic(auth.MayWrite, m.Exchange, m.Key)
	for i := 0; err == nil && i < len(further); i++ {
		err = s.permitTopic(auth.MayWrite, m.Exchange, further[i])
	}
	return err
}

// permitBindingKey checks the key of a binding or a live subscription. An exchange that ignores keys gives a binding
// messages with any key, as # does.
func (s *Session) permitBindingKey(exchange, exchangeType, key string) error {
	if exchangeType == "fanout" || exchangeType == "headers" {
		key = "#"
	}
	return s.permitTopic(auth.MayRead, exchange, key)
}

// permitChannel checks the name of a pub/sub channel or pattern.
func (s *Session) permitChannel(right auth.Right, name string) error {
	if err := s.permitIn(DefaultVhost, right, topicExchange); err != nil || s.mayTopicIn(DefaultVhost, right, topicExchange, name) {
		return err
	}
	return s.topicRefusal(DefaultVhost, right, topicExchange, name)
}

// permitRouteInto checks a new route by which the broker will pass messages to an exchange: as dead letters, from an
// exchange whose alternate it is, or over a binding. key is the routing key that the route gives them. If it is nil,
// they keep whatever keys they have, so the user must be free to write every key.
func (s *Session) permitRouteInto(exchange string, key *string) error {
	if key != nil {
		return s.permitTopic(auth.MayWrite, exchange, *key)
	}
	if s.topicGrant(s.vhostName, exchange).LimitsWriting() {
		return s.refusal("may write to only some topics of exchange %.255q in vhost %q, and this would pass it messages with any routing key", exchange, s.vhostName)
	}
	return nil
}

// permitPolicyRoutes is permitRouteInto for a policy's dead-letter exchange and alternate.
func (s *Session) permitPolicyRoutes(o *PolicyOptions) error {
	if o.DeadLetterExchange != nil {
		if err := s.permitRouteInto(*o.DeadLetterExchange, o.DeadLetterKey); err != nil {
			return err
		}
	}
	return s.permitRouteInto(o.Alternate, nil)
}

// mayHear checks the key of a message for a live subscription, since a wildcard can pass the read pattern and still
// match keys that do not.
func (c *Consumer) mayHear(m *message.Message) bool {
	return len(c.subscription) == 0 || c.channel.session.mayTopic(auth.MayRead, c.subscription[0].source.name, m.Key)
}

// permitSubscription says why the consumer may not have its live subscription, or returns nil.
func (c *Consumer) permitSubscription() error {
	s, x := c.channel.session, c.subscription[0].source
	err := s.Permit(auth.MayRead, x.name)
	for i := 0; err == nil && i < len(c.subscription); i++ {
		err = s.permitBindingKey(x.name, x.options.Type, c.subscription[i].key.key)
	}
	return err
}

// SetTopicPermission replaces a user's topic permission on an exchange, which need not exist. It cancels the live
// subscriptions that the new permission does not allow.
func (s *Session) SetTopicPermission(tx *store.Tx, p auth.TopicPermission) error {
	return s.setTopicPermission(tx, p, nil)
}

func (s *Session) setTopicPermission(tx *store.Tx, p auth.TopicPermission, compiled patterns) error {
	u, err := s.findUserAsAdmin(p.User)
	if err != nil {
		return err
	}
	v := s.broker.vhosts[p.Vhost]
	if v == nil {
		return noVhost(p.Vhost)
	}
	g, err := p.Compile(compiled.or(s.broker.users.CompileKeyPattern))
	if err != nil {
		return err
	}
	old := u.TopicGrant(v.name, p.Exchange)
	if old == nil {
		if err := s.roomToDeclare(tx, len(p.Exchange)+len(p.Write)+len(p.Read)); err != nil {
			return err
		}
	}
	s.broker.users.SetTopicGrant(tx, u, v.id, g)
	if old == nil || old.Read != g.Read {
		s.reviewUser(tx, u, func(*Session) bool { return true })
	}
	return nil
}

// DeleteTopicPermission lets a user use every routing key of an exchange again.
func (s *Session) DeleteTopicPermission(tx *store.Tx, userName, vhost, exchange string) error {
	u, err := s.findUserAsAdmin(userName)
	if err != nil {
		return err
	}
	g := u.TopicGrant(vhost, exchange)
	if g == nil {
		return fault.New(message.ErrNotFound, "user %q has no topic permission on exchange %.255q in vhost %.255q", userName, exchange, vhost)
	}
	s.broker.users.DeleteTopicGrant(tx, u, s.broker.vhosts[vhost].id, g)
	return nil
}

// DeleteTopicPermissions deletes all of a user's topic permissions in a vhost.
func (s *Session) DeleteTopicPermissions(tx *store.Tx, userName, vhost string) error {
	u, err := s.findUserAsAdmin(userName)
	if err != nil {
		return err
	}
	v := s.broker.vhosts[vhost]
	if v == nil {
		return noVhost(vhost)
	}
	grants := u.TopicGrants(vhost)
	if len(grants) == 0 {
		return fault.New(message.ErrNotFound, "user %q has no topic permissions in vhost %q", userName, vhost)
	}
	for _, g := range grants {
		s.broker.users.DeleteTopicGrant(tx, u, v.id, g)
	}
	return nil
}
