package amqp_test

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func limit(length int, overflow string) table {
	return table{"x-max-length": length, "x-overflow": overflow}
}

func ttl(ms int) table { return table{"x-message-ttl": ms} }

var priorities = table{"x-max-priority": 9}

func TestOverflow(t *testing.T) {
	compare(t, cases{
		"one full queue nacks, and the others keep the message": func(c *client) {
			c.exchange("x", "fanout")
			c.bound("full", "x", "", limit(1, "reject-publish"))
			c.bound("ring", "x", "", limit(1, "drop-head"))
			c.bound("free", "x", "")
			c.expect("ack nack", c.publish("x", "", text("a")), c.publish("x", "", text("b")))
			c.expect("[a] [b] [a b]", c.drain("full", 1), c.drain("ring", 1), c.drain("free", 2))
		},
		"a refused mandatory message is not returned": func(c *client) {
			c.queue("q", limit(0, "reject-publish"))
			returned := returns(c.ch)
			c.send(c.ch, "", "q", text("refused"))
			c.expect("[nack]", c.put("q", "a"))
			c.send(c.ch, "", "none", text("unroutable"))
			c.expect("unroutable", string(receive(c, returned).Body))
		},
		"acks and nacks interleave in a pipeline": func(c *client) {
			c.queue("full", limit(0, "reject-publish"))
			c.queue("free")
			var waits []func() bool
			for _, queue := range strings.Fields("free free full free full full free free") {
				confirm, err := c.ch.PublishWithDeferredConfirm("", c.name(queue), false, false, text("m"))
				c.must(err)
				waits = append(waits, confirm.Wait)
			}
			var acked []bool
			for _, wait := range waits {
				acked = append(acked, wait())
			}
			c.expect("[true true false true false false true true]", acked)
		},
		"a length of zero passes to a waiting consumer": func(c *client) {
			c.queue("q", limit(0, "drop-head"))
			c.put("q", "lost")
			r := c.consume("q", 1)
			c.put("q", "a b")
			c.expect("[a] 0", r.take(1), c.inspect("q").Messages)
		},
		"reject-publish at length zero with a waiting consumer": func(c *client) {
			c.queue("q", limit(0, "reject-publish"))
			c.consume("q", 1)
			c.expect(c.differs("[ack nack]", "[nack nack]"), c.put("q", "a b"))
		},
		"unacknowledged messages take no room": func(c *client) {
			c.queue("q", limit(1, "reject-publish"))
			r := c.consume("q", 2)
			c.expect("[ack ack ack nack] [a b]", c.put("q", "a b c d"), r.take(2))
		},
		"a requeue into a full drop-head queue drops the head": func(c *client) {
			c.queue("q", limit(2, "drop-head"), c.deadTo("dead"))
			c.put("q", "a")
			a := c.get(c.ch, "q")
			c.put("q", "b c")
			c.must(a.Reject(true))
			c.expect("[a] [b c]", c.drain("dead", 1), c.drain("q", 2))
		},
		"a requeue may exceed reject-publish": func(c *client) {
			c.queue("q", limit(1, "reject-publish"))
			c.put("q", "a")
			a := c.get(c.ch, "q")
			c.put("q", "b")
			c.must(a.Reject(true))
			c.expect("[a* b]", c.drain("q", 2))
		},
		"a message above the byte limit empties a drop-head queue": func(c *client) {
			c.queue("q", table{"x-max-length-bytes": 4}, c.deadTo("dead"))
			c.expect("[ack ack] [a toolong] []", c.put("q", "a toolong"), c.drain("dead", 2), c.drain("q", 0))
		},
		"the byte limit refuses by size": func(c *client) {
			c.queue("q", table{"x-max-length-bytes": 4, "x-overflow": "reject-publish"})
			c.expect("[ack nack ack nack]", c.put("q", "aaa bb c d"))
		},
		"the tighter of two limits holds": func(c *client) {
			c.queue("q", table{"x-max-length-bytes": 6, "x-max-length": 3})
			c.put("q", "a b c d")
			c.expect("3", c.inspect("q").Messages)
			c.put("q", "eeeee")
			c.expect("[d eeeee]", c.drain("q", 2))
		},
		"drop-head takes the highest priority": func(c *client) {
			c.queue("q", priorities, limit(2, "drop-head"))
			c.publish("", "q", ranked("low", 1))
			c.publish("", "q", ranked("high", 9))
			c.publish("", "q", ranked("mid", 5))
			c.expect("[mid low]", c.drain("q", 2))
		},
		"purge makes room": func(c *client) {
			c.queue("q", limit(1, "reject-publish"))
			c.put("q", "a")
			c.must(failure(c.ch.QueuePurge(c.name("q"), false)))
			c.expect("[ack nack]", c.put("q", "b c"))
		},
		"expiry makes room": func(c *client) {
			c.queue("q", limit(1, "reject-publish"), ttl(20), c.deadTo("dead"))
			c.put("q", "a")
			c.awaitCount("dead", 1)
			c.expect("[ack]", c.put("q", "b"))
		},
		"overflow runs down a chain": func(c *client) {
			c.queue("a", limit(1, "drop-head"), c.deadTo("b", limit(1, "reject-publish-dlx"), c.deadTo("c")))
			c.put("a", "1 2 3")
			last := c.drain("c", 1)
			c.expect("[3] [1] [2] [b/maxlen/1 a/maxlen/1]", c.drain("a", 1), c.drain("b", 1), last, deaths(last[0]))
		},
		"overflow into the same queue is dropped": func(c *client) {
			c.queue("q", limit(1, "drop-head"), c.dyingTo("q"))
			c.put("q", "a b")
			c.expect("[b]", c.drain("q", 1))
		},
		"two full queues that refuse into each other": func(c *client) {
			c.queue("a", limit(0, "reject-publish-dlx"), c.deadTo("b", limit(0, "reject-publish-dlx"), c.dyingTo("a")))
			c.expect("[nack] [] []", c.put("a", "m"), c.drain("a", 0), c.drain("b", 0))
		},
		"drop-head on a quorum queue": func(c *client) {
			c.queue("q", quorum, limit(2, "drop-head"), c.deadTo("dead"))
			c.put("q", "a b c")
			c.expect("[a] [b c]", c.drain("dead", 1), c.drain("q", 2))
		},
		"a quorum queue refuses at its limit": func(c *client) {
			c.queue("q", quorum, limit(1, "reject-publish"))
			c.expect(c.differs("[ack nack]", "[ack ack]"), c.put("q", "a b"))
		},
	})
}

func TestDeadLetters(t *testing.T) {
	compare(t, cases{
		"a chain of TTLs": func(c *client) {
			c.queue("a", ttl(10), c.deadTo("b", ttl(10), c.deadTo("c")))
			c.put("a", "m")
			d := c.get(c.ch, "c")
			c.expect("[b/expired/1 a/expired/1] a b", deaths(d), d.Headers["x-first-death-queue"], d.Headers["x-last-death-queue"])
		},
		"a TTL of zero forwards at once": func(c *client) {
			c.queue("q", ttl(0), c.deadTo("dead"))
			c.put("q", "a b c")
			c.expect("[a b c]", c.drain("dead", 3))
		},
		"a TTL of zero behind a full prefetch": func(c *client) {
			c.queue("q", ttl(0), c.deadTo("dead"))
			r := c.consume("q", 1)
			c.put("q", "a b")
			c.expect("[a] [b]", r.take(1), c.drain("dead", 1))
		},
		"dead letters keep their priority": func(c *client) {
			c.queue("q", ttl(0), c.deadTo("dead", priorities))
			c.publish("", "q", ranked("low", 1))
			c.publish("", "q", ranked("high", 8))
			c.expect("[high low]", c.drain("dead", 2))
		},
		"a rejection drops the expiration": func(c *client) {
			c.queue("q", c.deadTo("dead"))
			c.publish("", "q", letter{Expiration: "60000"})
			c.must(c.get(c.ch, "q").Reject(false))
			d := c.get(c.ch, "dead")
			c.expect("true true", d.Expiration == "", strings.Contains(fmt.Sprint(d.Headers["x-death"]), "original-expiration:60000"))
		},
		"a missing exchange drops the dead letter": func(c *client) {
			c.queue("q", table{"x-dead-letter-exchange": c.name("x")})
			c.put("q", "lost kept")
			c.must(c.get(c.ch, "q").Reject(false))
			kept := c.get(c.ch, "q")
			c.exchange("x", "fanout")
			c.bound("dead", "x", "")
			c.must(kept.Reject(false))
			c.expect("[kept]", c.drain("dead", 1))
		},
		"dead letters go through an internal exchange and its alternate": func(c *client) {
			c.must(c.ch.ExchangeDeclare(c.name("x"), "direct", true, false, true, false, table{"alternate-exchange": c.name("spare")}))
			c.exchange("spare", "fanout")
			c.bound("dead", "spare", "")
			c.queue("q", ttl(0), table{"x-dead-letter-exchange": c.name("x")})
			c.put("q", "m")
			c.expect("[m]", c.drain("dead", 1))
		},
		"dead letters are routed by their death headers": func(c *client) {
			c.exchange("x", "headers")
			c.queue("expired")
			c.bind("expired", "x", "", table{"x-match": "all-with-x", "x-first-death-reason": "expired"})
			c.queue("q", table{"x-dead-letter-exchange": c.name("x")})
			c.put("q", "rejected")
			c.must(c.get(c.ch, "q").Reject(false))
			c.publish("", "q", letter{Body: []byte("late"), Expiration: "0"})
			c.expect("[late]", c.drain("expired", 1))
		},
		"dead letters follow CC": func(c *client) {
			c.exchange("x", "direct")
			c.bound("copy", "x", "cc")
			c.queue("q", ttl(0), table{"x-dead-letter-exchange": c.name("x")})
			c.publish("", "q", headed("m", table{"CC": []any{"cc"}}))
			c.expect("[cc]", c.get(c.ch, "copy").Headers["CC"])
		},
		"dead letters follow BCC": func(c *client) {
			c.exchange("x", "direct")
			c.bound("copy", "x", "bcc")
			c.bound("dead", "x", c.name("q"))
			c.queue("q", ttl(0), table{"x-dead-letter-exchange": c.name("x")})
			c.publish("", "q", headed("m", table{"BCC": []any{"bcc"}}))
			c.awaitCount("dead", 1)
			c.expect(c.differs("0", "1"), c.inspect("copy").Messages)
		},
		"x-dead-letter-routing-key overrides CC": func(c *client) {
			c.queue("q", ttl(0), c.deadTo("dead"))
			c.queue("cc")
			c.publish("", "q", headed("m", table{"CC": []any{c.name("cc")}}))
			c.expect("[cc] [m]", c.get(c.ch, "dead").Headers["CC"], c.drain("cc", 1))
		},
		"dead letters into a stream": func(c *client) {
			c.queue("q", ttl(0), c.deadTo("log", stream))
			c.put("q", "m")
			d := c.consume("log", 1, from("first")).next()
			c.expect("m expired", string(d.Body), d.Headers["x-first-death-reason"])
		},
		"a rejection into the same queue goes to the back": func(c *client) {
			c.queue("q", table{"x-dead-letter-exchange": ""})
			c.put("q", "a b")
			c.must(c.get(c.ch, "q").Reject(false))
			got := c.drain("q", 2)
			c.expect("[b a] [q/rejected/1]", got, deaths(got[1]))
		},
		"two reasons in one queue are two entries": func(c *client) {
			c.queue("q", c.dyingTo("back"))
			c.queue("back", c.dyingTo("q"))
			c.publish("", "q", letter{Expiration: "0"})
			c.must(c.get(c.ch, "back").Reject(false))
			c.must(c.get(c.ch, "q").Reject(false))
			c.expect("[q/rejected/1 back/rejected/1 q/expired/1]", deaths(c.get(c.ch, "back")))
		},
		"a client that republishes x-death": func(c *client) {
			c.queue("q", c.deadTo("dead"))
			var headers table
			for range 2 {
				c.publish("", "q", headed("m", headers))
				c.must(c.get(c.ch, "q").Reject(false))
				headers = c.get(c.ch, "dead").Headers
			}
			c.expect("[q/rejected/1]", deaths(delivery{Headers: headers}))
		},
		"a republished dead letter may expire into a queue that it died in": func(c *client) {
			c.queue("work", c.deadTo("parked"))
			c.queue("wait", ttl(0), c.dyingTo("work"))
			c.publish("", "work", letter{Body: []byte("m"), Expiration: "0"})
			c.publish("", "wait", headed("m", c.get(c.ch, "parked").Headers))
			c.expect("[m]", c.drain("work", 1))
		},
		"x-death outlives the queue that it began in": func(c *client) {
			c.queue("wait", ttl(0), c.deadTo("work", c.deadTo("dead")))
			c.put("wait", "m")
			d := c.get(c.ch, "work")
			c.must(failure(c.ch.QueueDelete(c.name("wait"), false, false, false)))
			c.must(d.Reject(false))
			c.expect("[work/rejected/1 wait/expired/1]", deaths(c.get(c.ch, "dead")))
		},
		"a malformed x-death is replaced": func(c *client) {
			c.queue("q", ttl(0), c.deadTo("dead"))
			c.publish("", "q", headed("m", table{"x-death": "nonsense"}))
			c.expect("[q/expired/1]", deaths(c.get(c.ch, "dead")))
		},
		"nack of many keeps their order": func(c *client) {
			c.queue("q", c.deadTo("dead"))
			c.put("q", "a b c")
			c.must(c.consume("q", 0).take(3)[2].Nack(true, false))
			c.expect("[a b c]", c.drain("dead", 3))
		},
	})
}

func TestExpiryOverTime(t *testing.T) {
	compareOverTime(t, cases{
		"an expired message waits behind a live one": func(c *client) {
			c.queue("q", c.deadTo("dead"))
			c.put("q", "live")
			c.publish("", "q", letter{Body: []byte("brief"), Expiration: "1"})
			c.letTimePass(30 * time.Millisecond)
			c.expect("2 0", c.inspect("q").Messages, c.inspect("dead").Messages)
			c.get(c.ch, "q")
			c.expect("[brief]", c.drain("dead", 1))
		},
		"an unacknowledged message expires only once it is requeued": func(c *client) {
			c.queue("q", ttl(50), c.deadTo("dead"))
			r := c.consume("q", 1)
			c.put("q", "m")
			d := r.next()
			c.letTimePass(80 * time.Millisecond)
			c.expect("0", c.inspect("dead").Messages)
			c.must(d.Reject(true))
			c.expect("[q/expired/1] []", deaths(c.get(c.ch, "dead")), r.take(0))
		},
		"a low priority expires behind a high one": func(c *client) {
			c.queue("q", priorities, c.deadTo("dead"))
			c.publish("", "q", ranked("high", 9))
			c.publish("", "q", letter{Body: []byte("low"), Expiration: "1"})
			c.letTimePass(50 * time.Millisecond)
			c.expect(c.differs("1", "0"), c.inspect("dead").Messages)
		},
		"an expired queue leaves no dead letters": func(c *client) {
			c.queue("q", table{"x-expires": 200}, c.deadTo("dead"))
			c.put("q", "m")
			c.eventually("the queue is gone", func() bool {
				c.letTimePass(300 * time.Millisecond) // looking at the queue counts as using it
				return !c.exists("q")
			})
			c.expect("0", c.inspect("dead").Messages)
		},
	})
}
