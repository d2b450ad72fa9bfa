package broker

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// An inbox's backlog is the size of the deliveries that the app has not yet taken, plus deliveryOverhead for each.
// Deliveries pause at congestedBytes, and a live subscription is cancelled at overrunBytes.
const (
	congestedBytes   = 2 << 20
	overrunBytes     = 32 << 20
	deliveryOverhead = 400
)

var errConsumerEnded = fault.New(message.ErrClosed, "the consumer has ended, and its unacknowledged messages have returned")

// inbox carries one consumer's deliveries from the store's loop to the app, and the app's settlements back. The loop
// stages deliveries during a batch, Done moves them to ready after the commit, and next moves them to taken.
type inbox struct {
	vhost *Vhost
	jobs  *runningJobs // nil unless the inbox serves Work; set before the consumer starts

	// Only the store's loop uses these fields.
	session        *core.Session
	channel        *core.Channel
	isSubscription bool // the inbox serves Subscribe
	isGet          bool // the inbox serves one Get, and closes when that message is settled
	staged         []arrival
	withdrawn      []uint64 // the tags of the jobs that the current batch has cancelled
	cancelled      bool     // the consumer was cancelled, so the staged deliveries are its last
	cause          error
	joined         bool // the inbox has joined the current batch, which will call Done

	// Only the app's goroutine that ranges over the deliveries uses this field.
	taken []arrival

	backlog atomic.Int64
	paused  atomic.Bool // the store's loop has stopped delivering until the backlog shrinks
	arrived chan struct{}

	mu          sync.Mutex
	ready       []arrival
	settlements []core.Settlement
	submitted   bool  // the inbox is queued for the store's loop, which will call Run
	ended       bool  // no more deliveries will arrive
	err         error // why the consumer ended, or nil if it reached its count or drained
	revoked     bool  // the deliveries have returned to the broker, so the app may not see or settle them
	lastTaken   uint64
	closed      bool
}

type arrival struct {
	core.Delivery
	origin  *message.Origin
	settled uint32 // set atomically, when the app settles the delivery
}

func (v *Vhost) openInbox(ctx context.Context, start func(*store.Tx, *inbox) error) (*inbox, error) {
	in := &inbox{vhost: v, arrived: make(chan struct{}, 1)}
	err := v.coreBroker.Do(ctx, func(tx *store.Tx) (err error) {
		in.session, err = v.coreBroker.Connect(tx, app, in)
		if err != nil {
			return err
		}
		in.channel = in.session.OpenChannel(in)
		err = in.session.UseVhost(v.name)
		if err == nil {
			err = start(tx, in)
		}
		if err != nil {
			in.session.Close(tx)
		}
		return err
	})
	if err != nil {
		_ = in.close() // in case the context ended just as the consumer started
		return nil, err
	}
	return in, nil
}

// next waits for a delivery. If ok is false and err is nil, the consumer has reached its count or has drained.
func (in *inbox) next(ctx context.Context) (d Delivery, ok bool, err error) {
	for {
		if err := ctx.Err(); err != nil {
			return d, false, err
		}
		in.mu.Lock()
		ended, err, revoked := in.ended, in.err, in.revoked
		if len(in.taken) == 0 {
			in.taken, in.ready = in.ready, nil
		}
		mustStart := len(in.taken) > 0 && in.taken[0].MustStart
		if len(in.taken) > 0 && !revoked && !mustStart {
			in.lastTaken = in.taken[0].Tag
		}
		in.mu.Unlock()
		if revoked || ended && len(in.taken) == 0 {
			return d, false, err
		}
		if mustStart {
			if err := in.start(&in.taken[0]); err != nil {
				return d, false, err
			}
			continue
		}
		if len(in.taken) > 0 {
			return in.take(), true, nil
		}
		select {
		case <-in.arrived:
		case <-ctx.Done():
		}
	}
}

// start waits until an attempt at a delivery is on disk, so that the attempt counts even if it kills the app.
func (in *inbox) start(a *arrival) error {
	a.MustStart = false
	return in.vhost.coreBroker.Do(context.Background(), func(tx *store.Tx) error {
		if !in.settleSome(tx) {
			return core.ErrNotYet
		}
		_ = in.channel.Start(tx, a.Tag) // it fails only if the consumer has ended, which next then reports
		return nil
	})
}

// LastStarted returns the tag of the last delivery that the app has received.
func (in *inbox) LastStarted() uint64 {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.lastTaken
}

func (in *inbox) take() Delivery {
	a := &in.taken[0]
	in.taken = in.taken[1:]
	backlog := in.backlog.Add(-int64(a.Size + deliveryOverhead))
	if backlog < congestedBytes/2 && in.paused.Swap(false) {
		_ = in.submit(nil) // if the broker has stopped, next reports it
	}
	d := Delivery{Stored: a.From.Stored(&a.MessageRow), from: in, tag: a.Tag, settled: &a.settled, ofQueue: a.From != nil && a.From.Queue != nil}
	d.Origin, a.Delivery = a.origin, core.Delivery{}
	return d
}

func (in *inbox) settle(s core.Settlement) error { return in.submit(&s) }

// submit asks the store's loop to call Run. If s is not nil, Run applies that settlement.
func (in *inbox) submit(s *core.Settlement) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.closed || in.revoked {
		return errConsumerEnded
	}
	if s != nil {
		in.settlements = append(in.settlements, *s)
	}
	if in.submitted {
		return nil
	}
	in.submitted = true
	return in.vhost.coreBroker.Submit(in)
}

// close ends the session, and waits until its settlements are on disk.
func (in *inbox) close() error {
	in.mu.Lock()
	closed := in.closed
	in.closed = true
	in.mu.Unlock()
	if closed {
		return nil
	}
	return in.vhost.coreBroker.Do(context.Background(), func(tx *store.Tx) error {
		if in.session == nil {
			return nil
		}
		if !in.settleSome(tx) {
			return core.ErrNotYet
		}
		in.giveBack(tx)
		in.session.Close(tx)
		return nil
	})
}

// giveBack applies the app's settlements, and requeues the messages that were prefetched but never yielded. The jobs
// that Work is still running are requeued too, and their attempts do not count.
func (in *inbox) giveBack(tx *store.Tx) {
	in.applySettlements(tx)
	in.channel.Unsend(tx, in.LastStarted())
	if in.jobs != nil {
		in.channel.SettleAll(tx, core.GiveBack)
	}
}

func (in *inbox) applySettlements(tx *store.Tx) {
	in.mu.Lock()
	settlements := in.settlements
	in.settlements, in.submitted = nil, false
	in.mu.Unlock()
	for _, s := range settlements {
		_ = in.channel.Settle(tx, s) // it fails only for a delivery that has timed out and returned
	}
}

// settleSome applies settlements until the batch is full, and reports whether it has applied them all.
func (in *inbox) settleSome(tx *store.Tx) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	for first := true; len(in.settlements) > 0 && (first || !tx.BatchFull()); first = false {
		_ = in.channel.Settle(tx, in.settlements[0]) // as in applySettlements
		in.settlements = in.settlements[1:]
	}
	return len(in.settlements) == 0
}

// Run applies the app's settlements on the store's loop, and resumes deliveries.
func (in *inbox) Run(tx *store.Tx) {
	in.mu.Lock()
	in.submitted = false
	in.mu.Unlock()
	if !in.settleSome(tx) {
		_ = in.submit(nil) // if the consumer has ended, close applies the remaining settlements
	}
	in.session.Wake(tx)
	in.closeIfGetSettled(tx)
	tx.AllowLateSync()
}

func (in *inbox) closeIfGetSettled(tx *store.Tx) {
	if in.isGet && !in.session.HoldsDeliveries() {
		in.session.Close(tx)
	}
}

// Done hands the staged deliveries to the app after their batch has committed. An error revokes all deliveries instead.
func (in *inbox) Done(err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if err == nil && !in.isSubscription {
		err = in.cause
	}
	if err != nil {
		in.ended, in.revoked, in.err = true, true, cmp.Or(in.err, err)
	} else if !in.ended {
		if len(in.ready) == 0 {
			in.ready = in.staged
		} else {
			in.ready = append(in.ready, in.staged...)
		}
		in.ended, in.err = in.cancelled, in.cause
	}
	if in.jobs != nil && err != nil {
		in.jobs.stopAll(err)
	} else if in.jobs != nil {
		in.jobs.cancel(in.withdrawn)
	}
	in.staged, in.withdrawn, in.joined = nil, nil, false
	select {
	case in.arrived <- struct{}{}:
	default:
	}
}

func (in *inbox) join(tx *store.Tx) {
	if !in.joined {
		in.joined = true
		tx.Join(in)
	}
}

func (in *inbox) Congested() bool {
	if in.backlog.Load() < congestedBytes {
		return false
	}
	in.paused.Store(true)
	return in.backlog.Load() >= congestedBytes // the app may have shrunk the backlog just before the flag was set
}

func (in *inbox) Overrun() bool { return in.backlog.Load() >= overrunBytes }

func (in *inbox) Deliver(tx *store.Tx, d *core.Delivery) {
	in.join(tx)
	in.staged = append(in.staged, arrival{Delivery: *d, origin: d.From.Origin(tx, &d.MessageRow)})
	in.backlog.Add(int64(d.Size + deliveryOverhead))
}

func (in *inbox) Cancelled(tx *store.Tx, _ *core.Consumer, cause error) {
	in.join(tx)
	in.cancelled, in.cause = true, cause
}

func (in *inbox) JobCancelled(tx *store.Tx, _ *core.Consumer, tag uint64) {
	in.join(tx)
	in.withdrawn = append(in.withdrawn, tag)
}

// Closing refuses further settlements first, so that every settlement that was accepted is applied.
func (in *inbox) Closing(tx *store.Tx) bool {
	in.Done(store.ErrClosed)
	in.giveBack(tx)
	return false
}

func (in *inbox) Ended(_ *store.Tx, cause error) { in.Done(cause) }
