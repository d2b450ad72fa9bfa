package resp

import (
	"errors"
	"slices"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
)

// A command whose work can be of any size does it in steps. If the steps overfill the batch, the command
// becomes long: it goes on in later batches, between other clients' commands, and holds its keys meanwhile.
// Inside a transaction all steps run at once, since a transaction is one commit.

// step does a bounded part of a command. It returns errMore until it has done the last part.
type step func() error

var (
	// errMore is returned by a step that is not the last.
	errMore = errors.New("more steps")
	// errLong is returned by a command that goes on in later batches.
	errLong = errors.New("it goes on in later batches")
	// errRestart is returned by a step of a long command that has had no effect, and must run again.
	errRestart = errors.New("run it again")
)

// Only one long command of a listener at a time may build a reply of more than bulkyBytes.
const bulkyBytes = 1 << 20

// longCommand is a command between its batches.
type longCommand struct {
	step     step
	hold     *core.Hold
	task     store.Task
	skip     bool  // its reply is not wanted
	deadline int64 // that it had while it was blocked, or 0
}

// inSteps runs the steps of the current command, which works on these keys. Its reply must be a draft.
func (c *connection) inSteps(next step, keys ...*core.Destination) error {
	err := c.runSteps(next, func() bool { return !c.executing() && c.tx.BatchOverfull() })
	if !errors.Is(err, errMore) {
		return err
	}
	c.long = &longCommand{step: next, hold: c.Session.Hold(keys), task: store.Task{Do: c.continueLong}}
	if c.blocked != nil {
		c.long.deadline = c.blocked.deadline
	}
	c.Session.Pin()
	c.tx.NextBatch(&c.long.task)
	return errLong
}

// forEach is inSteps for a step for each number from 0 up to n, and then one that finishes the reply.
func (c *connection) forEach(n int, do func(i int), finish func(), keys ...*core.Destination) error {
	i := 0
	return c.inSteps(func() error {
		if i < n {
			do(i)
			i++
		}
		if i < n {
			return errMore
		}
		finish()
		return nil
	}, keys...)
}

// agenda is the steps that a command has left, the next one last. A step may add others, which run before
// it is called again.
type agenda []step

func (a *agenda) add(steps ...step) {
	for _, s := range slices.Backward(steps) {
		*a = append(*a, s)
	}
}

// next is a step.
func (a *agenda) next() error {
	top := len(*a) - 1
	if err := (*a)[top](); err != nil {
		return err
	}
	if *a = slices.Delete(*a, top, top+1); len(*a) > 0 {
		return errMore
	}
	return nil
}

// each returns a step that visits one item in each call.
func each[T any](items []T, visit func(T)) step {
	return func() error {
		if len(items) > 0 {
			visit(items[0])
			items = items[1:]
		}
		if len(items) > 0 {
			return errMore
		}
		return nil
	}
}

// once returns a step that does all its work in one call.
func once(do func()) step {
	return func() error {
		do()
		return nil
	}
}

// runSteps runs at least one step, and more until the last or until enough is true.
func (c *connection) runSteps(next step, enough func() bool) error {
	const stepsPerClockReading = 16
	for n := 1; ; n++ {
		if err := next(); !errors.Is(err, errMore) {
			return err
		}
		if c.tx.Failed() {
			return nil // the batch is dropped, and the reply with it
		}
		if n%stepsPerClockReading == 0 {
			c.tx.ChargeTime()
		}
		if enough() {
			return errMore
		}
	}
}

// continueLong gives the long command its share of a batch. It finishes even if the client has gone.
func (c *connection) continueLong(tx *store.Tx) {
	long, err := c.long, errMore
	if c.mayGrowReply() {
		c.sealReply()
		err = c.runSteps(long.step, tx.BatchFull)
	}
	if errors.Is(err, errMore) {
		tx.NextBatch(&long.task)
		return
	}
	c.long = nil
	c.Session.Unpin()
	c.stopBeingBulky()
	long.hold.Release(tx)
	if c.released {
		c.stopBlocking(tx)
		c.closePages()
		return
	}
	c.JoinBatch(tx)
	if errors.Is(err, errRestart) {
		c.conclude(errBlocked, long.skip)
		c.Resume()
	} else if c.conclude(err, long.skip); c.blocked == nil {
		c.carryOn()
	}
}

func (c *connection) mayGrowReply() bool {
	if c.released || c.replyBytes() <= bulkyBytes {
		return true
	}
	if c.server.bulky == nil {
		c.server.bulky = c
	}
	return c.server.bulky == c
}

func (c *connection) stopBeingBulky() {
	if c.server.bulky == c {
		c.server.bulky = nil
	}
}

// awaitKeys reports whether a command must wait, because a long command holds one of its keys.
func (c *connection) awaitKeys(cmd *command) bool {
	if !c.Session.AnyKeyIsHeld() {
		return false
	}
	commands := []command{*cmd}
	if cmd.spec.name == "exec" && c.transaction != nil {
		commands = c.transaction.commands
	}
	hold := c.firstHold(commands)
	if hold != nil && c.awaited == nil {
		c.awaited = &store.Task{Do: c.keysAreFree}
		hold.Await(c.awaited)
		c.Session.Pin()
	}
	return hold != nil
}

func (c *connection) firstHold(commands []command) *core.Hold {
	database := c.database
	for i := range commands {
		cmd := &commands[i]
		if cmd.spec.name == "select" {
			if n, err := parseDatabase(cmd.args[1]); err == nil {
				database = n
			}
		}
		for _, name := range cmd.possibleKeys() {
			if hold := c.Session.HoldOn(database, name); hold != nil {
				return hold
			}
		}
	}
	return nil
}

// possibleKeys returns the arguments that name keys and, where their places vary, the others too.
func (cmd *command) possibleKeys() []string {
	switch s := cmd.spec; {
	case s.flags&movableKeys != 0:
		return cmd.args[1:]
	case s.keys == noKeys || s.group == "pubsub":
		return nil
	default:
		return cmd.args[s.keys.first : (s.keys.last+len(cmd.args))%len(cmd.args)+1]
	}
}

func (c *connection) keysAreFree(tx *store.Tx) {
	c.awaited = nil
	c.Session.Unpin()
	if c.blocked != nil {
		tx.AfterCommand(&c.blocked.retry)
	}
	if !c.released {
		c.Resume()
	}
}
