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

// description holds what the loop has read of one object. Calling it, off the loop, returns the object's JSON.
//
// It hides a resource's types from the code that filters, sorts and pages. If that code were generic, the binary
// would hold a copy of it for each resource.
type description func() ([]byte, error)

// listItem is an object of any resource, before it has been described.
type listItem = core.Item[description]

// start starts a listing of the objects that the request's path matches.
func (res resource[D, T]) start(r *request) core.Listing[description] {
	listing := res.find(r)
	encode := func(d D) ([]byte, error) { return json.Marshal(res.present(r, d)) }
	return func(tx *store.Tx, s *core.Session) ([]listItem, bool, error) {
		found, more, err := listing(tx, s)
		items := make([]listItem, len(found))
		for i := range found {
			describe := found[i].Describe
			items[i] = listItem{Name: found[i].Name, Describe: func() description {
				d := describe()
				return func() ([]byte, error) { return encode(d) }
			}}
		}
		return items, more, err
	}
}

// list is the route that lists the objects that its path matches.
func (res resource[D, T]) list(r *request) error { return r.list(res.start(r)) }

// showOne is the route that shows the first object that its path matches.
func (res resource[D, T]) showOne(r *request) error {
	text, err := r.encodeFirst(res.start(r))
	if err != nil {
		return err
	}
	return r.showJSON(text)
}

// encode describes the first few items, passes each to use as JSON, and returns the remaining items.
func (r *request) encode(items []listItem, use func([]byte)) ([]listItem, error) {
	some, err := fetch(r, func(tx *store.Tx, _ *core.Session) ([]description, error) {
		return core.DescribeSome(tx, nil, items), nil
	})
	for i := 0; i < len(some) && err == nil; i++ {
		var text []byte
		text, err = some[i]()
		if err == nil {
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

// encodeFirst returns the JSON of a listing's first item, or a not-found error if the listing is empty.
func (r *request) encodeFirst(listing core.Listing[description]) ([]byte, error) {
	encode, err := fetch(r, func(tx *store.Tx, s *core.Session) (description, error) {
		switch items, more, err := listing(tx, s); {
		case err != nil:
			return nil, err
		case len(items) > 0:
			return items[0].Describe(), nil
		case more:
			return nil, core.ErrNotYet
		}
		return nil, fault.New(message.ErrNotFound, "there is nothing at %.255q", r.URL.Path)
	})
	if err != nil {
		return nil, err
	}
	return encode()
}

// lookUp describes the first item of a listing, on the loop. It reads only one slice, so the listing must be for a
// single name.
func lookUp[D any](tx *store.Tx, s *core.Session, listing core.Listing[D]) (description D, found bool, err error) {
	items, _, err := listing(tx, s)
	if len(items) == 0 {
		return description, false, err
	}
	return items[0].Describe(), true, err
}
