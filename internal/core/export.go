package core

import (
	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/store"
)

// Export lists the definitions. It leaves out what no one can declare: exclusive queues, lists, and Redis keys whose
// names the other protocols refuse.
//
// It also leaves out what is created after the export has started. So if the listings are read in this order,
// everything that a definition refers to has been listed, and the export can be imported even if the broker changed
// meanwhile.
type Export struct {
	Users            Listing[auth.Account]
	Vhosts           Listing[VhostDefinition]
	Permissions      Listing[auth.Permission]
	TopicPermissions Listing[auth.TopicPermission]
	Policies         Listing[PolicyDefinition]
	Queues           Listing[QueueDefinition]
	Exchanges        Listing[ExchangeDefinition]
	Bindings         Listing[BindingDefinition]
}

// Export starts an export of one vhost or, if its name is empty, of all.
func (s *Session) Export(tx *store.Tx, vhostName string) (*Export, error) {
	sc := Scope{Vhost: vhostName, declared: true, before: tx.NextID()}
	if err := s.RequireAdmin(); err != nil {
		return nil, err
	} else if _, err := sc.permit(s); err != nil {
		return nil, err
	}
	return &Export{
		Users:            listAccounts(Scope{before: sc.before}),
		Vhosts:           forAdmin(VhostDefinitions(sc)),
		Permissions:      forAdmin(listPermissions(sc)),
		TopicPermissions: forAdmin(listTopicPermissions(sc, "")),
		Policies:         forAdmin(PolicyDefinitions(sc, "")),
		Queues:           forAdmin(Destinations(sc, (*Destination).canBeDeclared, (*Destination).Definition)),
		Exchanges:        forAdmin(Exchanges(sc, (*Exchange).Definition)),
		Bindings:         forAdmin(Bindings(sc, BindingFilter{})),
	}, nil
}

// forAdmin makes a listing fail if the session stops being an administrator's. Without it, the listing would go on and
// silently leave things out.
func forAdmin[T any](listing Listing[T]) Listing[T] {
	return func(tx *store.Tx, s *Session) ([]Item[T], bool, error) {
		if err := s.RequireAdmin(); err != nil {
			return nil, false, err
		}
		return listing(tx, s)
	}
}

func (d *Destination) canBeDeclared() bool {
	return d.IsQueueOrStream() && d.exclusiveTo == nil && checkUnreservedName("", d.name) == nil
}
