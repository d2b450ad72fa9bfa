package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sort"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/coney/coney/internal/store"
)

const (
	// segmentsPerLog makes trimming, which deletes whole segments, take small steps.
	segmentsPerLog = 8
	// recentBytes of the latest entries stay in memory, to be sent and applied.
	recentBytes = 4 << 20
	// entryBytes is about what an entry takes in memory besides its data.
	entryBytes = 160
)

// raftLog is a node's entries, in segments beside its file. It is not in the file, because a leader
// must sync an entry while the file's transaction is still open. A node that has never had a copy of
// the file has no segment.
type raftLog struct {
	folder   string
	salt     salt
	limit    int64
	segments []*segment
	commit   uint64 // as found at the start
	recent   []*pb.Entry
	cached   int
	buffer   []byte
}

// openLog reads the segments. If finish is set, it is the mark of a copy that has become the file, and
// the log starts anew from there.
func openLog(folder string, id uint64, limit int64, finish *store.Mark) (*raftLog, error) {
	l := &raftLog{folder: folder, salt: salt(id), limit: limit}
	err := l.findSegments()
	if err == nil && finish != nil {
		err = l.reset(*finish)
	} else if err == nil {
		err = l.scan()
	}
	if err != nil {
		return nil, errors.Join(err, l.close())
	}
	return l, nil
}

func (l *raftLog) findSegments() error {
	files, err := os.ReadDir(l.folder)
	for _, f := range files {
		s := &segment{}
		if _, err := fmt.Sscanf(f.Name(), segmentName, &s.after.Index, &s.after.Term); err != nil {
			continue
		}
		if s.file, err = os.OpenFile(filepath.Join(l.folder, f.Name()), os.O_RDWR, 0); err != nil {
			return err
		}
		l.segments = append(l.segments, s)
	}
	return err
}

func (l *raftLog) scan() error {
	for i, s := range l.segments {
		if i > 0 && s.after != l.segments[i-1].last() {
			return fmt.Errorf("%w: entries before %s are missing", errDamagedLog, s.file.Name())
		}
		commit, err := s.scan(l.salt)
		if l.commit = max(l.commit, commit); err != nil {
			return err
		}
	}
	if len(l.segments) == 0 {
		return nil
	}
	// What a killed process wrote may not be synced yet, and from now on it counts as if it were.
	return errors.Join(l.tail().cut(l.last().Index), syncFolder(l.folder))
}

func (l *raftLog) close() (err error) {
	for _, s := range l.segments {
		err = errors.Join(err, s.file.Close())
	}
	return err
}

func (l *raftLog) tail() *segment { return l.segments[len(l.segments)-1] }

// base is the last entry that has been trimmed away.
func (l *raftLog) base() store.Mark {
	if len(l.segments) == 0 {
		return store.Mark{}
	}
	return l.segments[0].after
}

func (l *raftLog) last() store.Mark {
	if len(l.segments) == 0 {
		return store.Mark{}
	}
	return l.tail().last()
}

func (l *raftLog) bytes() (total int64) {
	for _, s := range l.segments {
		total += s.end()
	}
	return total
}

// holding returns the segment of an entry that the log has.
func (l *raftLog) holding(index uint64) *segment {
	return l.segments[sort.Search(len(l.segments), func(i int) bool { return l.segments[i].after.Index >= index })-1]
}

// FirstIndex implements [raft.Storage].
func (l *raftLog) FirstIndex() (uint64, error) { return l.base().Index + 1, nil }

// LastIndex implements [raft.Storage].
func (l *raftLog) LastIndex() (uint64, error) { return l.last().Index, nil }

// Term implements [raft.Storage].
func (l *raftLog) Term(index uint64) (uint64, error) {
	switch base := l.base(); {
	case index < base.Index:
		return 0, raft.ErrCompacted
	case index == base.Index:
		return base.Term, nil
	case index > l.last().Index:
		return 0, raft.ErrUnavailable
	}
	s := l.holding(index)
	return s.places[index-s.after.Index-1].term, nil
}

// Entries implements [raft.Storage].
func (l *raftLog) Entries(low, high, limit uint64) ([]*pb.Entry, error) {
	switch {
	case low <= l.base().Index:
		return nil, raft.ErrCompacted
	case high > l.last().Index+1 || low >= high:
		return nil, raft.ErrUnavailable
	case len(l.recent) == 0 || low < l.recent[0].GetIndex():
		return l.holding(low).read(l.salt, low, high, limit)
	}
	entries := l.recent[low-l.recent[0].GetIndex():][:high-low]
	var size uint64
	for i, e := range entries {
		if size += headerBytes + uint64(len(e.Data)); size > limit && i > 0 {
			return slices.Clone(entries[:i]), nil
		}
	}
	return slices.Clone(entries), nil
}

// append syncs entries, which replace any from their first index on. The commit index goes with them,
// so that a restarted node applies every change of members that it knew to be committed.
func (l *raftLog) append(entries []*pb.Entry, commit uint64) error {
	if len(entries) == 0 {
		return nil
	}
	if err := l.cut(entries[0].GetIndex() - 1); err != nil {
		return err
	}
	if l.tail().end() >= l.limit/segmentsPerLog {
		s, err := createSegment(l.folder, l.last())
		if err != nil {
			return err
		}
		l.segments = append(l.segments, s)
	}
	records, places := l.buffer[:0], make([]place, len(entries))
	for i, e := range entries {
		records = l.salt.encode(records, record{e, min(commit, e.GetIndex()), i == 0})
		places[i] = place{e.GetTerm(), l.tail().end() + int64(len(records))}
		l.recent, l.cached = append(l.recent, e), l.cached+entryBytes+len(e.Data)
	}
	for l.cached > recentBytes {
		l.cached -= entryBytes + len(l.recent[0].Data)
		l.recent[0], l.recent = nil, l.recent[1:]
	}
	if cap(records) <= recentBytes {
		l.buffer = records
	}
	return l.tail().write(records, places)
}

// cut drops the entries after index.
func (l *raftLog) cut(index uint64) error {
	if len(l.segments) == 0 || index < l.base().Index || index > l.last().Index {
		return fmt.Errorf("entry %d does not fit a log from %d to %d", index+1, l.base().Index, l.last().Index)
	} else if index == l.last().Index {
		return nil
	}
	l.recent, l.cached = nil, 0
	for l.tail().after.Index > index {
		if err := l.dropTail(); err != nil {
			return err
		}
	}
	return l.tail().cut(index)
}

func (l *raftLog) dropTail() error {
	s := l.tail()
	l.segments = l.segments[:len(l.segments)-1]
	return s.remove()
}

// reset drops every entry, and lets the log go on after mark.
func (l *raftLog) reset(mark store.Mark) error {
	l.recent, l.cached, l.commit = nil, 0, 0
	for len(l.segments) > 0 {
		if err := l.dropTail(); err != nil {
			return err
		}
	}
	s, err := createSegment(l.folder, mark)
	if err == nil {
		l.segments = append(l.segments, s)
	}
	return err
}

// canTrim reports whether the log is beyond its limit, and its oldest segment has no entry after index.
func (l *raftLog) canTrim(index uint64) bool {
	return len(l.segments) > 1 && l.segments[1].after.Index <= index && l.bytes() > l.limit
}

// trim deletes the oldest segments while canTrim allows it.
func (l *raftLog) trim(index uint64) (err error) {
	for err == nil && l.canTrim(index) {
		err = l.segments[0].remove()
		l.segments = slices.Delete(l.segments, 0, 1)
	}
	return err
}
