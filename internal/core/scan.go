package core

import (
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/stream"
)

// DestinationCounts are the figures of a queue, a stream or a list.
type DestinationCounts struct {
	Vhost, Name string
	// Ready is a queue's ready messages, a stream's entries or a list's items.
	Ready, Unacked, Bytes int64
	// Delayed and DeadLetters are as in [queue.Info].
	Delayed, DeadLetters int64
	Consumers            int
	Traffic
}

// Counts returns the destination's figures.
func (d *Destination) Counts() DestinationCounts {
	counts := d.engine.counts()
	counts.Vhost, counts.Name, counts.Consumers, counts.Traffic = d.vhost.name, d.name, len(d.consumers), describeTraffic(d.traffic())
	return counts
}

// Scan is like a [Listing], but for totals and metrics. It passes each element to a function, on the loop, and so
// allocates nothing.
type Scan func(tx *store.Tx, s *Session) (more bool, err error)

func scanDestinations(sc Scope, visit func(*walk, *Destination)) Scan {
	w := new(walk)
	return func(tx *store.Tx, s *Session) (bool, error) {
		return w.slice(tx, s, func() error {
			return w.eachVhost(sc, func(v *vhost) { w.destinationsIn(v, sc, func(d *Destination) { visit(w, d) }) })
		})
	}
}

// ScanCounts visits the figures of the queues, streams and lists, by vhost and name.
func ScanCounts(vhostName string, visit func(Kind, DestinationCounts)) Scan {
	return scanDestinations(Scope{Vhost: vhostName}, func(_ *walk, d *Destination) { visit(d.Kind, d.Counts()) })
}

// ReaderLag says how far a group or a named consumer is behind its stream.
type ReaderLag struct {
	Vhost, Stream, Reader string
	Lag, Pending          int64
}

// ScanGroups visits the lag of every group, by vhost, stream and name.
func ScanGroups(visit func(ReaderLag)) Scan {
	return scanDestinations(Scope{}, func(w *walk, d *Destination) {
		w.groupsIn(d, func(g stream.GroupInfo) { visit(ReaderLag{d.vhost.name, d.name, g.Name, g.Lag, g.Pending}) })
	})
}

// ScanOffsets visits the lag of every named consumer, by vhost, stream and name.
func ScanOffsets(visit func(ReaderLag)) Scan {
	return scanDestinations(Scope{}, func(w *walk, d *Destination) {
		w.offsetsIn(d, func(o stream.OffsetInfo) {
			visit(ReaderLag{Vhost: d.vhost.name, Stream: d.name, Reader: o.Consumer, Lag: o.Lag})
		})
	})
}
