package store

import (
	"log/slog"
	"sync/atomic"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store/direct"
)

// Tx is the batch in progress, and a job's only way to the file. It is valid only on the loop.
//
// Its methods return no errors. The first failure is kept, later calls do nothing and read nothing,
// and the batch is dropped at its end; so code that loops on a read must stop when it gets no rows.
type Tx struct {
	Log *slog.Logger
	// Frozen says that the file is a snapshot, in which nothing expires. Config.Load sets it.
	Frozen bool

	file   *file
	err    error
	joined []Job
	wrote  bool
	batch  int64
	shares

	tables        []tableLog
	changedTables []*tableLog
	mergedArgs    []direct.Value // of the INSERT that is running
	coder         format.Coder
	caches        caches

	replicator Replicator
	encoder    writeEncoder

	clock clock
	meta  meta
	era   string
	tasks
	owners   owners
	garbage  garbageList
	unsorted unsortedTable
	reclaim  reclaimer
	space    space
	sync     syncer
	gather   *gatherer
	// busy says that jobs are waiting, so upkeep should take small steps.
	busy   *atomic.Bool
	upkeep bool // what is running was left by a timer or an earlier batch
}

func (tx *Tx) begin() {
	tx.wrote = false
	tx.beginShares()
	tx.batch++
	tx.sync.needed, tx.space.fresh, tx.space.inBatch = false, false, 0
	tx.sync.dependent, tx.caches.used, tx.space.drops = false, false, 0
	tx.sync.publishedBefore = tx.file.meters.Traffic[Published]
	tx.readClock()
}

func (tx *Tx) commit() {
	tx.sortSome()
	tx.saveCounters()
	tx.runBeforeCommit()
	if tx.wrote && len(tx.piggybacks) > 0 {
		tx.runPiggybacks(tx.Now())
		tx.runBeforeCommit()
	}
	tx.saveMeta()
	for _, table := range tx.changedTables {
		tx.flush(table)
		table.changed = false
	}
	tx.changedTables = tx.changedTables[:0]
	tx.coder = format.Coder{}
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

// Join has job's Done called with this batch's outcome, as if the job had run in the batch.
func (tx *Tx) Join(job Job) { tx.joined = append(tx.joined, job) }
