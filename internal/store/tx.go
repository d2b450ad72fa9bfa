package store

import (
	"log/slog"
	"sync/atomic"
)

// A batch ends once it has this many rows, or half a part of the WAL's budget in bytes. A command that
// is under way is finished first.
const batchRows = 4096

// Tx is the batch in progress, and a job's only way to the file. It is valid only on the loop.
//
// Its methods return no errors. The first failure is kept, later calls do nothing and read nothing,
// and the batch is dropped at its end; so code that loops on a read must stop when it gets no rows.
type Tx struct {
	Log *slog.Logger
	// Frozen says that the file is evidence, in which nothing expires. Config.Load sets it.
	Frozen bool

	file   *file
	err    error
	joined []Job
	rows   int
	bytes  int
	wrote  bool
	batch  int64

	tables  []tableLog
	touched []*tableLog
	encoded encodedMessage
	caches  caches

	replicator Replicator
	recorder   recorder

	clock clock
	meta  meta
	era   string
	tasks
	owners    map[int64]int // how many things use each owner id
	lastOwner int64
	garbage   garbageList
	reclaim   reclaimer
	space     space
	sync      syncer
	// busy says that jobs are waiting, so upkeep should take small steps.
	busy   *atomic.Bool
	upkeep bool // what is running was left by a timer or an earlier batch
}

func (tx *Tx) begin() {
	tx.rows, tx.bytes, tx.wrote = 0, 0, false
	tx.batch++
	tx.sync.needed, tx.space.fresh, tx.space.inBatch = false, false, 0
	tx.readClock()
}

func (tx *Tx) commit() {
	if tx.unsaved >= checkpointRows {
		tx.checkpoint()
	}
	tx.runBeforeCommit()
	tx.saveMeta()
	for _, table := range tx.touched {
		tx.flush(table)
		table.touched = false
	}
	tx.touched = tx.touched[:0]
	tx.encoded = encodedMessage{}
	tx.trimCaches()
	if tx.err == nil {
		tx.Fail(tx.syncOrDefer())
	}
}

// Batch returns a number that tells this batch from the others.
func (tx *Tx) Batch() int64 { return tx.batch }

// Fail drops the batch at its end, unless err is nil.
func (tx *Tx) Fail(err error) {
	if tx.err == nil {
		tx.err = err
	}
}

// Failed reports whether the batch will be dropped.
func (tx *Tx) Failed() bool { return tx.err != nil }

// Join makes job hear of this batch's outcome, as if it had run in it.
func (tx *Tx) Join(job Job) { tx.joined = append(tx.joined, job) }

// Charge counts work toward the batch's bound. Rows that are read or written count by themselves.
func (tx *Tx) Charge(rows, bytes int) {
	tx.rows += rows
	tx.bytes += bytes
}

// Full reports whether the batch should end, so that work which can wait is left for the next.
func (tx *Tx) Full() bool {
	rows, bytes := batchRows, tx.space.batchBytes
	if tx.upkeep && tx.busy.Load() {
		rows, bytes = rows/4, bytes/4
	}
	return tx.rows >= rows || tx.bytes >= bytes || tx.err != nil
}
