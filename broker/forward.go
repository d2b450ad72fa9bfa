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
	// Name tells apart the rules of a vhost. It is the source's name unless set.
	Name string
	// As is the queue or stream on the far side, which is created if it is missing. It is the source's
	// name unless set. With Exchange, the messages are published there instead, each with its own key.
	As       string
	Exchange string
	// From is where a new rule starts in a stream. It is the first entry unless set.
	From stream.Position
	// Origin is what a far coney shows as the entries' origin. It is the machine's name unless set.
	Origin string
	// Timeout is how long a silent link is trusted. It is 30 seconds unless set.
	Timeout time.Duration
}

// ForwardInfo describes a forwarding rule at one moment.
type ForwardInfo struct {
	Name   string
	Source string
	// URL has no password.
	URL      string
	As       string
	Exchange string
	// State is "up" or "down" while the rules are being run, and otherwise "stopped" or "frozen".
	State string
	// Lag counts the messages that the far side has yet to confirm.
	Lag int64
	// Error is the last thing that went wrong, even if the link is up again.
	Error     string
	ErrorTime time.Time
}

// DeclareForward stores a rule that sends a queue or a stream to coney://host:port/vhost or
// amqp://user:password@host:port/vhost. Declared again, a rule can change its login, origin and
// timeout, and keeps its position. Package transport/forward carries the rules out.
func (v *Vhost) DeclareForward(ctx context.Context, source, url string, options ForwardOptions) error {
	return v.do(ctx, func(tx *store.Tx, s *core.Session) error {
		return s.DeclareForward(tx, source, url, core.ForwardOptions(options))
	})
}

// DeleteForward deletes a rule and its position.
func (v *Vhost) DeleteForward(ctx context.Context, name string) error {
	return v.do(ctx, func(tx *store.Tx, s *core.Session) error { return s.DeleteForward(tx, name) })
}

// Forwards describes the rules, oldest first.
func (v *Vhost) Forwards(ctx context.Context) ([]ForwardInfo, error) {
	all, err := ask(ctx, v, func(tx *store.Tx, s *core.Session) ([]core.ForwardInfo, error) { return s.Forwards(tx) })
	return convert(all, func(info core.ForwardInfo) ForwardInfo { return ForwardInfo(info) }), err
}

// Thaw makes a snapshot an ordinary file, whose messages expire and are forwarded. It does nothing to
// a file that is not frozen.
func (b *Broker) Thaw(ctx context.Context) error {
	return b.do(ctx, func(tx *store.Tx, s *core.Session) error {
		_, err := s.Thaw(tx)
		return err
	})
}
