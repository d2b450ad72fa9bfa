package stall

import (
	"strconv"
	"strings"
	"testing"
)

// fillList pushes n items to the list l, of which item gives each.
func fillList(item func(i int) string) func(*server, int) {
	return func(s *server, n int) {
		const perCommand = 1000
		s.dial("resp").redisEach(n/perCommand, func(command int) []string {
			args := []string{"RPUSH", "l"}
			for i := range perCommand {
				args = append(args, item(command*perCommand+i))
			}
			return args
		})
	}
}

// redis returns an operation that is one command, in which <N> stands for the size.
func redis(command string) func(*server, int) {
	return func(s *server, n int) { s.dial("resp").redis(strings.ReplaceAll(command, "<N>", strconv.Itoa(n))) }
}

// redisWith is redis for a command that has n more arguments, of which argument gives each.
func redisWith(command string, argument func(i int) string) func(*server, int) {
	return func(s *server, n int) {
		more := make([]string, n)
		for i := range more {
			more[i] = argument(i)
		}
		s.dial("resp").redis(strings.ReplaceAll(command, "<N>", strconv.Itoa(n)), more...)
	}
}

// inTransaction runs a command n times between MULTI and EXEC.
func inTransaction(command string) func(*server, int) {
	return func(s *server, n int) {
		c := s.dial("resp")
		c.redis("MULTI")
		c.redisEach(n, func(int) []string { return strings.Fields(command) })
		c.redis("EXEC")
	}
}

// every returns items that are "a" at each nth place, and "b" elsewhere.
func every(nth int) func(i int) string {
	return func(i int) string { return "ab"[min(i%nth, 1):][:1] }
}

func BenchmarkLists(b *testing.B) {
	alternating, numbered := fillList(every(2)), fillList(strconv.Itoa)
	padded := fillList(func(i int) string { return strconv.Itoa(i) + strings.Repeat("x", 128) })
	measureAll(b, []operation{
		{name: "LREM-every-other", n: 100_000, prepare: alternating, run: redis("LREM l 0 a")},
		{name: "LREM-from-the-right", n: 100_000, prepare: alternating, run: redis("LREM l -<N> a")},
		{name: "LREM-every-100th", n: 100_000, prepare: fillList(every(100)), run: redis("LREM l 0 a")},
		{name: "LREM-every-3000th", n: 100_000, prepare: fillList(every(3000)), run: redis("LREM l 0 a")},
		{name: "LREM-all", n: 100_000, prepare: fillList(every(1)), run: redis("LREM l 0 a")},
		{name: "LPOS-all", n: 100_000, prepare: alternating, run: redis("LPOS l a COUNT 0")},
		{name: "LINSERT-missing", n: 100_000, prepare: padded, run: redis("LINSERT l BEFORE none x")},
		{name: "LINSERT-scattered", n: 9000, prepare: numbered, run: func(s *server, n int) {
			s.dial("resp").redisEach(300, func(i int) []string { return words("LINSERT l BEFORE %d x", i*7919%300*(n/300)) })
		}},
		{name: "LPOP-count", n: 26_000, prepare: padded, run: redis("LPOP l <N>")},
		{name: "LTRIM", n: 100_000, prepare: padded, run: redis("LTRIM l 0 0")},
		{name: "LRANGE", n: 100_000, prepare: alternating, run: redis("LRANGE l 0 <N>")},
		{name: "LTRIM-under-slow-readers", n: 10, prepare: func(s *server, n int) {
			padded(s, 200_000)
			for range n {
				s.dial("resp").send([]byte("LRANGE l 0 -1\n"))
			}
		}, run: redis("LTRIM l 0 0")},
		{name: "RPUSH-to-blocked", n: 1000, prepare: func(s *server, n int) {
			for range n {
				s.dial("resp").send([]byte("BLPOP l 0\n"))
			}
		}, run: redisWith("RPUSH l", strconv.Itoa)},
		// These are one commit each, so they cannot be sliced.
		{name: "RPUSH-values", n: 100_000, run: redisWith("RPUSH l", strconv.Itoa)},
		{name: "MULTI-RPUSH", n: 60_000, run: inTransaction("RPUSH l x")},
		{name: "MULTI-LREM", n: 100_000, prepare: alternating, run: func(s *server, _ int) { inTransaction("LREM l 0 a")(s, 1) }},
	})
}
