package conn

import (
	"io"
	"math"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/coney/coney/internal/core/budget"
)

// What a connection has waiting to be written decides what stops: first deliveries, then at the limit
// on output live subscriptions, and at twice that its own commands. The last is high because some
// clients send a whole pipeline before they read.
const (
	congestedBytes = 512 << 10
	// While the output of all connections is crowded, deliveries stop at crowdedBytes instead.
	crowdedBytes = 16 << 10
	// pieceBytes is the most that is written at once, so that a slow client is seen to make progress.
	pieceBytes = 1 << 20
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
	buffer      *[]byte // from the pool; Staged lies in it unless it has outgrown it
	bodyBytes   int     // of stagedBytes, those that were not copied

	pool                   *budget.Output
	share                  budget.Writer
	overrunBytes           int
	recount                func()
	counted, countedCopies int // what the pool knows of the staged bytes

	destination io.Writer
	onFinished  func()
	onPanic     func(value any)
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
	buffer *[]byte // goes back to the pool once this and all before it are written
}

// Staged moves up through buffers of these sizes, which are used again once they are written.
var (
	bufferSizes = [...]int{4 << 10, 32 << 10, 256 << 10, congestedBytes + 64<<10}
	buffers     [len(bufferSizes)]sync.Pool
)

// prepare makes room in Staged for a reply or a delivery of the usual size.
func (o *Outbox) prepare() {
	const usual = 1 << 10
	// Whoever stages calls this first, so only the last to do so can have bytes that are not counted.
	if o.pool.Recount != nil {
		o.pool.Recount()
	}
	o.pool.Recount = o.recount
	if cap(o.Staged)-len(o.Staged) >= usual {
		return
	}
	class := slices.IndexFunc(bufferSizes[:], func(size int) bool { return size >= len(o.Staged)+usual })
	if class < 0 {
		return
	}
	next, ok := buffers[class].Get().(*[]byte)
	if !ok {
		next = new(make([]byte, 0, bufferSizes[class]))
	}
	o.Staged = append(*next, o.Staged...)
	// What was staged before a large body may still lie in the old buffer.
	if old := (chunk{buffer: o.buffer}); len(o.staged) > 0 {
		o.staged = append(o.staged, old)
	} else {
		old.recycle()
	}
	o.buffer = next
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
	o.bodyBytes += len(body)
}

// Backlog returns the bytes that are staged or not yet written.
func (o *Outbox) Backlog() int { return o.share.Unsent() + o.stagedBytes + len(o.Staged) }

func (o *Outbox) exceeds(limit int) bool {
	if o.Backlog() < limit {
		return false
	}
	o.awaited.Store(true)
	return o.Backlog() >= limit // the writer may have finished just before it could see the flag
}

// count brings the budget up to date with what is staged.
func (o *Outbox) count() {
	staged := o.stagedBytes + len(o.Staged)
	o.pool.Staged += staged - o.counted
	o.pool.Copied += staged - o.bodyBytes - o.countedCopies
	o.counted, o.countedCopies = staged, staged-o.bodyBytes
}

// waitsIf has the connection woken when the pressure on all output may have passed.
func (o *Outbox) waitsIf(pressed bool) bool {
	if pressed {
		o.pool.Await(&o.share)
	}
	return pressed
}

// Congested reports whether deliveries should wait. The session is woken when that has passed.
func (o *Outbox) Congested() bool {
	crowded, full := o.pool.Pressure()
	return o.exceeds(congestedBytes) || o.broken.Load() || crowded && (o.exceeds(crowdedBytes) || o.waitsIf(full))
}

// Crowded is Congested for large messages, which wait sooner.
func (o *Outbox) Crowded() bool {
	crowded, _ := o.pool.Pressure()
	return o.waitsIf(crowded)
}

// Overrun reports whether the client is too far behind for a live subscription.
func (o *Outbox) Overrun() bool { return o.Backlog() >= o.overrunBytes || o.pool.Flooded() }

// stalled reports whether the connection's commands should wait.
func (o *Outbox) stalled() bool {
	_, full := o.pool.Pressure()
	return o.exceeds(o.overrunBytes+min(o.overrunBytes, math.MaxInt-o.overrunBytes)) || o.waitsIf(full)
}

func (o *Outbox) discard() {
	o.Staged, o.staged, o.stagedBytes, o.bodyBytes, o.buffer = nil, nil, 0, 0, nil
	if o.counted > 0 {
		o.count()
	}
}

// release sends what is staged. After last, nothing more is sent, and onFinished follows.
func (o *Outbox) release(last bool) {
	if last || o.stagedBytes+len(o.Staged) > 0 {
		o.send(last, append(o.staged, chunk{o.Staged, o.buffer})...)
	} else {
		chunk{buffer: o.buffer}.recycle()
	}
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
		o.queue = append(o.queue, c)
		o.pool.Add(&o.share, len(c.bytes))
	}
	if o.closed = last; !o.writing && (last || len(o.queue) > 0) {
		o.writing = true
		go o.write()
	}
}

func (c chunk) recycle() {
	if c.buffer != nil {
		buffers[slices.Index(bufferSizes[:], cap(*c.buffer))].Put(c.buffer)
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
		if o.writeChunks(queue); o.share.Unsent() < congestedBytes && o.awaited.Swap(false) {
			o.share.Wake()
		}
	}
}

func (o *Outbox) writeChunks(chunks []chunk) {
	if !o.tryWrite(chunks) {
		o.broken.Store(true)
		o.awaited.Store(true)
	}
	bytes := 0
	for _, c := range chunks {
		bytes += len(c.bytes)
		c.recycle()
	}
	o.pool.Sent(&o.share, bytes)
}

func (o *Outbox) tryWrite(chunks []chunk) (written bool) {
	defer func() {
		if p := recover(); p != nil {
			o.onPanic(p)
		}
	}()
	var err error
	switch {
	case o.broken.Load() || len(chunks) == 1 && len(chunks[0].bytes) == 0:
	case len(chunks) == 1 && len(chunks[0].bytes) <= pieceBytes:
		_, err = o.destination.Write(chunks[0].bytes)
	default:
		err = o.writePieces(chunks)
	}
	return err == nil
}

func (o *Outbox) writePieces(chunks []chunk) error {
	piece, size := make(net.Buffers, 0, len(chunks)), 0
	for _, c := range chunks {
		for rest := c.bytes; len(rest) > 0; {
			n := min(len(rest), pieceBytes-size)
			piece, size, rest = append(piece, rest[:n]), size+n, rest[n:]
			if size == pieceBytes {
				if _, err := piece.WriteTo(o.destination); err != nil {
					return err
				}
				o.share.Progress()
				size = 0
			}
		}
	}
	_, err := piece.WriteTo(o.destination)
	return err
}
