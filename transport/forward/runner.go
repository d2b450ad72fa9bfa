package forward

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/url"
	"os"
	"sync"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/ship/remote"
	"github.com/coney/coney/message"
)

const (
	firstPause   = 100 * time.Millisecond
	longestPause = 30 * time.Second
	// longestPauseForLarge applies while a pulled message is too large, since each try fetches much of it.
	longestPauseForLarge = 15 * time.Minute
	// stopTimeout is how long a rule that is stopping waits for outstanding confirms.
	stopTimeout = 500 * time.Millisecond
	// A link that follows one which achieved nothing counts as up only after trialTime, or with its first message.
	trialTime = 2 * time.Second
)

// runner carries out one rule: it connects, reconnects, and reports the link's state. push.go and pull.go move the messages.
type runner struct {
	coreBroker *core.Broker
	rule       core.Rule
	host       string // this machine's name
	log        *slog.Logger

	// These are for a rule that pushes.
	outflow    *core.Outflow // nil until a link has been open
	wasRefused bool          // the last link ended in a refusal

	// A link's goroutines use these fields too.
	mu          sync.Mutex
	up          bool
	warned      bool        // the log says that the link is down
	trial       *time.Timer // not nil while an open link is on trial
	moved       bool        // the present link has moved a message
	passedTrial bool        // the present link has been open for trialTime
	needsTrial  bool        // the last link was opened, and neither moved a message nor passed its trial
	blocked     bool
}

func newRunner(coreBroker *core.Broker, rule core.Rule) *runner {
	host, _ := os.Hostname() // without a host name the origin has no name, which is only for display
	return &runner{coreBroker: coreBroker, rule: rule, host: host, log: coreBroker.Config().Log.With("rule", rule.Name, "vhost", rule.Vhost)}
}

func (r *runner) run(ctx context.Context) {
	defer r.closeOutflow()
	useLink := r.push
	if r.rule.Pull {
		useLink = r.pull
	}
	for pause := firstPause; ; pause *= 2 {
		target, err := remote.Parse(r.rule.URL)
		if err == nil {
			err = explainLogin(useLink(ctx, target), target)
		}
		progressed := r.linkEnded()
		if ctx.Err() != nil {
			return
		}
		r.reportDown(err)
		if progressed {
			pause = firstPause
		}
		if r.rule.Pull && errors.Is(err, message.ErrTooLarge) {
			pause = min(max(pause, longestPause), longestPauseForLarge)
		} else {
			pause = min(pause, longestPause)
		}
		if !sleep(ctx, pause) {
			return
		}
	}
}

// explainLogin adds the likely cause to a refusal if the rule's URL has a user and no password.
func explainLogin(err error, target *url.URL) error {
	_, hasPassword := target.User.Password()
	lacksPassword := target.User != nil && !hasPassword && !target.Query().Has("certfile")
	if lacksPassword && errors.Is(err, message.ErrDenied) {
		return fmt.Errorf("%w; the rule has no password: add it again with one in its URL or in CONEY_TARGET_PASSWORD", err)
	}
	return err
}

// sleep waits for between half and all of a pause, and returns false if ctx ends first. The jitter keeps many devices
// from reconnecting at the same moment when their server returns.
func sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-time.After(pause/2 + rand.N(pause/2)):
		return true
	case <-ctx.Done():
		return false
	}
}

// linkOptions returns the settings of a link. identity is the rule's, or empty if the link needs no lasting client id.
func (r *runner) linkOptions(target *url.URL, identity string) remote.Options {
	o := remote.Options{
		Timeout: r.rule.Timeout, MaxRate: r.rule.MaxRate, Blocked: r.setBlocked,
		Count: func(sent, received int) {
			r.rule.Link.Sent.Add(int64(sent))
			r.rule.Link.Received.Add(int64(received))
		},
	}
	// Devices that start from one image may share their host name, so that alone makes no client id.
	switch {
	case !remote.IsMQTT(target.String()):
	case r.rule.ClientID != "":
		o.ClientID = r.rule.ClientID
	case r.rule.Origin != "":
		o.ClientID = r.rule.Origin + "-" + r.rule.Name
	case identity != "":
		o.ClientID = r.host + "-" + identity
	}
	return o
}

// linkOpened is called once the remote broker has accepted the link.
func (r *runner) linkOpened() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.needsTrial {
		r.setUp()
	}
	var trial *time.Timer
	trial = time.AfterFunc(trialTime, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.trial == trial {
			r.passedTrial = true
			r.linkWorks()
		}
	})
	r.trial, r.needsTrial = trial, true
}

// linkProgressed is called when a message has been confirmed.
func (r *runner) linkProgressed() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.moved = true
	r.linkWorks()
}

// linkWorks notes that the link works. The caller holds mu.
func (r *runner) linkWorks() {
	r.needsTrial = false
	if !r.blocked {
		r.setUp()
	}
}

// linkEnded reports whether the link has moved a message, or has stayed open for a while and did not end in a refusal.
func (r *runner) linkEnded() (progressed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.trial != nil {
		r.trial.Stop()
	}
	progressed = r.moved || r.passedTrial && !r.wasRefused
	r.moved, r.passedTrial, r.trial, r.blocked = false, false, nil, false
	r.needsTrial = r.needsTrial || r.wasRefused
	return progressed
}

// setBlocked says why an open link can move no messages for now. A nil cause says that it can again.
func (r *runner) setBlocked(cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.blocked = cause != nil
	if r.blocked {
		r.setDown(cause)
	} else {
		r.setUp()
	}
}

func (r *runner) reportDown(cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.setDown(cause)
}

// The caller of setUp and setDown holds mu. A report fails only if the rule or the broker is going away, or if the batch
// is dropped, and it has then taken effect.
func (r *runner) setUp() {
	if !r.up {
		r.up, r.warned = true, false
		r.log.Info("forwarding is up")
		_ = r.coreBroker.ReportLink(r.rule.ID, nil)
	}
}

func (r *runner) setDown(cause error) {
	if !r.warned {
		r.log.Warn("forwarding is down, and will be tried again", "cause", cause)
	}
	r.up, r.warned = false, true
	_ = r.coreBroker.ReportLink(r.rule.ID, cause)
}

// closeWhenDone calls closeLink a moment after ctx has ended, which interrupts whatever waits for the link. The function
// that it returns closes the link now, unless that has been done.
func closeWhenDone(ctx context.Context, delay time.Duration, closeLink func() error) (closeNow func()) {
	finished := make(chan struct{})
	var closer sync.WaitGroup
	closer.Go(func() {
		select {
		case <-finished:
		case <-ctx.Done():
			select {
			case <-finished:
			case <-time.After(delay):
			}
		}
		_ = closeLink() // an error loses nothing, since only confirmed messages count as sent
	})
	return sync.OnceFunc(func() {
		close(finished)
		closer.Wait()
	})
}
