package broker_test

import (
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

type modelEntry struct {
	body string
	id   message.ID
	at   time.Duration
}

// streamModel keeps every entry. The broker chooses where segments end, so the model takes the first offset from the
// broker, and checks it against what the limits guarantee.
type streamModel struct {
	*world
	options   stream.Options
	entries   []modelEntry
	first     int64
	offset    int64 // of the named consumer
	groupNext int64
	pending   map[int64]string // the consumer that holds each offset
}

func (m *streamModel) publish(t *rapid.T) {
	var batch []message.Message
	for range rapid.IntRange(1, 9).Draw(t, "count") {
		batch = append(batch, message.Message{Body: []byte(m.body(t))})
	}
	receipts, err := m.PublishBatch(background, "s", batch)
	must(t, err)
	for i, r := range receipts {
		if n := len(m.entries); r.Offset != int64(n) || n > 0 && r.ID.Compare(m.entries[n-1].id) <= 0 {
			t.Fatalf("entry %d got offset %d and id %s", n, r.Offset, r.ID)
		}
		m.entries = append(m.entries, modelEntry{string(batch[i].Body), r.ID, m.elapsed})
	}
}

// expect reads up to count entries, checks their offsets, and acknowledges those that ack picks.
func (m *streamModel) expect(t *rapid.T, options broker.ConsumeOptions, want []int64, ack func(offset int64)) []int64 {
	options.Count, options.Drain = rapid.Int64Range(1, 12).Draw(t, "count"), true
	want = want[:min(len(want), int(options.Count))]
	var got []int64
	for d, err := range m.Consume(background, "s", options) {
		must(t, err)
		if e := m.entries[d.Offset]; string(d.Body) != e.body || d.ID != e.id {
			t.Fatalf("offset %d is %.20s with id %s, want %.20s with %s", d.Offset, d.Body, d.ID, e.body, e.id)
		}
		got = append(got, d.Offset)
		if ack != nil && rapid.IntRange(0, 3).Draw(t, "ack") > 0 {
			must(t, d.Ack())
			ack(d.Offset)
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("%+v read %v, want %v", options, got, want)
	}
	return got
}

func (m *streamModel) from(offset int64) (offsets []int64) {
	for offset = max(offset, m.first); offset < int64(len(m.entries)); offset++ {
		offsets = append(offsets, offset)
	}
	return offsets
}

func (m *streamModel) seek(t *rapid.T) {
	if len(m.entries) == 0 {
		t.Skip("nothing to find")
	}
	i := rapid.IntRange(0, len(m.entries)-1).Draw(t, "entry")
	m.expect(t, broker.ConsumeOptions{From: stream.AtOffset(int64(i))}, m.from(int64(i)), nil)
	m.expect(t, broker.ConsumeOptions{From: stream.AtID(m.entries[i].id)}, m.from(int64(i)), nil)
	sameAge := slices.IndexFunc(m.entries, func(e modelEntry) bool { return e.at == m.entries[i].at })
	m.expect(t, broker.ConsumeOptions{From: stream.AtAge(m.elapsed - m.entries[i].at)}, m.from(int64(sameAge)), nil)
}

// readWhileTrimming pauses a reader while retention runs. The reader must then get the entries that it had already been
// sent, and continue with the oldest entry that is left.
func (m *streamModel) readWhileTrimming(t *rapid.T) {
	prefetch, next, sent := rapid.IntRange(1, 3).Draw(t, "prefetch"), m.first, int64(0)
	if next == int64(len(m.entries)) {
		t.Skip("nothing to read")
	}
	for d, err := range m.Consume(background, "s", broker.ConsumeOptions{From: stream.First(), Prefetch: prefetch, Drain: true}) {
		must(t, err)
		if sent == 0 {
			sent = min(next+int64(prefetch), int64(len(m.entries)))
			for range rapid.IntRange(1, 6).Draw(t, "batches") {
				m.publish(t)
			}
			m.wait(t)
			m.check(t)
		}
		if d.Offset != next && (next < sent || d.Offset != max(next, m.first)) || string(d.Body) != m.entries[d.Offset].body {
			t.Fatalf("got offset %d, want %d or, after %d, the first one, %d", d.Offset, next, sent, m.first)
		}
		next = d.Offset + 1
		must(t, d.Ack())
	}
}

func (m *streamModel) resume(t *rapid.T) {
	m.offset = max(m.offset, m.first)
	acked := map[int64]bool{}
	m.expect(t, broker.ConsumeOptions{Consumer: "named"}, m.from(m.offset), func(offset int64) { acked[offset] = true })
	for acked[m.offset] {
		m.offset++
	}
}

func (m *streamModel) share(t *rapid.T) {
	name := rapid.SampledFrom([]string{"ann", "bob"}).Draw(t, "consumer")
	var want []int64
	for _, offset := range slices.Sorted(maps.Keys(m.pending)) {
		if m.pending[offset] == name && offset < m.first {
			delete(m.pending, offset) // retention dropped the entry, and its consumer is the first to find out
		} else if m.pending[offset] == name {
			want = append(want, offset)
		}
	}
	acked := map[int64]bool{}
	options := broker.ConsumeOptions{Group: "g", Consumer: name}
	for _, offset := range m.expect(t, options, append(want, m.from(m.groupNext)...), func(offset int64) { acked[offset] = true }) {
		m.groupNext, m.pending[offset] = max(m.groupNext, offset+1), name
		if acked[offset] {
			delete(m.pending, offset)
		}
	}
}

func (m *streamModel) claim(t *rapid.T) {
	name := rapid.SampledFrom([]string{"ann", "bob"}).Draw(t, "consumer")
	claimed, err := m.Claim(background, "s", "g", name, broker.ClaimOptions{Count: rapid.IntRange(1, 4).Draw(t, "count")})
	must(t, err)
	for _, p := range claimed {
		if holder, ok := m.pending[p.Offset]; !ok || holder == name {
			t.Fatalf("%s claimed offset %d, which %q held", name, p.Offset, holder)
		}
		m.pending[p.Offset] = name
	}
}

func (m *streamModel) check(t *rapid.T) {
	synctest.Wait()
	info, err := m.Stream(background, "s")
	must(t, err)
	m.checkRetention(t, info)
	m.first = info.FirstOffset
	var bytes int64
	for _, e := range m.entries[m.first:] {
		bytes += int64(len(e.body))
	}
	if info.Length != int64(len(m.entries))-m.first || info.LastOffset != int64(len(m.entries))-1 || info.Bytes != bytes {
		t.Fatalf("got %+v after %d entries, of which %d bytes are kept", info, len(m.entries), bytes)
	}
	pending, err := m.Pending(background, "s", "g", broker.PendingOptions{Count: 1000})
	must(t, err)
	got := map[int64]string{}
	for _, p := range pending {
		got[p.Offset] = p.Consumer
	}
	groups, err := m.Groups(background, "s")
	must(t, err)
	if !maps.Equal(got, m.pending) || groups[0].Pending != int64(len(got)) {
		t.Fatalf("pending is %v, counted as %d; want %v", got, groups[0].Pending, m.pending)
	}
}

func (m *streamModel) checkRetention(t *rapid.T, info stream.Info) {
	o := m.options
	if info.FirstOffset < m.first {
		t.Fatalf("the first offset fell from %d to %d", m.first, info.FirstOffset)
	}
	if info.FirstOffset > m.first {
		tooOld := o.MaxAge > 0 && m.elapsed-m.entries[info.FirstOffset-1].at >= o.MaxAge
		if !tooOld && (o.MaxLength == 0 || info.Length < o.MaxLength) {
			t.Fatalf("retention dropped offset %d, which %+v keeps", info.FirstOffset-1, o)
		}
	}
	if o.MaxLength > 0 && info.Length > o.MaxLength+o.MaxLength/8 ||
		o.MaxAge > 0 && info.Length > 0 && m.elapsed-m.entries[info.FirstOffset].at > o.MaxAge+o.MaxAge/8 {
		t.Fatalf("retention kept too much: %+v", info)
	}
}

func TestStreamsFollowTheModel(t *testing.T) {
	property(t, func(t *rapid.T, w *world) {
		m := &streamModel{world: w, pending: map[int64]string{}, options: rapid.SampledFrom([]stream.Options{
			{}, {SegmentBytes: 6000}, {MaxLength: 24}, {MaxAge: 24 * time.Second}, {MaxLength: 32, MaxAge: 40 * time.Second},
		}).Draw(t, "options")}
		must(t, w.DeclareStream(background, "s", m.options))
		must(t, w.DeclareGroup(background, "s", "g", stream.First()))
		must(t, w.SetOffset(background, "s", "named", stream.First()))
		t.Repeat(map[string]func(*rapid.T){
			"publish": m.publish, "publish again": m.publish, "seek": m.seek, "resume": m.resume, "share": m.share, "claim": m.claim,
			"read while trimming": m.readWhileTrimming, "wait": m.wait, "step clock": m.stepClock, "restart": m.restart, "": m.check,
		})
	})
}
