package stall

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"
)

func declareQueues(s *server, n int) {
	s.dial("line").lines(n, func(i int) string { return fmt.Sprintf("QUEUE q%d", i) })
}

func declareStreams(s *server, n int) {
	s.dial("line").lines(n, func(i int) string { return fmt.Sprintf("STREAM s%d", i) })
}

func pushToLists(s *server, n int) {
	s.dial("resp").redisEach(n, func(i int) []string { return words("RPUSH l%d x", i) })
}

// bindQueues makes n bindings to 100 queues.
func bindQueues(s *server, n int) {
	declareQueues(s, 100)
	s.dial("line").lines(n, func(i int) string { return fmt.Sprintf("BIND amq.direct q%d key=k%d", i%100, i) })
}

// deadLetterByKeys makes n bindings, and for each a queue that dead-letters with its key.
func deadLetterByKeys(s *server, n int) {
	bindQueues(s, n)
	s.dial("line").lines(n, func(i int) string {
		return fmt.Sprintf("QUEUE source%d dead-letter-exchange=amq.direct dead-letter-key=k%[1]d", i)
	})
}

// startConsumers starts n consumers of 100 queues, 1,000 on each connection.
func startConsumers(s *server, n int) {
	declareQueues(s, 100)
	for range n / 1000 {
		s.dial("line").lines(1000, func(i int) string { return fmt.Sprintf("CONSUME q%d", i%100) })
	}
}

// createGroups makes n groups of one stream, and restarts the server so that it has yet to find their places.
func createGroups(s *server, n int) {
	c := s.dial("resp")
	c.redisEach(10_000, func(i int) []string { return words("XADD s %d-1 f v", i) })
	c.redisEach(n, func(i int) []string { return words("XGROUP CREATE s g%d %d-1", i, i%10_000) })
	s.restart()
}

// createLaggingReaders makes n groups and n named consumers, each at its own place in a stream that has deleted entries.
func createLaggingReaders(s *server, n int) {
	const entries = 100_000
	c := s.dial("resp")
	c.redisEach(entries, func(i int) []string { return words("XADD s %d-1 f v", i) })
	c.redisEach(entries/50, func(i int) []string { return words("XDEL s %d-1", i*50) })
	c.redisEach(n, func(i int) []string { return words("XGROUP CREATE s g%d %d-1", i, i*7919%entries) })
	s.dial("line").lines(n, func(i int) string { return fmt.Sprintf("OFFSET s c%d from=%d", i, i*6007%entries) })
	s.restart()
}

func openConnections(s *server, n int) {
	for range n {
		s.dial("line").line("PING")
	}
}

func httpGet(path string) func(*server, int) {
	return func(s *server, _ int) {
		if s.http(http.MethodGet, path, "") == 0 {
			s.b.Errorf("%s gave nothing", path)
		}
	}
}

func lineCommand(command string) func(*server, int) {
	return func(s *server, _ int) { s.dial("line").line("%s", command) }
}

// atOnce runs an operation on many clients at the same time.
func atOnce(clients int, run func(*server, int)) func(*server, int) {
	return func(s *server, n int) {
		var all sync.WaitGroup
		for range clients {
			all.Go(func() { run(s, n) })
		}
		all.Wait()
	}
}

// unread sends a request on 50 connections, reads only the first byte of each answer, and waits for the
// server to stop working.
func unread(protocol, request string) func(*server, int) {
	return func(s *server, _ int) {
		for range 50 {
			c := s.dial(protocol)
			c.send([]byte(request))
			_, err := io.CopyN(io.Discard, c.Conn, 1)
			s.must(err)
		}
		s.awaitIdle()
	}
}

func BenchmarkListings(b *testing.B) {
	const queues, bindings = 26_000, 100_000
	measureAll(b, []operation{
		{name: "metrics", n: queues, prepare: declareQueues, run: httpGet("/metrics")},
		{name: "metrics-of-streams", n: queues, prepare: declareStreams, run: httpGet("/metrics")},
		{name: "metrics-8-at-once", n: 10_000, prepare: declareQueues, run: atOnce(8, httpGet("/metrics"))},
		{name: "metrics-unread", n: 10_000, prepare: declareQueues, run: unread("http", "GET /metrics HTTP/1.0\r\nHost: localhost\r\n\r\n")},
		{name: "metrics-of-groups", n: 1000, prepare: createGroups, run: httpGet("/metrics")},
		{name: "metrics-of-lags-with-holes", n: 1000, prepare: createLaggingReaders, run: httpGet("/metrics")},
		{name: "api-overview", n: queues, prepare: declareQueues, run: httpGet("/api/overview")},
		{name: "api-queues", n: queues, prepare: declareQueues, run: httpGet("/api/queues")},
		{name: "api-queues-sorted", n: queues, prepare: declareQueues, run: httpGet("/api/queues?sort=messages")},
		{name: "api-queues-page", n: queues, prepare: declareQueues, run: httpGet("/api/queues?page=2&sort=messages&sort_reverse=true")},
		{name: "api-lists", n: queues, prepare: pushToLists, run: httpGet("/api/lists/%2F")},
		{name: "api-bindings", n: bindings, prepare: bindQueues, run: httpGet("/api/bindings")},
		{name: "api-definitions", n: bindings, prepare: bindQueues, run: httpGet("/api/definitions")},
		{name: "api-consumers", n: 10_000, prepare: startConsumers, run: httpGet("/api/consumers")},
		{name: "api-channels", n: 1600, prepare: openConnections, run: httpGet("/api/channels")},
		{name: "api-connections", n: 1600, prepare: openConnections, run: httpGet("/api/connections")},
		{name: "QUEUES", n: queues, prepare: declareQueues, run: lineCommand("QUEUES")},
		{name: "SHOW-VHOST", n: queues, prepare: declareQueues, run: lineCommand("SHOW-VHOST /")},
		{name: "QUEUES-sorted", n: queues, prepare: declareQueues, run: lineCommand("QUEUES sort=ready")},
		{name: "QUEUES-unread", n: 2600, prepare: declareQueues, run: unread("line", "QUEUES\n")},
		{name: "BINDINGS", n: bindings, prepare: bindQueues, run: lineCommand("BINDINGS")},
		{name: "DEAD-LETTER-SOURCES", n: bindings, prepare: deadLetterByKeys, run: lineCommand("DEAD-LETTER-SOURCES q0")},
		{name: "DEFINITIONS", n: bindings, prepare: bindQueues, run: lineCommand("DEFINITIONS")},
		{name: "STATUS-pipelined", n: queues, prepare: declareQueues, run: func(s *server, _ int) {
			s.dial("line").lines(20, func(int) string { return "STATUS" })
		}},
	})
}

// definitionsSection returns a section of a definitions.json, whose items a format gives from their numbers.
func definitionsSection(name, format string, n int) string {
	items := make([]string, n)
	for i := range items {
		items[i] = fmt.Sprintf(format, i)
	}
	return fmt.Sprintf("%q:[%s]", name, strings.Join(items, ","))
}

func importSections(s *server, sections ...string) {
	s.http(http.MethodPost, "/api/definitions", "{"+strings.Join(sections, ",")+"}")
}

func importQueues(s *server, n int) {
	importSections(s, definitionsSection("queues", `{"name":"q%d"}`, n))
}

func importPolicies(s *server, n int) {
	importSections(s, definitionsSection("policies", `{"name":"p%d","pattern":"^q%[1]d$","definition":{"max-length":9}}`, n))
}

func addUsers(s *server, _ int) {
	importSections(s, `"users":[{"name":"guest","password":"guest","tags":["administrator"]},{"name":"ada","password_hash":"","tags":[]}]`,
		`"permissions":[{"user":"ada","vhost":"/","configure":"","write":"","read":".*"}]`)
}

// logIn opens n connections of the user ada, each with a consumer, after one of an administrator.
func logIn(s *server, n int) {
	addUsers(s, n)
	admin := s.dial("line")
	admin.line("AUTH guest guest")
	admin.line("QUEUE q")
	_, token, _ := strings.Cut(admin.line("TOKEN ada"), " token=")
	for range n {
		c := s.dial("line")
		c.line("AUTH ada %s", token)
		c.line("CONSUME q")
	}
}

func BenchmarkAdministration(b *testing.B) {
	patient := []string{"--login-timeout", time.Hour.String()} // the client that sends PINGs does not log in
	asAdmin := func(command string) func(*server, int) {
		return func(s *server, _ int) { s.clients[0].line("%s", command) }
	}
	measureAll(b, []operation{
		{name: "import-queues", n: 10_000, run: importQueues},
		{name: "import-queues-again", n: 10_000, prepare: importQueues, run: importQueues},
		{name: "import-bindings", n: 10_000, prepare: func(s *server, _ int) { declareQueues(s, 1) }, run: func(s *server, n int) {
			importSections(s, definitionsSection("bindings", `{"source":"amq.direct","destination":"q0","destination_type":"queue","routing_key":"k%d"}`, n))
		}},
		{name: "import-users", n: 5000, flags: patient, prepare: addUsers, run: func(s *server, n int) {
			importSections(s, definitionsSection("users", `{"name":"u%d","password_hash":"","tags":[]}`, n),
				definitionsSection("permissions", `{"user":"u%d","vhost":"/","configure":"^u%[1]d$","write":"^u%[1]d$","read":"^u%[1]d$"}`, n))
		}},
		{name: "import-queues-under-policies", n: 10_000, prepare: func(s *server, n int) { importPolicies(s, n/10) }, run: importQueues},
		{name: "import-policies-over-queues", n: 10_000, prepare: declareQueues, run: func(s *server, n int) { importPolicies(s, n/10) }},
		{name: "POLICY", n: 26_000, prepare: declareQueues, run: lineCommand("POLICY all .* max-length=9")},
		{name: "DELETE-USER", n: 1600, flags: patient, prepare: logIn, run: asAdmin("DELETE-USER ada")},
		{name: "GRANT-less", n: 1600, flags: patient, prepare: logIn, run: asAdmin("GRANT ada read=none")},
		{name: "close-connections", n: 1600, flags: patient, prepare: logIn, run: func(s *server, _ int) {
			s.http(http.MethodDelete, "/api/connections/username/ada", "")
		}},
	})
}

// BenchmarkMemory reports how much the server's resident size grows for each thing that it holds.
func BenchmarkMemory(b *testing.B) {
	for _, thing := range []struct {
		name string
		n    int
		make func(*server, int)
	}{
		{"queue", 100_000, declareQueues}, {"stream", 100_000, declareStreams}, {"list", 100_000, pushToLists},
		{"queue-with-a-message", 100_000, new(holder).declare("PING", "QUEUE q%d", "PUBLISH q%d :x")},
		{"binding", 500_000, bindQueues}, {"consumer", 100_000, startConsumers}, {"connection", 10_000, openConnections},
	} {
		b.Run(thing.name, func(b *testing.B) {
			for range b.N {
				s := startServer(b, nil)
				before := s.process.peakBytes()
				thing.make(s, thing.n)
				s.awaitIdle()
				b.ReportMetric(float64((s.process.peakBytes()-before)/int64(thing.n)), "resident-B/each")
				s.stop()
			}
		})
	}
}
