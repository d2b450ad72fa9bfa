package auth

import (
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/coney/coney/internal/core/auth/password"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/message"
)

// These are the tags that have an effect. Other tags are only stored, for RabbitMQ's tools.
const (
	AdminTag      = "administrator"
	MonitoringTag = "monitoring"
	// PolicymakerTag lets a user set the policies of the vhosts that the user has access to.
	PolicymakerTag = "policymaker"
	// ImpersonatorTag lets a user publish with any user-id.
	ImpersonatorTag = "impersonator"
)

const (
	// Guest is the user who may log in only from this machine.
	Guest   = "guest"
	maxTags = 32
)

// Account is a user as the file stores it.
type Account struct {
	Name string
	// Hash is in the format of package password. A user without a hash logs in by token or certificate.
	Hash string
	Tags []string
	// Origin is the only origin that the user may write as. If it is empty, the user may write as any.
	Origin string
}

// Check says why no broker would accept the account, or returns nil.
func (a Account) Check() error {
	if err := codec.CheckName("user", a.Name); err != nil {
		return err
	}
	if strings.ContainsFunc(a.Name, unicode.IsControl) {
		return fault.Invalid("user name %q has a control character", a.Name)
	}
	if len(a.Tags) > maxTags {
		return fault.New(message.ErrTooLarge, "a user has at most %d tags", maxTags)
	}
	for _, tag := range a.Tags {
		if err := codec.CheckName("tag", tag); err != nil {
			return err
		}
		if strings.ContainsFunc(tag, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
			return fault.Invalid("tag %q has a space or a comma", tag)
		}
	}
	if a.Origin != "" {
		if err := codec.CheckName("origin", a.Origin); err != nil {
			return err
		}
	}
	_, err := password.Parse(a.Hash)
	return err
}

// Role is what a user may do beyond the user's permissions; broker.Role explains it.
type Role struct {
	Admin bool     `opt:"admin,always" help:"give all rights, in every vhost"`
	Tags  []string `opt:"tag" help:"a tag; monitoring may see the status, the metrics and all connections, and policymaker may set policies"`
}

// AllTags returns the role's tags, with [AdminTag] for an administrator.
func (r Role) AllTags() []string {
	if r.Admin {
		return append(slices.Clone(r.Tags), AdminTag)
	}
	return r.Tags
}

// UserInfo describes a user.
type UserInfo struct {
	Name string `opt:"name,always"`
	Role
	Password bool   `opt:"password,always"`
	Tokens   int    `opt:"tokens,always"`
	Origin   string `opt:"origin"`
}

// User is an account with its permissions and tokens. Change it only through [Users].
type User struct {
	Account
	ID int64
	// Password is the parsed Hash, or nil.
	Password *password.Hash
	grants   map[string]*Grant // by vhost
	tokens   map[string]*Token // by name
	topics   map[exchangeInVhost]*TopicGrant
}

// NewUnstoredUser returns a user that is in no file and has no id, with rights in one vhost. It shares nothing with a
// stored user of the same name. It needs no loop.
func NewUnstoredUser(name, vhost string, rights Rights) (*User, error) {
	account := Account{Name: name}
	if err := account.Check(); err != nil {
		return nil, err
	}
	g, err := rights.Compile(route.CompilePattern)
	if err != nil {
		return nil, err
	}
	return &User{Account: account, grants: map[string]*Grant{vhost: g}}, nil
}

// HasTag reports whether the user has a tag. A nil User has none.
func (u *User) HasTag(tag string) bool { return u != nil && slices.Contains(u.Tags, tag) }

// GrantIn returns the user's rights in a vhost. It returns nil if the user has no access there, or is nil.
func (u *User) GrantIn(vhost string) *Grant {
	if u == nil {
		return nil
	}
	return u.grants[vhost]
}

// Vhosts returns the sorted names of the vhosts in which the user has a permission.
func (u *User) Vhosts() []string { return slices.Sorted(maps.Keys(u.grants)) }

// Info describes the user.
func (u *User) Info() UserInfo {
	otherTags := slices.DeleteFunc(slices.Clone(u.Tags), func(tag string) bool { return tag == AdminTag })
	return UserInfo{u.Name, Role{u.HasTag(AdminTag), otherTags}, u.Password != nil, len(u.tokens), u.Origin}
}
