package cli

import (
	"errors"
	"strconv"
	"sync"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/message"
)

// receivedBytes is how far a consumer reads ahead of its output. Reading ahead lets it see a shutdown notice while its
// output is blocked.
const receivedBytes = 16 << 20

// received is a message that is ready to be written out.
type received struct {
	text   []byte
	tag    string
	id     identity
	offset int64 // -1 outside a stream
}

// identity distinguishes a message from all the others in its queue or stream.
type identity struct{ position, time string }

// arrivals is what has arrived on a link since the consumer last called take.
type arrivals struct {
	messages     []received
	replies      int
	done         bool // the broker has sent all the messages that were asked for
	shuttingDown bool
	err          error
}

// receiver reads a link on a goroutine of its own.
type receiver struct {
	mu       sync.Mutex
	room     sync.Cond
	arrivals arrivals
	held     int
	stopped  bool
	arrived  chan struct{}
	ended    chan struct{}
}

func startReceiver(l *link, out *output) *receiver {
	r := &receiver{arrived: make(chan struct{}, 1), ended: make(chan struct{})}
	r.room.L = &r.mu
	go r.read(l, out)
	return r
}

func (r *receiver) read(l *link, out *output) {
	defer close(r.ended)
	for {
		kind, err := l.Receive()
		var m received
		if kind == proto.Message {
			m = render(l, out)
		}
		if kind == proto.Reply && errors.Is(err, message.ErrNotFound) {
			err = nil // the reply to CANCEL, if the consumer had already ended
		}
		r.mu.Lock()
		switch n := &r.arrivals; {
		case err != nil:
			n.err = err
		case kind == proto.Message:
			n.messages, r.held = append(n.messages, m), r.held+len(m.text)
		case kind == proto.Reply:
			n.replies++
		case kind == proto.Notice:
			n.done, n.shuttingDown = n.done || l.Word(0, "notice") == "done", l.ShuttingDown
		}
		hasEnough := len(r.arrivals.messages) >= 256 || r.held > receivedBytes
		if err != nil || l.Idle() || hasEnough {
			select {
			case r.arrived <- struct{}{}:
			default:
			}
		}
		for r.held > receivedBytes && !r.stopped {
			r.room.Wait()
		}
		r.mu.Unlock()
		if err != nil {
			return
		}
	}
}

func render(l *link, out *output) received {
	offset := l.Option("offset")
	m := received{tag: l.Word(1, "tag"), id: identity{offset + l.Option("position"), l.Option("time")}, offset: -1, text: l.Frame.Body}
	if offset != "" {
		m.offset, _ = strconv.ParseInt(offset, 10, 64)
	}
	if out.json {
		m.text = withoutMembers(l.Object, "op", "consumer", "tag")
	} else if out.terminal {
		m.text = []byte(shell.Escape(string(m.text), "\t\n")) // a body must not control the terminal
	}
	return m
}

// take returns what has arrived. freed is how many bytes of earlier messages the caller has finished with.
func (r *receiver) take(freed int) arrivals {
	r.mu.Lock()
	defer r.mu.Unlock()
	taken := r.arrivals
	r.arrivals.messages, r.arrivals.replies = nil, 0
	r.held = max(r.held-freed, 0)
	r.room.Signal()
	return taken
}

func (r *receiver) stop(l *link) {
	r.mu.Lock()
	r.stopped = true
	r.room.Signal()
	r.mu.Unlock()
	_ = l.Close()
	<-r.ended
}
