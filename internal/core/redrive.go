package core

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
)

// RedriveOptions choose the dead letters to send back; broker.RedriveOptions explains them.
type RedriveOptions struct {
	Origin  string        `opt:"origin" help:"only messages that died in this queue"`
	Reason  string        `opt:"reason" help:"only messages that died for this reason: rejected, expired, maxlen or delivery_limit"`
	Key     string        `opt:"key" help:"only messages whose original routing key matches this topic pattern"`
	Headers message.Table `opt:"headers" help:"only messages with this header, as NAME=VALUE"`
	Count   int64         `opt:"count" help:"send back at most this many; 0, the default, sends all"`
	DryRun  bool          `opt:"dry-run" help:"count the messages, and change nothing"`
}

// RedriveResult counts what a redrive did, or would do.
type RedriveResult struct {
	Moved int64 `opt:"moved,always"`
	// Stuck counts the dead letters that matched but stay where they are. The other fields divide it by cause.
	Stuck     int64 `opt:"stuck,always"`
	NoQueue   int64 `opt:"no-queue"`
	Denied    int64 `opt:"denied"`
	Full      int64 `opt:"full"`
	Duplicate int64 `opt:"duplicate"`
	// AlreadyBack counts the messages that last died in this very queue, so they have nowhere to go back to.
	AlreadyBack int64 `opt:"already-back"`
}

// Redrive is the state of a redrive in progress. Each message is moved atomically.
type Redrive struct {
	Name    string
	Options RedriveOptions
	Result  RedriveResult

	from          *Destination
	isNew         func(*store.MessageRow) bool
	place         int64
	keys, headers route.Table[bool]
}

// Redrive sends a queue's dead letters back to the queues that they last died in. It returns
// [ErrNotYet] until it has looked at every message that was there when it began.
func (s *Session) Redrive(tx *store.Tx, r *Redrive) error {
	d, err := s.find(auth.MayRead, QueueKind, r.Name)
	if err != nil {
		return err
	}
	if r.from == nil {
		if err := r.begin(d); err != nil {
			return err
		}
	} else if r.from != d {
		return noDestination(QueueKind, r.Name)
	}
	var page []store.MessageRow
	page, r.place = d.Queue.Browse(tx, r.place, min(256, tx.BatchRows()/4))
	for i := range page {
		if r.isNew(&page[i]) {
			r.place = d.Queue.NextPriority(&page[i])
			break
		}
		place := d.Queue.Place(&page[i])
		noRoom := r.move(tx, s, &page[i])
		switch {
		case noRoom != nil && !tx.BatchTookRoom():
			return fmt.Errorf("%d letters were sent back, and the others stay: %w", r.Result.Moved, noRoom)
		case noRoom != nil:
			r.place = place
			return ErrNotYet
		case r.Result.Moved > 0 && r.Result.Moved == r.Options.Count:
			return nil
		case tx.BatchOverfull():
			r.place = place + 1
			return ErrNotYet
		}
	}
	if r.place >= 0 {
		return ErrNotYet
	}
	return nil
}

func (r *Redrive) begin(d *Destination) error {
	o := &r.Options
	switch o.Reason {
	case "", "rejected", "expired", "maxlen", "delivery_limit":
	default:
		return fault.Invalid("reason %.64q is not rejected, expired, maxlen or delivery_limit", o.Reason)
	}
	if o.Count < 0 {
		return fault.Invalid("count cannot be negative")
	}
	r.keys, r.headers = route.New[bool]("topic"), route.New[bool]("headers")
	wanted := o.Headers
	if _, ok := wanted.Get("x-match"); !ok {
		wanted = wanted.With("x-match", message.String("all-with-x"))
	}
	if err := errors.Join(checkRouting(o.Key, wanted), r.keys.Add(true, cmp.Or(o.Key, "#"), nil), r.headers.Add(true, "", wanted)); err != nil {
		return err
	}
	r.from, r.isNew = d, d.Queue.JoinedAfterNow()
	return nil
}

// move sends one dead letter back, if it matches. It returns an error only if the disk is full.
func (r *Redrive) move(tx *store.Tx, s *Session, letter *store.MessageRow) error {
	o := &r.Options
	death, ok := queue.LastDeath(letter)
	if !ok || cmp.Or(o.Origin, death.Queue) != death.Queue || cmp.Or(o.Reason, death.Reason) != death.Reason ||
		len(r.keys.Match(nil, death.Key, nil)) == 0 || len(r.headers.Match(nil, "", letter.Headers)) == 0 {
		return nil
	}
	if death.Queue == r.Name {
		r.Result.AlreadyBack++
		r.Result.Stuck++
		return nil
	}
	m := *letter.Message
	m.Exchange, m.Key, m.Headers = death.Exchange, death.Key, m.Headers.Without(message.ErrorHeader)
	origin, cause := r.findOrigin(tx, s, death.Queue, &m)
	if cause != nil {
		*cause++
		r.Result.Stuck++
		return nil
	}
	if !o.DryRun {
		vacate := func() { r.from.Queue.Vacate(tx, letter.RowID) }
		if err := tx.RoomToMove(store.ForMoving, 1, storedSize(&m), vacate); err != nil {
			return err
		}
		origin.add(tx, &m, queue.Past{})
		r.from.Queue.Remove(tx, letter)
	}
	r.Result.Moved++
	return nil
}

// findOrigin returns the queue that a dead letter goes back to, or else the counter of the cause that keeps it here.
func (r *Redrive) findOrigin(tx *store.Tx, s *Session, name string, m *message.Message) (origin *Destination, cause *int64) {
	origin, err := s.look(auth.MayWrite, QueueKind, name)
	err = cmp.Or(err, s.permitMQTTQueue(QueueKind, name))
	switch {
	case errors.Is(err, message.ErrDenied):
		return nil, &r.Result.Denied
	case err != nil:
		return nil, &r.Result.NoQueue
	case origin.jobLike(tx, m) != nil:
		return nil, &r.Result.Duplicate
	// Making room by dropping the origin's oldest message would only trade one dead letter for another.
	case !origin.Queue.HasRoom(m) || s.broker.admit(tx, origin, m, nil) != nil:
		return nil, &r.Result.Full
	}
	return origin, nil
}
