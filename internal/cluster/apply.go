package cluster

import (
	"cmp"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/tracker"

	"github.com/coney/coney/internal/store"
)

const (
	// quietTicks without an entry make a file quiet.
	quietTicks = 20
	// heldLogs is how many times its limit the log may grow to, for a node that is catching up.
	heldLogs = 16
)

// applier brings the file up to date while no broker has it, and trims the log.
type applier struct {
	fileWorker worker
	// stored is the last entry that the file had committed when a job or a broker gave it back.
	stored store.LogPosition
	// upkeepDue is set at each tick.
	upkeepDue bool
	// These count ticks. shrinkAt is zero when the file need not shrink.
	busyUntil, shrinkAt int
}

// storedIndex returns the last entry that the file is known to have committed.
func (n *Node) storedIndex() uint64 {
	if n.tenure != nil {
		return max(n.stored.Index, n.tenure.stored.Load())
	}
	return n.stored.Index
}

// tendFile starts the next job on the file, if one is due. A follower applies a tick's entries together,
// unless they are many.
func (n *Node) tendFile() {
	if n.fileWorker.busy || n.installing() {
		return
	}
	behind := n.tenure == nil && n.stored.Index < n.committed.Index
	urgent := behind && (n.leads() || n.disk.bytesBetween(n.stored.Index, n.committed.Index) >= readBytes)
	if !urgent && !n.upkeepDue {
		return
	}
	if behind {
		n.busyUntil = n.ticks + quietTicks
		n.shrinkAt = cmp.Or(n.shrinkAt, n.busyUntil)
	}
	job := fileJob{busy: n.ticks < n.busyUntil}
	if behind {
		job.applyTo = n.committed.Index
	}
	if n.upkeepDue {
		job.shrink = n.tenure == nil && !n.leads() && n.shrinkAt != 0 && n.ticks >= n.shrinkAt
		if index := n.trimmable(); n.disk.canTrim(index) {
			job.trimTo = index
		}
	}
	n.upkeepDue = false
	if behind || job.shrink || job.trimTo > 0 {
		n.startJob(&n.fileWorker, func() error { return job.run(n.disk) }, func() { n.fileTended(&job) })
	}
}

// fileJob is what the worker does next. An index of zero leaves its step out.
type fileJob struct {
	applyTo, trimTo uint64
	shrink, busy    bool
	// shrunk is the outcome that the file is small enough.
	shrunk bool
}

func (j *fileJob) run(s *storage) error {
	if j.applyTo > 0 {
		if err := s.apply(j.applyTo); err != nil {
			return err
		} else if err := s.commitFile(); err != nil {
			return err
		}
	}
	if j.shrink {
		more, err := s.file.Shrink(j.busy)
		if err != nil {
			return err
		}
		j.shrunk = !more
	}
	return s.trimLog(j.trimTo)
}

func (n *Node) fileTended(j *fileJob) {
	if j.applyTo > 0 {
		n.stored = n.disk.stored
	}
	if j.shrunk && j.busy {
		n.shrinkAt = n.busyUntil // a quiet file keeps fewer free pages
	} else if j.shrunk {
		n.shrinkAt = 0
	}
}

// trimmable returns the last entry that neither the file nor, within reason, a node that is catching up needs.
func (n *Node) trimmable() uint64 {
	index := n.storedIndex()
	if n.leads() && n.disk.canTrim(index) && n.disk.bytes() < max(heldLogs*n.disk.limit, heldLogs*DefaultLogBytes) {
		n.raft.WithProgress(func(id uint64, _ raft.ProgressType, progress tracker.Progress) {
			if p := n.peerWithID(id); p != nil && p.reachable() && max(p.copiedFrom, progress.Match) >= n.disk.base().Index {
				index = min(index, max(p.copiedFrom, progress.Match))
			}
		})
	}
	return index
}
