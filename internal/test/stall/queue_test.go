package stall

import (
	"fmt"
	"strings"
	"testing"
)

// fillQueue declares the queue q with some options, and publishes n small messages to it.
func fillQueue(options string) func(*server, int) {
	return func(s *server, n int) {
		c := s.dial("line")
		c.line("QUEUE dead")
		c.line("QUEUE q %s", options)
		c.lines(n, func(int) string { return "PUBLISH q :x" })
	}
}

// holder is a client that holds all of q, for a later step of the same operation.
type holder struct{ *client }

// hold fills q and takes its messages, with so many consumers in turn.
func (h *holder) hold(options string, consumers int) func(*server, int) {
	return func(s *server, n int) {
		fillQueue(options)(s, n)
		h.client = s.dial("line")
		h.send([]byte(strings.Repeat("CONSUME q\n", consumers)))
		for held := 0; held < n; {
			if strings.HasPrefix(h.readLine(), "MSG") {
				held++
			}
		}
	}
}

func (h *holder) say(commands ...string) func(*server, int) {
	return func(*server, int) { h.lines(len(commands), func(i int) string { return commands[i] }) }
}

func (h *holder) leave(s *server, _ int) { s.must(h.Close()) }

// declare makes n queues, each with these commands, in which %[1]d is its number.
func (h *holder) declare(first string, each ...string) func(*server, int) {
	return func(s *server, n int) {
		h.client = s.dial("line")
		for command := range strings.SplitSeq(first, ";") {
			h.line("%s", command)
		}
		h.lines(n*len(each), func(i int) string { return fmt.Sprintf(each[i%len(each)], i/len(each)) })
	}
}

func BenchmarkQueues(b *testing.B) {
	h := new(holder)
	const deadLetters, most = "dead-letter-key=dead", 25_000 // a tenth of what a channel may hold
	measureAll(b, []operation{
		{name: "ACK-multiple", n: most, prepare: h.hold("", 1), run: h.say("ACK 0 multiple=true")},
		{name: "ACK-multiple-of-4-consumers", n: most, prepare: h.hold("", 4), run: h.say("ACK 0 multiple=true")},
		{name: "REJECT-multiple", n: most, prepare: h.hold(deadLetters, 1), run: h.say("REJECT 0 multiple=true")},
		{name: "NACK-multiple-with-retries", n: most, prepare: h.hold("retry-delay=1h", 1), run: h.say("NACK 0 multiple=true", "PURGE q")},
		{name: "PURGE-returned", n: most, prepare: h.hold("", 1), run: h.say("CANCEL c1", "NACK 0 multiple=true", "PURGE q")},
		{name: "PURGE-unique-jobs", n: most, prepare: h.declare("QUEUE q", "PUBLISH q unique=k%d :x"), run: h.say("PURGE q")},
		{name: "leave-with-unacked", n: most, prepare: h.hold("", 4), run: h.leave},
		{name: "leave-past-the-delivery-limit", n: most, prepare: h.hold("delivery-limit=0 "+deadLetters, 1), run: h.leave},
		{name: "expire-into-dead-letters", n: most, prepare: fillQueue(deadLetters), run: func(s *server, _ int) { s.dial("line").line("POLICY p ^q$ message-ttl=0s") }},
		{name: "leave-with-consumers", n: 1638, prepare: h.declare("QUEUE q", "CONSUME q priority=%d"), run: h.leave},
		{name: "refusal-among-full-queues", n: 100, prepare: h.declare("EXCHANGE spill type=fanout",
			"QUEUE q%d max-length=0 overflow=reject-publish-dlx dead-letter-exchange=spill", "BIND spill q%d"),
			run: func(*server, int) {
				h.send([]byte("PUBLISH k exchange=spill :x\n"))
				h.readLine()
			}},
		{name: "pipelining-publishers", n: 20, prepare: h.declare("QUEUE q"), run: func(s *server, n int) {
			const each = 2000
			clients := make([]*client, n)
			for i := range clients {
				clients[i] = s.dial("line")
			}
			for _, c := range clients {
				c.send([]byte(strings.Repeat("PUBLISH q :x\n", each)))
			}
			for i := range n * each {
				clients[i/each].lineReply()
			}
		}},
		// These are one commit each, so they cannot be sliced.
		{name: "COMMIT-acks", n: most, prepare: h.hold("", 1), run: h.say("BEGIN", "ACK 0 multiple=true", "COMMIT")},
		{name: "COMMIT-acks-of-4-consumers", n: most, prepare: h.hold("", 4), run: h.say("BEGIN", "ACK 0 multiple=true", "COMMIT")},
		{name: "COMMIT-publishes", n: most, prepare: func(s *server, n int) {
			h.declare("QUEUE q;BEGIN", "PUBLISH q :%d")(s, n)
		}, run: h.say("COMMIT")},
		{name: "fan-out", n: 1000, prepare: h.declare("PING", "QUEUE q%d", "BIND amq.fanout q%d", "PUBLISH q%d :x"), run: h.say("PUBLISH k exchange=amq.fanout :x")},
		{name: "fan-out-of-15-MiB", n: 6, prepare: h.declare("PING", "QUEUE q%d", "BIND amq.fanout q%d"),
			run: h.say(fmt.Sprintf("PUBLISH k exchange=amq.fanout {%d}\n%s", 15<<20, strings.Repeat("x", 15<<20)))},
	})
}

func BenchmarkTopology(b *testing.B) {
	h := new(holder)
	fillLists := func(s *server, n int) {
		s.dial("resp").redisEach(n, func(i int) []string { return words("RPUSH k%d x", i) })
	}
	measureAll(b, []operation{
		{name: "leave-with-exclusive-queues", n: 10_000, prepare: h.declare("PING", "QUEUE e%d exclusive=true", "BIND amq.headers e%[1]d header.a=%[1]d"), run: h.leave},
		{name: "DELETE-VHOST", n: 26_000, prepare: h.declare("CREATE-VHOST v;VHOST v", "QUEUE q%d", "BIND amq.fanout q%d", "PUBLISH q%d :x"), run: h.say("VHOST /", "DELETE-VHOST v")},
		{name: "DELETE-EXCHANGE", n: 100_000, prepare: h.declare("QUEUE q;EXCHANGE x type=topic", "BIND x q key=a.%d"), run: h.say("DELETE-EXCHANGE x")},
		{name: "DELETE-QUEUE-with-bindings", n: 100_000, prepare: h.declare("QUEUE q", "BIND amq.fanout q key=%d"), run: h.say("DELETE-QUEUE q")},
		{name: "PUBLISH-to-headers", n: 10_000, prepare: h.declare("QUEUE q", "BIND amq.headers q header.a=%d"), run: func(*server, int) {
			h.lines(1000, func(int) string { return "PUBLISH k exchange=amq.headers header.a=none :x" })
		}},
		{name: "queues-expire", n: 10_000, prepare: h.declare("PING", "QUEUE q%d"), run: h.say("POLICY p . expires=1ms")},
		{name: "FLUSHDB", n: 26_214, prepare: fillLists, run: redis("FLUSHDB")},
		{name: "DEL-keys", n: 26_214, prepare: fillLists, run: redisWith("DEL", func(i int) string { return fmt.Sprint("k", i) })},
		{name: "lists-come-and-go", n: 26_214, prepare: fillLists, run: func(s *server, _ int) {
			s.dial("resp").redisEach(2000, func(i int) []string { return [][]string{{"RPUSH", "jobs", "x"}, {"LPOP", "jobs"}}[i%2] })
		}},
	})
}
