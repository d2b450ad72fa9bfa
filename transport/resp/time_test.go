package resp_test

import (
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/transport/resp"
)

// pipes is a listener without sockets, which lets a test run in virtual time and stall a reply exactly.
type pipes struct {
	*broker.Broker
	t     *testing.T
	conns chan net.Conn
	once  sync.Once
}

type pipeListener struct{ *pipes }

func (l pipeListener) Addr() net.Addr { return &net.UnixAddr{Net: "pipe"} }

func (l pipeListener) Close() error {
	l.once.Do(func() { close(l.conns) })
	return nil
}

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, open := <-l.conns; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func servePipes(t *testing.T, path string) *pipes {
	t.Helper()
	p := &pipes{Broker: brokertest.OpenAt(t, path, broker.Options{}), t: t, conns: make(chan net.Conn)}
	go func() {
		if err := resp.Serve(p.Broker, pipeListener{p}, resp.Options{}); err != nil {
			t.Error(err)
		}
	}()
	return p
}

func (p *pipes) dial() *client {
	near, far := net.Pipe()
	p.conns <- far
	return wrap(p.t, near)
}

func TestKeysExpireOnTimeAndWhileTheBrokerIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := brokertest.Path(t)
		p := servePipes(t, path)
		c, member := p.dial(), p.dial()
		c.check("XGROUP CREATE s g $ MKSTREAM", "+OK", "EXPIRE s 10", ":1", "RPUSH l x", ":1", "EXPIRE l 100", ":1",
			"RPUSH m x", ":1", "EXPIRE m 1000", ":1", "WATCH s", "+OK", "MULTI", "+OK")
		began := time.Now()
		member.check("XREADGROUP GROUP g c BLOCK 0 STREAMS s >", "-NOGROUP…")
		equal(t, time.Since(began), 10*time.Second)
		c.check("EXEC", "_*", "TTL l", ":90")

		brokertest.Must(t, p.Close())
		time.Sleep(90 * time.Second)
		servePipes(t, path).dial().check("KEYS *", "[m]", "TTL m", ":900")
	})
}

func TestBlockedReadersWakeOnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, began := servePipes(t, brokertest.Path(t)).dial(), time.Now()
		c.check("XADD s 1 f v", "1-0", "XGROUP CREATE s g 0", "+OK", "XREADGROUP GROUP g ann STREAMS s >", "[[s [[1-0 [f v]]]]]",
			"XREADGROUP GROUP g bob BLOCK 0 CLAIM 30000 STREAMS s >", "[[s [[1-0 [f v] :30000 :1]]]]", "BLPOP l 2.5", "_*")
		equal(t, time.Since(began).Round(10*time.Millisecond), 32500*time.Millisecond)
	})
}

func TestIdempotenceLastsItsDurationAcrossARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := brokertest.Path(t)
		p := servePipes(t, path)
		const add = "XADD s IDMP producer m1 * f v"
		id := p.dial().do(add).text
		brokertest.Must(t, p.Close())
		time.Sleep(99 * time.Second)
		p = servePipes(t, path)
		c := p.dial()
		c.check(add, id, "XLEN s", ":1")
		time.Sleep(time.Second)
		c.do(add)
		c.check("XLEN s", ":2")
		time.Sleep(time.Hour)
		brokertest.Must(t, p.Close())
		equal(t, query(t, path, "SELECT count(*) FROM entry_token"), []string{"0"})
	})
}
