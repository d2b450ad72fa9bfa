package amqp_test

import (
	"bufio"
	"encoding/binary"
	"io"
	"strings"
	"testing"
	"time"
)

// window is how many messages a benchmark leaves unconfirmed or unacknowledged.
const window = 1000

func (c *client) dialForLoad() *raw {
	r := c.dialRaw().open(0)
	c.must(r.socket.SetDeadline(time.Time{}))
	r.in = bufio.NewReaderSize(r.socket, 64<<10)
	return r
}

// publishMany sends persistent messages of 128 bytes to q, and waits for their confirms.
func publishMany(c *client, count int) {
	r := c.dialForLoad()
	r.call(method(1, 85, 10, "\x00"), "85.11")
	one := publishOn(1, "q") + header(1, 128, 1<<12, "\x02") + body(strings.Repeat("x", 128))
	many := strings.Repeat(one, window)
	for sent, confirmed := 0, 0; confirmed < count; {
		more := min(window-(sent-confirmed), count-sent)
		sent += more
		confirmed = int(binary.BigEndian.Uint64(r.call(many[:more*len(one)], "60.80")))
	}
}

// consumeMany acknowledges each message by itself, and allocates nothing for it.
func consumeMany(c *client, count int, arguments string) {
	r := c.dialForLoad()
	r.call(method(1, 60, 10, u32(0), u16(window), "\x00"), "60.11")
	r.call(method(1, 60, 20, u16(0), short("q"), short("c"), "\x00", long(arguments)), "60.21")
	out, ack, scratch := bufio.NewWriter(r.socket), []byte(method(1, 60, 80, u64(0), "\x00")), make([]byte, 1024)
	for tag := range uint64(count) {
		for range 3 {
			if r.in.Buffered() == 0 {
				c.must(out.Flush())
			}
			if _, err := io.ReadFull(r.in, scratch[:7]); err != nil {
				c.Fatal(err)
			}
			if _, err := r.in.Discard(int(binary.BigEndian.Uint32(scratch[3:])) + 1); err != nil {
				c.Fatal(err)
			}
		}
		binary.BigEndian.PutUint64(ack[11:], tag+1)
		_, _ = out.Write(ack) // Flush reports it
	}
	c.must(out.Flush())
	r.call(method(1, 90, 10), "90.11")
}

func BenchmarkPublishWithConfirms(b *testing.B) {
	c := alone(b)
	c.queue("q")
	b.ReportAllocs()
	b.ResetTimer()
	publishMany(c, b.N)
}

func BenchmarkConsume(b *testing.B) {
	for kind, arguments := range map[string]string{"classic": "", "stream": short("x-stream-offset") + "S" + long("first")} {
		b.Run(kind, func(b *testing.B) {
			c := alone(b)
			c.queue("q", table{"x-queue-type": kind})
			publishMany(c, b.N)
			b.ReportAllocs()
			b.ResetTimer()
			consumeMany(c, b.N, arguments)
		})
	}
}
