// Package stream is an append-only log that any number of consumers read from where they like.
//
//   - An entry has an offset (0, 1, 2, …) and an id, and both rise whatever the clock does.
//   - Reading removes nothing. Retention drops the oldest entries, a whole segment at a time.
//   - A named consumer's offset, and a group's pending entries, survive a restart.
//
// An app needs only [Options], [Position] and the Info types, which package broker takes and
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
	// MaxBytes drops the oldest segments while the bodies add up to more. The newest segment stays.
	MaxBytes int64 `opt:"max-bytes,size" help:"keep at most this many bytes of bodies, such as 20MB"`
	// MaxLength drops the oldest segment whenever this many entries would remain.
	MaxLength int64 `opt:"max-length" help:"keep this many of the newest entries, and up to a segment more"`
	// SegmentBytes ends a segment once its bodies add up to this. Unless it is set, a segment ends
	// at 8 MiB or at an eighth of any limit above.
	SegmentBytes int64 `opt:"segment-bytes,size" help:"size of the segments that retention drops whole (default 8MiB, or an eighth of a limit)"`
	// Record gives the stream a copy of every message that is published in its vhost.
	Record bool `opt:"record" help:"get a copy of everything that is published in the vhost"`
}

// Check says why no stream could be declared with these options, or returns nil.
func (o Options) Check() error {
	if min(int64(o.MaxAge), o.MaxBytes, o.MaxLength, o.SegmentBytes) < 0 {
		return fault.Invalid("a stream's limits cannot be negative")
	}
	return nil
}

// Info describes a stream at one moment.
type Info struct {
	Name string `opt:"name,always"`
	// Length counts the entries, and Bytes their bodies.
	Length int64 `opt:"length,always"`
	Bytes  int64 `opt:"bytes,always"`
	// FirstOffset is the oldest that is kept, and LastOffset the newest so far, or -1.
	FirstOffset int64      `opt:"first-offset,always"`
	LastOffset  int64      `opt:"last-offset,always"`
	LastID      message.ID `opt:"last-id,always"`
	Segments    int64      `opt:"segments,always"`
	// Consumers counts those that are reading now.
	Consumers int `opt:"consumers,always"`
	Groups    int `opt:"groups,always"`
	// Delayed messages wait for their time, and are not yet among the entries.
	Delayed int64 `opt:"delayed"`
	// Policy names the policy that applies, if any. Options are the settings in force, which combine
	// its own with those that were Declared.
	Policy string `opt:"policy"`
	Options
	Declared Options
}

// OffsetInfo describes a named consumer.
type OffsetInfo struct {
	Consumer string `opt:"consumer,always"`
	// Offset is where it resumes, and Lag how many offsets lie from there to the end.
	Offset int64 `opt:"offset,always"`
	Lag    int64 `opt:"lag,always"`
}

// GroupInfo describes a consumer group.
type GroupInfo struct {
	Name      string `opt:"name,always"`
	Consumers int    `opt:"consumers,always"`
	Pending   int64  `opt:"pending,always"`
	// LastID is the last entry handed out, and Lag how many offsets lie after it.
	LastID message.ID `opt:"last-id,always"`
	Lag    int64      `opt:"lag,always"`
}

// PendingInfo describes an entry that a group has handed out and that is not acknowledged.
type PendingInfo struct {
	ID     message.ID `opt:"id,always"`
	Offset int64      `opt:"offset,always"`
	// Consumer holds the entry. It is empty if the entry was released for any to take.
	Consumer   string        `opt:"consumer,always"`
	Idle       time.Duration `opt:"idle,always"`
	Deliveries int64         `opt:"deliveries,always"`
}
