package mqtt_test

import (
	"bufio"
	"fmt"
	"net"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	paho5 "github.com/eclipse/paho.golang/paho"
	paho3 "github.com/eclipse/paho.mqtt.golang"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/redis/go-redis/v9"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
	"github.com/coney/coney/transport/amqp"
	"github.com/coney/coney/transport/line"
	"github.com/coney/coney/transport/resp"
)

// pahoTimeout keeps a failing test from hanging.
const pahoTimeout = 30 * time.Second

// pahoClient is a connected client of either Paho library.
type pahoClient struct {
	t      *testing.T
	socket net.Conn
	inbox  chan *paho5.Publish
	// resumed is the CONNACK's Session Present.
	resumed bool
	// One of these is nil.
	v3 paho3.Client
	v5 *paho5.Client
}

type pahoOptions struct {
	id         string
	persistent bool
	// will is the topic of a retained will with the payload "gone", or empty.
	will string
}

type pahoDialer func(t *testing.T, address string, o pahoOptions) *pahoClient

func newPahoClient(t *testing.T, address string) *pahoClient {
	t.Helper()
	socket, err := net.Dial("tcp", address)
	brokertest.Must(t, err)
	return &pahoClient{t: t, socket: socket, inbox: make(chan *paho5.Publish, 100)}
}

func dialPaho3(t *testing.T, address string, o pahoOptions) *pahoClient {
	t.Helper()
	c := newPahoClient(t, address)
	options := paho3.NewClientOptions().AddBroker("tcp://" + address).SetProtocolVersion(4).SetAutoReconnect(false)
	options.SetClientID(o.id).SetCleanSession(!o.persistent)
	options.SetCustomOpenConnectionFn(func(*url.URL, paho3.ClientOptions) (net.Conn, error) { return c.socket, nil })
	options.SetDefaultPublishHandler(func(_ paho3.Client, m paho3.Message) {
		c.inbox <- &paho5.Publish{Topic: m.Topic(), Payload: m.Payload(), QoS: m.Qos(), Retain: m.Retained()}
	})
	if o.will != "" {
		options.SetWill(o.will, "gone", 1, true)
	}
	c.v3 = paho3.NewClient(options)
	token := c.v3.Connect()
	c.await(token)
	c.resumed = token.(*paho3.ConnectToken).SessionPresent()
	t.Cleanup(c.disconnect)
	return c
}

func dialPaho5(t *testing.T, address string, o pahoOptions) *pahoClient {
	t.Helper()
	c := newPahoClient(t, address)
	c.v5 = paho5.NewClient(paho5.ClientConfig{Conn: c.socket, PacketTimeout: pahoTimeout})
	c.v5.AddOnPublishReceived(func(r paho5.PublishReceived) (bool, error) {
		c.inbox <- r.Packet
		return true, nil
	})
	connect := &paho5.Connect{ClientID: o.id, CleanStart: !o.persistent}
	if o.persistent {
		connect.Properties = &paho5.ConnectProperties{SessionExpiryInterval: new(uint32(3600))}
	}
	if o.will != "" {
		connect.WillMessage = &paho5.WillMessage{Topic: o.will, Payload: []byte("gone"), QoS: 1, Retain: true}
	}
	connack, err := c.v5.Connect(t.Context(), connect)
	brokertest.Must(t, err)
	c.resumed = connack.SessionPresent
	t.Cleanup(c.disconnect)
	return c
}

func (c *pahoClient) await(token paho3.Token) {
	c.t.Helper()
	if !token.WaitTimeout(pahoTimeout) {
		c.t.Fatal("the broker did not answer")
	}
	brokertest.Must(c.t, token.Error())
}

func (c *pahoClient) disconnect() {
	if c.v3 != nil {
		c.v3.Disconnect(uint(pahoTimeout.Milliseconds()))
	} else {
		_ = c.v5.Disconnect(&paho5.Disconnect{}) // the test may have closed the connection
	}
}

func (c *pahoClient) subscribe(filter string, qos byte) {
	c.t.Helper()
	if c.v3 != nil {
		c.await(c.v3.Subscribe(filter, qos, nil))
		return
	}
	_, err := c.v5.Subscribe(c.t.Context(), &paho5.Subscribe{Subscriptions: []paho5.SubscribeOptions{{Topic: filter, QoS: qos}}})
	brokertest.Must(c.t, err)
}

func (c *pahoClient) publish(p paho5.Publish) {
	c.t.Helper()
	if c.v3 != nil {
		c.await(c.v3.Publish(p.Topic, p.QoS, p.Retain, p.Payload))
		return
	}
	_, err := c.v5.Publish(c.t.Context(), &p)
	brokertest.Must(c.t, err)
}

func (c *pahoClient) next() *paho5.Publish {
	c.t.Helper()
	return receiveFrom(c.t, c.inbox)
}

func receiveFrom[T any](t *testing.T, from <-chan T) (next T) {
	t.Helper()
	select {
	case next = <-from:
	case <-time.After(pahoTimeout):
		t.Fatal("no message has arrived")
	}
	return next
}

// expect compares the next message with want, apart from its properties.
func (c *pahoClient) expect(want paho5.Publish) *paho5.Publish {
	c.t.Helper()
	got := c.next()
	if got.Topic != want.Topic || string(got.Payload) != string(want.Payload) || got.QoS != want.QoS || got.Retain != want.Retain {
		c.t.Fatalf("got %v, want %v", got, &want)
	}
	return got
}

func pahoMessage(topic, payload string, qos byte) paho5.Publish {
	return paho5.Publish{Topic: topic, Payload: []byte(payload), QoS: qos}
}

func asRetained(p paho5.Publish) paho5.Publish {
	p.Retain = true
	return p
}

// bothPahos has the two clients, by their version of MQTT.
var bothPahos = map[string]pahoDialer{"3.1.1": dialPaho3, "5": dialPaho5}

func TestPahoGetsTheLesserOfTheTwoQoS(t *testing.T) {
	for version, dial := range bothPahos {
		t.Run(version, func(t *testing.T) {
			address := serveMQTT(t, brokertest.Open(t))
			publisher, subscriber := dial(t, address, pahoOptions{id: "p"}), dial(t, address, pahoOptions{id: "s"})
			for granted := range byte(3) {
				subscriber.subscribe("a/+", granted)
				for qos := range byte(3) {
					payload := fmt.Sprint(granted, qos)
					publisher.publish(pahoMessage("a/b", payload, qos))
					subscriber.expect(pahoMessage("a/b", payload, min(qos, granted)))
				}
			}
		})
	}
}

func TestPahoResumesItsSessionAfterARestart(t *testing.T) {
	long := strings.Repeat("lev.el/", 600)
	for version, dial := range bothPahos {
		t.Run(version, func(t *testing.T) {
			path := brokertest.Path(t)
			b := brokertest.OpenAt(t, path, broker.Options{})
			address := serveMQTT(t, b)
			device := dial(t, address, pahoOptions{id: "device", persistent: true})
			device.subscribe(long+"#", 2)
			device.disconnect()
			publisher := dial(t, address, pahoOptions{id: "p"})
			publisher.publish(pahoMessage(long+"a", "1", 1))
			publisher.publish(asRetained(pahoMessage(long+"b", "2", 2)))
			publisher.disconnect()
			brokertest.Must(t, b.Close())

			address = serveMQTT(t, brokertest.OpenAt(t, path, broker.Options{}))
			again := dial(t, address, pahoOptions{id: "device", persistent: true})
			if device.resumed || !again.resumed {
				t.Errorf("Session Present was %t at first, and %t after the restart", device.resumed, again.resumed)
			}
			again.expect(pahoMessage(long+"a", "1", 1))
			again.expect(pahoMessage(long+"b", "2", 2))
			newcomer := dial(t, address, pahoOptions{id: "newcomer"})
			newcomer.publish(pahoMessage(long+"c", "3", 1))
			again.expect(pahoMessage(long+"c", "3", 1))
			newcomer.subscribe(long+"+", 1)
			newcomer.expect(asRetained(pahoMessage(long+"b", "2", 1)))
		})
	}
}

func TestPahoGetsTheLastRetainedMessageUntilItIsDeleted(t *testing.T) {
	for version, dial := range bothPahos {
		t.Run(version, func(t *testing.T) {
			c := dial(t, serveMQTT(t, brokertest.Open(t)), pahoOptions{id: "c"})
			c.publish(asRetained(pahoMessage("lamp/1", "off", 1)))
			c.publish(asRetained(pahoMessage("lamp/1", "on", 1)))
			c.subscribe("lamp/#", 1)
			c.expect(asRetained(pahoMessage("lamp/1", "on", 1)))
			c.publish(asRetained(pahoMessage("lamp/1", "", 1)))
			c.expect(pahoMessage("lamp/1", "", 1))
			c.subscribe("lamp/#", 1)
			c.publish(pahoMessage("lamp/2", "end", 1))
			c.expect(pahoMessage("lamp/2", "end", 1))
		})
	}
}

func TestPahosWillIsPublishedUnlessItDisconnects(t *testing.T) {
	for version, dial := range bothPahos {
		t.Run(version, func(t *testing.T) {
			address := serveMQTT(t, brokertest.Open(t))
			watcher := dial(t, address, pahoOptions{id: "watcher"})
			watcher.subscribe("state/+", 1)
			dial(t, address, pahoOptions{id: "tidy", will: "state/tidy"}).disconnect()
			brokertest.Must(t, dial(t, address, pahoOptions{id: "lost", will: "state/lost"}).socket.Close())
			watcher.expect(pahoMessage("state/lost", "gone", 1))
			watcher.subscribe("state/+", 1)
			watcher.expect(asRetained(pahoMessage("state/lost", "gone", 1)))
			watcher.publish(pahoMessage("state/end", "", 1))
			watcher.expect(pahoMessage("state/end", "", 1))
		})
	}
}

func TestBothPahosShareASubscription(t *testing.T) {
	address := serveMQTT(t, brokertest.Open(t))
	members := []*pahoClient{dialPaho3(t, address, pahoOptions{id: "old"}), dialPaho5(t, address, pahoOptions{id: "new"})}
	publisher := dialPaho5(t, address, pahoOptions{id: "p"})
	for _, c := range members {
		c.subscribe("$share/workers/jobs/#", 2)
	}
	for qos := range byte(3) {
		want := []string{fmt.Sprint("a", qos), fmt.Sprint("b", qos)}
		for _, payload := range want {
			publisher.publish(pahoMessage("jobs/x", payload, qos))
		}
		got := []string{string(members[0].next().Payload), string(members[1].next().Payload)}
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Errorf("with QoS %d the members got %q", qos, got)
		}
	}
}

func TestPahoGetsThePropertiesThatWerePublished(t *testing.T) {
	address := serveMQTT(t, brokertest.Open(t))
	c, old := dialPaho5(t, address, pahoOptions{id: "c"}), dialPaho3(t, address, pahoOptions{id: "old"})
	old.subscribe("ask", 1)
	_, err := c.v5.Subscribe(t.Context(), &paho5.Subscribe{
		Subscriptions: []paho5.SubscribeOptions{{Topic: "ask", QoS: 1}}, Properties: &paho5.SubscribeProperties{SubscriptionIdentifier: new(7)},
	})
	brokertest.Must(t, err)
	want := paho5.PublishProperties{
		ContentType: "application/json", ResponseTopic: "answers/v1.0", CorrelationData: []byte{0, 255}, PayloadFormat: new(byte(1)),
		MessageExpiry: new(uint32(3600)), User: paho5.UserProperties{{Key: "k", Value: "1"}, {Key: "CC", Value: ""}, {Key: "k", Value: "2"}},
	}
	request := pahoMessage("ask", "{}", 1)
	request.Properties = new(want)
	c.publish(request)
	old.expect(request)
	got := *c.expect(request).Properties
	if got.MessageExpiry == nil || *got.MessageExpiry > 3600 || *got.MessageExpiry < 3500 {
		t.Errorf("the Message Expiry Interval is %v", got.MessageExpiry)
	}
	want.MessageExpiry, want.SubscriptionIdentifier = got.MessageExpiry, new(7)
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

// otherProtocols is a client of each protocol besides MQTT.
type otherProtocols struct {
	t       *testing.T
	amqp    *amqp091.Channel
	redis   *redis.Client
	line    net.Conn
	replies *bufio.Scanner
}

func dialOtherProtocols(t *testing.T, b *broker.Broker) *otherProtocols {
	t.Helper()
	o := &otherProtocols{t: t}
	connection, err := amqp091.Dial("amqp://" + brokertest.Serve(t, func(l net.Listener) error { return amqp.Serve(b, l, amqp.Options{}) }))
	brokertest.Must(t, err)
	o.amqp, err = connection.Channel()
	brokertest.Must(t, err)
	o.redis = redis.NewClient(&redis.Options{Addr: brokertest.Serve(t, func(l net.Listener) error { return resp.Serve(b, l, resp.Options{}) })})
	o.line, err = net.Dial("tcp", brokertest.Serve(t, func(l net.Listener) error { return line.Serve(b, l) }))
	brokertest.Must(t, err)
	brokertest.Must(t, o.line.SetDeadline(time.Now().Add(pahoTimeout)))
	o.replies = bufio.NewScanner(o.line)
	t.Cleanup(func() { _, _, _ = connection.Close(), o.redis.Close(), o.line.Close() })
	return o
}

func (o *otherProtocols) command(text string) {
	o.t.Helper()
	_, err := fmt.Fprintln(o.line, text)
	brokertest.Must(o.t, err)
	if !o.replies.Scan() || !strings.HasPrefix(o.replies.Text(), "OK") {
		o.t.Fatalf("%s: %s %v", text, o.replies.Text(), o.replies.Err())
	}
}

func TestAnMQTTPublishReachesEveryOtherProtocol(t *testing.T) {
	const topic, key = "spBv1.0/pump/temp", "spBv1/0.pump.temp"
	ctx, b := t.Context(), brokertest.Open(t)
	others := dialOtherProtocols(t, b)
	_, err := others.amqp.QueueDeclare("jobs", true, false, false, false, nil)
	brokertest.Must(t, err)
	brokertest.Must(t, others.amqp.QueueBind("jobs", "*.*.temp", "amq.topic", false, nil))
	jobs, err := others.amqp.Consume("jobs", "", true, false, false, false, nil)
	brokertest.Must(t, err)
	brokertest.Must(t, b.DeclareStream(ctx, "bound", stream.Options{}))
	brokertest.Must(t, b.Bind(ctx, broker.Binding{Exchange: "amq.topic", Destination: "bound", Key: "#.temp"}))
	brokertest.Must(t, b.DeclareStream(ctx, "recorder", stream.Options{Record: true}))
	channel := others.redis.Subscribe(ctx, key)
	defer func() { _ = channel.Close() }()
	_, err = channel.ReceiveTimeout(ctx, pahoTimeout)
	brokertest.Must(t, err)
	others.command("SUBSCRIBE amq.topic key=*.pump.*")

	sensor := dialPaho5(t, serveMQTT(t, b), pahoOptions{id: "sensor"})
	for qos := range byte(3) {
		body := fmt.Sprint("2", qos)
		reading := pahoMessage(topic, body, qos)
		reading.Properties = &paho5.PublishProperties{ContentType: "text/plain", User: paho5.UserProperties{{Key: "unit", Value: "C"}}}
		sensor.publish(reading)

		if d := receiveFrom(t, jobs); d.RoutingKey != key || string(d.Body) != body || d.Headers["unit"] != "C" || d.ContentType != "text/plain" {
			t.Errorf("the queue got %+v", d)
		}
		if m := receiveFrom(t, channel.Channel()); m.Channel != key || m.Payload != body {
			t.Errorf("the Redis subscriber got %v", m)
		}
		others.replies.Scan()
		if text := others.replies.Text(); !strings.Contains(text, " key="+key+" ") || !strings.Contains(text, "unit") || !strings.HasSuffix(text, " :"+body) {
			t.Errorf("the line subscriber got %q", text)
		}
	}
	for _, name := range []string{"bound", "recorder"} {
		var got []string
		for entry, err := range b.Browse(ctx, name, stream.First()) {
			brokertest.Must(t, err)
			unit, _ := entry.Headers.Get("unit")
			got = append(got, fmt.Sprintf("%s %s%v", entry.Key, entry.Body, unit))
		}
		if want := []string{key + " 20C", key + " 21C", key + " 22C"}; !slices.Equal(got, want) {
			t.Errorf("the stream %s has %q", name, got)
		}
	}
}

func TestEveryOtherProtocolsPublishReachesMQTT(t *testing.T) {
	const topic, key = "spBv1.0/pump/set", "spBv1/0.pump.set"
	ctx, b := t.Context(), brokertest.Open(t)
	others, address := dialOtherProtocols(t, b), serveMQTT(t, b)
	device, old := dialPaho5(t, address, pahoOptions{id: "device"}), dialPaho3(t, address, pahoOptions{id: "old"})
	device.subscribe("spBv1.0/+/set", 1)
	old.subscribe("spBv1.0/#", 0)
	expect := func(body, speed string) *paho5.Publish {
		t.Helper()
		old.expect(pahoMessage(topic, body, 0))
		got := device.expect(pahoMessage(topic, body, 1))
		if got.Properties.User.Get("speed") != speed {
			t.Errorf("the message from %s has the user properties %v", body, got.Properties.User)
		}
		return got
	}

	request := amqp091.Publishing{Body: []byte("amqp"), DeliveryMode: amqp091.Persistent, Headers: amqp091.Table{"speed": 3}, ReplyTo: "back.1", CorrelationId: "c1"}
	brokertest.Must(t, others.amqp.PublishWithContext(ctx, "amq.topic", key, false, false, request))
	if got := expect("amqp", "3").Properties; got.ResponseTopic != "back/1" || string(got.CorrelationData) != "c1" {
		t.Errorf("the message from AMQP has the properties %+v", got)
	}
	brokertest.Must(t, others.redis.Publish(ctx, key, "redis").Err())
	expect("redis", "")
	others.command("PUBLISH " + key + " exchange=amq.topic header.speed=4 :line")
	expect("line", "4")
	_, err := b.PublishToExchange(ctx, "amq.topic", key, message.Message{Body: []byte("go"), Headers: message.Table{{Name: "speed", Value: message.Int(5)}}})
	brokertest.Must(t, err)
	expect("go", "5")
}
