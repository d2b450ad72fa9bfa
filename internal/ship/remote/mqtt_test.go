package remote

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/internal/proto/mqttmsg"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/test/brokertest"
)

// peer is a test's end of an MQTT connection: a subscriber of Mosquitto, or a broker that does what Mosquitto cannot.
type peer struct {
	net.Conn
	reader *bufio.Reader
}

func newPeer(conn net.Conn) peer { return peer{conn, bufio.NewReader(conn)} }

// next returns a header of type 0 once the connection has ended.
func (p peer) next() (mqttwire.Header, []byte) {
	h, err := mqttwire.ReadHeader(p.reader)
	body := make([]byte, h.Length)
	if err == nil {
		_, err = io.ReadFull(p.reader, body)
	}
	if err != nil {
		return mqttwire.Header{}, nil
	}
	return h, body
}

// send ignores an error, since the other end then misses the packet.
func (p peer) send(packet []byte) { _, _ = p.Write(packet) }

func (p peer) nextPublish(t *testing.T, v mqttwire.Version) (publish mqttwire.Publish) {
	t.Helper()
	if h, body := p.next(); h.Type != mqttwire.TypePublish || publish.Decode(v, h, body) != nil {
		t.Errorf("got a %s, want a valid PUBLISH", h.Type)
	}
	return publish
}

// subscribe receives every message with QoS 0, so it has nothing to acknowledge.
func subscribe(t *testing.T, address string) peer {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	brokertest.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	brokertest.Must(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	p := newPeer(conn)
	p.send((&mqttwire.Connect{CleanStart: true}).Append(nil, mqttwire.V5))
	p.next()
	p.send((&mqttwire.Subscribe{PacketID: 1, Filters: []mqttwire.Filter{{Filter: "#", RetainAsPublished: true}}}).Append(nil, mqttwire.V5))
	p.next()
	return p
}

func dialMQTT(t *testing.T, address string) Link {
	t.Helper()
	u, err := Parse("mqtt://" + address)
	brokertest.Must(t, err)
	link, err := Dial(t.Context(), u, DefaultTimeout)
	brokertest.Must(t, err)
	t.Cleanup(func() { _ = link.Close() })
	return link
}

func itemsOf(packets ...mqttwire.Publish) (items []Item) {
	for i := range packets {
		items = append(items, Item{Message: mqttmsg.ToMessage(&packets[i])})
	}
	return items
}

func expectSend(t *testing.T, link Link, packets []mqttwire.Publish, want int, cause string) {
	t.Helper()
	n, err := link.Send(itemsOf(packets...))
	if n != want || (err == nil) != (cause == "") || err != nil && !strings.Contains(err.Error(), cause) {
		t.Errorf("got %d confirmed and %v, want %d and %q", n, err, want, cause)
	}
}

func TestMosquittoGetsEveryMessageInOrderWithinItsLimits(t *testing.T) {
	properties := &mqttwire.Properties{ContentType: "text/plain", User: []mqttwire.UserProperty{{Name: "unit", Value: "°C"}}}
	properties.Set(mqttwire.PropContentType)
	packets := make([]mqttwire.Publish, 300)
	for i := range packets {
		packets[i] = mqttwire.Publish{Topic: "spBv1.0/a", Payload: []byte(strconv.Itoa(i)), QoS: byte(i / 7 % 3), Retain: i%2 == 0}
	}
	packets[5].Properties = properties
	for _, setting := range []string{"max_inflight_messages 0", "max_inflight_messages 2", "max_qos 1", "max_qos 0"} {
		t.Run(setting, func(t *testing.T) {
			address := brokertest.Mosquitto(t, setting)
			subscriber, link := subscribe(t, address), dialMQTT(t, address)
			expectSend(t, link, packets[:100], 100, "")
			brokertest.Must(t, link.Ping())
			expectSend(t, link, packets[100:], 200, "")
			for _, want := range packets {
				want.QoS = 0
				if got := subscriber.nextPublish(t, mqttwire.V5); !reflect.DeepEqual(got, want) {
					t.Fatalf("got %+v, want %+v", got, want)
				}
			}
		})
	}
}

func TestAMessageThatMosquittoCannotTakeIsNamed(t *testing.T) {
	acl := filepath.Join(t.TempDir(), "acl")
	brokertest.Must(t, os.WriteFile(acl, []byte("topic ok/#\n"), 0o600))
	address := brokertest.Mosquitto(t, "acl_file "+acl, "max_packet_size 100", "retain_available false")
	for cause, bad := range map[string]mqttwire.Publish{
		`topic "secret/1": not authorized`:                    {Topic: "secret/1", QoS: 1},
		`topic "secret/2": not authorized`:                    {Topic: "secret/2", QoS: 2},
		"no routing key":                                      {},
		`"ok/+" is not an MQTT topic`:                         {Topic: "ok/+"},
		`"ok/\xff" is not an MQTT topic`:                      {Topic: "ok/\xff"},
		"packet has 101 bytes, and the broker's limit is 100": {Topic: "ok", Payload: make([]byte, 92)},
		"keeps no retained messages":                          {Topic: "ok", Retain: true},
	} {
		good := mqttwire.Publish{Topic: "ok", QoS: 2, Payload: make([]byte, 91)}
		expectSend(t, dialMQTT(t, address), []mqttwire.Publish{good, good, bad, good}, 2, cause)
	}
}

func TestMQTTFallsBackToVersion311(t *testing.T) {
	for name, refusal := range map[string][]byte{"refuses": {0x20, 2, 0, 1}, "hangs up": nil} {
		t.Run(name, func(t *testing.T) {
			address := brokertest.Serve(t, func(listener net.Listener) error {
				for _, want := range []mqttwire.Version{mqttwire.V5, mqttwire.V311} {
					conn, err := listener.Accept()
					if err != nil {
						return err
					}
					p := newPeer(conn)
					var hello mqttwire.Connect
					if err := hello.Decode(p.next()); err != nil || hello.Version != want || hello.User != "v:ada" || hello.Password != "pw" {
						t.Errorf("got %+v, %v", hello, err)
					}
					if want == mqttwire.V5 {
						p.send(refusal)
					} else {
						p.send(new(mqttwire.Connack).Append(nil, want))
						publish := p.nextPublish(t, want)
						if publish.QoS != 1 || string(publish.Payload) != "x" {
							t.Errorf("got %+v", publish)
						}
						p.send((&mqttwire.Ack{Type: mqttwire.TypePuback, PacketID: publish.PacketID}).Append(nil, want))
						if h, _ := p.next(); h.Type != mqttwire.TypeDisconnect {
							t.Errorf("got a %s, want a DISCONNECT", h.Type)
						}
					}
					_ = conn.Close()
				}
				return nil
			})
			expectSend(t, dialMQTT(t, "v%3Aada:pw@"+address), []mqttwire.Publish{{Topic: "t", Payload: []byte("x")}}, 1, "")
		})
	}
}

// withScriptedBroker links to a broker that accepts the login, and then runs script. Time is virtual.
func withScriptedBroker(t *testing.T, limits *mqttwire.Properties, script func(peer), use func(*testing.T, Link)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		go func() {
			p := newPeer(far)
			p.next()
			p.send((&mqttwire.Connack{Properties: limits}).Append(nil, mqttwire.V5))
			script(p)
			_, _ = io.Copy(io.Discard, far) // until the link closes
		}()
		link, err := openMQTT(watch(near, DefaultTimeout), new(url.URL), mqttwire.V5)
		brokertest.Must(t, err)
		use(t, link)
		brokertest.Must(t, link.Close())
	})
}

func TestMQTTKeepsAnIdleConnectionAlive(t *testing.T) {
	limits := &mqttwire.Properties{ServerKeepAlive: 10}
	limits.Set(mqttwire.PropServerKeepAlive)
	withScriptedBroker(t, limits, func(p peer) {
		for {
			_ = p.SetDeadline(time.Now().Add(10 * time.Second)) // fails only once the link has closed
			if h, _ := p.next(); h.Type != mqttwire.TypePingreq {
				_ = p.Close()
				return
			}
			p.send(mqttwire.AppendPing(nil, mqttwire.TypePingresp))
		}
	}, func(t *testing.T, link Link) {
		t.Helper()
		time.Sleep(time.Hour)
		brokertest.Must(t, link.Ping())
	})
}

func TestMQTTSendsNoMoreThanReceiveMaximum(t *testing.T) {
	limits := &mqttwire.Properties{ReceiveMaximum: 3}
	limits.Set(mqttwire.PropReceiveMaximum)
	received := make(chan int, 1)
	withScriptedBroker(t, limits, func(p peer) {
		n := 0
		for h, _ := p.next(); h.Type == mqttwire.TypePublish; h, _ = p.next() {
			if n++; n == 3 {
				p.send((&mqttwire.Ack{Type: mqttwire.TypePuback, PacketID: 1}).Append(nil, mqttwire.V5))
			}
		}
		received <- n
	}, func(t *testing.T, link Link) {
		t.Helper()
		p := mqttwire.Publish{Topic: "t"}
		expectSend(t, link, []mqttwire.Publish{p, p, p, p, p, p}, 1, "no answer for 30s")
	})
	if n := <-received; n != 4 {
		t.Errorf("the broker got %d messages, want 3 and one more after its PUBACK", n)
	}
}

func TestMQTTExplainsWhatABrokerAnswers(t *testing.T) {
	why := &mqttwire.Properties{ReasonString: "disk is full"}
	why.Set(mqttwire.PropReasonString)
	for cause, answer := range map[string][]byte{
		`"t": quota exceeded ("disk is full")`: (&mqttwire.Ack{Type: mqttwire.TypePuback, PacketID: 1, Reason: mqttwire.QuotaExceeded, Properties: why}).Append(nil, mqttwire.V5),
		"disconnected: server shutting down":   {0xe0, 1, byte(mqttwire.ServerShuttingDown)},
		"PUBACK for packet 2 was not expected": {0x40, 2, 0, 2},
		"PUBREC for packet 1 was not expected": {0x50, 2, 0, 1},
		"SUBACK was not expected":              {0x90, 0},
		"268435455 bytes is too large":         {0x40, 0xff, 0xff, 0xff, 0x7f},
		"identifier is cut off":                {0x40, 0},
	} {
		withScriptedBroker(t, nil, func(p peer) {
			p.next()
			p.send(answer)
		}, func(t *testing.T, link Link) {
			t.Helper()
			_, err := link.Send(itemsOf(mqttwire.Publish{Topic: "t"}))
			if err == nil || !strings.Contains(err.Error(), cause) || errors.Is(err, ErrLost) != (answer[0] == 0xe0) {
				t.Errorf("got %v, want %q", err, cause)
			}
		})
	}
}
