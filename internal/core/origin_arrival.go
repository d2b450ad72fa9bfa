package core

import (
	"math"
	"strings"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/latest"
	"github.com/coney/coney/message"
)

// SendsCopies says that the session's puts are merged or imported, and do not come from the devices that they name.
func (s *Session) SendsCopies() { s.links.sendsCopies = true }

// sendsCopies reports whether a put comes from a file, and not over a link. The commands that merge and import either
// reach the file itself, or use transactions, or have caused a call of SendsCopies.
func (s *Session) sendsCopies(inTransaction bool) bool {
	if len(s.links.opened) > 0 || s.Protocol == forwarder.Protocol {
		return false
	}
	return s.Privileged || inTransaction || s.links.sendsCopies
}

// receive remembers the plan's origin, and reports whether the target has had the message before. Planning has checked
// that already, but an earlier step of the same transaction may have had the same origin.
func (p *plan) receive(tx *store.Tx) (isRepeat bool) {
	s, t := p.session, p.originTarget
	all := s.broker.origins
	isRepeat = p.receipt.Duplicate || all.has(tx, t.id, p.origin)
	if isRepeat && (p.copied || s.permitOrigin(p.origin.Name) != nil) {
		return true
	}
	d := all.devices.get(tx, deviceKey{t.id, p.origin.Name})
	if !isRepeat {
		d.noteRuns(tx, p.origin, p.copied)
		all.add(tx, t.id, p.origin, p.gaps)
	}
	if !p.copied && !s.Privileged && d.stored {
		s.implyLink(tx, d, t.name, true)
	}
	return isRepeat
}

// noteRuns keeps the device's row pointing to the set of runs that has its newest message.
func (d *device) noteRuns(tx *store.Tx, origin *store.Origin, copied bool) {
	if d.runsOf.stream == origin.Stream && d.runsOf.filter == origin.Filter && d.via == d.target {
		return
	}
	runs := keyOf(d.target, origin).stream
	if runs == d.runs || d.runs == "" || !copied || d.precedes(tx, runs, origin) {
		d.runs = strings.Clone(runs)
		d.runsOf.stream, d.runsOf.filter = strings.Clone(origin.Stream), strings.Clone(origin.Filter)
	}
	if !copied || d.via == forgotten {
		d.via = d.target
	}
	d.save(tx)
}

// precedes reports whether the device's newest message is older than a copy that belongs to another set of runs.
func (d *device) precedes(tx *store.Tx, runs string, origin *store.Origin) bool {
	newest := d.all.broker.origins.find(tx, originKey{d.target, d.runs}, math.MaxInt64-1)
	arrived := store.Origin{Stream: runs, Offset: origin.Offset, Time: origin.Time}
	return latest.IsNewer(&arrived, &store.Origin{Stream: d.runs, Offset: newest.last, Time: newest.time}, true)
}

// addTo stores the plan's message in one destination, with the origin that it has or that its publisher is tied to.
func (p *plan) addTo(tx *store.Tx, d *Destination, m *message.Message) place {
	m = p.arrival.copyFor(d, m)
	origin := p.origin
	switch {
	case d.Stream == nil:
	case origin == nil && p.tied != "":
		origin = p.session.ownOrigin(tx, d)
	case origin != nil && p.originTarget != &d.target:
		if known := d.vhost.broker.origins.devices.get(tx, deviceKey{d.id, origin.Name}); known.via != p.originTarget.id {
			known.via = p.originTarget.id
			known.save(tx)
		}
	}
	if d.Stream != nil && p.copied {
		id := d.Stream.NextID(tx)
		return place{d.Stream.AppendCopy(tx, m, id, origin), id}
	}
	return d.engine.add(tx, m, p.past, origin)
}

// originName returns the name of the origin that the plan's message has or that its publisher is tied to, or "".
func (p *plan) originName() string {
	if p.origin != nil {
		return p.origin.Name
	}
	return p.tied
}

// ownOrigin returns the origin of an entry that the session's client is about to append to a stream, and notes that
// the device was heard. It returns nil unless the session's user is tied to an origin.
func (s *Session) ownOrigin(tx *store.Tx, to *Destination) *store.Origin {
	name := s.TiedOrigin()
	if name == "" {
		return nil
	}
	d := s.broker.origins.devices.get(tx, deviceKey{to.id, name})
	if !d.stored || d.via == forgotten {
		d.via = d.target
		d.save(tx)
	}
	s.implyLink(tx, d, to.name, false)
	return &store.Origin{Name: name}
}
