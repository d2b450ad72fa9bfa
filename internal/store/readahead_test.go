package store

import (
	"testing"
	"testing/synctest"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/message"
)

// numbers is a source of rows of one size, at the positions below end.
type numbers struct {
	end  int64
	size int
}

func (n numbers) ReadAfter(_ *Tx, position int64, limit int) (page []MessageRow) {
	for p := position + 1; p < n.end && len(page) < limit && len(page)*n.size < PageBytes; p++ {
		page = append(page, MessageRow{Message: &message.Message{}, RowID: format.Key(1, p), Size: n.size})
	}
	return page
}

// take pops the rows from one position up to another, as a consumer would.
func take(t *testing.T, tx *Tx, c *Cache, source Source, from, to int64) {
	t.Helper()
	for p := from; p < to; p++ {
		if len(c.Rows()) == 0 {
			c.Fill(tx, source, source.ReadAfter(tx, p-1, c.NextPage()))
		}
		if got := format.Position(c.Rows()[0].RowID); got != p {
			t.Errorf("got position %d, want %d", got, p)
		}
		c.Pop(tx)
	}
}

func TestAnIdleLoopReadsAheadForFastConsumersOnly(t *testing.T) {
	for name, c := range map[string]struct {
		source      numbers
		taken       int64
		cleared     bool
		least, most int
	}{
		"fast":       {source: numbers{5000, 100}, taken: 100, least: aheadRows, most: aheadRows + longestPage},
		"near end":   {source: numbers{500, 100}, taken: 100, least: 400, most: 400},
		"large":      {source: numbers{5000, 64 << 10}, taken: 100, least: 15, most: 24},
		"slow":       {source: numbers{5000, 100}, taken: 2, least: 3, most: 3},
		"since gone": {source: numbers{5000, 100}, taken: 100, cleared: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := openTest(t, Config{})
				defer s.Close() //nolint:errcheck // Other tests check that.
				var cache Cache
				_ = s.do(func(tx *Tx) {
					if take(t, tx, &cache, c.source, 0, c.taken); c.cleared {
						cache.Clear(tx)
					}
				})
				synctest.Wait()
				_ = s.do(func(tx *Tx) {
					if held := len(cache.Rows()); held < c.least || held > c.most {
						t.Errorf("the cache holds %d rows, want %d to %d", held, c.least, c.most)
					}
					take(t, tx, &cache, c.source, c.taken, c.source.end)
				})
			})
		})
	}
}

func TestReadingAheadLeavesHalfTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := openTest(t, Config{})
		defer s.Close() //nolint:errcheck // Other tests check that.
		caches := make([]Cache, 20)
		_ = s.do(func(tx *Tx) {
			for i := range caches {
				take(t, tx, &caches[i], numbers{5000, 100}, 0, 100)
			}
		})
		synctest.Wait()
		_ = s.do(func(tx *Tx) {
			if got := tx.caches.bytes; got < cacheBytes/2 || got > cacheBytes/2+PageBytes {
				t.Errorf("the caches hold %d bytes", got)
			}
		})
	})
}
