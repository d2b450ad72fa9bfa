package amqp

import (
	"bytes"
	"net"
	"testing"

	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/server/conn"
	"github.com/coney/coney/message"
)

var sampleMessage = message.Message{
	ContentType: "text/plain", ReplyTo: "back", ClusterID: "c", Timestamp: 1, TTL: 5e6, Priority: 2, Body: []byte("body"),
	Headers: message.Table{
		{Name: "a", Value: message.Array(message.Value{}, message.Bool(true), message.Decimal(-5, 2), message.Float32(1.5), message.Float(0.1))},
		{Name: "t", Value: message.Nested(message.Table{{Name: "x", Value: message.Bytes([]byte{0, 255})}})},
		{Name: "n", Value: message.IntOf(message.KindInt16, -2)},
		{Name: "", Value: message.IntOf(message.KindTime, 7)},
	},
}

// sampleSession returns a handshake, a declaration, and so many publishes and acknowledgements.
func sampleSession(m *message.Message, publishes int) []byte {
	c := &connection{Conn: &conn.Conn[command]{}, frameBytes: smallestFrameLimit}
	c.Staged = []byte(protocolHeader)
	c.stage(c.begin(0, connectionStartOk).table(nil).shortText("PLAIN").longText("\x00guest\x00guest").shortText(""))
	c.stage(c.begin(0, connectionTuneOk).uint16(0).uint32(0).uint16(0))
	c.stage(c.begin(0, connectionOpen).shortText("/").shortText("").uint8(0))
	c.stage(c.begin(1, queueDeclare).uint16(0).shortText("q").uint8(0).table(m.Headers))
	for range publishes {
		c.stage(c.begin(1, basicPublish).uint16(0).shortText("").shortText("jobs").uint8(0))
		c.stageContent(1, m, nil)
		c.stage(c.begin(1, basicAck).uint64(1).uint8(0))
	}
	return c.Staged
}

func parseAll(input []byte, push func(command, int)) {
	options, _ := Options{}.withDefaults()
	socket, _ := net.Pipe()
	defer socket.Close()
	p := parser{options: &options, heartbeats: &heartbeats{socket: socket, send: func([]byte) {}}, push: push, checkSize: func(int64) error { return nil }}
	defer p.heartbeats.sender.Stop()
	p.run(conn.NewReader(bytes.NewReader(input)))
}

// Whatever the bytes, the parser ends, holds no more than they can account for, and gives only
// commands that the loop can run.
func FuzzFrames(f *testing.F) {
	f.Add(sampleSession(&sampleMessage, 2))
	f.Fuzz(func(t *testing.T, input []byte) {
		held := 0
		parseAll(input, func(c command, bytes int) {
			held += bytes
			if c.channel != 0 && c.method == nil || (c.message != nil) != (c.id == basicPublish && c.channel != 0) {
				t.Errorf("an incomplete command: %+v", c)
			}
		})
		if held > (valueBytes+1)*len(input) {
			t.Errorf("%d bytes of input hold %d", len(input), held)
		}
	})
}

// Properties that are accepted reach a consumer unchanged, from memory and from the file.
func FuzzProperties(f *testing.F) {
	f.Add([]byte(encoder(nil).properties(&sampleMessage, nil)))
	f.Fuzz(func(t *testing.T, input []byte) {
		var m, again message.Message
		if d := (decoder{frame: input}); d.properties(&m) != nil || d.finish() != nil {
			return
		}
		if _, err := codec.Measure(m.Headers); err != nil {
			t.Fatalf("the broker would refuse what the parser accepts: %v", err)
		}
		sent := encoder(nil).properties(&m, nil)
		d := decoder{frame: sent}
		if d.properties(&again) != nil || d.finish() != nil || !bytes.Equal(sent, encoder(nil).properties(&again, nil)) {
			t.Fatalf("%q does not read back as itself", sent)
		}
		stored := message.Message{Transient: m.Transient}
		properties, headers := codec.Encode(&m)
		if err := codec.Decode(&stored, properties, headers); err != nil {
			t.Fatalf("%s %s cannot be read from the file: %v", properties, headers, err)
		}
		// The file keeps a NaN, but not its bits.
		if reread := encoder(nil).properties(&stored, nil); !bytes.Equal(sent, reread) && !bytes.Contains([]byte(headers), []byte("NaN")) {
			t.Fatalf("%q comes from the file as %q", sent, reread)
		}
	})
}

func BenchmarkParsePublishAndAck(b *testing.B) {
	input := sampleSession(&message.Message{Body: make([]byte, 128)}, b.N)
	b.ReportAllocs()
	b.ResetTimer()
	parseAll(input, func(command, int) {})
}

func BenchmarkEncodeContent(b *testing.B) {
	c := &connection{Conn: &conn.Conn[command]{}, frameBytes: smallestFrameLimit}
	m := &message.Message{Body: make([]byte, 128), ContentType: "application/json"}
	b.ReportAllocs()
	for b.Loop() {
		c.Staged = c.Staged[:0]
		c.stageContent(1, m, &message.Field{Name: "x-stream-offset", Value: message.Int(1)})
	}
}
