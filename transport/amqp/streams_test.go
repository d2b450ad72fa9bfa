package amqp_test

import (
	"crypto/sha256"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/transport/amqp"
)

func TestStreams(t *testing.T) {
	filled := func(c *client) {
		c.queue("s", stream)
		c.put("s", "a b c")
	}
	compare(t, cases{
		"two consumers each read everything": func(c *client) {
			c.queue("s", stream)
			c.fill("s", 0, 10, 0)
			first, second := c.consume("s", 100, from("first")), c.another().consume("s", 100, from("first"))
			for _, r := range []*consumer{first, second} {
				c.expect("[m0 m1 m2 m3 m4 m5 m6 m7 m8 m9]", r.take(10))
			}
		},
		"an offset beyond the end starts at the next entry": func(c *client) {
			filled(c)
			r := c.consume("s", 9, from(int64(1000)))
			c.put("s", "d")
			if c.onRabbitMQ {
				c.expect("[]", r.take(0))
			} else {
				c.expect("[d]", r.take(1))
			}
		},
		"a negative offset starts at the first entry": func(c *client) {
			filled(c)
			c.expect("[a b c]", c.consume("s", 9, from(int64(-5))).take(3))
		},
		"first and last of an empty stream": func(c *client) {
			c.queue("s", stream)
			first, last := c.consume("s", 9, from("first")), c.consume("s", 9, from("last"))
			c.put("s", "a")
			c.expect("[a] [a]", first.take(1), last.take(1))
		},
		"a future timestamp starts at the next entry": func(c *client) {
			filled(c)
			r := c.consume("s", 9, from(time.Now().Add(time.Hour)))
			c.put("s", "d")
			c.expect("[d]", r.take(1))
		},
		"offsets of the wrong type": func(c *client) {
			filled(c)
			c.expect(c.differs("406 406 406", "541 541 541"), c.tryConsume("s", from(1.5)), c.tryConsume("s", from("")), c.tryConsume("s", from("FIRST")))
		},
		"a requeue only frees prefetch": func(c *client) {
			filled(c)
			r := c.consume("s", 1, from("first"))
			c.must(r.next().Reject(true))
			c.must(r.next().Reject(false))
			c.expect("[c]", r.take(1))
		},
		"a publisher's own offset header is replaced": func(c *client) {
			c.queue("s", stream)
			c.publish("", "s", headed("m", from(int64(99))))
			c.expect("0", c.consume("s", 1, from("first")).next().Headers["x-stream-offset"])
		},
		"expiration and priority have no effect": func(c *client) {
			c.queue("s", stream)
			c.publish("", "s", letter{Body: []byte("a"), Expiration: "0"})
			c.publish("", "s", ranked("b", 9))
			c.expect("[a b]", c.consume("s", 9, from("first")).take(2))
		},
		"a global prefetch is not enough": func(c *client) {
			filled(c)
			c.expect("406", c.attempt(func(ch *channel) error {
				c.must(ch.Qos(1, 0, true))
				return failure(ch.Consume(c.name("s"), "", false, false, false, false, nil))
			}))
		},
		"an exclusive consumer excludes no one": func(c *client) {
			filled(c)
			c.must(c.ch.Qos(1, 0, false))
			c.must(failure(c.ch.Consume(c.name("s"), "", false, true, false, false, nil)))
			c.expect("ok", c.tryConsume("s", nil))
		},
		"a stream and a queue share a channel's tags": func(c *client) {
			filled(c)
			c.queue("q")
			c.put("q", "x y")
			s := c.consume("s", 1, from("first"))
			s.next()
			q := c.consumeOn(s.channel, "q", false)
			c.must(q.next().Ack(true))
			c.expect("[b] [y]", s.take(1), q.take(1))
		},
		"a filter with an offset": func(c *client) {
			c.queue("s", stream)
			for _, colour := range []string{"red", "blue", "red", "blue", "red"} {
				c.publish("", "s", headed(colour, table{"x-stream-filter-value": colour}))
			}
			got := c.consume("s", 9, from(int64(1)), table{"x-stream-filter": "red"}).take(2)
			c.expect("[red red] 2", got, got[0].Headers["x-stream-offset"])
		},
		"retention is compared on a redeclaration": func(c *client) {
			c.queue("s", stream, table{"x-max-age": "1h"})
			c.expect("ok 406 "+c.differs("ok", "406"), c.tryDeclare("s", stream, table{"x-max-age": "1h"}), c.tryDeclare("s", stream),
				c.tryDeclare("s", stream, table{"x-max-age": "60m"}))
		},
		"a new stream of the same name starts at zero": func(c *client) {
			filled(c)
			c.must(failure(c.ch.QueueDelete(c.name("s"), false, false, false)))
			c.queue("s", stream)
			c.put("s", "new")
			d := c.consume("s", 1, from("first")).next()
			c.expect("new 0", string(d.Body), d.Headers["x-stream-offset"])
		},
	})
}

func TestStreamOffsetsOnThirtyMessages(t *testing.T) {
	var ahead atomic.Int64
	options := core.Config{Clock: func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) }}
	c := connect(t, listen(t, brokertest.OpenConfig(t, brokertest.Path(t), options), amqp.Options{}))
	c.queue("s", stream)
	c.fill("s", 0, 15, 0)
	between := time.Now().Add(30 * time.Second)
	ahead.Store(int64(time.Minute))
	c.fill("s", 15, 15, 0)
	for _, start := range []struct {
		args table
		want int
	}{{from("first"), 30}, {from("next"), 0}, {nil, 0}, {from(int64(20)), 10}, {from(between), 15}, {from("last"), 1}} {
		got := c.consume("s", 100, start.args).take(start.want)
		if len(got) != start.want || start.want > 0 && string(got[0].Body) != fmt.Sprint("m", 30-start.want) {
			t.Errorf("%v gave %v, want the last %d", start.args, got, start.want)
		}
	}
}

// readUpTo calls each for every entry from the first to the one at an offset.
func readUpTo(c *client, name string, last int64, each func(offset int64, d delivery)) {
	r := c.consume(name, 2000, from("first"))
	for offset := int64(-1); offset < last; {
		d := r.next()
		offset, _ = d.Headers["x-stream-offset"].(int64)
		each(offset, d)
		if d.DeliveryTag%1000 == 0 {
			c.must(d.Ack(true))
		}
	}
	c.must(r.Close())
}

// scaled shrinks the large experiments under -short and the race detector.
func scaled(n int) int {
	if testing.Short() || raceDetector {
		return n / 10
	}
	return n
}

func TestRetentionDropsOnlyWholeOldestSegments(t *testing.T) {
	t.Parallel()
	count, limit, segment := scaled(60_000), scaled(20_000_000), scaled(5_000_000)
	const size = 1024
	c := alone(t)
	c.queue("s", stream, table{"x-max-length-bytes": limit, "x-stream-max-segment-size-bytes": segment})
	c.fill("s", 0, count, size)
	first, kept := int64(-1), 0
	readUpTo(c, "s", int64(count-1), func(offset int64, d delivery) {
		if first < 0 {
			first = offset
		}
		if offset != first+int64(kept) || string(d.Body) != fmt.Sprintf("m%0*d", size-1, offset) {
			t.Fatalf("entry %d of those kept has offset %d, or another's body", kept, offset)
		}
		kept++
	})
	perSegment := int64((segment + size - 1) / size)
	if first == 0 || first%perSegment != 0 || kept*size > limit || kept*size < limit-segment-size {
		t.Errorf("kept %d entries from offset %d, with %d in a segment", kept, first, perSegment)
	}
}

func TestAStreamReadsTheSameEachTime(t *testing.T) {
	t.Parallel()
	c, count := alone(t), scaled(100_000)
	c.queue("s", stream)
	c.fill("s", 0, count, 0)
	want := sha256.New()
	for i := range count {
		want.Write(fmt.Appendf(nil, "%d m%d\n", i, i))
	}
	for range 3 {
		got := sha256.New()
		readUpTo(c, "s", int64(count-1), func(offset int64, d delivery) { got.Write(fmt.Appendf(nil, "%d %s\n", offset, d.Body)) })
		c.expect(fmt.Sprintf("%x", want.Sum(nil)), fmt.Sprintf("%x", got.Sum(nil)))
	}
}
