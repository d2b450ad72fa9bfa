//go:build unix

package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/redis/go-redis/v9"
)

// clientTimeout is longer than a pause, so that a client hears what a node says when it wakes.
const clientTimeout = 6 * time.Second

type outcome uint8

const (
	unknown outcome = iota
	confirmed
	refused
)

// history is what the clients have done and heard. Every message's body starts with an id of its own.
type history struct {
	began time.Time
	ids   atomic.Int64

	mu sync.Mutex
	// published is by destination and id.
	published  map[string]map[string]outcome
	deliveries []delivery
	settled    map[string]time.Duration // when an acknowledgement was answered
	operations []operation

	flow       mqttFlow
	streamFlow streamFlow
}

type delivery struct {
	queue, id string
	flagged   bool
	// asked is when it was asked for, or zero if it was pushed.
	asked time.Duration
}

// operation is an append to a stream, or a look at its length and last entry.
type operation struct {
	stream       string
	call, answer time.Duration
	isAppend     bool
	id           string
	// entry is the id that the broker gave an append, and length what a look saw.
	entry  string
	length int
}

func (h *history) now() time.Duration { return time.Since(h.began) }

func (h *history) newID() string { return fmt.Sprint("m", h.ids.Add(1)) }

func (h *history) update(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
}

func (h *history) note(destination, id string, o outcome) {
	h.update(func() {
		if h.published[destination] == nil {
			h.published[destination] = map[string]outcome{}
		}
		h.published[destination][id] = o
	})
}

func idOf(body string) string {
	id, _, _ := strings.Cut(body, ".")
	return id
}

// startClients puts each kind of client on every node, and returns what stops them.
func (s *site) startClients() (h *history, stop func()) {
	for _, line := range []string{"queue create work", "queue create small --max-length 5 --overflow reject-publish", "stream create once"} {
		s.run("a", line)
	}
	h = &history{began: time.Now(), published: map[string]map[string]outcome{}, settled: map[string]time.Duration{}}
	ctx, cancel := context.WithCancel(s.Context())
	var clients sync.WaitGroup
	for _, n := range s.nodes {
		var unconfirmed string
		for _, links := range []func(context.Context, *node){
			h.publishAMQP, h.consumeAMQP, h.fillAndTake, h.appendAndLook,
			func(ctx context.Context, n *node) { h.publishOnce(ctx, n, &unconfirmed) },
		} {
			clients.Go(func() {
				for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
					links(ctx, n)
				}
			})
		}
	}
	stop = func() {
		cancel()
		clients.Wait()
	}
	s.Cleanup(stop)
	s.startMQTT(ctx, h, &clients)
	h.streamFlow = s.startStreamFlow(ctx, &clients)
	return h, stop
}

// pace pauses a client so that the nodes get some processor time, and reports whether to go on.
func pace(ctx context.Context) bool {
	time.Sleep(rand.N(20 * time.Millisecond))
	return ctx.Err() == nil
}

func (n *node) channel(ctx context.Context) (ch *amqp.Channel, hangUp func(), err error) {
	socket, err := n.dial("amqp")
	if err != nil {
		return nil, nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = socket.Close() })
	hangUp = func() {
		stop()
		_ = socket.Close()
	}
	conn, err := amqp.DialConfig("amqp://guest:guest@localhost/", amqp.Config{Dial: func(string, string) (net.Conn, error) { return socket, nil }})
	if err == nil {
		ch, err = conn.Channel()
	}
	if err != nil {
		hangUp()
	}
	return ch, hangUp, err
}

// publishAMQP sends bursts, with a large message now and then. The client library reports a lost
// connection as a nack, so only the other clients can tell a refusal.
func (h *history) publishAMQP(ctx context.Context, n *node) {
	ch, hangUp, err := n.channel(ctx)
	if err != nil {
		return
	}
	defer hangUp()
	for err = ch.Confirm(false); err == nil && pace(ctx); {
		waiting := map[string]*amqp.DeferredConfirmation{}
		for range 1 + rand.N(8) {
			id, size := h.newID(), rand.N(600)
			if rand.N(200) == 0 {
				size = 100_000
			}
			h.note("work", id, unknown)
			m := amqp.Publishing{DeliveryMode: amqp.Persistent, Body: []byte(id + strings.Repeat(".", size))}
			if waiting[id], err = ch.PublishWithDeferredConfirm("", "work", false, false, m); err != nil {
				delete(waiting, id)
				break
			}
		}
		for id, confirmation := range waiting {
			if acked, _ := confirmation.WaitContext(ctx); acked {
				h.note("work", id, confirmed)
			}
		}
	}
}

func (h *history) consumeAMQP(ctx context.Context, n *node) {
	ch, hangUp, err := n.channel(ctx)
	if err != nil {
		return
	}
	defer hangUp()
	if ch.Qos(20, 0, false) != nil {
		return
	}
	deliveries, err := ch.Consume("work", "", false, false, false, false, nil)
	if err != nil {
		return
	}
	// It acknowledges late and out of order, so that a fault always finds messages unsettled. Only what
	// it acknowledges counts as having arrived.
	var held []amqp.Delivery
	for d := range deliveries {
		h.update(func() {
			h.deliveries = append(h.deliveries, delivery{queue: "work", id: idOf(string(d.Body)), flagged: d.Redelivered})
		})
		held = append(held, d)
		if len(held) == 10 {
			i := rand.N(len(held))
			h.update(func() { h.settled[idOf(string(held[i].Body))] = never })
			_ = held[i].Ack(false) // the deliveries end too
			held = append(held[:i], held[i+1:]...)
		}
	}
}

// never is the time of the reply to an acknowledgement that got no reply.
const never = time.Duration(1 << 62)

func (n *node) talker(ctx context.Context) (c *talker, hangUp func()) {
	conn, err := n.dial("line")
	if err != nil {
		return nil, nil
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	return newTalker(conn, clientTimeout), func() {
		stop()
		_ = conn.Close()
	}
}

func outcomeOf(reply string) outcome {
	if strings.HasPrefix(reply, "OK") {
		return confirmed
	} else if strings.HasPrefix(reply, "ERR") && !strings.HasPrefix(reply, "ERR outcome-unknown") {
		return refused
	}
	return unknown
}

// fillAndTake publishes more than a short queue holds, and takes messages one by one.
func (h *history) fillAndTake(ctx context.Context, n *node) {
	c, hangUp := n.talker(ctx)
	if c == nil {
		return
	}
	defer hangUp()
	for pace(ctx) {
		if rand.N(5) < 3 {
			id := h.newID()
			reply := c.ask("PUBLISH small :%s", id)
			h.note("small", id, outcomeOf(reply))
			if reply != "OK" && !strings.HasPrefix(reply, "ERR queue-full") {
				return
			}
			continue
		}
		asked, tag := h.now(), 0
		head, id, found := strings.Cut(c.ask("GET small"), " :")
		if _, err := fmt.Sscanf(head, "OK tag=%d", &tag); head == "OK empty=true" {
			continue
		} else if err != nil || !found {
			return
		}
		h.update(func() {
			h.deliveries = append(h.deliveries, delivery{"small", id, strings.Contains(head, "redelivered=true"), asked})
			if h.settled[id] == 0 {
				h.settled[id] = never
			}
		})
		if c.ask("ACK %d", tag) != "OK" {
			return
		}
		h.update(func() { h.settled[id] = min(h.settled[id], h.now()) })
	}
}

// publishOnce repeats a message under its deduplication id until it is confirmed, and at times after that.
func (h *history) publishOnce(ctx context.Context, n *node, unconfirmed *string) {
	c, hangUp := n.talker(ctx)
	if c == nil {
		return
	}
	defer hangUp()
	for pace(ctx) {
		if *unconfirmed == "" {
			*unconfirmed = h.newID()
			h.note("once", *unconfirmed, unknown)
		}
		if outcomeOf(c.ask("PUBLISH once dedup=%s :%[1]s", *unconfirmed)) != confirmed {
			return
		}
		h.note("once", *unconfirmed, confirmed)
		if rand.N(3) > 0 {
			*unconfirmed = ""
		}
	}
}

// appendAndLook uses a new stream every few seconds, which keeps each history short enough to check.
func (h *history) appendAndLook(ctx context.Context, n *node) {
	client := redis.NewClient(&redis.Options{
		Dialer:     func(context.Context, string, string) (net.Conn, error) { return n.dial("resp") },
		MaxRetries: -1, DialerRetries: 1, PoolSize: 1, Protocol: 2, DisableIdentity: true, ReadTimeout: clientTimeout,
	})
	defer client.Close() //nolint:errcheck // Nothing depends on it.
	for err := error(nil); err == nil && pace(ctx) && n.address("resp") != ""; {
		op := operation{stream: fmt.Sprint("s", int(h.now()/(8*time.Second))), call: h.now(), isAppend: rand.N(2) == 0}
		if op.isAppend {
			op.id = h.newID()
			op.entry, err = client.XAdd(ctx, &redis.XAddArgs{Stream: op.stream, Values: []string{"body", op.id}}).Result()
			if answered, ok := errors.AsType[redis.Error](err); ok && strings.HasPrefix(answered.Error(), "CLUSTERDOWN") {
				h.note(op.stream, op.id, refused)
				return
			}
			h.note(op.stream, op.id, map[bool]outcome{true: confirmed}[err == nil])
		} else if op.length, op.id, err = look(ctx, client, op.stream); err != nil {
			return
		}
		op.answer = h.now()
		if err != nil {
			op.answer = never
		}
		h.update(func() { h.operations = append(h.operations, op) })
	}
}

func look(ctx context.Context, client *redis.Client, stream string) (length int, lastID string, err error) {
	both := client.TxPipeline()
	count, last := both.XLen(ctx, stream), both.XRevRangeN(ctx, stream, "+", "-", 1)
	if _, err := both.Exec(ctx); err != nil || len(last.Val()) == 0 {
		return int(count.Val()), "", err
	}
	return int(count.Val()), fmt.Sprint(last.Val()[0].Values["body"]), nil
}
