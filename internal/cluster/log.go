package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/coney/coney/internal/portable"
	"github.com/coney/coney/internal/store"
)

const (
	// The log is trimmed by whole segments, so each step deletes about 1/segmentsPerLog of its limit.
	segmentsPerLog = 8
	// recentBytes of the latest entries stay in memory, to be sent and applied.
	recentBytes = 4 << 20
	// entryBytes is about what an entry takes in memory besides its data.
	entryBytes = 160
	// An entry's data of up to copiedBytes is copied behind its header, so that one call writes both.
	copiedBytes = 64 << 10
)

// raftLog is a node's entries, in segments beside its file. It is not in the file, because a leader
// must sync an entry while the file's transaction is still open. A node that has never had a copy of
// the file has no segment.
//
// One goroutine appends, cuts and resets, another may trim meanwhile, and any may read.
type raftLog struct {
	folder string
	salt   salt
	limit  int64
	commit uint64 // the commit index that was found when the log was opened
	buffer []byte

	// reading is read-locked while a segment's file is read, and write-locked to remove entries. Lock it before mu.
	reading sync.RWMutex
	// mu is never held during disk I/O, so Raft can always ask which entries the log has.
	mu       sync.Mutex
	segments []*segment
	recent   []*pb.Entry
	cached   int
}

// openLog reads the segments. If finish is not nil, it is the position of a copy that has replaced the file, and the
// log is reset to start there.
func openLog(folder string, id uint64, limit int64, finish *store.LogPosition) (*raftLog, error) {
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
		l.commit = max(l.commit, commit)
		if err != nil {
			return err
		}
	}
	if len(l.segments) == 0 {
		return nil
	}
	// A killed process may have left writes that are not synced. Sync them, since from now on they count as durable.
	return errors.Join(l.tail().truncate(), portable.SyncFolder(l.folder))
}

func (l *raftLog) close() (err error) {
	for _, s := range l.segments {
		err = errors.Join(err, s.file.Close())
	}
	return err
}

// tail returns the last segment, or nil.
func (l *raftLog) tail() *segment {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.segments) == 0 {
		return nil
	}
	return l.segments[len(l.segments)-1]
}

// append writes and syncs entries, which replace any from their first index on. The commit index is written with them,
// so that a restarted node applies every change of members that it knew to be committed.
func (l *raftLog) append(entries []*pb.Entry, commit uint64) error {
	if len(entries) == 0 {
		return nil
	}
	if err := l.cut(entries[0].GetIndex() - 1); err != nil {
		return err
	}
	if l.tail().end() >= l.limit/segmentsPerLog {
		if err := l.startSegment(l.last()); err != nil {
			return err
		}
	}
	tail := l.tail()
	if err := tail.write(l.encode(entries, commit)); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range entries {
		tail.add(e)
		l.recent, l.cached = append(l.recent, e), l.cached+entryBytes+len(e.Data)
	}
	for l.cached > recentBytes {
		l.cached -= entryBytes + len(l.recent[0].Data)
		l.recent[0], l.recent = nil, l.recent[1:]
	}
	return nil
}

// encode returns the entries' bytes on disk, in pieces that are valid until the next call.
func (l *raftLog) encode(entries []*pb.Entry, commit uint64) (pieces [][]byte) {
	b, start := l.buffer[:0], 0
	for i, e := range entries {
		b = l.salt.appendHeader(b, diskEntry{e, min(commit, e.GetIndex()), i == 0})
		if len(e.Data) > copiedBytes {
			pieces, start = append(pieces, b[start:], e.Data), len(b)
		} else {
			b = append(b, e.Data...)
		}
	}
	if cap(b) <= recentBytes {
		l.buffer = b
	}
	return append(pieces, b[start:])
}

func (l *raftLog) startSegment(after store.LogPosition) error {
	s, err := createSegment(l.folder, after)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.segments = append(l.segments, s)
	return nil
}

// whileNoReads runs a change that removes entries, while no goroutine reads a segment.
func (l *raftLog) whileNoReads(change func()) {
	l.reading.Lock()
	defer l.reading.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
}

// cut drops the entries after index.
func (l *raftLog) cut(index uint64) error {
	if l.tail() == nil || index < l.base().Index || index > l.last().Index {
		return fmt.Errorf("entry %d does not fit a log from %d to %d", index+1, l.base().Index, l.last().Index)
	} else if index == l.last().Index {
		return nil
	}
	for l.tail().after.Index > index {
		if err := l.dropTail(); err != nil {
			return err
		}
	}
	tail := l.tail()
	l.whileNoReads(func() {
		l.recent, l.cached = nil, 0
		tail.forget(index)
	})
	return tail.truncate()
}

func (l *raftLog) dropTail() error {
	tail := l.tail()
	l.whileNoReads(func() {
		l.recent, l.cached = nil, 0
		l.segments = l.segments[:len(l.segments)-1]
	})
	return tail.remove()
}

// reset drops every entry, and starts an empty log that follows the given position.
func (l *raftLog) reset(position store.LogPosition) error {
	l.commit = 0
	for l.tail() != nil {
		if err := l.dropTail(); err != nil {
			return err
		}
	}
	return l.startSegment(position)
}

// canTrim reports whether the log is beyond its limit, and its oldest segment has no entry after index.
func (l *raftLog) canTrim(index uint64) bool {
	tooLarge := l.bytes() > l.limit
	l.mu.Lock()
	defer l.mu.Unlock()
	return tooLarge && len(l.segments) > 1 && l.segments[1].after.Index <= index
}

// trim deletes the oldest segments while canTrim allows it.
func (l *raftLog) trim(index uint64) (err error) {
	for err == nil && l.canTrim(index) {
		var oldest *segment
		l.whileNoReads(func() {
			oldest = l.segments[0]
			l.segments = slices.Delete(l.segments, 0, 1)
		})
		err = oldest.remove()
	}
	return err
}
