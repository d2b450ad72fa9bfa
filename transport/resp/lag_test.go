package resp_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/stream"
)

// Readers move about while entries are added, deleted and trimmed. The entry at offset n has the id n+1.
func TestALagCountsOnlyTheEntriesThatAreLeft(t *testing.T) {
	s := start(t)
	brokertest.Must(t, s.DeclareStream(t.Context(), "s", stream.Options{SegmentBytes: 200}))
	c, random := s.dial(), rand.New(rand.NewPCG(1, 2))
	c.check("XGROUP CREATE s g 0", "+OK")
	var kept []int64
	var next int64
	for step := range 300 {
		c.fill(4, func(i int) string { return fmt.Sprint("XADD s ", next+int64(i), " body 12345") })
		kept, next = append(kept, next, next+1, next+2, next+3), next+4
		gone := random.IntN(len(kept))
		c.do(fmt.Sprint("XDEL s ", kept[gone]+1))
		kept = slices.Delete(kept, gone, gone+1)
		if step%50 == 49 {
			c.do(fmt.Sprint("XTRIM s MAXLEN ", len(kept)-20))
			kept = kept[20:]
		}
		if step == 200 {
			s.restart()
			c = s.dial()
		}

		at := random.Int64N(next + 1)
		before, _ := slices.BinarySearch(kept, at)
		c.do(fmt.Sprint("XGROUP SETID s g ", at))
		brokertest.Must(t, s.SetOffset(t.Context(), "s", "named", stream.AtOffset(at)))
		groups, err := s.Groups(t.Context(), "s")
		brokertest.Must(t, err)
		offsets, err := s.Offsets(t.Context(), "s")
		brokertest.Must(t, err)
		want := int64(len(kept) - before)
		equal(t, []int64{groups[0].Lag, offsets[0].Lag}, []int64{want, want})
	}
}

func TestInspectAndTheViewLeaveDeletedEntriesOutOfALag(t *testing.T) {
	s := start(t)
	c := s.dial()
	c.fill(6, func(i int) string { return fmt.Sprint("XADD s ", i, " body x") })
	c.check("XGROUP CREATE s g 2", "+OK", "XDEL s 1 4 6", ":3")
	brokertest.Must(t, s.SetOffset(t.Context(), "s", "named", stream.AtOffset(3)))
	brokertest.Must(t, s.Close())
	file, err := reader.Open(t.Context(), s.path)
	brokertest.Must(t, err)
	defer func() { brokertest.Must(t, file.Close()) }()
	summary, err := file.Inspect(t.Context())
	brokertest.Must(t, err)
	equal(t, summary.Destinations[0].Consumers, []reader.Consumer{{Name: "named", Kind: "consumer", Lag: 1}, {Name: "g", Kind: "group", Lag: 2}})
	db, err := sqlx.Open("sqlite", s.path)
	brokertest.Must(t, err)
	defer func() { brokertest.Must(t, db.Close()) }()
	var lag int
	brokertest.Must(t, db.Get(&lag, "SELECT lag FROM consumer_offsets"))
	equal(t, lag, 1)
}
