package endure

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// writer is one client of the mixed workload. Its step n returns nil once message n is confirmed.
type writer struct {
	// places names the destinations that must each hold the messages 0, 1, 2 and so on. "a+b" stands for two queues
	// taken together, where messages move from b to a.
	places string
	step   func(n int) error

	confirmed atomic.Int64
	failure   error
}

// body returns the body of message n. Some bodies span several pages.
func body(n int) string { return fmt.Sprint(n, "-", strings.Repeat("x", []int{3, 200, 9000, 40}[n%4])) }

// exchange sends commands, and reads a reply for each prefix.
func (c *client) exchange(commands string, prefixes ...string) error {
	_, _ = io.WriteString(c, commands) // if this fails, the broker's last reply says more than the error
	for _, prefix := range prefixes {
		if got := c.next(); !strings.HasPrefix(got, prefix) {
			return errors.New(got)
		}
	}
	return nil
}

func (s *server) dialWebSocket() *client {
	c := s.dial(s.ws).send("GET /ws HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n" +
		"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n").expect("101")
	for header := c.next(); header != ""; {
		header = c.next()
	}
	return c
}

// exchangeFrames sends a text frame of under 64 KiB, masked with zeros, and reads one frame in reply.
func (c *client) exchangeFrames(text string) (string, error) {
	frame := binary.BigEndian.AppendUint16([]byte{0x81, 0x80 | 126}, uint16(len(text)))
	_, _ = c.Write(append(append(frame, 0, 0, 0, 0), text...)) // as in exchange
	head := make([]byte, 2)
	_, err := io.ReadFull(c.replies, head)
	size := int(head[1])
	if size == 126 {
		_, err = io.ReadFull(c.replies, head)
		size = int(binary.BigEndian.Uint16(head))
	}
	if err != nil {
		return "", err
	}
	reply := make([]byte, size)
	_, err = io.ReadFull(c.replies, reply)
	return string(reply), err
}

func (s *server) channel() (*amqp091.Connection, *amqp091.Channel) {
	s.t.Helper()
	conn, err := amqp091.Dial(s.amqpURL())
	must(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	must(s.t, err)
	return conn, ch
}

func persistent(text string) amqp091.Publishing {
	return amqp091.Publishing{Body: []byte(text), DeliveryMode: amqp091.Persistent}
}

// workload is writers on every protocol, with transactions, fan-out and dead letters.
type workload struct {
	writers []*writer
	// delivered and acknowledged count the messages of the queue "taken". An acknowledgement counts once it has a
	// reply.
	delivered, acknowledged atomic.Int64

	mqtt    mqttClients
	devices *writer
	flow    streamFlow
}

func (w *workload) add(places string, step func(n int) error) *writer {
	one := &writer{places: places, step: step}
	w.writers = append(w.writers, one)
	return one
}

func newWorkload(s *server) *workload {
	t, setup := s.t, s.dial(s.line)
	for _, name := range strings.Fields("line fan tx1 tx2 begin1 dead taken app") {
		setup.ask("QUEUE "+name, "OK")
	}
	for _, name := range strings.Fields("ws fanned begin2") {
		setup.ask("STREAM "+name, "OK")
	}
	setup.ask("QUEUE work dead-letter-key=dead", "OK").ask("BIND amq.fanout fan", "OK").ask("BIND amq.fanout fanned", "OK")
	plain, begin, rejecter, taker := s.dial(s.line), s.dial(s.line), s.dial(s.line), s.dial(s.line)
	redis, multi, socket := s.dial(s.resp), s.dial(s.resp), s.dialWebSocket()
	confirmingConn, confirming := s.channel()
	closed := confirmingConn.NotifyClose(make(chan *amqp091.Error, 1))
	must(t, confirming.Confirm(false))
	_, transactional := s.channel()
	must(t, transactional.Tx())

	w := &workload{}
	w.add("line", func(n int) error { return plain.exchange("PUBLISH line :"+body(n)+"\n", "OK") })
	w.add("begin1 begin2", func(n int) error {
		return begin.exchange(fmt.Sprintf("BEGIN\nPUBLISH begin1 :%[1]s\nPUBLISH begin2 :%[1]s\nCOMMIT\n", body(n)), "OK", "OK", "OK", "OK")
	})
	w.add("dead+work", func(n int) error {
		if n > 0 {
			if err := rejecter.exchange(fmt.Sprintf("GET work\nREJECT %d\n", n), "OK tag", "OK"); err != nil {
				return err
			}
		}
		return rejecter.exchange("PUBLISH work :"+body(n)+"\n", "OK")
	})
	w.add("", func(n int) error { return w.take(taker, n) })
	w.add("ws", func(n int) error {
		reply, err := socket.exchangeFrames(fmt.Sprintf(`{"op":"publish","name":"ws","body":%q}%126s`, body(n), ""))
		if err == nil && !strings.HasPrefix(reply, `{"ok":true`) {
			return errors.New(reply)
		}
		return err
	})
	w.add("xadd", func(n int) error { return redis.exchange("XADD xadd * body "+body(n)+"\r\n", "$", "") })
	w.add("list multi", func(n int) error {
		return multi.exchange(fmt.Sprintf("MULTI\r\nRPUSH list %[1]s\r\nXADD multi * body %[1]s\r\nEXEC\r\n", body(n)), "+", "+", "+", "*2", ":", "$", "")
	})
	w.add("fan fanned", func(n int) error {
		confirm, err := confirming.PublishWithDeferredConfirm("amq.fanout", "", false, false, persistent(body(n)))
		if err != nil || !confirm.Wait() {
			return fmt.Errorf("not confirmed: %v", <-closed) //nolint:errorlint // It may be nil.
		}
		return nil
	})
	w.add("tx1 tx2", func(n int) error {
		return errors.Join(transactional.Publish("", "tx1", false, false, persistent(body(n))),
			transactional.Publish("", "tx2", false, false, persistent(body(n))), transactional.TxCommit())
	})
	w.add("app", func(n int) error {
		_, err := s.Publish(t.Context(), "app", message.Message{Body: []byte(body(n))})
		return err
	})
	w.addMQTT(s, setup)
	w.addStreamFlow(s, setup)
	return w
}

func (w *workload) take(c *client, n int) error {
	if err := c.exchange("PUBLISH taken :"+body(n)+"\nGET taken\n", "OK", "OK tag"); err != nil {
		return err
	}
	w.delivered.Add(1)
	err := c.exchange(fmt.Sprintf("ACK %d\n", n+1), "OK")
	if err == nil {
		w.acknowledged.Add(1)
	}
	return err
}

// run takes each writer through its steps, or up to its first failure.
func (w *workload) run(steps int) {
	var all sync.WaitGroup
	for _, one := range w.writers {
		all.Go(func() {
			for n := 0; n < steps && one.failure == nil; n++ {
				one.failure = one.step(n)
				if one.failure == nil {
					one.confirmed.Add(1)
				}
			}
		})
	}
	all.Wait()
}

// ledger is what the clients had been told at one moment.
type ledger struct {
	confirmed               map[string]int
	delivered, acknowledged int
	mqtt                    mqttClients
	flow                    streamFlow
}

func (w *workload) ledger() ledger {
	if w == nil {
		return ledger{}
	}
	l := ledger{map[string]int{}, int(w.delivered.Load()), int(w.acknowledged.Load()), w.mqtt.clone(), w.flow.clone()}
	l.mqtt.devices = int(w.devices.confirmed.Load())
	for _, one := range w.writers {
		l.confirmed[one.places] = int(one.confirmed.Load())
	}
	return l
}

func contents(t *testing.T, b *broker.Broker, names string) (all []message.Stored, err error) {
	t.Helper()
	for name := range strings.SplitSeq(names, "+") {
		for m, err := range b.Browse(t.Context(), name, stream.First()) {
			if err == nil {
				all = append(all, m)
			} else if !errors.Is(err, message.ErrNotFound) {
				return nil, err
			}
		}
	}
	return all, nil
}

// audit starts a broker on a file, and returns an error if the file contradicts anything in the ledger.
func (l ledger) audit(t *testing.T, path string) error {
	t.Helper()
	b, err := broker.Open(path)
	if err != nil {
		return fmt.Errorf("the broker does not start: %w", err)
	}
	defer func() { _ = b.Close() }()
	if found := findings(t, path); found != "" {
		return fmt.Errorf("the file is damaged: %s", found)
	}
	for places, confirmed := range l.confirmed {
		var counts []int
		for place := range strings.FieldsSeq(places) {
			all, err := contents(t, b, place)
			if err != nil {
				return err
			}
			for n, m := range all {
				if string(m.Body) != body(n) {
					return fmt.Errorf("message %d of %s is %.20q", n, place, m.Body)
				}
			}
			counts = append(counts, len(all))
			if len(all) < confirmed {
				return fmt.Errorf("%s lost messages: %d were confirmed, and it has %d", place, confirmed, len(all))
			}
		}
		if len(slices.Compact(slices.Clone(counts))) > 1 {
			return fmt.Errorf("%s are not whole: they have %v", places, counts)
		}
	}
	taken, err := contents(t, b, "taken")
	for _, m := range taken {
		var n int
		if _, err := fmt.Sscanf(string(m.Body), "%d-", &n); err != nil || n < l.acknowledged || n < l.delivered && m.Deliveries == 0 {
			return fmt.Errorf("%.20q is back with %d deliveries, after %d were delivered and %d acknowledged", m.Body, m.Deliveries, l.delivered, l.acknowledged)
		}
	}
	return errors.Join(err, l.mqtt.audit(t, b), l.flow.audit(t, b), b.DeclareStream(t.Context(), "afterwards", stream.Options{}), b.Close())
}
