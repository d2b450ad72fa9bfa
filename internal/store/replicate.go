package store

import (
	"database/sql"
	"errors"
	"fmt"

	sqlite3 "modernc.org/sqlite/lib"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/message"
)

// Replicator makes the store the leader of a cluster. Its methods run on the loop and may block, and
// any error from them stops the store for good.
//
// The store then syncs nothing itself: the replicator's log is what lasts, and the file says how much
// of that log it holds.
type Replicator interface {
	// Replicate returns once a majority has synced a transaction's writes, which it must not keep.
	Replicate(writes []byte) (LogPosition, error)
	// Stored says that the file has committed the writes with this mark.
	Stored(LogPosition)
	// Confirm returns once it is certain that no other node had become the leader when it was called.
	Confirm() error
	// Working says that the calling goroutine begins a step that may use the disk, and Idle that it has no
	// more to do. In between, the replicator may take a goroutine that stands still for a hung disk.
	Working()
	Idle()
}

// working tells the replicator, if there is one, that a step begins.
func (c *Config) working() {
	if c.Replicator != nil {
		c.Replicator.Working()
	}
}

// idle tells the replicator, if there is one, that the calling goroutine is about to wait or return.
func (c *Config) idle() {
	if c.Replicator != nil {
		c.Replicator.Idle()
	}
}

// LogPosition is a place in a cluster's log.
type LogPosition struct{ Index, Term uint64 }

// ErrNotLeader is the kind of a Replicator's errors. Nothing is wrong with the file. They also wrap
// [message.ErrOutcomeUnknown] if the next leader may yet commit something of the batch.
var ErrNotLeader = fault.New(message.ErrClosed, "the node is no longer its cluster's leader; connect again")

// abdicate stops the store, and leaves the file to a Replica.
func (s *Store) abdicate(cause error) {
	finish(s.tx.joined, cause)
	s.tx.joined = nil
	s.refuse(ErrNotLeader)
	close(s.failed)
}

// lockedOutAsLeader reports whether another program's lock keeps a leader from writing. A broker by itself
// waits for the lock. A leader stops instead, as a follower does, since another node can go on.
func (s *Store) lockedOutAsLeader(cause error) bool {
	return s.config.Replicator != nil && resultCode(cause) == sqlite3.SQLITE_BUSY
}

// errBehind is a transaction that the cluster has and the file lacks. Only the log can make up for it.
var errBehind = errors.New("the file cannot take what the cluster has committed")

var (
	selectMember = SQL("replica.name", `SELECT name FROM replica`)
	saveMark     = SQL("replica.mark", `UPDATE replica SET log_index = ?, log_term = ?`)
)

// refuseMember keeps a member's file from parting ways with its cluster.
func (tx *Tx) refuseMember() {
	var name string
	if tx.replicator == nil && tx.Get(selectMember, []any{&name}) {
		tx.Fail(fault.New(message.ErrLocked, "it belongs to node %q of a cluster, and cannot be used by itself: start that node, "+
			"or take a snapshot; if the cluster is lost for good, see 'coney cluster detach --help'", name))
	}
}

// refuseOldMember keeps nodes from migrating their files, which each would do at another place in the log.
func (f *file) refuseOldMember(version int) error {
	var name string
	if version == format.Version {
		return nil
	} else if err := f.get(selectMember, &name); errors.Is(err, sql.ErrNoRows) {
		return nil
	} else if err != nil {
		return err
	}
	return fault.New(message.ErrLocked, "it belongs to node %q of a cluster, and has the earlier format %d: "+
		"run 'coney cluster detach' on the last leader's file, and found the cluster again", name, version)
}

// commitEverywhere commits the open transaction once a majority has it.
func (tx *Tx) commitEverywhere() error {
	if !tx.file.open {
		return tx.confirmLeader()
	}
	mark, err := tx.replicator.Replicate(tx.recorder.bytes)
	if tx.recorder.reset(); err != nil {
		return err
	}
	if err := tx.file.commitAt(mark); err != nil {
		return fmt.Errorf("%w: %s", errBehind, err.Error()) // not wrapped, or a full disk would look harmless
	}
	tx.replicator.Stored(mark)
	return nil
}

// confirmLeader keeps a batch that replicates nothing from giving its clients a deposed leader's state.
func (tx *Tx) confirmLeader() error {
	if tx.replicator == nil || len(tx.joined) == 0 {
		return nil
	}
	return tx.replicator.Confirm()
}

func (f *file) commitAt(mark LogPosition) error {
	if err := f.write(saveMark, appendArgs(nil, []any{int64(mark.Index), int64(mark.Term)})); err != nil {
		return err
	}
	return f.commit()
}

// ReportDamage says that a message fails its checksum or is missing. A broker by itself drops it and
// goes on. A leader stops instead, since the others have sound copies, which they would drop too.
func (tx *Tx) ReportDamage() {
	if tx.replicator != nil {
		tx.Fail(Damaged("a message fails its checksum, or is missing"))
	}
}
