package store

import (
	"database/sql"
	"errors"
	"fmt"

	sqlite3 "modernc.org/sqlite/lib"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/message"
)

// Replicator makes the store the leader of a cluster. Its methods run on the loop and may block. Any error from them
// stops the store permanently.
//
// A store with a Replicator does not sync its commits. The replicator's log is the durable copy, and the file notes how
// much of that log it holds.
type Replicator interface {
	// Replicate returns once a majority has synced a transaction's writes. It must not keep the slice.
	Replicate(writes []byte) (LogPosition, error)
	// Stored says that the file has committed the writes up to this position.
	Stored(LogPosition)
	// Confirm returns once it is certain that this node was still the leader at the time of the call.
	Confirm() error
	// Working says that the calling goroutine begins a step that may use the disk, and Idle says that it has no more to
	// do. If neither is called for long after Working, the replicator may assume that the disk hangs.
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

// ErrNotLeader is the kind of a Replicator's errors. Nothing is wrong with the file. The errors also wrap
// [message.ErrOutcomeUnknown] if the next leader may still commit some of the batch.
var ErrNotLeader = fault.New(message.ErrClosed, "the node is no longer its cluster's leader; connect again")

// stepDown stops the store, and leaves the file to a Replica.
func (s *Store) stepDown(cause error) {
	finish(s.tx.joined, cause)
	s.tx.joined = nil
	s.refuse(ErrNotLeader)
	close(s.failed)
}

// lockedOutAsLeader reports whether another program's lock keeps a leader from writing. A broker outside a cluster
// waits for the lock. A leader stops instead, as a follower does, since another node can take over.
func (s *Store) lockedOutAsLeader(cause error) bool {
	return s.config.Replicator != nil && resultCode(cause) == sqlite3.SQLITE_BUSY
}

// errBehind says that the cluster has committed a transaction and the file could not. The file must then catch up from
// the log.
var errBehind = errors.New("the file cannot take what the cluster has committed")

var (
	selectMember    = SQL("replica.name", `SELECT name FROM replica`)
	saveLogPosition = SQL("replica.mark", `UPDATE replica SET log_index = ?, log_term = ?`)
)

// memberName returns the name of the node that the file belongs to, or "" if the file is in no cluster.
func (f *file) memberName() (name string, err error) {
	if err := f.get(selectMember, &name); !errors.Is(err, sql.ErrNoRows) {
		return name, err
	}
	return "", nil
}

// refuseMember fails if the file is a member's. Writes outside its cluster would make it differ from the other nodes'
// files.
func (f *file) refuseMember() error {
	name, err := f.memberName()
	if name != "" {
		return fault.New(message.ErrLocked, "it belongs to node %q of a cluster, and cannot be used by itself: start that node, "+
			"or take a snapshot; if the cluster is lost for good, see 'coney cluster detach --help'", name)
	}
	return err
}

// commitEverywhere commits the open transaction once a majority has it.
func (tx *Tx) commitEverywhere() error {
	if !tx.file.open {
		return tx.confirmLeader()
	}
	return tx.file.replicate(tx.replicator, &tx.encoder)
}

// replicate sends the writes of the open transaction to the other nodes, and commits it once a majority has them.
func (f *file) replicate(replicator Replicator, writes *writeEncoder) error {
	position, err := replicator.Replicate(writes.bytes)
	writes.reset()
	if err != nil {
		return err
	}
	if err := f.commitAt(position); err != nil {
		return fmt.Errorf("%w: %s", errBehind, err.Error()) // not wrapped, or a full disk would look harmless
	}
	replicator.Stored(position)
	return nil
}

// confirmLeader checks that this node is still the leader, for a batch that replicates nothing. Otherwise clients could
// read stale state from a node that has been replaced.
func (tx *Tx) confirmLeader() error {
	if tx.replicator == nil || len(tx.joined) == 0 {
		return nil
	}
	return tx.replicator.Confirm()
}

func (f *file) commitAt(position LogPosition) error {
	if err := f.write(saveLogPosition, appendArgs(nil, []any{int64(position.Index), int64(position.Term)})); err != nil {
		return err
	}
	return f.commit()
}

// ReportDamage says that a message fails its checksum or is missing. A broker outside a cluster drops the message and
// goes on. A leader stops instead, since dropping the message would also delete the followers' sound copies.
func (tx *Tx) ReportDamage() {
	if tx.replicator != nil {
		tx.Fail(Damaged("a message fails its checksum, or is missing"))
	}
}
