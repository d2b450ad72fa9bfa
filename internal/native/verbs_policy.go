package native

import (
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
)

// policyChange makes a change once, and then waits the batches that it takes to reach every queue.
type policyChange struct{ made bool }

func (p *policyChange) make(s *core.Session, change func() error) error {
	if !p.made {
		if err := change(); err != nil {
			return err
		}
		p.made = true
	}
	return s.AwaitPolicies()
}

type setPolicy struct {
	core.PolicyOptions
	policyChange
}

type policyReach struct {
	Queues    int `opt:"queues,always"`
	Streams   int `opt:"streams,always"`
	Exchanges int `opt:"exchanges,always"`
}

func policyVerbs() []*Verb {
	return []*Verb{
		define("POLICY name pattern", "give settings to the queues, streams and exchanges whose names match a regular expression, and count them",
			func(c *conn, tx *store.Tx, args []string, o *setPolicy) error {
				err := o.make(c.Session, func() error {
					return c.Session.SetPolicy(tx, core.Policy{Name: args[0], Pattern: args[1], PolicyOptions: o.PolicyOptions})
				})
				if err != nil {
					return err
				}
				info, _ := c.Session.Policy(args[0]) // if another has deleted it meanwhile, it applies to nothing
				return show(c, policyReach{info.Queues, info.Streams, info.Exchanges}, nil)
			}),
		lister("POLICIES", "list the policies, in the order in which they are tried", (*core.Session).Policies),
		define("DELETE-POLICY name", "delete a policy", func(c *conn, tx *store.Tx, args []string, o *policyChange) error {
			return c.done(o.make(c.Session, func() error { return c.Session.DeletePolicy(tx, args[0]) }))
		}),
	}
}
