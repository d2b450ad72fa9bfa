package core

import (
	"fmt"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
)

// DeadLetter routes a dead letter. An at-least-once letter waits until all its targets accept it. Any other letter
// waits only for room on the disk. As in RabbitMQ, it is dropped if its target is missing or full.
func (h queueHost) DeadLetter(tx *store.Tx, letter queue.Letter) queue.Obstacle {
	var to routes
	h.routeLetter(tx, &to, letter)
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

// routeLetter finds a dead letter's targets. It leaves out the queues that the letter would cycle through for ever.
func (d *Destination) routeLetter(tx *store.Tx, to *routes, letter queue.Letter) {
	m := letter.Message
	x := d.vhost.exchanges[m.Exchange]
	if x == nil && m.Exchange != "" {
		return
	}
	fitDeadLetter(tx, letter)
	d.vhost.route(to, x, m, letter.Keys)
	diedIn := queue.CycleOf(tx, m)
	kept := to.destinations[:0]
	for _, target := range to.destinations {
		if target.Queue != nil && diedIn[target.name] {
			to.cycles = true
		} else if target.IsQueueOrStream() {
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
		if target.refusesDeadLetter(letter.Message) {
			return queue.Obstacle{Full: target.Queue}
		} else if err := d.vhost.broker.admitBeyondLimits(tx, target, letter.Message); err != nil {
			d.warnOfLetters(tx, "dead letters wait in their queue", err.Error())
			return queue.Obstacle{NoRoute: true}
		}
	}
	return queue.Obstacle{}
}

func (d *Destination) refusesDeadLetter(m *message.Message) bool {
	return d.Queue != nil && d.Queue.RefusesDeadLetter(m)
}

// deliverLetter stores a dead letter of this queue in each of its targets that accepts it.
func (d *Destination) deliverLetter(tx *store.Tx, to *routes, m *message.Message, refused *refusals) {
	if to.isEmpty() {
		d.dropLetter(tx, func() string { return d.explainNoRoute(to, m) })
	}
	for _, target := range to.destinations {
		if target.refusesDeadLetter(m) {
			if !refused.add(target, m) {
				d.dropLetter(tx, func() string { return fmt.Sprintf("queue %q is full", target.name) })
			}
		} else if err := d.vhost.broker.admitBeyondLimits(tx, target, m); err != nil {
			d.dropLetter(tx, err.Error)
		} else {
			target.add(tx, to.copyFor(target, m), queue.Past{})
		}
	}
	to.notify(tx, m)
}

func (d *Destination) explainNoRoute(to *routes, m *message.Message) string {
	switch {
	case to.cycles:
		return "they would return to a queue that they died in"
	case m.Exchange == "":
		return noDestination(AnyKind, m.Key).Error()
	case d.vhost.exchanges[m.Exchange] == nil:
		return noExchange(m.Exchange).Error()
	}
	return fmt.Sprintf("exchange %q has no route for key %q", m.Exchange, m.Key)
}

// dropLetter counts a dead letter of this queue that one of its targets did not get.
func (d *Destination) dropLetter(tx *store.Tx, cause func() string) {
	tx.Count(&d.Queue.Traffic, store.Dropped)
	if d.mayWarn(tx) {
		d.warnOfLetters(tx, "dead letters are being dropped", cause())
	}
}

// Warnings about dead letters are limited to one per queue in each queueWarningInterval, and one per broker in each
// brokerWarningInterval. Both are in milliseconds.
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

// maxRefusalRoutes limits the total number of routes that the dead letters of one refused message may take.
const maxRefusalRoutes = 50_000

// refusals collects the full queues that have refused one message and that dead-letter what they refuse (overflow
// reject-publish-dlx). Other full queues may refuse those dead letters in turn. Each queue dead-letters only its first
// refusal. Otherwise, queues that share a dead-letter exchange would pass the message round in every possible order.
type refusals struct {
	waiting []refusal
	seen    map[*Destination]bool
}

type refusal struct {
	by      *Destination
	message *message.Message
}

// add notes that a queue has refused a message, and reports whether the queue will dead-letter it.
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

// deadLetter sends the dead letters. No queue stores these messages, so a letter that cannot be sent now is dropped.
func (r *refusals) deadLetter(tx *store.Tx) {
	var to routes
	for routed, i := 0, 0; i < len(r.waiting); i++ {
		d := r.waiting[i].by
		letter := d.Queue.Refusal(tx, r.waiting[i].message)
		if routed >= maxRefusalRoutes {
			d.dropLetter(tx, func() string { return "too many full queues have refused one message" })
			continue
		}
		to.reset()
		d.routeLetter(tx, &to, letter)
		routed += len(to.destinations) + len(to.subscribers)
		if copies := len(to.destinations); copies == 0 || tx.RoomFor(store.ForGrowth, copies, storedSize(letter.Message)) == nil {
			d.deliverLetter(tx, &to, letter.Message, r)
		} else {
			d.dropLetter(tx, func() string { return "there is no room for the letter of a message that it refused" })
		}
	}
}

// awaitRoutes makes a queue retry its waiting dead letters when the vhost's routes change.
func (v *vhost) awaitRoutes(d *Destination) {
	if v.awaitingRoutes == nil {
		v.awaitingRoutes, v.reroute.Do = map[*Destination]struct{}{}, v.rerouteLetters
	}
	v.awaitingRoutes[d] = struct{}{}
}

// routesChanged must be called after every change that can give a dead letter a new route.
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
