package native

import (
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
)

// passwordOption has no help text, so that the command line offers no flag for a password.
type passwordOption struct {
	Password *core.Secret `opt:"password"`
}

type userOptions struct {
	passwordOption
	auth.Role
	Origin string `opt:"origin" help:"tie the user to this origin, so that it cannot write as another device"`
}

type newPassword struct {
	passwordOption
	None bool `opt:"no-password" help:"let the user log in only by token or certificate"`
}

// login keeps the state of the password check, since one AUTH runs again after the hash is computed off the loop.
type login struct{ secret *core.Secret }

// withoutLogin marks a verb that may be used before logging in.
func withoutLogin(v *Verb) *Verb {
	v.needsNoLogin = true
	return v
}

// withSecret marks a verb whose words may hold a password, so that no error quotes them.
func withSecret(v *Verb) *Verb {
	v.secret = true
	return v
}

func accessVerbs() []*Verb {
	return []*Verb{
		withoutLogin(withSecret(defineOnConnection("AUTH user password", "log in; a token is a password that needs no user", func(c *connection, tx *store.Tx, args []string, l *login) error {
			if l.secret == nil {
				l.secret = core.NewSecret(args[1])
			}
			return c.done(c.Session.Login(tx, args[0], l.secret))
		}))),
		define("WHOAMI", "describe the user of this connection", func(r *responder, _ *store.Tx, _ []string, _ *noOptions) error {
			who, err := r.session.WhoAmI()
			return show(r, who, err)
		}),
		listing[auth.UserInfo]{
			start: core.Users, text: func(u auth.UserInfo) string { return searchable(u.Name, u.Origin, searchable(u.AllTags()...)) },
		}.verb("USERS", "list the users"),
		withSecret(define("USER name", "create a user", func(r *responder, tx *store.Tx, args []string, o *userOptions) error {
			return r.done(r.session.AddTiedUser(tx, args[0], o.Password, o.Role, o.Origin))
		})),
		withSecret(define("PASSWORD name", "change a user's password", func(r *responder, tx *store.Tx, args []string, o *newPassword) error {
			if o.None == (o.Password != nil) {
				return fault.Invalid("PASSWORD takes either password= or no-password=true")
			}
			return r.done(r.session.SetPassword(tx, args[0], o.Password))
		})),
		define("ROLE name", "replace a user's tags, and whether it is an administrator", func(r *responder, tx *store.Tx, args []string, o *auth.Role) error {
			return r.done(r.session.SetRole(tx, args[0], *o))
		}),
		define("TIE user origin", "let a user write only as this origin", func(r *responder, tx *store.Tx, args []string, _ *noOptions) error {
			if args[1] == "" {
				return fault.Invalid("the origin is empty; UNTIE removes a tie")
			}
			return r.done(r.session.TieUser(tx, args[0], args[1]))
		}),
		define("UNTIE user", "let a user write as any origin again", func(r *responder, tx *store.Tx, args []string, _ *noOptions) error {
			return r.done(r.session.TieUser(tx, args[0], ""))
		}),
		define("DELETE-USER name", "delete a user, and close its connections", func(r *responder, tx *store.Tx, args []string, _ *noOptions) error {
			return r.done(r.session.DeleteUser(tx, args[0]))
		}),
		listing[auth.Permission]{
			start: func() core.Listing[auth.Permission] { return core.Permissions("", "") },
			text:  func(p auth.Permission) string { return searchable(p.User, p.Vhost) },
		}.verb("PERMISSIONS", "list what each user may do in each vhost"),
		define("GRANT user", "replace what a user may do in the vhost", func(r *responder, tx *store.Tx, args []string, o *auth.Rights) error {
			return r.done(r.session.Grant(tx, auth.Permission{User: args[0], Vhost: r.session.Vhost(), Rights: *o}))
		}),
		define("REVOKE user", "take away a user's access to the vhost", func(r *responder, tx *store.Tx, args []string, _ *noOptions) error {
			return r.done(r.session.Revoke(tx, args[0], r.session.Vhost()))
		}),
		listing[auth.TopicPermission]{
			start: func() core.Listing[auth.TopicPermission] { return core.TopicPermissions("", "", "") },
			text:  func(p auth.TopicPermission) string { return searchable(p.User, p.Vhost, p.Exchange) },
		}.verb("TOPIC-PERMISSIONS", "list the routing keys that users are limited to"),
		define("TOPIC-PERMISSION user exchange", "limit the routing keys that a user may use on an exchange", func(r *responder, tx *store.Tx, args []string, o *auth.TopicRights) error {
			return r.done(r.session.SetTopicPermission(tx, auth.TopicPermission{User: args[0], Vhost: r.session.Vhost(), Exchange: args[1], TopicRights: *o}))
		}),
		define("DELETE-TOPIC-PERMISSION user exchange", "let a user use every routing key of an exchange again", func(r *responder, tx *store.Tx, args []string, _ *noOptions) error {
			return r.done(r.session.DeleteTopicPermission(tx, args[0], r.session.Vhost(), args[1]))
		}),
		listing[auth.TokenInfo]{
			start: core.Tokens, text: func(t auth.TokenInfo) string { return searchable(t.User, t.Name) },
		}.verb("TOKENS", "list the tokens, without their secrets"),
		define("TOKEN user", "make a token that logs in as a user", func(r *responder, tx *store.Tx, args []string, o *auth.TokenOptions) error {
			info, err := r.session.CreateToken(tx, args[0], *o)
			return show(r, info, err)
		}),
		define("DELETE-TOKEN user name", "revoke a token, and close its connections", func(r *responder, tx *store.Tx, args []string, _ *noOptions) error {
			return r.done(r.session.DeleteToken(tx, args[0], args[1]))
		}),
	}
}
