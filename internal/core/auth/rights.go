package auth

import (
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/route"
)

// Right is what a user may do with a name. Several rights joined with | ask for any one of them.
type Right uint8

// The rights are RabbitMQ's.
const (
	MayConfigure Right = 1 << iota
	MayWrite
	MayRead
	// MaySee is enough to learn that something exists, and how many messages it has.
	MaySee = MayConfigure | MayWrite | MayRead
)

var verbs = map[Right]string{
	MayConfigure: "configure", MayWrite: "write to", MayRead: "read from", MaySee: "use", MayConfigure | MayWrite: "delete",
}

// Verb completes the sentence "the user may not …".
func (r Right) Verb() string { return verbs[r] }

// Rights are patterns of names; broker.Rights explains them.
type Rights struct {
	Configure string `opt:"configure,always" help:"regular expression for the names that the user may declare and delete"`
	Write     string `opt:"write,always" help:"regular expression for the names that the user may publish to"`
	Read      string `opt:"read,always" help:"regular expression for the names that the user may consume from"`
}

// Permission is a user's rights in a vhost.
type Permission struct {
	User  string `opt:"user,always"`
	Vhost string `opt:"vhost,always"`
	Rights
}

// Grant is Rights with the patterns compiled.
type Grant struct {
	Rights
	// patterns are in the order of the rights' bits. A nil pattern matches nothing.
	patterns [3]*route.Pattern
}

// Check says which pattern cannot be used, or returns nil.
func (r Rights) Check() error {
	_, err := r.Compile(route.CompilePattern)
	return err
}

// Compile turns the rights into a Grant. compile is [route.CompilePattern], or a cache in front of it.
func (r Rights) Compile(compile func(string) (*route.Pattern, error)) (*Grant, error) {
	g := &Grant{Rights: r}
	for i, right := range []struct{ name, pattern string }{{"configure", r.Configure}, {"write", r.Write}, {"read", r.Read}} {
		if right.pattern == "" {
			continue
		}
		pattern, err := compile(right.pattern)
		if err != nil {
			return nil, fault.Invalid("the %s %v (.* matches every name)", right.name, err)
		}
		g.patterns[i] = pattern
	}
	return g, nil
}

// Allows reports whether the grant gives a right on a name. A nil Grant gives none.
func (g *Grant) Allows(right Right, name string) bool {
	if g == nil {
		return false
	}
	for i, pattern := range g.patterns {
		if right&(1<<i) != 0 && pattern != nil && pattern.Matches(name) {
			return true
		}
	}
	return false
}
