package replay

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/offline/selection"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/ship/remote"
)

// Source is a file to merge, and the name of the origin that its entries get.
type Source struct {
	File   *reader.File
	Origin string
}

// Merger adds the streams of files to the streams with the same vhosts and names in a broker.
type Merger struct {
	Results []*Merged

	groups []*mergeGroup
}

// Merged says what a merge did to one stream.
type Merged struct {
	Vhost  string `json:"vhost"`
	Stream string `json:"stream"`
	Added  int64  `json:"added"`
	// Repeats counts the entries that the stream had already, and Damaged those that failed their checksums.
	Repeats int64 `json:"repeats"`
	Damaged int64 `json:"damaged"`
	// Gaps lists the offsets of each origin that the stream lacks, below the last one that it has. It is empty after a
	// merge of filtered entries.
	Gaps []Gap `json:"gaps"`
}

// Gap is a run of an origin's offsets.
type Gap struct {
	Origin string `json:"origin"`
	First  int64  `json:"first"`
	Last   int64  `json:"last"`
}

type mergeGroup struct {
	*Merged
	parts   []Part
	origins map[*reader.Destination]string
	chosen  *selection.Selection
	player  *Player
	// damagedBefore is chosen.Damaged as it was when player was made.
	damagedBefore int64
	// isFiltered says that entries are left out on purpose, so that gaps mean nothing.
	isFiltered bool
}

// NewMerger plans a merge of those streams of the sources for which wanted returns true. chosen selects
// among their entries.
func NewMerger(ctx context.Context, sources []Source, chosen *selection.Selection, wanted func(*reader.Destination) bool) (*Merger, error) {
	m, groups := &Merger{}, map[[2]string]*mergeGroup{}
	for _, source := range sources {
		all, err := source.File.Destinations(ctx)
		isFiltered, filterErr := source.File.IsFiltered(ctx)
		if err := errors.Join(err, filterErr, source.File.Release()); err != nil {
			return nil, err
		}
		for i := range all {
			d := &all[i]
			if d.Kind != reader.Stream || !wanted(d) {
				continue
			}
			g := groups[[2]string{d.Vhost, d.Name}]
			if g == nil {
				g = &mergeGroup{Merged: &Merged{Vhost: d.Vhost, Stream: d.Name}, chosen: chosen, origins: map[*reader.Destination]string{}}
				groups[[2]string{d.Vhost, d.Name}], m.groups, m.Results = g, append(m.groups, g), append(m.Results, g.Merged)
			}
			g.isFiltered = g.isFiltered || isFiltered || chosen.Filters()
			g.parts, g.origins[d] = append(g.parts, Part{source.File, d, reader.All}), source.Origin
		}
	}
	return m, nil
}

// Run merges each stream's entries by time. If the link is lost, Run can be called again and goes on where it stopped.
func (m *Merger) Run(ctx context.Context, link *remote.Coney, progress func(entries int64)) error {
	for ; len(m.groups) > 0; m.groups = slices.Delete(m.groups, 0, 1) {
		if err := m.groups[0].run(ctx, link, func(int64) { progress(m.Entries()) }); err != nil {
			return err
		}
	}
	return nil
}

// Entries counts the entries that have been added, or dropped as repeats.
func (m *Merger) Entries() (n int64) {
	for _, r := range m.Results {
		n += r.Added + r.Repeats
	}
	return n
}

// filesAtOnce bounds how many files are open. Entries are merged by time only among those files.
const filesAtOnce = 32

func (g *mergeGroup) run(ctx context.Context, link *remote.Coney, progress func(int64)) error {
	if err := link.Enter(g.Vhost); err != nil {
		return err
	}
	send, err := Address{Origins: func(d *reader.Destination) string { return g.origins[d] }}.Sink(link, g.parts)
	if err != nil {
		return err
	}
	if err := link.Call(nil, "SHOW-STREAM", g.Stream); err != nil { // fails if the name is a queue's
		return err
	}
	count := func(entries []reader.Entry) (int, error) {
		before := link.Duplicates
		confirmed, err := send(entries)
		g.Repeats += link.Duplicates - before
		g.Added += int64(confirmed) - (link.Duplicates - before)
		return confirmed, err
	}
	for len(g.parts) > 0 {
		parts := g.parts[:min(len(g.parts), filesAtOnce)]
		if g.player == nil {
			g.damagedBefore = g.chosen.Damaged
			if g.player, err = NewPlayer(ctx, parts, Options{Selection: g.chosen, Progress: progress}); err != nil {
				return err
			}
		}
		if err := g.player.Play(ctx, count); err != nil {
			return err
		}
		g.Damaged, g.player, g.parts = g.Damaged+g.chosen.Damaged-g.damagedBefore, nil, g.parts[len(parts):]
		for _, part := range parts {
			if err := part.File.Release(); err != nil {
				return err
			}
		}
	}
	g.Gaps = []Gap{}
	if g.isFiltered {
		return nil
	}
	return link.Call(func(item *proto.Frame) {
		first, firstErr := strconv.ParseInt(item.Option("first"), 10, 64)
		last, lastErr := strconv.ParseInt(item.Option("last"), 10, 64)
		if errors.Join(firstErr, lastErr) == nil {
			g.Gaps = append(g.Gaps, Gap{item.Option("origin"), first, last})
		}
	}, "GAPS", g.Stream)
}
