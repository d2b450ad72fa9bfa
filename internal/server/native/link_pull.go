package native

import (
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/proto/linkwire"
	"github.com/coney/coney/internal/store"
)

// These are in milliseconds. A client that is behind is told of a change in its lag every lagInterval. A client whose key
// matches nothing is told its new position every skipInterval, which costs it a commit.
const (
	lagInterval  = 1000
	skipInterval = 300_000
)

// pullLink sends a queue or a stream to a client that pulls. It is the [core.Receiver] of its feed.
type pullLink struct {
	*link

	// Only the loop uses these fields.
	feed      *core.Feed
	encoder   linkwire.Encoder
	position  string // the last that was sent
	reporting store.Task
}

func (p *pullLink) open(tx *store.Tx) (reply []option.Pair, err error) {
	if p.feed, err = p.conn.Session.OpenFeed(tx, p.name, p.options.FeedOptions, p, p.notice); err != nil {
		return nil, err
	}
	p.reporting.Do, p.position = p.report, p.feed.Position(tx)
	tx.AfterCommand(&p.reporting)
	// The position goes ahead of the first entry, so that a rule which starts at the end keeps that place.
	if p.position != "" {
		reply = []option.Pair{{Name: "position", Text: p.position}}
	}
	return append(reply, option.Pair{Name: "kind", Text: string(p.feed.Kind())}), nil
}

// take runs on the parsing goroutine.
func (p *pullLink) take(r *linkwire.Record) error {
	if r.Kind != linkwire.Ack {
		return unexpectedRecord(r)
	}
	if count := r.Count; count > 0 {
		p.onLoop(0, func(tx *store.Tx) {
			p.conn.NoReply()
			if err := p.feed.Confirm(tx, count); err != nil {
				p.end(tx, linkwire.Closed, err)
			}
		})
	}
	return nil
}

func (p *pullLink) Congested() bool { return p.conn.Congested() }
func (p *pullLink) Overrun() bool   { return false }

func (p *pullLink) Deliver(tx *store.Tx, d *core.Delivery) {
	c := p.conn
	c.JoinBatch(tx)
	out := p.feed.Outgoing(tx, d)
	var age time.Duration
	if codec.HasTTL(out.Message) {
		age = max(time.Since(out.Joined), time.Millisecond)
	}
	c.Staged = p.encoder.AppendHead(c.Staged, out.Message, &out.Origin, age, p.feed.Waiting(tx))
	c.AppendBody(out.Message.Body)
	tx.BeforeCommit(&p.reporting)
}

func (p *pullLink) Cancelled(_ *store.Tx, _ *core.Consumer, cause error) { p.conn.Disconnect(cause) }

func (p *pullLink) notice(tx *store.Tx, text string) {
	p.conn.JoinBatch(tx)
	p.conn.Staged = linkwire.AppendText(p.conn.Staged, linkwire.Notice, text)
}

// report sends the position and the lag, if they have changed.
func (p *pullLink) report(tx *store.Tx) {
	c := p.conn
	c.JoinBatch(tx)
	p.feed.NoteMissed(tx)
	if position := p.feed.Position(tx); position != p.position {
		c.Staged, p.position = linkwire.AppendText(c.Staged, linkwire.Position, position), position
	}
	waiting := p.feed.Waiting(tx)
	if waiting != p.encoder.Waiting() {
		c.Staged = p.encoder.AppendLag(c.Staged, waiting)
	}
	if waiting > 0 || p.feed.AwaitsConfirms() || c.Congested() {
		tx.NoLaterThan(&p.reporting, tx.Now()+lagInterval)
	} else if p.options.Key != "" {
		tx.NoLaterThan(&p.reporting, tx.Now()+skipInterval)
	}
}
