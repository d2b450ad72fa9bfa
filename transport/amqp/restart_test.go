package amqp_test

import (
	"os"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/transport/amqp"
)

// acrossRestart runs the first half of a case, and then the second half against a new broker on the same file.
func acrossRestart(t *testing.T, before, after func(c *client)) {
	t.Helper()
	t.Parallel()
	path := brokertest.Path(t)
	b := brokertest.OpenAt(t, path, broker.Options{})
	c := connect(t, listen(t, b, amqp.Options{}))
	closed := c.conn.NotifyClose(make(chan *amqp091.Error, 1))
	before(c)
	c.must(b.Close())
	c.expect("320", receive(c, closed).Code)
	if _, err := os.Stat(path + "-wal"); err == nil {
		t.Error("the stop was not clean")
	}
	after(connect(t, listen(t, brokertest.OpenAt(t, path, broker.Options{}), amqp.Options{})))
}

func TestWhatSurvivesARestart(t *testing.T) {
	acrossRestart(t, func(c *client) {
		c.exchange("x", "fanout")
		c.must(c.ch.ExchangeDeclare("fleeting", "fanout", false, false, false, false, nil))
		c.must(failure(c.ch.QueueDeclare("transient", false, false, false, false, nil)))
		c.must(failure(c.ch.QueueDeclare("exclusive", true, false, true, false, nil)))
		c.bound("classic", "x", "")
		c.bound("quorum", "x", "", quorum)
		c.bound("stream", "x", "", stream)
		for i, mode := range []uint8{2, 1, 0, 1, 2} {
			c.publish("x", "", letter{Body: []byte{'a' + byte(i)}, DeliveryMode: mode})
		}
		for range 2 {
			c.get(c.ch, "classic")
			c.get(c.ch, "quorum")
		}
	}, func(c *client) {
		c.expect("false false false", c.exists("transient"), c.exists("exclusive"), c.exchangeExists("fleeting"))
		c.publish("x", "", text("f"))
		kept := c.drain("quorum", 6)
		c.expect("[a* e f] [a* b* c d e f] [a b c d e f]", c.drain("classic", 3), kept, c.consume("stream", 9, from("first")).take(6))
		c.expect("1 1 0", kept[1].Headers["x-delivery-count"], kept[1].DeliveryMode, kept[2].DeliveryMode)
	})
}

func TestArgumentsSurviveARestart(t *testing.T) {
	args := table{
		"x-message-ttl": 600_000, "x-expires": 600_000, "x-max-length": 2, "x-max-length-bytes": 100, "x-overflow": "reject-publish-dlx",
		"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead", "x-max-priority": 3, "x-single-active-consumer": true,
	}
	retention := merged(stream, table{"x-max-age": "7D", "x-max-length-bytes": 1 << 20, "x-stream-max-segment-size-bytes": 1000})
	acrossRestart(t, func(c *client) {
		c.queue("q", args)
		c.queue("dead")
		c.queue("s", retention)
		c.publish("", "q", letter{Body: []byte("low"), DeliveryMode: 2})
	}, func(c *client) {
		c.expect("ok 406 ok 406", c.tryDeclare("q", args), c.tryDeclare("q"), c.tryDeclare("s", retention), c.tryDeclare("s", stream))
		c.expect("ack [nack]", c.publish("", "q", ranked("high", 3)), c.put("q", "over"))
		c.expect("[high low] [over]", c.drain("q", 2), c.drain("dead", 1))
	})
}

func TestAStoredOffsetAndADelaySurviveARestart(t *testing.T) {
	named := table{"x-stream-consumer": "billing", "x-stream-offset": "first"}
	acrossRestart(t, func(c *client) {
		c.queue("s", stream)
		c.put("s", "a b c d")
		r := c.consume("s", 9, named)
		got := r.take(4)
		c.must(got[1].Ack(true))
		c.must(got[3].Ack(false))
		c.expect("405", c.tryConsume("s", named))
		c.must(r.Close())
		c.queue("q")
		c.publish("", "q", letter{Body: []byte("late"), DeliveryMode: 2, Headers: table{"x-delay": 300}})
	}, func(c *client) {
		c.expect("[c d] [late]", c.consume("s", 9, named).take(2), c.drain("q", 1))
	})
}

func TestVhostsShareNothing(t *testing.T) {
	b := brokertest.Open(t)
	brokertest.Must(t, b.DeclareVhost(t.Context(), "other"))
	c := connect(t, listen(t, b, amqp.Options{}))
	other := connect(t, c.url+"other")
	r, address := request(c)
	other.put(address, "astray")
	c.expect("false false []", other.exists("requests"), other.exists(address), r.take(0))
	closed := other.conn.NotifyClose(make(chan *amqp091.Error, 1))
	c.must(b.DeleteVhost(t.Context(), "other"))
	c.expect("320", receive(c, closed).Code)
}

func TestAMessageFromGoIsPersistent(t *testing.T) {
	b := brokertest.Open(t)
	c := connect(t, listen(t, b, amqp.Options{}))
	c.queue("q")
	c.must(failure(b.Publish(t.Context(), "q", message.Message{Body: []byte("m"), Type: "note", Headers: message.Table{{Name: "n", Value: message.Int(1)}}})))
	d := c.get(c.ch, "q")
	c.expect("m 2 note map[n:1]", string(d.Body), d.DeliveryMode, d.Type, d.Headers)
}

func TestAConsumerThatDoesNotReadHoldsNoOneUp(t *testing.T) {
	c := alone(t)
	c.queue("q")
	const count = 400
	c.dialRaw().open(0).call(method(1, 60, 20, u16(0), short("q"), short("c"), "\x02", long("")), "60.21")
	c.fill("q", 0, count, 100_000)
	if left := c.inspect("q").Messages; left < count/2 {
		t.Errorf("only %d of %d messages stayed in the queue", left, count)
	}
}
