package remote

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
)

func photo(size int) Item {
	body := make([]byte, size)
	_, _ = rand.Read(body) // it never fails
	return Item{To: "photos", Message: &message.Message{Key: "photos", Body: body}}
}

// inVirtualTime runs a test with a broker behind a relay.
func inVirtualTime(t *testing.T, name, scheme string, r *relay, test func(*testing.T, *url.URL, Options)) {
	t.Helper()
	t.Run(scheme+" "+name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			u, o := r.serve(t, scheme, server(brokertest.Open(t), scheme))
			test(t, u, o)
		})
	})
}

// thereAndBack pushes an item and then pulls it, unless the scheme is coney's own. It returns how long each took.
func thereAndBack(t *testing.T, u *url.URL, o Options, item Item) (there, back time.Duration) {
	t.Helper()
	options, pulls := PullOptions{From: item.To, Kind: "queue"}, !strings.HasPrefix(u.Scheme, "coney")
	if pulls {
		must(t, pull(t, u, o, options).Close()) // this leaves a queue or a session
	}
	pusher := o
	pusher.ClientID = ""
	link, start := open(t, u, pusher), time.Now()
	must(t, link.Ensure(item.To, "queue"))
	send(t, link, item, numbered(item.To, 0, 1)[0])
	there = time.Since(start)
	if !pulls {
		return there, there
	}
	start = time.Now()
	messages, _ := fetch(t, pull(t, u, o, options), 2)
	if !bytes.Equal(messages[0].Body, item.Body) || string(messages[1].Body) != "0" {
		t.Errorf("got bodies of %d and %d bytes", len(messages[0].Body), len(messages[1].Body))
	}
	return there, time.Since(start)
}

func TestALargeMessageCrossesASlowLinkOnce(t *testing.T) {
	for _, scheme := range []string{"amqp", "amqps", "mqtt", "mqtts", "coney", "coneys"} {
		for _, buffer := range []int{8 << 10, 1 << 20} {
			if strings.HasPrefix(scheme, "amqp") && buffer < 300_000 {
				continue // a blocked write holds a mutex of the client library, which stops virtual time
			}
			inVirtualTime(t, fmt.Sprint("buffer ", buffer), scheme, &relay{rate: 4000, buffer: buffer}, func(t *testing.T, u *url.URL, o Options) {
				t.Helper()
				if there, back := thereAndBack(t, u, o, photo(300_000)); there < 75*time.Second || back < 75*time.Second {
					t.Errorf("the link was not slow: %v and %v", there, back)
				}
			})
		}
	}
	inVirtualTime(t, "ten times the size", "amqp", &relay{rate: 4000, buffer: 4 << 20}, func(t *testing.T, u *url.URL, o Options) {
		t.Helper()
		var causes []error
		o.Blocked = func(cause error) { causes = append(causes, cause) }
		thereAndBack(t, u, o, photo(3_000_000))
		if len(causes) != 2 || causes[1] != nil {
			t.Fatalf("got %v, want a cause and nil", causes)
		}
		expectError(t, causes[0], "has answered nothing for over 2m0s")
	})
}

func TestWaitingForTheRateLimitIsNotSilence(t *testing.T) {
	for _, scheme := range []string{"mqtt", "mqtts", "coneys"} {
		inVirtualTime(t, "", scheme, &relay{buffer: 1 << 20}, func(t *testing.T, u *url.URL, o Options) {
			t.Helper()
			var sent atomic.Int64
			o.MaxRate, o.Count = 1200, func(n, _ int) { sent.Add(int64(n)) }
			there, back := thereAndBack(t, u, o, photo(300_000))
			if min(there, back) < 245*time.Second || max(there, back) > 260*time.Second || sent.Load() < 300_000 || sent.Load() > 315_000 {
				t.Errorf("300 kB at 1,200 bytes a second took %v and %v, and %d bytes were sent", there, back, sent.Load())
			}
		})
	}
}

func TestLargeMessagesArePulledOneAtATimeOverASlowLink(t *testing.T) {
	for _, kind := range []string{"queue", "stream"} {
		inVirtualTime(t, kind, "amqp", &relay{rate: 4000, buffer: 1 << 20}, func(t *testing.T, u *url.URL, o Options) {
			t.Helper()
			link := open(t, u, o)
			must(t, link.Ensure("photos", kind))
			send(t, link, photo(100_000), photo(100_000), photo(100_000))
			var received atomic.Int64
			o.Count = func(_, n int) { received.Add(int64(n)) }
			source := pull(t, u, o, PullOptions{From: "photos"})
			fetch(t, source, 1)
			_, err := source.Receive()
			must(t, err)
			time.Sleep(time.Minute)
			if lag := source.Lag(); received.Load() > 210_000 || lag != map[string]int64{"queue": 1, "stream": -1}[kind] {
				t.Errorf("%d bytes have arrived, and the lag is %d", received.Load(), lag)
			}
		})
	}
}

// This test runs in real time, with the shortest timeout that AMQP's heartbeats allow.
func TestAMQPOutlastsItsTimeoutUnderARateLimit(t *testing.T) {
	t.Parallel()
	u := parse(t, "amqp://"+brokertest.Serve(t, server(brokertest.Open(t), "amqp")))
	o := Options{Timeout: time.Second, MaxRate: 150_000}
	link, start := open(t, u, o), time.Now()
	must(t, link.Ensure("photos", "queue"))
	send(t, link, photo(300_000))
	if took := time.Since(start); took < 3*o.Timeout/2 {
		t.Errorf("the rate was not limited: it took %v", took)
	}
}

func TestTheRateLimitDoesNotUseUpADeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		defer far.Close()
		go func() { _, _ = far.Write(make([]byte, 5120)) }()
		socket := meter(near, nil)
		socket.limitRate(512)
		must(t, socket.SetDeadline(time.Now().Add(time.Second)))
		n, err := io.Copy(io.Discard, socket)
		if timeout, ok := errors.AsType[net.Error](err); n != 5120 || !ok || !timeout.Timeout() {
			t.Errorf("got %d bytes and %v", n, err)
		}
	})
}

func TestABlackHoleIsNoticed(t *testing.T) {
	for _, scheme := range []string{"amqp", "mqtts", "coney"} {
		for size, timeouts := range map[int]int{10: 1, 500_000: maxTimeouts} {
			r := &relay{buffer: 1 << 20}
			inVirtualTime(t, fmt.Sprint("pushing ", size), scheme, r, func(t *testing.T, u *url.URL, o Options) {
				t.Helper()
				link := open(t, u, o)
				must(t, link.Ensure("photos", "queue"))
				r.dead.Store(true)
				start := time.Now()
				n, err := link.Send([]Item{photo(size)})
				if scheme == "amqp" {
					timeouts = 1
				}
				if took := time.Since(start); n != 0 || !errors.Is(err, ErrLost) || took > time.Duration(timeouts)*o.Timeout+o.Timeout/checksPerTimeout {
					t.Errorf("got %d and %v after %v", n, err, took)
				}
				expectError(t, err, "no answer for")
			})
		}
	}
	for _, scheme := range []string{"amqp", "mqtt"} {
		r := &relay{buffer: 1 << 20}
		inVirtualTime(t, "pulling", scheme, r, func(t *testing.T, u *url.URL, o Options) {
			t.Helper()
			source, start := pull(t, u, o, PullOptions{From: "photos"}), time.Now()
			const idle = 10 * time.Minute
			time.AfterFunc(idle, func() { r.dead.Store(true) })
			_, err := drainToError(source)
			if took := time.Since(start); took <= idle || took > idle+o.Timeout {
				t.Errorf("the link ended after %v", took)
			}
			expectError(t, err, "no answer for 30s")
		})
	}
}

func TestConfirmsAreReportedWhileABacklogCrosses(t *testing.T) {
	for _, scheme := range []string{"amqp", "mqtt"} {
		inVirtualTime(t, "", scheme, &relay{rate: 4000, buffer: map[string]int{"amqp": 1 << 20, "mqtt": 16 << 10}[scheme]}, func(t *testing.T, u *url.URL, o Options) {
			t.Helper()
			confirmed, last, longest := 0, time.Now(), time.Duration(0)
			o.Confirmed = func(n int) { confirmed, last, longest = confirmed+n, time.Now(), max(longest, time.Since(last)) }
			link := open(t, u, o)
			must(t, link.Ensure("photos", "queue"))
			items := make([]Item, 200)
			for i := range items {
				items[i] = photo(2000)
			}
			send(t, link, items...)
			if confirmed != len(items) || longest > 10*time.Second {
				t.Errorf("%d confirms were reported, up to %v apart", confirmed, longest)
			}
		})
	}
}

// The write returns at once, and only the operating system knows that its buffer is still draining.
func TestADrainingSendBufferIsASignOfLife(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux reports its send buffer")
	}
	t.Parallel()
	const size, piece, timeout = 200 << 10, 4 << 10, time.Second
	listener, err := (&net.ListenConfig{Control: dialerFor(piece).Control}).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	near, err := net.Dial("tcp", listener.Addr().String())
	must(t, err)
	defer near.Close()
	must(t, near.(*net.TCPConn).SetWriteBuffer(size))
	far, err := listener.Accept()
	must(t, err)
	defer far.Close()
	go func() {
		for range size / piece {
			time.Sleep(timeout * 3 / 2 / (size / piece))
			_, _ = io.CopyN(io.Discard, far, piece) // after an error, the reply is missed
		}
		_, _ = far.Write([]byte{1})
	}()
	conn := watch(near, timeout)
	defer conn.expect()()
	_, err = conn.Write(make([]byte, size))
	must(t, err)
	_, err = conn.Read(make([]byte, 1))
	must(t, err)
}

func TestAnExpiredCertificateIsNamed(t *testing.T) {
	validPath, valid := certificate(t, 2200)
	expiredPath, expired := certificate(t, 1995)
	clients := x509.NewCertPool()
	clients.AddCert(expired.Leaf)
	for _, c := range []struct {
		config       *tls.Config
		query, cause string
	}{
		{&tls.Config{Certificates: []tls.Certificate{expired}}, "cacertfile=" + url.QueryEscape(expiredPath), "the server's certificate"},
		{
			&tls.Config{Certificates: []tls.Certificate{valid}, ClientCAs: clients, ClientAuth: tls.RequireAndVerifyClientCert},
			"cacertfile=" + url.QueryEscape(validPath) + "&certfile=" + url.QueryEscape(expiredPath), "this client's certificate",
		},
	} {
		address := brokertest.Serve(t, func(l net.Listener) error {
			for {
				socket, err := l.Accept()
				if errors.Is(err, net.ErrClosed) {
					return nil
				} else if err != nil {
					return err
				}
				_ = tls.Server(socket, c.config).Handshake() // the client reports the failure
				_, _ = io.Copy(io.Discard, socket)
				_ = socket.Close()
			}
		})
		for _, scheme := range []string{"amqps", "mqtts", "coneys", "rediss"} {
			_, err := Dial(t.Context(), parse(t, scheme+"://u:p@"+strings.Replace(address, "127.0.0.1", "localhost", 1)+"?"+c.query), DefaultTimeout)
			expectError(t, err, c.cause)
			expectError(t, err, "expired at 1995-01-01")
		}
	}
}
