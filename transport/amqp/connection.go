package amqp

import (
	"errors"
	"log/slog"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/server/conn"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// connection is one client. Apart from its parser, it belongs to the loop.
type connection struct {
	*conn.Conn[command]
	parser  parser
	options *Options
	log     *slog.Logger

	client        client
	secret        *core.Secret // while it is being checked
	frameBytes    int
	channels      map[uint16]*channel
	blocked, over bool
}

// Parse implements [conn.Handler].
func (c *connection) Parse(r *conn.Reader) { c.parser.run(r) }

// Execute implements [conn.Handler].
func (c *connection) Execute(tx *store.Tx, cmd *command) *core.NotYet {
	var err error
	ch := c.channels[cmd.channel]
	switch {
	case cmd.channel == 0:
		err = c.control(tx, cmd)
	case ch == nil:
		err = c.openChannel(cmd)
	default:
		err = ch.execute(tx, cmd)
	}
	switch notYet := core.AsNotYet(err); {
	case err == nil:
	case notYet != nil:
		return notYet
	case errors.Is(err, message.ErrNoSpace):
		c.setBlocked(err)
		return core.ErrBlocked
	default:
		if e := c.translate(err); ch != nil && !e.closesConnection {
			ch.raise(tx, e, cmd.id)
		} else {
			c.raise(e, cmd.id)
			c.End(tx)
			return nil
		}
	}
	if c.blocked {
		c.setBlocked(nil)
	}
	if err == nil && (cmd.id == basicAck || cmd.id == basicNack || cmd.id == basicReject) {
		c.NoReply()
	}
	return nil
}

// control runs what comes on channel 0.
func (c *connection) control(tx *store.Tx, cmd *command) error {
	if cmd.fields != nil && cmd.problem != nil {
		return c.badInput(tx, cmd.problem)
	}
	switch cmd.id {
	case connectionStart:
		c.greet()
	case connectionStartOk:
		return c.login(tx, cmd)
	case connectionTuneOk:
		agreed, _ := c.options.agreed(cmd) // the parser has checked it
		c.frameBytes = agreed.frameBytes
	case connectionOpen:
		if err := c.Session.UseVhost(cmd.texts[0]); err != nil {
			return notAllowed.because("%v", err)
		}
		c.stage(c.begin(0, cmd.id.reply()).shortText(""))
	case connectionUpdateSecret:
		c.stage(c.begin(0, cmd.id.reply()))
	case connectionClose:
		c.flushConfirms()
		c.stage(c.begin(0, connectionCloseOk))
		c.EndAndAwaitHangUp(tx) // clients take an earlier hang-up for a failure
	}
	return nil
}

// badInput ends a connection on which the parser has given up.
func (c *connection) badInput(tx *store.Tx, problem error) error {
	if e, ok := errors.AsType[*exception](problem); ok {
		return e
	}
	if errors.Is(problem, errOtherProtocol) {
		c.Staged = append(c.Staged, protocolHeader...)
	}
	c.log.Warn("closed an AMQP connection", "peer", c.Session.Address, "cause", problem)
	c.End(tx)
	return nil
}

// begin starts a method frame after what is staged. Nothing else may be staged until it is.
func (c *connection) begin(channel uint16, id methodID) encoder {
	return encoder(c.Staged).open(frameMethod, channel).uint32(uint32(id))
}

// stage ends a frame that was started after what is staged, and adds it.
func (c *connection) stage(frame encoder) { c.Staged = frame.close(len(c.Staged)) }

// stageContent adds the frames that follow a method which carries a message.
func (c *connection) stageContent(channel uint16, m *message.Message, extra *message.Field) {
	c.stage(encoder(c.Staged).open(frameHeader, channel).uint16(classBasic).uint16(0).uint64(uint64(len(m.Body))).properties(m, extra))
	for body := m.Body; len(body) > 0; {
		size := min(len(body), c.frameBytes-frameOverhead)
		c.Staged = encoder(c.Staged).uint8(frameBody).uint16(channel).uint32(uint32(size))
		c.AppendBody(body[:size])
		c.Staged, body = append(c.Staged, frameEnd), body[size:]
	}
}

func (c *connection) stageClose(channel uint16, id methodID, e *exception, culprit methodID) {
	c.stage(c.begin(channel, id).uint16(e.number).shortText(e.Error()).uint32(uint32(culprit)))
}

// raise stages connection.close. The caller ends the connection without waiting for the answer.
func (c *connection) raise(e *exception, culprit methodID) {
	if c.Session != nil && e.replyCode != connectionForced {
		c.log.Warn("closed an AMQP connection", "peer", c.Session.Address, "cause", e.Error())
	}
	c.flushConfirms()
	c.stageClose(0, connectionClose, e, culprit)
	c.over = true
}

func (c *connection) flushConfirms() {
	for _, ch := range c.channels {
		ch.flushConfirms()
	}
}

// setBlocked tells the client why it must wait or, with nil, that it need not any more.
func (c *connection) setBlocked(reason error) {
	blocked := reason != nil
	if c.blocked == blocked {
		return
	}
	switch c.blocked = blocked; {
	case !c.client.hearsBlocked:
	case blocked:
		c.stage(c.begin(0, connectionBlocked).shortText(reason.Error()))
	default:
		c.stage(c.begin(0, connectionUnblocked))
	}
}

// Closing implements [conn.Handler]. A client that is working on messages gets a moment to acknowledge them.
func (c *connection) Closing(*store.Tx) bool { return c.Session.HoldsDeliveries() }

// Farewell implements [conn.Handler].
func (c *connection) Farewell(cause error, lost int) {
	if lost > 0 {
		clear(c.channels) // the confirms that they owe are for messages which may not be stored
	}
	if c.over {
		return
	}
	e := c.translate(cause)
	if errors.Is(cause, message.ErrLimit) {
		e.replyCode = resourceError
	}
	c.raise(e, 0)
}

// Release implements [conn.Handler].
func (c *connection) Release(tx *store.Tx) {
	for _, ch := range c.channels {
		ch.flushConfirms() // a client that has closed only its own side still reads
		tx.Cancel(&ch.confirming)
	}
	clear(c.channels)
	c.over = true
}
