package amqp_test

import (
	"testing"

	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/transport/amqp"
)

func TestAConsumerThatAsksSeesOriginsThatNoHeaderCanFake(t *testing.T) {
	b := brokertest.Open(t)
	c := connect(t, listen(t, b, amqp.Options{}))
	c.queue("s", stream)
	c.queue("q")
	fake := message.Table{{Name: "x-origin", Value: message.String("fake")}, {Name: "unit", Value: message.String("C")}}
	brokertest.PutFrom(t, b, c.name("s"), "pump-7", 41, message.Message{Headers: append(fake, fake[0])})
	c.publish("", "s", headed("local", table{"x-origin": "fake", "x-origin-offset": 1, "x-origin-time": 1}))

	asking := merged(from("first"), table{"x-stream-origin": true})
	r := c.consume("s", 9, asking)
	c.expect("map[unit:C x-origin:pump-7 x-origin-offset:41 x-origin-time:1041 x-stream-offset:0]", r.next().Headers)
	c.expect("map[x-stream-offset:1]", r.next().Headers)
	c.expect("map[unit:C x-origin:fake x-stream-offset:0]", c.consume("s", 9, from("first")).next().Headers)
	c.expect("406 406", c.tryConsume("q", table{"x-stream-origin": true}), c.tryConsume("s", table{"x-stream-origin": "yes"}))

	ch := c.channel()
	c.must(ch.Qos(1, 0, false))
	for _, try := range []struct {
		arguments table
		want      string
	}{{asking, "pump-7"}, {from("first"), "fake"}} {
		deliveries, err := ch.Consume(c.name("s"), "reused", false, false, false, false, try.arguments)
		c.must(err)
		c.expect(try.want, receive(c, deliveries).Headers["x-origin"])
		c.must(ch.Cancel("reused", false))
	}
}
