package stall

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"testing"
)

var entryBody = strings.Repeat("x", 128)

// entryID returns the id of the entry that fillStream adds at an offset.
func entryID(offset int) string { return strconv.Itoa(offset + 1) }

func fillStream(s *server, n int) {
	s.dial("resp").redisEach(n, func(i int) []string { return []string{"XADD", "s", entryID(i), "body", entryBody} })
}

func fillStreamWithGroup(s *server, n int) {
	fillStream(s, n)
	s.dial("resp").redis("XGROUP CREATE s g 0")
}

// fillPending leaves n entries pending with the member ann.
func fillPending(s *server, n int) {
	fillStreamWithGroup(s, n)
	s.dial("resp").redisEach(n/1000, func(int) []string { return words("XREADGROUP GROUP g ann COUNT 1000 STREAMS s >") })
}

func fillMembers(s *server, n int) {
	fillStreamWithGroup(s, n)
	s.dial("resp").redisEach(n, func(i int) []string { return words("XREADGROUP GROUP g m%d COUNT 1 STREAMS s >", i) })
}

// fillSegments gives each entry a segment of its own.
func fillSegments(s *server, n int) {
	s.dial("line").line("STREAM s segment-bytes=1")
	fillStream(s, n)
}

// startAndDiscard sends a command from each of n new connections, which drop all that they are sent.
func startAndDiscard(s *server, protocol string, n int, command func(i int) string) {
	first := len(s.clients)
	for range n {
		s.dial(protocol)
	}
	for i, c := range s.clients[first:] {
		c.send([]byte(command(i) + "\n"))
		go func() { _, _ = io.Copy(io.Discard, c.Conn) }() // it ends with the connection
	}
}

func appendEntries(count int) func(*server, int) {
	return func(s *server, _ int) {
		s.dial("resp").redisEach(count, func(int) []string { return []string{"XADD", "s", "*", "body", entryBody} })
	}
}

func BenchmarkStreamCommands(b *testing.B) {
	scattered := func(i int) string { return entryID(i * 7919 % 100_000) }
	measureAll(b, []operation{
		{name: "XDEL", n: 10_000, prepare: fillStream, run: redisWith("XDEL s", entryID)},
		{name: "XDEL-scattered", n: 3000, prepare: func(s *server, _ int) { fillStream(s, 100_000) }, run: redisWith("XDEL s", scattered)},
		{name: "XTRIM", n: 50_000, prepare: fillStream, run: redis("XTRIM s MAXLEN 10")},
		{name: "XTRIM-segments", n: 10_000, prepare: fillSegments, run: redis("XTRIM s MAXLEN 10")},
		{name: "XTRIM-DELREF", n: 30_000, prepare: fillPending, run: redis("XTRIM s MAXLEN 10 DELREF")},
		{name: "XTRIM-ACKED", n: 30_000, prepare: fillPending, run: redis("XTRIM s MAXLEN 10 ACKED")},
		{name: "PURGE-segments", n: 10_000, prepare: fillSegments, run: func(s *server, _ int) { s.dial("line").line("PURGE-STREAM s") }},
		{name: "XRANGE-segments", n: 10_000, prepare: func(s *server, n int) {
			fillSegments(s, n)
			s.dial("resp").redis("XDEL s 5000")
		}, run: redis("XRANGE s - +")},
		{name: "XREAD-streams", n: 2000, prepare: func(s *server, n int) {
			s.dial("resp").redisEach(4*n, func(i int) []string { return words("XADD s%d %d f v", i/4, i%4+1) })
		}, run: func(s *server, n int) {
			redisWith("XREAD STREAMS", func(i int) string {
				if i < n {
					return fmt.Sprint("s", i)
				}
				return "2"
			})(s, 2*n)
		}},
		{name: "XINFO-idempotent-ids", n: 20_000, prepare: func(s *server, n int) {
			s.dial("resp").redisEach(n, func(i int) []string { return words("XADD s IDMP p%d id * f v", i) })
		}, run: redis("XINFO STREAM s")},
	})
}

func BenchmarkGroupCommands(b *testing.B) {
	measureAll(b, []operation{
		{name: "XREADGROUP", n: 26_000, prepare: fillStreamWithGroup, run: redis("XREADGROUP GROUP g ann STREAMS s >")},
		{name: "XREADGROUP-history", n: 26_000, prepare: fillPending, run: redis("XREADGROUP GROUP g ann STREAMS s 0")},
		{name: "XREADGROUP-CLAIM", n: 26_000, prepare: fillPending, run: redis("XREADGROUP GROUP g bob CLAIM 0 STREAMS s >")},
		{name: "XACK", n: 100_000, prepare: fillPending, run: redisWith("XACK s g", entryID)},
		{name: "XACK-scattered", n: 3000, prepare: func(s *server, _ int) { fillPending(s, 100_000) },
			run: redisWith("XACK s g", func(i int) string { return entryID(i * 7919 % 100_000) })},
		{name: "XCLAIM", n: 26_000, prepare: fillPending, run: redisWith("XCLAIM s g bob 0", entryID)},
		{name: "XAUTOCLAIM", n: 26_000, prepare: fillPending, run: redis("XAUTOCLAIM s g bob 0 0 COUNT <N>")},
		{name: "XPENDING", n: 26_000, prepare: fillPending, run: redis("XPENDING s g - + <N>")},
		{name: "XINFO-FULL", n: 26_000, prepare: fillPending, run: redis("XINFO STREAM s FULL COUNT 0")},
		{name: "DELCONSUMER", n: 50_000, prepare: fillPending, run: redis("XGROUP DELCONSUMER s g ann")},
		{name: "XINFO-members", n: 10_000, prepare: fillMembers, run: redis("XINFO STREAM s FULL")},
		{name: "XPENDING-members", n: 10_000, prepare: fillMembers, run: redis("XPENDING s g")},
		{name: "DESTROY-members", n: 10_000, prepare: fillMembers, run: redis("XGROUP DESTROY s g")},
		{name: "DEL-groups", n: 1000, prepare: func(s *server, n int) {
			fillStream(s, 1)
			s.dial("resp").redisEach(n, func(i int) []string { return words("XGROUP CREATE s g%d 0", i) })
			s.dial("resp").redisEach(n, func(i int) []string { return words("XREADGROUP GROUP g%d ann STREAMS s >", i) })
		}, run: redis("DEL s")},
		{name: "XADD-to-blocked-members", n: 500, prepare: func(s *server, n int) {
			fillStreamWithGroup(s, 1)
			startAndDiscard(s, "resp", n+1, func(i int) string { return fmt.Sprint("XREADGROUP GROUP g m", i, " BLOCK 0 STREAMS s >") })
		}, run: appendEntries(500)},
		{name: "large-XADD-to-blocked-readers", n: 100, prepare: func(s *server, n int) {
			startAndDiscard(s, "resp", n, func(int) string { return "XREAD BLOCK 0 STREAMS s $" })
		}, run: func(s *server, _ int) { s.dial("resp").redis("XADD s * body", strings.Repeat("x", 1<<20)) }},
	})
}

// consumeOnOne starts n consumers on one connection, which drops all that it is then sent.
func consumeOnOne(options string) func(*server, int) {
	return func(s *server, n int) {
		c := s.dial("line")
		c.line("STREAM s")
		c.lines(n, func(int) string { return "CONSUME s " + options })
		go func() { _, _ = io.Copy(io.Discard, c.Conn) }() // it ends with the connection
	}
}

func hangUp(s *server, _ int) { s.clients[0].Close() }

func BenchmarkStreamReaders(b *testing.B) {
	measureAll(b, []operation{
		{name: "start", n: 100, prepare: func(s *server, _ int) { fillStream(s, 10_000) }, run: func(s *server, n int) {
			startAndDiscard(s, "line", n, func(i int) string { return fmt.Sprint("CONSUME s from=", 5*i) })
		}},
		{name: "wake", n: 1600, prepare: consumeOnOne(""), run: appendEntries(50)},
		{name: "wake-members", n: 1600, prepare: consumeOnOne("group=g prefetch=1"), run: appendEntries(20_000)},
		{name: "wake-members-that-claim", n: 1600, prepare: consumeOnOne("group=g prefetch=1 claim=1h"), run: appendEntries(1000)},
		{name: "leave", n: 1600, prepare: consumeOnOne(""), run: hangUp},
		{name: "members-leave", n: 1600, prepare: func(s *server, n int) {
			consumeOnOne("group=g prefetch=10")(s, n)
			fillStream(s, 10*n)
		}, run: hangUp},
		{name: "member-leaves-its-pending", n: 25_000, prepare: func(s *server, n int) {
			consumeOnOne("group=g")(s, 1)
			fillStream(s, n)
		}, run: hangUp},
	})
}
