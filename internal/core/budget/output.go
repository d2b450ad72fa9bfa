package budget

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// While any writer waits, all writers are checked this many times in each stall timeout.
	checksPerTimeout = 20
	// A writer with less than smallBacklog is never evicted, since that would free too little.
	smallBacklog = 64 << 10
)

// Output counts the bytes that wait to be written. From half its limit it is crowded: large messages wait, and small
// ones go only to clients that keep up. At the limit it is full, and all commands and deliveries wait.
type Output struct {
	limit        int64
	stallTimeout time.Duration
	unsent       atomic.Int64
	hasWaiters   atomic.Bool

	// Staged is the bytes that the running batch has produced. Copied is the part of them that is not message bodies
	// shared between connections. Both belong to the loop.
	Staged, Copied int
	// Recount brings Staged and Copied up to date for the connection that staged last.
	Recount func()

	mu      sync.Mutex
	writers map[*Writer]struct{}
	waiting []*Writer
	timer   *time.Timer
	fullFor int // checks in a row at which the output was full
}

// Writer is one connection's part of Output.
type Writer struct {
	// Wake is called when the pressure that the writer waited on may have passed. Evict must close the writer's socket.
	// Neither may block.
	Wake, Evict func()

	unsent   atomic.Int64
	progress atomic.Bool

	// Output.mu guards these.
	waits   bool
	idleFor int // checks in a row at which it had unsent bytes and had made no progress
	evicted bool
}

// Unsent returns the bytes that are released and not yet written.
func (w *Writer) Unsent() int { return int(w.unsent.Load()) }

// Progress says that the client has read some of its output.
func (w *Writer) Progress() { w.progress.Store(true) }

// Join adds a writer.
func (o *Output) Join(w *Writer) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.writers[w] = struct{}{}
}

// Leave removes a writer.
func (o *Output) Leave(w *Writer) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.writers, w)
	if w.waits {
		o.waiting = slices.DeleteFunc(o.waiting, func(other *Writer) bool { return other == w })
	}
}

// Add counts bytes that are released to a writer.
func (o *Output) Add(w *Writer, n int) {
	w.unsent.Add(int64(n))
	o.unsent.Add(int64(n))
}

// Sent undoes Add. It wakes the waiting writers if the output is no longer crowded, or has just stopped being full.
func (o *Output) Sent(w *Writer, n int) {
	w.Progress()
	w.unsent.Add(-int64(n))
	left := o.unsent.Add(-int64(n))
	notCrowded, noLongerFull := left < o.limit/2, left < o.limit && left+int64(n) >= o.limit
	if o.hasWaiters.Load() && (notCrowded || noLongerFull) {
		o.wake()
	}
}

// Unsent returns the bytes that are released and not yet written.
func (o *Output) Unsent() int { return int(o.unsent.Load()) }

func (o *Output) total() int64 {
	if o.Recount != nil {
		o.Recount()
	}
	return o.unsent.Load() + int64(o.Staged)
}

// Pressure reports whether the output is crowded, and whether it is full. It runs on the loop.
func (o *Output) Pressure() (crowded, full bool) {
	total := o.total()
	return total >= o.limit/2, total >= o.limit
}

// AlmostUnused reports whether the output holds less than a sixteenth of its limit. It runs on the loop.
func (o *Output) AlmostUnused() bool { return o.total() < o.limit/16 }

// Flooded reports whether this batch alone has copied as many bytes as the limit. Only a fan-out to live subscribers
// can do that, since it cannot wait. It runs on the loop.
func (o *Output) Flooded() bool { return o.total() >= o.limit && int64(o.Copied) >= o.limit }

// Await has w woken when the pressure may have passed.
func (o *Output) Await(w *Writer) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !w.waits {
		w.waits, o.waiting = true, append(o.waiting, w)
	}
	o.hasWaiters.Store(true)
	if o.timer == nil {
		o.timer = time.AfterFunc(o.stallTimeout/checksPerTimeout, o.check)
	}
}

func (o *Output) wake() {
	o.mu.Lock()
	waiting := o.waiting
	o.waiting = nil
	o.hasWaiters.Store(false)
	for _, w := range waiting {
		w.waits = false
	}
	o.mu.Unlock()
	for _, w := range waiting {
		w.Wake()
	}
}

// check runs on a timer while any writer waits. It evicts the writers that hold the others up. It also wakes all that
// wait, in case a wake-up from Sent came just before their Await.
func (o *Output) check() {
	o.mu.Lock()
	var victims []*Writer
	if len(o.waiting) > 0 {
		victims = o.chooseVictims()
		o.timer.Reset(o.stallTimeout / checksPerTimeout)
	} else {
		o.timer, o.fullFor = nil, 0
	}
	o.mu.Unlock()
	for _, w := range victims {
		w.Evict()
	}
	o.wake()
}

// chooseVictims returns the writers to evict, those with the largest backlog first:
//
//   - while the output is crowded, each that has read nothing for the stall timeout;
//   - while the output is full, each that has read nothing for a fifth of the stall timeout;
//   - once the output has been full for the stall timeout, even those that read slowly, until it is not full.
func (o *Output) chooseVictims() (victims []*Writer) {
	type holder struct {
		*Writer
		bytes int64
	}
	var holders []holder
	var left int64
	for w := range o.writers {
		bytes := w.unsent.Load()
		w.idleFor++
		if w.progress.Swap(false) || bytes == 0 {
			w.idleFor = 0
		}
		if !w.evicted {
			left += bytes
			if bytes >= smallBacklog {
				holders = append(holders, holder{w, bytes})
			}
		}
	}
	o.fullFor++
	if left < o.limit {
		o.fullFor = 0
	}
	slices.SortFunc(holders, func(a, b holder) int { return cmp.Compare(b.bytes, a.bytes) })
	crowded, full := left >= o.limit/2, left >= o.limit
	for _, h := range holders {
		stalled := crowded && h.idleFor >= checksPerTimeout || full && h.idleFor >= checksPerTimeout/5
		fullTooLong := left >= o.limit && o.fullFor >= checksPerTimeout
		if stalled || fullTooLong {
			h.evicted, victims = true, append(victims, h.Writer)
			left -= h.bytes
		}
	}
	return victims
}
