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

// A message is sent as one frame without its entries' data, and then one frame for each entry's data, so large data is
// not copied on either side. An empty frame in place of a message is a ping. The receiver sends back only pings of four
// bytes, which say for how many ticks its disk has stalled.

// runLinks sends a peer its messages until either of the two links breaks.
func (n *Node) runLinks(ctx context.Context, p *peer, control *link) error {
	links, end := context.WithCancelCause(ctx)
	var workers sync.WaitGroup
	carry := func(l *link, messages sendQueue) {
		defer l.closeWith(links)()
		workers.Go(func() { end(p.readPings(links, l)) })
		end(n.transmit(links, p, l, messages))
	}
	workers.Go(func() { carry(control, p.control) })
	if entries, _, err := n.dial(links, p.member, n.hello(logEntries)); err != nil {
		end(err)
	} else {
		carry(entries, p.entries)
	}
	workers.Wait()
	return context.Cause(links)
}

func (p *peer) readPings(links context.Context, l *link) error {
	for ping := make([]byte, 4); ; {
		if _, err := io.ReadFull(l, ping); err != nil {
			return err
		}
		p.hear(links, time.Duration(binary.BigEndian.Uint32(ping))*tick)
	}
}

// transmit writes a queue's messages to a link. It sets no deadline, since a follower whose disk is behind stops
// reading. That follower's pings show that the link still works.
func (n *Node) transmit(links context.Context, p *peer, l *link, messages sendQueue) error {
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
		case <-links.Done():
			return context.Cause(links)
		}
		if err == nil && len(messages) == 0 {
			err = w.Flush()
		}
	}
	return err
}

// readEntries fills in the data of a message's unread entries, and reports whether the log still had them.
func (n *Node) readEntries(p *peer, m *pb.Message) bool {
	if !slices.ContainsFunc(m.Entries, isUnread) {
		return true
	}
	p.reading.resume()
	defer p.reading.end()
	var err error
	m.Entries, err = n.disk.fill(m.Entries)
	return !errors.Is(err, raft.ErrCompacted) && !errors.Is(err, raft.ErrUnavailable) && n.okOrHalt(err)
}

func writeFrame(w *bufio.Writer, content []byte) error {
	_, _ = w.Write(binary.BigEndian.AppendUint32(w.AvailableBuffer(), uint32(len(content)))) // the next write returns the same error
	_, err := w.Write(content)
	return err
}

// writeMessage replaces m.Entries, but does not change the entries themselves, which Raft shares.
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

// readMessage reads the next message, skipping pings.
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

// receive serves the link that carries all of a node's messages except its entries. When this link ends, the clients
// that the node proxies are disconnected.
func (n *Node) receive(l *link, from uint64) {
	inbound, end := context.WithCancel(n.lifetime)
	n.mu.Lock()
	n.inbound[from] = inbound
	n.mu.Unlock()
	n.readLink(l, from, n.inbox)
	end()
	n.mu.Lock()
	last := n.inbound[from] == inbound
	if last {
		delete(n.inbound, from)
	}
	n.mu.Unlock()
	if last {
		n.post(func() { n.lostLink(from) })
	}
}

// readLink passes a node's messages to Raft until the link breaks, or the node is no longer a member.
func (n *Node) readLink(l *link, from uint64, to chan<- *pb.Message) {
	open, end := context.WithCancel(n.lifetime)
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
