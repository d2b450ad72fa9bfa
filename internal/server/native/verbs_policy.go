package native

import (
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/server/rabbit"
	"github.com/coney/coney/internal/store"
)

// policyChange applies a change once, and then waits until the policies have reached every queue. That may take several
// batches.
type policyChange struct{ applied bool }

func (p *policyChange) apply(s *core.Session, change func() error) error {
	if !p.applied {
		if err := change(); err != nil {
			return err
		}
		p.applied = true
	}
	return s.AwaitPolicies()
}

type setPolicy struct {
	core.PolicyOptions
	KeepRabbitKeys bool `opt:"keep-rabbitmq-keys" help:"keep the keys of an imported policy that have no option here, such as queue-mode"`
	policyChange
	counting core.Listing[core.PolicyInfo]
}

func policyVerbs() []*Verb {
	return []*Verb{
		define("POLICY name pattern", "give settings to the queues, streams and exchanges whose names match a regular expression, and count them",
			(*responder).setPolicy),
		listing[core.PolicyInfo]{
			start: func() core.Listing[core.PolicyInfo] { return core.Policies("") },
			text:  func(p core.PolicyInfo) string { return searchable(p.Name, p.Pattern) },
		}.verb("POLICIES", "list the policies, in the order in which they are tried"),
		define("DELETE-POLICY name", "delete a policy", func(r *responder, tx *store.Tx, args []string, o *policyChange) error {
			return r.done(o.apply(r.session, func() error { return r.session.DeletePolicy(tx, args[0]) }))
		}),
	}
}

func (r *responder) setPolicy(tx *store.Tx, args []string, o *setPolicy) error {
	if o.counting == nil {
		err := o.apply(r.session, func() error {
			p := core.Policy{Name: args[0], Pattern: args[1], PolicyOptions: o.PolicyOptions}
			if o.KeepRabbitKeys {
				p = rabbit.WithKeysOf(r.session.WrittenPolicy(p.Name), p)
			}
			return r.session.SetPolicy(tx, p)
		})
		if err != nil {
			return err
		}
		o.counting = core.Policies(args[0])
	}
	// If another client has deleted the policy meanwhile, the counts are zero.
	var reach core.PolicyReach
	if found, more, _ := o.counting(tx, r.session); more {
		return core.ErrNotYet
	} else if len(found) > 0 {
		reach = found[0].Describe().PolicyReach
	}
	return show(r, reach, nil)
}
