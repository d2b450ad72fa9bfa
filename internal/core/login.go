package core

import (
	"context"
	"errors"
	"net/netip"
	"strings"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/core/auth/password"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// identity is who a peer has proved to be. It holds ids and no pointers to stored users, since a dropped batch reloads
// those.
type identity struct {
	userID int64
	token  *auth.TokenDigest
	guest  bool // the peer logged in as guest before there was any user

	// These are set by [Broker.Assign].
	assigned   bool
	unstored   *auth.User // holds the peer's rights, unless the peer acts as a stored user
	startVhost string
}

// Secret is a password or a token as a client gave it, with the state of the slow work of hashing or checking it.
// Printing a Secret never shows its text.
type Secret struct {
	text    string
	work    *NotYet
	against string // the hash that the text was checked against
	// These are the work's results.
	hash string
	err  error
}

// NewSecret returns a Secret for one operation.
func NewSecret(text string) *Secret { return &Secret{text: text} }

// UnmarshalText lets a Secret be an option.
func (c *Secret) UnmarshalText(text []byte) error {
	c.text = string(text)
	return nil
}

func (*Secret) String() string { return "(secret)" }

func (c *Secret) isBusy() bool { return c.work.Running() }

// start runs work on a goroutine that Close interrupts and waits for.
func (c *Secret) start(b *Broker, work func(context.Context) error) error {
	var err error
	if c.work, err = b.InBackground(func(closing context.Context) { c.err = work(closing) }); err != nil {
		_ = work(b.closing) // the context has ended, so this only releases what the work holds
		return err
	}
	return c.work
}

// Hash returns a new password's hash, or "" if secret is nil. The first call returns a [NotYet].
func (s *Session) Hash(secret *Secret) (string, error) {
	switch err := s.RequireLogin(); {
	case err != nil || secret == nil:
		return "", err
	case secret.text == "" || len(secret.text) > password.MaxBytes || strings.ContainsRune(secret.text, 0):
		return "", fault.Invalid("a password is 1 to %d bytes, without NUL", password.MaxBytes)
	case secret.isBusy():
		return "", secret.work
	case secret.work != nil:
		return secret.hash, secret.err
	}
	guard := s.broker.users.guard
	return "", secret.start(s.broker, func(ctx context.Context) (err error) {
		secret.hash, err = guard.Hash(ctx, secret.text)
		return err
	})
}

// identifyPeer lets a new session in. If its peer has proved to be a user, the session acts as that user.
func (s *Session) identifyPeer(tx *store.Tx) error {
	if s.assigned {
		return nil
	}
	all := &s.broker.users
	if !s.Local && !s.Privileged && !all.LoginRequired() {
		return fault.New(message.ErrDenied, "only clients on this machine are let in, until 'coney user add' has created a user")
	}
	if s.token != nil && !s.hasValidToken(tx) || s.guest && all.LoginRequired() {
		s.identity = identity{}
	} else if s.userID == 0 {
		s.identity = s.identityFromCertificate()
	}
	return nil
}

func (s *Session) hasValidToken(tx *store.Tx) bool {
	t := s.broker.users.TokenByDigest(*s.token)
	return t != nil && !t.HasExpired(tx)
}

func (s *Session) mayLogInAs(u *auth.User) bool { return u != nil && (s.Local || u.Name != auth.Guest) }

func (s *Session) identityFromCertificate() identity {
	if u := s.broker.users.ByName(s.Certificate); s.mayLogInAs(u) {
		return identity{userID: u.ID}
	}
	return identity{}
}

// LoginByCertificate succeeds if the peer's certificate names a user.
func (s *Session) LoginByCertificate(tx *store.Tx) error {
	who := s.identityFromCertificate()
	if who.userID == 0 {
		return s.refuseLogin(tx, "the client has no certificate that names a user")
	}
	s.setIdentity(tx, who)
	return nil
}

// refuseLogin logs and refuses a login that came without a password.
func (s *Session) refuseLogin(tx *store.Tx, cause string) error {
	tx.Log.Warn("refused a login", "protocol", s.Protocol, "peer", s.Address, "certificate", s.Certificate, "cause", cause)
	return fault.New(ErrLogin, "%s", cause)
}

// Login checks a user's password, or a token. A token needs no user name. A failure leaves the session as it was. Login
// may return a [NotYet].
func (s *Session) Login(tx *store.Tx, name string, secret *Secret) error {
	if s.assigned {
		return errAssigned
	}
	who, err := s.checkCredentials(tx, name, secret)
	if errors.Is(err, ErrLogin) {
		if s.broker.users.ByName(name) == nil {
			name = "" // it may be a password in the wrong field
		}
		tx.Log.Warn("refused a login", "protocol", s.Protocol, "peer", s.Address, "user", name)
	} else if err == nil {
		s.setIdentity(tx, who)
	}
	return err
}

// Logout undoes Login.
func (s *Session) Logout(tx *store.Tx) { s.setIdentity(tx, s.identityFromCertificate()) }

func (s *Session) setIdentity(tx *store.Tx, who identity) {
	s.identity = who
	s.review(tx)
	s.armDeadline(tx)
}

func (s *Session) checkCredentials(tx *store.Tx, name string, secret *Secret) (identity, error) {
	all := &s.broker.users
	switch {
	case !all.LoginRequired() && name == auth.Guest && secret.text == auth.Guest:
		return identity{guest: true}, nil
	case !all.LoginRequired():
		return identity{}, ErrLogin
	case len(name)+len(secret.text) > 2*password.MaxBytes:
		return identity{}, fault.New(message.ErrTooLarge, "a password is at most %d bytes", password.MaxBytes)
	}
	if t := all.TokenByText(tx, secret.text); t != nil && s.mayLogInAs(t.User) {
		return identity{userID: t.User.ID, token: new(t.Digest)}, nil
	}
	u := all.ByName(name)
	if !s.mayLogInAs(u) {
		u = &auth.User{} // an unknown user takes as long to refuse as a wrong password
	}
	err := s.checkPassword(name, u, secret)
	if errors.Is(err, password.ErrWrong) {
		err = ErrLogin
	}
	return identity{userID: u.ID}, err
}

func (s *Session) checkPassword(name string, u *auth.User, secret *Secret) error {
	if secret.isBusy() {
		return secret.work
	}
	if secret.work != nil && secret.against == u.Hash { // the password may have been changed during the check
		return secret.err
	}
	finish, err := s.broker.users.guard.Try(s.network(), strings.Clone(name), u.Password, secret.text)
	if finish == nil {
		return err
	}
	secret.against = u.Hash
	return secret.start(s.broker, finish)
}

// network returns the key under which the peer's failed logins are counted. For IPv6 that is a /64, since one machine
// may have all its addresses.
func (p *Peer) network() string {
	address, err := netip.ParseAddrPort(p.Address)
	if err != nil || p.Local {
		return "local"
	}
	if ip := address.Addr().Unmap(); ip.Is4() {
		return ip.String()
	}
	return netip.PrefixFrom(address.Addr().WithZone(""), 64).Masked().String()
}

// armDeadline schedules the end of a connection: when its token expires, or when a client from another machine reaches
// the login timeout.
func (s *Session) armDeadline(tx *store.Tx) {
	if s.client == nil || s.closed {
		return
	}
	due, cause := int64(0), "the token has expired"
	if s.token != nil {
		if t := s.broker.users.TokenByDigest(*s.token); t != nil {
			due = t.Expires
		}
	} else if !s.Local && s.RequireLogin() != nil {
		due, cause = tx.Now()+s.broker.config.Limits.LoginTimeout.Milliseconds(), "the client did not log in in time"
	}
	tx.Cancel(&s.deadline)
	if due != 0 {
		s.deadline.Do = func(tx *store.Tx) { s.End(tx, fault.New(message.ErrClosed, "%s", cause)) }
		tx.At(&s.deadline, due)
	}
}

// Authenticate is Login for a peer without a connection. It returns the peer to pass to Call.
func (b *Broker) Authenticate(ctx context.Context, peer Peer, name, text string) (Peer, error) {
	secret, proved := NewSecret(text), peer
	err := b.Call(ctx, peer, DefaultVhost, func(tx *store.Tx, s *Session) error {
		err := s.Login(tx, name, secret)
		proved = s.Peer
		return err
	})
	if err != nil {
		return peer, err
	}
	return proved, nil
}
