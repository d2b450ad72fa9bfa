package native

import (
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/proto/linkwire"
	"github.com/coney/coney/internal/store"
)

type greeting struct {
	Server          string `opt:"server"`
	Protocol        int    `opt:"protocol"`
	MaxMessageBytes int    `opt:"max-message-bytes"`
	MaxHeaderBytes  int    `opt:"max-header-bytes"`
	MaxUnacked      int    `opt:"max-unacked"`
	MaxTransaction  int    `opt:"max-transaction"`
	Link            int    `opt:"link"`
}

type verbHelp struct {
	Usage string `opt:"usage"`
	Help  string `opt:"help"`
}

func sessionVerbs() []*Verb {
	return []*Verb{
		withoutLogin(defineOnConnection("HELLO", "give the protocol's version and the limits", func(c *connection, _ *store.Tx, _ []string, _ *noOptions) error {
			config := c.broker.Config()
			return show(&c.responder, greeting{
				"coney", proto.Version, config.MaxMessageBytes, core.MaxHeaderBytes, core.MaxUnsettled, config.Limits.MaxTransactionMessages, linkwire.Version,
			}, nil)
		})),
		defineOnConnection("VHOST name", "move to another vhost", func(c *connection, _ *store.Tx, args []string, _ *noOptions) error {
			if c.txn != nil {
				return errInTransaction
			}
			return c.done(c.Session.UseOrWatchVhost(args[0]))
		}),
		withoutLogin(defineOnConnection("PING", "answer OK", func(c *connection, _ *store.Tx, _ []string, _ *noOptions) error { return c.ok() })),
		withoutLogin(defineOnConnection("QUIT", "answer OK and close the connection", func(c *connection, tx *store.Tx, _ []string, _ *noOptions) error {
			c.End(tx)
			return c.ok()
		})),
		withoutLogin(defineOnConnection("HELP", "list the verbs", func(c *connection, _ *store.Tx, _ []string, _ *noOptions) error {
			var all []verbHelp
			for _, v := range Verbs() {
				all = append(all, verbHelp{v.Usage(), v.Help})
			}
			return list(&c.responder, all, nil)
		})),
		defineOnConnection("YIELD", "ask a command that holds the file to give it up", func(c *connection, _ *store.Tx, _ []string, _ *noOptions) error {
			return c.done(c.Session.Yield())
		}),
	}
}
