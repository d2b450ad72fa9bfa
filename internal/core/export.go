package core

import "github.com/coney/coney/internal/store"

// Export lists the definitions. It leaves out what no one can declare: exclusive queues, lists, and Redis
// keys with odd names.
//
// It also leaves out what is created after its start. So if the listings are read in this order, whatever a
// definition names has been listed, and the export can be imported however the broker has changed meanwhile.
type Export struct {
	Users       Listing[Account]
	Vhosts      Listing[string]
	Permissions Listing[Permission]
	Policies    Listing[PolicyDefinition]
	Queues      Listing[QueueDefinition]
	Exchanges   Listing[ExchangeDefinition]
	Bindings    Listing[BindingDefinition]
}

// Export starts an export of one vhost or, if its name is empty, of all.
func (s *Session) Export(tx *store.Tx, vhostName string) (*Export, error) {
	sc := scope{vhost: vhostName, before: tx.NextID()}
	if err := s.RequireAdmin(); err != nil {
		return nil, err
	} else if _, err := sc.permit(s); err != nil {
		return nil, err
	}
	return &Export{
		Users:       listAccounts(scope{before: sc.before}),
		Vhosts:      forAdmin(listVhosts(sc)),
		Permissions: forAdmin(listPermissions(sc)),
		Policies:    forAdmin(listPolicies(sc, "")),
		Queues:      forAdmin(listDestinations(sc, (*Destination).isDefined, (*Destination).Definition)),
		Exchanges:   forAdmin(exportExchanges(sc)),
		Bindings:    forAdmin(exportBindings(sc)),
	}, nil
}

// forAdmin makes a listing fail, and not go on with less, once the session is no administrator.
func forAdmin[T any](listing Listing[T]) Listing[T] {
	return func(tx *store.Tx, s *Session) ([]Item[T], bool, error) {
		if err := s.RequireAdmin(); err != nil {
			return nil, false, err
		}
		return listing(tx, s)
	}
}

func (d *Destination) isDefined() bool {
	return d.List == nil && d.exclusiveTo == nil && checkUnreservedName("", d.name) == nil
}

func exportExchanges(sc scope) Listing[ExchangeDefinition] {
	return newListing(func(w *walk, add func(Item[ExchangeDefinition])) error {
		return w.eachVhost(sc, func(v *vhost) {
			w.exchangesIn(v, sc, func(x *exchange) {
				if checkUnreservedName("", x.name) == nil {
					add(Item[ExchangeDefinition]{x.name, x.definition})
				}
			})
		})
	})
}

func exportBindings(sc scope) Listing[BindingDefinition] {
	return newListing(func(w *walk, add func(Item[BindingDefinition])) error {
		return w.eachVhost(sc, func(v *vhost) {
			w.bindingsIn(v, sc, BindingFilter{}, func(b *binding) {
				if b.destination == nil || b.destination.isDefined() {
					add(Item[BindingDefinition]{Describe: b.definition})
				}
			})
		})
	})
}
