package native

import (
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/store"
)

func showScheduleVerb() *Verb {
	return define("SHOW-SCHEDULE name", "describe a schedule, with its message", func(r *responder, tx *store.Tx, args []string, _ *noOptions) error {
		info, m, err := r.session.Schedule(tx, args[0])
		if err != nil {
			return err
		}
		r.OpenReply(r.ref, true)
		r.Pairs(option.Pairs(info))
		if len(m.Headers) > 0 {
			text, _ := codec.EncodeTable(m.Headers)
			r.Text("headers-text", text) // a client that parses the object may change its numbers, or the order of its names
		}
		r.content(m)
		r.EndFrame()
		return nil
	})
}
