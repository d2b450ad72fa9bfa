package ws_test

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/transport/ws"
)

// The client frames its messages itself. The library makes a system call for each message, which would
// dominate the measurement.
func BenchmarkQueue(b *testing.B) {
	address := strings.TrimSuffix(strings.TrimPrefix(serve(b, brokertest.Open(b), ws.Options{}), "ws://"), "/ws")
	conn, err := net.Dial("tcp", address)
	brokertest.Must(b, err)
	defer conn.Close()
	r, w := bufio.NewReaderSize(conn, 256<<10), bufio.NewWriterSize(conn, 64<<10)
	_, err = io.WriteString(conn, upgradeRequest)
	brokertest.Must(b, err)
	response, err := http.ReadResponse(r, nil)
	brokertest.Must(b, err)
	brokertest.Must(b, response.Body.Close())

	const text, masked, longLength = 0x81, 0x80, 126
	var frame [1024]byte
	brokertest.FillAndDrain(b, brokertest.Dialect{
		Declare: `{"op":"queue","name":"q"}`, Publish: `{"op":"publish","name":"q","body":"%s"}`,
		Consume: `{"op":"consume","name":"q","prefetch":1000,"count":%d}`, Ack: `{"op":"ack","tag":%d}`, Delivery: `{"op":"msg"`,
		Send: func(command []byte) error {
			head := append(w.AvailableBuffer(), text, masked|byte(min(len(command), longLength)))
			if len(command) >= longLength {
				head = binary.BigEndian.AppendUint16(head, uint16(len(command)))
			}
			_, err := w.Write(append(append(head, 0, 0, 0, 0), command...))
			return err
		},
		Receive: func() ([]byte, error) {
			if r.Buffered() == 0 {
				if err := w.Flush(); err != nil {
					return nil, err
				}
			}
			_, err := io.ReadFull(r, frame[:2])
			length := int(frame[1])
			if err == nil && length == longLength {
				_, err = io.ReadFull(r, frame[:2])
				length = int(binary.BigEndian.Uint16(frame[:]))
			}
			if err == nil {
				_, err = io.ReadFull(r, frame[:length])
			}
			return bytes.TrimSpace(frame[:length]), err
		},
	})
}
