package line_test

import (
	"bufio"
	"net"
	"testing"

	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/transport/line"
)

func BenchmarkQueue(b *testing.B) {
	br := brokertest.Open(b)
	socket, err := net.Dial("tcp", brokertest.Serve(b, func(l net.Listener) error { return line.Serve(br, l) }))
	brokertest.Must(b, err)
	defer socket.Close()
	r, w := bufio.NewReaderSize(socket, 256<<10), bufio.NewWriterSize(socket, 64<<10)
	brokertest.FillAndDrain(b, brokertest.Dialect{
		Declare: "QUEUE q\n", Publish: "PUBLISH q :%s\n", Consume: "CONSUME q prefetch=1000 count=%d\n", Ack: "ACK %d\n", Delivery: "MSG",
		Send: func(command []byte) error {
			_, err := w.Write(command)
			return err
		},
		Receive: func() ([]byte, error) {
			if r.Buffered() == 0 {
				if err := w.Flush(); err != nil {
					return nil, err
				}
			}
			return r.ReadSlice('\n')
		},
	})
}
