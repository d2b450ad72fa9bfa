package remote

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/message"
)

// An inbox holds at most this many messages, and at most this many bytes unless it holds only one message.
const (
	inboxMessages = 1024
	inboxBytes    = 4 << 20
)

var errSourceClosed = fmt.Errorf("%w: %w", ErrLost, net.ErrClosed)

// arrival is an item in an inbox.
type arrival struct {
	Incoming
	tag      uint64 // what acknowledges the item: a delivery tag or a packet identifier; 0 if nothing does
	reserved int    // the bytes that were reserved for the item; 0 if none were
}

// inbox passes messages from the goroutine that reads a socket to the caller of a Source. The reader reserves room before
// it reads a message, so memory is bounded whatever the broker sends.
type inbox struct {
	arrived chan struct{} // signals that waiting or err has changed
	taken   []arrival     // the result of the last take; only the Source's caller uses it

	mu           sync.Mutex
	freed        sync.Cond
	count, bytes int   // what is reserved, until it is released
	unread       []int // the reservations that put has not used yet
	waiting      []arrival
	err          error
	closed       bool
	reservedAt   time.Time
	acknowledged bool // confirm has been called for a message
}

func newInbox() *inbox {
	in := &inbox{arrived: make(chan struct{}, 1)}
	in.freed.L = &in.mu
	return in
}

// reserve waits for room for one message. It returns false if the inbox takes no more messages.
func (in *inbox) reserve(bytes int) bool {
	bytes = max(bytes, 1)
	in.mu.Lock()
	defer in.mu.Unlock()
	for in.err == nil && in.count > 0 && (in.count >= inboxMessages || in.bytes+bytes > inboxBytes) {
		in.freed.Wait()
	}
	if in.err != nil {
		return false
	}
	in.reservedAt = time.Now()
	in.count++
	in.bytes += bytes
	in.unread = append(in.unread, bytes)
	return true
}

// refuseSize ends the inbox at a message that is too large, once the messages before it are confirmed.
func (in *inbox) refuseSize(size uint64, limit int) {
	in.mu.Lock()
	for in.err == nil && in.count > 0 {
		in.freed.Wait()
	}
	in.mu.Unlock()
	in.fail(fault.New(message.ErrTooLarge, "the next message has %d bytes, and the limit is %d; it stays on the remote broker", size, limit))
}

// put adds the oldest message for which room was reserved.
func (in *inbox) put(item Incoming, tag uint64) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.err == nil && len(in.unread) > 0 {
		in.waiting = append(in.waiting, arrival{item, tag, in.unread[0]})
		in.unread = in.unread[1:]
		in.signal()
	}
}

// drop frees the room of a message that is not wanted.
func (in *inbox) drop() {
	in.mu.Lock()
	defer in.mu.Unlock()
	if len(in.unread) > 0 {
		in.count, in.bytes = in.count-1, in.bytes-in.unread[0]
		in.unread = in.unread[1:]
		in.freed.Broadcast()
	}
}

// note adds an item that has no message.
func (in *inbox) note(item Incoming) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.err == nil {
		in.waiting = append(in.waiting, arrival{Incoming: item})
		in.signal()
	}
}

// fail makes take return an error after the items that have arrived, and after last. The first error counts.
func (in *inbox) fail(err error, last ...Incoming) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.err == nil {
		in.err = err
		for _, item := range last {
			in.waiting = append(in.waiting, arrival{Incoming: item})
		}
	}
	in.signal()
	in.freed.Broadcast()
}

// close makes take fail at once. It reports whether a goodbye to the broker is worth waiting for. It is not if nothing was
// acknowledged, and the wait would only download a message that is too large.
func (in *inbox) close() (linger bool) {
	in.mu.Lock()
	linger = in.acknowledged || !errors.Is(in.err, message.ErrTooLarge)
	in.waiting, in.err, in.closed = nil, errSourceClosed, true
	in.mu.Unlock()
	in.fail(errSourceClosed)
	return linger
}

func (in *inbox) signal() {
	select {
	case in.arrived <- struct{}{}:
	default:
	}
}

// arrivedCount returns how many messages have arrived that take has not returned.
func (in *inbox) arrivedCount() int {
	in.mu.Lock()
	defer in.mu.Unlock()
	return len(in.waiting)
}

// transferTime returns how long ago the latest message began to arrive.
func (in *inbox) transferTime() time.Duration {
	in.mu.Lock()
	defer in.mu.Unlock()
	return time.Since(in.reservedAt)
}

// take waits for items. If idle is not nil, take calls it after each interval of waiting.
func (in *inbox) take(interval time.Duration, idle func()) ([]Incoming, error) {
	var ticks <-chan time.Time
	if idle != nil && interval > 0 {
		ticks = time.Tick(interval)
	}
	for {
		in.mu.Lock()
		err := in.err
		if in.closed {
			in.taken = nil
		}
		in.taken, in.waiting = append(in.taken, in.waiting...), nil
		in.mu.Unlock()
		if len(in.taken) > 0 {
			items := make([]Incoming, len(in.taken))
			for i := range items {
				items[i] = in.taken[i].Incoming
			}
			return items, nil
		}
		if err != nil {
			return nil, err
		}
		select {
		case <-in.arrived:
		case <-ticks:
			idle()
		}
	}
}

// confirm passes the tags of the first n items of the last take to acknowledge, and then frees their room. The next take
// returns the other items again.
func (in *inbox) confirm(n int, acknowledge func(tags []uint64) error) (err error) {
	var tags []uint64
	count, bytes := 0, 0
	for _, a := range in.taken[:n] {
		if a.tag != 0 {
			tags = append(tags, a.tag)
		}
		if a.reserved > 0 {
			count, bytes = count+1, bytes+a.reserved
		}
	}
	clear(in.taken[:n])
	in.taken = in.taken[n:]
	if len(tags) > 0 {
		err = acknowledge(tags)
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.count, in.bytes = in.count-count, in.bytes-bytes
	in.acknowledged = in.acknowledged || count > 0
	in.freed.Broadcast()
	return err
}
