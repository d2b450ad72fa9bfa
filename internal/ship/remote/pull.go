package remote

import (
	"cmp"
	"context"
	"net/url"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// PullOptions say what to fetch from a remote broker.
type PullOptions struct {
	// From names a queue or a stream. For MQTT it is a topic filter.
	From string
	// Kind is "queue" or "stream", and says what to create if From is missing. MQTT does not use it.
	Kind string
	// Start is where to begin in a stream if there is no Position. Unset means the first entry.
	Start stream.Position
	// Position is the last Incoming.Position that was stored, or "".
	Position string
	// MaxMessageBytes is the largest body that may be fetched. Zero means 16 MiB.
	MaxMessageBytes int
}

// Incoming is a message that was fetched.
type Incoming struct {
	// Message is nil if the item only moves the position.
	*message.Message
	// Origin lets the local broker drop repeats. It is nil if the message has no safe identity.
	Origin *store.Origin
	// Age is how much of its TTL the message has used.
	Age time.Duration
	// Position, unless it is empty, must be stored in the same transaction as the message.
	Position string
	// FromStream says that the broker keeps the message after it is confirmed.
	FromStream bool
	// Missed, unless it is nil, says why messages before this item may never arrive. The source still works.
	Missed error
}

// CountMessages returns how many of the items have a message.
func CountMessages(items []Incoming) (count int64) {
	for i := range items {
		if items[i].Message != nil {
			count++
		}
	}
	return count
}

// Source is a connection that fetches messages. It cannot be used after an error.
type Source interface {
	// Receive waits for one item, and returns all that have arrived, which is bounded in count and in bytes. It checks
	// that an idle link is alive.
	Receive() ([]Incoming, error)
	// Confirm says that the first n items of the last Receive are stored. If those are not all, only Close may follow.
	Confirm(n int) error
	// Lag returns how many messages are still to come from Receive, or -1 if that is unknown. Any goroutine may call it.
	Lag() int64
	// Close interrupts Receive. Any goroutine may call it.
	Close() error
}

// Pull connects to an AMQP or MQTT broker, logs in and subscribes. ctx applies only to those steps.
func Pull(ctx context.Context, u *url.URL, o Options, p PullOptions) (Source, error) {
	p.MaxMessageBytes = p.maxMessageBytes()
	switch u.Scheme {
	case "amqp", "amqps":
		return establish(ctx, u, o, func(conn *watchedConn) (Source, error) { return pullAMQP(conn, u, p) })
	case "mqtt", "mqtts":
		if err := checkMQTTPull(o, p); err != nil {
			return nil, err
		}
		return establishMQTT(ctx, u, o, func(conn *watchedConn, v mqttwire.Version) (Source, error) { return pullMQTT(conn, u, v, p) })
	}
	return nil, fault.Invalid("messages cannot be pulled from %s://", u.Scheme)
}

func (p *PullOptions) maxMessageBytes() int { return cmp.Or(p.MaxMessageBytes, 16<<20) }

// startsAtFirst reports whether Start asks for nothing that only a stream can do.
func (p *PullOptions) startsAtFirst() bool {
	return p.Start == stream.Position{} || p.Start == stream.First()
}
