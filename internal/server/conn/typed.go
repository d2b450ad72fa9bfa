package conn

import (
	"io"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
)

// Conn is one client's connection; C is its protocol's type for a parsed command. The methods in this file are in the
// binary once for each protocol, so everything else belongs to base.
type Conn[C any] struct {
	base
	executor Handler[C]
	parsed   []C // not handed over yet; it belongs to the parsing goroutine
}

// NewConn returns a connection that is not served yet.
func NewConn[C any](b *core.Broker, peer core.Peer, socket io.ReadWriteCloser) *Conn[C] {
	c := new(Conn[C])
	c.init(b, peer, socket)
	c.takeParsed = c.nextBatch
	return c
}

// Serve runs the connection to its end, and closes the socket. The calling goroutine becomes the parsing goroutine.
func (c *Conn[C]) Serve(handler Handler[C]) {
	c.executor = handler
	c.serve(handler)
}

// Start is Serve for a handler whose parser calls [Conn.Rest]. It may return before the connection has ended.
func (c *Conn[C]) Start(handler Handler[C]) {
	c.allowResting()
	c.Serve(handler)
}

// Push adds a parsed command that holds about this many bytes. Only [Handler.Parse] may call it.
func (c *Conn[C]) Push(command C, bytes int) {
	c.parsed = append(c.parsed, command)
	c.countParsed(bytes)
}

func (c *Conn[C]) nextBatch() commandBatch {
	commands := c.parsed
	if len(commands) == 0 {
		return commandBatch{}
	}
	c.parsed = nil
	if len(commands) > 1 {
		c.parsed = make([]C, 0, len(commands))
	}
	execute := func(tx *store.Tx, index int) *core.NotYet { return c.executor.Execute(tx, &commands[index]) }
	return commandBatch{execute: execute, count: len(commands)}
}
