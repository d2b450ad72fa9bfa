package remote

import (
	"context"
	"errors"
	"io"
	"net"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/internal/proto/mqttmsg"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

var device = Options{Timeout: DefaultTimeout, ClientID: "device"}

// onMQTTBrokers runs a test on coney's MQTT port and on Mosquitto. Its subscribe uses each version in turn.
func onMQTTBrokers(t *testing.T, test func(t *testing.T, publisher Link, subscribe func(PullOptions) Source)) {
	t.Helper()
	for _, name := range []string{"coney", "mosquitto"} {
		for _, version := range []mqttwire.Version{mqttwire.V5, mqttwire.V311} {
			t.Run(name+" "+version.String(), func(t *testing.T) {
				var u *url.URL
				if name == "coney" {
					u = parse(t, "mqtt://"+brokertest.Serve(t, server(brokertest.Open(t), "mqtt")))
				} else {
					u = parse(t, "mqtt://"+brokertest.Mosquitto(t))
				}
				test(t, open(t, u, usual), func(p PullOptions) Source {
					p.MaxMessageBytes = 1000
					source, err := establish(t.Context(), u, device, func(conn *watchedConn) (Source, error) { return pullMQTT(conn, u, version, p) })
					must(t, err)
					t.Cleanup(func() { _ = source.Close() })
					return source
				})
			})
		}
	}
}

// awaitPosition confirms the first item, which must be the position of a new subscription.
func awaitPosition(t *testing.T, source Source) Incoming {
	t.Helper()
	items, err := source.Receive()
	must(t, err)
	if items[0].Message != nil || items[0].Position == "" {
		t.Fatalf("got %+v", items[0])
	}
	must(t, source.Confirm(1))
	return items[0]
}

func TestAnMQTTSessionKeepsWhatIsNotConfirmed(t *testing.T) {
	onMQTTBrokers(t, func(t *testing.T, publisher Link, subscribe func(PullOptions) Source) {
		t.Helper()
		send(t, publisher, itemsOf(mqttwire.Publish{Topic: "a/state", Payload: []byte("0"), QoS: 1, Retain: true})...)
		options := PullOptions{From: "a/#"}
		source := subscribe(options)
		send(t, publisher, numbered("a.b", 1, 50)...)
		options.Position = expectNumbers(t, source, 0, 30)
		must(t, source.Close())
		send(t, publisher, numbered("a.b", 50, 400)...)
		source = subscribe(options)
		expectNumbers(t, source, 30, 400)
		send(t, publisher, numbered("a.b", 400, 401)...) // a repeat of the retained message would come before this
		expectNumbers(t, source, 400, 401)
		must(t, source.Close())

		options.From = "c/+"
		source = subscribe(options)
		if item := awaitPosition(t, source); item.Missed != nil {
			t.Error(item.Missed)
		}
		send(t, publisher, append(numbered("a.b", 0, 1), numbered("c.d", 1, 2)...)...)
		expectNumbers(t, source, 1, 2)
	})
}

func TestALostMQTTSessionIsReported(t *testing.T) {
	onMQTTBrokers(t, func(t *testing.T, _ Link, subscribe func(PullOptions) Source) {
		t.Helper()
		expectError(t, awaitPosition(t, subscribe(PullOptions{From: "a", Position: mqttPosition + "a"})).Missed, "no longer had the session")
	})
}

func TestAnMQTTMessageThatIsTooLargeStaysInTheSession(t *testing.T) {
	onMQTTBrokers(t, func(t *testing.T, publisher Link, subscribe func(PullOptions) Source) {
		t.Helper()
		must(t, subscribe(PullOptions{From: "photos"}).Close())
		send(t, publisher, append(numbered("photos", 0, 5), photo(500_000))...)
		for _, want := range []int{5, 0} {
			source := subscribe(PullOptions{From: "photos"})
			if n, err := drainToError(source); n != want || !errors.Is(err, message.ErrTooLarge) {
				t.Fatalf("got %d messages and %v, want %d", n, err, want)
			}
			must(t, source.Close())
		}
	})
}

func TestARulePushesToABrokerWithFewFeatures(t *testing.T) {
	address := brokertest.Mosquitto(t, "max_qos 1", "retain_available false")
	subscriber, link := subscribe(t, address), open(t, parse(t, "mqtt://"+address), device)
	m := mqttmsg.ToMessage(&mqttwire.Publish{Topic: "t", QoS: 2, Retain: true})
	m.TTL = time.Hour
	send(t, link, Item{Message: m, Age: 50 * time.Minute})
	got := subscriber.nextPublish(t, mqttwire.V5)
	if got.Retain || got.Properties.MessageExpiry > 600 || got.Properties.MessageExpiry < 500 {
		t.Errorf("got %+v with %+v", got, got.Properties)
	}
}

// pullFromScript subscribes to "t" at a broker that accepts the login, reads the SUBSCRIBE and then runs script.
func pullFromScript(t *testing.T, script func(peer)) (Source, error) {
	t.Helper()
	o := device
	near, far := net.Pipe()
	o.dial = func(context.Context, string, string) (net.Conn, error) { return near, nil }
	go func() {
		p := newPeer(far)
		p.next()
		p.send(new(mqttwire.Connack).Append(nil, mqttwire.V5))
		p.next()
		go func() { _, _ = io.Copy(io.Discard, far) }() // until the source closes
		script(p)
	}()
	return Pull(t.Context(), parse(t, "mqtt://localhost"), o, PullOptions{From: "t"})
}

func suback(reason mqttwire.Reason) []byte {
	return (&mqttwire.Results{Type: mqttwire.TypeSuback, PacketID: subscribeID, Reasons: []mqttwire.Reason{reason}}).Append(nil, mqttwire.V5)
}

func TestAnMQTTPullExplainsWhatABrokerAnswers(t *testing.T) {
	publish := func(p mqttwire.Publish) []byte { return p.Append(suback(mqttwire.GrantedQoS1), mqttwire.V5) }
	for cause, answer := range map[string][]byte{
		`refused the subscription to "t": not authorized`: suback(mqttwire.NotAuthorized),
		"SUBACK was not expected":                         append(suback(mqttwire.GrantedQoS1), suback(mqttwire.GrantedQoS1)...),
		"is not an MQTT topic":                            publish(mqttwire.Publish{Topic: "t/#"}),
		"with QoS 2":                                      publish(mqttwire.Publish{Topic: "t", QoS: 2, PacketID: 1}),
		"has 268435455 bytes":                             {0x30, 0xff, 0xff, 0xff, 0x7f},
		"another client uses the same client id":          {0xe0, 1, byte(mqttwire.SessionTakenOver)},
	} {
		synctest.Test(t, func(t *testing.T) {
			source, err := pullFromScript(t, func(p peer) { p.send(answer) })
			if err == nil {
				_, err = drainToError(source)
				must(t, source.Close())
			}
			expectError(t, err, cause)
		})
	}
}

func TestAFloodOfQoS0IsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, err := pullFromScript(t, func(p peer) {
			for range 3 * inboxMessages {
				p.send((&mqttwire.Publish{Topic: "t"}).Append(nil, mqttwire.V5))
			}
		})
		must(t, err)
		time.Sleep(time.Hour) // a slow caller does not make the link time out
		if items, err := source.Receive(); err != nil || len(items) != inboxMessages {
			t.Errorf("got %d items and %v", len(items), err)
		}
		must(t, source.Close())
	})
}

func TestWhatMQTTCannotPullIsRefusedBeforeConnecting(t *testing.T) {
	o := device
	o.dial = func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("it connected") }
	u := parse(t, "mqtt://localhost")
	for cause, p := range map[string]PullOptions{"whole last level": {From: "a/#/b"}, "cannot start at next": {From: "a", Start: stream.Next()}} {
		_, err := Pull(t.Context(), u, o, p)
		expectError(t, err, cause)
	}
	o.ClientID = ""
	_, err := Pull(t.Context(), u, o, PullOptions{From: "a"})
	expectError(t, err, "needs a client id")
}
