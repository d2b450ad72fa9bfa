package endure

import (
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/transport/line"
)

// limited serves a broker whose largest message is 1 MiB. When the test ends, all of its budget must have been
// released.
func limited(t *testing.T, limits core.Limits) *server {
	t.Helper()
	t.Parallel()
	s := serve(t, brokertest.Path(t), core.Config{MaxMessageBytes: 1 << 20, Limits: limits})
	t.Cleanup(func() {
		must(t, s.Close())
		b := core.Of(s.Broker).Budget()
		left := [...]int{b.Connections.Used(), b.Buffers.Used(), b.Parsed.Used(), b.Transactions.Used(), b.Input.Held(), b.Output.Unsent(), b.Output.Staged, b.Output.Copied}
		if left != [len(left)]int{} {
			t.Errorf("the budget still counts %v", left)
		}
	})
	return s
}

func TestOneConnectionTooManyIsToldWhy(t *testing.T) {
	s := limited(t, core.Limits{MaxConnections: 2})
	first := s.dial(s.line).ask("PING", "OK")
	s.dial(s.resp).ask("PING", "+PONG")
	s.dial(s.line).expect("ERR limit the broker has 2 connections", "EOF")
	s.dial(s.resp).expect("-ERR max number of clients reached", "EOF")
	if said, _ := io.ReadAll(s.dial(s.amqp).send("AMQP\x00\x00\x09\x01")); !strings.Contains(string(said), "RESOURCE_ERROR - the broker has 2 connections") {
		t.Errorf("an AMQP client got %q", said)
	}
	near, far := net.Pipe()
	go line.ServeConn(s.Broker, far)
	_, err := io.WriteString(near, "QUIT\n")
	must(t, err)
	if said, _ := io.ReadAll(near); string(said) != "OK\n" {
		t.Errorf("the file's owner got %q", said)
	}
	must(t, first.Close())
	eventually(t, "a place is free", func() bool { return s.dial(s.line).send("PING\n").next() == "OK" })
}

func TestConsumersAreLimitedAcrossChannels(t *testing.T) {
	s := limited(t, core.Limits{MaxConsumers: 2})
	s.dial(s.line).ask("QUEUE q", "OK").ask("CONSUME q", "OK c1").ask("SUBSCRIBE amq.topic", "OK c2").
		ask("CONSUME q", "ERR limit a connection has at most 2 consumers").ask("CANCEL c1", "OK").ask("CONSUME q", "OK c3")
	conn, err := amqp091.Dial(s.amqpURL())
	must(t, err)
	defer conn.Close()
	for n := range 3 {
		ch, err := conn.Channel()
		must(t, err)
		_, err = ch.Consume("q", "", false, false, false, false, nil)
		if (err != nil) != (n == 2) {
			t.Errorf("consumer %d: %v", n, err)
		}
	}
}

func TestTransactionsAreLimitedAloneAndTogether(t *testing.T) {
	s := limited(t, core.Limits{MaxTransactionMessages: 3, MaxTransactionBytes: 1 << 20})
	a, b := s.dial(s.line).ask("QUEUE q", "OK"), s.dial(s.line)
	a.send("BEGIN\n"+strings.Repeat("PUBLISH q :x\n", 4)+"COMMIT\n").expect("OK", "OK", "OK", "OK", "ERR limit a transaction holds at most 3 messages", "ERR limit rolled back")
	if _, err := s.PublishBatch(t.Context(), "q", make([]message.Message, 4)); !errors.Is(err, message.ErrLimit) {
		t.Errorf("a batch of four: %v", err)
	}

	large := strings.Repeat("x", 600<<10)
	a.ask("BEGIN", "OK").ask("PUBLISH q :"+large, "OK")
	b.ask("BEGIN", "OK").ask("PUBLISH q :"+large, "ERR limit all open transactions together").ask("ROLLBACK", "OK")
	b.ask("BEGIN", "OK").ask("PUBLISH q :small", "OK").ask("COMMIT", "OK")
	push := fmt.Sprintf("*3\r\n$5\r\nRPUSH\r\n$1\r\nl\r\n$%d\r\n%s", len(large), large)
	redis := s.dial(s.resp).ask("MULTI", "+OK").ask(push, "-ERR all open transactions together").ask("EXEC", "-EXECABORT")
	a.ask("COMMIT", "OK")
	redis.ask("MULTI", "+OK").ask(push, "+QUEUED") // this client disconnects without EXEC
}

func TestAPartialCommandTimesOutButAnIdleConnectionDoesNot(t *testing.T) {
	s := limited(t, core.Limits{FrameTimeout: 400 * time.Millisecond, LoginTimeout: 400 * time.Millisecond})
	idle, idleRedis := s.dial(s.line).send("\n\n"), s.dial(s.resp).send("\r\n")
	half, halfRedis := s.dial(s.line).send("PUBLISH q {10}\nabc"), s.dial(s.resp).send("*2\r\n$4\r\nECHO\r\n")
	skipped := s.dial(s.line).send("PUBLISH q {99999999}\n")
	silent, halfHTTP, trickle := s.dial(s.amqp), s.dial(s.ws).send("GET /ws HTTP/1.1\r\n"), s.dial(s.line)
	go func() {
		for err := error(nil); err == nil; time.Sleep(time.Millisecond) {
			_, err = trickle.Write([]byte("x"))
		}
	}()
	const notice = `NOTICE closed code=limit message="a command was not finished within 400ms"`
	half.expect(notice, "EOF")
	skipped.expect("ERR too-large", notice, "EOF")
	trickle.expect(notice)
	halfRedis.expect("EOF")
	for _, c := range []*client{silent, halfHTTP} {
		_, err := io.ReadAll(c)
		must(t, err)
	}
	idle.ask("PING", "OK")
	idleRedis.ask("PING", "+PONG")
}

func TestLargeCommandsTakeTurnsAndStalledSendersAreDisconnected(t *testing.T) {
	s := limited(t, core.Limits{MaxBufferBytes: 8 << 20, FrameTimeout: 12 * time.Second})
	small, input := s.dial(s.line).ask("QUEUE q", "OK"), &core.Of(s.Broker).Budget().Input
	body := strings.Repeat("x", 1<<20)
	stalled := s.dial(s.line).send("PUBLISH q :" + body[:900<<10])
	eventually(t, "the stalled command has the permit", func() bool { return input.Held() >= 900<<10 })

	var senders sync.WaitGroup
	for n := range 12 {
		c, command, want := s.dial(s.line), "PUBLISH q :"+body+"\n", "OK"
		if n%2 == 0 {
			c, command, want = s.dial(s.resp), fmt.Sprintf("*3\r\n$5\r\nRPUSH\r\n$1\r\nl\r\n$%d\r\n%s\r\n", len(body), body), ":"
		}
		senders.Go(func() {
			if _, err := io.WriteString(c, command); err != nil || !strings.HasPrefix(c.next(), want) {
				t.Errorf("sender %d was not served: %v", n, err)
			}
		})
	}
	eventually(t, "large commands wait", input.Wanted)
	small.ask("PUBLISH q :small", "OK")
	stalled.expect("came too slowly while others waited")
	eventually(t, "all have had their turn", func() bool {
		if held := input.Held(); held > 2<<20+256<<10 {
			t.Fatalf("large commands hold %d bytes", held)
		}
		return !input.Wanted()
	})
	senders.Wait()
}

func TestStuckConsumersCannotFillMemoryOrStopTheOthers(t *testing.T) {
	s := limited(t, core.Limits{MaxBufferBytes: 8 << 20, FrameTimeout: 6 * time.Second})
	admin, output := s.dial(s.line).ask("QUEUE small", "OK").ask("STREAM large", "OK"), &core.Of(s.Broker).Budget().Output
	const count = 12
	for range count {
		admin.ask("PUBLISH large :"+strings.Repeat("x", 1<<20), "OK")
	}
	for range 8 {
		stuck := s.dial(s.line)
		must(t, stuck.Conn.(*net.TCPConn).SetReadBuffer(4<<10))
		stuck.send("CONSUME large from=first\n")
	}
	eventually(t, "the output is crowded", func() bool { return output.Unsent() >= 2<<20 })
	admin.ask("PUBLISH small :hi", "OK").ask("CONSUME small", "OK c1").expect(":hi")

	healthy := s.dial(s.line).ask("CONSUME large from=first", "OK c1")
	for offset := range count {
		healthy.expect(fmt.Sprint("offset=", offset))
		if output.Unsent() > 4<<20 {
			t.Fatalf("%d bytes wait to be written", output.Unsent())
		}
	}
	s.awaitLog("the client did not read while others waited")
}

func TestASubscriberThatFallsTooFarBehindIsDropped(t *testing.T) {
	s := limited(t, core.Limits{MaxOutputBytes: 1 << 20})
	behind, publisher := s.dial(s.line).ask("SUBSCRIBE amq.topic", "OK c1"), s.dial(s.line)
	for reply := "OK"; reply == "OK"; { // until the message reaches no subscriber
		reply = publisher.send("PUBLISH k exchange=amq.topic :" + strings.Repeat("x", 256<<10) + "\n").next()
	}
	text := behind.next()
	for messages := 0; strings.HasPrefix(text, "MSG"); text = behind.next() {
		messages++
		if messages > 100 {
			t.Fatal("the limit was not kept")
		}
	}
	if !strings.Contains(text, "fell too far behind") {
		t.Errorf("got %.100q", text)
	}
}

func TestLimitsThatCannotWorkAreRefused(t *testing.T) {
	for _, limits := range []core.Limits{{MaxConnections: -1}, {FrameTimeout: -1}, {MaxBufferBytes: 64 << 20}} {
		if _, err := broker.OpenConfig(core.Config{Path: brokertest.Path(t), Limits: limits}); !errors.Is(err, message.ErrInvalid) {
			t.Errorf("%+v: %v", limits, err)
		}
	}
}

func TestHTTPConnectionsAreLimitedToo(t *testing.T) {
	s := limited(t, core.Limits{MaxConnections: 1})
	first := s.dial(s.ws).send("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n").expect("404")
	s.dial(s.ws).expect("EOF")
	must(t, first.Close())
}

func TestAFanOutSharesOneCopyOfALargeBody(t *testing.T) {
	s, body := limited(t, core.Limits{MaxBufferBytes: 8 << 20}), strings.Repeat("x", 1<<20)
	var readers sync.WaitGroup
	for range 12 {
		c := s.dial(s.resp).send("SUBSCRIBE news\r\n").expect("*3", "$", "subscribe", "$", "news", ":1")
		readers.Go(func() {
			for range 6 {
				c.next()
			}
			if got := c.next(); got != body {
				t.Errorf("a subscriber got %.100q", got)
			}
		})
	}
	s.dial(s.line).ask("PUBLISH news exchange=amq.topic :"+body, "OK")
	readers.Wait()
}

func TestACommandThatBlocksMustBeSmall(t *testing.T) {
	s, key := limited(t, core.Limits{}), fmt.Sprintf("$60000\r\n%60000s\r\n", "")
	s.dial(s.resp).send("*42\r\n$5\r\nBLPOP\r\n" + strings.Repeat(key, 40) + "$1\r\n0\r\n").expect("EOF")
	s.awaitLog("a command that blocks may have at most")
}
