package broker

import (
	"context"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
)

// VhostOptions are a vhost's settings.
type VhostOptions struct {
	// DefaultQueueType is "classic" (the default), "quorum" or "stream". It is the type of a new durable queue that is
	// declared without one. [Vhost.DeclareQueue] never makes a stream, and makes a classic queue if the options do not
	// suit a quorum queue.
	DefaultQueueType string
	// Description and Tags are only stored, for people and tools.
	Description string
	Tags        []string
}

// SetVhost gives a vhost exactly these options, and creates it if it is missing. Its queues keep their types.
func (b *Broker) SetVhost(ctx context.Context, name string, options VhostOptions) error {
	return b.do(ctx, func(tx *store.Tx, s *core.Session) error { return s.SetVhost(tx, name, core.VhostOptions(options)) })
}

// VhostInfo describes a vhost.
type VhostInfo struct {
	Name string
	VhostOptions
}

// DescribeVhost describes a vhost.
func (b *Broker) DescribeVhost(ctx context.Context, name string) (VhostInfo, error) {
	return ask(ctx, &b.Vhost, func(_ *store.Tx, s *core.Session) (VhostInfo, error) {
		v, err := s.DescribeVhost(name)
		return VhostInfo{v.Name, VhostOptions(v.VhostOptions)}, err
	})
}
