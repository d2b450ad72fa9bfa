package cluster

import (
	"cmp"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/tracker"

	"github.com/coney/coney/internal/store"
)

const (
	// After quietTicks without a new entry, the file no longer counts as busy.
	quietTicks = 20
	// While a node is catching up, the log may grow to catchUpFactor times its limit.
	catchUpFactor = 16
)

// applier brings the file up to date while no broker has it, and trims the log.
type applier struct {
	fileWorker worker
	// stored is the last entry that the file had committed when the last file job or broker finished.
	stored store.LogPosition
	// upkeepDue is set at each tick.
	upkeepDue bool
	// These are tick numbers. shrinkAt is zero when the file need not shrink.
	busyUntil, shrinkAt int
}

// storedIndex returns the last entry that the file is known to have committed.
func (n *Node) storedIndex() uint64 {
	if n.leadership != nil {
		return max(n.stored.Index, n.leadership.stored.Load())
	}
	return n.stored.Index
}

// startFileJob starts the next job on the file, if a job is due. A follower applies the entries of one tick together,
// but does not wait for the tick if they are large.
func (n *Node) startFileJob() {
	if n.fileWorker.busy || n.installing() {
		return
	}
	behind := n.leadership == nil && n.stored.Index < n.committed.Index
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
		job.shrink = n.leadership == nil && !n.leads() && n.shrinkAt != 0 && n.ticks >= n.shrinkAt
		if index := n.trimmable(); n.disk.canTrim(index) {
			job.trimTo = index
		}
	}
	n.upkeepDue = false
	if behind || job.shrink || job.trimTo > 0 {
		n.startJob(&n.fileWorker, func() error { return job.run(n.disk) }, func() { n.fileJobDone(&job) })
	}
}

// fileJob is what the file worker does next. An index of zero skips its step.
type fileJob struct {
	applyTo, trimTo uint64
	shrink, busy    bool
	// shrunk is set by run once the file is small enough.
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

func (n *Node) fileJobDone(j *fileJob) {
	if j.applyTo > 0 {
		n.stored = n.disk.stored
	}
	if j.shrunk && j.busy {
		n.shrinkAt = n.busyUntil // shrink again later, since a file that is not busy keeps fewer free pages
	} else if j.shrunk {
		n.shrinkAt = 0
	}
}

// trimmable returns the last entry that may be trimmed. The file must have it. So must each reachable node that can
// still catch up from the log, unless the log has grown too large to wait for them.
func (n *Node) trimmable() uint64 {
	index := n.storedIndex()
	mostBytes := catchUpFactor * max(n.disk.limit, DefaultLogBytes)
	if n.leads() && n.disk.canTrim(index) && n.disk.bytes() < mostBytes {
		n.raft.WithProgress(func(id uint64, _ raft.ProgressType, progress tracker.Progress) {
			if p := n.peerWithID(id); p != nil && p.reachable() && max(p.copiedFrom, progress.Match) >= n.disk.base().Index {
				index = min(index, max(p.copiedFrom, progress.Match))
			}
		})
	}
	return index
}
