package budget

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// looks is how often, within the patience, writers are looked at while any waits.
	looks = 20
	// A writer with less than smallBacklog is never evicted: it would free nothing.
	smallBacklog = 64 << 10
)

// Output is the bytes that wait to be written. From half its limit it is crowded: large messages
// wait, and small ones go only to clients that keep up. At the limit it is full, and all waits.
type Output struct {
	limit    int64
	patience time.Duration
	unsent   atomic.Int64
	awaited  atomic.Bool

	// Staged is what the running batch has produced, and Copied the part of it that is not a body
	// shared with others. They belong to the loop.
	Staged, Copied int
	// Recount brings those two up to date for the connection that staged last.
	Recount func()

	mu      sync.Mutex
	writers map[*Writer]struct{}
	waiting []*Writer
	watch   *time.Timer
	fullFor int // looks in a row
}

// Writer is one connection's part of Output.
type Writer struct {
	// Wake says that what it waited for may have passed, and Evict must close its socket. Neither may block.
	Wake, Evict func()

	unsent   atomic.Int64
	progress atomic.Bool

	waits   bool
	idleFor int // looks in a row
	evicted bool
}

// Unsent returns the bytes that are released and not yet written.
func (w *Writer) Unsent() int { return int(w.unsent.Load()) }

// Progress says that the client has taken some of its output.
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
	if delete(o.writers, w); w.waits {
		o.waiting = slices.DeleteFunc(o.waiting, func(other *Writer) bool { return other == w })
	}
}

// Add counts bytes that are released to a writer.
func (o *Output) Add(w *Writer, n int) {
	w.unsent.Add(int64(n))
	o.unsent.Add(int64(n))
}

// Sent undoes Add, and wakes those that wait if that has brought the total below a mark.
func (o *Output) Sent(w *Writer, n int) {
	w.Progress()
	w.unsent.Add(-int64(n))
	left := o.unsent.Add(-int64(n))
	if o.awaited.Load() && (left < o.limit/2 || left < o.limit && left+int64(n) >= o.limit) {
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

// Flooded reports whether this batch alone has made as many copies as the limit allows. Only a
// fan-out to live subscribers can, since it cannot wait. It runs on the loop.
func (o *Output) Flooded() bool { return o.total() >= o.limit && int64(o.Copied) >= o.limit }

// Await has w woken when the pressure may have passed.
func (o *Output) Await(w *Writer) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !w.waits {
		w.waits, o.waiting = true, append(o.waiting, w)
	}
	if o.awaited.Store(true); o.watch == nil {
		o.watch = time.AfterFunc(o.patience/looks, o.look)
	}
}

func (o *Output) wake() {
	o.mu.Lock()
	waiting := o.waiting
	o.waiting = nil
	o.awaited.Store(false)
	for _, w := range waiting {
		w.waits = false
	}
	o.mu.Unlock()
	for _, w := range waiting {
		w.Wake()
	}
}

// look runs while any writer waits. It evicts those that hold the others up, and wakes the others,
// which makes up for any wake-up that crossed with an Await.
func (o *Output) look() {
	o.mu.Lock()
	var victims []*Writer
	if len(o.waiting) > 0 {
		victims = o.chooseVictims()
		o.watch.Reset(o.patience / looks)
	} else {
		o.watch, o.fullFor = nil, 0
	}
	o.mu.Unlock()
	for _, w := range victims {
		w.Evict()
	}
	o.wake()
}

// chooseVictims takes clients that have read nothing for the whole patience. When all is waiting it
// allows them a fifth of that, and after the whole of it takes even those that read slowly.
func (o *Output) chooseVictims() (victims []*Writer) {
	type holder struct {
		*Writer
		bytes int64
	}
	var holders []holder
	var left int64
	for w := range o.writers {
		bytes := w.unsent.Load()
		if w.idleFor++; w.progress.Swap(false) || bytes == 0 {
			w.idleFor = 0
		}
		if !w.evicted {
			if left += bytes; bytes >= smallBacklog {
				holders = append(holders, holder{w, bytes})
			}
		}
	}
	if o.fullFor++; left < o.limit {
		o.fullFor = 0
	}
	slices.SortFunc(holders, func(a, b holder) int { return cmp.Compare(b.bytes, a.bytes) })
	crowded, full := left >= o.limit/2, left >= o.limit
	for _, h := range holders {
		if crowded && h.idleFor >= looks || full && h.idleFor >= looks/5 || left >= o.limit && o.fullFor >= looks {
			h.evicted, victims = true, append(victims, h.Writer)
			left -= h.bytes
		}
	}
	return victims
}
