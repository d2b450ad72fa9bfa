package remote

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/proto/linkwire"
	"github.com/coney/coney/stream"
)

// A coneyPull stops reading while it holds this many items or bytes that Receive has not returned.
const (
	pulledItems = 2048
	pulledBytes = 1 << 20
)

// ConeyPullOptions add to the PullOptions of a coney.
type ConeyPullOptions struct {
	// Key is a pattern for the routing keys of a stream's entries.
	Key string `opt:"key"`
	// Puller tells this client from others. The broker ends an earlier link of the same puller to the same queue.
	Puller string `opt:"puller"`
}

// coneyPull is the Source of a coney.
type coneyPull struct {
	link     *linkEnd
	origin   string // the name for the origin of messages that were first stored in that coney
	isStream bool
	lag      atomic.Int64
	workers  sync.WaitGroup
	received []Incoming // the result of the last Receive

	mu      sync.Mutex
	changed sync.Cond
	arrived []Incoming
	times   []time.Time // when each item arrived
	bytes   int
	closed  bool
}

// PullConey is Pull for a coney.
func PullConey(ctx context.Context, u *url.URL, o Options, from PullOptions, options ConeyPullOptions) (source Source, err error) {
	link, err := Open(ctx, u, o)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = link.Close() })()
	if from.Position != "" { // what is missing was a stream
		from.Kind = "stream"
	}
	if c, ok := link.(*Coney); !ok || !c.HasLink() {
		err = errors.New("the remote coney is too old to be pulled from on this port: upgrade it, or pull from its AMQP port with amqp://")
	} else if err = c.Ensure(from.From, from.Kind); err == nil {
		source, err = c.startPull(from, options, u.Hostname())
	}
	if err != nil {
		_ = link.Close()
	}
	return source, err
}

func (c *Coney) startPull(from PullOptions, options ConeyPullOptions, origin string) (Source, error) {
	link, err := c.startLink(from.From, option.Pairs(struct {
		Pull     bool            `opt:"pull"`
		From     stream.Position `opt:"from"`
		Position string          `opt:"position"`
		ConeyPullOptions
	}{true, from.Start, from.Position, options}), from.maxMessageBytes())
	if err != nil {
		return nil, err
	}
	p := &coneyPull{link: link, origin: origin, isStream: c.client.Option("kind") == "stream"}
	p.changed.L = &p.mu
	if position := c.client.Option("position"); position != "" && position != from.Position {
		p.add(Incoming{Position: position}, len(position))
	}
	link.read(p.take)
	p.workers.Go(p.sendHeartbeats)
	return p, nil
}

func (p *coneyPull) sendHeartbeats() {
	ticker := time.NewTicker(linkwire.HeartbeatInterval(p.link.timeout))
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			p.link.write(linkwire.AppendAck(nil, 0))
		case <-p.link.ended:
			p.markClosed()
			return
		}
	}
}

func (p *coneyPull) markClosed() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.changed.Broadcast()
}

func (p *coneyPull) take(r *linkwire.Record) error {
	switch r.Kind {
	case linkwire.Ack: // a heartbeat
	case linkwire.Lag:
		p.lag.Store(r.Count)
	case linkwire.Notice:
		p.add(Incoming{Missed: errors.New(r.Text)}, len(r.Text))
	case linkwire.Position:
		p.add(Incoming{Position: r.Text}, len(r.Text))
	default:
		origin := r.Origin
		origin.Name = cmp.Or(origin.Name, p.origin)
		p.lag.Store(r.Waiting)
		p.add(Incoming{Message: r.Message, Origin: &origin, Age: r.Age, FromStream: p.isStream}, r.Size)
	}
	return nil
}

func (p *coneyPull) add(item Incoming, size int) {
	now := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	for !p.closed && (len(p.arrived) >= pulledItems || p.bytes >= pulledBytes) {
		p.changed.Wait()
	}
	if !p.closed {
		p.arrived, p.times, p.bytes = append(p.arrived, item), append(p.times, now), p.bytes+size
		p.changed.Broadcast()
	}
}

func (p *coneyPull) Receive() ([]Incoming, error) {
	p.mu.Lock()
	for len(p.arrived) == 0 && !p.closed {
		p.changed.Wait()
	}
	items := p.arrived
	for i := range items {
		items[i].Age += time.Since(p.times[i])
	}
	p.arrived, p.times, p.bytes = nil, p.times[:0], 0
	p.changed.Broadcast()
	p.mu.Unlock()
	if len(items) > 0 {
		p.received = items
		return items, nil
	}
	<-p.link.ended
	return nil, p.link.err
}

// Confirm has nothing to send for a stream, whose position is kept on this side.
func (p *coneyPull) Confirm(n int) error {
	if count := CountMessages(p.received[:n]); !p.isStream && count > 0 {
		p.link.write(linkwire.AppendAck(nil, int(count)))
	}
	p.received = nil
	return nil
}

func (p *coneyPull) Lag() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lag.Load() + CountMessages(p.arrived)
}

func (p *coneyPull) Close() error {
	_ = p.link.socket.Close() // an error loses nothing, since only confirmed messages count as pulled
	p.markClosed()
	p.workers.Wait()
	return nil
}
