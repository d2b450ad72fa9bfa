package core

import (
	"cmp"
	"strings"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/message"
)

// These errors say that the broker does not know who the client is. Both wrap [message.ErrDenied].
var (
	ErrNotLoggedIn = fault.New(message.ErrDenied, "log in first: this broker has users")
	ErrLogin       = fault.New(message.ErrDenied, "wrong user, password or token")
)

// account returns the user that the session acts as, or nil.
func (s *Session) account() *auth.User {
	if s.unstored != nil {
		return s.unstored
	}
	return s.broker.users.ByID(s.userID)
}

// User returns the name of the session's user, or "".
func (s *Session) User() string {
	if u := s.account(); u != nil {
		return u.Name
	}
	if s.guest {
		return auth.Guest
	}
	return ""
}

// isTrusted reports whether the peer has all rights without logging in.
func (s *Session) isTrusted() bool { return s.Privileged || s.Local && !s.broker.users.LoginRequired() }

func (s *Session) hasTag(tag string) bool { return s.account().HasTag(tag) }

func (s *Session) isAdmin() bool { return s.isTrusted() || s.hasTag(auth.AdminTag) }

// RequireLogin refuses a client that must log in and has not.
func (s *Session) RequireLogin() error {
	if s.isTrusted() || s.account() != nil {
		return nil
	}
	return ErrNotLoggedIn
}

func (s *Session) refusal(format string, args ...any) error {
	if err := s.RequireLogin(); err != nil {
		return err
	}
	return fault.New(message.ErrDenied, "user %q "+format, append([]any{s.User()}, args...)...)
}

// RequireAdmin refuses everyone except an administrator.
func (s *Session) RequireAdmin() error {
	if s.isAdmin() {
		return nil
	}
	return s.refusal("is not an administrator")
}

// RequireMonitor refuses everyone except an administrator and a user with the monitoring tag.
func (s *Session) RequireMonitor() error {
	if s.isAdmin() || s.hasTag(auth.MonitoringTag) {
		return nil
	}
	return s.refusal("is not an administrator, and lacks the tag %s", auth.MonitoringTag)
}

// Oversees reports whether the session may see and close another session. A user may do that with the user's own
// sessions, and an administrator with all. Clients that the app has assigned to one user may be different people.
func (s *Session) Oversees(other *Session) bool {
	isSameUser := s.userID != 0 && s.userID == other.userID && !s.assigned
	return s == other || s.isAdmin() || isSameUser
}

// seesConsumersOf reports whether a listing may show another session's consumers, which tell its address and its user.
func (s *Session) seesConsumersOf(other *Session) bool {
	return !s.assigned || s.hasTag(auth.MonitoringTag) || s.Oversees(other)
}

// checkUserID refuses a message's user-id that is not the session's own.
func (s *Session) checkUserID(id string) error {
	switch user := s.User(); {
	case user == "" || s.hasTag(auth.ImpersonatorTag):
		return nil
	case id != user:
		return fault.Invalid("user-id is %q, but the user who logged in is %q", id, user)
	case s.unstored != nil && s.broker.users.ByName(id) != nil:
		return fault.Invalid("user-id %q is a user of the broker, and this client only has the same name", id)
	}
	return nil
}

func (s *Session) mayEnter(vhost string) bool {
	return s.isAdmin() || s.account().GrantIn(vhost) != nil
}

func (s *Session) permitVhost(vhost string) error {
	if s.mayEnter(vhost) {
		return nil
	}
	return s.refusal("has no access to vhost %.255q", vhost)
}

func (s *Session) mayIn(vhost string, right auth.Right, name string) bool {
	return s.isAdmin() || s.account().GrantIn(vhost).Allows(right, name)
}

// sees reports whether a listing or a description may show a name and its counters. That takes any right on the name, or
// the tag monitoring. Redis's commands go by the rights alone, so that KEYS lists only what a client can use.
func (s *Session) sees(vhost, name string) bool {
	return s.mayIn(vhost, auth.MaySee, name) || s.hasTag(auth.MonitoringTag)
}

// May reports whether the session has a right on a name in its vhost.
func (s *Session) May(right auth.Right, name string) bool { return s.mayIn(s.vhostName, right, name) }

// Permit is May, but returns the reason for a refusal. Call it before looking a name up, so that a refusal does not
// reveal what exists.
func (s *Session) Permit(right auth.Right, name string) error {
	return s.permitIn(s.vhostName, right, name)
}

func (s *Session) permitIn(vhost string, right auth.Right, name string) error {
	if s.mayIn(vhost, right, name) {
		return nil
	}
	if err := s.permitVhost(vhost); err != nil {
		return err
	}
	return s.refusal("may not %s %.255q in vhost %q", right.Verb(), name, vhost)
}

// permitKeys checks a publish through the default exchange. As in RabbitMQ, the right to write to that exchange covers
// every queue. Without that right, the user needs the right to write to each queue or stream that a key names.
func (s *Session) permitKeys(key string, further []string) error {
	if s.May(auth.MayWrite, auth.DefaultExchange) {
		return nil
	}
	for _, name := range append([]string{key}, further...) {
		if strings.HasPrefix(name, ReplyQueue) {
			name = auth.DefaultExchange
		}
		if err := s.Permit(auth.MayWrite, name); err != nil {
			return err
		}
	}
	return nil
}

// permitOutlet checks a new queue with a dead-letter exchange, or a new exchange with an alternate. The user needs the
// right to read from the new queue or exchange, and to write to the exchange that it passes messages to.
func (s *Session) permitOutlet(name, exchange string, key *string) error {
	switch err := s.Permit(auth.MayRead, name); {
	case err != nil:
		return err
	case exchange != "":
		return cmp.Or(s.Permit(auth.MayWrite, exchange), s.permitRouteInto(exchange, key))
	case key != nil:
		return s.permitKeys(*key, nil)
	}
	return s.Permit(auth.MayWrite, auth.DefaultExchange)
}

// privileged returns a session in the same vhost that has all rights, and no connection.
func (s *Session) privileged() *Session {
	return &Session{broker: s.broker, Peer: Peer{Protocol: s.Protocol, Address: s.Address, Local: true, Privileged: true}, vhostName: s.vhostName}
}
