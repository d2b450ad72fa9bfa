package broker_test

import (
	"cmp"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

type modelMessage struct {
	body       string
	priority   uint8
	transient  bool
	arrival    int
	deadline   time.Duration // 0 is none
	deliveries int64
}

// modelQueue is the simplest queue that has coney's guarantees.
type modelQueue struct {
	name    string
	options queue.Options
	next    *modelQueue // gets its dead letters
	ready   []*modelMessage
}

type heldMessage struct {
	*modelMessage
	from     *modelQueue
	delivery broker.Delivery
}

type queueModel struct {
	*world
	queues   []*modelQueue
	held     []heldMessage
	arrivals int
}

func (m *queueModel) add(q *modelQueue, msg modelMessage, now time.Duration) {
	if q == nil {
		return
	}
	m.arrivals++
	msg.arrival, msg.deadline, msg.deliveries = m.arrivals, 0, 0
	if ttl := q.options.MessageTTL; ttl != nil {
		msg.deadline = now + *ttl
	}
	m.put(q, &msg, now)
}

func (m *queueModel) put(q *modelQueue, msg *modelMessage, now time.Duration) {
	q.ready = append(q.ready, msg)
	slices.SortFunc(q.ready, func(a, b *modelMessage) int {
		return cmp.Or(cmp.Compare(min(b.priority, q.options.MaxPriority), min(a.priority, q.options.MaxPriority)), cmp.Compare(a.arrival, b.arrival))
	})
	for limit := q.options.MaxLength; limit != nil && int64(len(q.ready)) > *limit; {
		m.kill(q, now)
	}
}

func (m *queueModel) kill(q *modelQueue, now time.Duration) {
	dead := q.ready[0]
	q.ready = q.ready[1:]
	m.add(q.next, *dead, now)
}

// expire dead-letters expired messages in the order of their deadlines, but none at a time earlier than since.
func (m *queueModel) expire(since time.Duration) {
	for _, q := range m.queues {
		for len(q.ready) > 0 && q.ready[0].deadline != 0 && q.ready[0].deadline <= m.elapsed {
			m.kill(q, max(since, q.ready[0].deadline))
		}
	}
}

func (m *queueModel) pick(t *rapid.T) *modelQueue {
	return m.queues[rapid.IntRange(0, len(m.queues)-1).Draw(t, "queue")]
}

func (m *queueModel) publish(t *rapid.T) {
	q := m.pick(t)
	var batch []message.Message
	for range rapid.IntRange(1, 6).Draw(t, "count") {
		msg := modelMessage{body: m.body(t), priority: rapid.Uint8Range(0, 3).Draw(t, "priority"), transient: rapid.IntRange(0, 3).Draw(t, "transient") == 3}
		batch = append(batch, message.Message{Body: []byte(msg.body), Priority: msg.priority, Transient: msg.transient})
		m.add(q, msg, m.elapsed)
	}
	if q.options.MaxLength != nil { // the model does not cover how a length limit applies to a whole batch
		for _, one := range batch {
			_, err := m.Publish(background, q.name, one)
			must(t, err)
		}
		return
	}
	_, err := m.PublishBatch(background, q.name, batch)
	must(t, err)
}

func (q *modelQueue) take(t *rapid.T, got message.Stored) *modelMessage {
	if len(q.ready) == 0 {
		t.Fatalf("%s gave %.20s, and should be empty", q.name, got.Body)
	}
	want := q.ready[0]
	q.ready = q.ready[1:]
	if string(got.Body) != want.body || got.Deliveries != want.deliveries {
		t.Fatalf("%s gave %.20s after %d deliveries, want %.20s after %d", q.name, got.Body, got.Deliveries, want.body, want.deliveries)
	}
	want.deliveries++
	return want
}

func (m *queueModel) get(t *rapid.T) {
	q := m.pick(t)
	d, found, err := m.Get(background, q.name)
	must(t, err)
	if found {
		m.held = append(m.held, heldMessage{q.take(t, d.Stored), q, d})
	} else if len(q.ready) > 0 {
		t.Fatalf("%s is empty, and should have %d", q.name, len(q.ready))
	}
}

// consume takes a run of messages, acknowledges some, and leaves the rest to return.
func (m *queueModel) consume(t *rapid.T) {
	q := m.pick(t)
	var left []*modelMessage
	options := broker.ConsumeOptions{Count: rapid.Int64Range(1, 8).Draw(t, "count"), Drain: true}
	for d, err := range m.Consume(background, q.name, options) {
		must(t, err)
		if msg := q.take(t, d.Stored); rapid.Bool().Draw(t, "ack") {
			must(t, d.Ack())
		} else {
			left = append(left, msg)
		}
	}
	for _, msg := range left {
		m.put(q, msg, m.elapsed)
	}
}

func (m *queueModel) settle(t *rapid.T) {
	if len(m.held) == 0 {
		t.Skip("nothing is held")
	}
	i := rapid.IntRange(0, len(m.held)-1).Draw(t, "held")
	h := m.held[i]
	m.held = slices.Delete(m.held, i, i+1)
	switch rapid.SampledFrom([]string{"ack", "nack", "reject"}).Draw(t, "outcome") {
	case "ack":
		must(t, h.delivery.Ack())
	case "nack":
		must(t, h.delivery.Nack())
		m.put(h.from, h.modelMessage, m.elapsed)
	default:
		must(t, h.delivery.Reject())
		m.add(h.from.next, *h.modelMessage, m.elapsed)
	}
	m.expire(m.elapsed)
}

func (m *queueModel) purge(t *rapid.T) {
	q := m.pick(t)
	n, err := m.PurgeQueue(background, q.name)
	must(t, err)
	if n != int64(len(q.ready)) {
		t.Fatalf("purged %d from %s, want %d", n, q.name, len(q.ready))
	}
	q.ready = nil
}

func (m *queueModel) reopen(t *rapid.T) {
	// What a limit or a deadline does to returning messages depends on the order in which they come back.
	if slices.ContainsFunc(m.held, func(h heldMessage) bool {
		return h.from.options.MaxLength != nil || h.deadline != 0 && h.deadline <= m.elapsed
	}) {
		t.Skip("the outcome is not fixed")
	}
	m.restart(t)
	for _, h := range m.held {
		m.put(h.from, h.modelMessage, m.elapsed)
	}
	m.held = nil
	for _, q := range m.queues {
		q.ready = slices.DeleteFunc(q.ready, func(msg *modelMessage) bool { return msg.transient })
	}
}

func (m *queueModel) check(t *rapid.T) {
	synctest.Wait()
	for _, q := range m.queues {
		var got, want []string
		var bytes, unacked int64
		for stored, err := range m.Browse(background, q.name, stream.Position{}) {
			must(t, err)
			got = append(got, string(stored.Body))
		}
		for _, msg := range q.ready {
			want, bytes = append(want, msg.body), bytes+int64(len(msg.body))
		}
		for _, h := range m.held {
			if h.from == q {
				unacked++
			}
		}
		info, err := m.Queue(background, q.name)
		must(t, err)
		if !slices.Equal(got, want) || info.Ready != int64(len(want)) || info.Bytes != bytes || info.Unacked != unacked {
			t.Fatalf("%s holds %.20q with %+v, want %.20q, %d bytes, %d unacked", q.name, got, info, want, bytes, unacked)
		}
	}
}

func TestQueuesFollowTheModel(t *testing.T) {
	property(t, func(t *rapid.T, w *world) {
		last := &modelQueue{name: "last", options: queue.Options{MaxPriority: 2}}
		slow := &modelQueue{name: "slow", next: last, options: queue.Options{MessageTTL: new(20 * time.Second), DeadLetterKey: new("last")}}
		quick := &modelQueue{name: "quick", next: slow, options: queue.Options{MessageTTL: new(10 * time.Second), DeadLetterKey: new("slow")}}
		short := &modelQueue{name: "short", options: queue.Options{MaxLength: new(int64(4))}}
		m := &queueModel{world: w, queues: []*modelQueue{quick, slow, last, short, {name: "plain"}}}
		for _, q := range m.queues {
			must(t, w.DeclareQueue(background, q.name, q.options))
		}
		t.Repeat(map[string]func(*rapid.T){
			"publish": m.publish, "publish again": m.publish, "get": m.get, "consume": m.consume, "settle": m.settle,
			"purge": m.purge, "restart": m.reopen, "step clock": m.stepClock, "": m.check,
			"wait": func(t *rapid.T) {
				since := m.elapsed
				m.wait(t)
				m.expire(since)
			},
		})
	})
}
