package remote

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/transport/amqp"
	"github.com/coney/coney/transport/line"
	"github.com/coney/coney/transport/mqtt"
)

var must = brokertest.Must

func parse(t *testing.T, text string) *url.URL {
	t.Helper()
	u, err := Parse(text)
	must(t, err)
	return u
}

// server returns what serves a broker in the protocol of a scheme, without TLS.
func server(b *broker.Broker, scheme string) func(net.Listener) error {
	return func(l net.Listener) error {
		switch strings.TrimSuffix(scheme, "s") {
		case "amqp":
			return amqp.Serve(b, l, amqp.Options{})
		case "mqtt":
			return mqtt.Serve(b, l, mqtt.Options{})
		}
		return line.Serve(b, l)
	}
}

func open(t *testing.T, u *url.URL, o Options) Link {
	t.Helper()
	link, err := Open(t.Context(), u, o)
	must(t, err)
	t.Cleanup(func() { _ = link.Close() })
	return link
}

func pull(t *testing.T, u *url.URL, o Options, p PullOptions) Source {
	t.Helper()
	source, err := Pull(t.Context(), u, o, p)
	must(t, err)
	t.Cleanup(func() { _ = source.Close() })
	return source
}

// numbered returns items for a queue or a topic, whose bodies are the numbers in [from, to).
func numbered(name string, from, to int) (items []Item) {
	for n := from; n < to; n++ {
		items = append(items, Item{To: name, Message: &message.Message{Key: name, Body: []byte(strconv.Itoa(n))}})
	}
	return items
}

func send(t *testing.T, link Link, items ...Item) {
	t.Helper()
	if n, err := link.Send(items); n != len(items) || err != nil {
		t.Fatalf("%d of %d were confirmed: %v", n, len(items), err)
	}
}

// fetch confirms items up to the count-th message. It returns those messages, and the last position, or "".
func fetch(t *testing.T, source Source, count int) (messages []*message.Message, position string) {
	t.Helper()
	for len(messages) < count {
		items, err := source.Receive()
		must(t, err)
		n := 0
		for ; n < len(items) && (len(messages) < count || items[n].Message == nil); n++ {
			if items[n].Message != nil {
				messages = append(messages, items[n].Message)
			}
			if items[n].Position != "" {
				position = items[n].Position
			}
		}
		must(t, source.Confirm(n))
	}
	return messages, position
}

// expectNumbers is fetch for the bodies that numbered gives.
func expectNumbers(t *testing.T, source Source, from, to int) (position string) {
	t.Helper()
	messages, position := fetch(t, source, to-from)
	for i, m := range messages {
		if string(m.Body) != strconv.Itoa(from+i) {
			t.Fatalf("got %.20q, want %d", m.Body, from+i)
		}
	}
	return position
}

// drainToError confirms whatever arrives, and returns how many messages that was, and the error that ended it.
func drainToError(source Source) (count int, err error) {
	for err == nil {
		var items []Incoming
		items, err = source.Receive()
		for _, item := range items {
			if item.Message != nil {
				count++
			}
		}
		if err == nil {
			err = source.Confirm(len(items))
		}
	}
	return count, err
}

func expectError(t *testing.T, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Fatalf("got %v, want %q", err, cause)
	}
}

// certificate writes a self-signed certificate for localhost, and its key, to one file.
func certificate(t *testing.T, lastYear int) (path string, pair tls.Certificate) {
	t.Helper()
	public, key, err := ed25519.GenerateKey(rand.Reader)
	must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "localhost"}, DNSNames: []string{"localhost"}, IsCA: true, BasicConstraintsValid: true,
		NotBefore: time.Date(1990, 1, 1, 0, 0, 0, 0, time.UTC), NotAfter: time.Date(lastYear, 1, 1, 0, 0, 0, 0, time.UTC),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, key)
	must(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})...)
	path = filepath.Join(t.TempDir(), "cert.pem")
	must(t, os.WriteFile(path, text, 0o600))
	pair, err = tls.X509KeyPair(text, text)
	must(t, err)
	return path, pair
}

// relay is a listener in memory, for tests in virtual time. Its connections pass through a buffer in each direction, from
// which the bytes trickle on. The client cannot see into the buffer, as on a system without sendqueue.
type relay struct {
	rate   int // bytes a second; 0 is no limit
	buffer int // bytes
	dead   atomic.Bool
	dials  atomic.Int64

	accepted chan net.Conn
	closed   chan struct{}
	once     sync.Once
	workers  sync.WaitGroup
}

// loopbackPipe lets a broker admit guest.
type loopbackPipe struct{ net.Conn }

func (loopbackPipe) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }

// serve runs a server behind the relay until the test ends, and returns how to reach it.
func (r *relay) serve(t *testing.T, scheme string, serve func(net.Listener) error) (*url.URL, Options) {
	t.Helper()
	r.accepted, r.closed = make(chan net.Conn), make(chan struct{})
	listener, address := net.Listener(r), scheme+"://localhost"
	if strings.HasSuffix(scheme, "s") {
		path, pair := certificate(t, 2200)
		listener, address = tls.NewListener(r, &tls.Config{Certificates: []tls.Certificate{pair}}), address+"?cacertfile="+url.QueryEscape(path)
	}
	go func() { _ = serve(listener) }() // until the listener closes
	t.Cleanup(func() {
		_ = r.Close()
		r.workers.Wait()
	})
	return parse(t, address), Options{Timeout: DefaultTimeout, ClientID: "device", dial: r.dial}
}

func (r *relay) dial(context.Context, string, string) (net.Conn, error) {
	r.dials.Add(1)
	client, near := net.Pipe()
	far, server := net.Pipe()
	r.accepted <- loopbackPipe{server}
	r.pump(near, far)
	r.pump(far, near)
	return client, nil
}

func (r *relay) pump(from, to net.Conn) {
	const segment = 1400
	held := make(chan []byte, r.buffer/segment)
	r.workers.Go(func() {
		defer close(held)
		for {
			b := make([]byte, segment)
			n, err := from.Read(b)
			if err != nil {
				return
			}
			held <- b[:n]
		}
	})
	r.workers.Go(func() {
		for b := range held {
			if r.rate > 0 {
				time.Sleep(time.Duration(len(b)) * time.Second / time.Duration(r.rate))
			}
			if !r.dead.Load() {
				_, _ = to.Write(b) // the other direction notices a closed pipe
			}
		}
		if r.dead.Load() {
			<-r.closed
		}
		_ = to.Close()
	})
}

func (r *relay) Accept() (net.Conn, error) {
	select {
	case conn := <-r.accepted:
		return conn, nil
	case <-r.closed:
		return nil, net.ErrClosed
	}
}

func (r *relay) Close() error {
	r.once.Do(func() { close(r.closed) })
	return nil
}

func (r *relay) Addr() net.Addr { return loopbackPipe{}.RemoteAddr() }
