package cluster

import (
	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
)

// logWriter writes Raft's entries and state to disk. Requests that arrive during one write share the next write.
type logWriter struct {
	logWorker         worker
	writing, gathered logWrite
}

// logWrite is what one write puts on disk, and the messages that wait for that write.
type logWrite struct {
	// vote says that the term or the vote has changed.
	vote    bool
	change  *committedChange
	copy    *incomingCopy
	entries []*pb.Entry
	replies []*pb.Message
	// bytes is about what the entries and replies take in memory.
	bytes int64
}

// gather adds Raft's storage request to the next write.
func (n *Node) gather(request *pb.Message) {
	w := &n.gathered
	if !raft.IsEmptySnap(request.GetSnapshot()) {
		w.copy = n.incoming
	}
	for _, e := range request.Entries {
		for len(w.entries) > 0 && w.entries[len(w.entries)-1].GetIndex() >= e.GetIndex() {
			w.entries = w.entries[:len(w.entries)-1] // a new leader has replaced that entry
		}
		w.entries = append(w.entries, e)
		w.bytes += entryBytes + int64(len(e.Data))
	}
	w.replies = append(w.replies, request.Responses...)
	w.bytes += entryBytes * int64(len(request.Responses))
}

// writeLog starts the next write, unless one is under way.
func (n *Node) writeLog() {
	if n.logWorker.busy {
		return
	}
	w := n.gathered
	n.gathered = logWrite{}
	if !w.vote && w.change == nil && w.copy == nil && len(w.entries) == 0 {
		n.reply(w.replies)
		return
	}
	n.writing = w
	current, commit := n.disk.state, n.status.GetCommit()
	n.startJob(&n.logWorker, func() error { return n.write(&w, current, commit) }, n.logWritten)
}

// write runs on the log worker.
func (n *Node) write(w *logWrite, current state, commit uint64) (err error) {
	if w.change != nil {
		current.Roster = w.change.roster
	}
	if w.copy != nil {
		defer close(w.copy.ended)
		err = n.disk.install(current, w.copy.path, w.copy.installation)
		n.okOrHalt(err) // stop the node before the copy's sender can be told that all went well
	} else if w.vote || w.change != nil {
		err = current.save(n.disk.folder)
	}
	if err != nil {
		return err
	}
	return n.disk.append(w.entries, commit)
}

func (n *Node) logWritten() {
	w := n.writing
	n.writing = logWrite{}
	if w.copy != nil {
		n.installed(w.copy.installation)
	}
	if w.change != nil {
		n.applyChange(w.change)
	}
	n.reply(w.replies)
	n.writeLog()
}

// reply delivers messages that have waited for a write. Some are for this node's own Raft.
func (n *Node) reply(messages []*pb.Message) {
	for _, m := range messages {
		if m.GetTo() == n.id {
			n.step(m)
		} else {
			n.send(m)
		}
	}
}
