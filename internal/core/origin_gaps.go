package core

import (
	"strings"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
)

// Gap is a run of an origin's offsets that a queue or a stream has not received, although it has received a later
// offset of that origin.
type Gap struct {
	Origin string `opt:"origin,always"`
	First  int64  `opt:"first,always"`
	Last   int64  `opt:"last,always"`
}

const (
	mostGaps = 1000
	// runsAtOnce bounds a scan's share of the loop. After a merge of filtered entries, each entry may be a run.
	runsAtOnce = 1024
	// afterSparseOrigins sorts after every identity that starts with SparseOrigin.
	afterSparseOrigins = "\x7f"
)

var selectRuns = store.SQL("origin_run.list", `SELECT stream, first, last, name FROM origin_run
	WHERE target_id = ?+0 AND (stream, first) > (?, ?+0) ORDER BY stream, first LIMIT ?+0`)

// gapScan finds the gaps between a target's runs, a page of runs at a time.
type gapScan struct {
	done bool
	// These describe the last run that was read. reached is the highest offset of its stream so far.
	stream         string
	first, reached int64
}

// step reads the next runs of target, calls found with each gap, and returns how many runs it has read. target is d, or
// an exchange that routes to d.
func (g *gapScan) step(tx *store.Tx, d *Destination, target int64, found func(Gap)) (read int) {
	own, ownLast := "", int64(-1)
	if target == d.id {
		own, ownLast = d.ownOffsets(tx)
	}
	var stream, name string
	var first, last int64
	skipsSparse := false
	tx.Each(selectRuns, []any{&stream, &first, &last, &name}, func() bool {
		read++
		if strings.HasPrefix(stream, SparseOrigin) {
			g.stream, g.first, skipsSparse = afterSparseOrigins, -1, true
			return false
		}
		if stream != g.stream {
			g.reached = -1
		}
		if stream == own {
			g.reached = max(g.reached, ownLast)
		}
		if first > g.reached+1 {
			found(Gap{name, g.reached + 1, first - 1})
		}
		g.stream, g.first, g.reached = stream, first, max(g.reached, last)
		return true
	}, target, g.stream, g.first, runsAtOnce)
	g.done = read < runsAtOnce && !skipsSparse
	return read
}

// GapSearch is the option and the state of a search for gaps, and its result.
type GapSearch struct {
	Origin *string `opt:"origin" help:"only the gaps of this origin, including those of the exchange that it forwards to"`
	Gaps   []Gap
	scan   gapScan
}

// FindGaps lists up to a thousand of a destination's gaps. It returns [ErrNotYet] until it has them.
func (s *Session) FindGaps(tx *store.Tx, name string, g *GapSearch) error {
	d, err := s.Destination(name)
	if err != nil {
		return err
	}
	s.broker.origins.save(tx)
	target := d.id
	if g.Origin != nil {
		if via := s.broker.origins.devices.get(tx, deviceKey{d.id, *g.Origin}).via; via != forgotten && via != d.id {
			target = via
		}
	}
	g.scan.step(tx, d, target, func(gap Gap) {
		if isAsked := g.Origin == nil || *g.Origin == gap.Origin; isAsked && len(g.Gaps) < mostGaps {
			g.Gaps = append(g.Gaps, gap)
		}
	})
	if !g.scan.done && len(g.Gaps) < mostGaps {
		return ErrNotYet
	}
	return nil
}

// ownOffsets returns a stream's identity and last offset. Its own entries are no gap when a copy of it is merged in.
func (d *Destination) ownOffsets(tx *store.Tx) (identity string, last int64) {
	if d.Stream == nil {
		return "", -1
	}
	last = d.Stream.Info().LastOffset
	identity, _ = format.CutEra(d.Stream.IdentityAt(tx, last+1)) // the newest era is the one that is likely to be cached
	return identity, last
}
