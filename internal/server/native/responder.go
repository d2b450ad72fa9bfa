package native

import (
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/server/conn"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// responder is the caller's session and the place where its replies are staged. It is all that a stateless
// verb needs. A connection has a responder, and so does a [Call].
type responder struct {
	proto.Encoder
	// out is the outbox that Encoder appends to.
	out     *conn.Outbox
	parts   partWriter
	session *core.Session
	ref     string // the JSON reference of the command that is running
}

// partWriter stages a reply that takes several batches.
type partWriter interface {
	// partEncoder makes room for a small part of the reply, and returns the encoder that stages it.
	partEncoder(tx *store.Tx) proto.Encoder
	// continueReply leaves the rest of the reply for the next batch. The action returns its result.
	continueReply() error
	// finishReply is called after the last byte of the reply. The action returns its result.
	finishReply(tx *store.Tx) error
}

// stageIn directs the following frames to an outbox.
func (r *responder) stageIn(out *conn.Outbox) { r.out, r.Out = out, &out.Staged }

// ok stages a reply with these options.
func (r *responder) ok(pairs ...option.Pair) error {
	r.OpenReply(r.ref, true)
	r.Pairs(pairs)
	r.EndFrame()
	return nil
}

// done stages a reply with no options, unless there is an error.
func (r *responder) done(err error) error {
	if err != nil {
		return err
	}
	return r.ok()
}

// count stages a reply with a count, unless there is an error.
func (r *responder) count(n int64, err error) error {
	if err == nil {
		r.OpenReply(r.ref, true)
		r.Number("count", n)
		r.EndFrame()
	}
	return err
}

// show stages a reply with info's fields as its options, unless there is an error.
func show[T any](r *responder, info T, err error) error {
	if err != nil {
		return err
	}
	return r.ok(option.Pairs(info)...)
}

// list stages a reply with a list, unless there is an error.
func list[T any](r *responder, items []T, err error) error {
	if err == nil {
		r.OpenList(r.ref, len(items), func(i int) { r.Pairs(option.Pairs(items[i])) })
		r.EndFrame()
	}
	return err
}

// endPage ends a reply that holds one page of a list. next is the from option for the next page, or negative if this
// page is the last.
func (r *responder) endPage(next int64) {
	if next >= 0 {
		r.Number("next", next)
	}
	r.EndFrame()
}

// storedMessage stages the fields of a message. details adds its time, origin, position and count of deliveries.
func (r *responder) storedMessage(tx *store.Tx, from *core.Destination, row *store.MessageRow, details bool) {
	var where core.Whereabouts
	if details {
		where = from.Whereabouts(tx, row)
	}
	r.messageAt(from, row, where, details)
}

// messageAt is storedMessage for a caller that has the message's whereabouts already.
func (r *responder) messageAt(from *core.Destination, row *store.MessageRow, where core.Whereabouts, details bool) {
	r.Routing(row.Message)
	if from != nil && from.Stream != nil {
		r.OffsetAndID(stream.Offset(row), row.ID)
	} else if from != nil && from.Queue != nil && details {
		r.Number("position", where.Place)
	}
	if details {
		r.time("time", time.UnixMilli(row.Time))
		if o := where.Origin; o != nil {
			r.Text("origin", o.Name)
			r.Number("origin-offset", o.Offset)
			r.time("origin-time", o.Time)
		}
	}
	if row.Deliveries > 0 {
		r.Literal("redelivered", "true")
		if details {
			r.Number("deliveries", row.Deliveries)
		}
	}
	r.content(row.Message)
}

func (r *responder) time(name string, t time.Time) { r.Text(name, t.UTC().Format(option.TimeLayout)) }

// content stages a message's properties, headers and body. It must be the last part of a frame.
func (r *responder) content(m *message.Message) {
	r.Properties(m)
	if len(m.Headers) > 0 {
		r.Headers(m.Headers)
	}
	if r.JSON {
		r.JSONBody(m.Body)
		return
	}
	r.out.Staged = proto.AppendBodyMark(r.out.Staged, m.Body)
	r.out.AppendBody(m.Body)
}
