package amqp

import (
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
)

// channel is one of a connection's channels, and the receiver of its deliveries.
type channel struct {
	conn   *connection
	number uint16
	core   *core.Channel
	// closing is true from the broker's channel.close until the client's close-ok. Other methods are dropped meanwhile.
	closing bool

	lastQueue string // the queue declared last, which an empty queue name stands for
	prefetch  int    // for consumers that start from now on

	withOrigins map[string]bool // the tags of the consumers that have asked for origins

	confirms             bool       // the channel is in confirm mode
	published, confirmed uint64     // how many publishes have run in confirm mode, and how many have been answered
	confirming           store.Task // runs flushConfirms before the commit

	transaction      *core.Transaction // nil outside tx mode
	transactionBytes int
}

func (c *connection) openChannel(cmd *command) error {
	if cmd.id == channelCloseOk {
		return nil // both sides closed the channel at once
	}
	if cmd.id != channelOpen {
		return channelError.because("expected channel.open on channel %d, not %s", cmd.channel, cmd.method.name)
	}
	ch := &channel{conn: c, number: cmd.channel}
	ch.core = c.Session.OpenChannel(ch)
	ch.core.AckTimeout = c.options.AckTimeout
	ch.confirming.Do = func(*store.Tx) { ch.flushConfirms() }
	c.channels[ch.number] = ch
	c.stage(ch.begin(channelOpen.reply()).longText(""))
	return nil
}

func (ch *channel) execute(tx *store.Tx, cmd *command) error {
	switch {
	case cmd.id == channelClose && ch.closing:
		ch.conn.stage(ch.begin(channelCloseOk))
		delete(ch.conn.channels, ch.number)
	case cmd.id == channelClose:
		ch.stop()
		ch.core.Close(tx)
		ch.conn.stage(ch.begin(channelCloseOk))
		delete(ch.conn.channels, ch.number)
	case cmd.id == channelCloseOk && ch.closing:
		delete(ch.conn.channels, ch.number)
	case ch.closing:
	case cmd.method.run == nil:
		return channelError.because("%s came on channel %d, which is open", cmd.method.name, ch.number)
	case cmd.fields != nil && cmd.problem != nil:
		return cmd.problem
	default:
		return cmd.method.run(ch, tx, cmd)
	}
	return nil
}

// stop stages the outstanding confirms and drops any open transaction. The channel delivers nothing after that.
func (ch *channel) stop() {
	ch.flushConfirms()
	ch.dropTransaction()
	ch.closing = true
}

// raise closes the channel from the broker's side. The session may be the caller, so the channel's consumers and
// messages are released only after the running command.
func (ch *channel) raise(tx *store.Tx, e *exception, failedMethod methodID) {
	ch.stop()
	ch.conn.stageClose(ch.number, channelClose, e, failedMethod)
	tx.AfterCommand(&store.Task{Do: ch.core.Close})
}

func (ch *channel) begin(id methodID) encoder { return ch.conn.begin(ch.number, id) }

// reply starts the reply to a command. Pass the result to answer, which stages it unless the client has set no-wait.
func (ch *channel) reply(cmd *command) encoder { return ch.begin(cmd.id.reply()) }

func (ch *channel) answer(cmd *command, reply encoder) error {
	if cmd.bits&cmd.method.noWait == 0 {
		ch.conn.stage(reply)
	}
	return nil
}

// ok answers a command whose reply has no fields.
func (ch *channel) ok(cmd *command) error { return ch.answer(cmd, ch.reply(cmd)) }

func (ch *channel) ignore(*store.Tx, *command) error { return nil }

func (ch *channel) flow(_ *store.Tx, cmd *command) error {
	if active := cmd.bits.has(0); !active {
		return notImplemented.because("active=false")
	}
	return ch.answer(cmd, ch.reply(cmd).bool(true))
}

// requestAccess returns the ticket that clients written for AMQP 0-8 ask for.
func (ch *channel) requestAccess(_ *store.Tx, cmd *command) error {
	return ch.answer(cmd, ch.reply(cmd).uint16(1))
}
