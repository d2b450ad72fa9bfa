package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/coney/coney/internal/store"
)

// A follower stands for election after 0.7 to 1.4 seconds of silence, so even a split vote is settled
// within three.
const (
	tick           = 50 * time.Millisecond
	heartbeatTicks = 2
	electionTicks  = 14
	// quietTicks without an entry make a file quiet.
	quietTicks = 20
	// heldLogs is how many times its limit the log may grow to, for a node that is catching up.
	heldLogs = 16

	queueLength   = 256
	inflightBytes = 8 << 20
)

// pacing is what counts ticks.
type pacing struct {
	ticks      int
	campaignAt int
	// tended is the last entry that the file had at a tick. shrinkAt is zero when it need not shrink.
	tended              store.Mark
	busyUntil, shrinkAt int
	// leaveAt is when a node that was asked to stop gives up on handing over.
	leaveAt int
}

func (n *Node) startRaft() (err error) {
	n.committed = n.disk.stored
	n.raft, err = raft.NewRawNode(&raft.Config{
		ID: n.id, Storage: n.disk, Applied: n.committed.Index, ElectionTick: electionTicks, HeartbeatTick: heartbeatTicks,
		MaxSizePerMsg: readBytes, MaxInflightMsgs: queueLength / 2, MaxInflightBytes: inflightBytes, MaxUncommittedEntriesSize: largestEntry,
		CheckQuorum: true, PreVote: true, DisableProposalForwarding: true, StepDownOnRemoval: true,
		Logger: &raft.DefaultLogger{Logger: slog.NewLogLogger(n.log.Handler(), slog.LevelDebug)},
	})
	if err == nil {
		n.status = n.raft.BasicStatus()
	}
	return err
}

// drive is the goroutine that drives Raft. It returns when the node has stopped or left.
func (n *Node) drive(ctx context.Context) (err error) {
	defer func() {
		if p := recover(); p != nil { // it is how Raft reports a log that it cannot read
			err = fmt.Errorf("node %s has stopped: %v", n.config.Name, p)
		}
	}()
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	n.learn(n.latest)
	if voters := n.disk.Roster.confState().Voters; slices.Equal(voters, []uint64{n.id}) {
		n.campaignAt = 1
	}
	for leave := ctx.Done(); n.life.Err() == nil && !n.hasLeft(); {
		select {
		case m := <-n.inbox:
			n.step(m)
			for waiting := len(n.inbox); waiting > 0; waiting-- {
				n.step(<-n.inbox)
			}
		case work := <-n.calls:
			work()
		case <-ticker.C:
			n.tick()
		case <-leave:
			leave = nil
			n.leaveAt = n.ticks + 4*electionTicks
			n.stepAside()
		case <-n.life.Done():
		}
		n.advance()
	}
	return nil
}

func (n *Node) hasLeft() bool {
	return n.leaveAt > 0 && (n.ticks > n.leaveAt || n.tenure == nil && n.raft.BasicStatus().LeadTransferee == raft.None)
}

func (n *Node) leads() bool { return n.status.RaftState == raft.StateLeader }

func (n *Node) step(m *pb.Message) {
	if m.GetType() == pb.MsgHeartbeat && m.GetTerm() >= n.status.GetTerm() && m.GetCommit() > n.disk.last().Index {
		n.must(fmt.Errorf("its log lacks entries that it had confirmed, as if restored from a backup. %s", n.disk.wayBack()))
		return
	}
	n.probed = n.probed || m.GetType() == pb.MsgHeartbeatResp || m.GetReject()
	_ = n.raft.Step(m) // it refuses only what comes from a node that is not a member
}

func (n *Node) tick() {
	n.ticks++
	n.raft.Tick()
	if n.ticks == n.campaignAt && n.status.Lead == raft.None && n.status.RaftState == raft.StateFollower {
		_ = n.raft.Campaign() // a learner cannot
	}
	if n.tenure == nil {
		n.tendFile()
	}
	n.must(n.disk.trimLog(n.trimmable()))
	n.promote()
	n.publish()
}

// tendFile commits what a follower has applied, and shrinks its file until that has been quiet and is small.
func (n *Node) tendFile() {
	if n.disk.applied != n.tended {
		n.tended, n.busyUntil = n.disk.applied, n.ticks+quietTicks
		n.shrinkAt = cmp.Or(n.shrinkAt, n.busyUntil)
	}
	if !n.must(n.disk.commitFile()) || n.shrinkAt == 0 || n.ticks < n.shrinkAt {
		return
	}
	busy := n.ticks < n.busyUntil
	if more, err := n.disk.file.Shrink(busy); n.must(err) && !more {
		if n.shrinkAt = 0; busy {
			n.shrinkAt = n.busyUntil
		}
	}
}

// trimmable returns the last entry that neither the file nor, within reason, a node that is catching up needs.
func (n *Node) trimmable() uint64 {
	index := n.disk.stored.Index
	if n.tenure != nil {
		index = max(index, n.tenure.stored.Load())
	}
	if n.leads() && n.disk.canTrim(index) && n.disk.bytes() < max(heldLogs*n.disk.limit, heldLogs*DefaultLogBytes) {
		n.raft.WithProgress(func(id uint64, _ raft.ProgressType, progress tracker.Progress) {
			if p := n.peerWithID(id); p != nil && p.reachable() && max(p.copiedFrom, progress.Match) >= n.disk.base().Index {
				index = min(index, max(p.copiedFrom, progress.Match))
			}
		})
	}
	return index
}

// lostLink starts an election at once when the leader's process has died. If the link was all that
// broke, the other nodes refuse. The voters take turns, so as not to split the vote.
func (n *Node) lostLink(id uint64) {
	if id != n.status.Lead || n.raft.ForgetLeader() != nil {
		return
	}
	n.campaignAt = n.ticks + 1
	for _, m := range n.disk.Roster.Members {
		if m.Voter && m.ID != id && m.ID < n.id {
			n.campaignAt += 3
		}
	}
}

// advance does all that Raft asks for, and then what follows from it.
func (n *Node) advance() {
	for n.life.Err() == nil {
		if n.proposeChange(); !n.raft.HasReady() {
			break
		}
		ready := n.raft.Ready()
		if !n.must(n.handle(&ready)) {
			return
		}
		n.raft.Advance(ready)
	}
	if n.tenure == nil && n.life.Err() == nil && n.must(n.disk.apply(n.committed.Index)) {
		n.takeOffice()
	}
}

func isChange(e *pb.Entry) bool { return e.GetType() == pb.EntryConfChange }

func (n *Node) handle(ready *raft.Ready) error {
	before := n.status
	n.status = n.raft.BasicStatus()
	promised := n.status.GetTerm() != n.disk.state.Term || n.status.GetVote() != n.disk.Vote
	// A leader syncs its entries while the followers do. It counts itself only afterwards.
	early := n.leads() && !promised && !slices.ContainsFunc(ready.CommittedEntries, isChange)
	if early {
		n.send(ready.Messages)
	}
	if promised {
		n.disk.state.Term, n.disk.Vote = n.status.GetTerm(), n.status.GetVote()
		if err := n.disk.save(n.disk.folder); err != nil {
			return err
		}
	}
	if !n.leads() || n.status.GetTerm() != before.GetTerm() {
		n.depose()
	}
	if !raft.IsEmptySnap(ready.Snapshot) {
		if err := n.installCopy(); err != nil {
			return err
		}
	}
	if err := n.disk.append(ready.Entries, n.status.GetCommit()); err != nil {
		return err
	}
	for _, e := range ready.CommittedEntries {
		if err := n.commit(e); err != nil {
			return err
		}
	}
	if !early {
		n.send(ready.Messages)
	}
	for _, read := range ready.ReadStates {
		n.tenure.confirmed(read.RequestCtx)
	}
	if ready.SoftState != nil || promised {
		n.publish()
	}
	return nil
}

func (n *Node) commit(e *pb.Entry) error {
	switch n.committed = markOf(e); e.GetType() {
	case pb.EntryNormal:
		n.tenure.committed(e)
		return nil
	case pb.EntryConfChange:
		return n.applyChange(e)
	}
	return errors.New("the log has an entry of an unknown type")
}

// send leaves out the appends that only announce a commit, which would double the messages of a busy
// cluster. The next append or heartbeat announces it too.
func (n *Node) send(messages []*pb.Message) {
	for _, m := range messages {
		switch p := n.peerWithID(m.GetTo()); {
		case p == nil || m.GetType() == pb.MsgApp && len(m.Entries) == 0 && !n.probed:
		case m.GetType() == pb.MsgSnap:
			n.startCopy(p)
		default:
			p.send(m)
		}
	}
	n.probed = false
}
