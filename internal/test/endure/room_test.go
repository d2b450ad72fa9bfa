package endure

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
)

// smallBroker is a broker with little room. It must never drop a batch or outgrow its limit.
type smallBroker struct {
	*server
	path    string
	options core.Config
	client  *client
}

// withLittleRoom runs a test twice: on a small disk, and under a size limit.
func withLittleRoom(t *testing.T, test func(*smallBroker)) {
	t.Helper()
	t.Parallel()
	run := func(t *testing.T, path string, maxSize int64) {
		t.Helper()
		c := &smallBroker{path: path, options: core.Config{MaxSize: maxSize}}
		c.start(t)
		stop := c.watchSize(t)
		defer stop()
		test(c)
		c.stop()
		if found := findings(t, path); found != "" {
			t.Errorf("the file is damaged: %s", found)
		}
	}
	t.Run("size", func(t *testing.T) { run(t, brokertest.Path(t), 8<<20) })
	if !testing.Short() {
		t.Run("disk", func(t *testing.T) { run(t, smallDisk(t), 0) })
	}
}

func (c *smallBroker) start(t *testing.T) {
	t.Helper()
	c.server = serve(t, c.path, c.options)
	c.client = c.dial(c.line)
}

func (c *smallBroker) stop() {
	c.t.Helper()
	c.hangUp()
	must(c.t, c.Close())
	if strings.Contains(c.log.String(), "level=ERROR") {
		c.t.Fatalf("the log has: %s", c.log)
	}
}

func (c *smallBroker) restart() {
	c.t.Helper()
	c.stop()
	c.start(c.t)
}

func (c *smallBroker) watchSize(t *testing.T) (stop func()) {
	t.Helper()
	var watcher sync.WaitGroup
	stopping, limit := make(chan struct{}), c.options.MaxSize
	watcher.Go(func() {
		for limit > 0 {
			if size := sizeOf(c.path) + sizeOf(c.path+"-wal"); size > limit {
				t.Errorf("the file and its WAL take %d bytes", size)
				return
			}
			select {
			case <-stopping:
				return
			case <-time.After(2 * time.Millisecond):
			}
		}
	})
	return func() {
		close(stopping)
		watcher.Wait()
	}
}

func (c *smallBroker) do(commands ...string) {
	c.t.Helper()
	for _, command := range commands {
		c.client.ask(command, "OK")
	}
}

func (s *server) info(name string) queue.Info {
	s.t.Helper()
	info, err := s.Queue(s.t.Context(), name)
	must(s.t, err)
	return info
}

// hold receives count messages from q without settling them.
func (c *client) hold(count int) *client {
	c.t.Helper()
	c.ask(fmt.Sprintf("CONSUME q count=%d", count), "OK")
	for range count {
		c.expect("MSG")
	}
	return c.expect("NOTICE done")
}

// drainTogether is like drain, for several queues that refill as they are emptied. It drains them at the same time,
// because a queue refills only while the others are drained too.
func (s *server) drainTogether(count int, names ...string) {
	s.t.Helper()
	var readers sync.WaitGroup
	for _, name := range names {
		readers.Go(func() {
			next := 0
			for d, err := range s.Consume(s.t.Context(), name, broker.ConsumeOptions{Count: int64(count), AutoAck: true}) {
				if err != nil || !strings.HasPrefix(string(d.Body), fmt.Sprint(next, "-")) {
					s.t.Errorf("%s gave %.10q (%v), want message %d", name, d.Body, err, next)
					return
				}
				next++
			}
		})
	}
	readers.Wait()
}

func TestDeadLettersWaitForRoomAndNoneIsLost(t *testing.T) {
	withLittleRoom(t, func(c *smallBroker) {
		t := c.t
		c.do("QUEUE a", "QUEUE b", "BIND amq.fanout a", "BIND amq.fanout b", "QUEUE q dead-letter-exchange=amq.fanout")
		stored := c.fill("q", func() {})
		c.do("POLICY old ^q$ message-ttl=0s")
		eventually(t, "all have expired", func() bool { return c.info("q").Ready == 0 })
		c.restart()
		if waiting := c.info("q").DeadLetters; waiting == 0 || waiting > int64(stored) {
			t.Errorf("%d of %d letters wait", waiting, stored)
		}
		c.client.ask("GET q", "empty=true")
		c.drainTogether(stored, "a", "b")
	})
}

func TestLargeMessagesMoveThoughTheyFillTheFile(t *testing.T) {
	withLittleRoom(t, func(c *smallBroker) {
		c.do("QUEUE dead", "QUEUE q dead-letter-key=dead message-ttl=0s")
		stored := 0
		for ; ; stored++ {
			m := message.Message{Body: fmt.Append(nil, stored, "-", strings.Repeat(filler, 400)), Delay: time.Hour}
			if _, err := c.Publish(c.t.Context(), "q", m); err != nil {
				break
			}
		}
		c.stop()
		c.options.Clock = func() time.Time { return time.Now().Add(2 * time.Hour) }
		c.start(c.t)
		eventually(c.t, "all are dead letters", func() bool { return c.info("dead").Ready == int64(stored) })
		c.drainTogether(max(stored, 5), "dead")
	})
}

func TestRejectedMessagesWaitForRoomAndAPurgeDropsThem(t *testing.T) {
	withLittleRoom(t, func(c *smallBroker) {
		t := c.t
		c.do("QUEUE a", "QUEUE b", "BIND amq.fanout a", "BIND amq.fanout b", "QUEUE q dead-letter-exchange=amq.fanout")
		stored := c.fill("q", func() {})
		c.client.hold(stored/2).ask("REJECT 0 multiple=true", "OK")
		c.awaitLog("refusing new messages")
		c.client.ask("GET q auto-ack=true", fmt.Sprint(":", stored/2, "-"))
		purged, err := c.PurgeQueue(t.Context(), "q")
		if moved := c.info("a").Ready; err != nil || purged+moved != int64(stored)-1 {
			t.Errorf("of %d, %d were purged and %d had moved: %v", stored, purged, moved, err)
		}
		c.awaitRoom("q")
	})
}

func TestRetriesWaitInPlaceWhenThereIsNoRoomToMoveThem(t *testing.T) {
	withLittleRoom(t, func(c *smallBroker) {
		t := c.t
		c.do("QUEUE q retry-delay=1h")
		stored := c.fill("q", func() {})
		c.client.hold(stored)
		for tag := 1; tag <= stored; tag += 2 { // their neighbours keep their pages in use
			c.client.send(fmt.Sprintln("NACK", tag))
		}
		for tag := 1; tag <= stored; tag += 2 {
			c.client.expect("OK")
		}
		c.restart()
		if info := c.info("q"); info.Delayed != int64(stored+1)/2 || info.Ready != int64(stored)/2 {
			t.Errorf("of %d messages, %d are ready and %d wait", stored, info.Ready, info.Delayed)
		}
		c.stop()
		c.options.Clock = func() time.Time { return time.Now().Add(2 * time.Hour) }
		c.start(t)
		c.client.hold(stored).ask("NACK 0 multiple=true", "OK").ask("PURGE q", fmt.Sprint("OK count=", stored))
		c.awaitRoom("q")
	})
}

func TestDelayedMessagesComeDueOnAFullDisk(t *testing.T) {
	withLittleRoom(t, func(c *smallBroker) {
		t := c.t
		c.do("EXCHANGE later type=fanout delayed=true", "QUEUE a", "QUEUE b", "QUEUE own", "BIND later a", "BIND later b")
		stored := 0
		for ; ; stored++ {
			m := message.Message{Body: fmt.Append(nil, stored, "-", filler, filler, filler), Delay: time.Hour}
			_, err := c.PublishToExchange(t.Context(), "later", "", m)
			if errors.Is(err, message.ErrNoSpace) {
				break
			}
			must(t, err)
			if stored == 0 {
				c.do("PUBLISH own delay=90m :0-behind all the others")
			}
		}
		c.stop()
		c.options.Clock = func() time.Time { return time.Now().Add(2 * time.Hour) }
		c.start(t)
		c.drainTogether(1, "own")
		if ready := c.info("a").Ready; ready == int64(stored) {
			t.Errorf("all %d messages were copied", ready)
		}
		c.drainTogether(stored, "a", "b")
	})
}

func TestARedriveWorksOnAFullDisk(t *testing.T) {
	withLittleRoom(t, func(c *smallBroker) {
		const letters = 1000
		c.do("QUEUE dead", "QUEUE other", "QUEUE q dead-letter-key=dead")
		for n := range letters {
			c.client.send(fmt.Sprint("PUBLISH q :", n, "-", filler, "\n"))
		}
		for range letters {
			c.client.expect("OK")
		}
		c.client.hold(letters).ask("REJECT 0 multiple=true", "OK")
		eventually(c.t, "all have moved", func() bool { return c.info("dead").Ready == letters })
		c.fill("other", func() {})
		c.client.ask("REDRIVE dead", fmt.Sprint("moved=", letters))
		c.drainTogether(letters, "q")
	})
}

func TestWhateverFreesRoomWorksOnAFullDisk(t *testing.T) {
	withLittleRoom(t, func(c *smallBroker) {
		t := c.t
		c.do("QUEUE q")
		for name, free := range map[string]func(stored int){
			"an acknowledgement of all": func(stored int) { c.client.hold(stored).ask("ACK 0 multiple=true", "OK") },
			"a transaction": func(stored int) {
				c.client.hold(stored)
				c.do("BEGIN", "ACK 0 multiple=true", "COMMIT")
			},
			"a purge of what was returned": func(stored int) {
				c.client.hold(stored).ask("NACK 0 multiple=true", "OK").ask("PURGE q", fmt.Sprint("count=", stored))
			},
		} {
			eventually(t, "the file has shrunk", func() bool { return sizeOf(c.path) < 1<<20 })
			free(c.fill("q", func() {}))
			c.restart()
			if c.info("q").Ready != 0 {
				t.Errorf("%s left %d messages", name, c.info("q").Ready)
			}
		}
	})
}

func TestDeclarationsLeaveRoomToDeleteThem(t *testing.T) {
	withLittleRoom(t, func(c *smallBroker) {
		t := c.t
		c.do("CREATE-VHOST crowd")
		crowd := c.dial(c.line).ask("VHOST crowd", "OK")
		for n, refused := 0, false; !refused; n += 200 {
			for i := range 200 {
				crowd.send(fmt.Sprintf("QUEUE %0250d\n", n+i))
			}
			for range 200 {
				refused = strings.HasPrefix(crowd.next(), "ERR no-space")
			}
		}
		c.do("DELETE-VHOST crowd")
		eventually(t, "the file has shrunk", func() bool { return sizeOf(c.path) < 1<<20 })
		c.do("QUEUE q", "PUBLISH q :x")
	})
}
