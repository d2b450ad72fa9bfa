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

	client     client
	secret     *core.Secret // the password, while it is being checked
	frameBytes int
	channels   map[uint16]*channel
	blocked    bool // the disk is full, and a command waits for room
	ended      bool // connection.close has been staged, or the connection is released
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
		e := c.translate(err)
		if ch == nil || e.closesConnection {
			c.raise(e, cmd.id)
			c.End(tx)
			return nil
		}
		ch.raise(tx, e, cmd.id)
	}
	if c.blocked {
		c.setBlocked(nil)
	}
	if err == nil && (cmd.id == basicAck || cmd.id == basicNack || cmd.id == basicReject) {
		c.NoReply()
	}
	return nil
}

// control runs the methods of channel 0.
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
		agreed, _ := c.options.agreed(cmd) // the parser has checked these limits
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
		c.EndAndAwaitHangUp(tx) // clients report an error if the broker closes the socket first
	}
	return nil
}

// badInput ends a connection whose input the parser has refused. It returns an exception for the caller to raise, or
// ends the connection without connection.close if the problem has no reply code.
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

// begin starts a method frame at the end of the staged output. Nothing else may be staged until stage has been called
// with the frame.
func (c *connection) begin(channel uint16, id methodID) encoder {
	return encoder(c.Staged).open(frameMethod, channel).uint32(uint32(id))
}

// stage finishes a frame that was started at the end of the staged output, and adds the frame to that output.
func (c *connection) stage(frame encoder) { c.Staged = frame.close(len(c.Staged)) }

// stageContent stages the header and body frames that follow a method which carries a message.
func (c *connection) stageContent(channel uint16, m *message.Message, extra *message.Field) {
	c.stage(encoder(c.Staged).open(frameHeader, channel).uint16(classBasic).uint16(0).uint64(uint64(len(m.Body))).properties(m, extra))
	for body := m.Body; len(body) > 0; {
		size := min(len(body), c.frameBytes-frameOverhead)
		c.Staged = encoder(c.Staged).uint8(frameBody).uint16(channel).uint32(uint32(size))
		c.AppendBody(body[:size])
		c.Staged, body = append(c.Staged, frameEnd), body[size:]
	}
}

func (c *connection) stageClose(channel uint16, id methodID, e *exception, failedMethod methodID) {
	c.stage(c.begin(channel, id).uint16(e.number).shortText(e.Error()).uint32(uint32(failedMethod)))
}

// raise stages connection.close. The caller ends the connection without waiting for the answer.
func (c *connection) raise(e *exception, failedMethod methodID) {
	if c.Session != nil && e.replyCode != connectionForced {
		c.log.Warn("closed an AMQP connection", "peer", c.Session.Address, "cause", e.Error())
	}
	c.flushConfirms()
	c.stageClose(0, connectionClose, e, failedMethod)
	c.ended = true
}

func (c *connection) flushConfirms() {
	for _, ch := range c.channels {
		ch.flushConfirms()
	}
}

// setBlocked sends connection.blocked with the reason, or connection.unblocked if reason is nil. It sends nothing if
// the state has not changed, or the client does not support these methods.
func (c *connection) setBlocked(reason error) {
	blocked := reason != nil
	if c.blocked == blocked {
		return
	}
	c.blocked = blocked
	switch {
	case !c.client.supportsBlocked:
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
		clear(c.channels) // their outstanding confirms are for messages that may not be stored
	}
	if c.ended {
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
	c.ended = true
}
