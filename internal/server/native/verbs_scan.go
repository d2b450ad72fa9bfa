package native

import (
	"context"
	"strconv"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/search"
	"github.com/coney/coney/internal/store"
)

// scanVerbs may read all of a stream, which they do off the loop.
func scanVerbs() []*Verb {
	return []*Verb{
		define("TIMELINE name", "count a stream's entries in spans of equal time", (*responder).timeline),
		define("PLOT name", "show a number in a stream's entries over time, thinned so that spikes remain", (*responder).plot),
	}
}

// scanOptions are the options that TIMELINE and PLOT share.
type scanOptions struct {
	Original bool `opt:"origin-time" help:"go by the entries' original times, and not by when they were appended"`
	search.Filter
}

func (o scanOptions) between(since, until time.Time) reader.ScanOptions {
	return reader.ScanOptions{Span: reader.Span{Since: since, Until: until}, Original: o.Original, Filter: o.Filter}
}

// timeline keeps a timeline's progress beside its options, since it takes many batches.
type timeline struct {
	core.TimelineOptions
	scanOptions

	indexed *core.Timeline // the progress of a timeline that needs no scan
	scan    core.StreamScan
	scanned []reader.SpanCount
}

func (r *responder) timeline(tx *store.Tx, args []string, t *timeline) error {
	if filter := t.Filter; filter.IsZero() && !t.Original {
		if t.indexed == nil {
			t.indexed = &core.Timeline{Name: args[0], Options: t.TimelineOptions}
		}
		err := r.session.Timeline(tx, t.indexed)
		return list(r, t.indexed.Spans, err)
	}
	err := r.session.ScanStream(tx, args[0], &t.scan, func(ctx context.Context, s core.StreamInFile) (err error) {
		t.scanned, err = reader.LiveStream(s).Timeline(ctx, t.between(t.Since, t.Until), t.MostSpans())
		return err
	})
	if err != nil { // the scan may still be writing its result
		return err
	}
	return list(r, t.scanned, nil)
}

// plot keeps a plot's progress beside its options.
type plot struct {
	Field string    `opt:"field" help:"the JSON path of the number, such as $.temp, or $ for a body that is a number"`
	By    string    `opt:"by" help:"what gets a line of its own: key (the default), origin or none"`
	Since time.Time `opt:"since" help:"start at this time"`
	Until time.Time `opt:"until" help:"end before this time"`
	Count int       `opt:"count" help:"the most buckets of time in a line; each gives its lowest and highest point (default 500, at most 2000)"`
	scanOptions

	scan   core.StreamScan
	result reader.Plot
	points []string // each line's points, as JSON
}

func (r *responder) plot(tx *store.Tx, args []string, p *plot) error {
	if err := r.session.ScanStream(tx, args[0], &p.scan, p.run); err != nil {
		return err
	}
	r.OpenList(r.ref, len(p.result.Lines), func(i int) {
		line := &p.result.Lines[i]
		r.Text("name", line.Name)
		if line.Others {
			r.Literal("others", "true")
		}
		r.Number("length", line.Length)
		r.Literal("points", p.points[i])
	})
	if p.result.Length > 0 {
		r.time("since", p.result.Since)
		r.time("until", p.result.Until)
	}
	r.Number("length", p.result.Length)
	r.Number("skipped", p.result.Skipped)
	r.EndFrame()
	return nil
}

// run is called off the loop.
func (p *plot) run(ctx context.Context, s core.StreamInFile) (err error) {
	p.result, err = reader.LiveStream(s).Plot(ctx, reader.PlotOptions{ScanOptions: p.between(p.Since, p.Until), Field: p.Field, By: reader.Grouping(p.By), Buckets: p.Count})
	for _, line := range p.result.Lines {
		p.points = append(p.points, string(appendArray(line.Points, appendPoint)))
	}
	return err
}

func appendPoint(b []byte, p reader.Point) []byte {
	b = strconv.AppendInt(append(b, '['), p.Time, 10)
	return append(strconv.AppendFloat(append(b, ','), p.Value, 'g', -1, 64), ']')
}
