package rabbit

import (
	"cmp"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/core/auth/password"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/jsonx"
)

// Tags are the tags of a user or a vhost.
type Tags []string

// UnmarshalJSON accepts a list, or one string with commas.
func (t *Tags) UnmarshalJSON(text []byte) error {
	var ok bool
	if *t, ok = readTags(jsonx.Raw(text)); !ok {
		return fault.Invalid("tags must be a list of texts")
	}
	return nil
}

// readTags splits only a string, and only at commas, as RabbitMQ does. So "monitoring administrator" is one tag, which
// gives no right.
func readTags(raw jsonx.Raw) (_ Tags, ok bool) {
	var given []string
	if raw.IsString() {
		given = strings.Split(raw.Text(), ",")
	} else if !raw.IsArray() && raw != "null" {
		return nil, false
	}
	for element := range raw.Elements() {
		given = append(given, element.Text())
	}
	tags := Tags{}
	for _, tag := range given {
		if tag = strings.Trim(tag, " "); tag != "" {
			tags = append(tags, tag)
		}
	}
	return tags, true
}

// User is a user in RabbitMQ's JSON, with a plain or a hashed password.
type User struct {
	Name         string  `json:"name"`
	Password     string  `json:"password,omitempty"`
	PasswordHash *string `json:"password_hash"`
	Algorithm    string  `json:"hashing_algorithm"`
	Tags         Tags    `json:"tags"`
	// Origin is coney's own. It is nil if the user is tied to no origin, or if a request leaves the tie as it is.
	Origin *string `json:"origin,omitempty"`
}

var errTwoPasswords = fault.Invalid("it has both password and password_hash")

// Definition returns the user in coney's terms.
func (u User) Definition() (d core.UserDefinition, err error) {
	d.Name, d.Origin = u.Name, *cmp.Or(u.Origin, new(""))
	// A request may also separate tags by spaces. An import may not, since that would give rights which RabbitMQ does not.
	d.Tags = strings.FieldsFunc(strings.Join(u.Tags, ","), func(r rune) bool { return r == ',' || r == ' ' })
	switch hashed := u.PasswordHash != nil && *u.PasswordHash != ""; {
	case hashed && u.Password != "":
		err = errTwoPasswords
	case hashed:
		d.Hash, err = password.FromRabbitMQ(u.Algorithm, *u.PasswordHash)
	case u.Password != "":
		d.Password = core.NewSecret(u.Password)
	}
	if err != nil {
		return d, fault.Invalid("user %.255q: %v", u.Name, err)
	}
	return d, nil
}

// UserOf is the reverse of Definition.
func UserOf(a auth.Account) User {
	algorithm, hash := password.ToRabbitMQ(a.Hash)
	return User{Name: a.Name, PasswordHash: &hash, Algorithm: algorithm, Tags: append(Tags{}, a.Tags...), Origin: optional(a.Origin, a.Origin != "")}
}

// Permission is a user's rights in a vhost.
type Permission struct {
	User      string `json:"user"`
	Vhost     string `json:"vhost"`
	Configure string `json:"configure"`
	Write     string `json:"write"`
	Read      string `json:"read"`
}

// Definition returns the permission in coney's terms.
func (p Permission) Definition() auth.Permission {
	return auth.Permission{User: p.User, Vhost: p.Vhost, Rights: auth.Rights{Configure: p.Configure, Write: p.Write, Read: p.Read}}
}

// PermissionOf is the reverse of Definition.
func PermissionOf(p auth.Permission) Permission {
	return Permission{p.User, p.Vhost, p.Configure, p.Write, p.Read}
}

// TopicPermission limits the routing keys that a user may use on an exchange.
type TopicPermission struct {
	User     string `json:"user"`
	Vhost    string `json:"vhost"`
	Exchange string `json:"exchange"`
	Write    string `json:"write"`
	Read     string `json:"read"`
}

// Definition returns the topic permission in coney's terms.
func (p TopicPermission) Definition() auth.TopicPermission {
	return auth.TopicPermission{User: p.User, Vhost: p.Vhost, Exchange: p.Exchange, TopicRights: auth.TopicRights{Write: p.Write, Read: p.Read}}
}

// TopicPermissionOf is the reverse of Definition.
func TopicPermissionOf(p auth.TopicPermission) TopicPermission {
	return TopicPermission{p.User, p.Vhost, p.Exchange, p.Write, p.Read}
}
