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
	// copyPatience allows for a receiver that waits for its disk.
	copyPatience = time.Minute
)

// copyHead comes before the bytes of a copy, and copyVerdict goes back once it is installed.
type (
	copyHead struct {
		installation
		Term  uint64
		Bytes int64
	}
	copyVerdict struct{ Refusal string }
)

// incomingCopy is a copy that Raft is being offered.
type incomingCopy struct {
	path string
	installation
	// ended is closed when the installation no longer uses the path.
	ended chan struct{}
}

// startCopy sends the file to a node that needs entries which the log no longer has.
func (n *Node) startCopy(p *peer) {
	if p.copying {
		return // its end is reported all the same
	}
	p.mu.Lock()
	session := p.session
	p.mu.Unlock()
	p.copying, p.copiedFrom = true, n.disk.base().Index
	term, pause := n.status.GetTerm(), p.copyPause
	n.workers.Go(func() {
		err := errSilent
		if session != nil {
			err = n.sendCopy(session, p.member, term)
		}
		if errors.Is(err, message.ErrBadFile) {
			n.log.Error("this node's file is not sent to others; stop the node and move the file away", "file", n.Path(), "cause", err)
			n.post(n.stepAside)
			pause = longestCopyPause
		} else if err != nil && n.life.Err() == nil && session != nil {
			n.log.Warn("a copy of the file did not arrive", "node", p.Name, "cause", err)
		}
		if err != nil && session != nil {
			sleep(session, pause)
		}
		n.post(func() { n.endCopy(p, err) })
	})
}

func (n *Node) endCopy(p *peer, err error) {
	if p.copying = false; err == nil {
		p.copyPause = 0
		n.raft.ReportSnapshot(p.ID, raft.SnapshotFinish)
		return
	}
	p.copiedFrom, p.copyPause = 0, min(2*p.copyPause+redialPause, longestCopyPause)
	n.raft.ReportSnapshot(p.ID, raft.SnapshotFailure)
}

// newCopy returns the path of an empty private file, and what deletes it.
func (n *Node) newCopy() (path string, remove func(), err error) {
	file, err := os.CreateTemp(n.disk.folder, copyPattern)
	if err != nil {
		return "", nil, err
	}
	return file.Name(), func() {
		for _, suffix := range []string{"", "-wal", "-shm"} {
			_ = os.Remove(file.Name() + suffix) // or else the next start does
		}
	}, file.Close()
}

// sendCopy copies the file on this disk first. A slow link would otherwise hold a read open, and make the WAL grow.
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
	head.Roster = n.view().roster // only now, so that it lacks no change before the mark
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
	l.patience = copyPatience
	if err := writeJSON(l, &head); err != nil {
		return err
	} else if _, err := io.Copy(l, file); err != nil {
		return err
	}
	l.patience = 24 * time.Hour // installing takes as long as the file is large, and ctx ends if the node goes
	verdict, err := readJSON[copyVerdict](l)
	if err == nil && verdict.Refusal != "" {
		err = errors.New(verdict.Refusal)
	}
	return err
}

func (n *Node) receiveCopy(l *link, from uint64) {
	l.patience = copyPatience
	var verdict copyVerdict
	if err := n.takeCopy(l, from); err != nil && n.life.Err() == nil {
		n.log.Warn("a copy of the file was not taken", "cause", err)
		verdict.Refusal = err.Error()
	} else if err != nil {
		return
	}
	_ = writeJSON(l, &verdict) // Raft tells the leader too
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
	if err := claim(path, store.Member{ID: n.id, Name: n.config.Name, LogPosition: head.Mark}); err != nil {
		return err
	}
	offer := &pb.Message{Type: pb.MsgSnap.Enum(), From: new(from), To: new(n.id), Term: new(head.Term), Snapshot: snapshotOf(head.Mark, head.Roster)}
	incoming := &incomingCopy{path, head.installation, make(chan struct{})}
	for {
		err := n.do(func() error { return n.offerCopy(offer, incoming) })
		if errors.Is(err, errDiskBusy) && sleep(n.life, tick/5) {
			continue
		} else if err != nil {
			return err
		}
		<-incoming.ended
		return context.Cause(n.life)
	}
}

var errDiskBusy = errors.New("its disk is busy")

// offerCopy lets Raft decide on a copy. An installation starts at once, and has the disk to itself.
func (n *Node) offerCopy(offer *pb.Message, incoming *incomingCopy) error {
	if n.tenure != nil {
		return errors.New("its broker is still closing")
	} else if n.logWorker.busy || n.fileWorker.busy {
		return errDiskBusy
	}
	n.incoming = incoming
	n.step(offer)
	n.advance()
	if n.incoming = nil; !n.installing() {
		close(incoming.ended)
	}
	return nil
}

func (n *Node) installing() bool { return n.writing.copy != nil }

// claim puts this node's identity in the place of the sender's.
func claim(path string, owner store.Member) error {
	file, err := store.OpenReplica(path)
	if err != nil {
		return err
	}
	sender, err := file.Member()
	if err == nil && sender.LogPosition != owner.LogPosition {
		err = fmt.Errorf("the copy ends at entry %d, not %d", sender.Index, owner.Index)
	} else if err == nil {
		err = file.SetMember(owner)
	}
	return errors.Join(err, file.Close())
}

// installed runs when a copy has become the file.
func (n *Node) installed(i installation) {
	n.disk.Roster, n.committed, n.stored = i.Roster, i.Mark, i.Mark
	n.log.Info("installed a copy of the leader's file", "entry", i.Mark.Index)
	n.learn(i.Roster)
}
