package native

import (
	"slices"

	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/server/publication"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// defineWithHeaders is define for a verb with the options headers and header-types. It reads them as PUBLISH does, and
// passes the result to run.
func defineWithHeaders[O any](usage, help string, run func(r *responder, tx *store.Tx, args []string, options *O, headers message.Table) error) *Verb {
	v := newVerb(usage, help, option.Fields[O]())
	v.parseStateless = func(args []string, f *proto.Frame) (statelessAction, error) {
		options, args := new(O), slices.Clone(args)
		if err := option.Set(options, f.Options...); err != nil {
			return nil, err
		}
		headers, err := publication.Headers(f.Options)
		return func(r *responder, tx *store.Tx) error { return run(r, tx, args, options, headers) }, err
	}
	return v
}
