// Package replay sends the messages of files to a sink. It keeps the order of each queue and stream, merges several by
// time, and can keep the original pace. The commands replay, export and merge differ only in their sinks.
package replay

import (
	"container/heap"
	"context"

	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/offline/selection"
	"github.com/coney/coney/internal/store"
)

// track is a part that is being read.
type track struct {
	cursor *reader.Cursor
	page   []reader.Entry
	index  int
	stage  int
}

// tracks is a heap of the tracks that have an entry left, ordered by their stages and the time of that entry.
type tracks []*track

func (t *tracks) Len() int      { return len(*t) }
func (t *tracks) Swap(i, j int) { (*t)[i], (*t)[j] = (*t)[j], (*t)[i] }
func (t *tracks) Push(any)      {} // no track is added after heap.Init

func (t *tracks) Pop() any {
	*t = (*t)[:len(*t)-1]
	return nil
}

func (t *tracks) Less(i, j int) bool {
	a, b := (*t)[i], (*t)[j]
	if a.stage != b.stage {
		return a.stage < b.stage
	} else if a.stage != queuesAndStreams {
		return a.index < b.index
	}
	return a.page[0].Time < b.page[0].Time || a.page[0].Time == b.page[0].Time && a.index < b.index
}

// feed merges parts by time, and keeps the order within each part.
type feed struct {
	cursors []*reader.Cursor
	tracks  tracks
	chosen  *selection.Selection
}

// feedBytes is about how much a feed reads ahead, however many parts it has.
const feedBytes = 4 << 20

func newFeed(ctx context.Context, parts []Part, chosen *selection.Selection) (*feed, error) {
	f := &feed{chosen: chosen}
	for i, part := range parts {
		if part.HasOffsets() {
			part.First = max(part.First, chosen.FirstOffset(part.From.ID))
		}
		cursor, err := part.File.NewCursor(ctx, part.From, part.Range)
		if err != nil {
			return nil, err
		}
		cursor.PageBytes, cursor.ReadsState = min(feedBytes/len(parts), store.PageBytes), chosen.NeedsState()
		t := &track{cursor: cursor, index: i, stage: part.stage()}
		if err := f.refill(ctx, t); err != nil {
			return nil, err
		}
		f.cursors = append(f.cursors, cursor)
		if len(t.page) > 0 {
			f.tracks = append(f.tracks, t)
		}
	}
	heap.Init(&f.tracks)
	return f, nil
}

// refill reads pages until it finds entries that are selected, or reaches the end.
func (f *feed) refill(ctx context.Context, t *track) error {
	for len(t.page) == 0 {
		page, err := t.cursor.Next(ctx)
		if len(page) == 0 {
			return err
		}
		t.page = page[:0]
		for i := range page {
			if keep, err := f.chosen.Keep(ctx, &page[i]); err != nil {
				return err
			} else if keep {
				t.page = append(t.page, page[i])
			}
		}
	}
	return nil
}

// peek returns the next entry, or nil at the end.
func (f *feed) peek() *reader.Entry {
	if len(f.tracks) == 0 {
		return nil
	}
	return &f.tracks[0].page[0]
}

// advance moves past the entry that peek returned. After an error the feed must not be used.
func (f *feed) advance(ctx context.Context) error {
	t := f.tracks[0]
	t.page = t.page[1:]
	err := f.refill(ctx, t)
	if len(t.page) == 0 {
		heap.Pop(&f.tracks)
	} else if len(f.tracks) > 1 {
		heap.Fix(&f.tracks, 0)
	}
	return err
}
