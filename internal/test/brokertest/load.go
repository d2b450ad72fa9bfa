package brokertest

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"
)

// Dialect is a connection in one framing of the native protocol, with the commands that FillAndDrain sends. Publish,
// Consume and Ack are format strings for the body, the count and the tag.
type Dialect struct {
	Declare, Publish, Consume, Ack string
	// Delivery is the prefix of a frame that delivers a message.
	Delivery string
	Send     func([]byte) error
	// Receive flushes what Send has buffered, and then waits for the next frame.
	Receive func() ([]byte, error)
}

// FillAndDrain publishes b.N messages of 128 bytes, with up to 1,000 unconfirmed at a time. It then consumes and
// acknowledges each, and reports both rates.
func FillAndDrain(b *testing.B, d Dialect) {
	b.Helper()
	var failure error
	send := func(command []byte) {
		if failure == nil {
			failure = d.Send(command)
		}
	}
	receive := func() (frame []byte) {
		if failure == nil {
			frame, failure = d.Receive()
		}
		return frame
	}
	send([]byte(d.Declare))
	receive()
	publish, began := fmt.Appendf(nil, d.Publish, strings.Repeat("x", 128)), time.Now()
	for sent, confirmed := 0, 0; confirmed < b.N; confirmed++ {
		for ; sent < min(b.N, confirmed+1000); sent++ {
			send(publish)
		}
		receive()
	}
	b.ReportMetric(float64(b.N)/time.Since(began).Seconds(), "fill/s")

	began = time.Now()
	send(fmt.Appendf(nil, d.Consume, b.N))
	var ack []byte
	for tag, frames := 0, 0; frames < 2*b.N+2 && failure == nil; frames++ { // two more frames: the consumer's start and end
		if bytes.HasPrefix(receive(), []byte(d.Delivery)) {
			tag++
			ack = fmt.Appendf(ack[:0], d.Ack, tag)
			send(ack)
		}
	}
	b.ReportMetric(float64(b.N)/time.Since(began).Seconds(), "drain/s")
	Must(b, failure)
}
