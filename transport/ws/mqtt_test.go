package ws_test

import (
	"bytes"
	"encoding/base64"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"nhooyr.io/websocket"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/internal/test/mqtttest"
	"github.com/coney/coney/transport/mqtt"
	"github.com/coney/coney/transport/ws"
)

var offerMQTT = &websocket.DialOptions{Subprotocols: []string{"mqtt"}}

// dialMQTT returns a WebSocket, and the same as a stream in which each write is one binary message.
func dialMQTT(t *testing.T, url string, options *websocket.DialOptions) (*websocket.Conn, net.Conn) {
	t.Helper()
	conn, _, err := websocket.Dial(t.Context(), url, options) //nolint:bodyclose // The library owns the body.
	brokertest.Must(t, err)
	t.Cleanup(func() { _ = conn.CloseNow() })
	return conn, websocket.NetConn(t.Context(), conn, websocket.MessageBinary)
}

func TestThePathOrTheSubprotocolChoosesMQTT(t *testing.T) {
	url := serve(t, brokertest.Open(t), ws.Options{MQTT: mqtt.Options{MaxSessionExpiry: time.Minute}})
	for _, c := range []struct{ path, offered, chosen string }{
		{"/mqtt", "mqtt", "mqtt"}, {"/mqtt", "", ""}, {"/ws", "mqtt", "mqtt"}, {"/ws", "chat mqttv3.1", "mqttv3.1"},
	} {
		conn, stream := dialMQTT(t, strings.TrimSuffix(url, "/ws")+c.path, &websocket.DialOptions{Subprotocols: strings.Fields(c.offered)})
		device := mqtttest.Connect(t, stream, mqttwire.Connect{ClientID: "device", Properties: mqtttest.Expiry(3600)})
		if conn.Subprotocol() != c.chosen || device.Connack.Properties.SessionExpiry != 60 {
			t.Errorf("%+v: the subprotocol is %q, and the CONNACK has %+v", c, conn.Subprotocol(), device.Connack.Properties)
		}
	}
	json, _ := dialMQTT(t, url, &websocket.DialOptions{Subprotocols: []string{"chat"}})
	client{t, json}.say(`{"op":"ping"}`, `{"ok":true`)
}

func TestMessagesNeedNotAlignWithPackets(t *testing.T) {
	url := serve(t, brokertest.Open(t), ws.Options{})
	input := slices.Concat(
		(&mqttwire.Connect{ClientID: "device", CleanStart: true}).Append(nil, mqttwire.V5),
		(&mqttwire.Subscribe{PacketID: 1, Filters: []mqttwire.Filter{{Filter: "t"}}}).Append(nil, mqttwire.V5),
		(&mqttwire.Publish{Topic: "t", Payload: []byte("one")}).Append(nil, mqttwire.V5),
		(&mqttwire.Publish{Topic: "t", Payload: []byte("two")}).Append(nil, mqttwire.V5),
	)
	for _, size := range []int{1, 7, len(input)} {
		conn, stream := dialMQTT(t, url, offerMQTT)
		for piece := range slices.Chunk(input, size) {
			brokertest.Must(t, conn.Write(t.Context(), websocket.MessageBinary, piece))
			brokertest.Must(t, conn.Write(t.Context(), websocket.MessageBinary, nil))
		}
		var got []string
		for device := mqtttest.NewConn(stream, mqttwire.V5); len(got) < 2; {
			packet, err := device.ReadPacket()
			brokertest.Must(t, err)
			if p, ok := packet.(*mqttwire.Publish); ok {
				got = append(got, string(p.Payload))
			}
		}
		if !slices.Equal(got, []string{"one", "two"}) {
			t.Errorf("in messages of %d bytes: got %q", size, got)
		}
	}
}

func TestAnyPayloadPassesUnchanged(t *testing.T) {
	_, stream := dialMQTT(t, serve(t, brokertest.Open(t), ws.Options{}), offerMQTT)
	device := mqtttest.Connect(t, stream, mqttwire.Connect{CleanStart: true})
	device.Subscribe("t", 0)
	// The sizes are around those at which a frame's header grows, or a message is split. Each payload ends with what
	// would be a close frame, if it were written by itself.
	for _, around := range []int{120, 4090, 1<<16 - 1, 1<<16 + 2} {
		for size := around - 4; size <= around+4; size++ {
			payload := append(bytes.Repeat([]byte{'x'}, size-2), 0x88, 0)
			device.Send(&mqttwire.Publish{Topic: "t", Payload: payload})
			if got := device.Receive().Payload; !bytes.Equal(got, payload) {
				t.Fatalf("a payload of %d bytes came back changed, with %d", size, len(got))
			}
		}
	}
}

func TestRepliesShareMessages(t *testing.T) {
	conn, stream := dialMQTT(t, serve(t, brokertest.Open(t), ws.Options{}), offerMQTT)
	device := mqtttest.Connect(t, stream, mqttwire.Connect{CleanStart: true})
	const pings, pingBytes = 1000, 2
	device.Send(slices.Repeat([]mqtttest.Packet{mqtttest.Ping(mqttwire.TypePingreq)}, pings)...)
	messages := 0
	for left := pings * pingBytes; left > 0; messages++ {
		_, got, err := conn.Read(t.Context())
		brokertest.Must(t, err)
		left -= len(got)
	}
	if messages > pings/20 {
		t.Errorf("%d replies took %d messages", pings, messages)
	}
}

// expectLast checks that a packet is followed by a close frame. A browser drops its last messages without one.
func expectLast(t *testing.T, conn *websocket.Conn, kind mqttwire.Type, text string) {
	t.Helper()
	_, got, err := conn.Read(t.Context())
	if err != nil || mqttwire.Type(got[0]>>4) != kind || !bytes.Contains(got, []byte(text)) {
		t.Fatalf("got %q, %v; want a %v with %q", got, err, kind, text)
	}
	if _, _, err := conn.Read(t.Context()); websocket.CloseStatus(err) != websocket.StatusGoingAway {
		t.Errorf("the connection ended with %v", err)
	}
}

func TestTheReasonComesBeforeTheCloseFrame(t *testing.T) {
	url := serve(t, brokertest.Open(t), ws.Options{})
	conn, stream := dialMQTT(t, url, offerMQTT)
	mqtttest.Connect(t, stream, mqttwire.Connect{CleanStart: true})
	brokertest.Must(t, conn.Write(t.Context(), websocket.MessageText, []byte("hello")))
	expectLast(t, conn, mqttwire.TypeDisconnect, "the client sent text")

	conn, stream = dialMQTT(t, url, offerMQTT)
	brokertest.Must(t, mqtttest.NewConn(stream, mqttwire.V5).WritePackets(
		&mqttwire.Connect{HasUser: true, User: "nobody"}, &mqttwire.Publish{Topic: "unread", Payload: make([]byte, 20<<10)}))
	expectLast(t, conn, mqttwire.TypeConnack, "without a password")
}

func TestMQTTHasTheLoginsAndTheGuardOfHTTP(t *testing.T) {
	b := brokertest.Open(t)
	brokertest.Must(t, b.AddUser(t.Context(), "device", "secret", broker.Role{Admin: true}))
	url := strings.TrimSuffix(serve(t, b, ws.Options{}), "/ws") + "/mqtt"
	defer http.DefaultClient.CloseIdleConnections()
	basic := func(login string) http.Header {
		return http.Header{"Authorization": {"Basic " + base64.StdEncoding.EncodeToString([]byte(login))}}
	}
	for _, c := range []struct {
		header  http.Header
		connect mqttwire.Connect
		want    mqttwire.Reason
	}{
		{nil, mqttwire.Connect{}, mqttwire.NotAuthorized},
		{nil, mqttwire.Connect{HasUser: true, User: "device", HasPassword: true, Password: "secret"}, mqttwire.Success},
		{basic("device:secret"), mqttwire.Connect{}, mqttwire.Success},
		{basic("device:secret"), mqttwire.Connect{HasUser: true, User: "other"}, mqttwire.NotAuthorized},
	} {
		_, stream := dialMQTT(t, url, &websocket.DialOptions{HTTPHeader: c.header})
		if got := mqtttest.Connect(t, stream, c.connect).Connack.Reason; got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
	for _, c := range []struct {
		options websocket.DialOptions
		want    int
	}{
		{websocket.DialOptions{HTTPHeader: basic("device:wrong")}, http.StatusUnauthorized},
		{websocket.DialOptions{HTTPHeader: http.Header{"Origin": {"https://app.example"}}}, http.StatusForbidden},
		{websocket.DialOptions{Host: "rebound.example"}, http.StatusForbidden},
	} {
		_, response, err := websocket.Dial(t.Context(), url, &c.options) //nolint:bodyclose // The library owns the body.
		if err == nil || response.StatusCode != c.want {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestBadMQTTOptionsAreRefused(t *testing.T) {
	b, options := brokertest.Open(t), ws.Options{MQTT: mqtt.Options{MaxSessionExpiry: time.Millisecond}}
	if err := ws.Serve(b, &pipeListener{conns: make(chan net.Conn)}, options); err == nil || !strings.Contains(err.Error(), "whole seconds") {
		t.Errorf("Serve returned %v", err)
	}
	response := httptest.NewRecorder()
	ws.Handler(b, options).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/mqtt", nil))
	if response.Code != http.StatusInternalServerError || !strings.Contains(response.Body.String(), "whole seconds") {
		t.Errorf("the handler answered %d %s", response.Code, response.Body)
	}
}
