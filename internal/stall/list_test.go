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

func BenchmarkLists(b *testing.B) {
	alternating := fillList(func(i int) string { return "ab"[i%2:][:1] })
	measureAll(b, []operation{
		{name: "LREM-every-other", n: 40_000, prepare: alternating, run: redis("LREM l 0 a")},
		{name: "LRANGE", n: 100_000, prepare: alternating, run: redis("LRANGE l 0 <N>")},
	})
}
