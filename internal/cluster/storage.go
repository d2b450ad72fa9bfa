package cluster

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/coney/coney/internal/portable"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/lock"
)

const (
	// copyPattern matches the names of the copies that are being sent or received.
	copyPattern = "copy-*"
	// readBytes is how much of the log is read at once, and how much a follower applies in one transaction.
	readBytes = 1 << 20
)

// storage is all that a node has on disk: the file, and the log and state in the folder FILE.raft.
//
// The log is synced before the node acknowledges an entry. The file holds the log's writes up to a position that it
// stores. The file is synced only before the entries that could restore it are trimmed.
//
// While a node runs, state belongs to the goroutine that drives Raft, and the log worker saves copies of it. The file,
// applied and stored belong to one job at a time, or to the broker.
type storage struct {
	*raftLog
	state
	path, folder string
	lock         *lock.Lock
	file         *store.Replica
	// used says that the file has contents, and belongs to no cluster.
	used bool
	// applied is the last entry in the file's open transaction, and stored the last that the file has committed.
	// uncommittedBytes is the size of the entries between them.
	applied, stored  store.LogPosition
	uncommittedBytes int
}

// lockAndOpen locks and opens the file, and returns the node that the file belongs to.
func lockAndOpen(path string) (s *storage, identity store.Member, err error) {
	if path, err = lock.Resolve(path); err != nil {
		return nil, identity, err
	}
	if !lock.EverHeld(path) { // another program's file must not even get a lock file
		if err := store.Check(path); err != nil {
			return nil, identity, err
		}
	}
	s = &storage{path: path, folder: path + ".raft"}
	if s.lock, err = lock.Acquire(path, lock.Server); err != nil {
		return nil, identity, err
	}
	s.file, err = store.OpenReplica(path)
	if err == nil {
		identity, err = s.file.Member()
	}
	if err == nil && identity.ID == 0 {
		s.used, err = s.file.Used()
	}
	if err != nil {
		return nil, identity, errors.Join(err, s.close())
	}
	s.applied, s.stored = identity.LogPosition, identity.LogPosition
	return s, identity, nil
}

// openStorage opens the file and the log. It refuses a node that may have forgotten a vote or an acknowledged entry.
func openStorage(c *Config) (*storage, error) {
	s, identity, err := lockAndOpen(c.Path)
	if err != nil {
		return nil, err
	}
	s.state, err = loadState(s.folder)
	if err == nil {
		err = s.resume(c, identity)
	}
	if err == nil && s.used { // it may found a cluster, and has no log that could migrate it
		err = s.file.Migrate(c.Log)
	}
	if errors.Is(err, errDamagedLog) {
		err = fmt.Errorf("%w; this node may have forgotten what it promised the others. %s", err, s.recoveryAdvice())
	}
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *storage) recoveryAdvice() string {
	return fmt.Sprintf("While a majority of them runs, move %s and %s away, and it joins again as new; "+
		"otherwise see 'coney cluster detach --help'", s.path, s.folder)
}

func (s *storage) resume(c *Config, identity store.Member) (err error) {
	switch {
	case identity.ID != 0 && identity.Name != c.Name:
		return fmt.Errorf("%s belongs to node %q, not %q", s.path, identity.Name, c.Name)
	case identity.ID != 0 && identity.ID != s.ID:
		return fmt.Errorf("%w: %s is missing, or is not this file's", errDamagedLog, s.folder)
	case identity.ID != 0 && s.Cluster == "": // founding was cut short
		if err := s.file.SetMember(store.Member{}); err != nil {
			return err
		}
		if s.used, err = s.file.Used(); err != nil {
			return err
		}
		return s.startAnew(c)
	case s.used && s.Cluster != "":
		return fmt.Errorf("%s is not the file that %s belongs to: move the file away to join the cluster again, "+
			"or that folder to found a new one", s.path, s.folder)
	case identity.ID == 0 && s.Roster.Index > 0:
		c.Log.Warn("the file is gone, so this node joins its cluster again as a new one", "file", s.path)
		return s.startAnew(c)
	case s.Name != c.Name:
		return s.startAnew(c)
	}
	if err := s.openLog(c.LogBytes); err != nil {
		return err
	}
	if term, err := s.raftLog.Term(s.stored.Index); err != nil || term != s.stored.Term {
		return fmt.Errorf("%w, or the file is: that ends at entry %d, and the log is from %d to %d",
			errDamagedLog, s.stored.Index, s.base().Index, s.last().Index)
	}
	return nil
}

// openLog opens the log. If a crash has interrupted the installation of a copy, it finishes or abandons that.
func (s *storage) openLog(limit int64) (err error) {
	leftovers, _ := os.ReadDir(s.folder) // opening the log reports the same error
	for _, f := range leftovers {
		if isCopy, _ := filepath.Match(copyPattern, f.Name()); isCopy {
			_ = os.Remove(filepath.Join(s.folder, f.Name())) // if this fails, the copy only wastes space
		}
	}
	var finish *store.LogPosition
	if i := s.Installing; i != nil && i.Mark == s.stored {
		finish, s.Roster = &i.Mark, i.Roster
	}
	s.raftLog, err = openLog(s.folder, s.ID, limit, finish)
	if err != nil || s.Installing == nil {
		return err
	}
	s.Installing = nil
	return s.save(s.folder)
}

// startAnew makes this a new node that belongs to no cluster. The state is removed before the log, so a crash never
// leaves the old identity with part of its log.
func (s *storage) startAnew(c *Config) error {
	var random [8]byte
	rand.Read(random[:])
	s.state = state{ID: binary.LittleEndian.Uint64(random[:])>>2 + 1, Name: c.Name}
	s.applied, s.stored = store.LogPosition{}, store.LogPosition{}
	if err := s.removeFolder(); err != nil {
		return err
	}
	if err := os.Mkdir(s.folder, 0o700); err != nil {
		return err
	}
	if err := errors.Join(portable.SyncFolder(filepath.Dir(s.folder)), s.save(s.folder)); err != nil {
		return err
	}
	return s.openLog(c.LogBytes)
}

func (s *storage) removeFolder() error {
	return errors.Join(portable.RemoveAll(filepath.Join(s.folder, stateName)), portable.RemoveAll(s.folder))
}

// found makes the file, as it is, the first entry of a new cluster's log.
func (s *storage) found(members []member) error {
	first := store.LogPosition{Index: 1, Term: 1}
	if err := s.file.SetMember(store.Member{ID: s.ID, Name: s.Name, LogPosition: first}); err != nil {
		return err
	}
	if err := s.reset(first); err != nil {
		return err
	}
	s.Cluster, s.Admitted, s.state.Term, s.Roster = store.NewIdentity(), first.Index, first.Term, roster{first.Index, members}
	s.used, s.applied, s.stored = false, first, first
	return s.save(s.folder)
}

// install replaces the file with a copy, and the log with an empty log that follows the copy's position. It saves
// current with the copy's roster.
func (s *storage) install(current state, path string, i installation) error {
	current.Installing = &i
	if err := errors.Join(s.commitFile(), current.save(s.folder)); err != nil {
		return err
	}
	if err := s.file.Replace(path); err != nil {
		return err
	}
	if err := s.reset(i.Mark); err != nil {
		return err
	}
	current.Installing, current.Roster, s.applied, s.stored = nil, i.Roster, i.Mark, i.Mark
	return current.save(s.folder)
}

// apply applies the entries up to index to the file.
func (s *storage) apply(index uint64) error {
	for s.applied.Index < index {
		entries, err := s.read(s.applied.Index+1, index+1, readBytes)
		if err != nil {
			return err
		}
		for _, e := range entries {
			if e.GetType() == pb.EntryNormal {
				if err := s.file.Apply(e.Data); err != nil {
					return fmt.Errorf("entry %d of the log: %w", e.GetIndex(), err)
				}
			}
			s.applied, s.uncommittedBytes = positionOf(e), s.uncommittedBytes+len(e.Data)
		}
		if s.uncommittedBytes >= readBytes {
			if err := s.commitFile(); err != nil {
				return err
			}
		}
	}
	return nil
}

func positionOf(e *pb.Entry) store.LogPosition {
	return store.LogPosition{Index: e.GetIndex(), Term: e.GetTerm()}
}

func (s *storage) commitFile() error {
	if s.applied == s.stored {
		return nil
	}
	if err := s.file.Commit(s.applied); err != nil {
		return err
	}
	s.stored, s.uncommittedBytes = s.applied, 0
	return nil
}

// trimLog drops old entries up to index, which the file must have committed.
func (s *storage) trimLog(index uint64) error {
	if !s.canTrim(index) {
		return nil
	}
	if err := store.SyncFile(s.path); err != nil {
		return err
	}
	return s.trim(index)
}

// Term implements [raft.Storage].
func (s *storage) Term(index uint64) (uint64, error) { return s.raftLog.Term(index) }

// InitialState implements [raft.Storage].
func (s *storage) InitialState() (*pb.HardState, *pb.ConfState, error) {
	hard := &pb.HardState{Term: new(s.state.Term), Vote: new(s.Vote), Commit: new(max(s.commit, s.stored.Index))}
	return hard, s.Roster.confState(), nil
}

// Snapshot implements [raft.Storage]. It returns only a position. The copy of the file is made when it is sent, and may
// then be of a later entry, which Raft allows.
func (s *storage) Snapshot() (*pb.Snapshot, error) { return snapshotOf(s.base(), s.Roster), nil }

func snapshotOf(position store.LogPosition, r roster) *pb.Snapshot {
	return &pb.Snapshot{Metadata: &pb.SnapshotMetadata{Index: new(position.Index), Term: new(position.Term), ConfState: r.confState()}}
}

func (s *storage) close() (err error) {
	if s.raftLog != nil {
		err = s.raftLog.close()
	}
	if s.file != nil {
		err = errors.Join(err, s.file.Close())
	}
	return errors.Join(err, s.lock.Release())
}

// Detach takes a stopped node's file out of its cluster permanently. It returns the node that the file belonged to,
// with the position of the last entry that the file now holds. It applies even the entries that the node does not know
// to be committed, since their publishers may have got a confirm.
func Detach(path string) (identity store.Member, err error) {
	if _, err := os.Stat(path); err != nil {
		return identity, err
	}
	s, identity, err := lockAndOpen(path)
	if err != nil {
		return identity, err
	}
	defer func() { err = errors.Join(err, s.close()) }()
	if identity.ID == 0 {
		return identity, fmt.Errorf("%s belongs to no cluster", path)
	}
	s.state, err = loadState(s.folder)
	if err == nil && s.ID == identity.ID {
		err = s.openLog(DefaultLogBytes)
		if err == nil {
			err = s.apply(s.last().Index)
		}
	}
	if err != nil {
		return identity, fmt.Errorf("%w; move %s away to detach the file without its latest writes", err, s.folder)
	}
	if err := s.file.SetMember(store.Member{}); err != nil {
		return identity, err
	}
	identity.LogPosition = s.applied
	return identity, s.removeFolder()
}
