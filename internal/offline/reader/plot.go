package reader

import (
	"context"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/jsonpath"
	"github.com/coney/coney/internal/jsonx"
)

const (
	defaultBuckets = 500
	mostBuckets    = 2000
	mostLines      = 20
)

// Grouping says which entries share a line of a plot.
type Grouping string

// The groupings.
const (
	ByKey     Grouping = "key"
	ByOrigin  Grouping = "origin"
	ByNothing Grouping = "none"
)

// PlotOptions describe a plot.
type PlotOptions struct {
	ScanOptions
	// Field is the JSON path of the number to plot.
	Field string
	// By is ByKey if it is empty.
	By Grouping
	// Buckets is the most buckets of time that a line has. Each gives one or two points. 0 means the default.
	Buckets int
}

// Plot is a number in a stream's entries, over time.
type Plot struct {
	// Lines are sorted by name, but a line with Others comes last.
	Lines []Line
	// Span holds the times of all points. It is zero if there is no point.
	Span
	// Length counts the entries that were plotted, and Skipped the matching entries that have no number at the field.
	Length, Skipped int64
}

// Line is the points of one routing key or origin.
type Line struct {
	Name string
	// Others marks the line that joins all the names for which the plot had no line left. It has no name.
	Others bool
	// Length counts the entries, of which Points has the lowest and the highest of each bucket, in the order of time.
	Length int64
	Points []Point
}

// Point is a value at a time in Unix milliseconds.
type Point struct {
	Time  int64
	Value float64
}

// Plot reads the stream once, in bounded memory. The first names that it meets get a line each.
func (stream LiveStream) Plot(ctx context.Context, o PlotOptions) (Plot, error) {
	field, err := o.check()
	if err != nil {
		return Plot{}, err
	}
	p := &plotter{lines: map[string]*thinner{}, others: newThinner(o.Buckets), earliest: math.MaxInt64, latest: math.MinInt64}
	s := &scan{ScanOptions: o.ScanOptions, by: o.By, field: &field}
	if err := s.with(ctx, stream, func() error { return s.each(ctx, p.add) }); err != nil {
		return Plot{}, err
	}
	return p.result(), nil
}

// check fills in the defaults, and returns the parsed field.
func (o *PlotOptions) check() (jsonpath.Path, error) {
	if o.By == "" {
		o.By = ByKey
	}
	if o.Buckets == 0 {
		o.Buckets = defaultBuckets
	}
	switch {
	case o.Field == "":
		return nil, fault.Invalid("field is missing: give the JSON path of a number, such as $.temp, or $ for a body that is a number")
	case o.By != ByKey && o.By != ByOrigin && o.By != ByNothing:
		return nil, fault.Invalid("by is %.64q, and must be key, origin or none", string(o.By))
	case o.Buckets < 0 || o.Buckets > mostBuckets:
		return nil, fault.Invalid("count must be from 1 to %d", mostBuckets)
	}
	field, err := jsonpath.Parse(o.Field)
	if err == nil && !field.IsSingular() {
		err = fault.Invalid("field %.64q can name several values, and a plot needs one: write it without * and ..", o.Field)
	}
	return field, err
}

// numberAt returns the finite number at a path in a body. A boolean counts as 0 or 1, and a string as the decimal number
// that it holds.
func numberAt(field jsonpath.Path, body []byte) (float64, bool) {
	found := field.Find(jsonx.Raw(body))
	switch found {
	case "":
		return 0, false
	case "false":
		return 0, true
	case "true":
		return 1, true
	}
	text := strings.TrimSpace(found.Text())
	for i := range len(text) { // ParseFloat also reads NaN, Inf and hexadecimal numbers
		if c := text[i]; (c < '0' || c > '9') && c != '.' && c != '-' && c != '+' && c != 'e' && c != 'E' {
			return 0, false
		}
	}
	value, err := strconv.ParseFloat(text, 64)
	return value, err == nil
}

// plotter sorts samples into lines.
type plotter struct {
	lines            map[string]*thinner
	others           *thinner
	earliest, latest int64
	plotted, skipped int64
}

func (p *plotter) add(samples []sample) {
	for i := range samples {
		s := &samples[i]
		if !s.hasValue {
			p.skipped++
			continue
		}
		p.lineOf(s.name).add(Point{s.time, s.value})
		p.plotted++
		p.earliest, p.latest = min(p.earliest, s.time), max(p.latest, s.time)
	}
}

func (p *plotter) lineOf(name string) *thinner {
	if line := p.lines[name]; line != nil {
		return line
	}
	if len(p.lines) == mostLines {
		return p.others
	}
	p.lines[name] = newThinner(p.others.most)
	return p.lines[name]
}

func (p *plotter) result() Plot {
	plot := Plot{Length: p.plotted, Skipped: p.skipped}
	if p.plotted > 0 {
		plot.Span = Span{Time(p.earliest), Time(p.latest + 1)}
	}
	for _, name := range slices.Sorted(maps.Keys(p.lines)) {
		plot.Lines = append(plot.Lines, Line{Name: name, Length: p.lines[name].added, Points: p.lines[name].points()})
	}
	if p.others.added > 0 {
		plot.Lines = append(plot.Lines, Line{Others: true, Length: p.others.added, Points: p.others.points()})
	}
	return plot
}
