package stall

import (
	"fmt"
	"strings"
	"testing"
)

func fillKeys(s *server, n int) {
	s.dial("resp").redisEach(n, func(i int) []string { return words("RPUSH key:%d x", i) })
}

// subscribeToPatterns makes one connection hear n patterns, in which %d stands for their number.
func subscribeToPatterns(format string) func(*server, int) {
	return func(s *server, n int) {
		s.dial("resp").redisEach(n, func(i int) []string { return words("PSUBSCRIBE "+format, i) })
	}
}

func BenchmarkKeysAndChannels(b *testing.B) {
	publish := func(s *server, _ int) {
		s.dial("resp").redisEach(200, func(i int) []string { return words("PUBLISH news.%d.eu hello", i) })
	}
	measureAll(b, []operation{
		{name: "KEYS", n: 25_000, prepare: fillKeys, run: redis("KEYS *")},
		{name: "RANDOMKEY", n: 25_000, prepare: fillKeys, run: redis("RANDOMKEY")},
		{name: "KEYS-hardest-pattern", n: 20, prepare: func(s *server, n int) {
			s.dial("resp").redisEach(n, func(i int) []string { return words("RPUSH %d%s x", i, strings.Repeat("a", 65_000)) })
		}, run: redis("KEYS *" + strings.Repeat("a", 1000) + "b")},
		{name: "EXISTS", n: 100_000, run: redisWith("EXISTS", func(i int) string { return fmt.Sprint("key:", i) })},
		{name: "PUBLISH-to-prefixes", n: 6500, prepare: subscribeToPatterns("news.%d.*"), run: publish},
		{name: "PUBLISH-to-suffixes", n: 6500, prepare: subscribeToPatterns("*.%d.eu"), run: publish},
		{name: "PSUBSCRIBE", n: 6500, run: redisWith("PSUBSCRIBE", func(i int) string { return fmt.Sprint("news.", i, ".*") })},
		{name: "subscriber-leaves", n: 6500, prepare: subscribeToPatterns("news.%d.*"), run: hangUp},
		{name: "live-subscriptions-leave", n: 1600, prepare: func(s *server, n int) {
			s.dial("line").lines(n, func(int) string { return "SUBSCRIBE amq.topic" })
		}, run: hangUp},
	})
}
