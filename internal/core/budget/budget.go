// Package budget bounds the memory that all of a broker's connections hold together.
//
//   - A connection that is short of memory waits, and one of those that wait can always go on.
//   - What is small never waits for what is large.
//   - A client that holds memory and does nothing loses its connection once others need that memory.
package budget

import (
	"sync/atomic"
	"time"
)

// Budget is one broker's pools.
type Budget struct {
	Connections Pool
	// Buffers are the read buffers that have grown only to go faster.
	Buffers Pool
	// Parsed is the commands that wait for their commit.
	Parsed Pool
	// Transactions is what open transactions have gathered.
	Transactions Pool
	Input        Input
	Output       Output
}

// New divides bytes among the pools. Transactions have their own limit. patience is how long a
// client may do nothing with memory that others wait for.
func New(connections, bytes, transactionBytes int, patience time.Duration) *Budget {
	b := &Budget{}
	b.Connections.limit, b.Transactions.limit = int64(connections), int64(transactionBytes)
	b.Buffers.limit, b.Parsed.limit = int64(bytes/16), int64(bytes/8)
	// A command that is arriving takes up to four times its bytes so far.
	b.Input.limit = bytes / 16
	b.Output.limit, b.Output.patience, b.Output.writers = int64(bytes/2), patience, map[*Writer]struct{}{}
	return b
}

// Pool is a count with a limit, for which nobody waits. Any goroutine may use it.
type Pool struct {
	limit int64
	used  atomic.Int64
}

// Take adds n unless that would pass the limit.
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

// Spent reports whether the limit is passed.
func (p *Pool) Spent() bool { return p.used.Load() > p.limit }
