package rabbitstream

import (
	"fmt"
	"sync/atomic"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/server/conn"
	"github.com/coney/coney/internal/store"
)

// connection is one client. The parser sets heartbeats and firstRequest. All the fields after those belong to the loop.
type connection struct {
	*conn.Conn[command]
	options    *Options
	config     *core.Config
	host       string // the advertised address
	port       int
	heartbeats conn.Repeater
	// firstRequest is the client's PeerProperties, once the parser has read it.
	firstRequest atomic.Pointer[request]

	step      step
	mechanism string // with which the client has logged in
	// deliversNewest says that the client takes version 2 of Deliver, which has the stream's newest offset.
	deliversNewest bool
	chunkBytes     int
	lastRequest    uint32 // the correlation id of the broker's latest request
	nextWarning    int64  // the steady time before which no further refusal is logged

	publishers    map[uint8]*publisher
	subscriptions map[uint8]*subscription
	chunk         chunk
	finishChunk   store.Task
}

// Execute implements [conn.Handler].
func (c *connection) Execute(tx *store.Tx, run *command) *core.NotYet {
	err := (*run)(c, tx)
	if notYet := core.AsNotYet(err); notYet != nil || err == nil {
		return notYet
	}
	c.config.Log.Warn("closed a stream connection", "peer", c.Session.Address, "cause", err)
	c.lastRequest++
	c.stage(c.begin(keyClose).uint32(c.lastRequest).code(codeOf(err)).text(fmt.Sprintf("%.1024s", err)))
	c.End(tx)
	return nil
}

// begin starts a frame at the end of the staged output. Nothing else may be staged until stage has been called with the
// frame.
func (c *connection) begin(k key) encoder {
	c.closeChunk()
	return encoder(c.Staged).open(k, 1)
}

// stage finishes a frame that begin has started, and adds the frame to the staged output.
func (c *connection) stage(frame encoder) { c.Staged = frame.close(len(c.Staged)) }

// finish is stage for the last frame of a command. It returns nil, which the command returns too.
func (c *connection) finish(frame encoder) error {
	c.stage(frame)
	return nil
}

// request is a client's request that awaits its response.
type request struct {
	key         key
	correlation uint32
}

func (d *decoder) request(k key) request { return request{k, d.uint32()} }

// respond begins the response to a request, with the code for err.
func (c *connection) respond(tx *store.Tx, to request, err error) encoder {
	c.explain(tx, err)
	return c.begin(to.key | responseBit).uint32(to.correlation).code(codeOf(err))
}

// explain logs the cause of a refusal whose code does not tell it, since the protocol has no place for the text.
func (c *connection) explain(tx *store.Tx, err error) {
	if code := codeOf(err); code == preconditionFailed || code == accessRefused || code == internalError {
		c.warn(tx, "refused a stream client's command", err)
	}
}

// warn logs at most one line a second for a connection.
func (c *connection) warn(tx *store.Tx, text string, cause error) {
	if tx.Now() >= c.nextWarning {
		c.nextWarning = tx.Now() + 1000
		c.config.Log.Warn(text, "peer", c.Session.Address, "cause", cause)
	}
}

// streamGone closes the connection's publishers and subscriptions on a stream, and tells the client. The protocol has one
// notice for all of them, after which the client looks the stream up again.
func (c *connection) streamGone(tx *store.Tx, stream string) {
	c.JoinBatch(tx)
	for id, p := range c.publishers {
		if p.stream == stream {
			p.Close()
			delete(c.publishers, id)
		}
	}
	for _, s := range c.subscriptions {
		if s.stream == stream {
			s.cancel(tx)
		}
	}
	c.stage(c.begin(keyMetadataUpdate).code(streamNotAvailable).text(stream))
}

// Closing implements [conn.Handler].
func (c *connection) Closing(*store.Tx) bool { return false }

// Farewell implements [conn.Handler]. A client that is not let in gets a code in answer to its first request. Otherwise
// the broker just hangs up, as RabbitMQ does: after a Close frame, some clients do not reconnect, and some crash.
func (c *connection) Farewell(cause error, _ int) {
	if len(c.Staged) == 0 { // a dropped batch has discarded the output
		c.chunk = chunk{}
	}
	c.closeChunk()
	if first := c.firstRequest.Load(); c.Session == nil && first != nil {
		c.stage(c.begin(first.key|responseBit).uint32(first.correlation).code(codeOf(cause)).properties("reason", cause.Error()))
	}
}

// Release implements [conn.Handler].
func (c *connection) Release(tx *store.Tx) {
	c.closeChunk()
	tx.Cancel(&c.finishChunk)
	for _, s := range c.subscriptions {
		tx.Cancel(&s.start)
	}
}
