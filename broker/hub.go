package broker

import (
	"context"
	"iter"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// OriginInfo describes a device that sends to a stream or a queue, or a file that was merged or imported there.
type OriginInfo struct {
	Origin    string
	Connected bool
	// LastHeard is when the device last sent anything, even a heartbeat. It is zero if the origin never connected.
	LastHeard time.Time
	// LastOffset and LastTime are the offset and the time that its newest message had on the device. They are nil and
	// zero if it has forwarded none.
	LastOffset *int64
	LastTime   time.Time
	// Lag is how many messages the device had left to send when it was last heard. It is nil if the device did not say.
	Lag *int64
	// Gaps counts the runs of offsets that have not arrived although a later offset has. Missing counts those offsets.
	Gaps, Missing int64
}

// Origins describes the origins of a stream or a queue, sorted by name.
func (v *Vhost) Origins(ctx context.Context, name string) ([]OriginInfo, error) {
	all, err := collect(ctx, v, core.Origins(name))
	return convert(all, func(o core.OriginInfo) OriginInfo {
		return OriginInfo{o.Origin, o.Connected, o.LastHeard, o.LastOffset, o.LastTime, o.Lag, o.Gaps, o.Missing}
	}), err
}

// DeleteOrigin takes a device that is not connected off the list of Origins, until it connects or sends again. Its
// entries stay.
func (v *Vhost) DeleteOrigin(ctx context.Context, name, origin string) error {
	return v.do(ctx, func(tx *store.Tx, s *core.Session) error { return s.DeleteOrigin(tx, name, origin) })
}

// LatestOptions choose among a stream's newest entries. The zero value chooses all.
type LatestOptions struct {
	// Key is a topic pattern, such as "eu.*.temp".
	Key    string
	Origin string
}

// Latest yields the newest entry of each key and origin, sorted by key and then by origin. The stream must have the
// option Latest. The entries are read a page at a time, so they are not all from one moment.
func (v *Vhost) Latest(ctx context.Context, name string, options LatestOptions) iter.Seq2[message.Stored, error] {
	return func(yield func(message.Stored, error) bool) {
		for from, more := "", true; more; {
			read := &core.LatestRead{LatestFilter: core.LatestFilter(options), From: from}
			if err := v.do(ctx, func(tx *store.Tx, s *core.Session) error { return s.ReadLatest(tx, name, read) }); err != nil {
				yield(message.Stored{}, err)
				return
			}
			for i := range read.Page.Entries {
				e := &read.Page.Entries[i]
				stored := e.Stored()
				stored.Offset, stored.Origin = e.Offset, e.Origin
				if !yield(stored, nil) {
					return
				}
			}
			from, more = read.Next, read.Next != ""
		}
	}
}

// DeleteLatest makes a stream forget some of its newest entries, and returns how many. The options must name a key or
// an origin. The entries stay in the stream itself for as long as retention keeps them.
func (v *Vhost) DeleteLatest(ctx context.Context, name string, options LatestOptions) (int64, error) {
	deletion := &core.LatestDeletion{LatestFilter: core.LatestFilter(options)}
	return ask(ctx, v, func(tx *store.Tx, s *core.Session) (int64, error) {
		err := s.DeleteLatest(tx, name, deletion)
		return deletion.Deleted, err
	})
}
