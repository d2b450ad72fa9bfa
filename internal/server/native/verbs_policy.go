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
	counting core.Listing[core.PolicyInfo]
}

func policyVerbs() []*Verb {
	return []*Verb{
		define("POLICY name pattern", "give settings to the queues, streams and exchanges whose names match a regular expression, and count them",
			(*responder).setPolicy),
		lister("POLICIES", "list the policies, in the order in which they are tried", func() core.Listing[core.PolicyInfo] { return core.Policies("") }),
		define("DELETE-POLICY name", "delete a policy", func(r *responder, tx *store.Tx, args []string, o *policyChange) error {
			return r.done(o.make(r.session, func() error { return r.session.DeletePolicy(tx, args[0]) }))
		}),
	}
}

func (r *responder) setPolicy(tx *store.Tx, args []string, o *setPolicy) error {
	if o.counting == nil {
		err := o.make(r.session, func() error {
			return r.session.SetPolicy(tx, core.Policy{Name: args[0], Pattern: args[1], PolicyOptions: o.PolicyOptions})
		})
		if err != nil {
			return err
		}
		o.counting = core.Policies(args[0])
	}
	// If another has deleted the policy meanwhile, it applies to nothing.
	var reach core.PolicyReach
	if found, more, _ := o.counting(tx, r.session); more {
		return core.ErrNotYet
	} else if len(found) > 0 {
		reach = found[0].Describe().PolicyReach
	}
	return show(r, reach, nil)
}
