package amqp_test

import (
	"encoding/binary"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/transport/amqp"
)

// pipes is a listener for connections in memory, so that a test's clock can be virtual.
type pipes struct {
	conns chan net.Conn
	close func()
}

func (p pipes) Addr() net.Addr { return &net.UnixAddr{Net: "pipe"} }

func (p pipes) Close() error {
	p.close()
	return nil
}

func (p pipes) Accept() (net.Conn, error) {
	if conn, ok := <-p.conns; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p pipes) dial() net.Conn {
	near, far := net.Pipe()
	p.conns <- far
	return near
}

// servePipes serves a new broker that has the default options, until the test ends.
func servePipes(t *testing.T) pipes {
	t.Helper()
	b, conns := brokertest.Open(t), make(chan net.Conn)
	listener := pipes{conns, sync.OnceFunc(func() { close(conns) })}
	go func() {
		if err := amqp.Serve(b, listener, amqp.Options{}); err != nil {
			t.Error(err)
		}
	}()
	return listener
}

// inVirtualTime runs a case with one connection to a new broker.
func inVirtualTime(t *testing.T, story func(r *raw)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { story(newRaw(t, servePipes(t).dial())) })
}

func (r *raw) expectAfter(start time.Time, least, most time.Duration) {
	r.Helper()
	if took := time.Since(start); took < least || took > most {
		r.Errorf("it took %v, want %v to %v", took, least, most)
	}
}

func TestAStalledHandshakeEnds(t *testing.T) {
	for _, sent := range []string{"", "AMQ", greeting, greeting + login + tuneOk(1, 8192, 60)} {
		inVirtualTime(t, func(r *raw) {
			start := time.Now()
			time.Sleep(5 * time.Second)
			if got := r.refusal(sent); got != "closed" {
				t.Errorf("got %s", got)
			}
			r.expectAfter(start, 10*time.Second, 10*time.Second)
		})
	}
}

func TestHeartbeats(t *testing.T) {
	inVirtualTime(t, func(r *raw) {
		r.open(10)
		start := time.Now()
		for range 20 {
			if name, _ := r.read(); name != "heartbeat" {
				t.Fatalf("got %s, want a heartbeat", name)
			}
			r.write(heartbeat)
		}
		r.expectAfter(start, 100*time.Second, 100*time.Second)
		start = time.Now()
		r.call("", "closed")
		r.expectAfter(start, 20*time.Second, 30*time.Second)
	})
}

func TestNoHeartbeatsMeansNoTimeout(t *testing.T) {
	inVirtualTime(t, func(r *raw) {
		r.open(0)
		time.Sleep(24 * time.Hour)
		r.write(method(1, 90, 10))
		if name, _ := r.read(); name != "90.11" {
			t.Errorf("got %s", name)
		}
	})
}

func TestAckTimeoutIsHalfAnHour(t *testing.T) {
	inVirtualTime(t, func(r *raw) {
		r.open(0).call(method(1, 50, 10, u16(0), short("q"), "\x00", long("")), "50.11")
		r.call(publishOn(1, "q")+header(1, 0, 0, "")+method(1, 60, 70, u16(0), short("q"), "\x00"), "60.71")
		start := time.Now()
		r.call("", "header")
		if code := binary.BigEndian.Uint16(r.call("", "20.40")); code != 406 {
			t.Errorf("closed with %d", code)
		}
		r.expectAfter(start, 30*time.Minute, 30*time.Minute+time.Second)
	})
}

func TestABlockedPublisherIsHeldBackAndNotTimedOut(t *testing.T) {
	free := amqp.FillDisk(t)
	inVirtualTime(t, func(r *raw) {
		const count = 1000
		r.open(1).call(method(1, 85, 10, "\x00"), "85.11")
		written := make(chan error, 1)
		go func() {
			_, err := io.WriteString(r.socket, strings.Repeat(publishOn(1, "q")+header(1, 8000, 0, "")+body(strings.Repeat("x", 8000)), count))
			written <- err
		}()
		r.call("", "10.60")
		time.Sleep(time.Minute)
		if len(written) > 0 {
			t.Fatalf("the broker took all 8 MB, or hung up: %v", <-written)
		}
		free()
		r.call("", "10.61")
		for confirmed := uint64(0); confirmed < count; {
			confirmed = binary.BigEndian.Uint64(r.call("", "60.80"))
		}
		brokertest.Must(r, <-written)
	})
}

func TestAfterCloseOkTheBrokerWaitsForTheClientToHangUp(t *testing.T) {
	inVirtualTime(t, func(r *raw) {
		r.open(0).call(method(0, 10, 50, u16(200), short(""), u32(0)), "10.51")
		start := time.Now()
		if got, _ := r.read(); got != "closed" {
			t.Errorf("got %s", got)
		}
		r.expectAfter(start, 30*time.Second, 30*time.Second)
	})
}
