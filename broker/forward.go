package broker

import (
	"context"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/stream"
)

// ForwardOptions are a forwarding rule's settings.
type ForwardOptions struct {
	// Name identifies the rule within its vhost. The default is the source's name.
	Name string
	// As is the queue or stream on the remote broker, which is created if it is missing. The default is the source's
	// name. If Exchange is set, the messages are published to that remote exchange instead, each with its own routing
	// key. For an MQTT broker, As is one topic for all messages, or the topic filter to pull.
	As       string
	Exchange string
	// From is where a new rule starts in a stream. The default is the first entry.
	From stream.Position
	// Origin is the name that a remote coney shows as the entries' origin. The default is the origin that the
	// remote user is tied to, or else this machine's host name.
	Origin string
	// Timeout is how long the remote broker may be silent before the link counts as down. The default is 30 seconds.
	Timeout time.Duration
	// Pull fetches the remote queue or stream, and stores its messages in the source. The source may then be an exchange.
	Pull bool
	// Key is a topic pattern, such as alarms.#. Only the entries of a stream whose routing keys match it are forwarded.
	Key string
	// Prefix is put before each routing key or, for an MQTT broker, before each topic.
	Prefix string
	// Batch is how long a message may wait for others to be pushed with it.
	Batch time.Duration
	// MaxRate is the most bytes a second on the link, in each direction. Zero is no limit.
	MaxRate int64
	// ClientID is the client id for an MQTT broker. The default is the Origin, a dash and the rule's name. Without an
	// Origin it is random, and a rule that pulls keeps it.
	ClientID string
}

// ForwardInfo describes a forwarding rule at one moment.
type ForwardInfo struct {
	Name   string
	Source string
	// URL is the remote broker's URL, without the password.
	URL      string
	As       string
	Exchange string
	// State is "up" or "down" while the rules are running. Otherwise it is "stopped", or "frozen" in a snapshot that
	// has not been thawed.
	State string
	// Lag is the number of messages that the remote broker has not yet confirmed. For a rule that pulls, it is the number
	// that are yet to be stored here.
	Lag int64
	// Error is the most recent error. It stays set after the link is up again.
	Error     string
	ErrorTime time.Time
	// Direction is "push" or "pull". The next four are the rule's options.
	Direction string
	Key       string
	Prefix    string
	Batch     time.Duration
	MaxRate   int64
	// BytesSent and BytesReceived count the bytes of the rule's connections, with those of TLS, since the file was opened.
	BytesSent     int64
	BytesReceived int64
	// LagUnknown says that a rule which pulls cannot see how many messages wait at the remote broker, so Lag leaves them out.
	LagUnknown bool
}

// DeclareForward stores a rule that pushes the messages of a queue or a stream to a remote broker, or pulls them from
// there. The url is coney://host:port/vhost, amqp://user:password@host:port/vhost or mqtt://host:port, and each scheme
// gains an s for TLS. Declaring a rule again keeps its position. It can change the URL and all options but Exchange, Pull
// and, unless it is an MQTT filter, As. An empty Origin and a zero Timeout then keep their values.
//
// Nothing is sent until the app calls Run of package transport/forward.
func (v *Vhost) DeclareForward(ctx context.Context, source, url string, options ForwardOptions) error {
	return v.do(ctx, func(tx *store.Tx, s *core.Session) error {
		return s.DeclareForward(tx, source, url, core.ForwardOptions(options))
	})
}

// DeleteForward deletes a rule and its position.
func (v *Vhost) DeleteForward(ctx context.Context, name string) error {
	return v.do(ctx, func(tx *store.Tx, s *core.Session) error { return s.DeleteForward(tx, name) })
}

// Forwards describes the forwarding rules, oldest first.
func (v *Vhost) Forwards(ctx context.Context) ([]ForwardInfo, error) {
	all, err := ask(ctx, v, func(tx *store.Tx, s *core.Session) ([]core.ForwardDetails, error) { return s.Forwards(tx) })
	return convert(all, func(rule core.ForwardDetails) ForwardInfo { return ForwardInfo(rule.ForwardInfo) }), err
}

// Thaw turns a snapshot into an ordinary file. Until then a snapshot is frozen: its messages do not expire and are not
// forwarded. Thaw does nothing to a file that is not frozen.
func (b *Broker) Thaw(ctx context.Context) error {
	return b.do(ctx, func(tx *store.Tx, s *core.Session) error {
		_, err := s.Thaw(tx)
		return err
	})
}
