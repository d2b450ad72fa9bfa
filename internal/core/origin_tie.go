package core

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"strings"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/stream"
)

// A user who is tied to an origin writes only under that name, and adds only to sets of runs that are that origin's. If
// the user names a stream whose runs are another origin's, its messages get a private identity instead. A refusal would
// stop a device for good in innocent cases: devices that start from copies of one file, or a device that is renamed.

// privateMark starts a private identity.
const privateMark = "+"

// TiedOrigin returns the origin that the session's user is tied to, or "".
func (s *Session) TiedOrigin() string {
	if u := s.account(); u != nil {
		return u.Origin
	}
	return ""
}

// permitOrigin refuses an origin's name if the session's user is tied to another.
func (s *Session) permitOrigin(name string) error {
	if tied := s.TiedOrigin(); tied != "" && tied != name {
		return s.refusal("is tied to the origin %q, and may not write as %.255q", tied, name)
	}
	return nil
}

// permitRewriting is for anything that a client does to a stream but append to it. The stream holds other devices'
// entries, so a tied user needs the configure right for that. d may be nil.
func (s *Session) permitRewriting(d *Destination) error {
	if d == nil || d.Stream == nil || s.TiedOrigin() == "" || s.May(auth.MayConfigure, d.name) {
		return nil
	}
	return s.refusal("is tied to an origin, and without the configure right may only append to stream %.255q", d.name)
}

// TieUser makes an origin the only one that a user may write as. An empty origin removes the tie.
func (s *Session) TieUser(tx *store.Tx, name, origin string) error {
	u, err := s.findUserAsAdmin(name)
	if err != nil {
		return err
	}
	a := u.Account
	a.Origin = origin
	return s.SetAccount(tx, a)
}

// mayKeepLinks reports whether the session's user may still be each device that the session has a link for.
func (s *Session) mayKeepLinks() bool {
	isAnothers := func(l *OriginLink) bool { return s.permitOrigin(l.device.name) != nil }
	return !slices.ContainsFunc(s.links.opened, isAnothers) && !slices.ContainsFunc(slices.Collect(maps.Values(s.links.implied)), isAnothers)
}

// claim says how one origin stands to the runs of a stream that it names.
type claim struct {
	stream string // as store.Origin has it
	// private is the name of that stream which no other origin can use.
	private string
	// ofEra is the standing of the runs by which repeats are dropped, and ofWhole of those in which gaps are found.
	ofEra, ofWhole standing
}

type standing uint8

const (
	unclaimed standing = iota // there are no runs
	claimedBySelf
	claimedByOther
	keptPrivate // the origin has runs under its private identity
)

func (s standing) isForeign() bool { return s >= claimedByOther }

var selectRunNames = store.SQL("origin_run.names", `SELECT name FROM origin_run WHERE target_id = ?+0 AND stream >= ? AND stream < ?
	ORDER BY stream DESC, first DESC LIMIT 32`)

// privateStream returns the private name of a stream, with its era.
func privateStream(stream, origin string) string {
	identity, era := format.CutEra(stream)
	sum := sha256.Sum256([]byte(origin + "\x00" + identity))
	private := privateMark + hex.EncodeToString(sum[:16])
	if strings.HasPrefix(stream, SparseOrigin) {
		private = SparseOrigin + private
	}
	return format.InEra(private, era)
}

// claimOn returns how the device stands to a stream. own is the name of the target's own entries, if it is a stream.
func (d *device) claimOn(tx *store.Tx, stream string, own func() string) *claim {
	c := &d.claim
	if c.stream == stream && c.ofEra != unclaimed {
		return c
	}
	d.all.broker.origins.save(tx)
	*c = claim{stream: strings.Clone(stream), private: privateStream(stream, d.name)}
	c.ofEra = d.standingOf(c.stream, c.private, func(stream string) []string { return d.namesInEra(tx, stream) })
	isReserved := strings.Contains(stream, privateMark) || strings.Contains(stream, filterMark) || stream == own()
	if isReserved {
		c.ofEra = max(c.ofEra, claimedByOther)
	}
	identity, _ := format.CutEra(c.stream)
	privateIdentity, _ := format.CutEra(c.private)
	c.ofWhole = d.standingOf(identity, privateIdentity, func(set string) []string { return d.namesInRuns(tx, set, set+"\x00") })
	if strings.Contains(identity, privateMark) {
		c.ofWhole = max(c.ofWhole, claimedByOther)
	}
	return c
}

func (d *device) standingOf(shared, private string, namesIn func(string) []string) standing {
	if len(namesIn(private)) > 0 {
		return keptPrivate
	}
	switch names := namesIn(shared); {
	case len(names) == 0:
		return unclaimed
	case slices.Contains(names, d.name):
		return claimedBySelf
	}
	return claimedByOther
}

// namesInEra returns the origins of the newest runs that could make a message of this stream a repeat, with any filter.
func (d *device) namesInEra(tx *store.Tx, stream string) []string {
	set := keyOf(d.target, &store.Origin{Stream: stream}).stream
	names := d.namesInRuns(tx, set, set+"\x00")
	for _, sparse := range []string{SparseOrigin, SparseOrigin + SparseOrigin} {
		filtered := sparse + strings.TrimLeft(stream, SparseOrigin)
		names = append(names, d.namesInRuns(tx, filtered+filterMark, filtered+string(filterMark[0]+1))...)
	}
	return names
}

func (d *device) namesInRuns(tx *store.Tx, from, below string) (names []string) {
	var name string
	tx.Each(selectRunNames, []any{&name}, func() bool {
		names = append(names, name)
		return true
	}, d.target, from, below)
	return names
}

// planOrigin decides whether the plan's message is a repeat for a target, and under which origin it is stored if not.
// to is nil if the target is an exchange.
func (s *Session) planOrigin(tx *store.Tx, p *plan, t *target, to *stream.Stream) error {
	origin, all := p.origin, s.broker.origins
	p.originTarget = t
	if p.tied != "" && origin.Name == "" {
		origin = new(*origin)
		origin.Name, p.origin = p.tied, origin
	}
	if to != nil && to.IsOwn(tx, origin) || all.has(tx, t.id, origin) {
		p.receipt.Duplicate = true
		return nil
	}
	if err := s.permitOrigin(origin.Name); err != nil {
		return err
	}
	c := all.devices.get(tx, deviceKey{t.id, origin.Name}).claimOn(tx, origin.Stream, func() string {
		if to == nil {
			return ""
		}
		return to.IdentityAt(tx, to.Info().LastOffset+1)
	})
	isPrivate := func(s standing) bool { return s == keptPrivate || s.isForeign() && p.tied != "" }
	if isPrivate(c.ofWhole) || isPrivate(c.ofEra) {
		p.gaps.shared, _ = format.CutEra(c.stream)
		p.gaps.private, _ = format.CutEra(c.private)
	}
	if !isPrivate(c.ofEra) {
		return nil
	}
	if len(c.private) > codec.MaxShortText {
		return fault.Invalid("the era of the origin's stream is too long")
	}
	p.origin = new(*origin)
	p.origin.Stream = c.private
	p.receipt.Duplicate = all.has(tx, t.id, p.origin)
	return nil
}
