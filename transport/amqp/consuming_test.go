package amqp_test

import (
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

var singleActive = table{"x-single-active-consumer": true}

func TestConsumers(t *testing.T) {
	compare(t, cases{
		"a new prefetch spares running consumers": func(c *client) {
			c.queue("q")
			c.put("q", "a b c d")
			r := c.consume("q", 1)
			c.must(r.Qos(2, 0, false))
			c.expect("[a] [b c]", r.take(1), c.consumeOn(r.channel, "q", false).take(2))
		},
		"a global prefetch can be raised and lowered": func(c *client) {
			c.queue("q")
			c.put("q", "a b c d e")
			ch := c.channel()
			c.must(ch.Qos(1, 0, true))
			r := c.consumeOn(ch, "q", false)
			c.expect("[a]", r.take(1))
			c.must(ch.Qos(3, 0, true))
			c.expect("[b c]", r.take(2))
			c.must(ch.Qos(1, 0, true))
			c.must(ch.Ack(2, true))
			c.expect("[]", r.take(0))
		},
		"both prefetches hold together": func(c *client) {
			c.queue("q")
			c.put("q", "a b c d e")
			ch := c.channel()
			c.must(ch.Qos(2, 0, false))
			c.must(ch.Qos(3, 0, true))
			c.expect("[a b] [c]", c.consumeOn(ch, "q", false).take(2), c.consumeOn(ch, "q", false).take(1))
		},
		"a plain prefetch after a global one": func(c *client) {
			c.queue("q")
			c.put("q", "a b c d e")
			ch := c.channel()
			c.must(ch.Qos(1, 0, true))
			c.must(ch.Qos(3, 0, false))
			c.expect("[a b c]", c.consumeOn(ch, "q", false).take(3))
		},
		"get ignores the prefetch": func(c *client) {
			c.queue("q")
			c.put("q", "a b c")
			c.must(c.ch.Qos(1, 0, true))
			c.get(c.ch, "q")
			c.get(c.ch, "q")
			c.expect("[c]", c.consumeOn(c.ch, "q", false).take(1))
		},
		"a global prefetch on a quorum queue": func(c *client) {
			c.queue("q", quorum)
			c.expect(c.differs("ok", "540"), c.attempt(func(ch *channel) error {
				c.must(ch.Qos(1, 0, true))
				return failure(ch.Consume(c.name("q"), "", false, false, false, false, nil))
			}))
		},
		"one ack covers several queues": func(c *client) {
			c.queue("a")
			c.queue("b", quorum)
			c.put("a", "1")
			c.put("b", "2 3")
			ch := c.channel()
			c.get(ch, "a")
			second := c.get(ch, "b")
			c.get(ch, "b")
			c.must(second.Ack(true))
			c.must(ch.Close())
			c.expect("[3*] []", c.drain("b", 1), c.drain("a", 0))
		},
		"a multiple ack of a settled tag": func(c *client) {
			c.queue("q")
			c.put("q", "a b")
			got := c.consume("q", 0)
			second := got.take(2)[1]
			c.must(second.Ack(false))
			c.expect("406", c.outcome(got.channel, func(*channel) error { return second.Ack(true) }))
		},
		"tag zero": func(c *client) {
			c.expect("ok ok 406", c.attempt(func(ch *channel) error { return ch.Ack(0, true) }),
				c.attempt(func(ch *channel) error { return ch.Nack(0, true, true) }), c.attempt(func(ch *channel) error { return ch.Ack(0, false) }))
		},
		"a channel error returns its messages": func(c *client) {
			c.queue("q")
			c.put("q", "a b")
			r := c.consume("q", 1)
			r.next()
			c.expect("406 [a* b] 0", c.outcome(r.channel, func(ch *channel) error { return ch.Ack(9, false) }), c.drain("q", 2), c.inspect("q").Consumers)
		},
		"another consumer gets what a closed channel held": func(c *client) {
			c.queue("q")
			c.put("q", "a b")
			first := c.consume("q", 0)
			first.take(2)
			second := c.consume("q", 0)
			c.must(first.Close())
			c.expect("[a* b*]", second.take(2))
		},
		"automatic acks are not undone by a close": func(c *client) {
			c.queue("q")
			c.put("q", "a b")
			r := c.consumeOn(c.channel(), "q", true)
			r.take(2)
			c.must(r.Close())
			c.expect("[]", c.drain("q", 0))
		},
		"a requeue keeps its priority": func(c *client) {
			c.queue("q", priorities)
			c.publish("", "q", ranked("mid", 5))
			mid := c.get(c.ch, "q")
			c.publish("", "q", ranked("low", 1))
			c.publish("", "q", ranked("high", 9))
			c.publish("", "q", ranked("later", 5))
			c.must(mid.Reject(true))
			c.expect("[high mid* later low]", c.drain("q", 4))
		},
		"a priority overtakes behind a full prefetch": func(c *client) {
			c.queue("q", priorities)
			r := c.consume("q", 1)
			c.put("q", "a b")
			c.publish("", "q", ranked("urgent", 9))
			c.must(r.next().Ack(false))
			c.expect("[urgent]", r.take(1))
		},
		"purge takes every priority and the requeued": func(c *client) {
			c.queue("q", priorities)
			c.publish("", "q", ranked("a", 3))
			c.put("q", "b c")
			c.must(c.get(c.ch, "q").Reject(true))
			n, err := c.ch.QueuePurge(c.name("q"), false)
			c.expect("3 <nil> []", n, err, c.drain("q", 0))
		},
		"a higher consumer takes over once it has room": func(c *client) {
			c.queue("q")
			low, high := c.consume("q", 0), c.consume("q", 1, table{"x-priority": 1})
			c.put("q", "a b")
			c.must(high.next().Ack(false))
			c.must(roundTrip(high.channel))
			c.put("q", "c")
			c.expect("[b] [c]", low.take(1), high.take(1))
		},
		"a standby gets nothing while the active one is full": func(c *client) {
			c.queue("q", singleActive)
			active, standby := c.consume("q", 1), c.consume("q", 0)
			c.put("q", "a b")
			c.expect("[a] []", active.take(1), standby.take(0))
			c.must(active.Close())
			c.expect("[a* b]", standby.take(2))
		},
		"the highest standby is next": func(c *client) {
			c.queue("q", singleActive)
			active, _, highest := c.consume("q", 0), c.consume("q", 0), c.consume("q", 0, table{"x-priority": 9})
			c.put("q", "a")
			c.expect("[a]", active.take(1))
			c.must(active.Close())
			c.expect("[a*]", highest.take(1))
		},
		"a quorum standby of higher priority takes over": func(c *client) {
			c.queue("q", quorum, singleActive)
			active := c.consume("q", 1)
			c.put("q", "a b")
			a := active.next()
			higher := c.consume("q", 1, table{"x-priority": 9})
			c.expect("[]", higher.take(0))
			c.must(a.Ack(false))
			c.expect("[b] []", higher.take(1), active.take(0))
		},
		"single-active refuses an exclusive consumer": func(c *client) {
			c.queue("q", singleActive)
			c.expect("403", c.attempt(func(ch *channel) error { return failure(ch.Consume(c.name("q"), "", false, true, false, false, nil)) }))
		},
		"get goes past an exclusive consumer": func(c *client) {
			c.queue("q")
			c.must(failure(c.ch.Consume(c.name("q"), "", false, true, false, false, nil)))
			c.expect("ok", c.attempt(func(ch *channel) error {
				_, _, err := ch.Get(c.name("q"), true)
				return err
			}))
		},
		"auto-delete with messages in flight": func(c *client) {
			c.must(failure(c.ch.QueueDeclare(c.name("q"), true, true, false, false, nil)))
			c.put("q", "a")
			r := c.consume("q", 0)
			d := r.next()
			c.must(r.Cancel(r.tag, false))
			c.eventually("the queue is gone", func() bool { return !c.exists("q") })
			c.expect("ok", c.outcome(r.channel, func(*channel) error { return d.Reject(true) }))
		},
		"every type of queue cancels its consumers when deleted": func(c *client) {
			for name, args := range map[string]table{"classic": nil, "quorum": quorum, "stream": stream} {
				c.queue(name, args)
				r := c.consume(name, 1)
				cancelled := r.NotifyCancel(make(chan string, 1))
				c.must(failure(c.ch.QueueDelete(c.name(name), false, false, false)))
				c.expect(r.tag, receive(c, cancelled))
			}
		},
		"a closed channel counts toward the delivery limit": func(c *client) {
			c.queue("q", quorum, table{"x-delivery-limit": 1}, c.deadTo("dead"))
			c.put("q", "m")
			for range 2 {
				r := c.consume("q", 1)
				r.next()
				c.must(r.Close())
			}
			c.expect("[q/delivery_limit/1]", deaths(c.get(c.ch, "dead")))
		},
		"the delivery limit is 20 unless set": func(c *client) {
			c.queue("q", quorum, c.deadTo("dead"))
			c.put("q", "m")
			r := c.consume("q", 1)
			for range 21 {
				c.must(r.next().Reject(true))
			}
			c.expect("[m] []", c.drain("dead", 1), r.take(0))
		},
		"a negative delivery limit means no limit": func(c *client) {
			c.queue("q", quorum, table{"x-delivery-limit": -1})
			c.put("q", "m")
			r := c.consume("q", 1)
			for range 25 {
				c.must(r.next().Reject(true))
			}
			c.expect("25", r.next().Headers["x-delivery-count"])
		},
		"a quorum requeue keeps its place": func(c *client) {
			c.queue("q", quorum)
			c.put("q", "a b")
			c.must(c.get(c.ch, "q").Reject(true))
			c.expect("[a* b]", c.drain("q", 2))
		},
		"a quorum queue has two priorities": func(c *client) {
			c.queue("q", quorum)
			c.publish("", "q", ranked("normal", 4))
			c.publish("", "q", ranked("high", 5))
			c.publish("", "q", ranked("highest", 9))
			c.publish("", "q", ranked("third", 5))
			c.expect("[high highest normal third]", c.drain("q", 4))
		},
		"stream arguments on a queue's consumer": func(c *client) {
			c.queue("q")
			c.expect("406 406 ok", c.tryConsume("q", from("first")), c.tryConsume("q", table{"x-stream-filter": "a"}), c.tryConsume("q", table{"x-note": "a"}))
		},
	})
}

const replyTo = "amq.rabbitmq.reply-to"

// request sends a message that asks for a direct reply, and returns the requester and its address.
func request(c *client) (*consumer, string) {
	c.queue("requests")
	r := c.consumeOn(c.another().channel(), replyTo, true)
	c.send(r.channel, "", "requests", letter{ReplyTo: replyTo})
	return r, c.get(c.ch, "requests").ReplyTo
}

func TestDirectReplies(t *testing.T) {
	compare(t, cases{
		"many replies to one request": func(c *client) {
			r, address := request(c)
			c.put(address, "a b c")
			c.expect("[a b c]", r.take(3))
		},
		"a reply from a transaction": func(c *client) {
			r, address := request(c)
			tx := c.transaction()
			c.send(tx, "", address, text("a"))
			c.expect("[]", r.take(0))
			c.must(tx.TxCommit())
			c.expect("[a]", r.take(1))
		},
		"the reply address ends when its consumer is cancelled": func(c *client) {
			r, address := request(c)
			c.expect("true", c.exists(address))
			c.must(r.Cancel(r.tag, false))
			c.expect("false [ack]", c.exists(address), c.put(address, "late"))
		},
		"a mandatory reply to no one is not returned": func(c *client) {
			r, address := request(c)
			c.must(r.Close())
			returned := returns(c.ch)
			c.send(c.ch, "", address, text("late"))
			c.send(c.ch, "", "none", text("unroutable"))
			c.expect("unroutable", string(receive(c, returned).Body))
		},
		"a new consumer has a new address": func(c *client) {
			r, address := request(c)
			c.must(r.Cancel(r.tag, false))
			again := c.consumeOn(r.channel, replyTo, true)
			c.put(address, "stale")
			c.expect("[]", again.take(0))
		},
	})
}

func TestCeleryRaisesThePrefetchOfRunningConsumers(t *testing.T) {
	c := connectWith(t, alone(t).url, amqp091.Config{Properties: table{"product": "py-amqp"}})
	c.queue("a")
	c.queue("b")
	c.put("a", "1 2 3")
	c.put("b", "4")
	a := c.consume("a", 2)
	b := c.consumeOn(a.channel, "b", false)
	c.expect("[1 2] []", a.take(2), b.take(0))
	c.must(a.Qos(4, 0, false))
	c.expect("[3] [4]", a.take(1), b.take(1))
}

func TestAckTimeoutClosesOnlyItsChannel(t *testing.T) {
	c := alone(t)
	c.queue("q", table{"x-consumer-timeout": 30})
	c.queue("other")
	c.put("other", "held")
	r := c.consume("q", 1)
	closed := r.NotifyClose(make(chan *amqp091.Error, 1))
	c.get(r.channel, "other")
	c.put("q", "m")
	c.expect("406 [m*] [held*]", receive(c, closed).Code, c.drain("q", 1), c.drain("other", 1))
}

func TestDelayedPublish(t *testing.T) {
	c := alone(t)
	c.exchange("x", "x-delayed-message", table{"x-delayed-type": "topic"})
	c.queue("q")
	start := time.Now()
	c.publish("x", "a.b", headed("late", table{"x-delay": 300}))
	c.publish("x", "a.b", headed("never", table{"x-delay": 3_600_000}))
	c.bind("q", "x", "a.*", nil) // the exchange routes when the message is due
	c.publish("x", "a.b", text("now"))
	got := c.consume("q", 0).take(2)
	c.expect("[now late] -300 true", got, got[1].Headers["x-delay"], time.Since(start) >= 299*time.Millisecond)
	c.expect("406", c.attempt(func(ch *channel) error {
		return ch.ExchangeDeclare("y", "x-delayed-message", true, false, false, false, nil)
	}))
}

func TestRetryBacksOffAndThenDeadLetters(t *testing.T) {
	c := alone(t)
	c.queue("q", table{"x-retry-delay": 20, "x-delivery-limit": 2}, c.deadTo("dead"))
	c.put("q", "m")
	r, start := c.consume("q", 1), time.Now()
	var counts []any
	for range 3 {
		d := r.next()
		counts = append(counts, d.Headers["x-delivery-count"])
		c.must(d.Reject(true))
	}
	c.expect("[<nil> 1 2] true [q/delivery_limit/1]", counts, time.Since(start) >= 58*time.Millisecond, deaths(c.get(c.ch, "dead")))
}
