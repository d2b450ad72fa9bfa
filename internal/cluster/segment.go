package cluster

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"os"
	"path/filepath"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/coney/coney/internal/portable"
	"github.com/coney/coney/internal/store"
)

// On disk, an entry is a header followed by the entry's data. The header holds, little-endian: a CRC-32C of the rest of
// the header and the data, the data's length, the entry's index and term, the highest index known to be committed, the
// entry's type, and whether the entry is the first of a write.
const headerBytes = 4 + 4 + 8 + 8 + 8 + 1 + 1

const (
	segmentName = "%016x-%016x.log"
	// After a small write that grows the file, this many zeros are added. A sync costs half as much when the file does
	// not grow.
	padding = 256 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

type diskEntry struct {
	*pb.Entry
	commit uint64
	// firstOfWrite says that all earlier entries had been synced when this entry was written.
	firstOfWrite bool
}

// salt is the initial value of each checksum. Each node has its own, so a message's body cannot be mistaken for an
// entry.
type salt uint32

// appendHeader appends an entry's header, without its data.
func (s salt) appendHeader(b []byte, r diskEntry) []byte {
	start, le := len(b), binary.LittleEndian
	b = le.AppendUint32(le.AppendUint32(b, 0), uint32(len(r.Data)))
	b = le.AppendUint64(le.AppendUint64(le.AppendUint64(b, r.GetIndex()), r.GetTerm()), r.commit)
	b = append(b, byte(r.GetType()), 0)
	if r.firstOfWrite {
		b[len(b)-1] = 1
	}
	sum := crc32.Update(uint32(s), castagnoli, b[start+4:])
	le.PutUint32(b[start:], crc32.Update(sum, castagnoli, r.Data))
	return b
}

// decode returns the entry at the start of b, if a valid entry is there and its index is from low to high.
func (s salt) decode(b []byte, low, high uint64) (r diskEntry, ok bool) {
	if len(b) < headerBytes {
		return r, false
	}
	le := binary.LittleEndian
	end, index := headerBytes+uint64(le.Uint32(b[4:])), le.Uint64(b[8:])
	plausible := low <= index && index <= high && end <= uint64(len(b))
	if !plausible || le.Uint32(b) != crc32.Update(uint32(s), castagnoli, b[4:end]) {
		return r, false
	}
	entry := &pb.Entry{Index: new(index), Term: new(le.Uint64(b[16:])), Type: pb.EntryType(b[32]).Enum(), Data: b[headerBytes:end:end]}
	return diskEntry{entry, le.Uint64(b[24:]), b[33] == 1}, true
}

// segment is one file of the log. It is named after the position of the entry before its first.
type segment struct {
	after  store.LogPosition
	file   *os.File
	places []place
	// changes has the data of the entries that change the members, by index.
	changes map[uint64][]byte
	size    int64 // of the file, including the padding
}

// place is an entry's term, and the offset in the file at which the entry ends.
type place struct {
	term uint64
	end  int64
}

func createSegment(folder string, after store.LogPosition) (*segment, error) {
	file, err := os.OpenFile(filepath.Join(folder, fmt.Sprintf(segmentName, after.Index, after.Term)), os.O_CREATE|os.O_EXCL|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := portable.SyncFolder(folder); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &segment{after: after, file: file}, nil
}

// errDamagedLog says that the log lacks something which was synced.
var errDamagedLog = errors.New("the log is damaged")

// scan reads the segment's entries, and returns the highest commit index among them. It ignores a last write that was
// cut short. If a later write follows an unreadable entry, the log is damaged instead.
func (s *segment) scan(salt salt) (commit uint64, err error) {
	info, err := s.file.Stat()
	if err != nil {
		return 0, err
	}
	content := make([]byte, info.Size())
	if _, err := io.ReadFull(s.file, content); err != nil {
		return 0, err
	}
	for s.size = info.Size(); ; {
		next := s.last().Index + 1
		if r, ok := salt.decode(content[s.end():], next, next); ok {
			s.add(r.Entry)
			commit = max(commit, r.commit)
			continue
		}
		for rest := content[s.end():]; len(rest) > 0; rest = rest[1:] {
			if r, ok := salt.decode(rest, next, next+uint64(len(content))); ok && r.firstOfWrite {
				return 0, fmt.Errorf("%w: entry %d in %s cannot be read", errDamagedLog, next, s.file.Name())
			}
		}
		return commit, nil
	}
}

func (s *segment) last() store.LogPosition {
	if len(s.places) == 0 {
		return s.after
	}
	return store.LogPosition{Index: s.after.Index + uint64(len(s.places)), Term: s.places[len(s.places)-1].term}
}

// start returns the offset in the file at which the nth entry begins.
func (s *segment) start(n int) int64 {
	if n == 0 {
		return 0
	}
	return s.places[n-1].end
}

func (s *segment) end() int64 { return s.start(len(s.places)) }

// add indexes an entry that is in the file.
func (s *segment) add(e *pb.Entry) {
	s.places = append(s.places, place{e.GetTerm(), s.end() + headerBytes + int64(len(e.Data))})
	if isChange(e) {
		if s.changes == nil {
			s.changes = map[uint64][]byte{}
		}
		s.changes[e.GetIndex()] = bytes.Clone(e.Data)
	}
}

// forget is the reverse of add, for the entries after index.
func (s *segment) forget(index uint64) {
	s.places = s.places[:index-s.after.Index]
	maps.DeleteFunc(s.changes, func(at uint64, _ []byte) bool { return at > index })
}

// write puts the pieces after the last entry, and syncs them.
func (s *segment) write(pieces [][]byte) error {
	end := s.end()
	for _, piece := range pieces {
		if _, err := s.file.WriteAt(piece, end); err != nil {
			return err
		}
		end += int64(len(piece))
	}
	if end > s.size && end-s.end() < padding/16 {
		if _, err := s.file.WriteAt(make([]byte, padding), end); err != nil {
			return err
		}
		end += padding
	}
	s.size = max(s.size, end)
	return syncData(s.file)
}

// span is the entries from low and below high, and their range of bytes in a segment's file.
type span struct {
	segment    *segment
	low, high  uint64
	start, end int64
}

// span returns the entries from low and below high, as many as fit in limit but at least one.
func (s *segment) span(low, high, limit uint64) span {
	first := int(low - s.after.Index - 1)
	last := first
	for last+1 < len(s.places) && low+uint64(last+1-first) < high && uint64(s.places[last+1].end-s.start(first)) <= limit {
		last++
	}
	return span{s, low, low + uint64(last+1-first), s.start(first), s.places[last].end}
}

func (s span) read(salt salt) (entries []*pb.Entry, err error) {
	content := make([]byte, s.end-s.start)
	if _, err := s.segment.file.ReadAt(content, s.start); err != nil {
		return nil, err
	}
	for index := s.low; len(content) > 0; index++ {
		r, ok := salt.decode(content, index, index)
		if !ok {
			return nil, fmt.Errorf("%w: entry %d in %s cannot be read", errDamagedLog, index, s.segment.file.Name())
		}
		entries, content = append(entries, r.Entry), content[headerBytes+len(r.Data):]
	}
	return entries, nil
}

// truncate drops all that follows the last entry.
func (s *segment) truncate() error {
	s.size = s.end()
	if err := s.file.Truncate(s.size); err != nil {
		return err
	}
	return s.file.Sync()
}

// remove deletes the segment's file. It syncs the folder too, or a power cut could leave a gap among the segments.
func (s *segment) remove() error {
	if err := errors.Join(s.file.Close(), os.Remove(s.file.Name())); err != nil {
		return err
	}
	return portable.SyncFolder(filepath.Dir(s.file.Name()))
}
