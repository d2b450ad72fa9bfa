package core

import (
	"slices"
	"strings"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Right is what a user may do with a name. Several together ask for any one of them.
type Right uint8

// The rights are RabbitMQ's.
const (
	MayConfigure Right = 1 << iota
	MayWrite
	MayRead
	// MaySee is enough to learn that something exists, and how full it is.
	MaySee = MayConfigure | MayWrite | MayRead
)

var rightNames = map[Right]string{
	MayConfigure: "configure", MayWrite: "write to", MayRead: "read from", MaySee: "use", MayConfigure | MayWrite: "delete",
}

// defaultExchangeName is what permissions call the exchange whose name is empty.
const defaultExchangeName = "amq.default"

// These wrap [message.ErrDenied], and say that the broker does not know who is asking.
var (
	ErrStranger = fault.New(message.ErrDenied, "log in first: this broker has users")
	ErrLogin    = fault.New(message.ErrDenied, "wrong user, password or token")
)

// grant is a user's rights in one vhost.
type grant struct {
	Rights
	// patterns go in the order of the rights' bits. Nil matches nothing.
	patterns [3]*route.Pattern
}

func (g *grant) allows(right Right, name string) bool {
	for i, pattern := range g.patterns {
		if right&(1<<i) != 0 && pattern != nil && pattern.Matches(name) {
			return true
		}
	}
	return false
}

// account returns the user that the session has logged in as, or nil.
func (s *Session) account() *user { return s.broker.users.byID[s.userID] }

// User returns the name of the session's user, or "".
func (s *Session) User() string {
	if u := s.account(); u != nil {
		return u.Name
	}
	if s.guest {
		return guest
	}
	return ""
}

// isTrusted is true of a peer that has all rights without logging in.
func (s *Session) isTrusted() bool { return s.Privileged || s.Local && !s.broker.users.loginRequired }

func (s *Session) hasTag(tag string) bool {
	u := s.account()
	return u != nil && slices.Contains(u.Tags, tag)
}

func (s *Session) isAdmin() bool { return s.isTrusted() || s.hasTag(AdminTag) }

// RequireLogin refuses a stranger.
func (s *Session) RequireLogin() error {
	if s.isTrusted() || s.account() != nil {
		return nil
	}
	return ErrStranger
}

func (s *Session) refusal(format string, args ...any) error {
	if err := s.RequireLogin(); err != nil {
		return err
	}
	return fault.New(message.ErrDenied, "user %q "+format, append([]any{s.User()}, args...)...)
}

// RequireAdmin refuses all but an administrator.
func (s *Session) RequireAdmin() error {
	if s.isAdmin() {
		return nil
	}
	return s.refusal("is not an administrator")
}

// RequireMonitor refuses all but an administrator and a user who may watch the whole broker.
func (s *Session) RequireMonitor() error {
	if s.isAdmin() || s.hasTag(MonitoringTag) {
		return nil
	}
	return s.refusal("is not an administrator, and lacks the tag %s", MonitoringTag)
}

// Oversees reports whether the session may see and end another: its own user's, or as an administrator.
func (s *Session) Oversees(other *Session) bool {
	return s == other || s.isAdmin() || s.userID != 0 && s.userID == other.userID
}

func (s *Session) grantIn(vhost string) *grant {
	if u := s.account(); u != nil {
		return u.grants[vhost]
	}
	return nil
}

func (s *Session) mayEnter(vhost string) bool { return s.isAdmin() || s.grantIn(vhost) != nil }

func (s *Session) permitVhost(vhost string) error {
	if s.mayEnter(vhost) {
		return nil
	}
	return s.refusal("has no access to vhost %.255q", vhost)
}

func (s *Session) mayIn(vhost string, right Right, name string) bool {
	if s.isAdmin() {
		return true
	}
	g := s.grantIn(vhost)
	return g != nil && g.allows(right, name)
}

// May reports whether the session has a right on a name in its vhost.
func (s *Session) May(right Right, name string) bool { return s.mayIn(s.vhostName, right, name) }

// Permit is May with the reason for a refusal. It comes before any look at what exists.
func (s *Session) Permit(right Right, name string) error { return s.permitIn(s.vhostName, right, name) }

func (s *Session) permitIn(vhost string, right Right, name string) error {
	if s.mayIn(vhost, right, name) {
		return nil
	}
	if err := s.permitVhost(vhost); err != nil {
		return err
	}
	return s.refusal("may not %s %.255q in vhost %q", rightNames[right], name, vhost)
}

// permitKeys checks a publish through the default exchange. The right on that exchange reaches every
// queue, as in RabbitMQ, and the right on a queue or a stream reaches that one.
func (s *Session) permitKeys(key string, further []string) error {
	if s.May(MayWrite, defaultExchangeName) {
		return nil
	}
	for _, name := range append([]string{key}, further...) {
		if strings.HasPrefix(name, ReplyQueue) {
			name = defaultExchangeName
		}
		if err := s.Permit(MayWrite, name); err != nil {
			return err
		}
	}
	return nil
}

// permitOutlet checks something new that passes messages on, to a dead-letter or an alternate exchange.
func (s *Session) permitOutlet(name, exchange string, key *string) error {
	switch err := s.Permit(MayRead, name); {
	case err != nil:
		return err
	case exchange != "":
		return s.Permit(MayWrite, exchange)
	case key != nil:
		return s.permitKeys(*key, nil)
	}
	return s.Permit(MayWrite, defaultExchangeName)
}

// review takes from a session what its user may no longer have.
func (s *Session) review(tx *store.Tx) {
	if s.closed {
		return
	}
	if err := s.permitIn(DefaultVhost, MayRead, pubSubExchange); err != nil && s.topics > 0 {
		s.End(tx, err)
		return
	}
	for _, ch := range slices.Clone(s.channels) {
		for _, c := range slices.Clone(ch.consumers) {
			if err := c.permitted(); err != nil {
				c.end(tx, err)
			}
		}
	}
	if s.waiter != nil {
		tx.AfterCommand(&store.Task{Do: func(tx *store.Tx) {
			if s.waiter != nil {
				s.waiter.Retry(tx)
			}
		}})
	}
}

func (c *Consumer) permitted() error {
	switch s := c.channel.session; {
	case c.from != nil:
		return s.Permit(MayRead, c.from.name)
	case len(c.subscription) > 0:
		return s.Permit(MayRead, c.subscription[0].source.name)
	default:
		return s.permitVhost(s.vhostName)
	}
}

// dismiss ends the sessions that are chosen. The one that asks is spared, so that it gets its answer,
// and keeps only what it may still have.
func (s *Session) dismiss(tx *store.Tx, cause string, chosen func(*Session) bool) {
	all, dismissal := &s.broker.users, fault.New(message.ErrClosed, "%s", cause)
	tx.Charge(len(s.broker.sessions)/8, 0)
	for _, other := range s.broker.sessionsInOrder() {
		switch {
		case other.Privileged || !chosen(other):
		case other == s || other == all.asking:
			other.review(tx)
		default:
			all.reviews.add(other, dismissal)
		}
	}
	all.reviews.run(tx)
}

// reviewUser brings a change of a user's rights to its open connections. During AsOwner, which may change
// many users, that is done once at the end.
func (s *Session) reviewUser(tx *store.Tx, u *user, mayStay func(*Session) bool) {
	all := &s.broker.users
	if all.changed == nil {
		all.changed = map[int64][]func(*Session) bool{}
	}
	all.changed[u.id] = append(all.changed[u.id], mayStay)
	if all.asking == nil {
		s.reviewChanged(tx)
	}
}

func (s *Session) reviewChanged(tx *store.Tx) {
	changed := s.broker.users.changed
	if changed == nil {
		return
	}
	s.broker.users.changed = nil
	s.dismiss(tx, "the user's access to this vhost was taken away", func(other *Session) bool {
		tests := changed[other.userID]
		if tests != nil {
			s.broker.users.reviews.add(other, nil)
		}
		return slices.ContainsFunc(tests, func(mayStay func(*Session) bool) bool { return !mayStay(other) })
	})
}

// WithAllRights runs work with all rights, for an administrator's change that may take its own away midway.
func (s *Session) WithAllRights(tx *store.Tx, work func(owner *Session) error) error {
	if err := s.RequireAdmin(); err != nil {
		return err
	}
	s.broker.users.asking = s
	defer func() { s.broker.users.asking = nil }()
	defer s.review(tx)
	defer s.reviewChanged(tx)
	return work(s.privileged())
}

// privileged returns a session in the same vhost that has all rights, and no connection.
func (s *Session) privileged() *Session {
	return &Session{broker: s.broker, Peer: Peer{Protocol: s.Protocol, Address: s.Address, Local: true, Privileged: true}, vhostName: s.vhostName}
}
