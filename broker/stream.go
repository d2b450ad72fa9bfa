package broker

import (
	"context"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// DeclareStream creates a stream. If it exists with other options, the error wraps [message.ErrConflict].
func (v *Vhost) DeclareStream(ctx context.Context, name string, options stream.Options) error {
	return v.do(ctx, func(tx *store.Tx, s *core.Session) error {
		_, err := s.DeclareStream(tx, name, options)
		return err
	})
}

// DeleteStream deletes a stream with its entries, offsets, groups and bindings, and ends its consumers.
func (v *Vhost) DeleteStream(ctx context.Context, name string, options DeleteOptions) error {
	return v.delete(ctx, core.StreamKind, name, options)
}

// Stream describes a stream.
func (v *Vhost) Stream(ctx context.Context, name string) (stream.Info, error) {
	return ask(ctx, v, func(_ *store.Tx, s *core.Session) (stream.Info, error) { return s.Stream(name) })
}

// Streams describes all the streams, by name.
func (v *Vhost) Streams(ctx context.Context) ([]stream.Info, error) {
	return collect(ctx, v, core.Destinations(core.OwnVhost, core.StreamKind.Includes, (*core.Destination).StreamInfo))
}

// Offsets describes a stream's named consumers.
func (v *Vhost) Offsets(ctx context.Context, name string) ([]stream.OffsetInfo, error) {
	return ask(ctx, v, func(_ *store.Tx, s *core.Session) ([]stream.OffsetInfo, error) { return s.Offsets(name) })
}

// SetOffset makes a stream's named consumer, which must not be reading, resume from a position.
func (v *Vhost) SetOffset(ctx context.Context, name, consumer string, from stream.Position) error {
	return v.do(ctx, func(tx *store.Tx, s *core.Session) error {
		_, err := s.SetOffset(tx, name, consumer, from)
		return err
	})
}

// DeleteOffset forgets a stream's named consumer.
func (v *Vhost) DeleteOffset(ctx context.Context, name, consumer string) error {
	return v.do(ctx, func(tx *store.Tx, s *core.Session) error { return s.DeleteOffset(tx, name, consumer) })
}

// DeclareGroup creates a stream's consumer group at a position, unless it exists. Consume does so too.
func (v *Vhost) DeclareGroup(ctx context.Context, name, group string, from stream.Position) error {
	return v.do(ctx, func(tx *store.Tx, s *core.Session) error { return s.DeclareGroup(tx, name, group, from) })
}

// DeleteGroup deletes a group with its pending list, and ends its consumers.
func (v *Vhost) DeleteGroup(ctx context.Context, name, group string) error {
	return v.do(ctx, func(tx *store.Tx, s *core.Session) error { return s.DeleteGroup(tx, name, group) })
}

// Groups describes a stream's groups.
func (v *Vhost) Groups(ctx context.Context, name string) ([]stream.GroupInfo, error) {
	return collect(ctx, v, core.Groups(name))
}

// PendingOptions choose a page of a group's pending list.
type PendingOptions struct {
	// Consumer lists only what that one holds.
	Consumer string
	// From is the first id to list.
	From message.ID
	// Count is 100 unless set, and at most 1,000.
	Count int
}

// Pending lists the entries that a group has handed out and that are not acknowledged, by id.
func (v *Vhost) Pending(ctx context.Context, name, group string, options PendingOptions) ([]stream.PendingInfo, error) {
	return ask(ctx, v, func(tx *store.Tx, s *core.Session) ([]stream.PendingInfo, error) {
		return s.Pending(tx, name, group, core.PendingOptions(options))
	})
}

// ClaimOptions choose the pending entries that a consumer takes over.
type ClaimOptions struct {
	// Idle is how long they must have been pending.
	Idle time.Duration
	// Count is 100 unless set, and at most 1,000.
	Count int
}

// Claim gives a group's longest idle entries to a named consumer, which gets them at once if it is
// reading, and otherwise when it next does. [ConsumeOptions.Claim] does the same by itself.
func (v *Vhost) Claim(ctx context.Context, name, group, consumer string, options ClaimOptions) ([]stream.PendingInfo, error) {
	return ask(ctx, v, func(tx *store.Tx, s *core.Session) ([]stream.PendingInfo, error) {
		return s.Claim(tx, name, group, consumer, core.ClaimOptions(options))
	})
}

// PurgeStream drops a stream's entries, and returns how many there were. Its offsets go on rising.
func (v *Vhost) PurgeStream(ctx context.Context, name string) (int64, error) {
	return ask(ctx, v, func(tx *store.Tx, s *core.Session) (int64, error) { return s.PurgeStream(tx, name) })
}
