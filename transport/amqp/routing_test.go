package amqp_test

import (
	"strings"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

func TestRouting(t *testing.T) {
	compare(t, cases{
		"alternates in a chain": func(c *client) {
			c.exchange("a", "direct", table{"alternate-exchange": c.name("b")})
			c.exchange("b", "topic", table{"alternate-exchange": c.name("c")})
			c.exchange("c", "fanout")
			c.bound("topic", "b", "eu.*")
			c.bound("rest", "c", "")
			c.publish("a", "eu.fr", text("fr"))
			c.publish("a", "us", text("us"))
			c.expect("[fr] [us]", c.drain("topic", 1), c.drain("rest", 1))
		},
		"alternates in a cycle return the message": func(c *client) {
			c.exchange("a", "direct", table{"alternate-exchange": c.name("b")})
			c.exchange("b", "direct", table{"alternate-exchange": c.name("a")})
			returned := returns(c.ch)
			c.send(c.ch, "a", "k", text("m"))
			r := receive(c, returned)
			c.expect("312 a k", r.ReplyCode, r.Exchange, r.RoutingKey)
		},
		"a binding to an exchange with no route keeps a message from the alternate": func(c *client) {
			c.exchange("a", "fanout", table{"alternate-exchange": c.name("spare")})
			c.exchange("end", "direct")
			c.exchange("spare", "fanout")
			c.bound("q", "spare", "")
			c.link("a", "end", "")
			c.publish("a", "k", text("m"))
			c.expect("0", c.inspect("q").Messages)
		},
		"a linked exchange uses its own alternate": func(c *client) {
			c.exchange("a", "fanout")
			c.exchange("b", "direct", table{"alternate-exchange": c.name("spare")})
			c.exchange("spare", "fanout")
			c.bound("q", "spare", "")
			c.link("a", "b", "")
			c.publish("a", "k", text("m"))
			c.expect("[m]", c.drain("q", 1))
		},
		"the default exchange as an alternate": func(c *client) {
			c.exchange("x", "direct", table{"alternate-exchange": ""})
			c.queue("q")
			c.publish("x", c.name("q"), text("m"))
			c.expect("0", c.inspect("q").Messages)
		},
		"a diamond delivers once": func(c *client) {
			for _, name := range []string{"top", "left", "right"} {
				c.exchange(name, "topic")
			}
			c.link("top", "left", "a.*")
			c.link("top", "right", "*.b")
			c.bound("q", "left", "#")
			c.bind("q", "right", "#", nil)
			c.publish("top", "a.b", text("m"))
			c.expect("[m]", c.drain("q", 1))
		},
		"CC through the default exchange": func(c *client) {
			c.queue("a")
			c.queue("b")
			c.publish("", "a", headed("m", table{"CC": []any{c.name("b"), c.name("a"), c.name("none")}}))
			c.expect("[m] a", c.drain("a", 1), c.drain("b", 1)[0].RoutingKey)
		},
		"CC through linked topics": func(c *client) {
			c.exchange("a", "topic")
			c.exchange("b", "topic")
			c.link("a", "b", "eu.#")
			c.bound("q", "b", "*.fr")
			c.publish("a", "us.ny", headed("m", table{"CC": []any{"eu.fr", int32(7)}}))
			c.expect("[m]", c.drain("q", 1))
		},
		"a returned message keeps its properties": func(c *client) {
			returned := returns(c.ch)
			c.send(c.ch, "", "none", letter{Headers: table{"CC": []any{"a"}, "BCC": []any{"b"}}, Expiration: "5", Priority: 3})
			r := receive(c, returned)
			c.expect("map[CC:[a]] 5 3", r.Headers, r.Expiration, r.Priority)
		},
		"headers match numbers of any width": func(c *client) {
			c.exchange("x", "headers")
			c.queue("q")
			c.bind("q", "x", "", table{"n": int32(1)})
			c.publish("x", "", headed("wide", table{"n": int64(1)}))
			c.publish("x", "", headed("narrow", table{"n": int8(1)}))
			c.publish("x", "", headed("text", table{"n": "1"}))
			c.expect("[wide narrow]", c.drain("q", 2))
		},
		"a null argument asks for presence": func(c *client) {
			c.exchange("x", "headers")
			c.queue("q")
			c.bind("q", "x", "", table{"n": nil})
			c.publish("x", "", headed("there", table{"n": "1"}))
			c.publish("x", "", text("absent"))
			c.expect("[there]", c.drain("q", 1))
		},
		"bindings differ by their arguments": func(c *client) {
			c.exchange("x", "direct")
			c.bound("q", "x", "k")
			c.bind("q", "x", "k", table{"a": "1"})
			c.must(c.ch.QueueUnbind(c.name("q"), "k", c.name("x"), nil))
			c.publish("x", "k", text("still"))
			c.must(c.ch.QueueUnbind(c.name("q"), "k", c.name("x"), table{"a": "1"}))
			c.publish("x", "k", text("gone"))
			c.expect("[still]", c.drain("q", 1))
		},
		"an empty name and key mean the latest queue": func(c *client) {
			c.exchange("x", "direct")
			c.queue("q")
			c.bind("", "x", "", nil)
			c.publish("x", c.name("q"), text("m"))
			c.expect("[m]", c.drain("q", 1))
		},
		"auto-delete runs down a chain": func(c *client) {
			for _, name := range []string{"a", "b"} {
				c.must(c.ch.ExchangeDeclare(c.name(name), "fanout", true, true, false, false, nil))
			}
			c.link("a", "b", "")
			c.bound("q", "b", "")
			c.must(failure(c.ch.QueueDelete(c.name("q"), false, false, false)))
			c.expect("false false", c.exchangeExists("a"), c.exchangeExists("b"))
		},
		"if-unused counts only outgoing bindings": func(c *client) {
			c.exchange("a", "fanout")
			c.exchange("b", "fanout")
			c.link("a", "b", "")
			remove := func(name string) string {
				return c.attempt(func(ch *channel) error { return ch.ExchangeDelete(c.name(name), true, false) })
			}
			c.expect("406 ok ok", remove("a"), remove("b"), remove("a"))
		},
		"the default exchange cannot be looked at or deleted": func(c *client) {
			c.expect("403 403",
				c.attempt(func(ch *channel) error {
					return ch.ExchangeDeclarePassive("", "direct", true, false, false, false, nil)
				}),
				c.attempt(func(ch *channel) error { return ch.ExchangeDelete("", false, false) }))
		},
		"the longest names and keys": func(c *client) {
			name, key := strings.Repeat("n", 255-len(c.prefix)), strings.Repeat("k.", 127)+"k"
			c.exchange(name, "topic")
			c.bound(name, name, key)
			c.publish(name, key, text("m"))
			c.expect("true 406", c.drain(name, 1)[0].RoutingKey == key, c.tryDeclare(name, quorum))
		},
		"a routing key need not be text": func(c *client) {
			c.exchange("x", "fanout")
			c.bound("q", "x", "")
			c.publish("x", "a\x00\xff", text("m"))
			c.expect("true", c.drain("q", 1)[0].RoutingKey == "a\x00\xff")
		},
		"publishes behind an error are dropped": func(c *client) {
			c.queue("q")
			c.expect("404 [before]", c.attempt(func(ch *channel) error {
				c.send(ch, "", "q", text("before"))
				c.send(ch, "none", "", text("bad"))
				return ch.Publish("", c.name("q"), false, false, text("after"))
			}), c.drain("q", 1))
		},
	})
}

func TestDeclarations(t *testing.T) {
	compare(t, cases{
		"integers compare by value": func(c *client) {
			c.queue("q", table{"x-max-length": int8(5)})
			for _, n := range []any{int16(5), int32(5), int64(5), uint8(5), uint16(5), uint32(5)} {
				c.expect("ok", c.tryDeclare("q", table{"x-max-length": n}))
			}
		},
		"numbers must be integers": func(c *client) {
			c.expect("406 406 406", c.tryDeclare("a", table{"x-message-ttl": 5.0}), c.tryDeclare("b", table{"x-max-length": nil}), c.tryDeclare("c", table{"x-expires": true}))
		},
		"a TTL is at most ten years": func(c *client) {
			const years = int64(10 * 365 * 24 * time.Hour / time.Millisecond)
			c.expect("ok 406 406", c.tryDeclare("a", table{"x-message-ttl": years}), c.tryDeclare("b", table{"x-message-ttl": years + 1}),
				c.tryPublish("", "a", letter{Expiration: "315360000001"}))
		},
		"a default that is spelt out differs": func(c *client) {
			c.queue("q")
			c.expect("406 406", c.tryDeclare("q", table{"x-overflow": "drop-head"}), c.tryDeclare("q", table{"x-dead-letter-exchange": ""}))
		},
		"a false or zero that is spelt out": func(c *client) {
			c.queue("q")
			c.expect(c.differs("ok ok", "406 406"), c.tryDeclare("q", table{"x-single-active-consumer": false}), c.tryDeclare("q", table{"x-max-priority": 0}))
		},
		"arguments without effect are not compared": func(c *client) {
			c.queue("q", table{"x-queue-mode": "lazy"})
			c.expect(c.differs("ok", "406"), c.tryDeclare("q"))
		},
		"types do not mix": func(c *client) {
			c.queue("s", stream)
			c.queue("q", quorum)
			c.expect("406 406 406", c.tryDeclare("s"), c.tryDeclare("s", quorum), c.tryDeclare("q", stream))
		},
		"stream arguments on a queue": func(c *client) {
			c.expect("406 406", c.tryDeclare("a", table{"x-max-age": "1D"}), c.tryDeclare("b", quorum, table{"x-stream-max-segment-size-bytes": 1000}))
		},
		"queue arguments on a stream": func(c *client) {
			for name, value := range (table{"x-expires": 1000, "x-overflow": "drop-head", "x-single-active-consumer": true, "x-delivery-limit": 1, "x-queue-mode": "lazy"}) {
				c.expect(name+" 406", name, c.tryDeclare(name, stream, table{name: value}))
			}
		},
		"a delivery limit on a classic queue": func(c *client) {
			c.expect(c.differs("ok", "406"), c.tryDeclare("q", table{"x-delivery-limit": 3}))
		},
		"cluster arguments are accepted": func(c *client) {
			c.expect("ok ok",
				c.tryDeclare("q", quorum, table{"x-quorum-initial-group-size": 1, "x-queue-leader-locator": "balanced", "x-dead-letter-strategy": "at-least-once"}),
				c.tryDeclare("s", stream, table{"x-initial-cluster-size": 1, "x-stream-filter-size-bytes": 32}))
		},
		"an exclusive queue is never durable": func(c *client) {
			c.must(failure(c.ch.QueueDeclare(c.name("q"), true, false, true, false, nil)))
			c.expect("ok", c.outcome(c.channel(), func(ch *channel) error { return failure(ch.QueueDeclare(c.name("q"), false, false, true, false, nil)) }))
		},
		"an exclusive queue cannot be redeclared as shared": func(c *client) {
			c.must(failure(c.ch.QueueDeclare(c.name("q"), false, false, true, false, nil)))
			c.expect("405", c.outcome(c.channel(), func(ch *channel) error { return c.declare(ch, "q") }))
		},
		"a generated name can be declared only passively": func(c *client) {
			q, err := c.ch.QueueDeclare("", true, false, false, false, nil)
			c.must(err)
			c.expect("true "+c.differs("ok", "403"), c.exists(q.Name), c.tryDeclare(q.Name))
		},
		"line ends are dropped from names": func(c *client) {
			c.queue("q\r\n")
			c.exchange("x\n", "direct")
			c.expect("true true", c.exists("q"), c.exchangeExists("x"))
		},
		"a passive declaration of no name": func(c *client) {
			c.expect("false", c.exists(""))
		},
		"delete counts only what is ready": func(c *client) {
			c.queue("q")
			c.put("q", "a b c")
			d := c.get(c.ch, "q")
			n, err := c.ch.QueueDelete(c.name("q"), false, false, false)
			c.expect("2 <nil> ok", n, err, c.outcome(c.ch, func(*channel) error { return d.Ack(false) }))
		},
		"if-empty does not see what is unacknowledged": func(c *client) {
			c.queue("q")
			c.put("q", "a")
			c.get(c.ch, "q")
			c.expect("ok", c.attempt(func(ch *channel) error { return failure(ch.QueueDelete(c.name("q"), false, true, false)) }))
		},
		"a requeue does not reach a new queue of the same name": func(c *client) {
			c.queue("q")
			c.put("q", "old")
			d := c.get(c.ch, "q")
			c.must(failure(c.ch.QueueDelete(c.name("q"), false, false, false)))
			c.queue("q")
			c.must(d.Reject(true))
			c.put("q", "new")
			c.expect("[new]", c.drain("q", 1))
		},
	})
}

func TestMessages(t *testing.T) {
	compare(t, cases{
		"nulls and nesting survive the file": func(c *client) {
			c.queue("q")
			c.put("q", "first") // the second message of a queue with no consumer is not cached
			c.publish("", "q", headed("m", table{"": "", "a": []any{nil, []any{nil}, table{"b": nil}}, "f": float32(0.1), "d": amqp091.Decimal{Scale: 2, Value: -5}}))
			c.expect("map[: a:[<nil> [<nil>] map[b:<nil>]] d:{2 -5} f:0.1]", c.drain("q", 2)[1].Headers)
		},
		"each type of queue gives back the delivery mode": func(c *client) {
			for name, args := range map[string]table{"classic": nil, "quorum": quorum, "stream": stream} {
				c.queue(name, args)
				r := c.consume(name, 3)
				for mode := range uint8(3) {
					c.publish("", name, letter{DeliveryMode: mode})
				}
				got, want := r.take(3), "0 1 2"
				if name == "stream" {
					want = c.differs(want, "1 1 2")
				}
				c.expect(name+" "+want, name, got[0].DeliveryMode, got[1].DeliveryMode, got[2].DeliveryMode)
			}
		},
		"a body at the size limit, and beyond": func(c *client) {
			c.queue("q")
			c.expect("ack", c.publish("", "q", letter{Body: make([]byte, 16<<20)}))
			c.expect("406 16777216", c.tryPublish("", "q", letter{Body: make([]byte, 16<<20+1)}), len(c.drain("q", 1)[0].Body))
		},
		"large headers": func(c *client) {
			c.queue("q")
			c.publish("", "q", headed("m", table{"big": strings.Repeat("x", 100_000)}))
			big, _ := c.drain("q", 1)[0].Headers["big"].(string)
			c.expect("100000", len(big))
		},
		"an expiration is kept as a number": func(c *client) {
			c.queue("q")
			c.publish("", "q", letter{Expiration: "060000"})
			c.expect("60000", c.get(c.ch, "q").Expiration)
		},
		"x-delay on an ordinary exchange": func(c *client) {
			c.queue("q")
			c.publish("", "q", headed("m", table{"x-delay": 60_000}))
			c.expect(c.differs("0", "1"), c.inspect("q").Messages)
		},
	})
}
