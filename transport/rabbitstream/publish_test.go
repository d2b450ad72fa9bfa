package rabbitstream

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/golang/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/internal/test/streamtest"
	"github.com/coney/coney/stream"
)

func compress(tb testing.TB, kind compression, data []byte) []byte {
	tb.Helper()
	var out bytes.Buffer
	var w io.WriteCloser
	switch kind {
	case gzipCompression:
		w = gzip.NewWriter(&out)
	case snappyCompression:
		w = snappy.NewBufferedWriter(&out)
	case lz4Compression:
		w = lz4.NewWriter(&out)
	case zstdCompression:
		w, _ = zstd.NewWriter(&out)
	default:
		return data
	}
	_, err := w.Write(data)
	must(tb, err)
	must(tb, w.Close())
	return out.Bytes()
}

// rawSubBatch returns a Publish frame of publisher 0 whose sub-batch may lie about its count and its size.
func rawSubBatch(id uint64, kind compression, count uint16, size uint32, data []byte) []byte {
	return streamtest.Encode(streamtest.Publish, 1, fields{}.Uint8(0).Uint32(1).Uint64(id).Uint8(0x80|uint8(kind)<<4).Uint16(count).Uint32(size).Bytes(data))
}

func subBatch(tb testing.TB, id uint64, kind compression, messages ...[]byte) []byte {
	tb.Helper()
	var data fields
	for _, m := range messages {
		data = data.Bytes(m)
	}
	return rawSubBatch(id, kind, uint16(len(messages)), uint32(len(data)), compress(tb, kind, data))
}

// outcome sends a Publish frame of one entry, and returns the error with which that is refused.
func (c client) outcome(frame []byte) error {
	c.tb.Helper()
	_, err := c.Write(frame)
	must(c.tb, err)
	_, err = c.Confirmed()
	return err
}

func (c client) sequence(name string) uint64 {
	c.tb.Helper()
	sequence, err := c.Query(streamtest.QuerySequence, name, "s")
	must(c.tb, err)
	return sequence
}

func TestDeclaringAndDeletingPublishers(t *testing.T) {
	c := start(t).publisher("p")
	hasCode(t, c.DeclarePublisher(0, "", "s"), streamtest.PreconditionFailed)
	hasCode(t, c.DeclarePublisher(1, "p", "s"), streamtest.PreconditionFailed)
	hasCode(t, c.DeclarePublisher(1, strings.Repeat("n", 256), "s"), streamtest.PreconditionFailed)
	hasCode(t, c.DeclarePublisher(1, "", "missing"), streamtest.NoSuchStream)
	c.answers(streamtest.NoSuchPublisher, streamtest.DeletePublisher, fields{1})
	c.call(streamtest.DeletePublisher, fields{0})
	hasCode(t, c.outcome(subBatch(t, 1, uncompressed, streamtest.Data("x"))), streamtest.NoSuchPublisher)
	must(t, c.DeclarePublisher(1, "p", "s"))
}

func TestANamedPublishersIDsAreRememberedForItsStream(t *testing.T) {
	path := brokertest.Path(t)
	s := newServer(t, brokertest.OpenAt(t, path, broker.Options{}), Options{}).listen()
	c := s.publisher("p")
	equal(t, c.sequence("p"), 0)
	c.publish(0, "zero")
	c.publish(0, "repeat")
	c.publish(10, "ten", "eleven")
	c.publish(5, "late")
	c.publish(11, "repeat", "twelve")
	s.publisher("other").publish(1, "other")
	unnamed := s.publisher("")
	unnamed.publish(1, "unnamed")
	unnamed.publish(1, "unnamed")
	equal(t, s.bodies("s"), []string{"zero", "ten", "eleven", "twelve", "other", "unnamed", "unnamed"})

	_, err := s.PurgeStream(t.Context(), "s")
	must(t, err)
	must(t, s.Close())
	s = newServer(t, brokertest.OpenAt(t, path, broker.Options{}), Options{}).listen()
	c = s.publisher("p")
	equal(t, c.sequence("p"), 12)
	equal(t, c.sequence("unknown"), 0)
	c.publish(12, "repeat")
	c.publish(math.MaxUint64-1, "huge")
	c.publish(13, "late")
	equal(t, c.sequence("p"), math.MaxUint64-1)
	equal(t, s.bodies("s"), []string{"huge"})

	must(t, s.DeleteStream(t.Context(), "s", broker.DeleteOptions{}))
	must(t, s.DeclareStream(t.Context(), "s", stream.Options{}))
	equal(t, s.connect().sequence("p"), 0)
}

func TestARefusedMessageIsNeverConfirmedAsADuplicate(t *testing.T) {
	s := newServer(t, brokertest.OpenAt(t, brokertest.Path(t), broker.Options{MaxMessageBytes: 1024}), Options{}).listen()
	c := s.publisher("p")
	for range 2 {
		must(t, c.Publish(0, 1, streamtest.Data("a"), streamtest.Data(strings.Repeat("x", 1025)), streamtest.Data("b")))
		for i, want := range []streamtest.Code{streamtest.OK, streamtest.PreconditionFailed, streamtest.OK} {
			ids, err := c.Confirmed()
			hasCode(t, err, want)
			equal(t, ids, []uint64{uint64(i + 1)})
		}
	}
	equal(t, s.bodies("s"), []string{"a", "b"})
}

func TestAFrameOfManyMessagesKeepsItsOrder(t *testing.T) {
	s := start(t)
	var bodies []string
	for i := range 10_000 {
		bodies = append(bodies, fmt.Sprint(i))
	}
	s.publisher("p").publish(1, bodies...)
	equal(t, s.bodies("s"), bodies)
}

func TestBadSubBatchesAreRefusedWhole(t *testing.T) {
	s := newServer(t, brokertest.OpenAt(t, brokertest.Path(t), broker.Options{MaxMessageBytes: 1024}), Options{}).listen()
	c := s.publisher("p")
	two := fields{}.Bytes(streamtest.Data("a")).Bytes(streamtest.Data("b"))
	bomb := fields{}.Bytes(make([]byte, 2<<20))
	for kind := range zstdCompression + 1 {
		good := compress(t, kind, two)
		bad := map[string][]byte{
			"too few messages":    rawSubBatch(1, kind, 3, uint32(len(two)), good),
			"too many messages":   rawSubBatch(1, kind, 1, uint32(len(two)), good),
			"cut off":             rawSubBatch(1, kind, 2, uint32(len(two)), good[:len(good)/2+1]),
			"a message too large": subBatch(t, 1, kind, streamtest.Data("a"), streamtest.Data(strings.Repeat("x", 1025))),
			"unknown compression": rawSubBatch(1, 7, 2, uint32(len(two)), good),
		}
		if kind != uncompressed {
			bad["declares too much"] = rawSubBatch(1, kind, 2, math.MaxUint32, good)
			bad["expands too far"] = rawSubBatch(1, kind, 1, 100, compress(t, kind, bomb))
		}
		for name, frame := range bad {
			t.Log(kind, name)
			hasCode(t, c.outcome(frame), streamtest.PreconditionFailed)
		}
	}
	equal(t, s.bodies("s"), nil)
	for range 2 {
		must(t, c.outcome(subBatch(t, 1, gzipCompression, streamtest.Data("a"), streamtest.Data("b"))))
	}
	equal(t, s.bodies("s"), []string{"a", "b"})
}

// nulls returns a message of about 30 bytes, whose annotation is an array of many nulls.
func nulls(count uint32) []byte {
	return slices.Concat(fields("\x00\x53\x72\xc1\x10\x02\xa3\x03x-a\xf0").Uint32(5).Uint32(count).Uint8(0x40), streamtest.Data("x"))
}

func TestValuesThatTakeNoBytesStillCount(t *testing.T) {
	s := start(t)
	c := s.publisher("")
	many := slices.Repeat([][]byte{nulls(20_000)}, 14)
	hasCode(t, c.outcome(subBatch(t, 1, uncompressed, many...)), streamtest.PreconditionFailed)
	must(t, c.outcome(subBatch(t, 1, uncompressed, many[:2]...)))

	must(t, c.Publish(0, 2, many[:2]...))
	for id := range uint64(2) { // each message is too large to share a command, and so a confirm
		ids, err := c.Confirmed()
		must(t, err)
		equal(t, ids, []uint64{2 + id})
	}

	unauthenticated := s.dial()
	must(t, unauthenticated.Publish(0, 1, many...))
	unauthenticated.isClosedWith(streamtest.AccessRefused)
	equal(t, len(s.bodies("s")), 4)
}

func TestABatchThatCanNeverFitTheFileIsRefused(t *testing.T) {
	s := newServer(t, brokertest.OpenAt(t, brokertest.Path(t), broker.Options{MaxSize: 8 << 20}), Options{}).listen()
	c := s.publisher("p")
	large := slices.Repeat([][]byte{streamtest.Data(strings.Repeat("x", 1<<20))}, 10)
	hasCode(t, c.outcome(subBatch(t, 1, gzipCompression, large...)), streamtest.PreconditionFailed)
	must(t, c.outcome(subBatch(t, 2, gzipCompression, large[:2]...)))
}

func TestAnyBytesComeBackAsTheyWereSent(t *testing.T) {
	sent := [][]byte{
		streamtest.Data("wide"), []byte("\x00\x53\x75\xa0\x06narrow"), {}, []byte("not AMQP 1.0"),
		[]byte("\x00\x53\x74\xc1\x0b\x02\xa1\x02CC\xa1\x04else\x00\x53\x77\xa1\x05value"),
		[]byte("\x00\x53\x72\xc1\x0d\x02\xa3\x07x-delay\x60\xff\xff\x00\x53\x75\xa0\x03now"),
		streamtest.Data(strings.Repeat("large", 100_000)),
	}
	path := brokertest.Path(t)
	for _, isPublished := range []bool{false, true} { // first from memory, and then from the file
		s := newServer(t, brokertest.OpenAt(t, path, broker.Options{}), Options{}).listen()
		c := s.connect()
		must(t, c.Subscribe(0, "s", streamtest.FromFirst, 100))
		if !isPublished {
			must(t, s.publisher("").Publish(0, 1, sent...))
		}
		var got [][]byte
		for len(got) < len(sent) {
			got = slices.Concat(got, c.chunk().Messages)
		}
		equal(t, got, sent)
		must(t, s.Close())
	}
}

func TestARecorderGetsWhatAStreamClientPublishes(t *testing.T) {
	s := start(t)
	must(t, s.DeclareStream(t.Context(), "all", stream.Options{Record: true}))
	c := s.publisher("p")
	c.publish(1, "once")
	c.publish(1, "once")
	equal(t, s.bodies("all"), []string{"once"})
}

// BenchmarkAppend publishes 128-byte messages, 100 in a frame and 10,000 ahead of their confirms.
func BenchmarkAppend(b *testing.B) {
	start(b).publisher("").flood(b.N)
}

func (c client) flood(count int) {
	c.tb.Helper()
	messages := slices.Repeat([][]byte{streamtest.Data(strings.Repeat("x", 128))}, 100)
	for sent, confirmed := 0, 0; confirmed < count; {
		for ; sent < count && sent-confirmed < 10_000; sent += len(messages) {
			must(c.tb, c.Publish(0, uint64(sent), messages...))
		}
		ids, err := c.Confirmed()
		must(c.tb, err)
		confirmed += len(ids)
	}
}

// BenchmarkRead reads 128-byte messages from the file, with a credit of 10 chunks.
func BenchmarkRead(b *testing.B) {
	s := start(b)
	s.publisher("").flood(b.N)
	c := s.connect()
	b.ResetTimer()
	must(b, c.Subscribe(0, "s", streamtest.FromFirst, 10))
	for got := 0; got < b.N; {
		got += len(c.chunk().Messages)
		must(b, c.Credit(0, 1))
	}
}
