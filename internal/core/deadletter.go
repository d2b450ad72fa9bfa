package core

import (
	"fmt"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
)

// DeadLetter routes a letter. One that must arrive waits until all its targets take it. Any other waits only for
// room on the disk, and is dropped where its target is missing or full, as in RabbitMQ.
func (h queueHost) DeadLetter(tx *store.Tx, letter queue.Letter) queue.Obstacle {
	var to routes
	h.routeLetter(&to, letter)
	if letter.AtLeastOnce {
		if obstacle := h.findObstacle(tx, &to, letter); obstacle != (queue.Obstacle{}) {
			h.vhost.awaitRoutes(h.Destination)
			return obstacle
		}
	}
	if copies := len(to.destinations); copies > 0 && tx.RoomToMove(store.ForGrowth, copies, storedSize(letter.Message), letter.Vacate) != nil {
		h.vhost.awaitRoutes(h.Destination)
		return queue.Obstacle{NoRoom: true}
	}
	var refused refusals
	h.deliverLetter(tx, &to, letter.Message, &refused)
	refused.deadLetter(tx)
	return queue.Obstacle{}
}

// routeLetter leaves out the queues that the letter would circle through for ever.
func (d *Destination) routeLetter(to *routes, letter queue.Letter) {
	m := letter.Message
	x := d.vhost.exchanges[m.Exchange]
	to.unstorable = CheckStorable(m) // each death makes its headers larger
	if x == nil && m.Exchange != "" || to.unstorable != nil {
		return
	}
	d.vhost.route(to, x, m, letter.Keys)
	diedIn := queue.CycleOf(m)
	kept := to.destinations[:0]
	for _, target := range to.destinations {
		if target.Queue != nil && diedIn[target.name] {
			to.cycles = true
		} else if target.List == nil {
			kept = append(kept, target)
		}
	}
	to.destinations = kept
}

func (d *Destination) findObstacle(tx *store.Tx, to *routes, letter queue.Letter) queue.Obstacle {
	if len(to.destinations) == 0 {
		d.warnOfLetters(tx, "dead letters wait in their queue", d.explainNoRoute(to, letter.Message))
		return queue.Obstacle{NoRoute: true}
	}
	for _, target := range to.destinations {
		if target.Queue != nil && target.Queue.RefusesDeadLetter(letter.Message) {
			return queue.Obstacle{Full: target.Queue}
		} else if err := d.vhost.broker.admitBeyondLimits(tx, target, letter.Message); err != nil {
			d.warnOfLetters(tx, "dead letters wait in their queue", err.Error())
			return queue.Obstacle{NoRoute: true}
		}
	}
	return queue.Obstacle{}
}

// deliverLetter stores a letter of this queue in those of its targets that take it.
func (d *Destination) deliverLetter(tx *store.Tx, to *routes, m *message.Message, refused *refusals) {
	if len(to.destinations)+len(to.subscribers) == 0 {
		d.dropLetter(tx, func() string { return d.explainNoRoute(to, m) })
	}
	for _, target := range to.destinations {
		if target.Queue != nil && target.Queue.RefusesDeadLetter(m) {
			if !refused.add(target, m) {
				d.dropLetter(tx, func() string { return fmt.Sprintf("queue %q is full", target.name) })
			}
		} else if err := d.vhost.broker.admitBeyondLimits(tx, target, m); err != nil {
			d.dropLetter(tx, err.Error)
		} else {
			target.add(tx, m, queue.Past{})
		}
	}
	to.notify(tx, m)
}

func (d *Destination) explainNoRoute(to *routes, m *message.Message) string {
	switch {
	case to.unstorable != nil:
		return to.unstorable.Error()
	case to.cycles:
		return "they would return to a queue that they died in"
	case m.Exchange == "":
		return noDestination(AnyKind, m.Key).Error()
	case d.vhost.exchanges[m.Exchange] == nil:
		return noExchange(m.Exchange).Error()
	}
	return fmt.Sprintf("exchange %q has no route for key %q", m.Exchange, m.Key)
}

// dropLetter counts a letter of this queue that one of its targets did not get.
func (d *Destination) dropLetter(tx *store.Tx, cause func() string) {
	tx.Count(&d.Queue.Traffic, store.Dropped)
	if d.mayWarn(tx) {
		d.warnOfLetters(tx, "dead letters are being dropped", cause())
	}
}

// The log has at most one warning about a queue's letters in each queueWarningInterval, and one about any in
// each brokerWarningInterval.
const (
	queueWarningInterval  = 60_000
	brokerWarningInterval = 100
)

func (d *Destination) mayWarn(tx *store.Tx) bool {
	return tx.Now() >= max(d.nextWarning, d.vhost.broker.nextWarning)
}

func (d *Destination) warnOfLetters(tx *store.Tx, what, cause string) {
	if d.mayWarn(tx) {
		d.nextWarning, d.vhost.broker.nextWarning = tx.Now()+queueWarningInterval, tx.Now()+brokerWarningInterval
		tx.Log.Warn(what, "queue", d.name, "vhost", d.vhost.name, "cause", cause)
	}
}

// mostRefusalRoutes bounds the routes that the dead letters of one refused message may take, all together.
const mostRefusalRoutes = 50_000

// refusals holds one message, and the letters that come of it, for the full queues that dead-letter what they refuse.
// Those letters may be refused in turn. Each queue dead-letters only the first that it refuses, since queues that
// share a dead-letter exchange would otherwise pass the message round in every possible order.
type refusals struct {
	waiting []refusal
	seen    map[*Destination]bool
}

type refusal struct {
	by      *Destination
	message *message.Message
}

// add reports whether the queue will dead-letter the message.
func (r *refusals) add(by *Destination, m *message.Message) bool {
	if !by.Queue.DeadLettersRefusals() || r.seen[by] {
		return false
	}
	if r.seen == nil {
		r.seen = map[*Destination]bool{}
	}
	r.seen[by], r.waiting = true, append(r.waiting, refusal{by, m})
	return true
}

// deadLetter sends the letters. No queue has these messages, so a letter that cannot go now is dropped.
func (r *refusals) deadLetter(tx *store.Tx) {
	var to routes
	for routed, i := 0, 0; i < len(r.waiting); i++ {
		d := r.waiting[i].by
		letter := d.Queue.Refusal(tx, r.waiting[i].message)
		if routed >= mostRefusalRoutes {
			d.dropLetter(tx, func() string { return "too many full queues have refused one message" })
			continue
		}
		to.reset()
		d.routeLetter(&to, letter)
		routed += len(to.destinations) + len(to.subscribers)
		if copies := len(to.destinations); copies == 0 || tx.RoomFor(store.ForGrowth, copies, storedSize(letter.Message)) == nil {
			d.deliverLetter(tx, &to, letter.Message, r)
		} else {
			d.dropLetter(tx, func() string { return "there is no room for the letter of a message that it refused" })
		}
	}
}

// awaitRoutes makes a queue try its waiting letters again when the vhost's routes change.
func (v *vhost) awaitRoutes(d *Destination) {
	if v.awaitingRoutes == nil {
		v.awaitingRoutes, v.reroute.Do = map[*Destination]struct{}{}, v.rerouteLetters
	}
	v.awaitingRoutes[d] = struct{}{}
}

// routesChanged is for every change that can give a dead letter another way to go.
func (v *vhost) routesChanged(tx *store.Tx) {
	if len(v.awaitingRoutes) > 0 {
		tx.NextBatch(&v.reroute)
	}
}

func (v *vhost) rerouteLetters(tx *store.Tx) {
	for d := range v.awaitingRoutes {
		d.Queue.Reroute(tx)
	}
	v.awaitingRoutes = nil
}
