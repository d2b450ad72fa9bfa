package core

import (
	"database/sql"
	"maps"
	"strings"

	"github.com/coney/coney/internal/store"
)

// A device is an origin, by its name, as one target knows it. Each has a row in the table "origin". A message changes
// that row only if it comes from another stream or era than the last, since the last offset is in the table
// "origin_run". What changes all the time, the lag and when the device was last heard, is saved now and then.
//
// A row says that its device is connected by naming the lease, which is the one row of "origin_lease". So a start ends
// all connections with one write, and a reader of a crashed file sees the lease run out.

// These times are in milliseconds.
const (
	// saveConnectionWithin is how soon the file says that a device has connected or gone.
	saveConnectionWithin = 1000
	// The connected devices are saved with another commit after refreshAfter, and by themselves after refreshWithin.
	refreshAfter  = 10_000
	refreshWithin = 5 * 60_000
	leaseTime     = refreshWithin + 60_000
)

const (
	// maxIdleDevices is how many devices without a link stay in memory.
	maxIdleDevices = 4096
	// devicesAtOnce is how many rows one batch saves.
	devicesAtOnce = 1024
)

// forgotten is the via of a device that is no longer listed. Its row stays, as the sign that entries may have origins.
const forgotten = 0

type deviceKey struct {
	target int64
	name   string
}

// deviceRow is a row of the table "origin", without its key.
type deviceRow struct {
	// via is the target that received the last message: this target, or an exchange that routed the message here. The
	// device's connection and runs are those of that target.
	via int64
	// runs names the set of runs that has the newest message. It is empty if there is none.
	runs       string
	heard, lag int64
	lease      int64
}

type device struct {
	deviceKey
	deviceRow
	all    *devices
	saved  deviceRow
	stored bool // it has a row
	queued bool // it is in devices.unsaved
	links  []*OriginLink
	// These two save work for a message that comes from the same stream as the last one.
	runsOf struct{ stream, filter string }
	claim  claim
}

// devices holds the devices that are connected, and caches some others.
type devices struct {
	broker    *Broker
	byKey     map[deviceKey]*device
	connected map[*device]struct{}
	unsaved   []*device
	lease     int64 // 0 while the file has no lease

	soon, refresh store.Piggyback
	saveRest      store.Task
}

var (
	selectDevice = store.SQL("origin.find", `SELECT via, runs, heard, coalesce(lag, -1), lease FROM origin WHERE target_id = ? AND name = ?`)
	saveDevice   = store.SQL("origin.save", `INSERT OR REPLACE INTO origin (target_id, name, via, runs, heard, lag, lease) VALUES (?, ?, ?, ?, ?, ?, ?)`)
	selectLease  = store.SQL("origin_lease.load", `SELECT id FROM origin_lease`)
	saveLease    = store.SQL("origin_lease.save", `INSERT OR REPLACE INTO origin_lease (id, expires) VALUES (?, ?)`)
	deleteLease  = store.SQL("origin_lease.delete", `DELETE FROM origin_lease`)
)

func (b *Broker) loadDevices(tx *store.Tx) *devices {
	all := &devices{broker: b, byKey: map[deviceKey]*device{}, connected: map[*device]struct{}{}}
	all.soon.Do, all.saveRest.Do, all.refresh.Do = all.save, all.save, all.saveConnected
	if tx.Get(selectLease, []any{new(int64)}) {
		tx.Exec(deleteLease)
	}
	return all
}

// get returns a device, which may be new. The result is valid until the next call, or while the device has a link.
func (all *devices) get(tx *store.Tx, key deviceKey) *device {
	if d := all.byKey[key]; d != nil {
		return d
	}
	if len(all.byKey) >= maxIdleDevices+2*(len(all.connected)+len(all.unsaved)) {
		maps.DeleteFunc(all.byKey, func(_ deviceKey, d *device) bool { return len(d.links) == 0 && !d.queued })
	}
	key.name = strings.Clone(key.name)
	d := &device{deviceKey: key, deviceRow: deviceRow{via: key.target, lag: unknownLag}, all: all}
	d.stored = tx.Get(selectDevice, []any{&d.via, &d.runs, &d.heard, &d.lag, &d.lease}, key.target, key.name)
	d.saved = d.deviceRow
	all.byKey[key] = d
	return d
}

func (d *device) addLink(tx *store.Tx, l *OriginLink) {
	d.links = append(d.links, l)
	d.all.connected[d] = struct{}{}
	if !d.stored || d.via == forgotten {
		d.via = d.target
		d.save(tx)
	}
	d.saveSoon(tx)
	tx.WithLaterCommit(&d.all.refresh, refreshAfter, refreshWithin)
}

func (d *device) removeLink(tx *store.Tx, l *OriginLink) {
	d.readLinks(tx)
	d.links = without(d.links, l)
	if len(d.links) == 0 {
		delete(d.all.connected, d)
	}
	d.saveSoon(tx)
}

// readLinks takes the lag and the time from the link that was heard last.
func (d *device) readLinks(tx *store.Tx) {
	for i, l := range d.links {
		if heard := l.heardAt(tx); i == 0 || heard >= d.heard {
			d.heard, d.lag = heard, l.lag.Load()
		}
	}
}

func (d *device) saveSoon(tx *store.Tx) {
	d.queue()
	tx.WithLaterCommit(&d.all.soon, saveConnectionWithin/2, saveConnectionWithin)
}

func (d *device) queue() {
	if !d.queued {
		d.queued, d.all.unsaved = true, append(d.all.unsaved, d)
	}
}

// save writes the device's row if it has changed.
func (d *device) save(tx *store.Tx) {
	b := d.all.broker
	if b.destinations[d.target] == nil && b.exchanges[d.target] == nil {
		return
	}
	d.readLinks(tx)
	d.lease = 0
	if len(d.links) > 0 {
		if d.all.lease == 0 {
			d.all.lease = tx.NewID()
			d.all.renewLease(tx)
		}
		d.lease = d.all.lease
	}
	if d.stored && d.deviceRow == d.saved {
		return
	}
	lag := sql.NullInt64{Int64: d.lag, Valid: d.lag != unknownLag}
	tx.Exec(saveDevice, d.target, d.name, d.via, d.runs, d.heard, lag, d.lease)
	d.stored, d.saved = true, d.deviceRow
	b.origins.targets[d.target] = true
}

func (all *devices) renewLease(tx *store.Tx) { tx.Exec(saveLease, all.lease, tx.Wall()+leaseTime) }

// save writes the unsaved devices, over several batches if they are many.
func (all *devices) save(tx *store.Tx) {
	n := len(all.unsaved)
	if !all.broker.draining {
		n = min(n, devicesAtOnce)
	}
	for _, d := range all.unsaved[:n] {
		d.queued = false
		if !tx.AlmostOutOfRoom() {
			d.save(tx)
		}
	}
	all.unsaved = all.unsaved[n:]
	if len(all.unsaved) > 0 {
		tx.NextBatch(&all.saveRest)
	} else if len(all.connected) == 0 && all.lease != 0 {
		all.lease = 0
		tx.Exec(deleteLease)
		tx.CancelPiggyback(&all.refresh)
	}
}

func (all *devices) saveConnected(tx *store.Tx) {
	if len(all.connected) == 0 {
		return
	}
	for d := range all.connected {
		d.queue()
	}
	if all.lease != 0 {
		all.renewLease(tx)
	}
	all.save(tx)
	tx.WithLaterCommit(&all.refresh, refreshAfter, refreshWithin)
}
