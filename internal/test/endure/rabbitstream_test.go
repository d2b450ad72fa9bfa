package endure

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/internal/test/streamtest"
	"github.com/coney/coney/transport/rabbitstream"
)

func (s *server) openStreamConn(socket net.Conn) *streamtest.Conn {
	s.t.Helper()
	c := streamtest.NewConn(socket)
	must(s.t, c.Handshake("guest", "guest", "/"))
	return c
}

func TestStreamClientsNoticeALossWhenSyncingIsOff(t *testing.T) {
	t.Parallel()
	d, w := newDisk(nil), &workload{}
	s := serve(t, brokertest.Path(t), d.config(t))
	w.addStreamFlow(s, s.dial(s.line))
	unused := w.flow.clone()
	d.mu.Lock()
	d.ignoresSyncs = true
	d.mu.Unlock()
	w.run(2)
	synced := image{}
	d.mu.Lock()
	for name, f := range d.files {
		synced[name] = f.synced
	}
	d.mu.Unlock()
	for want, flow := range map[string]streamFlow{"were confirmed": {w.flow.publisher, unused.consumer}, "the stored offset": {unused.publisher, w.flow.consumer}} {
		if err := (ledger{flow: flow}).audit(t, synced.save(t)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

// A dropped batch must take the publisher's sequence back with its entries. The clients connect again after each one.
func TestANamedPublisherLosesNothingToDroppedBatches(t *testing.T) {
	t.Parallel()
	d, random := newDisk(nil), rand.New(rand.NewPCG(1, 10))
	writesLeft := d.failOneWrite()
	s := serve(t, brokertest.Path(t), d.config(t))
	s.dial(s.line).ask("STREAM flow", "OK")
	publisher, consumer := streamtest.NewPublisher("flow"), streamtest.NewConsumer("flow")
	for round := 1; round <= 20/sampling() && !t.Failed(); round++ {
		var clients sync.WaitGroup
		writesLeft.Store(1 + random.Int64N(20))
		clients.Go(func() { s.persist(s.rabbitStream, publisher.Connect, publisher.PublishUntil, 5*round) })
		clients.Go(func() {
			s.persist(s.rabbitStream, consumer.Connect, consumer.ReceiveUntil, streamtest.MessagesIn(5*round))
		})
		clients.Wait()
	}
	s.awaitLog("disk is full")
}

// pipeListener accepts the far ends of pipes, which work where a test controls time.
type pipeListener struct {
	pipes chan net.Conn
	close func()
}

func (l pipeListener) Accept() (net.Conn, error) {
	if far, open := <-l.pipes; open {
		return far, nil
	}
	return nil, net.ErrClosed
}

func (l pipeListener) Close() error {
	l.close()
	return nil
}

func (pipeListener) Addr() net.Addr { return &net.UnixAddr{Net: "unix"} }

// streamPipe is pipe for RabbitMQ's stream protocol. The client has the publisher p on the stream s.
func (s *server) streamPipe() *streamtest.Conn {
	near, far := net.Pipe()
	pipes := make(chan net.Conn, 1)
	pipes <- loopbackPipe{far}
	listener := pipeListener{pipes, sync.OnceFunc(func() { close(pipes) })}
	go func() { _ = rabbitstream.Serve(s.Broker, listener, rabbitstream.Options{}) }() // the client fails if this does
	s.t.Cleanup(func() { _, _ = near.Close(), listener.Close() })
	c := s.openStreamConn(near)
	must(s.t, c.DeclarePublisher(0, "p", "s"))
	return c
}

type loopbackPipe struct{ net.Conn }

func (loopbackPipe) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1} }

// Each reply tells a client that something is stored, which another client has sent and no commit has yet kept.
func TestStreamRepliesWaitForTheGatheredCommitThatTheyShow(t *testing.T) {
	publish := func(c *streamtest.Conn) error { return c.Publish(0, 7, streamtest.Data("new")) }
	storeOffset := func(c *streamtest.Conn) error {
		return c.Send(streamtest.StoreOffset, streamtest.Fields{}.Text("p").Text("s").Uint64(7))
	}
	query := func(key streamtest.Key) func(*streamtest.Conn) error {
		return func(c *streamtest.Conn) error {
			if n, err := c.Query(key, "p", "s"); n != 7 {
				return errors.Join(err, fmt.Errorf("got %d", n))
			}
			return nil
		}
	}
	for what, story := range map[string]struct{ uncommitted, ask func(*streamtest.Conn) error }{
		"a sequence":      {publish, query(streamtest.QuerySequence)},
		"a stored offset": {storeOffset, query(streamtest.QueryOffset)},
		"the confirm of a duplicate": {publish, func(c *streamtest.Conn) error {
			sendErr := publish(c)
			_, err := c.Confirmed()
			return errors.Join(sendErr, err)
		}},
		"the newest offset": {publish, func(c *streamtest.Conn) error {
			_, err := c.Call(streamtest.StreamStats, streamtest.Fields{}.Text("s"))
			return err
		}},
		"a delivery": {publish, func(c *streamtest.Conn) error {
			subscribeErr := c.Subscribe(0, "s", streamtest.FromFirst, 1)
			_, err := c.Chunk()
			return errors.Join(subscribeErr, err)
		}},
	} {
		gathering(t, func(s *server) {
			writer, asker := s.streamPipe(), s.streamPipe()
			must(s.t, story.uncommitted(writer))
			synctest.Wait()
			s.takes(time.Second, what, func() { must(s.t, story.ask(asker)) })
		})
	}
}

func TestStreamClientsOnAFullDisk(t *testing.T) {
	withLittleRoom(t, func(c *smallBroker) {
		t := c.t
		c.do("QUEUE q", "STREAM s", "PUBLISH s :0")
		publisher, other := c.openStreamConn(c.dial(c.rabbitStream).Conn), c.openStreamConn(c.dial(c.rabbitStream).Conn)
		must(t, publisher.DeclarePublisher(0, "p", "s"))
		must(t, other.StoreOffset("reader", "s", 5))
		stored := c.fill("q", func() {})

		// The small messages would fit, and must not overtake the large ones.
		large := strings.Repeat(filler, 200)
		bodies := []string{"0", "1" + large, "2" + large, "3", "4" + large, "5"}
		var sender sync.WaitGroup
		defer sender.Wait()
		sender.Go(func() {
			data := func(n int) []byte { return streamtest.Data(bodies[n]) }
			err := errors.Join(publisher.PublishSubBatch(0, 1, streamtest.SubBatch(true, data(1), data(2))), publisher.Publish(0, 2, data(3), data(4), data(5)))
			if err != nil {
				t.Error(err)
			}
		})
		c.awaitLog("a stream client waits for room")
		if sequence, err := other.Query(streamtest.QuerySequence, "p", "s"); sequence != 0 || err != nil {
			t.Errorf("the sequence is %d: %v", sequence, err)
		}
		must(t, other.StoreOffset("reader", "s", 0))
		must(t, other.Subscribe(0, "s", streamtest.FromFirst, 1))
		_, err := other.Chunk()
		must(t, err)

		c.client.ask("STREAM super partitions=1000", "ERR no-space").ask("SHOW-EXCHANGE super", "ERR not-found").ask("SHOW-STREAM super-0", "ERR not-found")

		c.drain(0, stored)
		var confirmed []uint64
		for len(confirmed) < 4 {
			ids, err := publisher.Confirmed()
			must(t, err)
			confirmed = append(confirmed, ids...)
		}
		if got := c.bodies("s"); fmt.Sprint(confirmed) != "[1 2 3 4]" || got != strings.Join(bodies, " ") {
			t.Errorf("ids %v were confirmed, and the stream has %q", confirmed, strings.ReplaceAll(got, large, "…"))
		}
		c.do("STREAM super partitions=3")
	})
}
