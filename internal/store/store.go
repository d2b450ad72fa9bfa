// Package store owns the SQLite file, and the loop: the one goroutine that reads and writes the file.
//
//   - Jobs run one at a time on the loop, so the state that they use needs no lock.
//   - The jobs that are waiting form a batch, which has one transaction and one sync. A job is told the outcome
//     only after that sync, unless it has called [Tx.AllowLateSync] or [Config.SyncInterval] is set. With
//     [Config.Gather], several batches share the transaction, and their jobs wait for its sync.
//   - Every write is a named [Statement] with all its values bound, so the writes of a batch give the same rows on
//     any machine. In a cluster, a [Replicator] sends them to the other nodes, where a [Replica] applies them.
//   - If anything in a batch fails, the whole batch is dropped. Memory is then rebuilt from the file. If the file
//     cannot be trusted, the store stops instead.
package store

import (
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/message"
)

// Config says which file to open, and how to rebuild the broker's memory from it.
type Config struct {
	// Path is absolute, and the caller holds the file's lock. SQLite gives the -wal and -shm the file's permissions.
	Path string
	Log  *slog.Logger
	// Clock is the wall clock. Nil is time.Now.
	Clock func() time.Time
	// MaxBytes limits the file and its WAL together. Zero is no limit.
	MaxBytes int64
	// SyncInterval, unless zero, lets jobs be told that their writes are done up to this long before the sync.
	SyncInterval time.Duration
	// Gather, unless zero, is the least time between two commits. It excludes SyncInterval and Replicator.
	Gather time.Duration
	// Evictor, unless nil, makes room when the file is full.
	Evictor Evictor
	// CleanupTime is how long Close may spend on deleting garbage and shrinking the file.
	CleanupTime time.Duration
	// Cleanup must be set if CleanupTime is. It runs during that time, and deletes one batch of whatever else is waiting to be deleted, and reports
	// whether there is more.
	Cleanup func(tx *Tx) (more bool)
	// Ballast may be nil.
	Ballast Ballast
	// VFS names a SQLite VFS to use, for tests of power cuts and I/O errors. No other connection can then read the
	// file.
	VFS string
	// Replicator is nil unless this is the leader of a cluster.
	Replicator Replicator
	// Load builds memory from the file: at the start, and again after a dropped batch.
	Load func(tx *Tx, start bool)
	// Drop is called when memory no longer matches the file. If final is true, the store has stopped. Drop runs outside
	// any batch.
	Drop func(cause error, final bool)
}

// Job is work for the loop. Its methods run on the loop, and must not block.
type Job interface {
	Run(tx *Tx)
	// Done gets nil once the batch that the job ran in, or joined, is committed. Otherwise the error wraps
	// [message.ErrOutcomeUnknown], or says why the job never ran.
	Done(err error)
}

// Store is an open file and its loop.
type Store struct {
	config Config
	file   *file
	era    string
	tx     Tx
	gather gatherer

	mu      sync.Mutex
	waiting jobQueues
	busy    atomic.Bool // waiting is not empty; the loop reads it without mu
	closing bool
	failure error // why the store has stopped, permanently or until the disk has room

	wake    chan struct{}
	failed  chan struct{}
	stopped chan struct{}
}

// ErrClosed refuses work after Close.
var ErrClosed = fault.New(message.ErrClosed, "the broker is shutting down")

// Open opens or creates the file, loads it and starts the loop.
func Open(config Config) (*Store, error) {
	if config.Clock == nil {
		config.Clock = time.Now
	}
	config.working()
	opened := sync.OnceFunc(config.idle)
	defer opened()
	f, err := openFile(config.Path, config.VFS)
	if err != nil {
		return nil, err
	}
	if config.Replicator == nil {
		err = f.refuseMember()
	}
	if err == nil {
		err = f.migrate(config.Log, config.Replicator)
	}
	if err != nil {
		return nil, errors.Join(Describe(config.Path, err), f.close())
	}
	f.meters.Opened = config.Clock()
	f.noteBroker(config.Replicator != nil)
	if config.Replicator != nil {
		if err := f.script(leaveSyncsToLog); err != nil {
			return nil, errors.Join(Describe(config.Path, err), f.close())
		}
	}
	s := &Store{
		config: config, file: f, era: nameEra(config.Path),
		wake: make(chan struct{}, 1), failed: make(chan struct{}), stopped: make(chan struct{}),
	}
	s.gather.interval = (config.Gather + time.Millisecond - 1).Milliseconds()
	if err := s.load(true); err != nil {
		return nil, errors.Join(Describe(config.Path, err), f.close())
	}
	opened() // before the loop takes over
	go s.loop()
	return s, nil
}

// Submit queues a job, or returns why it will never run. It does not block.
func (s *Store) Submit(job Job) error { return s.submit(&s.waiting.light, job) }

// SubmitBulk is Submit for a job that has much to do. Bulk jobs run in order, and light jobs may overtake them.
func (s *Store) SubmitBulk(job Job) error { return s.submit(&s.waiting.bulk, job) }

func (s *Store) submit(queue *[]Job, job Job) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.failure != nil:
		return s.failure
	case s.closing:
		return ErrClosed
	}
	*queue = append(*queue, job)
	s.busy.Store(true)
	s.signal()
	return nil
}

func (s *Store) signal() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Failed is closed when the store has stopped, because the file cannot be trusted or the node is no longer the leader.
// Err says why.
func (s *Store) Failed() <-chan struct{} { return s.failed }

// Err returns what stopped the store, or nil.
func (s *Store) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure
}

// Close runs the jobs that are waiting, saves the counters, and leaves one self-contained file.
// Call it once.
func (s *Store) Close() error {
	s.mu.Lock()
	s.closing = true
	s.signal()
	s.mu.Unlock()
	<-s.stopped
	s.config.working()
	defer s.config.idle()
	return errors.Join(s.Err(), s.file.close())
}
