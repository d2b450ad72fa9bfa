package cli

import (
	"errors"
	"strconv"
	"sync"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/message"
)

// receivedBytes is how much a consumer reads ahead of its output. It reads ahead so that it hears of
// a change of holder while its output is blocked.
const receivedBytes = 16 << 20

// received is a message that is ready to be written out.
type received struct {
	text   []byte
	tag    string
	id     identity
	offset int64 // -1 outside a stream
}

// identity tells a message from all others of its queue or stream.
type identity struct{ place, time string }

// news is what has come on a link since the consumer last looked.
type news struct {
	messages []received
	replies  int
	done     bool // the broker will send no more messages, having sent all that was asked
	leaving  bool
	err      error
}

// receiver reads a link on a goroutine of its own.
type receiver struct {
	mu      sync.Mutex
	room    sync.Cond
	news    news
	held    int
	stopped bool
	arrived chan struct{}
	ended   chan struct{}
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
			err = nil // CANCEL, for a consumer that has just ended by itself
		}
		r.mu.Lock()
		switch n := &r.news; {
		case err != nil:
			n.err = err
		case kind == proto.Message:
			n.messages, r.held = append(n.messages, m), r.held+len(m.text)
		case kind == proto.Reply:
			n.replies++
		case kind == proto.Notice:
			n.done, n.leaving = n.done || l.Word(0, "notice") == "done", l.ShuttingDown
		}
		if err != nil || l.Idle() || len(r.news.messages) >= 256 || r.held > receivedBytes {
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
		m.text = without(l.Object, "op", "consumer", "tag")
	} else if out.terminal {
		m.text = []byte(shell.Escape(string(m.text), "\t\n")) // a body must not be able to control it
	}
	return m
}

// take returns the news, and frees the room of so many bytes that have been dealt with.
func (r *receiver) take(freed int) news {
	r.mu.Lock()
	defer r.mu.Unlock()
	taken := r.news
	r.news.messages, r.news.replies = nil, 0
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
