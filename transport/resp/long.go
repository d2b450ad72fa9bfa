package resp

import (
	"errors"
	"slices"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
)

// A command whose work has no bound runs in steps. If the steps overfill the batch, the command becomes a long command:
// it continues in later batches, between other clients' commands. Meanwhile it holds its keys, so other Redis commands
// that name them wait. Inside a transaction all steps run at once, since a transaction is one commit.

// step does a bounded part of a command. It returns errMore until it has done the last part.
type step func() error

var (
	// errMore is returned by a step that is not the last.
	errMore = errors.New("more steps")
	// errLong is returned by a command that continues in later batches.
	errLong = errors.New("it goes on in later batches")
	// errRestart is returned by a step when its long command has had no effect and must run again from the start.
	errRestart = errors.New("run it again")
)

// On each listener, only one long command at a time may build a reply of more than largeReplyBytes.
const largeReplyBytes = 1 << 20

// longCommand is the state of a long command between batches.
type longCommand struct {
	spec     *spec
	step     step
	hold     *core.Hold
	task     store.Task
	skip     bool  // CLIENT REPLY SKIP applies to the command
	deadline int64 // the deadline that the command had while it was blocked, or 0
}

// inSteps runs the steps of the current command, which works on these keys. The command's reply must go to a draft.
func (c *connection) inSteps(next step, keys ...*core.Destination) error {
	err := c.runSteps(next, func() bool { return !c.executing() && c.tx.BatchOverfull() })
	if !errors.Is(err, errMore) {
		return err
	}
	c.long = &longCommand{spec: c.current.spec, step: next, hold: c.Session.Hold(keys), task: store.Task{Do: c.continueLong}}
	if c.blocked != nil {
		c.long.deadline = c.blocked.deadline
	}
	c.Session.Pin()
	c.tx.NextBatch(&c.long.task)
	return errLong
}

// forEach calls do for each i in [0, n), one call in each step, and then calls finish to complete the reply.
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

// stepStack holds the steps that a command has left, with the next step on top. A step may add other steps, which run
// before that step is called again.
type stepStack []step

func (a *stepStack) add(steps ...step) {
	for _, s := range slices.Backward(steps) {
		*a = append(*a, s)
	}
}

// next runs the top step. It is itself a [step].
func (a *stepStack) next() error {
	top := len(*a) - 1
	if err := (*a)[top](); err != nil {
		return err
	}
	*a = slices.Delete(*a, top, top+1)
	if len(*a) > 0 {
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

// runSteps runs at least one step. It continues until the last step is done or enough returns true.
func (c *connection) runSteps(next step, enough func() bool) error {
	const stepsPerClockReading = 16
	for n := 1; ; n++ {
		if err := next(); !errors.Is(err, errMore) {
			return err
		}
		if c.tx.Failed() {
			return nil // the batch will be dropped, and so will the reply
		}
		if n%stepsPerClockReading == 0 {
			c.tx.ChargeTime()
		}
		if enough() {
			return errMore
		}
	}
}

// continueLong gives the long command its share of a batch. The command finishes even if the client has disconnected.
func (c *connection) continueLong(tx *store.Tx) {
	long, err := c.long, errMore
	if c.mayGrowReply() {
		c.sealReply()
		began := c.server.uptime()
		err = c.runSteps(long.step, tx.BatchFull)
		c.countWork(long.spec, began)
		c.countCall(long.spec, err)
	}
	if errors.Is(err, errMore) {
		tx.NextBatch(&long.task)
		return
	}
	c.long = nil
	c.Session.Unpin()
	c.endLargeReply()
	long.hold.Release(tx)
	if c.released {
		c.stopBlocking(tx)
		c.closePages()
		return
	}
	c.JoinBatch(tx)
	if errors.Is(err, errRestart) {
		c.finishReply(errBlocked, long.skip)
		c.Resume()
		return
	}
	c.finishReply(err, long.skip)
	if c.blocked == nil {
		c.resumeAfterReply()
	}
}

func (c *connection) mayGrowReply() bool {
	if c.released || c.replyBytes() <= largeReplyBytes {
		return true
	}
	if c.server.largeReplier == nil {
		c.server.largeReplier = c
	}
	return c.server.largeReplier == c
}

func (c *connection) endLargeReply() {
	if c.server.largeReplier == c {
		c.server.largeReplier = nil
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

// possibleKeys returns the arguments that name keys. If the keys have no fixed positions, it returns all the arguments.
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
