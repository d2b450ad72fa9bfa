package roundtrip

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	stock "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/proto/amqp10"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// sections returns what a client of RabbitMQ's stream protocol might send.
func (r random) sections(tb testing.TB) []byte {
	tb.Helper()
	text := r.mqttText // the client sends only UTF-8
	m := stock.Message{Data: [][]byte{r.body()}}
	switch r.IntN(8) {
	case 0:
		return r.body()
	case 1:
		m.Data, m.Value = nil, text()
	case 2:
		m.Data, m.Footer = append(m.Data, r.body()), stock.Annotations{"large": strings.Repeat("f", pick(r, 10, 10, 600<<10))}
	case 3, 4, 5:
		m.Header = &stock.MessageHeader{Durable: r.oneIn(2), Priority: uint8(r.IntN(10))}
		m.Annotations = stock.Annotations{"x-list": []any{text(), r.float()}}
		m.Properties = &stock.MessageProperties{MessageID: []byte(r.short()), Subject: text(), CreationTime: time.UnixMilli(r.Int64N(1 << 42))}
		m.ApplicationProperties = map[string]any{"h" + text(): r.integer(), "bytes": []byte(r.text(2000)), "float": float32(r.float())}
	}
	data, err := m.MarshalBinary()
	must(tb, err)
	return data
}

func decoded(tb testing.TB, sent []byte) (m message.Message) {
	tb.Helper()
	_, err := amqp10.Decode(&m, sent)
	must(tb, err)
	return m
}

func (f *filler) publishSections() {
	_, err := f.broker.Publish(f.Context(), pick(f.random, "log", "log", pick(f.random, targets...)), decoded(f, f.sections(f)))
	must(f, err)
}

// The random test shows that an envelope is copied. This one shows that it is still used afterwards.
func TestSectionsComeBackAsSentFromEveryCopy(t *testing.T) {
	t.Parallel()
	full := stock.Message{
		Properties:            &stock.MessageProperties{Subject: "kept", UserID: []byte("another user")},
		ApplicationProperties: map[string]any{"n": uint16(7), "binary": []byte{255}}, Data: [][]byte{[]byte("a"), []byte("b")},
	}
	data, err := full.MarshalBinary()
	must(t, err)
	sent := []string{"\x00\x53\x75\xa0\x01a", "\x00\x53\x75\xb0\x00\x00\x00\x01a", "not AMQP", string(data)}
	source := start(t, brokertest.Path(t))
	must(t, source.DeclareStream(t.Context(), "log", stream.Options{Latest: true}))
	must(t, source.DeclareStream(t.Context(), "recorder", stream.Options{Record: true}))
	must(t, source.Bind(t.Context(), broker.Binding{Exchange: "amq.topic", Destination: "log", Key: "#"}))
	for i, data := range sent {
		_, err := source.PublishToExchange(t.Context(), "amq.topic", fmt.Sprint(i), decoded(t, []byte(data)))
		must(t, err)
	}
	expectSent := func(how string, found []message.Stored) {
		t.Helper()
		var got []string
		for _, m := range found {
			got = append(got, string(amqp10.Append(nil, &m.Message)))
		}
		if !slices.Equal(got, sent) {
			t.Errorf("%s: got %q, want %q", how, got, sent)
		}
	}
	log := place{"stream", "log"}
	expectSent("a recorder", source.contents(t)[place{"stream", "recorder"}])
	var latest []message.Stored
	for m, err := range source.Latest(t.Context(), "log", broker.LatestOptions{}) {
		must(t, err)
		latest = append(latest, m)
	}
	expectSent("the latest entries", latest)
	expectSent("a snapshot", snapshot(t, source.path)[log])
	expectSent("forwarding", forwardAll(t, source, []place{log})[log])

	exported := coney(t, "", "export", source.path, "--stream", "log")
	target := start(t, brokertest.Path(t))
	must(t, target.DeclareStream(t.Context(), "published", stream.Options{}))
	coney(t, exported, "publish", "published", "--json-lines", "--url", target.url())
	expectSent("publish --json-lines", target.contents(t)[place{"stream", "published"}])

	coney(t, "", "replay", source.path, "--stream", "log", "--to", "coney://guest:guest@"+target.address)
	expectSent("a replay that drops the user's id", target.contents(t)[log])

	path := brokertest.Path(t)
	coney(t, exported, "import", "--queue", "jobs", "--db", path)
	expectSent("an import that makes messages durable", start(t, path).contents(t)[place{"queue", "jobs"}])

	for _, args := range [][]string{{"consume", "log", "--from", "first", "--json", "--url", source.url()}, {"export", source.path, "--csv"}} {
		if out := coney(t, "", args...); strings.Contains(out, "amqp-1.0") || !strings.Contains(out, "not AMQP") {
			t.Errorf("coney %s gave %s", args[0], out)
		}
	}
}
