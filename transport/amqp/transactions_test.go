package amqp_test

import (
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

func returns(ch *channel) <-chan amqp091.Return {
	return ch.NotifyReturn(make(chan amqp091.Return, 16))
}

func TestTransactions(t *testing.T) {
	compare(t, cases{
		"fan out to every type of queue": func(c *client) {
			c.exchange("x", "fanout")
			c.bound("classic", "x", "")
			c.bound("quorum", "x", "", quorum)
			c.bound("stream", "x", "", stream)
			tx := c.transaction()
			c.send(tx, "x", "", text("lost"))
			c.must(tx.TxRollback())
			c.send(tx, "x", "", text("a"))
			c.send(tx, "x", "", text("b"))
			c.must(tx.TxCommit())
			c.expect("[a b] [a b] [a b]", c.drain("classic", 2), c.drain("quorum", 2), c.consume("stream", 9, from("first")).take(2))
		},
		"ack and publish move a message": func(c *client) {
			c.queue("in")
			c.queue("out")
			c.put("in", "a")
			tx := c.transaction()
			c.must(c.get(tx, "in").Ack(false))
			c.send(tx, "", "out", text("done"))
			c.must(tx.TxCommit())
			c.must(tx.Close())
			c.expect("[] [done]", c.drain("in", 0), c.drain("out", 1))
		},
		"a binding made before the commit": func(c *client) {
			c.exchange("x", "direct")
			tx := c.transaction()
			c.send(tx, "x", "k", text("a"))
			c.must(roundTrip(tx))
			c.bound("q", "x", "k")
			c.must(tx.TxCommit())
			c.expect(c.differs("1", "0"), c.inspect("q").Messages)
		},
		"a queue deleted before the commit": func(c *client) {
			c.queue("gone")
			c.queue("q")
			tx := c.transaction()
			c.send(tx, "", "gone", text("a"))
			c.send(tx, "", "q", text("b"))
			c.must(failure(tx.QueueDelete(c.name("gone"), false, false, false)))
			c.expect(c.differs("ok", "506"), c.outcome(tx, (*channel).TxCommit))
			if !c.onRabbitMQ {
				c.expect("[b]", c.drain("q", 1))
			}
		},
		"a missing exchange is refused before the commit": func(c *client) {
			c.expect("404", c.outcome(c.transaction(), func(tx *channel) error { return tx.Publish(c.name("none"), "", false, false, text("a")) }))
		},
		"a bad message is refused before the commit": func(c *client) {
			for _, m := range []letter{{UserId: "other"}, {Expiration: "soon"}, headed("", table{"CC": "k"})} {
				c.expect("406", c.outcome(c.transaction(), func(tx *channel) error { return tx.Publish("", "k", false, false, m) }))
			}
		},
		"a full queue makes the commit partial": func(c *client) {
			c.queue("q", table{"x-max-length": 1, "x-overflow": "reject-publish"})
			c.queue("other")
			tx := c.transaction()
			c.send(tx, "", "q", text("a"))
			c.send(tx, "", "q", text("b"))
			c.send(tx, "", "other", text("c"))
			c.expect("406 [a] [c]", c.outcome(tx, (*channel).TxCommit), c.drain("q", 1), c.drain("other", 1))
		},
		"drop-head applies within a commit": func(c *client) {
			c.queue("q", table{"x-max-length": 2}, c.deadTo("dead"))
			tx := c.transaction()
			for _, body := range []string{"a", "b", "c", "d"} {
				c.send(tx, "", "q", text(body))
			}
			c.must(tx.TxCommit())
			c.expect("[c d] [a b]", c.drain("q", 2), c.drain("dead", 2))
		},
		"a waiting consumer keeps a commit from overflowing": func(c *client) {
			c.queue("q", table{"x-max-length": 1})
			r, tx := c.consume("q", 0), c.transaction()
			for _, body := range []string{"a", "b", "c"} {
				c.send(tx, "", "q", text(body))
			}
			c.must(tx.TxCommit())
			c.expect("[a b c]", r.take(3))
		},
		"a rejection dead-letters only at the commit": func(c *client) {
			c.queue("q", c.deadTo("dead"))
			c.put("q", "a")
			tx := c.transaction()
			c.must(c.get(tx, "q").Reject(false))
			c.must(roundTrip(tx))
			c.expect("0", c.inspect("dead").Messages)
			c.must(tx.TxCommit())
			c.expect("[a]", c.drain("dead", 1))
		},
		"an ack can be repeated after a rollback": func(c *client) {
			c.queue("q")
			c.put("q", "a b")
			tx := c.transaction()
			a := c.get(tx, "q")
			c.get(tx, "q")
			c.must(a.Ack(false))
			c.must(tx.TxRollback())
			c.must(a.Ack(false))
			c.must(tx.TxCommit())
			c.must(tx.Close())
			c.expect("[b*]", c.drain("q", 1))
		},
		"an ack cannot be repeated before the commit": func(c *client) {
			c.queue("q")
			c.put("q", "a")
			tx := c.transaction()
			d := c.get(tx, "q")
			c.must(d.Ack(false))
			c.expect("406 [a*]", c.outcome(tx, func(*channel) error { return d.Ack(false) }), c.drain("q", 1))
		},
		"prefetch opens only at the commit": func(c *client) {
			c.queue("q")
			c.put("q", "a b")
			r := c.consume("q", 1)
			c.must(r.Tx())
			c.must(r.next().Ack(false))
			c.expect("[]", r.take(0))
			c.must(r.TxCommit())
			c.expect("[b]", r.take(1))
		},
		"recover leaves what the transaction has acknowledged": func(c *client) {
			c.queue("q")
			c.put("q", "a b")
			tx := c.transaction()
			c.must(c.get(tx, "q").Ack(false))
			c.get(tx, "q")
			c.must(tx.Recover(true)) //nolint:staticcheck // Deprecated in this client, and used by others.
			c.must(tx.TxCommit())
			c.expect("[b*]", c.drain("q", 1))
		},
		"mixed outcomes in one commit": func(c *client) {
			c.queue("q", c.deadTo("dead"))
			c.put("q", "a b c d")
			r := c.consume("q", 0)
			got := r.take(4)
			c.must(r.Cancel(r.tag, false))
			c.must(r.Tx())
			c.must(got[1].Reject(false))
			c.must(got[2].Ack(true))
			c.must(got[3].Nack(false, true))
			c.must(r.TxCommit())
			c.expect("[d*] [b]", c.drain("q", 1), c.drain("dead", 1))
		},
		"an ack for a deleted queue commits": func(c *client) {
			c.queue("q")
			c.put("q", "a")
			tx := c.transaction()
			c.must(c.get(tx, "q").Ack(false))
			c.must(failure(c.ch.QueueDelete(c.name("q"), false, false, false)))
			c.expect("ok", c.outcome(tx, (*channel).TxCommit))
		},
		"BCC is routed and removed": func(c *client) {
			c.exchange("x", "direct")
			c.bound("q", "x", "blind")
			tx := c.transaction()
			c.send(tx, "x", "k", headed("a", table{"BCC": []any{"blind"}, "n": "1"}))
			c.must(tx.TxCommit())
			c.expect("map[n:1]", c.drain("q", 1)[0].Headers)
		},
		"a rollback returns nothing": func(c *client) {
			tx := c.transaction()
			returned := returns(tx)
			c.send(tx, "", "none", text("a"))
			c.must(tx.TxRollback())
			c.send(tx, "", "none", text("b"))
			c.must(tx.TxCommit())
			c.expect("b", string(receive(c, returned).Body))
		},
		"two channels commit in their own order": func(c *client) {
			c.queue("q")
			first, second := c.transaction(), c.transaction()
			c.send(first, "", "q", text("a"))
			c.send(second, "", "q", text("b"))
			c.must(second.TxCommit())
			c.must(first.TxCommit())
			c.expect("[b a]", c.drain("q", 2))
		},
		"a rollback keeps declarations": func(c *client) {
			tx := c.transaction()
			c.must(c.declare(tx, "q"))
			c.must(tx.TxRollback())
			c.expect("true", c.exists("q"))
		},
	})
}
