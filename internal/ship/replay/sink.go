package replay

import (
	"cmp"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/ship/remote"
	"github.com/coney/coney/internal/store"
)

// Address says where in a broker entries go. With the zero value, an entry goes to the queue or stream with the same
// name as its source.
type Address struct {
	// As names a queue or stream that gets all the entries.
	As string
	// Exchange names an exchange that routes each entry by its key. Original routes each entry through the exchange
	// that it was first published to.
	Exchange string
	Original bool
	// Origins returns the origin's name for the entries of a source. An entry that has an origin already keeps it. If
	// Origins is nil, no origins are sent.
	Origins func(*reader.Destination) string
}

// Sink creates the queues and streams that the parts need on the link's broker, and returns a sink that sends there.
func (a Address) Sink(link remote.Link, parts []Part) (Sink, error) {
	byName := !a.Original && a.Exchange == ""
	ensured := map[string]bool{}
	for _, part := range parts {
		if name := cmp.Or(a.As, part.From.Name); byName && !ensured[name] {
			if err := link.Ensure(name, part.From.Kind); err != nil {
				return nil, err
			}
			ensured[name] = true
		}
	}
	var items []remote.Item
	foreign := foreignRuns{}
	return func(entries []reader.Entry) (int, error) {
		items = items[:0]
		for i := range entries {
			items = append(items, a.item(&entries[i], foreign.before(&entries[i])))
		}
		return link.Send(items)
	}, nil
}

// foreignRuns has each source's latest run of entries that came from elsewhere. Those entries keep their own origins, so
// their offsets in the source are never sent, and must not count as a gap.
type foreignRuns map[*reader.Destination]struct{ first, next int64 }

// before takes each entry in turn, and returns how many entries from elsewhere stand just before it.
func (runs foreignRuns) before(e *reader.Entry) int64 {
	run := runs[e.From]
	if run.next != e.Offset {
		run.first = e.Offset
	}
	if e.Origin != nil {
		run.next = e.Offset + 1
		runs[e.From] = run
	}
	return e.Offset - run.first
}

func (a Address) item(e *reader.Entry, skipped int64) remote.Item {
	item := remote.Item{Message: e.Message, To: cmp.Or(a.As, e.From.Name)}
	if a.Original {
		item.To, item.Route = e.Exchange, true
	} else if a.Exchange != "" {
		item.To, item.Route = a.Exchange, true
	}
	if a.Origins != nil {
		item.Origin = e.Origin
		if item.Origin == nil {
			item.Origin = &store.Origin{Name: a.Origins(e.From), Stream: format.InEra(e.From.Identity, e.Era), Offset: e.Offset, Time: e.Time, Skipped: skipped}
		}
	}
	return item
}
