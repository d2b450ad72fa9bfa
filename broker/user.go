package broker

import (
	"context"
	"slices"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/store"
)

// Role is what a user may do beyond its permissions.
type Role struct {
	// Admin gives all rights, in every vhost.
	Admin bool
	// Tags are as in RabbitMQ. "monitoring" lets a user see the status, the metrics and all connections. "policymaker"
	// lets a user set policies. "impersonator" lets a user publish with any user-id.
	Tags []string
}

// UserInfo describes a user.
type UserInfo struct {
	Name string
	Role
	// Password is false if the user has no password, and logs in only by token or certificate.
	Password bool
	Tokens   int
	// Origin is the origin that the user is tied to, if any.
	Origin string
}

// Rights are regular expressions for the names of queues, streams, lists and exchanges. An expression can match
// anywhere in a name. ".*" matches every name, and "" matches none.
type Rights struct {
	// Configure is for declaring and deleting. Write is for publishing, and for a binding's destination. Read is for
	// consuming, and for a binding's source.
	Configure, Write, Read string
}

// Permission is a user's rights in a vhost.
type Permission struct {
	User, Vhost string
	Rights
}

// TopicRights are regular expressions for routing keys, as Rights are for names. They may have the variables {username},
// {vhost} and {client_id}. A variable matches its value as plain text, with a slash in the place of each dot.
type TopicRights struct {
	// Write is for publishing. Read is for binding and subscribing.
	Write, Read string
}

// TopicPermission limits the routing keys that a user may use on an exchange.
type TopicPermission struct {
	User, Vhost, Exchange string
	TopicRights
}

// TokenOptions are a new token's settings.
type TokenOptions struct {
	// Name identifies the token when it is listed or deleted. The default is a number.
	Name string
	// Expires is how long the token is valid. If it is zero, the token is valid until it is deleted.
	Expires time.Duration
	// EndsWithPassword revokes the token when the user's password is changed or removed.
	EndsWithPassword bool
}

// TokenInfo describes a token.
type TokenInfo struct {
	User, Name       string
	Created, Expires time.Time
	// Token is the secret. Only CreateToken returns it.
	Token string
	// EndsWithPassword is the option of that name.
	EndsWithPassword bool
}

func secretOf(password string) *core.Secret {
	if password == "" {
		return nil
	}
	return core.NewSecret(password)
}

// AddUser creates a user. A user with an empty password logs in only by token or certificate. Once the first user has
// been added, every client of a listener must log in. The app itself never logs in.
func (b *Broker) AddUser(ctx context.Context, name, password string, role Role) error {
	secret := secretOf(password)
	role.Tags = slices.Clone(role.Tags)
	return b.do(ctx, func(tx *store.Tx, s *core.Session) error { return s.AddUser(tx, name, secret, auth.Role(role)) })
}

// SetPassword changes a user's password, or removes it if password is empty. The user's connections stay open.
func (b *Broker) SetPassword(ctx context.Context, user, password string) error {
	secret := secretOf(password)
	return b.do(ctx, func(tx *store.Tx, s *core.Session) error { return s.SetPassword(tx, user, secret) })
}

// SetRole replaces a user's role. The change also applies to the user's open connections.
func (b *Broker) SetRole(ctx context.Context, user string, role Role) error {
	role.Tags = slices.Clone(role.Tags)
	return b.do(ctx, func(tx *store.Tx, s *core.Session) error { return s.SetRole(tx, user, auth.Role(role)) })
}

// TieUser lets a user write only as one origin, so that a device cannot pose as another. What the user publishes to a
// stream then carries that origin. An empty origin removes the tie.
func (b *Broker) TieUser(ctx context.Context, user, origin string) error {
	return b.do(ctx, func(tx *store.Tx, s *core.Session) error { return s.TieUser(tx, user, origin) })
}

// DeleteUser deletes a user with its permissions and tokens, and closes its connections.
func (b *Broker) DeleteUser(ctx context.Context, name string) error {
	return b.do(ctx, func(tx *store.Tx, s *core.Session) error { return s.DeleteUser(tx, name) })
}

// Users describes the users, sorted by name.
func (b *Broker) Users(ctx context.Context) ([]UserInfo, error) {
	all, err := collect(ctx, &b.Vhost, core.Users())
	return convert(all, func(u auth.UserInfo) UserInfo { return UserInfo{u.Name, Role(u.Role), u.Password, u.Tokens, u.Origin} }), err
}

// Grant replaces a user's rights in the vhost. The user's consumers are cancelled if the new rights do not allow them.
func (v *Vhost) Grant(ctx context.Context, user string, rights Rights) error {
	return v.do(ctx, func(tx *store.Tx, s *core.Session) error {
		return s.Grant(tx, auth.Permission{User: user, Vhost: v.name, Rights: auth.Rights(rights)})
	})
}

// Revoke takes away a user's access to the vhost, and closes the user's connections to that vhost.
func (v *Vhost) Revoke(ctx context.Context, user string) error {
	return v.do(ctx, func(tx *store.Tx, s *core.Session) error { return s.Revoke(tx, user, v.name) })
}

// Permissions lists every user's rights, sorted by user and vhost.
func (b *Broker) Permissions(ctx context.Context) ([]Permission, error) {
	all, err := collect(ctx, &b.Vhost, core.Permissions("", ""))
	return convert(all, func(p auth.Permission) Permission { return Permission{p.User, p.Vhost, Rights(p.Rights)} }), err
}

// SetTopicPermission limits the routing keys that a user may use on an exchange, even if the user is an administrator.
// The user still needs Rights on the exchange. The change also applies to the user's open connections.
func (v *Vhost) SetTopicPermission(ctx context.Context, user, exchange string, rights TopicRights) error {
	return v.do(ctx, func(tx *store.Tx, s *core.Session) error {
		return s.SetTopicPermission(tx, auth.TopicPermission{User: user, Vhost: v.name, Exchange: exchange, TopicRights: auth.TopicRights(rights)})
	})
}

// DeleteTopicPermission lets a user use every routing key of an exchange again.
func (v *Vhost) DeleteTopicPermission(ctx context.Context, user, exchange string) error {
	return v.do(ctx, func(tx *store.Tx, s *core.Session) error { return s.DeleteTopicPermission(tx, user, v.name, exchange) })
}

// TopicPermissions lists every user's topic permissions, sorted by user, vhost and exchange.
func (b *Broker) TopicPermissions(ctx context.Context) ([]TopicPermission, error) {
	all, err := collect(ctx, &b.Vhost, core.TopicPermissions("", "", ""))
	return convert(all, func(p auth.TopicPermission) TopicPermission {
		return TopicPermission{p.User, p.Vhost, p.Exchange, TopicRights(p.TopicRights)}
	}), err
}

// CreateToken creates a token, which a client can use instead of the user's password.
func (b *Broker) CreateToken(ctx context.Context, user string, options TokenOptions) (TokenInfo, error) {
	info, err := ask(ctx, &b.Vhost, func(tx *store.Tx, s *core.Session) (auth.TokenInfo, error) {
		return s.CreateToken(tx, user, auth.TokenOptions(options))
	})
	return TokenInfo(info), err
}

// DeleteToken revokes a token, and closes the connections that logged in with it.
func (b *Broker) DeleteToken(ctx context.Context, user, name string) error {
	return b.do(ctx, func(tx *store.Tx, s *core.Session) error { return s.DeleteToken(tx, user, name) })
}

// Tokens describes the tokens, sorted by user and name.
func (b *Broker) Tokens(ctx context.Context) ([]TokenInfo, error) {
	all, err := collect(ctx, &b.Vhost, core.Tokens())
	return convert(all, func(info auth.TokenInfo) TokenInfo { return TokenInfo(info) }), err
}
