package core

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
)

const (
	// silenceOfPlainPuts is how long a device that only sends PUT and PING may be silent before it counts as gone. Such
	// a device does not state its timeout. By default it pings after 30 idle seconds.
	silenceOfPlainPuts = 45 * time.Second
	// maxImpliedLinks is how many origins and targets can count as connected through one connection that opens no link.
	maxImpliedLinks = 4096
	unknownLag      = -1
)

// OriginLink says that a session is a device which sends to a queue, a stream or an exchange. The device is connected
// while it has an open link.
type OriginLink struct {
	opened time.Time
	heard  atomic.Int64 // the time from opened until the device was last heard
	lag    atomic.Int64

	// Only the loop uses these fields.
	session *Session
	device  *device
	to      string // the target's name, for the log
	logged  bool
	closed  bool
	// wall is the result of heardAt for these values of heard and of the clock's skew, or 0.
	wall, wallOfHeard, wallOfSkew int64
}

// originLinks is what a session keeps about the devices that it speaks for.
type originLinks struct {
	opened []*OriginLink // by OpenOriginLink

	// A session that opens no link gets an implied one for each origin and target of its messages.
	implied   map[deviceKey]*OriginLink
	impliedIn *devices // a dropped batch replaces the devices, and the implied links are then void
	lastHeard int64    // steady time
	// silence is how long the session may be silent before its implied links close. 0 means any time.
	silence time.Duration
	watch   store.Task

	sendsCopies bool
}

// OpenOriginLink says that the session is the device called origin, and sends to the queue or stream called target, or
// to that exchange if route is true. A dropped batch ends the session. Closing the session closes the link.
func (s *Session) OpenOriginLink(tx *store.Tx, target string, route bool, origin string) (*OriginLink, error) {
	to, err := s.putTarget(target, route)
	if err != nil {
		return nil, err
	}
	if origin == "" {
		return nil, fault.Invalid("a link needs the name of its origin")
	}
	if err := checkShort("origin", origin); err != nil {
		return nil, err
	}
	if err := s.permitOrigin(origin); err != nil {
		return nil, err
	}
	d := s.broker.origins.devices.get(tx, deviceKey{to.id, origin})
	if !d.stored {
		if err := tx.RoomFor(store.ForMoving, 1, len(origin)); err != nil {
			return nil, err
		}
	}
	l := s.newOriginLink(tx, d, target, true)
	s.links.opened = append(s.links.opened, l)
	s.Pin()
	return l, nil
}

// putTarget finds the queue, the stream or the named exchange that the session wants to put messages to.
func (s *Session) putTarget(name string, route bool) (*target, error) {
	if !route {
		d, err := s.destination(auth.MayWrite, name)
		if err != nil {
			return nil, err
		}
		return &d.target, nil
	}
	if name == "" {
		return nil, fault.Invalid("a link cannot go to the default exchange")
	}
	_, x, err := s.publishExchange(name)
	if err != nil {
		return nil, err
	}
	return &x.target, nil
}

func (s *Session) newOriginLink(tx *store.Tx, d *device, to string, logged bool) *OriginLink {
	l := &OriginLink{opened: time.Now(), session: s, device: d, to: to, logged: logged}
	l.lag.Store(unknownLag)
	if logged {
		tx.Log.Info("a device has connected", l.logAttributes()...)
	}
	d.addLink(tx, l)
	return l
}

func (l *OriginLink) logAttributes() []any {
	return []any{"origin", l.device.name, "to", l.to, "vhost", l.session.vhostName, "address", l.session.Address}
}

// Heard notes that bytes have arrived from the device. Any goroutine may call it.
func (l *OriginLink) Heard() { l.heard.Store(int64(time.Since(l.opened))) }

// SetLag notes that n messages wait on the device. Any goroutine may call it.
func (l *OriginLink) SetLag(n int64) { l.lag.Store(max(n, 0)) }

// heardAt returns when the device was last heard on this link, in Unix milliseconds.
func (l *OriginLink) heardAt(tx *store.Tx) int64 {
	if heard := l.heard.Load(); l.wall == 0 || heard != l.wallOfHeard || tx.Skew() != l.wallOfSkew {
		l.wall = tx.Wall() - (time.Since(l.opened) - time.Duration(heard)).Milliseconds()
		l.wallOfHeard, l.wallOfSkew = heard, tx.Skew()
	}
	return l.wall
}

// Close ends the link, and logs the cause, which may be nil. Later calls do nothing. tx is nil after a dropped batch.
func (l *OriginLink) Close(tx *store.Tx, cause error) {
	if l.closed {
		return
	}
	l.closed = true
	s := l.session
	if slices.Contains(s.links.opened, l) {
		s.links.opened = without(s.links.opened, l)
		s.Unpin()
	}
	if l.logged {
		attributes := l.logAttributes()
		if cause != nil {
			attributes = append(attributes, "cause", cause)
		}
		s.broker.config.Log.Info("a device has disconnected", attributes...)
	}
	if tx != nil && l.device.all == s.broker.origins.devices {
		l.device.removeLink(tx, l)
	}
}

// closeOriginLinks closes all the session's links. tx is nil after a dropped batch.
func (s *Session) closeOriginLinks(tx *store.Tx, cause error) {
	for len(s.links.opened) > 0 {
		s.links.opened[0].Close(tx, cause)
	}
	for _, l := range s.links.implied {
		l.Close(tx, cause)
	}
	s.links.implied = nil
	if tx != nil {
		tx.Cancel(&s.links.watch)
	}
}

// implyLink notes that the session has sent a message of a device. If the session has opened no link, it is taken to be
// that device. pings says that the client pings while it is idle, so that silence means that it has gone.
func (s *Session) implyLink(tx *store.Tx, d *device, to string, pings bool) {
	links := &s.links
	if len(links.opened) > 0 {
		return
	}
	if s.client == nil { // a single request has no connection
		d.heard = tx.Wall()
		d.saveSoon(tx)
		return
	}
	if links.impliedIn != d.all {
		links.implied, links.impliedIn = nil, d.all
	}
	if links.implied[d.deviceKey] == nil && len(links.implied) < maxImpliedLinks {
		if links.implied == nil {
			links.implied = map[deviceKey]*OriginLink{}
		}
		links.implied[d.deviceKey] = s.newOriginLink(tx, d, to, pings)
	}
	if pings && links.silence == 0 {
		links.silence, links.watch.Do = silenceOfPlainPuts, s.checkSilence
	}
	s.hear(tx)
	if l := links.implied[d.deviceKey]; l != nil {
		l.Heard()
	}
}

// Heard notes that the session's client has sent a command, such as a ping.
func (s *Session) Heard(tx *store.Tx) {
	if len(s.links.implied) == 0 || s.links.impliedIn != s.broker.origins.devices {
		return
	}
	s.hear(tx)
	for _, l := range s.links.implied {
		l.Heard()
	}
	tx.Charge(len(s.links.implied)/16, 0)
}

// hear restarts the time for which the session may be silent. If that time had run out, the client pings less often
// than was assumed. It then counts as connected again, and gets more time.
func (s *Session) hear(tx *store.Tx) {
	links := &s.links
	silent := time.Duration(tx.Now()-links.lastHeard) * time.Millisecond
	links.lastHeard = tx.Now()
	if links.silence == 0 || tx.Due(&links.watch) != 0 {
		return
	}
	for key, l := range links.implied {
		if l.closed {
			links.silence = max(links.silence, silent*3/2)
			links.implied[key] = s.newOriginLink(tx, links.impliedIn.get(tx, key), l.to, l.logged)
		}
	}
	tx.At(&links.watch, tx.Now()+links.silence.Milliseconds())
}

func (s *Session) checkSilence(tx *store.Tx) {
	links := &s.links
	if due := links.lastHeard + links.silence.Milliseconds(); due > tx.Now() {
		tx.At(&links.watch, due)
		return
	}
	for _, l := range links.implied {
		l.Close(tx, fault.Invalid("silent for %s", links.silence))
	}
}
