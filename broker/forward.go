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
	// key.
	As       string
	Exchange string
	// From is where a new rule starts in a stream. The default is the first entry.
	From stream.Position
	// Origin is the name that a remote coney shows as the entries' origin. The default is this machine's host name.
	Origin string
	// Timeout is how long the remote broker may be silent before the link counts as down. The default is 30 seconds.
	Timeout time.Duration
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
	// Lag is the number of messages that the remote broker has not yet confirmed.
	Lag int64
	// Error is the most recent error. It stays set after the link is up again.
	Error     string
	ErrorTime time.Time
}

// DeclareForward stores a rule that sends the messages of a queue or a stream to a remote broker. The url is
// coney://host:port/vhost or amqp://user:password@host:port/vhost. Declaring a rule again can change its URL, origin
// and timeout, and keeps its position.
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
	all, err := ask(ctx, v, func(tx *store.Tx, s *core.Session) ([]core.ForwardInfo, error) { return s.Forwards(tx) })
	return convert(all, func(info core.ForwardInfo) ForwardInfo { return ForwardInfo(info) }), err
}

// Thaw turns a snapshot into an ordinary file. Until then a snapshot is frozen: its messages do not expire and are not
// forwarded. Thaw does nothing to a file that is not frozen.
func (b *Broker) Thaw(ctx context.Context) error {
	return b.do(ctx, func(tx *store.Tx, s *core.Session) error {
		_, err := s.Thaw(tx)
		return err
	})
}
