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

// What an inbox holds decides what stops: first deliveries, then a live subscription.
const (
	congestedBytes   = 2 << 20
	overrunBytes     = 32 << 20
	deliveryOverhead = 400
)

var errConsumerEnded = fault.New(message.ErrClosed, "the consumer has ended, and its unacknowledged messages have returned")

// inbox carries one consumer's deliveries from the loop to the app, and its settlements back.
type inbox struct {
	vhost *Vhost

	// These belong to the loop.
	session *core.Session
	channel *core.Channel
	live    bool // it is a subscription
	single  bool // it is for one Get, and ends when that is settled
	staged  []arrival
	ending  bool
	cause   error
	joined  bool

	// This belongs to the goroutine that ranges.
	taken []arrival

	backlog atomic.Int64
	awaited atomic.Bool // the loop has stopped delivering until the backlog shrinks
	arrived chan struct{}

	mu          sync.Mutex
	ready       []arrival
	settlements []core.Settlement
	submitted   bool
	over        bool  // nothing more will arrive
	err         error // why, unless the consumer asked for it
	spoiled     bool  // what has arrived is no longer the consumer's to see or settle
	lastTaken   uint64
	closed      bool
}

type arrival struct {
	core.Delivery
	origin  *message.Origin
	settled uint32 // set atomically, once the app has the delivery
}

func (v *Vhost) openInbox(ctx context.Context, start func(*store.Tx, *inbox) error) (*inbox, error) {
	in := &inbox{vhost: v, arrived: make(chan struct{}, 1)}
	err := v.engine.Do(ctx, func(tx *store.Tx) (err error) {
		if in.session, err = v.engine.Connect(tx, app, in); err != nil {
			return err
		}
		in.channel = in.session.OpenChannel(in)
		if err = in.session.UseVhost(v.name); err == nil {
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

// next waits for a delivery. With none and no error, the consumer has ended as it asked to.
func (in *inbox) next(ctx context.Context) (d Delivery, ok bool, err error) {
	for {
		if err := ctx.Err(); err != nil {
			return d, false, err
		}
		in.mu.Lock()
		over, err, spoiled := in.over, in.err, in.spoiled
		if len(in.taken) == 0 {
			in.taken, in.ready = in.ready, nil
		}
		mustStart := len(in.taken) > 0 && in.taken[0].MustStart
		if len(in.taken) > 0 && !spoiled && !mustStart {
			in.lastTaken = in.taken[0].Tag
		}
		in.mu.Unlock()
		if spoiled || over && len(in.taken) == 0 {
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

// start waits until the file counts an attempt at a delivery, so that it counts even if it kills the app.
func (in *inbox) start(a *arrival) error {
	a.MustStart = false
	return in.vhost.engine.Do(context.Background(), func(tx *store.Tx) error {
		if !in.settleSome(tx) {
			return core.ErrNotYet
		}
		_ = in.channel.Start(tx, a.Tag) // it fails only for a consumer that has ended, which next then hears of
		return nil
	})
}

// LastStarted tells the channel which deliveries the app has had.
func (in *inbox) LastStarted() uint64 {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.lastTaken
}

func (in *inbox) take() Delivery {
	a := &in.taken[0]
	in.taken = in.taken[1:]
	if in.backlog.Add(-int64(a.Size+deliveryOverhead)) < congestedBytes/2 && in.awaited.Swap(false) {
		_ = in.submit(nil) // if the broker has stopped, next hears of it
	}
	d := Delivery{Stored: a.From.Stored(&a.MessageRow), from: in, tag: a.Tag, settled: &a.settled}
	d.Origin, a.Delivery = a.origin, core.Delivery{}
	return d
}

func (in *inbox) settle(s core.Settlement) error { return in.submit(&s) }

func (in *inbox) submit(s *core.Settlement) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.closed || in.spoiled {
		return errConsumerEnded
	}
	if s != nil {
		in.settlements = append(in.settlements, *s)
	}
	if in.submitted {
		return nil
	}
	in.submitted = true
	return in.vhost.engine.Submit(in)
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
	return in.vhost.engine.Do(context.Background(), func(tx *store.Tx) error {
		if in.session != nil && !in.settleSome(tx) {
			return core.ErrNotYet
		} else if in.session != nil {
			in.giveBack(tx)
			in.session.Close(tx)
		}
		return nil
	})
}

// giveBack settles what the app has settled, and returns what was prefetched but never yielded.
func (in *inbox) giveBack(tx *store.Tx) {
	in.applySettlements(tx)
	in.channel.Unsend(tx, in.LastStarted())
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

// settleSome is applySettlements for as long as the batch has room, and reports whether that was all.
func (in *inbox) settleSome(tx *store.Tx) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	for first := true; len(in.settlements) > 0 && (first || !tx.BatchFull()); first = false {
		_ = in.channel.Settle(tx, in.settlements[0]) // as in applySettlements
		in.settlements = in.settlements[1:]
	}
	return len(in.settlements) == 0
}

func (in *inbox) Run(tx *store.Tx) {
	in.mu.Lock()
	in.submitted = false
	in.mu.Unlock()
	if !in.settleSome(tx) {
		_ = in.submit(nil) // if the consumer has ended, closing it settles the rest
	}
	in.session.Wake(tx)
	in.closeIfSpent(tx)
	tx.AllowLateSync()
}

func (in *inbox) closeIfSpent(tx *store.Tx) {
	if in.single && !in.session.HoldsDeliveries() {
		in.session.Close(tx)
	}
}

func (in *inbox) Done(err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if err == nil && !in.live {
		err = in.cause
	}
	if err != nil {
		in.over, in.spoiled, in.err = true, true, cmp.Or(in.err, err)
	} else if !in.over {
		if len(in.ready) == 0 {
			in.ready = in.staged
		} else {
			in.ready = append(in.ready, in.staged...)
		}
		in.over, in.err = in.ending, in.cause
	}
	in.staged, in.joined = nil, false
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
	in.awaited.Store(true)
	return in.backlog.Load() >= congestedBytes // it may have shrunk just before the flag could be seen
}

func (in *inbox) Overrun() bool { return in.backlog.Load() >= overrunBytes }

func (in *inbox) Deliver(tx *store.Tx, d *core.Delivery) {
	in.join(tx)
	in.staged = append(in.staged, arrival{Delivery: *d, origin: d.From.Origin(tx, &d.MessageRow)})
	in.backlog.Add(int64(d.Size + deliveryOverhead))
}

func (in *inbox) Cancelled(tx *store.Tx, _ *core.Consumer, cause error) {
	in.join(tx)
	in.ending, in.cause = true, cause
}

// Closing refuses further settlements, so that each one that was accepted is carried out.
func (in *inbox) Closing(tx *store.Tx) bool {
	in.Done(store.ErrClosed)
	in.giveBack(tx)
	return false
}

func (in *inbox) Ended(_ *store.Tx, cause error) { in.Done(cause) }
