package web

import (
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
)

// maxOriginsInMetrics bounds the series of a scrape, since any writer can make up origins.
const maxOriginsInMetrics = 10_000

// originFamilies are the metrics of each origin. value returns nil if the origin has no such series.
var originFamilies = []struct {
	name, help string
	value      func(*core.OriginInfo) *int64
}{
	{"connected", "1 while the device is connected.", func(o *core.OriginInfo) *int64 { return new(map[bool]int64{true: 1}[o.Connected]) }},
	{"gaps", "Runs of the origin's offsets that have not arrived.", func(o *core.OriginInfo) *int64 { return &o.Gaps }},
	{"lag", "Messages that the device had left to send when it was last heard.", func(o *core.OriginInfo) *int64 { return o.Lag }},
	{"last_heard_timestamp_seconds", "When the device was last heard, in Unix time.", func(o *core.OriginInfo) *int64 {
		if o.LastHeard.IsZero() {
			return nil
		}
		return new(o.LastHeard.Unix())
	}},
	{"last_offset", "The offset that the origin's newest message had there.", func(o *core.OriginInfo) *int64 { return o.LastOffset }},
}

// readOrigins reads the origins of all streams, up to the limit.
func (r *request) readOrigins() (all []core.OriginInfo, truncated bool, _ error) {
	reader := core.AllOrigins().Reader()
	for more := true; more && len(all) <= maxOriginsInMetrics; {
		some, goesOn, err := fetchPart(r, func(tx *store.Tx, s *core.Session) ([]core.OriginInfo, bool, error) { return reader.Read(tx, s) })
		if err != nil {
			return nil, false, err
		}
		all, more = append(all, some...), goesOn
	}
	return all[:min(len(all), maxOriginsInMetrics)], len(all) > maxOriginsInMetrics, nil
}

// familiesOfOrigins returns the families that have a series for each of these origins.
func familiesOfOrigins(origins []core.OriginInfo) (all []*family) {
	for _, f := range originFamilies {
		all = append(all, &family{name: "coney_origin_" + f.name, help: f.help, kind: core.StreamKind, readerLabel: "origin", known: func(add func(series)) {
			for i := range origins {
				if value := f.value(&origins[i]); value != nil {
					add(series{origins[i].Vhost, origins[i].Stream, origins[i].Origin, *value})
				}
			}
		}})
	}
	return all
}
