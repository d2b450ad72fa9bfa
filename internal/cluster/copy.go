package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

const (
	longestCopyPause = time.Minute
	// copyTimeout is long, since the receiver may be waiting for its disk.
	copyTimeout = time.Minute
)

// The sender of a copy writes a copyHead and then the file's bytes. The receiver answers with a copyResult once it has
// installed or refused the copy.
type (
	copyHead struct {
		installation
		Term  uint64
		Bytes int64
	}
	copyResult struct{ Refusal string }
)

// incomingCopy is a received copy of the file, which is offered to Raft as a snapshot.
type incomingCopy struct {
	path string
	installation
	// ended is closed when the installation no longer uses the path.
	ended chan struct{}
}

// startCopy sends the file to a node that needs entries which the log no longer has.
func (n *Node) startCopy(p *peer) {
	if p.copying {
		return // the running copy will report its end to Raft
	}
	p.mu.Lock()
	links := p.links
	p.mu.Unlock()
	p.copying, p.copiedFrom = true, n.disk.base().Index
	term, pause := n.status.GetTerm(), p.copyPause
	n.workers.Go(func() {
		err := errSilent
		if links != nil {
			err = n.sendCopy(links, p.member, term)
		}
		if errors.Is(err, message.ErrBadFile) {
			n.log.Error("this node's file is not sent to others; stop the node and move the file away", "file", n.Path(), "cause", err)
			n.post(n.handOverToBest)
			pause = longestCopyPause
		} else if err != nil && n.lifetime.Err() == nil && links != nil {
			n.log.Warn("a copy of the file did not arrive", "node", p.Name, "cause", err)
		}
		if err != nil && links != nil {
			sleep(links, pause)
		}
		n.post(func() { n.endCopy(p, err) })
	})
}

func (n *Node) endCopy(p *peer, err error) {
	p.copying = false
	if err == nil {
		p.copyPause = 0
		n.raft.ReportSnapshot(p.ID, raft.SnapshotFinish)
		return
	}
	p.copiedFrom, p.copyPause = 0, min(2*p.copyPause+redialPause, longestCopyPause)
	n.raft.ReportSnapshot(p.ID, raft.SnapshotFailure)
}

// newCopy creates an empty private file, and returns its path and a function that deletes it.
func (n *Node) newCopy() (path string, remove func(), err error) {
	file, err := os.CreateTemp(n.disk.folder, copyPattern)
	if err != nil {
		return "", nil, err
	}
	return file.Name(), func() {
		for _, suffix := range []string{"", "-wal", "-shm"} {
			_ = os.Remove(file.Name() + suffix) // if this fails, the next start removes the file
		}
	}, file.Close()
}

// sendCopy sends the file to another node. It makes a copy on this disk first: a slow link would otherwise hold a read
// transaction open, and make the WAL grow.
func (n *Node) sendCopy(ctx context.Context, to member, term uint64) error {
	path, remove, err := n.newCopy()
	if err != nil {
		return err
	}
	defer remove()
	head := copyHead{Term: term}
	if head.Mark, err = store.CopyFile(ctx, n.Path(), path); err != nil {
		return err
	}
	head.Roster = n.view().roster // read after the copy is made, so that it has every change up to head.Mark
	if err := n.verify(path); err != nil {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // It is only read.
	info, err := file.Stat()
	if err != nil {
		return err
	}
	head.Bytes = info.Size()
	n.log.Info("sending a copy of the file", "node", to.Name, "size", humanize.IBytes(uint64(head.Bytes)))
	l, _, err := n.dial(ctx, to, n.hello(fileCopy))
	if err != nil {
		return err
	}
	defer l.closeWith(ctx)()
	l.timeout = copyTimeout
	if err := writeJSON(l, &head); err != nil {
		return err
	} else if _, err := io.Copy(l, file); err != nil {
		return err
	}
	l.timeout = 24 * time.Hour // a large file takes long to install, and ctx ends if the node goes down
	result, err := readJSON[copyResult](l)
	if err == nil && result.Refusal != "" {
		err = errors.New(result.Refusal)
	}
	return err
}

func (n *Node) receiveCopy(l *link, from uint64) {
	l.timeout = copyTimeout
	var result copyResult
	if err := n.takeCopy(l, from); err != nil && n.lifetime.Err() == nil {
		n.log.Warn("a copy of the file was not taken", "cause", err)
		result.Refusal = err.Error()
	} else if err != nil {
		return
	}
	_ = writeJSON(l, &result) // if this fails, the leader learns the outcome through Raft
}

func (n *Node) takeCopy(l *link, from uint64) error {
	head, err := readJSON[copyHead](l)
	if err != nil {
		return err
	}
	path, remove, err := n.newCopy()
	if err != nil {
		return err
	}
	defer remove()
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = io.CopyN(file, l, head.Bytes)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	if err := setIdentity(path, store.Member{ID: n.id, Name: n.config.Name, LogPosition: head.Mark}); err != nil {
		return err
	}
	offer := &pb.Message{Type: pb.MsgSnap.Enum(), From: new(from), To: new(n.id), Term: new(head.Term), Snapshot: snapshotOf(head.Mark, head.Roster)}
	incoming := &incomingCopy{path, head.installation, make(chan struct{})}
	for {
		err := n.do(func() error { return n.offerCopy(offer, incoming) })
		if errors.Is(err, errDiskBusy) && sleep(n.lifetime, tick/5) {
			continue
		} else if err != nil {
			return err
		}
		<-incoming.ended
		return context.Cause(n.lifetime)
	}
}

var errDiskBusy = errors.New("its disk is busy")

// offerCopy lets Raft accept or ignore a copy. If Raft accepts it, the installation starts at once, and no other job
// uses the disk meanwhile.
func (n *Node) offerCopy(offer *pb.Message, incoming *incomingCopy) error {
	if n.leadership != nil {
		return errors.New("its broker is still closing")
	} else if n.logWorker.busy || n.fileWorker.busy {
		return errDiskBusy
	}
	n.incoming = incoming
	n.step(offer)
	n.advance()
	n.incoming = nil
	if !n.installing() {
		close(incoming.ended)
	}
	return nil
}

func (n *Node) installing() bool { return n.writing.copy != nil }

// setIdentity replaces the sender's identity in a received copy with this node's.
func setIdentity(path string, identity store.Member) error {
	file, err := store.OpenReplica(path)
	if err != nil {
		return err
	}
	sender, err := file.Member()
	if err == nil && sender.LogPosition != identity.LogPosition {
		err = fmt.Errorf("the copy ends at entry %d, not %d", sender.Index, identity.Index)
	} else if err == nil {
		err = file.SetMember(identity)
	}
	return errors.Join(err, file.Close())
}

// installed runs when a copy has replaced the file.
func (n *Node) installed(i installation) {
	n.disk.Roster, n.committed, n.stored = i.Roster, i.Mark, i.Mark
	n.log.Info("installed a copy of the leader's file", "entry", i.Mark.Index)
	n.updateRoster(i.Roster)
}
