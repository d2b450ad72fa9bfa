package core

import (
	"github.com/coney/coney/internal/core/dedup"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

type namedRow struct {
	ID            int64
	VhostID       int64 `db:"vhost_id"`
	Name, Options string
	Arguments     string
	Kind          Kind
	Implicit      bool
	Expires       int64
}

type bindingRow struct {
	ID            int64
	ExchangeID    int64  `db:"exchange_id"`
	TargetID      int64  `db:"target_id"`
	Key           string `db:"routing_key"`
	Arguments     string
	ArgumentTypes string `db:"argument_types"`
}

var (
	selectVhosts       = store.SQL("vhost.load", `SELECT id, name, options FROM vhost`)
	selectExchanges    = store.SQL("exchange.load", `SELECT id, vhost_id, name, options, arguments FROM exchange`)
	selectDestinations = store.SQL("destination.load", `SELECT id, vhost_id, name, kind, options, arguments, implicit, expires FROM destination`)
	selectBindings     = store.SQL("binding.load",
		`SELECT id, exchange_id, target_id, routing_key, arguments, argument_types FROM binding ORDER BY id`)
)

// load builds all the state in memory from the file. restart is true when the broker starts. It is false after a
// dropped batch, and transient queues, exchanges and messages are then kept.
func (b *Broker) load(tx *store.Tx, restart bool) {
	b.vhosts, b.exchanges, b.destinations = map[string]*vhost{}, map[int64]*Exchange{}, map[int64]*Destination{}
	b.vhostIndex = index[*vhost]{}
	b.app.exclusive = nil
	b.heldKeys = 0
	b.schedule = queue.LoadSchedule(tx, b.release)
	b.dedup = dedup.Load(tx, b.config.DedupWindow)
	b.origins = b.loadOrigins(tx)
	b.loadFrozen(tx)
	// A change of leader does not count as a restart, although every connection has ended.
	elected := restart && b.config.Cluster != nil
	restart = restart && !b.resume(tx) && !tx.Frozen && !elected
	vhosts := map[int64]*vhost{}
	for _, row := range store.Select[namedRow](tx, selectVhosts) {
		vhosts[row.ID] = b.addVhost(row.ID, row.Name)
		vhosts[row.ID].loadOptions(tx, row.Options)
	}
	b.loadUsers(tx, vhosts)
	b.loadRemovals(tx, vhosts)
	b.loadExchanges(tx, vhosts)
	b.loadDestinations(tx, vhosts, restart)
	b.loadPolicies(tx, vhosts)
	b.loadMQTTSessions(tx)
	b.loadWills(tx, vhosts)
	b.loadRetained(tx)
	b.loadBindings(tx)
	b.loadForwards(tx)
	b.loadSchedules(tx, vhosts)
	if tx.Failed() {
		return
	}
	b.resumeRemovals(tx)
	if b.vhosts[DefaultVhost] == nil {
		b.createVhost(tx, DefaultVhost)
	}
	for _, v := range b.vhosts {
		v.createStandardExchanges(tx) // a recovered file may lack some
	}
	b.pubSub.attach(b)
	b.resumeMQTT(tx)
	for _, d := range b.destinations {
		if q := d.Queue; q != nil && !tx.Frozen && (q.Options().Exclusive || q.Options().Transient && (restart || elected && q.Options().AutoDelete)) {
			d.delete(tx)
		}
	}
	for _, x := range b.exchanges {
		if restart && x.options.Transient {
			x.delete(tx)
		}
	}
}

// vhostOf returns the vhost of a destination or an exchange, or nil. A deleted destination or exchange is put in an
// unreachable vhost, since its own vhost may be gone, or may have a new object of the same name.
func (b *Broker) vhostOf(row namedRow, vhosts map[int64]*vhost) *vhost {
	if b.removals.covers(row.ID) {
		return b.removals.unreachable
	}
	return vhosts[row.VhostID]
}

func (b *Broker) loadExchanges(tx *store.Tx, vhosts map[int64]*vhost) {
	for _, row := range store.Select[namedRow](tx, selectExchanges) {
		options, err := option.FromJSON[ExchangeOptions](row.Options)
		v := b.vhostOf(row, vhosts)
		if err != nil || v == nil || route.New[*binding](options.Type) == nil {
			tx.Fail(store.Damaged("exchange %q cannot be read", row.Name))
			return
		}
		v.addExchange(row.ID, row.Name, options).arguments = row.Arguments
	}
}

func (b *Broker) loadDestinations(tx *store.Tx, vhosts map[int64]*vhost, restart bool) {
	streamOptions := map[int64]stream.Options{}
	for _, row := range store.Select[namedRow](tx, selectDestinations) {
		v, err := b.vhostOf(row, vhosts), error(nil)
		if v == nil {
			tx.Fail(store.Damaged("%s %q is in no vhost", row.Kind, row.Name))
			return
		}
		d := v.newDestination(row.ID, row.Name, row.Kind)
		d.arguments, d.implicit, d.expires = row.Arguments, row.Implicit, row.Expires
		switch row.Kind {
		case QueueKind:
			var options queue.Options
			options, err = option.FromJSON[queue.Options](row.Options)
			if err == nil {
				var q *queue.Queue
				q, err = queue.New(tx, d.id, d.name, options, queueHost{d})
				d.setQueue(q)
			}
		case StreamKind:
			streamOptions[d.id], err = option.FromJSON[stream.Options](row.Options)
		}
		if err != nil {
			tx.Fail(store.Damaged("%s %q: %v", row.Kind, row.Name, err))
			return
		}
		d.register()
	}
	queue.LoadAll(tx, func(id int64) *queue.Queue { return b.loaded(id).Queue }, restart)
	streams := stream.LoadAll(tx, func(id int64) (string, stream.Options) { return b.loaded(id).name, streamOptions[id] })
	lists := queue.LoadLists(tx)
	for id, d := range b.destinations {
		switch s, l := streams[id], lists[id]; {
		case (s != nil) != (d.Kind == StreamKind) || (l != nil) != (d.Kind == ListKind):
			tx.Fail(store.Damaged("%s %q lacks its rows", d.Kind, d.name))
		case s != nil:
			d.setStream(s)
			streamEngine{d}.start(tx)
		case l != nil && l.Len() == 0 && !b.removals.covers(id):
			tx.Fail(store.Damaged("list %q has no items", d.name))
		case l != nil:
			d.setList(l)
			listEngine{d}.start(tx)
		case d.Kind != QueueKind:
			tx.Fail(store.Damaged("%q is of the unknown kind %q", d.name, d.Kind))
		}
	}
}

// loaded returns the destination with this id, or an empty one.
func (b *Broker) loaded(id int64) *Destination {
	if d := b.destinations[id]; d != nil {
		return d
	}
	return &Destination{}
}

func (b *Broker) loadBindings(tx *store.Tx) {
	for _, row := range store.Select[bindingRow](tx, selectBindings) {
		source, destination, next := b.exchanges[row.ExchangeID], b.destinations[row.TargetID], b.exchanges[row.TargetID]
		arguments, err := codec.DecodeTable(row.Arguments, row.ArgumentTypes)
		if err == nil && source != nil && (destination != nil || next != nil) {
			loaded := newBinding(source, destination, next, row.Key, arguments)
			loaded.id = row.ID
			if m := loaded.subscriberSession(); m != nil {
				err = m.loadSubscription(loaded)
			}
			if err == nil && loaded.add() == nil {
				continue
			}
		}
		tx.Fail(store.Damaged("binding %d cannot be read", row.ID))
		return
	}
}
