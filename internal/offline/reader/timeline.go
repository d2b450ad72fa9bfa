package reader

import (
	"context"
	"math"
	"time"
)

// SpanCount counts the matching entries of a span of time. They lie from Offset up to but not including EndOffset,
// perhaps among other entries. Both offsets are 0 if Length is.
type SpanCount struct {
	Since     time.Time `opt:"since,always"`
	Until     time.Time `opt:"until,always"`
	Offset    int64     `opt:"offset,always"`
	EndOffset int64     `opt:"end-offset,always"`
	Length    int64     `opt:"length,always"`
}

// Timeline counts the matching entries in equal spans of time, of which there are at most count. If the options leave an
// end of the time open, it reads the stream once more to find the earliest or the latest match. It then returns no
// spans if nothing matches.
func (stream LiveStream) Timeline(ctx context.Context, o ScanOptions, count int) (spans []SpanCount, err error) {
	s := &scan{ScanOptions: o, by: ByNothing}
	err = s.with(ctx, stream, func() error {
		first, last, err := s.times(ctx)
		if err != nil || first > last {
			return err
		}
		step := (last-first)/int64(count) + 1
		for at := first; at <= last; at += step {
			spans = append(spans, SpanCount{Since: Time(at), Until: Time(min(at+step, last+1))})
		}
		return s.each(ctx, func(samples []sample) {
			for _, e := range samples {
				if e.time >= first && e.time <= last {
					spans[(e.time-first)/step].add(e.offset)
				}
			}
		})
	})
	return spans, err
}

// add counts an entry whose offset is above those of the earlier ones.
func (c *SpanCount) add(offset int64) {
	if c.Length == 0 {
		c.Offset = offset
	}
	c.EndOffset = offset + 1
	c.Length++
}

// times returns the first and the last millisecond of the scan's span. For an open end, it returns the time of the
// earliest or the latest match. first is above last if there is none.
func (s *scan) times(ctx context.Context) (first, last int64, err error) {
	first, last = s.Bounds()
	if !s.Since.IsZero() && !s.Until.IsZero() {
		return first, last, nil
	}
	earliest, latest := int64(math.MaxInt64), int64(math.MinInt64)
	err = s.each(ctx, func(samples []sample) {
		for _, e := range samples {
			earliest, latest = min(earliest, e.time), max(latest, e.time)
		}
	})
	if s.Since.IsZero() {
		first = earliest
	}
	if s.Until.IsZero() {
		last = latest
	}
	return first, last, err
}
