package native

import (
	"slices"

	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/server/rabbit"
	"github.com/coney/coney/internal/store"
)

type importOptions struct {
	DryRun bool `opt:"dry-run" help:"check the definitions, say what would be skipped, and change nothing"`
}

func definitionVerbs() []*Verb {
	return []*Verb{
		define("DEFINITIONS", "give the vhosts, users, permissions, policies, exchanges, queues and bindings, as RabbitMQ's definitions.json", (*responder).definitions),
		{
			Name: "IMPORT-DEFINITIONS", HasBody: true, Help: "add what a definitions.json holds, all or nothing",
			Options: option.Fields[importOptions](), parse: parseDefinitions,
		},
	}
}

// export is the progress of one DEFINITIONS.
type export struct {
	Vhost string `opt:"vhost" help:"only what is in this vhost, without its name"`

	document rabbit.Export
	begun    bool
	quoted   []byte
}

// definitions stages its reply's body in pieces. The body is one line of UTF-8, so line framing needs no {N} before it.
func (r *responder) definitions(tx *store.Tx, _ []string, x *export) error {
	x.document.Vhost = x.Vhost
	piece, more, err := x.document.Next(tx, r.session)
	if err != nil {
		return err
	}
	e := r.parts.partEncoder(tx)
	opening, closing := " :", ""
	if e.JSON {
		opening, closing = `,"body":"`, `"`
		x.quoted = jsonx.AppendString(x.quoted[:0], piece)
		piece = x.quoted[1 : len(x.quoted)-1]
	}
	if !x.begun {
		x.begun = true
		e.OpenReply(r.ref, true)
		e.Raw(opening)
	}
	for part := range slices.Chunk(piece, 1<<10) {
		e = r.parts.partEncoder(tx)
		*e.Out = append(*e.Out, part...)
	}
	if more {
		return r.parts.continueReply()
	}
	e.Raw(closing)
	e.EndFrame()
	return r.parts.finishReply(tx)
}

// parseDefinitions parses the JSON on the connection's goroutine, so that the loop does not have to.
func parseDefinitions(_ []string, f *proto.Frame) (action, error) {
	var o struct {
		importOptions
		policyChange
	}
	if err := option.Set(&o, f.Options...); err != nil {
		return nil, err
	}
	in, malformed := rabbit.Parse(f.Body, "")
	return func(c *connection, tx *store.Tx) error {
		err := o.apply(c.Session, func() error {
			if err := c.Session.RequireAdmin(); err != nil {
				return err
			} else if malformed != nil {
				return malformed
			}
			return c.Session.Import(tx, &in.Definitions, o.DryRun)
		})
		if err != nil {
			return err
		}
		return show(&c.responder, in.Summary(), nil)
	}, nil
}
