package forward

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/ship/remote"
)

const (
	firstPause   = 100 * time.Millisecond
	longestPause = 30 * time.Second
	// stopTimeout is how long a rule that is stopping waits for outstanding confirms.
	stopTimeout = 500 * time.Millisecond
)

// runner carries out one rule.
type runner struct {
	coreBroker *core.Broker
	rule       core.Rule
	log        *slog.Logger
	outflow    *core.Outflow // nil until a link has been up
	up         bool
	pause      time.Duration
}

func newRunner(coreBroker *core.Broker, rule core.Rule) *runner {
	host, _ := os.Hostname() // without a host name the origin has no name, which is only for display
	rule.Origin, rule.Timeout = cmp.Or(rule.Origin, host), cmp.Or(rule.Timeout, remote.DefaultTimeout)
	return &runner{coreBroker: coreBroker, rule: rule, log: coreBroker.Config().Log.With("rule", rule.Name, "vhost", rule.Vhost), pause: firstPause}
}

func (r *runner) run(ctx context.Context) {
	defer r.closeOutflow()
	for first := true; ; first = false {
		err := r.useLink(ctx)
		if ctx.Err() != nil {
			return
		}
		if r.up || first {
			r.log.Warn("forwarding is down, and will be tried again", "cause", err)
		}
		r.up = false
		_ = r.coreBroker.ReportLink(r.rule.ID, err) // this fails only if the rule or the broker is going away
		// The jitter keeps many devices from reconnecting at the same moment when their server returns.
		select {
		case <-time.After(r.pause/2 + rand.N(r.pause/2)):
			r.pause = min(2*r.pause, longestPause)
		case <-ctx.Done():
			return
		}
	}
}

func (r *runner) closeOutflow() {
	if r.outflow != nil {
		r.outflow.Close()
		r.outflow = nil
	}
}

// useLink connects, and forwards until something fails.
func (r *runner) useLink(ctx context.Context) error {
	target, err := remote.Parse(r.rule.URL)
	if err != nil {
		return err
	}
	link, err := remote.Dial(ctx, target, r.rule.Timeout)
	if err != nil {
		return err
	}
	finished, closed := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(closed)
		select {
		case <-finished:
		case <-ctx.Done():
			select {
			case <-finished:
			case <-time.After(stopTimeout):
			}
		}
		_ = link.Close() // an error loses nothing, since only confirmed messages count as sent
	}()
	defer func() {
		close(finished)
		<-closed
	}()
	if r.rule.Exchange == "" {
		if err := link.Ensure(cmp.Or(r.rule.As, r.rule.Source), string(r.rule.Kind)); err != nil {
			return err
		}
	}
	if r.outflow == nil {
		outflow, err := r.coreBroker.OpenOutflow(r.rule.ID)
		if err != nil {
			return err
		}
		r.outflow = outflow
	}
	return r.pump(ctx, link)
}

// pump sends the rule's messages as they become ready, and pings the link while it is idle.
func (r *runner) pump(ctx context.Context, link remote.Link) (failure error) {
	for confirmed := 0; ; {
		unsent, err := r.outflow.Advance(confirmed)
		if err != nil {
			r.closeOutflow()
		}
		if err := cmp.Or(failure, err, ctx.Err()); err != nil {
			return err
		}
		// A link counts as up once a message is confirmed, or if there is nothing to send.
		if !r.up && (confirmed > 0 || len(unsent) == 0) {
			r.up, r.pause = true, firstPause
			r.log.Info("forwarding is up")
			_ = r.coreBroker.ReportLink(r.rule.ID, nil) // the next Advance reports a failure
		}
		confirmed = 0
		if len(unsent) > 0 {
			confirmed, failure = link.Send(r.items(unsent))
			wasRefused := failure != nil && !errors.Is(failure, remote.ErrLost) && confirmed < len(unsent)
			if wasRefused && r.rule.Kind == core.StreamKind {
				failure = fmt.Errorf("at offset %d: %w", unsent[confirmed].Offset, failure)
			}
			continue
		}
		select {
		case <-r.outflow.Ready():
		case <-time.After(r.rule.Timeout):
			failure = link.Ping()
		case <-ctx.Done():
		}
	}
}

func (r *runner) items(unsent []core.Outgoing) []remote.Item {
	items := make([]remote.Item, len(unsent))
	for i := range unsent {
		out := &unsent[i]
		out.Origin.Name = cmp.Or(out.Origin.Name, r.rule.Origin)
		items[i] = remote.Item{Message: out.Message, To: cmp.Or(r.rule.Exchange, r.rule.As, r.rule.Source), Route: r.rule.Exchange != "", Origin: &out.Origin}
	}
	return items
}
