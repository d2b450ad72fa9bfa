//go:build unix

package cluster_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/store"
)

// kept is a message that a file holds at the end. Entry is its id in a stream.
type kept struct{ Destination, ID, Entry string }

func (s *site) contents(name string) (all []kept) {
	s.Helper()
	conn, err := reader.Connect(s.Context(), store.URI(s.file(name), "mode=ro"))
	s.must(err)
	defer func() { s.must(conn.Close()) }()
	for _, query := range []string{
		`SELECT queue AS destination, rtrim(CAST(body AS TEXT), '.') AS id, '' AS entry FROM queue_messages WHERE queue NOT LIKE 'amq.mqtt.%'`,
		`SELECT 'retained' AS destination, CAST(body AS TEXT) AS id, '' AS entry FROM mqtt_retained_messages`,
		`SELECT stream AS destination, CAST(body AS TEXT) AS id, id AS entry FROM stream_entries WHERE stream <> 'flow' ORDER BY stream, "offset"`,
	} {
		var some []kept
		s.must(conn.SelectContext(s.Context(), &some, query))
		all = append(all, some...)
	}
	return all
}

// check returns each way in which a history and the final contents break a promise.
func (h *history) check(contents []kept) (broken []string) {
	report := func(format string, args ...any) { broken = append(broken, fmt.Sprintf(format, args...)) }
	copies, unflagged := map[string]int{}, map[string]int{}
	present := func(destination, id string) {
		if o, sent := h.published[destination][id]; !sent {
			report("%s has %s, which nobody published", destination, id)
		} else if o == refused {
			report("%s has %s, which was refused", destination, id)
		}
	}
	for _, k := range contents {
		present(k.Destination, k.ID)
		if h.settled[k.ID] != 0 && h.settled[k.ID] != never {
			report("%s still has %s, whose acknowledgement was answered", k.Destination, k.ID)
		}
		copies[k.ID]++
		if copies[k.ID] == 2 {
			report("%s has %s twice", k.Destination, k.ID)
		}
	}
	for _, d := range h.deliveries {
		present(d.queue, d.id)
		if h.settled[d.id] != 0 && d.asked > h.settled[d.id] {
			report("%s delivered %s after its acknowledgement was answered", d.queue, d.id)
		}
		if !d.flagged {
			unflagged[d.id]++
			if unflagged[d.id] == 2 {
				report("%s delivered %s again without the flag", d.queue, d.id)
			}
		}
	}
	for destination, outcomes := range h.published {
		for id, o := range outcomes {
			if o == confirmed && copies[id] == 0 && h.settled[id] == 0 {
				report("%s has lost %s, which was confirmed", destination, id)
			}
		}
	}
	for stream, operations := range h.byStream(contents, report) {
		if result := porcupine.CheckOperationsTimeout(streamModel, operations, waitTimeout); result != porcupine.Ok {
			report("the history of %s is not found linearizable: %s", stream, result)
		}
	}
	return broken
}

// streamEnd is a stream's length and last message: its state, and what an operation leaves or sees.
type streamEnd struct {
	length int
	id     string
}

// streamModel's input says whether an operation appends.
var streamModel = porcupine.Model{
	Init: func() any { return streamEnd{} },
	Step: func(state, input, output any) (bool, any) {
		before, _ := state.(streamEnd)
		after, _ := output.(streamEnd)
		if isAppend, _ := input.(bool); isAppend {
			return after.length == before.length+1, after
		}
		return after == before, before
	},
}

// byStream takes each append's position from the final contents. An append with no reply and no position never
// happened.
func (h *history) byStream(contents []kept, report func(string, ...any)) map[string][]porcupine.Operation {
	lengths, places, entries := map[string]int{}, map[string]int{}, map[string]string{}
	for _, k := range contents {
		lengths[k.Destination]++
		places[k.ID], entries[k.ID] = lengths[k.Destination], k.Entry
	}
	streams := map[string][]porcupine.Operation{}
	for _, op := range h.operations {
		if op.isAppend {
			op.length = places[op.id]
			if op.length == 0 {
				continue
			} else if op.answer != never && op.entry != entries[op.id] {
				report("%s has %s as entry %s, and had said %s", op.stream, op.id, entries[op.id], op.entry)
			}
		}
		streams[op.stream] = append(streams[op.stream],
			porcupine.Operation{Input: op.isAppend, Output: streamEnd{op.length, op.id}, Call: int64(op.call), Return: int64(op.answer)})
	}
	return streams
}

func (h *history) count(o outcome) (total int) {
	for _, outcomes := range h.published {
		for _, found := range outcomes {
			if found == o {
				total++
			}
		}
	}
	return total
}

func TestTheCheckerFindsEachBrokenPromise(t *testing.T) {
	sound := func() (*history, []kept) {
		return &history{
			published:  map[string]map[string]outcome{"q": {"taken": confirmed, "waits": confirmed, "no": refused}, "s": {"x": confirmed, "y": unknown, "z": unknown}},
			deliveries: []delivery{{"q", "taken", false, 1}, {"q", "taken", true, 2}},
			settled:    map[string]time.Duration{"taken": 3},
			operations: []operation{
				{stream: "s", call: 1, answer: 2, isAppend: true, id: "x", entry: "1-0"},
				{stream: "s", call: 3, answer: never, isAppend: true, id: "y"},
				{stream: "s", call: 3, answer: never, isAppend: true, id: "z"},
				{stream: "s", call: 4, answer: 5, id: "x", length: 1},
			},
		}, []kept{{"q", "waits", ""}, {"s", "x", "1-0"}, {"s", "y", "2-0"}}
	}
	if h, contents := sound(); len(h.check(contents)) > 0 {
		t.Fatalf("a sound history: %q", h.check(contents))
	}
	for want, spoil := range map[string]func(*history, *[]kept){
		"lost waits":        func(_ *history, c *[]kept) { *c = (*c)[1:] },
		"which was refused": func(_ *history, c *[]kept) { *c = append(*c, kept{"q", "no", ""}) },
		"nobody published":  func(_ *history, c *[]kept) { *c = append(*c, kept{"q", "odd", ""}) },
		"x twice":           func(_ *history, c *[]kept) { *c = append(*c, kept{"s", "x", "3-0"}) },
		"still has taken":   func(_ *history, c *[]kept) { *c = append(*c, kept{"q", "taken", ""}) },
		"had said 1-0":      func(_ *history, c *[]kept) { (*c)[1].Entry = "1-1" },
		"without the flag":  func(h *history, _ *[]kept) { h.deliveries[1].flagged = false },
		"after its ack":     func(h *history, _ *[]kept) { h.deliveries[1].asked = 4 },
		"linearizable":      func(h *history, _ *[]kept) { h.operations[3].length, h.operations[3].id = 0, "" },
	} {
		h, contents := sound()
		spoil(h, &contents)
		if broken := h.check(contents); !slices.ContainsFunc(broken, func(text string) bool { return strings.Contains(text, want) }) {
			t.Errorf("got %q, want %q", broken, want)
		}
	}
}
