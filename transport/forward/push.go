package forward

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/proto/linkwire"
	"github.com/coney/coney/internal/ship/remote"
)

// pusher sends a rule's messages over one link.
type pusher struct {
	*runner
	link remote.Link
	// coney is the same connection if the remote broker knows LINK, and otherwise nil. Unlike link, it does not wait for
	// confirms.
	coney *remote.ConeyPush
	// window is how many messages may be in flight. After a refusal it starts at one and grows with each confirm, so that
	// retries send few messages twice.
	window    atomic.Int64
	overacked atomic.Bool
}

// push connects, and pushes until something fails.
func (r *runner) push(ctx context.Context, target *url.URL) (err error) {
	p := &pusher{runner: r}
	p.window.Store(core.OutflowMessages)
	if r.wasRefused {
		p.window.Store(1)
	}
	options := r.linkOptions(target, "")
	options.Confirmed = p.confirmed
	if p.link, err = remote.Open(ctx, target, options); err != nil {
		return err
	}
	closeLink := closeWhenDone(ctx, stopTimeout, p.link.Close)
	defer closeLink()
	if err := p.start(); err != nil {
		return err
	}
	r.linkOpened()
	failure, outflowErr := p.pump(ctx)
	closeLink()
	if p.coney != nil {
		<-p.coney.Ended()
	}

	first := r.outflow.Rewind()
	wasRefused := failure != nil && !errors.Is(failure, remote.ErrLost) && first != nil
	r.wasRefused = wasRefused || p.window.Load() == 1
	if outflowErr != nil {
		r.closeOutflow()
	} else if wasRefused && r.rule.Kind == core.StreamKind {
		failure = fmt.Errorf("at offset %d: %w", first.Here.Offset, failure)
	}
	return cmp.Or(failure, outflowErr)
}

func (p *pusher) start() (err error) {
	rule := &p.rule
	if rule.Exchange == "" {
		if err := p.link.Ensure(rule.Far, string(rule.Kind)); err != nil {
			return err
		}
	}
	if p.outflow != nil {
		if _, err := p.outflow.Unsent(); err != nil {
			p.closeOutflow()
		}
	}
	if p.outflow == nil {
		outflow, err := p.coreBroker.OpenOutflow(rule.ID)
		if err != nil {
			return err
		}
		p.outflow = outflow
	}
	if coney, ok := p.link.(*remote.Coney); ok && coney.HasLink() {
		p.coney, err = coney.StartPush(remote.PushOptions{
			To: rule.Far, Route: rule.Exchange != "", Queue: rule.Kind == core.QueueKind, Origin: rule.Origin, Host: p.host,
		})
	}
	return err
}

func (r *runner) closeOutflow() {
	if r.outflow != nil {
		r.outflow.Close()
		r.outflow = nil
	}
}

// confirmed may run on the link's own goroutine.
func (p *pusher) confirmed(count int) {
	p.window.Store(min(p.window.Load()+int64(count), core.OutflowMessages))
	p.linkProgressed()
	if !p.outflow.Confirm(count) {
		p.overacked.Store(true)
		_ = p.link.Close() // pump then ends
	}
}

// pump sends messages as they become ready, and keeps the link alive while it is idle. It returns why the link failed, or
// why the outflow did. Both are nil if ctx has ended.
func (p *pusher) pump(ctx context.Context) (failure, outflowErr error) {
	linkEnded, idleTime := p.link.Closed(), p.rule.Timeout
	if p.coney != nil {
		linkEnded, idleTime = p.coney.Ended(), linkwire.HeartbeatInterval(p.rule.Timeout)
	}
	idle, batchDue := time.NewTimer(idleTime), time.NewTimer(p.rule.Batch)
	defer idle.Stop()
	defer batchDue.Stop()
	if p.coney != nil {
		idle.Reset(0) // the broker learns the lag at once
	}
	stopping := ctx.Done()
	for failure == nil {
		unsent, err := p.outflow.Unsent()
		if err != nil || ctx.Err() != nil && unsent.InFlight == 0 {
			return nil, err
		}
		count := min(unsent.Count, int(p.window.Load())-unsent.InFlight)
		if wait := p.rule.Batch - time.Since(unsent.Oldest); count > 0 && wait > 0 && !unsent.Full {
			batchDue.Reset(wait)
		} else if count > 0 && ctx.Err() == nil {
			failure = p.send(count, unsent)
			idle.Reset(idleTime)
			continue
		}
		select {
		case <-p.outflow.Ready():
		case <-batchDue.C:
		case <-idle.C:
			failure = p.keepAlive(unsent.Waiting)
			idle.Reset(idleTime)
		case <-linkEnded:
			failure = p.endCause()
		case <-stopping:
			stopping = nil // wait for the confirms that are due, until closeWhenDone ends the link
		}
	}
	if p.overacked.Load() {
		failure = errors.New("the remote broker confirmed more messages than were sent")
	}
	return failure, nil
}

func (p *pusher) endCause() error {
	if p.coney != nil {
		return p.coney.Err()
	}
	return cmp.Or(p.link.Ping(), remote.ErrLost)
}

func (p *pusher) keepAlive(waiting int64) error {
	if p.coney == nil {
		return p.link.Ping()
	}
	p.coney.Heartbeat(waiting)
	return nil
}

func (p *pusher) send(count int, unsent core.Unsent) error {
	rule, ownName := &p.rule, cmp.Or(p.rule.Origin, p.host)
	// A broker that has tied the user to an origin takes no other. Entries that were pulled from that very stream keep
	// their origins even so, since the broker drops them as repeats.
	onlyOwnOrigin := false
	if p.coney != nil {
		ownName, onlyOwnOrigin = p.coney.Origin, p.coney.Tied && !unsent.Mirrored
	}
	outgoing := p.outflow.Take(count)
	items := make([]remote.Item, count)
	for i := range outgoing {
		out := &outgoing[i]
		if onlyOwnOrigin {
			out.Origin = out.Here
		}
		out.Origin.Name = cmp.Or(out.Origin.Name, ownName)
		items[i] = remote.Item{Message: out.Message, To: rule.Far, Route: rule.Exchange != "", Origin: &out.Origin}
		if rule.Kind == core.QueueKind && codec.HasTTL(out.Message) { // nothing expires in a stream
			items[i].Age = max(time.Since(out.Joined), time.Millisecond)
		}
	}
	if p.coney == nil {
		_, err := p.link.Send(items)
		return err
	}
	p.coney.Send(items, unsent.Waiting-int64(count))
	return nil
}
