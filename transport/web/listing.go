package web

import (
	"encoding/json"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// resource is a kind of thing that routes list or show. The broker describes it as D, and the API gives it as T.
type resource[D, T any] struct {
	// find starts a listing of what the request's path chooses.
	find func(*request) core.Listing[D]
	// present runs off the loop.
	present func(*request, D) T
}

// scope chooses a name, or all if that is empty, in the vhost of the request's path, or in all if the path has none.
func (r *request) scope(name string) core.Scope {
	return core.Scope{Vhost: r.path["vhost"], Name: name, DefaultExchange: true}
}

// plainly makes a resource's present from a function that needs no request.
func plainly[D, T any](convert func(D) T) func(*request, D) T {
	return func(_ *request, d D) T { return convert(d) }
}

// one is the route that shows the first thing that its path chooses.
func (res resource[D, T]) one(r *request) error {
	found, err := first(r, res.find(r))
	if err != nil {
		return err
	}
	return show(r, res.present(r, found), nil)
}

// encode describes a few items, gives each to use as JSON, and returns the others.
func (res resource[D, T]) encode(r *request, items []core.Item[D], use func([]byte)) ([]core.Item[D], error) {
	some, err := ask(r, func(tx *store.Tx, _ *core.Session) ([]D, error) { return core.DescribeSome(tx, nil, items), nil })
	for i := 0; i < len(some) && err == nil; i++ {
		var text []byte
		if text, err = json.Marshal(res.present(r, some[i])); err == nil {
			use(text)
		}
	}
	return items[len(some):], err
}

// part is what one call on the loop has got of a long answer.
type part[T any] struct {
	got  T
	more bool
}

// askPart is ask for work that says whether there is more.
func askPart[T any](r *request, work func(*store.Tx, *core.Session) (T, bool, error)) (got T, more bool, err error) {
	p, err := ask(r, func(tx *store.Tx, s *core.Session) (p part[T], err error) {
		p.got, p.more, err = work(tx, s)
		return p, err
	})
	return p.got, p.more, err
}

// first describes the first item of a listing, or says that there is none.
func first[D any](r *request, listing core.Listing[D]) (D, error) {
	return ask(r, func(tx *store.Tx, s *core.Session) (none D, _ error) {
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

// lookUp is first on the loop, for a listing of one name, which one slice holds.
func lookUp[D any](tx *store.Tx, s *core.Session, listing core.Listing[D]) (description D, found bool, err error) {
	items, _, err := listing(tx, s)
	if len(items) == 0 {
		return description, false, err
	}
	return items[0].Describe(), true, err
}
