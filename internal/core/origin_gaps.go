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
	// runsPerBatch bounds a search's share of the loop. After a merge of filtered entries, each entry may be a run.
	runsPerBatch = 2048
	// afterSparseOrigins sorts after every identity that starts with SparseOrigin.
	afterSparseOrigins = "\x7f"
)

var selectLaterRuns = store.SQL("origin_run.later", `SELECT name, stream, first, last FROM origin_run
	WHERE target_id = ?+0 AND (stream, first) > (?, ?+0) ORDER BY stream, first LIMIT ?+0`)

// GapSearch is the option and the state of a search for gaps, and its result.
type GapSearch struct {
	Origin *string `opt:"origin" help:"only the gaps of this origin, including those of the exchange that it forwards to"`
	Gaps   []Gap
	// The search has read the runs up to the one of this stream and first offset. reached is that stream's highest offset
	// so far.
	stream         string
	first, reached int64
}

// FindGaps lists up to a thousand of a destination's gaps. It returns [ErrNotYet] until it has them.
func (s *Session) FindGaps(tx *store.Tx, name string, g *GapSearch) error {
	d, err := s.Destination(name)
	if err != nil {
		return err
	}
	s.broker.origins.save(tx)
	target := d.id
	own, lastOwn := d.ownOffsets(tx)
	if g.Origin != nil {
		if via := s.broker.origins.devices.get(tx, deviceKey{d.id, *g.Origin}).via; via != forgotten && via != d.id {
			target, own, lastOwn = via, "", -1
		}
	}
	runs := store.Select[struct {
		Name, Stream string
		First, Last  int64
	}](tx, selectLaterRuns, target, g.stream, g.first, int64(runsPerBatch))
	for _, r := range runs {
		if strings.HasPrefix(r.Stream, SparseOrigin) {
			g.stream, g.first = afterSparseOrigins, -1
			return ErrNotYet
		}
		if r.Stream != g.stream {
			g.reached = -1
		}
		if r.Stream == own {
			g.reached = max(g.reached, lastOwn)
		}
		if isAsked := g.Origin == nil || *g.Origin == r.Name; isAsked && r.First > g.reached+1 {
			g.Gaps = append(g.Gaps, Gap{r.Name, g.reached + 1, r.First - 1})
		}
		if len(g.Gaps) == mostGaps {
			return nil
		}
		g.stream, g.first, g.reached = r.Stream, r.First, max(g.reached, r.Last)
	}
	if len(runs) == runsPerBatch {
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
