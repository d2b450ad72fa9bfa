package line_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/server/native"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
)

// pipeClient is connected by an unbuffered pipe, so output that it has not read stays in the broker.
type pipeClient struct {
	*testing.T
	net.Conn
	in *bufio.Reader
}

func connectPipe(t *testing.T, b *broker.Broker, peer core.Peer) pipeClient {
	t.Helper()
	near, far := net.Pipe()
	t.Cleanup(func() { _ = near.Close() })
	go native.ServeLines(core.Of(b), peer, far)
	return pipeClient{t, near, bufio.NewReader(near)}
}

var administrator = core.Peer{Local: true, Privileged: true}

func (c pipeClient) send(lines string) {
	c.Helper()
	_, err := io.WriteString(c.Conn, lines+"\n")
	brokertest.Must(c.T, err)
}

func (c pipeClient) expect(start string) string {
	c.Helper()
	line, err := c.in.ReadString('\n')
	if err != nil || !strings.HasPrefix(line, start) {
		c.Fatalf("got %.200q, %v; want %q", line, err, start)
	}
	return strings.TrimSpace(line)
}

func (c pipeClient) ask(command, start string) string {
	c.Helper()
	c.send(command)
	return c.expect(start)
}

// manyQueues is enough for more output than a connection stages before its client reads.
const manyQueues = 12_000

func openWithQueues(t *testing.T) *broker.Broker {
	t.Helper()
	b := brokertest.Open(t)
	queues := make([]string, manyQueues)
	for i := range queues {
		queues[i] = fmt.Sprintf(`{"name":"q%05d"}`, i)
	}
	connectPipe(t, b, administrator).ask(`IMPORT-DEFINITIONS :{"queues":[`+strings.Join(queues, ",")+`]}`, "OK")
	return b
}

func TestPushesWaitForTheEndOfALongReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openWithQueues(t)
		c, other := connectPipe(t, b, administrator), connectPipe(t, b, administrator)
		c.ask(`{"op":"subscribe","exchange":"amq.fanout"}`, `{"ok":true`)
		c.ask(`{"op":"consume","name":"q11999","auto-ack":true}`, `{"ok":true`)
		for _, verb := range []string{"queues", "definitions"} {
			c.send(`{"op":"` + verb + `"}` + "\n" + `{"op":"ping","ref":7}`)
			synctest.Wait()
			other.ask("PUBLISH k exchange=amq.fanout :live", "OK")
			other.ask("PUBLISH q11999 :stored", "OK")
			var reply struct {
				Items  []struct{ Ready int }
				Queues []struct{}
				Body   string
			}
			brokertest.Must(t, json.Unmarshal([]byte(c.expect(`{"ok":true`)), &reply))
			if verb == "definitions" {
				brokertest.Must(t, json.Unmarshal([]byte(reply.Body), &reply))
			} else if reply.Items[manyQueues-1].Ready != 1 {
				t.Error("the list was made before it was read")
			}
			if count := len(reply.Items) + len(reply.Queues); count != manyQueues {
				t.Errorf("%s gave %d queues", verb, count)
			}
			c.expect(`{"op":"msg","consumer":"c1"`)
			c.expect(`{"op":"msg","consumer":"c2"`)
			c.expect(`{"ref":7,"ok":true}`)
		}
	})
}

func TestALongReplyEndsWithItsConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openWithQueues(t)
		c := connectPipe(t, b, administrator)
		c.send(`{"op":"queues"}`)
		synctest.Wait()
		connectPipe(t, b, administrator).ask("CLOSE-CONNECTION 2", "OK")
		if part, _ := io.ReadAll(c.in); len(part) == 0 || !strings.HasSuffix(string(part), `"consumers":0}`) || strings.Contains(string(part), "\n") {
			t.Errorf("a reply that was cut off ends with %q", part[max(len(part)-100, 0):])
		}
	})
}

func TestLongListsAreSortedAndPaged(t *testing.T) {
	b := openWithQueues(t)
	for _, name := range []string{"q11000", "q00005", "q11000", "q07000"} {
		_, err := b.Publish(t.Context(), name, message.Message{})
		brokertest.Must(t, err)
	}
	c := connectPipe(t, b, administrator)
	for command, want := range map[string]string{
		"QUEUES sort=ready count=4":      "q11000 q00005 q07000 q00000 OK count=4 total=12000",
		"QUEUES sort=ready skip=11998":   "q11998 q11999 OK count=2 total=12000",
		"QUEUES skip=2047 count=2":       "q02047 q02048 OK count=2 total=12000",
		"QUEUES match=999 skip=18":       "q09999 q10999 q11999 OK count=3 total=21",
		"QUEUES match=Q11999 sort=bytes": "q11999 OK count=1",
		"POLICY p 0$ max-length=5":       "OK queues=1200 streams=0 exchanges=0",
	} {
		c.send(command)
		got, line := "", c.expect("")
		for ; strings.HasPrefix(line, "ITEM name="); line = c.expect("") {
			got += line[len("ITEM name="):][:len("q00000 ")]
		}
		got += line
		if got != want {
			t.Errorf("%s gave %.200s, want %s", command, got, want)
		}
	}
	if status := c.ask("STATUS", "OK"); !strings.Contains(status, " queues=12000 ") || !strings.Contains(status, " ready=4 ") {
		t.Errorf("got %s", status)
	}
}

func TestARevokedUsersManyConnectionsGetNothingMore(t *testing.T) {
	for change, notice := range map[string]string{"DELETE-USER ada": "NOTICE closed", "GRANT ada read=none": "NOTICE cancelled"} {
		b := brokertest.Open(t)
		admin := connectPipe(t, b, administrator)
		for _, command := range []string{"QUEUE q", "USER ada", "GRANT ada read=.*"} {
			admin.ask(command, "OK")
		}
		_, token, _ := strings.Cut(admin.ask("TOKEN ada", "OK"), " token=")
		clients := make([]pipeClient, 600) // more than the broker checks in one batch
		for i := range clients {
			clients[i] = connectPipe(t, b, core.Peer{Local: true})
			clients[i].ask("AUTH ada "+token, "OK")
			clients[i].ask([]string{"CONSUME q", "SUBSCRIBE amq.fanout"}[i%2], "OK")
		}
		admin.send(change + "\nPUBLISH q :secret\nPUBLISH k exchange=amq.fanout :secret")
		for _, c := range clients {
			c.expect(notice)
		}
	}
}

func TestNothingOvertakesANumberedMessageWhoseCommandIsTooLong(t *testing.T) {
	b := brokertest.Open(t)
	c := connectPipe(t, b, administrator)
	c.ask("QUEUE q", "OK")
	for producer, command := range map[string]string{
		"options": "PUBLISH q" + strings.Repeat(" header.a=1", 5000) + " producer=options seq=1 :first",
		"bytes":   "PUBLISH q header.a=" + strings.Repeat("1", 1<<20) + " producer=bytes seq=1 :first",
		"json":    `{"op":"publish","name":"q","body":"first"` + strings.Repeat(`,"header.a":1`, 5000) + `,"producer":"json","seq":1}`,
	} {
		first := connectPipe(t, b, administrator) // a connection keeps the framing of its first command
		first.send(command)
		if reply := first.expect(""); !strings.Contains(reply, "too-large") {
			t.Errorf("%s: the long command got %.100s", producer, reply)
		}
		c.ask("PUBLISH q producer="+producer+" seq=2 :second", "ERR conflict")
	}
}
