package native

import (
	"encoding/json"

	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/rabbit"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

type importOptions struct {
	DryRun bool `opt:"dry-run" help:"check them, say what would be skipped, and change nothing"`
}

func definitionVerbs() []*Verb {
	return []*Verb{
		define("DEFINITIONS", "give the vhosts, users, permissions, policies, exchanges, queues and bindings, as RabbitMQ's definitions.json", (*conn).definitions),
		{
			Name: "IMPORT-DEFINITIONS", HasBody: true, Help: "add what a definitions.json holds, all or nothing",
			Options: option.Fields[importOptions](), parse: parseDefinitions,
		},
	}
}

func (c *conn) definitions(*store.Tx, []string, *noOptions) error {
	all, err := c.Session.Definitions()
	if err != nil {
		return err
	}
	body, err := json.Marshal(rabbit.Export(all, ""))
	if err == nil {
		c.openReply(c.ref, true)
		c.content(&message.Message{Body: body})
		c.end()
	}
	return err
}

// parseDefinitions reads the JSON off the loop.
func parseDefinitions(_ []string, f *Frame) (action, error) {
	var o struct {
		importOptions
		policyChange
	}
	if err := option.Set(&o, f.Options...); err != nil {
		return nil, err
	}
	in, malformed := rabbit.Parse(f.Body, "")
	return func(c *conn, tx *store.Tx) error {
		err := o.make(c.Session, func() error {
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
		return show(c, in.Summary(), nil)
	}, nil
}
