package native

import (
	"cmp"
	"sync/atomic"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/proto/linkwire"
	"github.com/coney/coney/internal/store"
)

// An acknowledgement costs as many bytes as a reading does. So a link gets one at most every ackInterval milliseconds,
// unless ackMessages or ackBytes have arrived since the last.
const (
	ackInterval = 400
	ackMessages = core.OutflowMessages / 8
	ackBytes    = 128 << 10
)

// putOverhead is about how much more memory a message with an origin holds than a plain one.
const putOverhead = 256

// pushLink stores the messages that a client pushes.
type pushLink struct {
	*link
	device atomic.Pointer[core.OriginLink] // set once LINK has run

	// Only the loop uses these fields.
	unacked, unackedBytes int
	ackedAt               int64
	acking                store.Task
}

func (p *pushLink) open(tx *store.Tx) (reply []option.Pair, err error) {
	s, o := p.conn.Session, &p.options
	origin := cmp.Or(o.Origin, s.TiedOrigin(), o.Host)
	device, err := s.OpenOriginLink(tx, p.name, o.Route, origin)
	if err != nil {
		return nil, err
	}
	p.device.Store(device)
	p.acking.Do = p.acknowledge
	reply = []option.Pair{{Name: "origin", Text: origin}}
	if s.TiedOrigin() != "" {
		reply = append(reply, option.Pair{Name: "tied", Text: "true"})
	}
	return reply, nil
}

// heard and take run on the parsing goroutine.
func (p *pushLink) heard() {
	if device := p.device.Load(); device != nil {
		device.Heard()
	}
}

func (p *pushLink) take(r *linkwire.Record) error {
	switch r.Kind {
	case linkwire.Lag:
		waiting := r.Count
		p.onLoop(0, func(*store.Tx) { p.device.Load().SetLag(waiting) })
	case linkwire.Message:
		put := &core.Put{Name: p.name, Route: p.options.Route, Origin: new(r.Origin), Age: r.Age, FromQueue: p.options.Queue}
		publication := core.Publication{Message: r.Message, Put: put}
		waiting := r.Waiting
		p.onLoop(r.Size+putOverhead, func(tx *store.Tx) { p.store(tx, publication, waiting) })
	default:
		return unexpectedRecord(r)
	}
	return nil
}

func (p *pushLink) store(tx *store.Tx, publication core.Publication, waiting int64) {
	if _, err := p.conn.Session.Publish(tx, publication); err != nil {
		p.end(tx, linkwire.Refused, err)
		return
	}
	p.device.Load().SetLag(waiting)
	p.unacked++
	p.unackedBytes += len(publication.Message.Body)
	if due := p.ackedAt + ackInterval; due <= tx.Now() || p.unacked >= ackMessages || p.unackedBytes >= ackBytes {
		tx.BeforeCommit(&p.acking)
	} else {
		tx.NoLaterThan(&p.acking, due)
	}
}

func (p *pushLink) acknowledge(tx *store.Tx) {
	tx.Cancel(&p.acking)
	if p.unacked > 0 {
		p.conn.JoinBatch(tx)
		p.conn.Staged = linkwire.AppendAck(p.conn.Staged, p.unacked)
		p.unacked, p.unackedBytes, p.ackedAt = 0, 0, tx.Now()
	}
}
