package e2e

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/coney/coney/internal/test/brokertest"
)

func TestServeListensAndStops(t *testing.T) {
	s := newShell(t)
	server := s.serve("--line 127.0.0.1:0")
	conn, replies := s.dial("tcp", server.addresses["line"])
	s.send(conn, "QUEUE jobs\r\nCONSUME jobs\r\n")
	s.expectLine(replies, "OK")
	s.expectLine(replies, "OK c1")
	s.run("publish jobs hi")
	s.expectLine(replies, "MSG c1 1 key=jobs :hi")
	s.refuses("serve --db second.db --stdio --line "+server.addresses["line"], 1, "--line")

	brokertest.Must(t, server.Process.Signal(syscall.SIGTERM))
	s.expectLine(replies, "NOTICE shutdown")
	brokertest.Must(t, conn.Close())
	s.wait(server)
	if _, err := os.Stat(s.path("coney.db-wal")); err == nil {
		t.Error("a WAL was left")
	}

	server = s.serve("--line unix:line.sock")
	conn, replies = s.dial("unix", s.path("line.sock"))
	s.send(conn, "GET jobs\n")
	s.expectLine(replies, "OK tag=1 key=jobs redelivered=true :hi")
	s.kill(server)
	s.serve("--line unix:line.sock") // over the socket that was left
}

func TestStdioEndsWithItsInput(t *testing.T) {
	s := newShell(t)
	if r := s.try("QUEUE q\nPUBLISH q :x\nGET q\n", "serve", "--stdio"); r.code != 0 || r.out != "OK\nOK\nOK tag=1 key=q :x\n" || strings.Contains(r.err, "listening") {
		t.Errorf("got %+v", r)
	}
	s.run("stream create s")
	s.feed(numbers(0, 30_000), "publish", "s")
	if r := s.try("CONSUME s from=first drain=true\n", "serve", "--stdio"); !strings.HasSuffix(r.out, ":29999\nNOTICE done consumer=c1\n") {
		t.Errorf("a draining consumer was cut off after %d bytes", len(r.out))
	}
}

func TestAKillLosesNothingThatWasConfirmed(t *testing.T) {
	s := newShell(t)
	s.run("queue create q")
	s.run("stream create s")
	s.run("bind amq.fanout q")
	s.run("bind amq.fanout s")
	stored := 0
	for round := range 3 {
		server := s.serve("--line 127.0.0.1:0")
		conn, replies := s.dial("tcp", server.addresses["line"])
		go func(n int) {
			for err := error(nil); err == nil; n += 100 {
				_, err = io.WriteString(conn, strings.ReplaceAll("\n"+strings.TrimSpace(numbers(n, n+100)), "\n", "\nPUBLISH k exchange=amq.fanout :")+"\n")
			}
		}(stored)
		confirmed := stored
		for ; confirmed < stored+3000+round*7001; confirmed++ {
			if reply := s.readLine(replies); !strings.HasPrefix(reply, fmt.Sprintf("OK offset=%d ", confirmed)) {
				t.Fatalf("message %d got %q", confirmed, reply)
			}
		}
		s.kill(server)
		for line, err := replies.ReadString('\n'); err == nil && strings.HasPrefix(line, "OK"); line, err = replies.ReadString('\n') {
			confirmed++
		}
		got := s.run("consume s --from first")
		stored = strings.Count(got, "\n")
		if stored < confirmed || got != numbers(0, stored) {
			t.Fatalf("%d were confirmed, and the stream has %d, or not in order", confirmed, stored)
		}
	}
	s.expect("consume q", numbers(0, stored))
}

func TestAStuckConsumerHoldsNoOneUp(t *testing.T) {
	s := newShell(t)
	server := s.serve("--line 127.0.0.1:0")
	s.run("queue create q")
	stuck, replies := s.dial("tcp", server.addresses["line"])
	s.send(stuck, "CONSUME q\n")
	s.expectLine(replies, "OK c1")
	const count = 600
	s.feed(strings.Repeat(strings.Repeat("x", 64<<10)+"\n", count), "publish", "q")
	if left := strings.Count(s.run("consume q"), "\n"); left < count/2 {
		t.Errorf("the stuck consumer was sent %d of %d messages", count-left, count)
	}
	s.stop(server, syscall.SIGTERM)
}
