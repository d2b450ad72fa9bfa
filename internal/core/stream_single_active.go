package core

import (
	"cmp"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// The single active consumers of a stream that share a name take turns, as in RabbitMQ. The oldest has the turn. In
// partition number N of a super stream it is the Nth oldest instead, counting round, so that the partitions are spread.
//
// The broker asks a client before its turn starts, and the client answers where to read from. When the turn must pass
// on, the broker stops delivering and tells the client. The next turn starts only after that client's answer, so the
// client can store its offset first. Nothing of this is in the file: after a restart the clients subscribe again.

// switchTimeout is how long a client may take to answer, before it is disconnected.
const switchTimeout = time.Minute

type turnState uint8

const (
	turnReading  turnState = iota // also the state of every subscription that is in no group
	turnWaiting                   // another member has the turn
	turnStarting                  // the client has been told that its turn starts, and has not answered
	turnEnding                    // the client has been told that its turn ends, and has not answered
)

type singleActiveGroup struct {
	stream    *Destination
	name      string
	partition int                   // the stream's number in its super stream, or -1
	members   []*StreamSubscription // oldest first
	current   *StreamSubscription   // the only member that is not waiting, or nil
	rebalance store.Task
}

// singleActiveGroup returns the stream's group of this name. A new group is kept only once it has a member.
func (d *Destination) singleActiveGroup(name, superStream string) (*singleActiveGroup, error) {
	partition := d.partitionIn(superStream)
	g := d.singleActive[name]
	if g == nil {
		g = &singleActiveGroup{stream: d, name: name, partition: partition}
		g.rebalance.Do = g.passTurn
	} else if g.partition != partition {
		return nil, fault.New(message.ErrConflict, "the other consumers named %q read stream %q as part of another super stream, or of none", name, d.name)
	}
	return g, nil
}

func (g *singleActiveGroup) join(tx *store.Tx, sub *StreamSubscription) {
	if g.stream.singleActive == nil {
		g.stream.singleActive = map[string]*singleActiveGroup{}
	}
	g.stream.singleActive[g.name] = g
	g.members, sub.state = append(g.members, sub), turnWaiting
	tx.AfterCommand(&g.rebalance)
}

func (g *singleActiveGroup) leave(tx *store.Tx, sub *StreamSubscription) {
	tx.Cancel(&sub.timeout)
	g.members, sub.state = without(g.members, sub), turnWaiting
	if g.current == sub {
		g.current = nil
	}
	if len(g.members) == 0 {
		delete(g.stream.singleActive, g.name)
	}
	tx.AfterCommand(&g.rebalance)
}

// passTurn takes the next step toward giving the turn to the member that should have it.
func (g *singleActiveGroup) passTurn(tx *store.Tx) {
	if len(g.members) == 0 {
		return
	}
	switch next := g.members[max(g.partition, 0)%len(g.members)]; {
	case g.current == nil:
		g.current = next
		next.ask(tx, turnStarting)
	case g.current != next && g.current.state == turnReading:
		g.current.ask(tx, turnEnding)
	}
}

func (sub *StreamSubscription) ask(tx *store.Tx, state turnState) {
	sub.state = state
	sub.timeout.Do = func(tx *store.Tx) {
		sub.consumer.channel.session.End(tx, fault.New(message.ErrLimit, "a single active consumer did not answer within %v", switchTimeout))
	}
	tx.At(&sub.timeout, tx.Now()+switchTimeout.Milliseconds())
	sub.receiver.AskToSwitch(tx, state == turnStarting)
}

// Switched takes the client's answer to [StreamReceiver.AskToSwitch]. A turn that starts reads from the given position,
// or from the subscription's own if that is unset.
func (sub *StreamSubscription) Switched(tx *store.Tx, from stream.Position) {
	switch sub.state {
	case turnStarting:
		sub.state = turnReading
		sub.moveTo(tx, cmp.Or(from, sub.options.From))
	case turnEnding:
		sub.state, sub.group.current = turnWaiting, nil
	default:
		return
	}
	tx.Cancel(&sub.timeout)
	sub.group.passTurn(tx)
	sub.Wake(tx)
}
