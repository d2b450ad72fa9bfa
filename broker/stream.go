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

// SetStream gives a stream exactly these options, and creates the stream if it is missing. A new limit applies to the
// entries that the stream has. Latest applies only to later entries, and cannot be turned off again.
func (v *Vhost) SetStream(ctx context.Context, name string, options stream.Options) error {
	return v.do(ctx, func(tx *store.Tx, s *core.Session) error {
		return s.Update(tx, core.QueueDefinition{Name: name, Kind: core.StreamKind, Stream: options})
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

// Streams describes all the streams, sorted by name.
func (v *Vhost) Streams(ctx context.Context) ([]stream.Info, error) {
	return collect(ctx, v, core.Destinations(core.OwnVhost, core.StreamKind.Includes, (*core.Destination).StreamInfo))
}

// Offsets describes a stream's named consumers.
func (v *Vhost) Offsets(ctx context.Context, name string) ([]stream.OffsetInfo, error) {
	return collect(ctx, v, core.Offsets(name))
}

// SetOffset sets the position from which a stream's named consumer resumes. The consumer must not be reading.
func (v *Vhost) SetOffset(ctx context.Context, name, consumer string, from stream.Position) error {
	return v.do(ctx, func(tx *store.Tx, s *core.Session) error {
		_, err := s.SetOffset(tx, name, consumer, from)
		return err
	})
}

// DeleteOffset deletes the stored offset of a stream's named consumer.
func (v *Vhost) DeleteOffset(ctx context.Context, name, consumer string) error {
	return v.do(ctx, func(tx *store.Tx, s *core.Session) error { return s.DeleteOffset(tx, name, consumer) })
}

// DeclareGroup creates a consumer group that starts at a position in a stream, unless the group exists. Consume also
// creates a missing group.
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

// PendingOptions select a page of a group's pending list.
type PendingOptions struct {
	// Consumer, if set, lists only that consumer's entries.
	Consumer string
	// From is the first id to list.
	From message.ID
	// Count is the most entries to list. The default is 100, and the maximum 1,000.
	Count int
}

// Pending lists the entries that a group has delivered and that are not yet acknowledged, sorted by id.
func (v *Vhost) Pending(ctx context.Context, name, group string, options PendingOptions) ([]stream.PendingInfo, error) {
	return ask(ctx, v, func(tx *store.Tx, s *core.Session) ([]stream.PendingInfo, error) {
		return s.Pending(tx, name, group, core.PendingOptions(options))
	})
}

// ClaimOptions select the pending entries that a consumer takes over.
type ClaimOptions struct {
	// Idle is how long an entry must have been pending.
	Idle time.Duration
	// Count is the most entries to take over. The default is 100, and the maximum 1,000.
	Count int
}

// Claim reassigns the entries that have been pending longest in a group to a named consumer. The consumer gets them at
// once if it is reading, or else when it next reads. To claim entries automatically, set [ConsumeOptions.Claim].
func (v *Vhost) Claim(ctx context.Context, name, group, consumer string, options ClaimOptions) ([]stream.PendingInfo, error) {
	return ask(ctx, v, func(tx *store.Tx, s *core.Session) ([]stream.PendingInfo, error) {
		return s.Claim(tx, name, group, consumer, core.ClaimOptions(options))
	})
}

// PurgeStream drops a stream's entries, and returns how many there were. The offsets of new entries continue from the
// old ones.
func (v *Vhost) PurgeStream(ctx context.Context, name string) (int64, error) {
	return ask(ctx, v, func(tx *store.Tx, s *core.Session) (int64, error) { return s.PurgeStream(tx, name) })
}

// TrimStream drops a stream's oldest entries now, and returns how many. It works even when the disk is full.
func (v *Vhost) TrimStream(ctx context.Context, name string, options stream.TrimOptions) (int64, error) {
	trim := &core.StreamTrim{TrimOptions: options}
	return ask(ctx, v, func(tx *store.Tx, s *core.Session) (int64, error) {
		err := s.TrimStream(tx, name, trim)
		return trim.Dropped, err
	})
}
