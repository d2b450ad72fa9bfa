package ws_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"nhooyr.io/websocket"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/transport/ws"
)

// pipeListener has no sockets, which lets a test run in virtual time.
type pipeListener struct {
	conns   chan net.Conn
	closing sync.Once
}

type loopbackPipe struct{ net.Conn }

func (loopbackPipe) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1} }

func (l *pipeListener) Addr() net.Addr { return loopbackPipe{}.RemoteAddr() }

func (l *pipeListener) Close() error {
	l.closing.Do(func() { close(l.conns) })
	return nil
}

func (l *pipeListener) Accept() (net.Conn, error) {
	if conn, open := <-l.conns; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l *pipeListener) dial(context.Context, string, string) (net.Conn, error) {
	near, far := net.Pipe()
	l.conns <- loopbackPipe{far}
	return near, nil
}

// backlogged returns a client that has begun to consume this many messages of 32 KiB, and the broker's log.
func backlogged(t *testing.T, messages int) (client, *bytes.Buffer) {
	t.Helper()
	log := &bytes.Buffer{}
	b := brokertest.OpenAt(t, brokertest.Path(t), broker.Options{Log: slog.New(slog.NewTextHandler(log, nil))})
	brokertest.Must(t, b.DeclareQueue(t.Context(), "q", queue.Options{}))
	for range messages {
		_, err := b.Publish(t.Context(), "q", message.Message{Body: bytes.Repeat([]byte("x"), 32<<10)})
		brokertest.Must(t, err)
	}
	listener := &pipeListener{conns: make(chan net.Conn)}
	go func() {
		if err := ws.Serve(b, listener, ws.Options{}); err != nil {
			t.Error(err)
		}
	}()
	options := &websocket.DialOptions{HTTPClient: &http.Client{Transport: &http.Transport{DialContext: listener.dial}}}
	conn, _, err := websocket.Dial(t.Context(), "ws://localhost/ws", options) //nolint:bodyclose // The library owns the body.
	brokertest.Must(t, err)
	conn.SetReadLimit(-1)
	t.Cleanup(func() { _ = conn.CloseNow() })
	c := client{t, conn}
	c.say(`{"op":"consume","name":"q","prefetch":1000}`, `{"ok":true`)
	return c, log
}

func delivery(tag int) string { return fmt.Sprintf(`{"op":"msg","consumer":"c1","tag":%d,`, tag) }

func TestAClientWithABacklogStaysForAsLongAsItReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const messages = 40
		c, log := backlogged(t, messages)
		time.Sleep(45 * time.Second) // across the first ping
		for tag := 1; tag <= messages; tag++ {
			c.hear(delivery(tag))
			time.Sleep(7 * time.Second)
		}
		c.say(`{"op":"ping"}`, `{"ok":true}`)
		synctest.Wait()
		if log.Len() > 0 {
			t.Errorf("the log has %s", log)
		}
	})
}

func TestAClientThatPingsButDoesNotReadStaysConnected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const messages = 40
		c, _ := backlogged(t, messages)
		for range 5 {
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
			_ = c.Ping(ctx) // it does not read, so it sees no pong
			cancel()
		}
		for tag := 1; tag <= messages; tag++ {
			c.hear(delivery(tag))
		}
	})
}

func TestAClientThatHangsIsDroppedAndLogged(t *testing.T) {
	for _, messages := range []int{0, 40} {
		synctest.Test(t, func(t *testing.T) {
			c, log := backlogged(t, messages)
			time.Sleep(time.Minute + time.Second)
			synctest.Wait()
			if !strings.Contains(log.String(), "neither answered a ping nor read") {
				t.Errorf("with %d messages waiting, the log has %q", messages, log)
			}
			if _, _, err := c.Read(t.Context()); err == nil {
				t.Errorf("with %d messages waiting, it is still connected", messages)
			}
		})
	}
}
