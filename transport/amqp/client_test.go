package amqp_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/transport/amqp"
)

type (
	table    = amqp091.Table
	channel  = amqp091.Channel
	delivery = amqp091.Delivery
	letter   = amqp091.Publishing
)

// waitTimeout is how long a test waits for what should happen.
const waitTimeout = 20 * time.Second

// rabbitMQ is the URL of a real RabbitMQ. If it is set, the cases that [compare] runs go there.
var rabbitMQ = os.Getenv("CONEY_RABBITMQ_URL")

var (
	quorum = table{"x-queue-type": "quorum"}
	stream = table{"x-queue-type": "stream"}
)

func listen(tb testing.TB, b *broker.Broker, options amqp.Options) (url string) {
	tb.Helper()
	return "amqp://guest:guest@" + brokertest.Serve(tb, func(l net.Listener) error { return amqp.Serve(b, l, options) }) + "/"
}

// cases are test cases by name. Each gets a client of its own.
type cases map[string]func(c *client)

// compare runs cases that hold for coney and for RabbitMQ alike.
func compare(t *testing.T, all cases) {
	t.Helper()
	url := rabbitMQ
	if url == "" {
		url = listen(t, brokertest.Open(t), amqp.Options{})
	}
	for name, story := range all {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := connect(t, url)
			c.prefix, c.onRabbitMQ = rand.Text()[:8]+"-", rabbitMQ != ""
			story(c)
		})
	}
}

// compareOverTime is compare for cases that call [client.letTimePass]. Against coney, each case has a broker of its
// own and runs in virtual time.
func compareOverTime(t *testing.T, all cases) {
	t.Helper()
	if rabbitMQ != "" {
		compare(t, all)
		return
	}
	for name, story := range all {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				listener := servePipes(t)
				dial := func(_, _ string) (net.Conn, error) { return listener.dial(), nil }
				c := connectWith(t, "amqp://guest:guest@pipe/", amqp091.Config{Dial: dial})
				c.virtualTime = true
				story(c)
			})
		})
	}
}

// letTimePass advances the clock. It takes real time only against RabbitMQ.
func (c *client) letTimePass(d time.Duration) {
	c.Helper()
	if !c.virtualTime && !c.onRabbitMQ {
		c.Fatal("a case that lets time pass must run under compareOverTime")
	}
	time.Sleep(d)
}

// client is a connection with one channel in confirm mode. Its methods take the short names of
// queues and exchanges, and end the test on an error.
type client struct {
	testing.TB
	url, prefix string
	onRabbitMQ  bool
	virtualTime bool
	dial        func(network, address string) (net.Conn, error) // nil for TCP
	conn        *amqp091.Connection
	ch          *channel
}

// alone returns a client of a new broker.
func alone(tb testing.TB) *client {
	tb.Helper()
	return connect(tb, listen(tb, brokertest.Open(tb), amqp.Options{}))
}

func connect(tb testing.TB, url string) *client {
	tb.Helper()
	return connectWith(tb, url, amqp091.Config{})
}

func connectWith(tb testing.TB, url string, config amqp091.Config) *client {
	tb.Helper()
	conn, err := amqp091.DialConfig(url, config)
	brokertest.Must(tb, err)
	tb.Cleanup(func() { _ = conn.Close() })
	c := &client{TB: tb, url: url, dial: config.Dial, conn: conn}
	c.ch = c.channel()
	c.must(c.ch.Confirm(false))
	return c
}

// another returns a second connection that knows the same names.
func (c *client) another() *client {
	other := connectWith(c.TB, c.url, amqp091.Config{Dial: c.dial})
	other.prefix, other.onRabbitMQ, other.virtualTime = c.prefix, c.onRabbitMQ, c.virtualTime
	return other
}

func (c *client) must(err error) {
	c.Helper()
	brokertest.Must(c.TB, err)
}

// expect compares values as they print, with a space between them.
func (c *client) expect(want string, got ...any) {
	c.Helper()
	if text := strings.TrimSpace(strings.ReplaceAll(fmt.Sprintln(got...), c.prefix, "")); text != want {
		c.Errorf("got  %s\nwant %s", text, want)
	}
}

// differs marks a difference that docs/amqp.md lists.
func (c *client) differs(ours, theirs string) string {
	if c.onRabbitMQ {
		return theirs
	}
	return ours
}

func (c *client) name(short string) string {
	if short == "" || strings.HasPrefix(short, "amq.") {
		return short
	}
	return c.prefix + short
}

func (c *client) channel() *channel {
	c.Helper()
	ch, err := c.conn.Channel()
	c.must(err)
	return ch
}

func (c *client) transaction() *channel {
	ch := c.channel()
	c.must(ch.Tx())
	return ch
}

func merged(tables ...table) table {
	all := table{}
	for _, t := range tables {
		for name, value := range t {
			all[name] = value
		}
	}
	return all
}

func (c *client) declare(ch *channel, queue string, args ...table) error {
	_, err := ch.QueueDeclare(c.name(queue), true, false, false, false, merged(args...))
	return err
}

func (c *client) queue(name string, args ...table) {
	c.Helper()
	c.must(c.declare(c.ch, name, args...))
}

// deadTo declares a queue, and returns the arguments that send dead letters to it.
func (c *client) deadTo(queue string, args ...table) table {
	c.queue(queue, args...)
	return c.dyingTo(queue)
}

func (c *client) dyingTo(queue string) table {
	return table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": c.name(queue)}
}

func (c *client) exchange(name, kind string, args ...table) {
	c.Helper()
	c.must(c.ch.ExchangeDeclare(c.name(name), kind, true, false, false, false, merged(args...)))
}

// bound declares a queue and binds it.
func (c *client) bound(queue, exchange, key string, args ...table) {
	c.Helper()
	c.queue(queue, args...)
	c.bind(queue, exchange, key, nil)
}

func (c *client) bind(queue, exchange, key string, args table) {
	c.Helper()
	c.must(c.ch.QueueBind(c.name(queue), key, c.name(exchange), false, args))
}

func (c *client) link(from, to, key string) {
	c.Helper()
	c.must(c.ch.ExchangeBind(c.name(to), key, c.name(from), false, nil))
}

func (c *client) route(exchange, key string) (string, string) {
	if exchange == "" {
		return "", c.name(key)
	}
	return c.name(exchange), key
}

// send publishes a mandatory message, and does not wait.
func (c *client) send(ch *channel, exchange, key string, m letter) {
	c.Helper()
	exchange, key = c.route(exchange, key)
	c.must(ch.Publish(exchange, key, true, false, m))
}

// publish returns the confirm: ack or nack.
func (c *client) publish(exchange, key string, m letter) string {
	c.Helper()
	exchange, key = c.route(exchange, key)
	confirm, err := c.ch.PublishWithDeferredConfirm(exchange, key, false, false, m)
	c.must(err)
	receive(c, confirm.Done())
	if confirm.Acked() {
		return "ack"
	}
	return "nack"
}

func text(body string) letter { return letter{Body: []byte(body)} }

func headed(body string, headers table) letter { return letter{Body: []byte(body), Headers: headers} }

func ranked(body string, priority uint8) letter {
	return letter{Body: []byte(body), Priority: priority}
}

// put publishes each word to a queue, and returns the confirms.
func (c *client) put(queue, words string) (confirms []string) {
	c.Helper()
	for word := range strings.FieldsSeq(words) {
		confirms = append(confirms, c.publish("", queue, text(word)))
	}
	return confirms
}

// fill publishes persistent messages numbered from first, at least width bytes each, a window at a time.
func (c *client) fill(queue string, first, count, width int) {
	c.Helper()
	for i := range count {
		m := letter{Body: fmt.Appendf(nil, "m%0*d", max(width-1, 0), first+i), DeliveryMode: amqp091.Persistent}
		if i%1000 != 999 && i != count-1 {
			c.send(c.ch, "", queue, m)
		} else if c.publish("", queue, m) != "ack" {
			c.Fatalf("message %d was refused", first+i)
		}
	}
}

func receive[T any](c *client, from <-chan T) (value T) {
	c.Helper()
	select {
	case value = <-from:
	case <-time.After(waitTimeout):
		c.Fatal("nothing came")
	}
	return value
}

func (c *client) eventually(what string, holds func() bool) {
	c.Helper()
	for deadline := time.Now().Add(waitTimeout); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.Fatalf("it never came true that %s", what)
		}
	}
}

func (c *client) inspect(queue string) amqp091.Queue {
	c.Helper()
	q, err := c.ch.QueueDeclarePassive(c.name(queue), false, false, false, false, nil)
	c.must(err)
	return q
}

func (c *client) awaitCount(queue string, n int) {
	c.Helper()
	c.eventually(queue+" holds "+strconv.Itoa(n), func() bool { return c.inspect(queue).Messages == n })
}

// get waits for a message, and leaves it unacknowledged.
func (c *client) get(ch *channel, queue string) (d delivery) {
	c.Helper()
	c.eventually(queue+" has a message", func() bool {
		var found bool
		var err error
		d, found, err = ch.Get(c.name(queue), false)
		c.must(err)
		return found
	})
	return d
}

// drain waits until a queue holds n messages, and takes all that it has.
func (c *client) drain(queue string, n int) (all deliveries) {
	c.Helper()
	c.awaitCount(queue, n)
	for {
		d, found, err := c.ch.Get(c.name(queue), true)
		c.must(err)
		if !found {
			return all
		}
		all = append(all, d)
	}
}

// deliveries print as their bodies, with a * after each that is flagged as redelivered.
type deliveries []delivery

func (all deliveries) String() string {
	words := make([]string, len(all))
	for i, d := range all {
		words[i] = string(d.Body)
		if d.Redelivered {
			words[i] += "*"
		}
	}
	return "[" + strings.Join(words, " ") + "]"
}

// deaths returns the queue, reason and count of each entry of x-death.
func deaths(d delivery) (all []string) {
	entries, _ := d.Headers["x-death"].([]any)
	for _, entry := range entries {
		death, _ := entry.(table)
		all = append(all, fmt.Sprintf("%v/%v/%v", death["queue"], death["reason"], death["count"]))
	}
	return all
}

// consumer has a channel of its own, unless it was started on another's.
type consumer struct {
	*channel
	client *client
	inbox  <-chan delivery
	tag    string
}

func (c *client) consume(queue string, prefetch int, args ...table) *consumer {
	c.Helper()
	ch := c.channel()
	c.must(ch.Qos(prefetch, 0, false))
	return c.consumeOn(ch, queue, false, args...)
}

func (c *client) consumeOn(ch *channel, queue string, autoAck bool, args ...table) *consumer {
	c.Helper()
	tag := rand.Text()
	inbox, err := ch.Consume(c.name(queue), tag, autoAck, false, false, false, merged(args...))
	c.must(err)
	return &consumer{ch, c, inbox, tag}
}

func from(offset any) table { return table{"x-stream-offset": offset} }

func (r *consumer) next() delivery {
	r.client.Helper()
	d := receive(r.client, r.inbox)
	if d.DeliveryTag == 0 {
		r.client.Fatal("the consumer has ended")
	}
	return d
}

// take waits for n deliveries, and adds any that follow at once, which a test does not expect.
func (r *consumer) take(n int) (all deliveries) {
	r.client.Helper()
	for range n {
		all = append(all, r.next())
	}
	r.client.must(roundTrip(r.channel))
	for {
		select {
		case d := <-r.inbox:
			if d.DeliveryTag == 0 {
				return all
			}
			all = append(all, d)
		case <-time.After(30 * time.Millisecond):
			return all
		}
	}
}

func roundTrip(ch *channel) error {
	return ch.ExchangeDeclarePassive("amq.direct", "direct", true, false, false, false, nil)
}

// attempt does something on a new connection, and returns "ok", or the code that it was refused with.
func (c *client) attempt(do func(ch *channel) error) string {
	c.Helper()
	other := c.another()
	defer func() { _ = other.conn.Close() }() // the broker may have closed it
	return c.outcome(other.channel(), do)
}

func (c *client) outcome(ch *channel, do func(ch *channel) error) string {
	c.Helper()
	closed := ch.NotifyClose(make(chan *amqp091.Error, 1))
	err := do(ch)
	if err == nil {
		err = roundTrip(ch)
	}
	if err == nil {
		return "ok"
	}
	if _, ok := errors.AsType[*amqp091.Error](err); !ok && !ch.IsClosed() {
		c.Fatal(err)
	}
	return strconv.Itoa(receive(c, closed).Code)
}

func (c *client) tryDeclare(queue string, args ...table) string {
	c.Helper()
	return c.attempt(func(ch *channel) error { return c.declare(ch, queue, args...) })
}

func (c *client) tryConsume(queue string, args table) string {
	c.Helper()
	return c.attempt(func(ch *channel) error {
		c.must(ch.Qos(1, 0, false))
		_, err := ch.Consume(c.name(queue), "", false, false, false, false, args)
		return err
	})
}

func (c *client) tryPublish(exchange, key string, m letter) string {
	c.Helper()
	exchange, key = c.route(exchange, key)
	return c.attempt(func(ch *channel) error { return ch.Publish(exchange, key, false, false, m) })
}

func (c *client) exists(queue string) bool {
	c.Helper()
	return c.attempt(func(ch *channel) error {
		return failure(ch.QueueDeclarePassive(c.name(queue), false, false, false, false, nil))
	}) != "404"
}

func (c *client) exchangeExists(name string) bool {
	c.Helper()
	return c.attempt(func(ch *channel) error {
		return ch.ExchangeDeclarePassive(c.name(name), "", false, false, false, false, nil)
	}) == "ok"
}

func failure[T any](_ T, err error) error { return err }
