package reader_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// reading is an entry of a device, with its original time.
type reading struct {
	origin string
	time   int64
	body   string
}

// putReadings appends entries to the stream s.
func putReadings(t *testing.T, b *broker.Broker, all []reading) {
	t.Helper()
	must(t, b.DeclareStream(t.Context(), "s", stream.Options{}))
	must(t, core.Of(b).Call(t.Context(), core.Peer{Privileged: true}, core.DefaultVhost, func(tx *store.Tx, s *core.Session) error {
		for i, r := range all {
			put := &core.Put{Name: "s", Origin: &store.Origin{Name: r.origin, Stream: "all", Offset: int64(i), Time: r.time}}
			if _, err := s.Publish(tx, core.Publication{Message: &message.Message{Body: []byte(r.body)}, Put: put}); err != nil {
				return err
			}
		}
		return nil
	}))
}

// liveStream returns the first destination of a broker's file.
func liveStream(t *testing.T, b *broker.Broker) reader.LiveStream {
	t.Helper()
	path := core.Of(b).File()
	all, err := open(t, path).Destinations(t.Context())
	must(t, err)
	return reader.LiveStream{Path: path, ID: all[0].ID, Name: all[0].Name}
}

func streamOf(t *testing.T, all []reading) reader.LiveStream {
	t.Helper()
	b := brokertest.Open(t)
	putReadings(t, b, all)
	return liveStream(t, b)
}

func plotByOrigin(t *testing.T, s reader.LiveStream, buckets int) reader.Plot {
	t.Helper()
	plot, err := s.Plot(t.Context(), reader.PlotOptions{ScanOptions: reader.ScanOptions{Original: true}, Field: "$", By: reader.ByOrigin, Buckets: buckets})
	must(t, err)
	return plot
}

const christmas = 1798156800000

func TestThinningKeepsSpikesInAnyOrderOfTime(t *testing.T) {
	const entries, buckets = 20_000, 100
	var all []reading
	var spikes []reader.Point
	for i := range int64(entries) {
		p := reader.Point{Time: christmas + 37*i, Value: float64(i % 7)}
		if i < 2 { // the clock has not been set
			p.Time = i
		}
		if i%1000 == 500 {
			p.Value = float64((1 - i/1000%2*2) * i)
			spikes = append(spikes, p)
		}
		all = append(all, reading{"a", p.Time, fmt.Sprint(p.Value)})
	}
	inOrder := plotByOrigin(t, streamOf(t, all), buckets)
	points := inOrder.Lines[0].Points
	if inOrder.Length != entries || len(points) > 2*buckets || len(points) < buckets {
		t.Errorf("%d entries gave %d points", inOrder.Length, len(points))
	}
	if !slices.IsSortedFunc(points, func(a, b reader.Point) int { return int(a.Time - b.Time) }) {
		t.Error("the points are not in the order of time")
	}
	for _, p := range append(spikes, reader.Point{Time: 0, Value: 0}, reader.Point{Time: 1, Value: 1}) {
		if !slices.Contains(points, p) {
			t.Errorf("%v was lost", p)
		}
	}
	rand.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	if shuffled := plotByOrigin(t, streamOf(t, all), buckets); !slices.Equal(shuffled.Lines[0].Points, points) {
		t.Error("the order of the entries changed the points")
	}
}

func TestABucketOfTwoPointsKeepsBoth(t *testing.T) {
	plot := plotByOrigin(t, streamOf(t, []reading{{"a", -3, "5"}, {"a", -4, "5"}, {"a", 9000, "1"}, {"a", 9000, "1"}}), 2)
	if got := fmt.Sprint(plot.Lines[0].Points); got != "[{-4 5} {-3 5} {9000 1} {9000 1}]" {
		t.Errorf("got %s", got)
	}
}

func TestFurtherNamesShareALine(t *testing.T) {
	var all []reading
	for i := range 23 {
		all = append(all, reading{fmt.Sprintf("gw-%02d", 30-i), int64(i), fmt.Sprint(i)})
	}
	lines := plotByOrigin(t, streamOf(t, all), 0).Lines
	if got := fmt.Sprint(len(lines), lines[0], lines[len(lines)-1]); got != "21 {gw-11 false 1 [{19 19}]} { true 3 [{20 20} {21 21} {22 22}]}" {
		t.Errorf("got %s", got)
	}
}

func TestOnlyFiniteDecimalNumbersArePlotted(t *testing.T) {
	var all []reading
	for i, body := range []string{"1e2", " -2.5\n", `"3"`, "true", "", "null", `"Inf"`, `"0x10"`, `""`, "1e999", "[1]", "\xff\x00", `"`, "1 2"} {
		all = append(all, reading{"a", int64(i), body})
	}
	plot := plotByOrigin(t, streamOf(t, all), 0)
	if got := fmt.Sprint(plot.Lines[0].Points, plot.Skipped); got != "[{0 100} {1 -2.5} {2 3} {3 1}] 10" {
		t.Errorf("got %s", got)
	}
}

func TestAScanReadsEachLargeEntryOnce(t *testing.T) {
	var all []reading
	for i := range int64(20) {
		all = append(all, reading{"a", i, "1" + strings.Repeat(" ", 1<<20)})
	}
	if plot := plotByOrigin(t, streamOf(t, all), 0); plot.Length != 20 || len(plot.Lines[0].Points) != 20 {
		t.Errorf("got %v", plot)
	}
}

func TestATimelineCountsExactlyByOriginalTime(t *testing.T) {
	var all []reading
	for i := range int64(20_000) { // two devices with the same times, merged one after the other
		all = append(all, reading{fmt.Sprint(i / 10_000), christmas + i%10_000, ""})
	}
	s := streamOf(t, all)
	spans, err := s.Timeline(t.Context(), reader.ScanOptions{Original: true}, 4)
	must(t, err)
	var want []reader.SpanCount
	for at := int64(0); at < 10_000; at += 2500 {
		want = append(want, reader.SpanCount{Since: reader.Time(christmas + at), Until: reader.Time(christmas + at + 2500), Offset: at, EndOffset: at + 12_500, Length: 5000})
	}
	if !slices.Equal(spans, want) {
		t.Errorf("got %v, want %v", spans, want)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := s.Timeline(ended, reader.ScanOptions{Span: reader.Span{Since: time.UnixMilli(1)}}, 4); !errors.Is(err, context.Canceled) {
		t.Errorf("a scan whose context had ended gave %v", err)
	}
}
