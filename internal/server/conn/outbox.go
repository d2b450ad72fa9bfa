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

// As a connection's unsent output grows, more of its work stops. At congestedBytes its deliveries wait. At the limit
// MaxOutputBytes its live subscriptions are ended. At twice that limit its own commands wait; this threshold is high
// because some clients send a whole pipeline before they read.
const (
	congestedBytes = 512 << 10
	// A few large messages would fill congestedBytes, and a consumer would then get less in a batch than a publisher
	// adds. So while the shared output budget is almost unused, there is room for minBufferedMessages messages of the latest
	// size, up to maxCongestionLimit.
	minBufferedMessages = 256
	maxCongestionLimit  = 4 << 20
	// While the shared output budget is crowded (half full), deliveries wait at crowdedBytes instead.
	crowdedBytes = 16 << 10
	// pieceBytes is the most that is written in one call, so that the budget sees a slow client make progress.
	pieceBytes = 1 << 20
)

// sharedBytes is the size from which a body is written from its own memory, instead of being copied.
const sharedBytes = 16 << 10

// Outbox is a connection's output. The loop stages it, and the commit releases it to a goroutine that writes it to the
// socket. That goroutine runs only while there is something to write.
type Outbox struct {
	// Meter, if it is set before Serve, counts the connection's input and output.
	Meter *Meter
	// Staged is the latest part of what this batch has produced. Append to it, on the loop.
	Staged      []byte
	staged      []chunk // the earlier parts
	stagedBytes int
	buffer      *[]byte // from buffers; Staged is stored in it unless Staged has outgrown it
	hasReleased bool    // an earlier batch has produced output
	bodyBytes   int     // the part of stagedBytes that is large bodies, which were not copied

	lastBodyBytes int // the size of the latest body; see minBufferedMessages

	pool                   *budget.Output
	share                  budget.Writer
	overrunBytes           int
	recount                func() // the method count, bound once so that prepare does not allocate
	counted, countedCopies int    // how much of the staged output the budget has counted

	destination io.Writer
	onFinished  func()
	onPanic     func(value any)
	wantsWake   atomic.Bool // the loop wants the connection woken when the output has drained
	drained     atomic.Bool // the output has drained, so the next turn resumes deliveries
	writeFailed atomic.Bool // further output is dropped; the commands that the client has sent still run

	mu       sync.Mutex
	released []chunk // waiting for the writing goroutine
	writer   writerState
}

type chunk struct {
	bytes  []byte
	buffer *[]byte                   // goes back to buffers once this chunk and all before it are written
	wrap   func(io.Writer) io.Writer // see WrapOutput
}

// As Staged grows, it moves to the next larger of these buffer sizes. A buffer is reused once it has been written.
var (
	bufferSizes = [...]int{4 << 10, 32 << 10, 256 << 10, congestedBytes + 64<<10}
	buffers     [len(bufferSizes)]sync.Pool
)

// prepare makes room in Staged for a reply or a delivery of the usual size.
func (o *Outbox) prepare() {
	const usual = 1 << 10
	// A connection calls prepare before it stages anything, so only the connection that called it last can have staged
	// bytes that the budget has not counted.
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
	// What was staged before a large body may still be stored in the old buffer.
	if old := (chunk{buffer: o.buffer}); len(o.staged) > 0 {
		o.staged = append(o.staged, old)
	} else {
		old.recycle()
	}
	o.buffer = next
}

// AppendBody stages bytes that will not change. It does not copy a large body.
func (o *Outbox) AppendBody(body []byte) {
	o.lastBodyBytes = len(body)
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

// WrapOutput makes all that is staged or sent from now on go through the writer that wrap puts before the socket.
func (o *Outbox) WrapOutput(wrap func(socket io.Writer) io.Writer) {
	head := o.Staged
	o.Staged = head[len(head):]
	o.staged = append(o.staged, chunk{bytes: head, wrap: wrap})
	o.stagedBytes += len(head)
}

// StageHeld moves the output that was staged in held to the end of o. held is a spare Outbox, which must not belong to
// a connection.
func (o *Outbox) StageHeld(held *Outbox) {
	for _, c := range held.staged {
		o.AppendBody(c.bytes)
	}
	o.AppendBody(held.Staged)
	held.discard()
}

// Backlog returns the bytes that are staged or not yet written.
func (o *Outbox) Backlog() int { return o.share.Unsent() + o.stagedBytes + len(o.Staged) }

// HasOutput reports whether anything has been staged on the loop, apart from what a dropped batch has discarded.
func (o *Outbox) HasOutput() bool { return o.hasReleased || o.stagedBytes+len(o.Staged) > 0 }

// exceeds reports whether the backlog has reached limit. If so, the connection is woken when its output has drained.
func (o *Outbox) exceeds(limit int) bool {
	if o.Backlog() < limit {
		return false
	}
	o.wantsWake.Store(true)
	return o.Backlog() >= limit // the writer may have finished just before it could see the flag
}

// count brings the budget up to date with what is staged.
func (o *Outbox) count() {
	staged := o.stagedBytes + len(o.Staged)
	o.pool.Staged += staged - o.counted
	o.pool.Copied += staged - o.bodyBytes - o.countedCopies
	o.counted, o.countedCopies = staged, staged-o.bodyBytes
}

// waitsIf returns underPressure. If underPressure is true, waitsIf also arranges to wake the connection when the shared
// output budget may have memory again.
func (o *Outbox) waitsIf(underPressure bool) bool {
	if underPressure {
		o.pool.Await(&o.share)
	}
	return underPressure
}

// Congested reports whether deliveries should wait. The session is woken when they may go on.
func (o *Outbox) Congested() bool {
	crowded, full := o.pool.Pressure()
	if o.exceeds(o.congestionLimit()) || o.writeFailed.Load() {
		return true
	}
	return crowded && (o.exceeds(crowdedBytes) || o.waitsIf(full))
}

// congestionLimit returns the backlog at which deliveries wait. It stays well below the backlog that ends subscriptions.
func (o *Outbox) congestionLimit() int {
	wanted := minBufferedMessages * min(o.lastBodyBytes, maxCongestionLimit/minBufferedMessages)
	if wanted <= congestedBytes || !o.pool.AlmostUnused() {
		return congestedBytes
	}
	return max(congestedBytes, min(wanted, o.overrunBytes/8))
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
	twiceTheLimit := o.overrunBytes + min(o.overrunBytes, math.MaxInt-o.overrunBytes)
	return o.exceeds(twiceTheLimit) || o.waitsIf(full)
}

func (o *Outbox) discard() {
	o.Staged, o.staged, o.stagedBytes, o.bodyBytes, o.buffer = nil, nil, 0, 0, nil
	if o.counted > 0 {
		o.count()
	}
}

// release queues what is staged for writing. If last is true, nothing more will be sent, and onFinished is called after
// the write.
func (o *Outbox) release(last bool) {
	if last || o.stagedBytes+len(o.Staged) > 0 {
		o.hasReleased = true
		o.send(last, append(o.staged, chunk{bytes: o.Staged, buffer: o.buffer})...)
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
	if o.writer == writerFinishing {
		return
	}
	for _, c := range chunks {
		o.released = append(o.released, c)
		o.pool.Add(&o.share, len(c.bytes))
	}
	wasIdle := o.writer == writerIdle
	switch {
	case last:
		o.writer = writerFinishing
	case len(o.released) > 0:
		o.writer = writerRunning
	}
	if wasIdle && o.writer != writerIdle {
		go o.write()
	}
}

func (c chunk) recycle() {
	if c.buffer != nil {
		buffers[slices.Index(bufferSizes[:], cap(*c.buffer))].Put(c.buffer)
	}
}

// write is the writing goroutine.
func (o *Outbox) write() {
	for {
		o.mu.Lock()
		chunks, finishing := o.released, o.writer == writerFinishing
		o.released = nil
		if len(chunks) == 0 && !finishing {
			o.writer = writerIdle
		}
		o.mu.Unlock()
		if len(chunks) == 0 {
			if finishing {
				o.onFinished()
			}
			return
		}
		o.writeChunks(chunks)
		if o.share.Unsent() < congestedBytes && o.wantsWake.Swap(false) {
			o.share.Wake()
		}
	}
}

func (o *Outbox) writeChunks(chunks []chunk) {
	if i := slices.IndexFunc(chunks, func(c chunk) bool { return c.wrap != nil }); i >= 0 {
		wrap := chunks[i].wrap
		chunks[i].wrap = nil
		o.writeChunks(chunks[:i+1])
		o.destination, chunks = wrap(o.destination), chunks[i+1:]
	}
	if !o.writeFailed.Load() {
		o.Meter.countSent(chunks)
	}
	if !o.tryWrite(chunks) {
		o.writeFailed.Store(true)
		o.wantsWake.Store(true)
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
	case o.writeFailed.Load() || len(chunks) == 1 && len(chunks[0].bytes) == 0:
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
