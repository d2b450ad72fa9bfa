package resp_test

import (
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/transport/resp"
)

func TestBadInputEndsOnlyItsConnection(t *testing.T) {
	s := startWith(t, broker.Options{MaxMessageBytes: 100_000}, resp.Options{MaxCommandBytes: 150_000})
	bystander, large := s.dial(), strings.Repeat("x", 80_000)
	for input, want := range map[string]string{
		"*x\r\n":                          "invalid multibulk length",
		"*1\n":                            "invalid multibulk length",
		"*2147483647\r\n":                 "invalid multibulk length",
		"*1\r\n$-1\r\n":                   "invalid bulk length",
		"*1\r\n$99999999999999999999\r\n": "invalid bulk length",
		"*1\r\n$100001\r\n":               "invalid bulk length: the limit is 100000 bytes",
		"*1\r\n+PING\r\n":                 "expected '$', got '+'",
		"*1\r\n\r\n":                      "expected '$', got ' '",
		"*1\r\n$2\r\nPING\r\n":            "a bulk string is not followed by CRLF",
		"ECHO 'a'b\r\n":                   "unbalanced quotes in request",
		large:                             "too big inline request",
		"*" + large:                       "too big mbulk count string",
		"*1\r\n$" + large:                 "too big bulk count string",
		"*2\r\n$80000\r\n" + large + "\r\n$80000\r\n": "the command is larger than the limit of 150000 bytes",
	} {
		c := s.dial()
		c.write([]byte("PING\r\n" + input + "\r\nRPUSH l never\r\n"))
		c.expect("+PONG")
		c.expect("-ERR Protocol error: " + want)
		c.expectClosed()
	}
	bystander.check("MULTI", "+OK", "RPUSH l "+large, "+QUEUED", "RPUSH l "+large, "-ERR the transaction is larger…", "EXEC", "-EXECABORT…")
	bystander.check("RPUSH "+large+" x", "-ERR key name…", "XADD s * f "+large+" g "+large[:30_000], "-ERR a message of 110015 bytes…",
		"PSUBSCRIBE a "+large, "-ERR pattern…", "DBSIZE", ":0")
}

func TestAnHTTPRequestIsDropped(t *testing.T) {
	s := start(t)
	c := s.dial()
	c.write([]byte("POST / HTTP/1.1\r\nHost: localhost\r\n\r\nRPUSH l x\r\n"))
	c.expectClosed()
	c = s.dial()
	c.write([]byte("PUT / HTTP/1.1\r\nHost: localhost\r\n\r\nRPUSH l x\r\n"))
	c.expect("-ERR unknown command 'PUT'…")
	c.expectClosed()
	s.dial().check("DBSIZE", ":0")
}

// Every command gets arguments at random. A panic would answer that the outcome is unknown.
func TestRandomArgumentsCauseNoPanic(t *testing.T) {
	c, random := start(t).dial(), rand.New(rand.NewPCG(1, 1))
	words := strings.Fields("s s s l l g g c 0 1 2 -1 1-0 - + $ > * ( ~ = 9223372036854775807 -9223372036854775808 18446744073709551615 " +
		"count streams group ids maxlen minid limit idle time force left full idmp claim type id fail match rank before filterby lmpop xread")
	tries := 300
	if testing.Short() {
		tries = 60
	}
	for _, name := range c.do("COMMAND LIST").items {
		if slices.Contains([]string{"quit", "client|kill", "client|reply", "hello", "reset", "multi", "exec", "discard", "watch"}, name.text) ||
			strings.HasSuffix(name.text, "subscribe") {
			continue
		}
		commands := []string{"MULTI", "SELECT 0"} // in which nothing blocks
		arity, err := strconv.Atoi(c.do("COMMAND INFO " + name.text).items[0].items[1].text)
		brokertest.Must(t, err)
		for range tries {
			command := strings.ReplaceAll(name.text, "|", " ")
			for n := len(strings.Fields(command)); n < max(arity, -arity) || arity < 0 && name.text != "command" && random.IntN(3) > 0; n++ {
				command += " " + words[random.IntN(len(words))]
			}
			commands = append(commands, command)
		}
		commands = append([]string{"FLUSHALL", "RPUSH l 0 1 2", "XADD s 1 f v", "XGROUP CREATE s g 0", "XREADGROUP GROUP g c STREAMS s >"}, commands...)
		c.send(append(commands, "EXEC")...)
		for range commands {
			if v := c.read(); strings.Contains(v.text, "internal error") {
				t.Fatalf("%s: %s", name, v)
			}
		}
		if v := c.read(); len(v.items) != tries+1 && !strings.HasPrefix(v.text, "EXECABORT") {
			t.Fatalf("%s: %.200s", name, v)
		}
	}
	c.check("PING", "+PONG")
}

func TestClientsCanBeListedUnblockedAndKilled(t *testing.T) {
	s := start(t)
	admin, c := s.dial(), s.dial()
	id := c.do("CLIENT ID").text
	c.check("CLIENT SETNAME worker", "+OK", "AUTH guest wrong", "-WRONGPASS…", "AUTH guest guest", "+OK")
	for reason, want := range map[string]string{"TIMEOUT": "_*", "ERROR": "-UNBLOCKED…"} {
		c.send("BLPOP q 0", "ECHO behind")
		admin.awaitInfo("blocked_clients:1")
		if line := admin.do("CLIENT LIST ID " + id).text; !strings.Contains(line, " name=worker ") || !strings.Contains(line, " flags=b ") {
			t.Fatal(line)
		}
		admin.check("CLIENT UNBLOCK "+id+" "+reason, ":1", "CLIENT UNBLOCK "+id, ":0")
		c.expect(want)
		c.expect("behind")
	}
	c.send("BLPOP q 0")
	admin.awaitInfo("blocked_clients:1")
	admin.check("CLIENT KILL TYPE normal", ":1", "RPUSH q x", ":1", "LLEN q", ":1", "CLIENT KILL 127.0.0.1:1", "-ERR No such client")
	c.expectClosed()
	admin.check("CLIENT KILL "+admin.LocalAddr().String(), "+OK")
	admin.expectClosed()
}

func TestRepliesCanBeTurnedOff(t *testing.T) {
	c := start(t).dial()
	c.send("CLIENT REPLY SKIP", "RPUSH q a", "RPUSH q b", "CLIENT REPLY OFF", "RPUSH q c", "NONSENSE", "BLPOP none 0.001", "CLIENT REPLY ON", "LLEN q")
	for _, want := range []string{":2", "+OK", ":3"} {
		c.expect(want)
	}
}

func TestWaitersTakeTurnsEvenWhenTheyPipeline(t *testing.T) {
	s := start(t)
	first, second, gone, c := s.dial(), s.dial(), s.dial(), s.dial()
	gone.send("BLPOP q 0")
	c.awaitInfo("blocked_clients:1")
	first.send("BLPOP q 0", "BLPOP q 0")
	c.awaitInfo("blocked_clients:2")
	second.send("BLPOP q 0")
	c.awaitInfo("blocked_clients:3")
	brokertest.Must(t, gone.Close())
	c.awaitInfo("blocked_clients:2")
	c.check("RPUSH q 1 2 3", ":3")
	first.expect("[q 1]")
	second.expect("[q 2]")
	first.expect("[q 3]")
}

func TestAShutdownSendsNoErrorToABlockedClient(t *testing.T) {
	s := start(t)
	c := s.dial()
	c.send("XREAD BLOCK 0 STREAMS s $")
	s.dial().awaitInfo("blocked_clients:1")
	s.restart()
	c.expectClosed()
}

func TestAPushNeverLandsInsideAReply(t *testing.T) {
	c := start(t).dial()
	c.do("HELLO 3")
	c.check("SUBSCRIBE x", ">[subscribe x :1]", "MULTI", "+OK", "PUBLISH x m", "+QUEUED", "PING", "+QUEUED", "EXEC", "[:1 +PONG]")
	c.expect(">[message x m]")
}

func TestASlowSubscriberIsDisconnected(t *testing.T) {
	s := start(t)
	slow, pub := s.dial(), s.dial()
	slow.check("SUBSCRIBE x", "[subscribe x :1]")
	command := "PUBLISH x " + strings.Repeat("m", 1<<20)
	for sent := 0; pub.do(command).text == "1"; sent++ {
		if sent > 100 {
			t.Fatal("it is still subscribed")
		}
	}
	_, err := io.Copy(io.Discard, slow.r)
	brokertest.Must(t, err)
}
