package native

import (
	"cmp"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
)

func hubVerbs() []*Verb {
	return []*Verb{
		defineLong("ORIGINS name", "list the devices and files that a stream or a queue has messages from", listOrigins),
		defineLong("DEVICES", "list the devices of every stream and queue, with the silent and lagging ones first", listDevices),
		define("DELETE-ORIGIN name origin", "take a retired device off the list of origins, and keep its entries",
			func(r *responder, tx *store.Tx, args []string, _ *noOptions) error {
				return r.done(r.session.DeleteOrigin(tx, args[0], args[1]))
			}),
		define("LATEST name", "show a stream's newest entry of each key and origin", (*responder).latest),
		define("DELETE-LATEST name", "forget the newest entries of some keys or of an origin",
			func(r *responder, tx *store.Tx, args []string, d *core.LatestDeletion) error {
				err := r.session.DeleteLatest(tx, args[0], d)
				return r.count(d.Deleted, err)
			}),
	}
}

func listOrigins(args []string, o *listingOptions) statelessAction {
	return listing[core.OriginInfo]{
		start: func() core.Listing[core.OriginInfo] { return core.Origins(args[0]) },
		counters: map[string]func(core.OriginInfo) int64{
			"lag":     func(o core.OriginInfo) int64 { return *cmp.Or(o.Lag, new(int64(-1))) },
			"gaps":    func(o core.OriginInfo) int64 { return o.Gaps },
			"missing": func(o core.OriginInfo) int64 { return o.Missing },
		},
	}.answer(nil, o)
}

func (r *responder) latest(tx *store.Tx, args []string, read *core.LatestRead) error {
	if err := r.session.ReadLatest(tx, args[0], read); err != nil {
		return err
	}
	r.OpenList(r.ref, len(read.Page.Entries), func(i int) {
		e := &read.Page.Entries[i]
		r.Routing(e.Message)
		r.OffsetAndID(e.Offset, e.ID)
		r.time("time", time.UnixMilli(e.Time))
		if o := e.Origin; o != nil {
			r.Text("origin", o.Name)
			r.Number("origin-offset", o.Offset)
			r.time("origin-time", o.Time)
		}
		r.content(e.Message)
	})
	if read.Next != "" {
		r.Text("next", read.Next)
	}
	r.EndFrame()
	return nil
}
