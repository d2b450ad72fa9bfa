package web

import (
	"encoding/json"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// resource is a kind of object that routes list or show. D is the broker's description of an object, and T is its JSON
// in the API.
type resource[D, T any] struct {
	// find starts a listing of the objects that the request's path matches.
	find func(*request) core.Listing[D]
	// present converts a description for the API. It runs off the loop.
	present func(*request, D) T
}

// scope selects the objects with this name in the path's vhost. An empty name selects all names, and a path without a
// vhost selects all vhosts.
func (r *request) scope(name string) core.Scope {
	return core.Scope{Vhost: r.path["vhost"], Name: name, DefaultExchange: true}
}

// withoutRequest makes a resource's present function from a conversion that needs no request.
func withoutRequest[D, T any](convert func(D) T) func(*request, D) T {
	return func(_ *request, d D) T { return convert(d) }
}

// showOne is the route that shows the first object that its path matches.
func (res resource[D, T]) showOne(r *request) error {
	found, err := firstItem(r, res.find(r))
	if err != nil {
		return err
	}
	return show(r, res.present(r, found), nil)
}

// encode describes the first few items, passes each to use as JSON, and returns the remaining items.
func (res resource[D, T]) encode(r *request, items []core.Item[D], use func([]byte)) ([]core.Item[D], error) {
	some, err := fetch(r, func(tx *store.Tx, _ *core.Session) ([]D, error) { return core.DescribeSome(tx, nil, items), nil })
	for i := 0; i < len(some) && err == nil; i++ {
		var text []byte
		if text, err = json.Marshal(res.present(r, some[i])); err == nil {
			use(text)
		}
	}
	return items[len(some):], err
}

// part is the piece of a long answer that one call on the loop has produced.
type part[T any] struct {
	got  T
	more bool
}

// fetchPart is fetch for work that also reports whether there is more.
func fetchPart[T any](r *request, work func(*store.Tx, *core.Session) (T, bool, error)) (got T, more bool, err error) {
	p, err := fetch(r, func(tx *store.Tx, s *core.Session) (p part[T], err error) {
		p.got, p.more, err = work(tx, s)
		return p, err
	})
	return p.got, p.more, err
}

// firstItem describes the first item of a listing. It returns a not-found error if the listing is empty.
func firstItem[D any](r *request, listing core.Listing[D]) (D, error) {
	return fetch(r, func(tx *store.Tx, s *core.Session) (none D, _ error) {
		switch items, more, err := listing(tx, s); {
		case err != nil:
			return none, err
		case len(items) > 0:
			return items[0].Describe(), nil
		case more:
			return none, core.ErrNotYet
		}
		return none, fault.New(message.ErrNotFound, "there is nothing at %.255q", r.URL.Path)
	})
}

// lookUp is like firstItem, but is called on the loop. It reads only one slice, so the listing must be for a single
// name.
func lookUp[D any](tx *store.Tx, s *core.Session, listing core.Listing[D]) (description D, found bool, err error) {
	items, _, err := listing(tx, s)
	if len(items) == 0 {
		return description, false, err
	}
	return items[0].Describe(), true, err
}
