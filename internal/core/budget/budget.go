// Package budget bounds the memory that all of a broker's connections hold together.
//
//   - A connection that is short of memory waits, and at least one waiting connection can always go on.
//   - A small command or message never waits for the memory of large ones, unless the output is full.
//   - A client that holds memory and makes no progress is disconnected once others need that memory.
package budget

import (
	"sync/atomic"
	"time"
)

// Budget is one broker's pools.
type Budget struct {
	Connections Pool
	// Buffers counts the read buffers that have grown only for the sake of speed.
	Buffers Pool
	// Parsed counts the commands that wait for their commit.
	Parsed Pool
	// Transactions counts what open transactions hold.
	Transactions Pool
	Input        Input
	Output       Output
}

// New divides bytes among the pools, except that transactions have their own limit. stallTimeout is how long a client
// may make no progress while others wait for the memory that it holds.
func New(connections, bytes, transactionBytes int, stallTimeout time.Duration) *Budget {
	b := &Budget{}
	b.Connections.limit, b.Transactions.limit = int64(connections), int64(transactionBytes)
	b.Buffers.limit, b.Parsed.limit = int64(bytes/16), int64(bytes/8)
	// A command that is still arriving takes up to four times the memory of its bytes so far.
	b.Input.limit = bytes / 16
	b.Output.limit, b.Output.stallTimeout, b.Output.writers = int64(bytes/2), stallTimeout, map[*Writer]struct{}{}
	return b
}

// Pool is a count with a limit. Taking from it never waits. Any goroutine may use it.
type Pool struct {
	limit int64
	used  atomic.Int64
}

// Take adds n and returns true, unless that would exceed the limit.
func (p *Pool) Take(n int) bool {
	if p.used.Add(int64(n)) > p.limit {
		p.Add(-n)
		return false
	}
	return true
}

// Add adds n, which may be negative, whatever the limit.
func (p *Pool) Add(n int) { p.used.Add(int64(n)) }

// Used returns the count.
func (p *Pool) Used() int { return int(p.used.Load()) }

// Spent reports whether the count exceeds the limit.
func (p *Pool) Spent() bool { return p.used.Load() > p.limit }
