package native

import (
	"strconv"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
)

func statusVerbs() []*Verb {
	return []*Verb{
		define("STATUS", "describe the broker: totals, counters, disk and alarms", func(r *responder, tx *store.Tx, _ []string, tally *core.Tally) error {
			status, err := r.session.Status(tx, tally)
			return show(r, status, err)
		}),
		showVerb("TRAFFIC name", "count what has passed through a queue, a stream or a list", (*core.Session).Traffic),
		defineLong("CONSUMERS", "list the consumers", func(_ []string, o *core.ConsumerOptions) statelessAction { return listAll(core.OwnConsumers(*o)) }),
		closeVerb("CLOSE-CONNECTION id", "close a connection; its unacknowledged messages are requeued", (*core.Session).CloseConnection),
		closeVerb("CLOSE-CONSUMER id", "stop a consumer; its connection can still settle its pending messages", (*core.Session).CloseConsumer),
	}
}

// closeVerb makes a verb that closes the connection or consumer whose id is its argument.
func closeVerb(usage, help string, end func(*core.Session, *store.Tx, int64, core.CloseOptions) error) *Verb {
	return define(usage, help, func(r *responder, tx *store.Tx, args []string, o *core.CloseOptions) error {
		id, err := strconv.ParseInt(args[0], 10, 64)
		if err != nil {
			return fault.Invalid("%.64q is not an id, which is the number that the list gives", args[0])
		}
		return r.done(end(r.session, tx, id, *o))
	})
}
