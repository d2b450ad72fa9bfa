package native

import (
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/store"
)

type unackedOptions struct {
	From  int64 `opt:"from" help:"start at this position"`
	Count int   `opt:"count" help:"how many messages to show (default 100)"`
}

type sourcesOptions struct {
	listingOptions
	OfExchange bool `opt:"of-exchange" help:"the name is that of an exchange"`
}

func queueVerbs() []*Verb {
	return []*Verb{
		define("UNACKED name", "list a queue's messages that are delivered and not acknowledged", (*responder).unacked),
		defineLong("DEAD-LETTER-SOURCES name", "list the queues whose dead letters can reach a queue, a stream or an exchange",
			func(args []string, o *sourcesOptions) statelessAction {
				start := func() core.Listing[core.DeadLetterSource] { return core.DeadLetterSources(args[0], o.OfExchange) }
				return listing[core.DeadLetterSource]{start: start}.answer(nil, &o.listingOptions)
			}),
		define("DELETE-QUEUE name", "delete a queue and its messages", (*responder).deleteQueue),
	}
}

func (r *responder) unacked(tx *store.Tx, args []string, o *unackedOptions) error {
	found, next, err := r.session.Unacked(tx, args[0], o.From, o.Count)
	if err != nil {
		return err
	}
	r.OpenList(r.ref, len(found), func(i int) {
		held := &found[i]
		r.Number("position", held.Place)
		r.time("since", time.UnixMilli(held.Since))
		r.Pairs(option.Pairs(held.Holder))
		r.storedMessage(tx, nil, &held.MessageRow, true)
	})
	r.endPage(next)
	return nil
}

// deletedMessages counts the messages that were deleted with a queue or a stream. Count is those that were ready.
type deletedMessages struct {
	Count       int64 `opt:"count,always"`
	Unacked     int64 `opt:"unacked"`
	Delayed     int64 `opt:"delayed"`
	DeadLetters int64 `opt:"dead-letters"`
}

func (r *responder) deleteQueue(tx *store.Tx, args []string, o *core.DeleteOptions) error {
	before, _ := r.session.Queue(args[0]) // if this fails, so does Delete
	ready, err := r.session.Delete(tx, core.QueueKind, args[0], *o)
	return show(r, deletedMessages{ready, before.Unacked, before.Delayed, before.DeadLetters}, err)
}
