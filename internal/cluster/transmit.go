package cluster

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

// A message travels as a frame without its entries' data, and then a frame for the data of each. So large
// data is not copied on either side. An empty frame in a message's place is a ping. All that travels the
// other way is pings of four bytes, which say for how many ticks the receiver's disk has stalled.

// runSession sends a peer its messages until either of the two links breaks.
func (n *Node) runSession(ctx context.Context, p *peer, control *link) error {
	session, end := context.WithCancelCause(ctx)
	var workers sync.WaitGroup
	carry := func(l *link, messages outbox) {
		defer l.closeWith(session)()
		workers.Go(func() { end(p.readPings(session, l)) })
		end(n.transmit(session, p, l, messages))
	}
	workers.Go(func() { carry(control, p.control) })
	if entries, _, err := n.dial(session, p.member, n.hello(logEntries)); err != nil {
		end(err)
	} else {
		carry(entries, p.entries)
	}
	workers.Wait()
	return context.Cause(session)
}

func (p *peer) readPings(session context.Context, l *link) error {
	for ping := make([]byte, 4); ; {
		if _, err := io.ReadFull(l, ping); err != nil {
			return err
		}
		p.hear(session, time.Duration(binary.BigEndian.Uint32(ping))*tick)
	}
}

// transmit writes without a deadline. A follower whose disk is behind stops reading, and its pings show
// that the link still works.
func (n *Node) transmit(session context.Context, p *peer, l *link, messages outbox) error {
	err := l.SetWriteDeadline(time.Time{})
	w := bufio.NewWriterSize(l.Conn, linkBuffer)
	ping := time.NewTicker(pingInterval)
	defer ping.Stop()
	for err == nil {
		select {
		case m := <-messages:
			if n.readEntries(p, m) {
				err = writeMessage(w, m)
			}
		case <-ping.C:
			err = writeFrame(w, nil)
		case <-session.Done():
			return context.Cause(session)
		}
		if err == nil && len(messages) == 0 {
			err = w.Flush()
		}
	}
	return err
}

// readEntries gives a message the data that is only in the log, and reports whether the log still had it.
func (n *Node) readEntries(p *peer, m *pb.Message) bool {
	if !slices.ContainsFunc(m.Entries, isUnread) {
		return true
	}
	p.reading.resume()
	defer p.reading.end()
	var err error
	m.Entries, err = n.disk.fill(m.Entries)
	return !errors.Is(err, raft.ErrCompacted) && !errors.Is(err, raft.ErrUnavailable) && n.must(err)
}

func writeFrame(w *bufio.Writer, content []byte) error {
	_, _ = w.Write(binary.BigEndian.AppendUint32(w.AvailableBuffer(), uint32(len(content)))) // the next write repeats its error
	_, err := w.Write(content)
	return err
}

// writeMessage changes m, but not its entries, which Raft shares.
func writeMessage(w *bufio.Writer, m *pb.Message) error {
	entries := m.Entries
	m.Entries = make([]*pb.Entry, len(entries))
	for i, e := range entries {
		m.Entries[i] = &pb.Entry{Index: e.Index, Term: e.Term, Type: e.Type}
	}
	head, err := proto.Marshal(m)
	if err != nil {
		return err
	}
	err = writeFrame(w, head)
	for _, e := range entries {
		err = writeFrame(w, e.Data)
	}
	return err
}

// readMessage skips pings.
func readMessage(r io.Reader) (m *pb.Message, err error) {
	const largestHead = 8 * readBytes
	var head []byte
	for len(head) == 0 {
		if head, err = readFrame(r, largestHead); err != nil {
			return nil, err
		}
	}
	m = &pb.Message{}
	if err := proto.Unmarshal(head, m); err != nil {
		return nil, err
	}
	for _, e := range m.Entries {
		if e.Data, err = readFrame(r, largestEntry); err != nil {
			return nil, err
		}
	}
	return m, nil
}

// receive serves the link for all of a node's messages but its entries. The node's clients end with it.
func (n *Node) receive(l *link, from uint64) {
	visit, end := context.WithCancel(n.life)
	n.mu.Lock()
	n.visitors[from] = visit
	n.mu.Unlock()
	n.readLink(l, from, n.inbox)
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

// readLink hands a node's messages to Raft until its link breaks, or it is no longer a member.
func (n *Node) readLink(l *link, from uint64, to chan<- *pb.Message) {
	open, end := context.WithCancel(n.life)
	defer end()
	n.workers.Go(func() {
		defer end()
		defer l.Close() //nolint:errcheck // It has broken, or is not wanted.
		for n.view().latest.has(from) {
			_, err := l.Write(binary.BigEndian.AppendUint32(nil, n.stalledTicks.Load()))
			if err != nil || !sleep(open, pingInterval) {
				return
			}
		}
	})
	for r := bufio.NewReaderSize(l, linkBuffer); ; {
		m, err := readMessage(r)
		if err != nil || m.GetFrom() != from || m.GetTo() != n.id || m.GetType() == pb.MsgSnap {
			return
		}
		select {
		case to <- m:
		case <-open.Done():
			return
		}
	}
}
