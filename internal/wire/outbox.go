package wire

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
)

// What a connection has waiting to be written decides what stops: first deliveries, then live
// subscriptions, then its own commands. The last is high because some clients send a whole pipeline
// before they read.
const (
	congestedBytes = 512 << 10
	overrunBytes   = 32 << 20
	stalledBytes   = 64 << 20
)

// sharedBytes is the size from which a body is written from where it lies, instead of being copied.
const sharedBytes = 16 << 10

// Outbox is a connection's output. The loop stages it, the commit releases it, and a goroutine that
// lives only while there is something to write sends it.
type Outbox struct {
	// Staged is the end of what the batch has produced so far. Append to it, on the loop.
	Staged      []byte
	staged      []chunk // what comes before it
	stagedBytes int

	destination io.Writer
	onDrained   func()
	onFinished  func()
	unsent      atomic.Int64
	awaited     atomic.Bool // the loop wants to know when congestion has passed
	drained     atomic.Bool // it has
	broken      atomic.Bool // a write failed, so the rest is dropped; what the client has sent still runs

	mu      sync.Mutex
	queue   []chunk
	writing bool
	closed  bool
}

type chunk struct {
	bytes  []byte
	pooled bool
}

var buffers = sync.Pool{New: func() any { return new([pooledBytes]byte) }}

const pooledBytes = 4096

// prepare gives Staged some room at the start of a batch.
func (o *Outbox) prepare() {
	if o.Staged == nil {
		if b, ok := buffers.Get().(*[pooledBytes]byte); ok {
			o.Staged = b[:0]
		}
	}
}

// AppendBody stages bytes that will not change, without copying them if they are many.
func (o *Outbox) AppendBody(body []byte) {
	if len(body) < sharedBytes {
		o.Staged = append(o.Staged, body...)
		return
	}
	head := o.Staged
	o.Staged = head[len(head):]
	o.staged = append(o.staged, chunk{bytes: head}, chunk{bytes: body})
	o.stagedBytes += len(head) + len(body)
}

// Backlog returns the bytes that are staged or not yet written.
func (o *Outbox) Backlog() int { return int(o.unsent.Load()) + o.stagedBytes + len(o.Staged) }

func (o *Outbox) exceeds(limit int) bool {
	if o.Backlog() < limit {
		return false
	}
	o.awaited.Store(true)
	return o.Backlog() >= limit // the writer may have finished just before it could see the flag
}

// Congested reports whether deliveries should wait. The session is woken when that has passed.
func (o *Outbox) Congested() bool { return o.exceeds(congestedBytes) || o.broken.Load() }

// Overrun reports whether the client is too far behind for a live subscription.
func (o *Outbox) Overrun() bool { return o.Backlog() >= overrunBytes }

func (o *Outbox) discard() { o.Staged, o.staged, o.stagedBytes = nil, nil, 0 }

// release sends what is staged. After last, nothing more is sent, and onFinished follows.
func (o *Outbox) release(last bool) {
	// Only a buffer that was neither outgrown nor split can go back to the pool.
	o.send(last, append(o.staged, chunk{o.Staged, len(o.staged) == 0 && cap(o.Staged) == pooledBytes})...)
	o.discard()
}

// Send writes bytes that depend on no batch, such as a heartbeat. Any goroutine may call it.
func (o *Outbox) Send(b []byte) { o.send(false, chunk{bytes: b}) }

func (o *Outbox) send(last bool, chunks ...chunk) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return
	}
	for _, c := range chunks {
		if len(c.bytes) > 0 {
			o.queue = append(o.queue, c)
			o.unsent.Add(int64(len(c.bytes)))
		} else {
			c.recycle()
		}
	}
	if o.closed = last; !o.writing && (last || len(o.queue) > 0) {
		o.writing = true
		go o.write()
	}
}

func (c chunk) recycle() {
	if c.pooled {
		buffers.Put((*[pooledBytes]byte)(c.bytes[:pooledBytes]))
	}
}

func (o *Outbox) write() {
	for {
		o.mu.Lock()
		queue, closed := o.queue, o.closed
		o.queue, o.writing = nil, len(queue) > 0 || closed
		o.mu.Unlock()
		if len(queue) == 0 {
			if closed {
				o.onFinished()
			}
			return
		}
		if o.writeChunks(queue); o.unsent.Load() < congestedBytes && o.awaited.Swap(false) {
			o.drained.Store(true)
			o.onDrained()
		}
	}
}

func (o *Outbox) writeChunks(chunks []chunk) {
	var err error
	switch {
	case o.broken.Load():
	case len(chunks) == 1:
		_, err = o.destination.Write(chunks[0].bytes)
	default:
		all := make(net.Buffers, len(chunks))
		for i, c := range chunks {
			all[i] = c.bytes
		}
		_, err = all.WriteTo(o.destination)
	}
	if err != nil {
		o.broken.Store(true)
	}
	for _, c := range chunks {
		o.unsent.Add(-int64(len(c.bytes)))
		c.recycle()
	}
}
