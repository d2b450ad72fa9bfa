package cluster

import (
	"slices"
	"sort"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/coney/coney/internal/store"
)

// base returns the position just before the log's first entry.
func (l *raftLog) base() store.LogPosition {
	l.mu.Lock()
	defer l.mu.Unlock()
	base, _ := l.bounds()
	return base
}

func (l *raftLog) last() store.LogPosition {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, last := l.bounds()
	return last
}

// bounds returns the results of base and last. The caller holds mu.
func (l *raftLog) bounds() (base, last store.LogPosition) {
	if len(l.segments) == 0 {
		return base, last
	}
	return l.segments[0].after, l.segments[len(l.segments)-1].last()
}

func (l *raftLog) bytes() (total int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.segments {
		total += s.end()
	}
	return total
}

// bytesBetween returns the size on disk of the entries after one index and up to another.
func (l *raftLog) bytesBetween(after, upTo uint64) (total int64) {
	if after >= upTo {
		return 0
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range slices.Backward(l.segments) {
		first, last := s.after.Index, s.last().Index
		if last <= after {
			break
		} else if first < upTo {
			total += s.start(int(min(upTo, last)-first)) - s.start(int(max(after, first)-first))
		}
	}
	return total
}

// segmentOf returns the segment of an entry that the log has. The caller holds mu.
func (l *raftLog) segmentOf(index uint64) *segment {
	return l.segments[sort.Search(len(l.segments), func(i int) bool { return l.segments[i].after.Index >= index })-1]
}

// FirstIndex implements [raft.Storage].
func (l *raftLog) FirstIndex() (uint64, error) { return l.base().Index + 1, nil }

// LastIndex implements [raft.Storage].
func (l *raftLog) LastIndex() (uint64, error) { return l.last().Index, nil }

// Term implements [raft.Storage].
func (l *raftLog) Term(index uint64) (uint64, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch base, last := l.bounds(); {
	case index < base.Index:
		return 0, raft.ErrCompacted
	case index == base.Index:
		return base.Term, nil
	case index > last.Index:
		return 0, raft.ErrUnavailable
	}
	s := l.segmentOf(index)
	return s.places[index-s.after.Index-1].term, nil
}

// locate finds the entries from low and below high, as many as fit in limit but at least one. The caller holds mu.
func (l *raftLog) locate(low, high, limit uint64) (span, error) {
	switch base, last := l.bounds(); {
	case low <= base.Index:
		return span{}, raft.ErrCompacted
	case high > last.Index+1 || low >= high:
		return span{}, raft.ErrUnavailable
	}
	return l.segmentOf(low).span(low, high, limit), nil
}

// unread is a placeholder for the data of an entry that is still to be read from the log.
var unread = []byte{0}

func isUnread(e *pb.Entry) bool { return len(e.Data) == 1 && &e.Data[0] == &unread[0] }

// Entries implements [raft.Storage] without reading the disk. Raft never looks into a transaction's writes, so it gets
// [unread] in their place.
func (l *raftLog) Entries(low, high, limit uint64) ([]*pb.Entry, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	found, err := l.locate(low, high, limit)
	if err != nil {
		return nil, err
	}
	s, entries := found.segment, make([]*pb.Entry, 0, found.high-found.low)
	for index := found.low; index < found.high; index++ {
		n := int(index - s.after.Index - 1)
		e := &pb.Entry{Index: new(index), Term: new(s.places[n].term)}
		if change, ok := s.changes[index]; ok {
			e.Type, e.Data = pb.EntryConfChange.Enum(), change
		} else if s.places[n].end-s.start(n) > headerBytes {
			e.Data = unread
		}
		entries = append(entries, e)
	}
	return entries, nil
}

// read is Entries, but returns the entries' real data.
func (l *raftLog) read(low, high, limit uint64) ([]*pb.Entry, error) {
	l.reading.RLock()
	defer l.reading.RUnlock()
	l.mu.Lock()
	found, err := l.locate(low, high, limit)
	var recent []*pb.Entry
	if err == nil && len(l.recent) > 0 && low >= l.recent[0].GetIndex() {
		recent = slices.Clone(l.recent[low-l.recent[0].GetIndex():][:found.high-low])
	}
	l.mu.Unlock()
	if err != nil || recent != nil {
		return recent, err
	}
	return found.read(l.salt)
}

// fill returns the entries with each [unread] replaced by the real data. It fails with [raft.ErrCompacted] or
// [raft.ErrUnavailable] if the log has dropped one of those entries since Raft asked for it.
func (l *raftLog) fill(entries []*pb.Entry) ([]*pb.Entry, error) {
	filled := slices.Clone(entries)
	end := len(filled)
	for end > 0 && !isUnread(filled[end-1]) {
		end--
	}
	for rest := filled[:end]; len(rest) > 0; {
		found, err := l.read(rest[0].GetIndex(), rest[0].GetIndex()+uint64(len(rest)), readBytes)
		if err != nil {
			return nil, err
		}
		for i, e := range found {
			if e.GetTerm() != rest[i].GetTerm() {
				return nil, raft.ErrUnavailable
			}
		}
		rest = rest[copy(rest, found):]
	}
	return filled, nil
}
