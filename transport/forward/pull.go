package forward

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/ship/remote"
)

// longestStorePause is the longest pause between two tries to store a pulled message that this broker has refused.
const longestStorePause = 2 * time.Second

// pull connects, and pulls until something fails.
func (r *runner) pull(ctx context.Context, target *url.URL) error {
	source, err := r.openSource(ctx, target)
	if err != nil {
		return err
	}
	var unstored atomic.Int64 // the messages that have been received
	r.rule.Link.RemoteLag.Store(new(func() (int64, bool) {
		lag := source.Lag()
		return max(lag, 0) + unstored.Load(), lag >= 0
	}))
	defer r.rule.Link.RemoteLag.Store(nil)
	// Storing and confirming is quick, and must not be cut in two. So only Receive is interrupted at once.
	defer closeWhenDone(ctx, stopTimeout, source.Close)()
	r.linkOpened()
	for ctx.Err() == nil {
		stopInterrupting := context.AfterFunc(ctx, func() { _ = source.Close() })
		items, err := source.Receive()
		if !stopInterrupting() || err != nil {
			return err
		}
		stored, err := r.store(ctx, items, &unstored)
		if err := errors.Join(err, source.Confirm(stored)); err != nil {
			return err
		}
	}
	return nil
}

func (r *runner) openSource(ctx context.Context, target *url.URL) (remote.Source, error) {
	identity, position, err := r.coreBroker.StartPull(r.rule.ID)
	if err != nil {
		return nil, err
	}
	from := remote.PullOptions{
		From: r.rule.Far, Kind: string(r.rule.Kind), Start: r.rule.From, Position: position, MaxMessageBytes: r.coreBroker.Config().MaxMessageBytes,
	}
	if target.Scheme != "coney" && target.Scheme != "coneys" {
		return remote.Pull(ctx, target, r.linkOptions(target, identity), from)
	}
	return remote.PullConey(ctx, target, r.linkOptions(target, identity), from, remote.ConeyPullOptions{Key: r.rule.Key, Puller: identity + " " + r.host})
}

// store returns how many items it has stored. While this broker refuses one, as a full queue does, store keeps the link
// open and tries again, so that nothing is fetched twice.
func (r *runner) store(ctx context.Context, items []remote.Incoming, unstored *atomic.Int64) (stored int, err error) {
	rest := make([]core.Pulled, len(items))
	for i, item := range items {
		rest[i] = core.Pulled{Message: item.Message, Origin: item.Origin, Age: item.Age, Position: item.Position, FromStream: item.FromStream}
		if item.Missed != nil {
			_ = r.coreBroker.ReportMissed(r.rule.ID, item.Missed.Error()) // this fails only if the rule or the broker is going away
		}
	}
	defer unstored.Store(0)
	pause, wasRefused := firstPause, false
	for len(rest) > 0 {
		unstored.Store(remote.CountMessages(items[stored:]))
		count, refusal, err := r.coreBroker.StorePulled(r.rule.ID, rest)
		stored, rest = stored+count, rest[count:]
		if err != nil {
			return stored, err
		}
		if refusal == nil {
			continue
		}
		unstored.Store(remote.CountMessages(items[stored:]))
		r.setBlocked(fmt.Errorf("a pulled message cannot be stored here: %w", refusal))
		began := time.Now()
		if !sleep(ctx, pause) {
			return stored, ctx.Err()
		}
		for i := range rest {
			rest[i].Age += time.Since(began)
		}
		pause, wasRefused = min(2*pause, longestStorePause), true
	}
	if wasRefused {
		r.setBlocked(nil)
	}
	r.linkProgressed()
	return stored, nil
}
