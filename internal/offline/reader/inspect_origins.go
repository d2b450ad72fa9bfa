package reader

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/coney/coney/internal/format"
)

// These limits bound the memory of a stream's summary while it is made, and afterwards.
const (
	mostCountedOrigins = 50_000
	mostListedOrigins  = 1000
)

// OriginSummary says which devices and files a stream's entries came from.
type OriginSummary struct {
	Count int64 `json:"count"`
	// Incomplete says that the stream has more origins than can be counted. The summary covers those that came first.
	Incomplete bool `json:"incomplete,omitempty"`
	// Items starts with the origin that has been silent longest. It may have fewer than Count.
	Items []OriginContent `json:"items"`
}

// OriginContent describes the entries of one origin. First and Last are original times.
type OriginContent struct {
	Origin  string    `json:"origin"`
	Entries int64     `json:"entries"`
	First   time.Time `json:"first"`
	Last    time.Time `json:"last"`
}

// originTally counts some entries of one origin.
type originTally struct {
	Origin                    string
	Entries, Earliest, Latest int64
}

var tallyOrigins = format.Expand(`SELECT origin, count(*) AS entries, min($ENTRY_FIRST_STORED) AS earliest, max($ENTRY_FIRST_STORED) AS latest
	FROM entry WHERE key BETWEEN ? AND ? AND origin <> '' GROUP BY origin`)

// surveyOrigins summarises the origins in the runs of a stream's entries.
func (f *File) surveyOrigins(ctx context.Context, runs []rowSummary) (summary OriginSummary, err error) {
	tallies := map[string]*originTally{}
	for _, run := range runs {
		if run.Foreign == 0 {
			continue
		}
		var found []*originTally
		err := f.Read(ctx, func(c *Conn) error {
			found = nil
			return c.SelectContext(ctx, &found, tallyOrigins, run.First, run.Last)
		})
		if err != nil {
			return summary, err
		}
		for _, more := range found {
			switch t := tallies[more.Origin]; {
			case t != nil:
				t.Entries, t.Earliest, t.Latest = t.Entries+more.Entries, min(t.Earliest, more.Earliest), max(t.Latest, more.Latest)
			case len(tallies) < mostCountedOrigins:
				tallies[more.Origin] = more
			default:
				summary.Incomplete = true
			}
		}
	}
	sorted := slices.SortedFunc(maps.Values(tallies), func(a, b *originTally) int {
		return cmp.Or(cmp.Compare(a.Latest, b.Latest), cmp.Compare(a.Origin, b.Origin))
	})
	summary.Count = int64(len(sorted))
	for _, t := range sorted[:min(len(sorted), mostListedOrigins)] {
		summary.Items = append(summary.Items, OriginContent{t.Origin, t.Entries, Time(t.Earliest), Time(t.Latest)})
	}
	return summary, nil
}
