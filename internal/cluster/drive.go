package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"
)

// A follower starts an election after 0.7 to 1.4 seconds without a heartbeat, so even after a split vote there is a
// leader within three seconds.
const (
	tick           = 50 * time.Millisecond
	heartbeatTicks = 2
	electionTicks  = 14

	queueLength   = 256
	inflightBytes = 8 << 20
	// backlogBytes of entries may wait to be written or applied. A follower then takes no more entries. That limits its
	// memory, and how much it must apply before it can lead.
	backlogBytes = 4 << 20
)

// timing is the node's clock and deadlines, in ticks.
type timing struct {
	ticks      int
	campaignAt int
	// voteTicks is how long this node has taken to save its latest term or vote.
	voteTicks int
	// leaveAt is the tick at which a node that was asked to stop gives up on transferring the leadership.
	leaveAt int
}

func (n *Node) startRaft() (err error) {
	n.committed, n.stored = n.disk.stored, n.disk.stored
	n.raft, err = raft.NewRawNode(&raft.Config{
		ID: n.id, Storage: n.disk, Applied: n.committed.Index, ElectionTick: electionTicks, HeartbeatTick: heartbeatTicks,
		MaxSizePerMsg: readBytes, MaxInflightMsgs: queueLength / 2, MaxInflightBytes: inflightBytes, AsyncStorageWrites: true,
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
		if p := recover(); p != nil { // Raft panics if it cannot read the log
			err = fmt.Errorf("node %s has stopped: %v", n.config.Name, p)
		}
	}()
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	n.updateRoster(n.latest)
	if voters := n.disk.Roster.confState().Voters; slices.Equal(voters, []uint64{n.id}) {
		n.campaignAt = 1
	}
	for leave := ctx.Done(); n.lifetime.Err() == nil && !n.hasLeft(); {
		appends := n.appends
		if n.backlog() > backlogBytes {
			appends = nil
		}
		select {
		case m := <-appends:
			n.step(m)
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
			n.handOverToBest()
		case <-n.lifetime.Done():
		}
		n.advance()
	}
	return nil
}

func (n *Node) hasLeft() bool {
	if n.leaveAt == 0 {
		return false
	}
	handedOver := n.leadership == nil && n.raft.BasicStatus().LeadTransferee == raft.None
	return handedOver || n.ticks > n.leaveAt
}

func (n *Node) leads() bool { return n.status.RaftState == raft.StateLeader }

// backlog returns the size of the entries that wait for the log, and of the committed ones that wait for the file.
func (n *Node) backlog() int64 {
	return n.writing.bytes + n.gathered.bytes + n.disk.bytesBetween(n.storedIndex(), n.committed.Index)
}

func (n *Node) step(m *pb.Message) {
	fromLeader := m.GetType() == pb.MsgHeartbeat && m.GetTerm() >= n.status.GetTerm()
	if fromLeader && !n.installing() && m.GetCommit() > n.disk.last().Index {
		n.okOrHalt(fmt.Errorf("its log lacks entries that it had confirmed, as if restored from a backup. %s", n.disk.recoveryAdvice()))
		return
	}
	if m.GetType() == pb.MsgTimeoutNow && n.stuck {
		return
	}
	n.sendEmptyAppends = n.sendEmptyAppends || m.GetType() == pb.MsgHeartbeatResp || m.GetReject()
	_ = n.raft.Step(m) // Step refuses only messages from a node that is not a member
}

func (n *Node) tick() {
	n.ticks++
	if !n.waitsForVotes() {
		n.raft.Tick()
	}
	if n.ticks == n.campaignAt && n.status.Lead == raft.None && n.status.RaftState == raft.StateFollower {
		_ = n.raft.Campaign() // this fails for a learner, which must not campaign
	}
	n.checkHealth()
	n.hurryHandOver()
	n.upkeepDue = true
	n.promote()
	n.updateView()
}

// waitsForVotes reports whether Raft's clock should skip this tick. The clock stops while this node saves a vote. A
// candidate then stops it for as long again, so that the others can save their votes. Without that, nodes with slow
// disks would never finish an election.
func (n *Node) waitsForVotes() bool {
	switch {
	case n.leads():
	case n.writing.vote || n.gathered.vote:
		n.voteTicks = min(n.voteTicks+1, 4*electionTicks)
		return true
	case n.status.RaftState == raft.StateCandidate && n.voteTicks > 0:
		n.voteTicks--
		return true
	}
	n.voteTicks = 0
	return false
}

// lostLink runs when another node's link has broken. If that node is the leader and answers no probe, its process has
// probably died, so an election starts without waiting for the timeout.
func (n *Node) lostLink(id uint64) {
	p := n.peerWithID(id)
	if id != n.status.Lead || p == nil {
		return
	}
	n.workers.Go(func() {
		for range 2 { // what broke the link may break the first probe too
			if answer, _ := n.probe(p.member); answer.ID == id {
				return
			}
		}
		n.post(func() { n.lostLeader(id) })
	})
}

// lostLeader schedules this node's campaign. The voters campaign in the order of their ids, to avoid a split vote.
func (n *Node) lostLeader(id uint64) {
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

// advance handles all of Raft's output, and then starts the broker or a file job if either is due.
func (n *Node) advance() {
	for n.lifetime.Err() == nil {
		n.proposeChange()
		if !n.raft.HasReady() {
			break
		}
		ready := n.raft.Ready()
		n.handle(&ready)
	}
	if n.lifetime.Err() == nil {
		n.startLeadership()
		n.startFileJob()
	}
}

func (n *Node) handle(ready *raft.Ready) {
	before := n.status
	n.status = n.raft.BasicStatus()
	voteChanged := n.status.GetTerm() != n.disk.state.Term || n.status.GetVote() != n.disk.Vote
	if voteChanged {
		n.disk.state.Term, n.disk.Vote, n.gathered.vote = n.status.GetTerm(), n.status.GetVote(), true
	}
	if !n.leads() || n.status.GetTerm() != before.GetTerm() {
		n.stepDown()
	}
	n.undelivered = append(n.undelivered, ready.CommittedEntries...)
	n.deliverCommitted()
	for _, m := range ready.Messages {
		switch m.GetType() {
		case pb.MsgStorageAppend:
			n.gather(m)
		case pb.MsgStorageApply: // deliverCommitted has handled the same entries
		case pb.MsgVote: // sent once the term is saved, or the node could lead in a term that a crash makes it forget
			n.gathered.replies = append(n.gathered.replies, m)
		default:
			n.send(m)
		}
	}
	n.sendEmptyAppends = false
	n.writeLog()
	for _, read := range ready.ReadStates {
		n.leadership.confirmed(read.RequestCtx)
	}
	if ready.SoftState != nil || voteChanged {
		n.updateView()
	}
}

func isChange(e *pb.Entry) bool { return e.GetType() == pb.EntryConfChange }

// deliverCommitted passes committed entries on, to the broker or the file. It stops at a change of members until the
// change is saved, since a restart does not replay the entries that the file already has.
func (n *Node) deliverCommitted() {
	count := 0
	for _, e := range n.undelivered {
		if isChange(e) && e.GetIndex() > n.disk.Roster.Index {
			n.saveChange(e)
			break
		}
		if e.GetType() == pb.EntryNormal {
			n.leadership.committed(e)
		} else if !isChange(e) {
			n.okOrHalt(errors.New("the log has an entry of an unknown type"))
			return
		}
		n.committed = positionOf(e)
		count++
	}
	if count > 0 {
		n.step(&pb.Message{Type: pb.MsgStorageApplyResp.Enum(), From: new(raft.LocalApplyThread), To: new(n.id), Entries: n.undelivered[:count]})
		n.undelivered = slices.Delete(n.undelivered, 0, count)
	}
}

func (n *Node) send(m *pb.Message) {
	p := n.peerWithID(m.GetTo())
	if p == nil || n.suppresses(m) {
		return
	}
	if m.GetCommit() > n.committed.Index {
		// A node exits when it learns of its removal, so the leader must have saved the removal before announcing it.
		m.Commit = new(n.committed.Index)
	}
	switch m.GetType() {
	case pb.MsgSnap:
		n.startCopy(p)
	case pb.MsgApp:
		n.sendAppend(p, m)
	default:
		p.control.send(m)
	}
}

// sendAppend leaves out the appends that only announce a commit, which would double the messages of a busy
// cluster. The next append or heartbeat announces it too.
func (n *Node) sendAppend(p *peer, m *pb.Message) {
	if len(m.Entries) == 0 && !n.sendEmptyAppends {
		return
	}
	// Raft repeats a probe at each heartbeat until it is answered, so a probe must be small.
	n.raft.WithProgress(func(id uint64, _ raft.ProgressType, progress tracker.Progress) {
		if id == p.ID && progress.State == tracker.StateProbe {
			m.Entries = nil
		}
	})
	p.entries.send(m)
}
