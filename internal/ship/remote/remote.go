// Package remote sends messages to a coney, a RabbitMQ, a Redis or an MQTT broker, and reports which messages that
// broker has confirmed. It also fetches messages from a remote broker.
package remote

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"time"

	"github.com/coney/coney/internal/certs"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Item is a message and where to send it.
type Item struct {
	*message.Message
	// To names a queue or a stream. If Route is true, To names an exchange, which routes the message by its key.
	To    string
	Route bool
	// ToList says that To names a list, which gets only the body. Only [Coney.Send] takes such an item.
	ToList bool
	// Origin lets a coney drop duplicates and keep the original time. It may be nil.
	Origin *store.Origin
	// Age is how much of its TTL the message has used. MQTT deducts it from the expiry, and AMQP ignores it.
	Age time.Duration
}

// Size returns about how many bytes the item takes.
func (i *Item) Size() int {
	const overhead, header = 64, 48
	size := overhead + len(i.Body) + len(i.Envelope)
	for _, f := range i.Headers {
		text, _ := f.Value.Text()
		size += header + len(text)
	}
	return size
}

// Link is a connection to a broker. Only Close may be called while another method runs. A link cannot be used after an
// error.
type Link interface {
	// Ensure creates a "queue" or a "stream", unless something has that name.
	Ensure(name, kind string) error
	// Send sends items in order. The first confirmed items are known to be stored, even if there is an error.
	Send(items []Item) (confirmed int, err error)
	// Unrouted counts the confirmed items that matched no binding of their exchange, or no MQTT subscription.
	Unrouted() int64
	// Ping checks that the broker still answers.
	Ping() error
	// Closed is closed once the connection is known to have ended. Ping then says why.
	Closed() <-chan struct{}
	Close() error
}

// ErrLost means that a link, of any protocol, was cut or has gone silent.
var ErrLost = proto.ErrLost

// DefaultTimeout is how long a link may be silent while a reply is awaited.
const DefaultTimeout = 30 * time.Second

// maxReplyBytes bounds a reply from the remote broker. A link sends no command whose reply holds messages.
const maxReplyBytes = 1 << 20

// goodbyeTimeout is how long Close waits for the broker to end the connection.
const goodbyeTimeout = time.Second

// Options are the settings of a connection. Each function may be nil.
type Options struct {
	// Timeout is how long the link may show no sign of life while a reply is awaited. Zero is no limit.
	Timeout time.Duration
	// MaxRate limits the bytes a second in each direction, beneath TLS, from the end of the login on. Zero is no limit.
	MaxRate int64
	// Count is told of every byte on the socket beneath TLS. Any goroutine may call it.
	Count func(sent, received int)
	// Confirmed is called during Send as soon as n more items are confirmed. The calls add up to Send's result.
	Confirmed func(n int)
	// Blocked is called, from any goroutine, when the broker stops taking messages although the link is alive, and with
	// nil when it goes on. Without Blocked, Send fails instead of waiting longer than Timeout for a blocked broker.
	Blocked func(cause error)
	// ClientID names an MQTT client. If it is empty, Open chooses a random one.
	ClientID string

	// needsRetain refuses a retained message for an MQTT broker that keeps none. Otherwise it is sent without the flag.
	needsRetain bool
	// dial replaces TCP in tests that control time.
	dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// Dial is Open for a replay, which has only a timeout, and stops rather than drop a message's retain flag.
func Dial(ctx context.Context, u *url.URL, timeout time.Duration) (Link, error) {
	return Open(ctx, u, Options{Timeout: timeout, needsRetain: true})
}

// Open connects and logs in. ctx applies only to those steps, and not to the link that is returned.
func Open(ctx context.Context, u *url.URL, o Options) (Link, error) {
	if IsMQTT(u.Scheme + "://") {
		return establishMQTT(ctx, u, o, func(conn *watchedConn, v mqttwire.Version) (Link, error) { return openMQTT(conn, u, v) })
	}
	return establish(ctx, u, o, func(conn *watchedConn) (Link, error) {
		switch u.Scheme {
		case "coney", "coneys":
			return openConey(conn, u)
		case "amqp", "amqps":
			return openAMQP(conn, u)
		}
		return openRedis(conn, u)
	})
}

// establish connects, runs login, and starts the rate limit. It closes the connection if login fails, or if ctx ends first.
func establish[T any](ctx context.Context, u *url.URL, o Options, login func(*watchedConn) (T, error)) (none T, err error) {
	if o.MaxRate < 0 || o.Timeout < 0 {
		return none, fault.Invalid("a rate limit or a timeout cannot be negative")
	}
	socket, top, err := connect(ctx, u, o)
	if err != nil {
		return none, err
	}
	conn := watch(socket, o.Timeout)
	conn.Conn, conn.options = top, o
	conn.files, _, _ = certs.FromURL(u) // connect has checked the URL
	// Signs of life alone must not keep a login going for ever.
	limit := max(o.Timeout, maxTimeouts*max(o.Timeout, DefaultTimeout))
	started := time.Now()
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	result, err := login(conn)
	if err != nil {
		_ = conn.Close()
		if time.Since(started) >= limit && conn.timeoutError() == nil {
			return none, fmt.Errorf("%w: the login did not finish within %v", ErrLost, limit)
		}
		return none, err
	}
	conn.loggedIn()
	return result, nil
}

// establishMQTT is establish with MQTT 5, and again with 3.1.1 if the broker may not speak 5.
func establishMQTT[T any](ctx context.Context, u *url.URL, o Options, login func(*watchedConn, mqttwire.Version) (T, error)) (T, error) {
	result, err := establish(ctx, u, o, func(conn *watchedConn) (T, error) { return login(conn, mqttwire.V5) })
	if errors.Is(err, errMQTTVersion) {
		return establish(ctx, u, o, func(conn *watchedConn) (T, error) { return login(conn, mqttwire.V311) })
	}
	return result, err
}
