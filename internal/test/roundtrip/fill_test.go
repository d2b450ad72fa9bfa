package roundtrip

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/redis/go-redis/v9"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/internal/test/mqtttest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
	"github.com/coney/coney/transport/amqp"
	"github.com/coney/coney/transport/mqtt"
	"github.com/coney/coney/transport/resp"
)

// oddName is the name of a queue: as long and as awkward as the protocols other than RESP allow.
var oddName = ` é"a b,c=1\` + strings.Repeat("q", 243)

// queues has a queue of every type. Their dead letters go to a queue and a stream.
var queues = map[string]queue.Options{
	"classic":   {DeadLetterExchange: new("dead")},
	"priority":  {DeadLetterExchange: new("dead"), MaxPriority: 9},
	"quorum":    {DeadLetterExchange: new("dead"), Type: queue.Quorum},
	"transient": {DeadLetterExchange: new("dead"), Transient: true},
	"short":     {DeadLetterExchange: new("dead"), MaxLength: new(int64(3)), DeadLetterKey: new("too.many")},
	"expiring":  {DeadLetterExchange: new("dead"), MessageTTL: new(time.Duration(0))},
	oddName:     {DeadLetterExchange: new("dead")},
	"dead":      {MaxPriority: 2},
}

// targets are the queues and streams that clients publish to.
var targets = []string{"classic", "priority", "quorum", "transient", "short", "expiring", oddName, "log"}

// Apart from the first of each, these are names that only a Redis client can choose.
var (
	redisStreams = []string{"log", "", "amq.key", "s\xff\x00\r\n", strings.Repeat("s", 300)}
	redisLists   = []string{"list", "l\xff\x00\r\n", strings.Repeat("l", 300)}
)

// filler stores random messages in a broker, over every protocol.
type filler struct {
	*testing.T
	random
	broker  *broker.Broker
	line    net.Conn
	replies *bufio.Reader
	amqp    *amqp091.Channel
	redis   *redis.Client
	mqtt    *mqtttest.Client
}

func newFiller(t *testing.T, r random, n node) *filler {
	t.Helper()
	f := &filler{T: t, random: r, broker: n.Broker}
	var err error
	f.line, err = net.Dial("tcp", n.address)
	must(t, err)
	f.replies = bufio.NewReader(f.line)

	address := brokertest.Serve(t, func(l net.Listener) error { return amqp.Serve(n.Broker, l, amqp.Options{}) })
	connection, err := amqp091.Dial("amqp://guest:guest@" + address)
	must(t, err)
	f.amqp, err = connection.Channel()
	must(t, err)
	must(t, f.amqp.Confirm(false))

	address = brokertest.Serve(t, func(l net.Listener) error { return resp.Serve(n.Broker, l, resp.Options{}) })
	f.redis = redis.NewClient(&redis.Options{Addr: address, ReadTimeout: time.Minute, MaxRetries: -1})
	address = brokertest.Serve(t, func(l net.Listener) error { return mqtt.Serve(n.Broker, l, mqtt.Options{}) })
	f.mqtt = mqtttest.Dial(t, address, mqttwire.Connect{ClientID: "filler"})
	t.Cleanup(func() { _ = errors.Join(f.line.Close(), connection.Close(), f.redis.Close()) }) // the broker may have closed them
	return f
}

func (f *filler) declare() {
	b, ctx := f.broker, f.Context()
	must(f, errors.Join(
		b.DeclareStream(ctx, "log", stream.Options{}),
		b.DeclareStream(ctx, "dead-log", stream.Options{}),
		b.DeclareStream(ctx, "recorder", stream.Options{Record: true}),
		b.DeclareExchange(ctx, "dead", broker.ExchangeOptions{Type: broker.Fanout}),
		b.DeclareExchange(ctx, "some", broker.ExchangeOptions{Type: broker.Fanout, Delayed: true}),
	))
	for name, options := range queues {
		must(f, b.DeclareQueue(ctx, name, options))
	}
	must(f, b.Bind(ctx, broker.Binding{Exchange: "amq.topic", Destination: "classic", Key: "#"}))
	for exchange, names := range map[string][]string{"dead": {"dead", "dead-log"}, "some": {"quorum", "priority", "log"}} {
		for _, name := range names {
			must(f, b.Bind(ctx, broker.Binding{Exchange: exchange, Destination: name}))
		}
	}
}

// fill takes so many random steps, and waits until the broker has nothing left to do by itself.
func (f *filler) fill(steps int) {
	f.declare()
	// Keys of the greatest length get only one message each, since every line of an export repeats the key.
	must(f, f.redis.XAdd(f.Context(), &redis.XAddArgs{Stream: strings.Repeat("\xfe", 64<<10), Values: []string{"", ""}}).Err())
	must(f, f.redis.RPush(f.Context(), strings.Repeat("\xfd", 64<<10), f.body()).Err())
	f.publishLongestTopic()
	for range steps {
		pick(f.random, f.publishInGo, f.publishInGo, f.publishInGo, f.publishLine, f.publishAMQP, f.publishMQTT, f.publishSections, f.addEntry, f.pushItem, f.settle)()
	}
	await(f.T, "the short delays have passed", func() bool {
		isDueSoon := func(d broker.Delayed) bool { return time.Until(d.Due) < time.Minute }
		expiring, err := f.broker.Queue(f.Context(), "expiring")
		must(f, err)
		for _, target := range delayTargets() {
			if slices.ContainsFunc(delayed(f.T, f.broker, target), isDueSoon) {
				return false
			}
		}
		return expiring.Ready == 0
	})
}

func (f *filler) publishInGo() {
	m := f.message()
	m.Delay = pick(f.random, 0, 0, 0, 0, time.Millisecond, time.Hour)
	if m.Delay == time.Hour && f.oneIn(2) {
		m.Delay, m.At = 0, time.Now().Add(time.Hour)
	}
	if len(m.Headers) == 0 && f.oneIn(2) { // other headers may leave no room
		m.Headers = message.Table{{Name: message.UniqueHeader, Value: message.String(pick(f.random, "a", "b", "\xff"))}}
	}
	var err error
	if f.oneIn(4) {
		_, err = f.broker.PublishToExchange(f.Context(), pick(f.random, "some", "amq.topic"), f.short(), m)
	} else {
		_, err = f.broker.Publish(f.Context(), pick(f.random, targets...), m)
	}
	must(f, err)
}

func (f *filler) publishLine() {
	quoted := func(text string) []byte { return jsonx.AppendString(nil, text) }
	address := string(quoted(pick(f.random, targets...)))
	if f.oneIn(4) {
		address = string(quoted(f.short())) + " exchange=some"
	}
	body := f.body()
	_, err := fmt.Fprintf(f.line, "PUBLISH %s header.text=%s header.n=%d type=%s priority=%d transient=%t {%d}\n%s\n",
		address, quoted(f.text(2000)), f.integer(), quoted(f.short()), f.IntN(10), f.oneIn(4), len(body), body)
	must(f, err)
	if reply, err := f.replies.ReadString('\n'); !strings.HasPrefix(reply, "OK") {
		f.Fatalf("PUBLISH gave %q, %v", reply, err)
	}
}

func (f *filler) publishAMQP() {
	exchange, key := "", pick(f.random, targets...)
	if f.oneIn(4) {
		exchange, key = "some", f.short()
	}
	m := amqp091.Publishing{
		Body: f.body(), DeliveryMode: uint8(f.IntN(3)), Priority: uint8(f.IntN(10)), Expiration: pick(f.random, "", "", "0", "3600000"),
		ContentType: f.short(), CorrelationId: f.short(), UserId: pick(f.random, "", "guest"),
	}
	if f.oneIn(2) {
		m.Headers = amqp091.Table{"h" + f.text(200): pick[any](f.random, nil, true, int8(-1), uint8(255), int16(7), int32(7), f.integer(),
			f.float(), float32(f.float()), f.text(2000), []byte(f.text(2000)), time.Unix(7, 0), amqp091.Decimal{Scale: 2, Value: -150},
			[]any{f.short(), []any{}}, amqp091.Table{f.short(): amqp091.Table{}})}
	}
	if m.Expiration == "0" { // it must be at the head of a queue, or when it expires would depend on the test's steps
		exchange, key = "", "expiring"
	}
	confirmation, err := f.amqp.PublishWithDeferredConfirm(exchange, key, false, false, m)
	if err != nil || !confirmation.Wait() {
		f.Fatalf("an AMQP publish was not confirmed: %v", err)
	}
}

func (f *filler) addEntry() {
	key, fields := pick(f.random, redisStreams...), []string{"body", string(f.body())}
	if !f.oneIn(4) {
		fields = nil
		for range 1 + f.IntN(3) {
			fields = append(fields, f.text(2000), string(f.body()))
		}
	}
	id, err := f.redis.XAdd(f.Context(), &redis.XAddArgs{Stream: key, Values: fields}).Result()
	must(f, err)
	if f.oneIn(8) {
		must(f, f.redis.XDel(f.Context(), key, id).Err())
	}
}

func (f *filler) pushItem() {
	key, body := pick(f.random, redisLists...), f.body()
	must(f, f.redis.Do(f.Context(), pick(f.random, "LPUSH", "RPUSH"), key, body).Err())
	switch f.IntN(6) {
	case 0:
		must(f, f.redis.LInsertAfter(f.Context(), key, body, f.body()).Err())
	case 1:
		must(f, f.redis.LSet(f.Context(), key, 0, f.body()).Err())
	case 2:
		must(f, f.redis.LMove(f.Context(), key, pick(f.random, redisLists...), "LEFT", "RIGHT").Err())
	}
}

// settle takes a message, and acknowledges it, returns it or makes it a dead letter.
func (f *filler) settle() {
	d, found, err := f.broker.Get(f.Context(), pick(f.random, "classic", "priority", "quorum", "transient"))
	must(f, err)
	if found {
		fail := func() error { return d.Settle(broker.Permanent(errors.New(f.text(2000)))) }
		must(f, pick(f.random, d.Ack, d.Nack, d.Reject, fail)())
	}
}

func delayTargets() []broker.DelayedTarget {
	all := []broker.DelayedTarget{{Name: "some", OfExchange: true}}
	for _, name := range targets {
		all = append(all, broker.DelayedTarget{Name: name})
	}
	return all
}

func delayed(t *testing.T, b *broker.Broker, target broker.DelayedTarget) (all []broker.Delayed) {
	t.Helper()
	for d, err := range b.Delayed(t.Context(), target) {
		if errors.Is(err, message.ErrNotFound) {
			break
		}
		must(t, err)
		all = append(all, d)
	}
	return all
}
