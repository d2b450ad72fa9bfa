package core

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// ForwardInfo describes a rule; broker.ForwardInfo explains it.
type ForwardInfo struct {
	Name          string        `opt:"name,always"`
	Source        string        `opt:"source,always"`
	URL           string        `opt:"url,always"`
	As            string        `opt:"as"`
	Exchange      string        `opt:"exchange"`
	State         string        `opt:"state,always"`
	Lag           int64         `opt:"lag,always"`
	Error         string        `opt:"error"`
	ErrorTime     time.Time     `opt:"error-time"`
	Direction     string        `opt:"direction,always"`
	Key           string        `opt:"key"`
	Prefix        string        `opt:"prefix"`
	Batch         time.Duration `opt:"batch"`
	MaxRate       int64         `opt:"max-rate"`
	BytesSent     int64         `opt:"bytes-sent,always"`
	BytesReceived int64         `opt:"bytes-received,always"`
	LagUnknown    bool          `opt:"lag-unknown"`
}

// ForwardDetails adds to ForwardInfo the rest of what a rule was declared with, apart from its password.
type ForwardDetails struct {
	ForwardInfo
	// Kind is that of the source: queue, stream or exchange.
	Kind        string        `opt:"kind,always"`
	Origin      string        `opt:"origin"`
	Timeout     time.Duration `opt:"timeout"`
	ClientID    string        `opt:"client-id"`
	HasPassword bool          `opt:"has-password"`
}

// LinkState is what is known of a rule's link. It is kept only in memory.
type LinkState struct {
	// Sent and Received count the bytes on the rule's sockets. Any goroutine may add to them.
	Sent, Received atomic.Int64
	// RemoteLag is set while a rule pulls. It returns how many messages are still to be stored, and whether that includes
	// those at the remote broker.
	RemoteLag atomic.Pointer[func() (lag int64, known bool)]

	// Only the loop uses these fields.
	up      bool
	changes int // how often the rule has been changed
}

// Forwards describes the vhost's rules, oldest first.
func (s *Session) Forwards(tx *store.Tx) (all []ForwardDetails, err error) {
	if err := s.RequireAdmin(); err != nil {
		return nil, err
	}
	v, err := s.vhost()
	for _, f := range s.broker.forwards.rules {
		if f.source.vhost == v {
			password, _ := f.url.User.Password()
			o := &f.options
			all = append(all, ForwardDetails{f.describe(tx), string(f.kind()), o.Origin, o.Timeout, o.ClientID, password != ""})
		}
	}
	return all, err
}

// AllForwards describes the forwarding rules of every vhost, by its name.
func (s *Session) AllForwards(tx *store.Tx) (map[string][]ForwardInfo, error) {
	if err := s.RequireMonitor(); err != nil {
		return nil, err
	}
	all := map[string][]ForwardInfo{}
	for _, f := range s.broker.forwards.rules {
		all[f.source.vhost.name] = append(all[f.source.vhost.name], f.describe(tx))
	}
	tx.Charge(len(s.broker.forwards.rules), 0)
	return all, nil
}

func (f *forward) describe(tx *store.Tx) ForwardInfo {
	o := &f.options
	info := ForwardInfo{
		Name: o.Name, Source: f.source.name, URL: f.publicURL(), As: o.As, Exchange: o.Exchange, State: "down", Error: f.failure,
		Direction: "push", Key: o.Key, Prefix: o.Prefix, Batch: o.Batch, MaxRate: o.MaxRate,
		BytesSent: f.link.Sent.Load(), BytesReceived: f.link.Received.Load(),
	}
	if o.Pull {
		var known bool
		if remoteLag := f.link.RemoteLag.Load(); remoteLag != nil {
			info.Lag, known = (*remoteLag)()
		}
		info.Direction, info.LagUnknown = "pull", !known
	} else {
		info.Lag = f.pushed().ruleLag(tx, f)
	}
	switch {
	case tx.Frozen:
		info.State = "frozen"
	case !f.source.vhost.broker.forwards.running:
		info.State = "stopped"
	case f.link.up:
		info.State = "up"
	}
	if f.failure != "" {
		info.ErrorTime = time.UnixMilli(f.failureAt)
	}
	return info
}

// Rule is what package transport/forward needs to run a forwarding rule. It is comparable.
type Rule struct {
	ID         int64
	Vhost, URL string
	// Far is the queue, the stream or the exchange on the remote broker. For MQTT it is a topic filter to pull.
	Far string
	// Kind is what the rule creates on the remote broker if Far is missing.
	Kind Kind
	Link *LinkState
	// Changes makes a rule differ from what it was before any change, so that its link is opened again.
	Changes int
	ForwardOptions
}

// StartForwarding says that the caller runs the rules until the broker closes. It refuses a second caller.
func (b *Broker) StartForwarding(ctx context.Context) error {
	return b.Do(ctx, func(*store.Tx) error {
		if b.forwards.running {
			return fault.New(message.ErrConflict, "the forwarding rules are being run already")
		}
		b.forwards.running = true
		return nil
	})
}

// Rules returns the rules to run, and a channel that is closed when they may have changed. A frozen file has no rules
// to run.
func (b *Broker) Rules() (rules []Rule, changed <-chan struct{}, err error) {
	err = b.onLoop(func(tx *store.Tx) {
		if b.forwards.changed == nil {
			b.forwards.changed = make(chan struct{})
		}
		changed = b.forwards.changed
		for _, f := range b.forwards.rules {
			rule := Rule{f.id, f.source.vhost.name, f.url.String(), f.farName(f.source.name), QueueKind, f.link, f.link.changes, f.options}
			rule.Timeout = cmp.Or(rule.Timeout, DefaultLinkTimeout)
			if f.kind() == StreamKind {
				rule.Kind = StreamKind
			}
			if !tx.Frozen {
				rules = append(rules, rule)
			}
		}
	})
	return rules, changed, err
}

var errNoRule = fault.New(message.ErrNotFound, "the forwarding rule was deleted")

func (b *Broker) onRule(id int64, do func(*store.Tx, *forward) error) error {
	return b.Do(context.Background(), func(tx *store.Tx) error {
		if i := slices.IndexFunc(b.forwards.rules, func(f *forward) bool { return f.id == id }); i >= 0 {
			return do(tx, b.forwards.rules[i])
		}
		return errNoRule
	})
}

// errorSaveInterval is how often, in milliseconds, the error of a link that stays down is saved. Saving each error
// would wear out the disk.
const errorSaveInterval = 3600_000

// ReportLink notes that a rule's link is up, or why it is down.
func (b *Broker) ReportLink(id int64, failure error) error {
	return b.onRule(id, func(tx *store.Tx, f *forward) error {
		worthSaving := f.link.up || f.failure == "" || tx.Wall()/errorSaveInterval != f.failureAt/errorSaveInterval
		f.link.up = failure == nil
		if failure != nil {
			f.failure, f.failureAt = failure.Error(), tx.Wall()
			if worthSaving {
				f.save(tx)
			}
		}
		return nil
	})
}

// ReportMissed notes that the remote broker has dropped entries before a rule could pull them.
func (b *Broker) ReportMissed(id int64, description string) error {
	return b.onRule(id, func(tx *store.Tx, f *forward) error {
		f.noteMissed(tx, description)
		return nil
	})
}

func (f *forward) noteMissed(tx *store.Tx, description string) {
	f.failure, f.failureAt = description, tx.Wall()
	tx.Log.Warn("forwarding has missed entries", "rule", f.options.Name, "vhost", f.source.vhost.name, "cause", description)
	f.save(tx)
}
