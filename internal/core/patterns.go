package core

import (
	"context"

	"github.com/coney/coney/internal/route"
)

// patterns caches compiled regular expressions by their text. It may be nil.
type patterns map[string]*route.Pattern

func (p patterns) compile(text string) (*route.Pattern, error) {
	return p.or(route.CompilePattern)(text)
}

// or returns a function that takes a pattern from p if it is there, and otherwise calls compile.
func (p patterns) or(compile func(string) (*route.Pattern, error)) func(string) (*route.Pattern, error) {
	return func(text string) (*route.Pattern, error) {
		if compiled := p[text]; compiled != nil {
			return compiled, nil
		}
		return compile(text)
	}
}

// fewPatterns is the most permissions and policies whose patterns an import compiles on the loop.
const fewPatterns = 64

// compileAhead compiles the patterns of a large import off the loop, since that is most of its work. It returns
// a [NotYet] until that is done.
func (all *Definitions) compileAhead(b *Broker) error {
	if len(all.Permissions)+len(all.TopicPermissions)+len(all.Policies) <= fewPatterns {
		return nil
	}
	if all.compiling == nil {
		var err error
		if all.compiling, err = b.InBackground(func(context.Context) { all.compilePatterns() }); err != nil {
			return err
		}
	}
	if all.compiling.Running() {
		return all.compiling
	}
	return nil
}

// compilePatterns ignores a bad pattern, since checkImport reports it.
func (all *Definitions) compilePatterns() {
	compiled, forKeys := patterns{}, patterns{}
	for _, p := range all.Permissions {
		for _, text := range []string{p.Configure, p.Write, p.Read} {
			compiled[text], _ = compiled.compile(text)
		}
	}
	for _, p := range all.Policies {
		compiled[p.Pattern], _ = compiled.compile(p.Pattern)
	}
	for _, p := range all.TopicPermissions {
		for _, text := range []string{p.Write, p.Read} {
			forKeys[text], _ = forKeys.or(route.CompileKeyPattern)(text)
		}
	}
	all.compiled, all.compiledForKeys = compiled, forKeys
}
