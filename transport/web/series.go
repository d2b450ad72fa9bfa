package web

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
)

// Queues, streams and lists may have millions of series, and a Prometheus registry holds all its series in memory. So
// these series are written without a registry. The text format requires a family's series to be together, so each
// family takes one pass over the broker.

// family is a metric with a series for each queue, stream or list, or for each reader of a stream.
type family struct {
	name, help string
	kind       core.Kind
	// readerLabel is "group", "consumer" or "origin" in a family that has several series for a stream.
	readerLabel string
	// One of these is set. scan reads the series on the loop, and known gives those that have been read already.
	scan  func(add func(series)) core.Scan
	known func(add func(series))
}

type series struct {
	vhost, name, reader string
	value               int64
}

func destinationFamily(kind core.Kind, name, help string, value func(core.DestinationCounts) int64) *family {
	return &family{name: "coney_" + string(kind) + "_" + name, help: help, kind: kind, scan: func(add func(series)) core.Scan {
		return core.ScanCounts("", func(found core.Kind, c core.DestinationCounts) {
			if found == kind {
				add(series{vhost: c.Vhost, name: c.Name, value: value(c)})
			}
		})
	}}
}

func readerFamily(label, name, help string, scan func(func(core.ReaderLag)) core.Scan, value func(core.ReaderLag) int64) *family {
	return &family{name: "coney_" + label + "_" + name, help: help, kind: core.StreamKind, readerLabel: label, scan: func(add func(series)) core.Scan {
		return scan(func(r core.ReaderLag) { add(series{r.Vhost, r.Stream, r.Reader, value(r)}) })
	}}
}

var destinationFamilies = func() []*family {
	ready := func(c core.DestinationCounts) int64 { return c.Ready }
	lag := func(r core.ReaderLag) int64 { return r.Lag }
	all := []*family{
		destinationFamily(core.QueueKind, "ready", "Messages that wait for a consumer.", ready),
		destinationFamily(core.QueueKind, "unacked", "Messages that are with consumers.", func(c core.DestinationCounts) int64 { return c.Unacked }),
		destinationFamily(core.QueueKind, "dead_letters_waiting", "Dead letters that wait to leave it.", func(c core.DestinationCounts) int64 { return c.DeadLetters }),
		destinationFamily(core.QueueKind, "dead_letters_dropped_total", droppedHelp, func(c core.DestinationCounts) int64 { return c.Dropped }),
		readerFamily("group", "lag", "Entries that the group has yet to hand out.", core.ScanGroups, lag),
		readerFamily("group", "pending", "Entries that are handed out and not acknowledged.", core.ScanGroups, func(r core.ReaderLag) int64 { return r.Pending }),
		readerFamily("consumer", "lag", "Entries that the named consumer has yet to get.", core.ScanOffsets, lag),
	}
	for _, kind := range []core.Kind{core.StreamKind, core.ListKind} {
		all = append(all, destinationFamily(kind, "length", "The entries or items that it holds.", ready))
	}
	for _, kind := range []core.Kind{core.QueueKind, core.StreamKind} {
		all = append(all,
			destinationFamily(kind, "bytes", "The size of the bodies that wait or are kept.", func(c core.DestinationCounts) int64 { return c.Bytes }),
			destinationFamily(kind, "delayed", "Messages that wait for a delay or a retry.", func(c core.DestinationCounts) int64 { return c.Delayed }),
			destinationFamily(kind, "consumers", "Consumers that are subscribed.", func(c core.DestinationCounts) int64 { return int64(c.Consumers) }))
	}
	for _, kind := range []core.Kind{core.QueueKind, core.StreamKind, core.ListKind} {
		for _, t := range trafficCounters {
			all = append(all, destinationFamily(kind, t.name+"_total", t.help, func(c core.DestinationCounts) int64 { return t.value(c.Traffic) }))
		}
	}
	return all
}()

// familiesOf returns the families to write, sorted by name. It leaves out those of queues, streams or lists if the broker
// has none of that kind.
func familiesOf(status *core.Status, origins []core.OriginInfo) []*family {
	existing := map[core.Kind]int{core.QueueKind: status.Queues, core.StreamKind: status.Streams, core.ListKind: status.Lists}
	all := slices.Concat(destinationFamilies, familiesOfOrigins(origins))
	slices.SortFunc(all, func(a, b *family) int { return strings.Compare(a.name, b.name) })
	return slices.DeleteFunc(all, func(f *family) bool { return existing[f.kind] == 0 })
}

// write writes the family's header and series. It writes nothing if the family has no series.
func (f *family) write(a *answer) error {
	var some []series
	next, headed := f.reader(a.request, func(s series) { some = append(some, s) }), false
	return a.inPieces(func() (bool, error) {
		some = some[:0]
		more, err := next()
		if err != nil {
			return false, err
		}
		if len(some) > 0 && !headed {
			a.unsent, headed = f.appendHead(a.unsent), true
		}
		for i := range some {
			a.unsent = f.appendSeries(a.unsent, &some[i])
		}
		return more, nil
	})
}

// reader returns a function that passes the family's next few series to add.
func (f *family) reader(r *request, add func(series)) func() (more bool, err error) {
	if f.known != nil {
		return func() (bool, error) {
			f.known(add)
			return false, nil
		}
	}
	scan := f.scan(add)
	return func() (bool, error) {
		return fetch(r, func(tx *store.Tx, s *core.Session) (bool, error) {
			if err := s.RequireMonitor(); err != nil {
				return false, err
			}
			return scan(tx, s)
		})
	}
}

func (f *family) appendHead(b []byte) []byte {
	metricType := "gauge"
	if strings.HasSuffix(f.name, "_total") {
		metricType = "counter"
	}
	return fmt.Appendf(b, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", f.name, f.help, metricType)
}

func (f *family) appendSeries(b []byte, s *series) []byte {
	b = append(append(b, f.name...), '{')
	if f.readerLabel != "" {
		b = append(appendLabel(b, f.readerLabel, s.reader), ',')
	}
	b = append(appendLabel(b, string(f.kind), s.name), ',')
	b = append(appendLabel(b, "vhost", s.vhost), "} "...)
	return append(strconv.AppendFloat(b, float64(s.value), 'g', -1, 64), '\n')
}

var labelEscaper = strings.NewReplacer(`\`, `\\`, "\n", `\n`, `"`, `\"`)

func appendLabel(b []byte, name, value string) []byte {
	b = append(append(b, name...), `="`...)
	return append(append(b, labelEscaper.Replace(labelValue(value))...), '"')
}
