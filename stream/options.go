// Package stream is an append-only log. Any number of consumers can read it, each from a position of its choice.
//
//   - An entry has an offset (0, 1, 2, …) and an id, and both rise even if the clock is set back.
//   - Reading removes nothing. Retention drops the oldest entries, a whole segment at a time.
//   - A named consumer's offset, and a group's pending entries, survive a restart.
//
// An app needs only [Options], [TrimOptions], [Position] and the Info types, which package broker takes and
// returns. The rest is the engine: it runs inside the broker's transaction, which no other module
// can obtain, and is not part of the API.
package stream

import (
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/message"
)

// Options are a stream's settings. The zero value keeps everything.
type Options struct {
	// MaxAge drops a segment once its newest entry is this old.
	MaxAge time.Duration `opt:"max-age" help:"drop entries older than this, such as 7d"`
	// MaxBytes drops the oldest segments while the total size of the bodies exceeds it. The newest segment is always
	// kept.
	MaxBytes int64 `opt:"max-bytes,size" help:"keep at most this many bytes of bodies, such as 20MB"`
	// MaxLength drops the oldest segment whenever at least this many entries would remain.
	MaxLength int64 `opt:"max-length" help:"keep this many of the newest entries, and up to a segment more"`
	// SegmentBytes ends a segment once its bodies reach this size. By default a segment ends at 8 MiB, or at an eighth
	// of any limit above if that comes first.
	SegmentBytes int64 `opt:"segment-bytes,size" help:"size of the segments that retention drops whole (default 8MiB, or an eighth of a limit)"`
	// Record gives the stream a copy of every message that is published in its vhost.
	Record bool `opt:"record" help:"get a copy of everything that is published in the vhost"`
	// Latest keeps a copy of the newest entry of each key and origin, also after the entry itself has been dropped.
	Latest bool `opt:"latest" help:"keep the newest entry of each key and origin, also past retention"`
}

// Check returns an error if these options are not valid for a stream.
func (o Options) Check() error {
	if min(int64(o.MaxAge), o.MaxBytes, o.MaxLength, o.SegmentBytes) < 0 {
		return fault.Invalid("a stream's limits cannot be negative")
	}
	return nil
}

// TrimOptions say which of a stream's oldest entries to drop. An entry is dropped if any option says so. Unlike
// retention, they are exact, and do not wait for a whole segment.
type TrimOptions struct {
	// MaxLength keeps at most this many entries, and MaxBytes at most this many bytes of bodies.
	MaxLength *int64 `opt:"max-length" help:"keep at most this many entries"`
	MaxBytes  *int64 `opt:"max-bytes,size" help:"keep at most this many bytes of bodies, such as 20MB"`
	// MaxAge drops the entries that were appended longer ago.
	MaxAge *time.Duration `opt:"max-age" help:"drop entries older than this, such as 7d"`
	// Before drops the entries before a position.
	Before Position `opt:"before" help:"drop the entries before this offset, id or time"`
}

// Info describes a stream at one moment.
type Info struct {
	Name string `opt:"name,always"`
	// Length is the number of entries, and Bytes the total size of their bodies.
	Length int64 `opt:"length,always"`
	Bytes  int64 `opt:"bytes,always"`
	// FirstOffset is the oldest offset that is kept. LastOffset is the newest offset so far, or -1.
	FirstOffset int64      `opt:"first-offset,always"`
	LastOffset  int64      `opt:"last-offset,always"`
	LastID      message.ID `opt:"last-id,always"`
	Segments    int64      `opt:"segments,always"`
	// Consumers is the number of consumers that are reading now.
	Consumers int `opt:"consumers,always"`
	Groups    int `opt:"groups,always"`
	// Delayed is the number of messages that are not due yet. They are not counted as entries.
	Delayed int64 `opt:"delayed"`
	// SuperStream names the super stream of which the stream is a partition, if any.
	SuperStream string `opt:"super-stream"`
	// Policy names the policy that applies, if any. Options are the settings in force, which combine the policy's
	// settings with the Declared ones.
	Policy string `opt:"policy"`
	Options
	Declared Options
}

// OffsetInfo describes a named consumer.
type OffsetInfo struct {
	Consumer string `opt:"consumer,always"`
	// Offset is where the consumer resumes. Lag is the number of entries from there to the end of the stream.
	Offset int64 `opt:"offset,always"`
	Lag    int64 `opt:"lag,always"`
}

// GroupInfo describes a consumer group.
type GroupInfo struct {
	Name      string `opt:"name,always"`
	Consumers int    `opt:"consumers,always"`
	Pending   int64  `opt:"pending,always"`
	// LastID is the id of the last entry that the group has delivered. Lag is the number of entries after that one.
	LastID message.ID `opt:"last-id,always"`
	Lag    int64      `opt:"lag,always"`
}

// PendingInfo describes an entry that a group has delivered and that is not yet acknowledged.
type PendingInfo struct {
	ID     message.ID `opt:"id,always"`
	Offset int64      `opt:"offset,always"`
	// Consumer holds the entry. It is empty if the entry was released, so that any consumer can take it.
	Consumer   string        `opt:"consumer,always"`
	Idle       time.Duration `opt:"idle,always"`
	Deliveries int64         `opt:"deliveries,always"`
}
