package native

import (
	"slices"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
)

// vhostChange has the options of a vhost that are to change.
type vhostChange struct {
	DefaultQueueType *string  `opt:"default-queue-type" help:"the type of a durable queue that is declared without one: classic, quorum or stream"`
	Description      *string  `opt:"description" help:"a text for people and tools"`
	Tags             []string `opt:"tag" help:"a label for people and tools; the labels given replace all the others, and an empty one leaves none"`
}

func (r *responder) updateVhost(tx *store.Tx, args []string, change *vhostChange) error {
	if err := r.session.RequireAdmin(); err != nil {
		return err
	}
	if change.DefaultQueueType == nil && change.Description == nil && change.Tags == nil {
		return fault.Invalid("no change is given: name default-queue-type, description or tag")
	}
	v, err := r.session.DescribeVhost(args[0])
	if err != nil {
		return err
	}
	if change.DefaultQueueType != nil {
		v.DefaultQueueType = *change.DefaultQueueType
	}
	if change.Description != nil {
		v.Description = *change.Description
	}
	if change.Tags != nil {
		v.Tags = slices.DeleteFunc(slices.Clone(change.Tags), func(tag string) bool { return tag == "" })
	}
	return r.done(r.session.SetVhost(tx, v.Name, v.VhostOptions))
}

func showVhostVerb() *Verb {
	return defineLong("SHOW-VHOST name", "describe a vhost, and count what is in it", func(args []string, _ *noOptions) statelessAction {
		var contents core.VhostContents
		return func(r *responder, tx *store.Tx) error {
			err := r.session.CountVhost(tx, args[0], &contents)
			return show(r, contents, err)
		}
	})
}

// listVhosts leaves out a default type that is classic, as a queue's description leaves out that type.
func listVhosts() core.Listing[core.VhostDefinition] {
	return core.ListOf(func(_ *store.Tx, s *core.Session) (all []core.VhostDefinition, _ error) {
		for _, name := range s.Vhosts() {
			v, err := s.DescribeVhost(name)
			if err != nil {
				return nil, err
			}
			if v.DefaultQueueType == core.ClassicType {
				v.DefaultQueueType = ""
			}
			all = append(all, v)
		}
		return all, nil
	})
}
