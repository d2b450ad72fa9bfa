package cluster

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

const (
	// Both ends of a link say something this often, and a node counts as reachable for a few of these.
	pingInterval = 250 * time.Millisecond
	heardFor     = 3 * pingInterval
	redialPause  = 100 * time.Millisecond
	linkBuffer   = 64 << 10
)

// peer is another member, and the link that carries this node's messages to it.
type peer struct {
	member
	stop   context.CancelFunc
	outbox chan *pb.Message

	mu      sync.Mutex
	session context.Context //nolint:containedctx // It is the lifetime of the link, and nil without one.
	heard   time.Time
	failure error

	// These belong to the goroutine that drives Raft.
	copying    bool
	copiedFrom uint64 // the log's base when the last copy began
	copyPause  time.Duration
}

func (n *Node) addressOf(m member) string { return cmp.Or(n.config.Peers[m.Name], m.Address) }

func (n *Node) peerWithID(id uint64) *peer {
	m, _ := n.latest.withID(id)
	return n.peers[m.Name]
}

func (n *Node) startPeer(m member) *peer {
	m.Address = n.addressOf(m)
	ctx, stop := context.WithCancel(n.life)
	p := &peer{member: m, stop: stop, outbox: make(chan *pb.Message, queueLength)}
	n.workers.Go(func() { n.keepLink(ctx, p) })
	return p
}

func (p *peer) reachable() bool { return p.trouble() == nil }

var (
	errSilent = errors.New("it does not answer")
	errHungUp = errors.New("it has hung up")
)

func (p *peer) trouble() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.session != nil && time.Since(p.heard) < heardFor {
		return nil
	}
	return cmp.Or(p.failure, errSilent)
}

func (p *peer) hear(session context.Context) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.session, p.heard, p.failure = session, time.Now(), nil
}

func (p *peer) fail(cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.session, p.failure = nil, cause
}

// send never waits. Raft makes up for a message that is lost.
func (p *peer) send(m *pb.Message) {
	select {
	case p.outbox <- m:
	default:
	}
}

// keepLink logs a failure once it has lasted a moment, and again only when its kind changes.
func (n *Node) keepLink(ctx context.Context, p *peer) {
	reported, since := "", time.Now()
	for {
		l, answer, err := n.dial(ctx, p.member, n.hello(messages))
		if answer.Name != "" {
			n.post(func() { n.meet(answer) })
		}
		if err == nil {
			if reported != "" {
				n.log.Info("a node can be reached again", "node", p.Name)
			}
			err = p.transmit(ctx, l)
			reported, since = "", time.Now()
		}
		err = gist(err)
		if p.fail(err); ctx.Err() == nil && err.Error() != reported && time.Since(since) > time.Second {
			n.log.Warn("a node cannot be reached", "node", p.Name, "address", p.Address, "cause", err)
			reported = err.Error()
		}
		if !sleep(ctx, redialPause) {
			return
		}
		for len(p.outbox) > 0 {
			<-p.outbox
		}
	}
}

// gist leaves out the ports, which differ each time.
func gist(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) {
		return errHungUp
	} else if errors.Is(err, os.ErrDeadlineExceeded) {
		return errSilent
	}
	return err
}

// transmit sends the outbox until the link breaks. All that comes back is pings.
func (p *peer) transmit(ctx context.Context, l *link) error {
	session, end := context.WithCancelCause(ctx)
	var listener sync.WaitGroup
	defer listener.Wait()
	defer l.closeWith(session)()
	listener.Go(func() {
		var err error
		for pings := make([]byte, 64); err == nil; _, err = l.Read(pings) {
			p.hear(session)
		}
		end(err)
	})
	ping := time.NewTicker(pingInterval)
	defer ping.Stop()
	for frames := []byte(nil); ; frames = frames[:0] {
		var err error
		select {
		case m := <-p.outbox:
			for frames, err = appendMessage(frames, m); err == nil && len(p.outbox) > 0 && len(frames) < linkBuffer; {
				frames, err = appendMessage(frames, <-p.outbox)
			}
		case <-ping.C:
			frames = append(frames, make([]byte, lengthBytes)...)
		case <-session.Done():
			return context.Cause(session)
		}
		if err == nil {
			_, err = l.Write(frames)
		}
		if err != nil {
			end(err)
		} else if cap(frames) > recentBytes {
			frames = nil
		}
	}
}

func appendMessage(b []byte, m *pb.Message) ([]byte, error) {
	start := len(b)
	b, err := proto.MarshalOptions{}.MarshalAppend(append(b, make([]byte, lengthBytes)...), m)
	if err == nil {
		binary.BigEndian.PutUint32(b[start:], uint32(len(b)-start-lengthBytes))
	}
	return b, err
}

// receive hands a node's messages to Raft until its link breaks, or it is no longer a member.
func (n *Node) receive(l *link, from uint64) {
	visit, end := context.WithCancel(n.life)
	n.mu.Lock()
	n.visitors[from] = visit
	n.mu.Unlock()
	n.workers.Go(func() {
		for sleep(visit, pingInterval) && n.view().latest.has(from) {
			if _, err := l.Write([]byte{0}); err != nil {
				break
			}
		}
		_ = l.Close()
	})
	n.readMessages(bufio.NewReaderSize(l, linkBuffer), from)
	end()
	n.mu.Lock()
	last := n.visitors[from] == visit
	if last {
		delete(n.visitors, from)
	}
	n.mu.Unlock()
	if last {
		n.post(func() { n.lostLink(from) })
	}
}

func (n *Node) readMessages(r *bufio.Reader, from uint64) {
	for buffer := []byte(nil); ; {
		frame, err := readFrame(r, buffer, largestEntry+readBytes)
		if err != nil {
			return
		} else if cap(frame) <= recentBytes {
			buffer = frame
		}
		if len(frame) == 0 {
			continue
		}
		m := &pb.Message{}
		if proto.Unmarshal(frame, m) != nil || m.GetFrom() != from || m.GetTo() != n.id || m.GetType() == pb.MsgSnap {
			return
		}
		select {
		case n.inbox <- m:
		case <-n.life.Done():
			return
		}
	}
}
