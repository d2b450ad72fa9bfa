package ws_test

import (
	"bytes"
	"encoding/base64"
	"net"
	"net/http"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"nhooyr.io/websocket"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/transport/ws"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func serve(tb testing.TB, b *broker.Broker, options ws.Options) string {
	tb.Helper()
	return "ws://" + brokertest.Serve(tb, func(l net.Listener) error { return ws.Serve(b, l, options) }) + "/ws"
}

type client struct {
	testing.TB
	*websocket.Conn
}

func dial(tb testing.TB, url string) client {
	tb.Helper()
	conn, _, err := websocket.Dial(tb.Context(), url, nil) //nolint:bodyclose // The library owns the body.
	brokertest.Must(tb, err)
	conn.SetReadLimit(-1)
	tb.Cleanup(func() { _ = conn.CloseNow() })
	return client{tb, conn}
}

func (c client) say(text string, replies ...string) {
	c.Helper()
	brokertest.Must(c, c.Write(c.Context(), websocket.MessageText, []byte(text)))
	c.hear(replies...)
}

func (c client) hear(replies ...string) {
	c.Helper()
	for _, want := range replies {
		if _, got, err := c.Read(c.Context()); err != nil || !strings.HasPrefix(string(got), want) {
			c.Fatalf("got %.200s, %v; want %.200s", got, err, want)
		}
	}
}

func TestAConversation(t *testing.T) {
	b := brokertest.OpenAt(t, brokertest.Path(t), broker.Options{MaxMessageBytes: 1 << 20})
	c := dial(t, serve(t, b, ws.Options{}))
	c.say("{\n  \"op\": \"queue\",\r\n  \"name\": \"jobs\"\n}", `{"ok":true}`)
	c.say(`{"ref":1,"op":"publish","name":"jobs","body":"hi"}`, `{"ref":1,"ok":true}`)
	c.say(`{"ref":2,"op":"consume","name":"jobs"}`, `{"ref":2,"ok":true,"consumer":"c1"}`, `{"op":"msg","consumer":"c1","tag":1,"key":"jobs","body":"hi"}`)
	c.say(`{"ref":3,"op":"ack","tag":1}`, `{"ref":3,"ok":true}`)

	binary := base64.StdEncoding.EncodeToString(bytes.Repeat([]byte{0xff}, 1<<20))
	c.say(`{"op":"publish","name":"jobs","body_base64":"`+binary+`"}`, `{"ok":true}`, `{"op":"msg","consumer":"c1","tag":2,"key":"jobs","body_base64":"`+binary+`"}`)
	c.say(`{"ref":4,"op":"publish","name":"jobs","body":"`+strings.Repeat("x", 8<<20)+`"}`, `{"ref":4,"ok":false,"code":"too-large"`)
	c.say("{\"op\":\"ping\"}\n{\"op\":\"ping\"}", `{"ok":false,"code":"invalid"`)
	c.say("{\"op\":\"publish\",\"name\":\"jobs\",\"body\":\"\xff\"}", `{"ok":false,"code":"invalid"`)
	c.say(" ", `{"ok":false,"code":"invalid"`)
	c.say(`{"op":"ack","tag":2}`, `{"ok":true}`)

	closed := make(chan error)
	go func() { closed <- b.Close() }()
	c.hear(`{"op":"notice","notice":"shutdown"}`, `{"op":"notice","notice":"closed"`)
	if _, _, err := c.Read(t.Context()); websocket.CloseStatus(err) != websocket.StatusGoingAway {
		t.Errorf("the connection ended with %v", err)
	}
	brokertest.Must(t, <-closed)
}

func TestPingsAreAnswered(t *testing.T) {
	c := dial(t, serve(t, brokertest.Open(t), ws.Options{}))
	brokertest.Must(t, c.Ping(c.CloseRead(t.Context())))
}

func TestPagesOfOtherOriginsAreRefused(t *testing.T) {
	url := serve(t, brokertest.Open(t), ws.Options{AllowOrigins: []string{"https://app.example"}, AllowHosts: []string{"device.example"}})
	defer http.DefaultClient.CloseIdleConnections()
	for _, c := range []struct {
		host, origin string
		allowed      bool
	}{
		{"localhost:1", "http://localhost:1", true},
		{"[::1]:1", "https://app.example", true},
		{"device.example", "http://device.example", true},
		{"localhost:1", "http://localhost:2", false},
		{"localhost:1", "http://app.example", false},
		{"localhost:1", "null", false},
		{"rebound.example:1", "http://rebound.example:1", false},
		{"rebound.example:1", "", false},
	} {
		options := &websocket.DialOptions{Host: c.host, HTTPHeader: http.Header{"Origin": {c.origin}}}
		conn, response, err := websocket.Dial(t.Context(), url, options) //nolint:bodyclose // The library owns the body.
		if err == nil {
			_ = conn.CloseNow()
		}
		if c.allowed != (err == nil) || err != nil && response.StatusCode != http.StatusForbidden {
			t.Errorf("%+v: %v", c, err)
		}
	}
}
