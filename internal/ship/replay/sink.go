package replay

import (
	"cmp"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/ship/remote"
	"github.com/coney/coney/internal/store"
)

// Address says where in a broker entries go. The zero value is the name that they come from.
type Address struct {
	// As is another queue or stream.
	As string
	// Exchange routes each by its key, and Original does so through the exchange that it was published to.
	Exchange string
	Original bool
	// Origins gives each entry an origin, with the name that this returns for its source, unless it
	// has one. It may be nil.
	Origins func(*reader.Destination) string
}

// Sink returns a sink that sends over a link, once it has created there what the parts need.
func (a Address) Sink(link remote.Link, parts []Part) (Sink, error) {
	ensured := map[string]bool{}
	for _, part := range parts {
		if name := cmp.Or(a.As, part.From.Name); !a.Original && a.Exchange == "" && !ensured[name] {
			if err := link.Ensure(name, part.From.Kind); err != nil {
				return nil, err
			}
			ensured[name] = true
		}
	}
	var items []remote.Item
	return func(entries []reader.Entry) (int, error) {
		items = items[:0]
		for i := range entries {
			items = append(items, a.item(&entries[i]))
		}
		return link.Send(items)
	}, nil
}

func (a Address) item(e *reader.Entry) remote.Item {
	item := remote.Item{Message: e.Message, To: cmp.Or(a.As, e.From.Name)}
	if a.Original {
		item.To, item.Route = e.Exchange, true
	} else if a.Exchange != "" {
		item.To, item.Route = a.Exchange, true
	}
	if a.Origins != nil {
		if item.Origin = e.Origin; item.Origin == nil {
			item.Origin = &store.Origin{Name: a.Origins(e.From), Stream: format.InEra(e.From.Identity, e.Era), Offset: e.Offset, Time: e.Time}
		}
	}
	return item
}
