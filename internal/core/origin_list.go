package core

import (
	"math"
	"time"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// OriginInfo describes a device, or a file that was merged or imported, as a queue or a stream knows it.
// broker.OriginInfo explains the fields.
type OriginInfo struct {
	Origin     string    `opt:"origin,always"`
	Connected  bool      `opt:"connected,always"`
	LastHeard  time.Time `opt:"last-heard"`
	LastOffset *int64    `opt:"last-offset"`
	LastTime   time.Time `opt:"last-time"`
	Lag        *int64    `opt:"lag"`
	Gaps       int64     `opt:"gaps,always"`
	Missing    int64     `opt:"missing,always"`

	Vhost, Stream string
}

// originsAtOnce is how many origins are described in one step.
const originsAtOnce = 128

var selectDevices = store.SQL("origin.list", `SELECT name, via FROM origin WHERE target_id = ?+0 AND name >= ? ORDER BY name LIMIT ?+0`)

// Origins lists the origins of a queue or a stream, by name.
func Origins(name string) Listing[OriginInfo] {
	var scan originScan
	return newListing(func(w *walk, add func(Item[OriginInfo])) error {
		d, err := w.session.Destination(name)
		if err == nil {
			scan.resume(w, d, add)
		}
		return err
	})
}

// AllOrigins lists the origins of every stream, for a monitoring user.
func AllOrigins() Listing[OriginInfo] {
	var scan originScan
	return newListing(func(w *walk, add func(Item[OriginInfo])) error {
		s := w.session
		if err := s.RequireMonitor(); err != nil || len(s.broker.origins.targets) == 0 {
			return err
		}
		return w.eachVhost(Scope{}, func(v *vhost) {
			w.destinationsIn(v, Scope{}, func(d *Destination) {
				if d.Stream != nil && s.broker.origins.targets[d.id] {
					scan.resume(w, d, add)
				}
			})
		})
	})
}

// originScan goes through the origins of one destination after another.
type originScan struct {
	target int64
	from   string
	gaps   map[int64]*gapCount // by the target that has the runs
}

// resume describes a destination's origins until they end or the walk pauses.
func (sc *originScan) resume(w *walk, d *Destination, add func(Item[OriginInfo])) {
	if sc.target != d.id {
		*sc = originScan{target: d.id, gaps: map[int64]*gapCount{}}
	}
	d.vhost.broker.origins.save(w.tx)
	for more := true; more; {
		rows := store.Select[struct {
			Name string
			Via  int64
		}](w.tx, selectDevices, d.id, sc.from, originsAtOnce)
		for _, row := range rows {
			sc.from = row.Name
			if !w.proceed() {
				return
			}
			if row.Via != forgotten {
				gaps := sc.countGaps(w, d, row.Via)
				if w.paused {
					return
				}
				w.work += sliceWork / originsAtOnce
				add(described(w, row.Name, d.describeOrigin(w.tx, row.Name, gaps[row.Name])))
			}
			sc.from += "\x00"
		}
		more = len(rows) == originsAtOnce
	}
}

func (d *Destination) describeOrigin(tx *store.Tx, name string, gaps gapTotal) OriginInfo {
	all := d.vhost.broker.origins.devices
	info := OriginInfo{Origin: name, Gaps: gaps.gaps, Missing: gaps.missing, Vhost: d.vhost.name, Stream: d.name}
	direct := all.get(tx, deviceKey{d.id, name})
	via := all.get(tx, deviceKey{direct.via, name})
	direct.readLinks(tx)
	via.readLinks(tx)
	info.Connected = len(direct.links)+len(via.links) > 0
	if heard := max(direct.heard, via.heard); heard != 0 {
		info.LastHeard = time.UnixMilli(heard)
	}
	if via.lag != unknownLag {
		info.Lag = new(via.lag)
	}
	var last, at int64
	if via.runs != "" && tx.Get(selectRun, []any{new(string), new(int64), &last, &at}, via.target, via.runs, int64(math.MaxInt64)) {
		info.LastOffset, info.LastTime = &last, time.UnixMilli(at)
	}
	return info
}

type gapTotal struct{ gaps, missing int64 }

// gapCount adds up the gaps that a scan finds.
type gapCount struct {
	gapScan
	byOrigin map[string]gapTotal
}

func (g *gapCount) add(gap Gap) {
	total := g.byOrigin[gap.Origin]
	g.byOrigin[gap.Origin] = gapTotal{total.gaps + 1, total.missing + gap.Last - gap.First + 1}
}

// countGaps returns the gaps of each origin in the runs of the target via, unless the walk pauses first.
func (sc *originScan) countGaps(w *walk, d *Destination, via int64) map[string]gapTotal {
	g := sc.gaps[via]
	if g == nil {
		g = &gapCount{byOrigin: map[string]gapTotal{}}
		sc.gaps[via] = g
	}
	for !g.done && w.proceed() {
		w.work += g.step(w.tx, d, via, g.add)
	}
	return g.byOrigin
}

// DeleteOrigin takes a device off the list of a queue or a stream, until it connects or sends again. Its entries stay,
// and its repeats are still dropped.
func (s *Session) DeleteOrigin(tx *store.Tx, name, origin string) error {
	d, err := s.destination(auth.MayConfigure, name)
	if err != nil {
		return err
	}
	if d.describeOrigin(tx, origin, gapTotal{}).Connected {
		return fault.New(message.ErrConflict, "origin %.255q is connected", origin)
	}
	known := s.broker.origins.devices.get(tx, deviceKey{d.id, origin})
	if !known.stored || known.via == forgotten {
		return fault.New(message.ErrNotFound, "%s %q has no origin named %.255q", d.Kind, name, origin)
	}
	known.via = forgotten
	known.save(tx)
	return nil
}
