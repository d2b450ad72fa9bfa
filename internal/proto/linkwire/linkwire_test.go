package linkwire_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/internal/proto/linkwire"
	"github.com/coney/coney/internal/server/conn"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func randomRecord(random *rand.Rand, last linkwire.Record) linkwire.Record {
	noise := make([]byte, pick(random, 0, 1, 40, 9000, 200_000))
	for i := range noise {
		noise[i] = byte(random.IntN(256))
	}
	return linkwire.Record{
		Kind: linkwire.Message, Age: pick(random, 0, 0, time.Second), Waiting: pick(random, 0, max(last.Waiting-1, 0), 77),
		Origin: store.Origin{
			Name: pick(random, "a", "a", ""), Stream: pick(random, "s@1", "s@1", "~\xff"), Filter: pick(random, "", "", "a.#"),
			Offset: pick(random, last.Origin.Offset+1, 0, 1<<62), Skipped: pick[int64](random, 0, 0, 3), Time: pick(random, last.Origin.Time+50, -5),
		},
		Message: &message.Message{
			Exchange: pick(random, "", "amq.topic"), Key: pick(random, "", "k", "\x00\xff"), ContentType: pick(random, "", "", "a/\xff"),
			Body: pick(random, noise, bytes.Repeat([]byte("x"), len(noise))), Transient: random.IntN(4) == 0, TTL: pick(random, 0, time.Hour),
			Headers: pick(random, nil, message.Table{}, message.Table{{Name: "n", Value: message.Int(1)}},
				message.Table{{Name: "n", Value: message.IntOf(message.KindInt8, 1)}, {Name: "\xff", Value: message.Bytes([]byte{0xfe})}}),
		},
	}
}

func appendRecord(b []byte, e *linkwire.Encoder, r linkwire.Record) []byte {
	return append(e.AppendHead(b, r.Message, &r.Origin, r.Age, r.Waiting), r.Message.Body...)
}

func decoderOf(wire []byte, maxBody int) *linkwire.Decoder {
	return linkwire.NewDecoder(conn.NewReader(bytes.NewReader(wire)), maxBody)
}

func TestAMessageAgesOnTheLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var wire bytes.Buffer
		encoder, writer, decoder := linkwire.Encoder{Began: time.Now()}, linkwire.NewWriter(&wire), linkwire.NewDecoder(conn.NewReader(&wire), 100)
		for _, step := range []struct{ idle, transit, least time.Duration }{
			{0, 0, 0}, {time.Minute, 10 * time.Second, 9900 * time.Millisecond}, {0, 0, 0}, {24 * time.Hour, time.Minute, 16 * time.Second},
		} {
			time.Sleep(step.idle)
			_, _ = writer.Write(appendRecord(nil, &encoder, linkwire.Record{Message: &message.Message{}, Age: time.Second}))
			time.Sleep(step.transit)
			if got, err := decoder.Next(); err != nil || got.Age < time.Second+step.least || got.Age > time.Second+step.transit {
				t.Errorf("%+v: %v, %v", step, got.Age, err)
			}
		}
	})
}

func TestMessagesAreReadBackAsTheyWereWritten(t *testing.T) { synctest.Test(t, readBackRandomMessages) }

func readBackRandomMessages(t *testing.T) {
	t.Helper()
	random := rand.New(rand.NewPCG(1, 2))
	var wire bytes.Buffer
	encoder := linkwire.Encoder{Began: time.Now()}
	var records []byte
	sent, writer := []linkwire.Record{{}}, linkwire.NewWriter(&wire)
	for range 200 {
		sent = append(sent, randomRecord(random, sent[len(sent)-1]))
		records = appendRecord(records, &encoder, sent[len(sent)-1])
		cut := pick(random, 0, len(records), random.IntN(len(records)))
		_, _ = writer.Write(records[:cut])
		records = records[cut:]
	}
	_, _ = writer.Write(records)

	decoder := decoderOf(wire.Bytes(), 1<<20)
	for i, want := range sent[1:] {
		got, err := decoder.Next()
		if got.Kind == linkwire.Lag {
			got, err = decoder.Next()
		}
		if got.Size = 0; err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("message %d: %v, with %+v for %+v", i, err, got.Origin, want.Origin)
		}
	}
	if _, err := decoder.Next(); !errors.Is(err, io.EOF) {
		t.Errorf("after the last message: %v", err)
	}
}

func TestReadingsTakeFewerBytesThanTheirBodies(t *testing.T) {
	for perWrite, mostPerBodyByte := range map[int]float64{1: 0.7, 500: 0.35} {
		random := rand.New(rand.NewPCG(3, 4))
		var wire bytes.Buffer
		var encoder linkwire.Encoder
		var records []byte
		writer, bodies := linkwire.NewWriter(&wire), 0
		for i := range 1000 {
			body := fmt.Appendf(nil, `{"sensor":"t-%02d","temp":%.2f,"humidity":%d}`, i%20, 15+10*random.Float64(), 30+random.IntN(40))
			origin := store.Origin{Name: "gw-1", Stream: "0123456789abcdef0123456789abcdef@0123456789ab", Offset: int64(i), Time: int64(50*i + random.IntN(3))}
			m := &message.Message{Exchange: "amq.topic", Key: fmt.Sprintf("sensors.t-%02d", i%20), Body: body}
			records, bodies = appendRecord(records, &encoder, linkwire.Record{Message: m, Origin: origin}), bodies+len(body)
			if (i+1)%perWrite == 0 {
				_, _ = writer.Write(records)
				records = nil
			}
		}
		if ratio := float64(wire.Len()) / float64(bodies); ratio > mostPerBodyByte {
			t.Errorf("%d in a write: %.2f bytes on the link for each byte of a body", perWrite, ratio)
		} else {
			t.Logf("%d in a write: %.2f", perWrite, ratio)
		}
	}
}

func compressed(records string) []byte {
	var wire bytes.Buffer
	_, _ = linkwire.NewWriter(&wire).Write([]byte(records))
	return wire.Bytes()
}

func TestBadInputIsRefused(t *testing.T) {
	for name, test := range map[string]struct {
		wire []byte
		want error
	}{
		"a long block":        {[]byte("\x80\x80\x7f"), message.ErrInvalid},
		"an endless header":   {[]byte("\x80\x80\x80\x80"), message.ErrInvalid},
		"not deflate":         {[]byte("\x05\xff\xff"), message.ErrInvalid},
		"an unknown kind":     {compressed("\x70"), message.ErrInvalid},
		"a huge number":       {compressed("\x01\xff\xff\xff\xff\xff\xff\xff\xff\xff\x7f"), message.ErrInvalid},
		"a long text":         {compressed("\x03\xff\xff\xff\x7f"), message.ErrInvalid},
		"a long exchange":     {compressed("\x84\x00\x80\x02"), message.ErrInvalid},
		"headers":             {compressed("\xa0\x00\x02{]\x00"), message.ErrInvalid},
		"fields":              {compressed("\x90\x00\x02\x00\x01x"), message.ErrInvalid},
		"a large body":        {compressed("\x80\x00\x65"), message.ErrTooLarge},
		"a body that is cut":  {compressed("\x80\x00\x64abc"), io.EOF},
		"a block that is cut": {[]byte("\x10ab"), io.EOF},
	} {
		if _, err := decoderOf(test.wire, 100).Next(); !errors.Is(err, test.want) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func FuzzDecoder(f *testing.F) {
	var encoder linkwire.Encoder
	m := &message.Message{Key: "k", Body: []byte("body"), TTL: time.Second, Headers: message.Table{{Name: "n", Value: message.Int(1)}}}
	f.Add(linkwire.AppendEnd(appendRecord(nil, &encoder, linkwire.Record{Message: m, Waiting: 2}), linkwire.Closed, message.ErrClosed))
	f.Fuzz(func(t *testing.T, input []byte) {
		for _, wire := range [][]byte{input, compressed(string(input))} {
			decoder := decoderOf(wire, 100)
			for r, err := decoder.Next(); err == nil; r, err = decoder.Next() {
				if r.Count < 0 || r.Age < 0 || r.Kind == linkwire.Message && len(r.Message.Body) > 100 {
					t.Fatalf("%+v", r)
				}
			}
		}
	})
}
