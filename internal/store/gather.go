package store

import (
	"reflect"
	"slices"
	"time"
)

// With [Config.Gather], batches run as usual, but the transaction stays open until the next commit is due. The jobs of
// those batches are held: they get Done only after that commit.

const (
	// LongestGather is well below the 10 seconds for which coney's commands and a login wait.
	LongestGather = 5 * time.Second
	// A commit of gatheredMessages or gatheredBytes is made at once. Waiting would save next to no writes, and would
	// stall a client that pipelines: an MQTT client may have 1,024 messages in flight, and no connection is read while
	// much of its input is uncommitted. Each row counts as gatheredRowBytes more.
	gatheredMessages = 1000
	gatheredBytes    = 512 << 10
	gatheredRowBytes = 128
)

// messageTables are the tables that the flow of messages changes. A client can learn of a change to them, other than
// from a count, only by reading rows or caches, or by writing. A change to any other table, such as a new queue or
// user, can show in any reply.
var messageTables = []string{
	"message", "unsorted", "lane", "delivery", "entry", "stream", "segment", "consumer_offset", "era", "origin_run",
	"producer", "stream_publisher", "dedup", "mqtt_retained", "mqtt_retained_count", "latest_entry", "garbage", "meta",
}

// gatherer spaces the commits. It outlasts a dropped batch.
type gatherer struct {
	interval   int64 // 0: commits are not gathered
	nextCommit int64 // the steady time before which no commit is made
	// cutShort says that the last batch was committed early because it was large, and was full. The next batch has the
	// rest of that input, which must be committed too before its connection is read again.
	cutShort bool

	// The rest describes the open transaction.
	held     []Job
	bytes    int   // the work of the batches that wait
	messages int64 // how many those batches have published
	// writers has the jobs that are held, and those that were told Done ahead of their writes. Their later turns wait.
	writers map[Job]struct{}
	// repliesWait is set once some reply waits for the commit.
	repliesWait bool
	// hasLateWrites is set once a job has been told Done before its writes were committed.
	hasLateWrites bool
}

// StopGathering commits what waits, and lets every later batch commit at once. It is for a shutdown.
func (tx *Tx) StopGathering() {
	if tx.gather.interval > 0 {
		tx.gather.interval, tx.sync.forced = 0, true
	}
}

// AwaitLateWrites says that the running job must not finish ahead of other jobs' writes that [Tx.AllowLateSync] has
// left uncommitted.
func (tx *Tx) AwaitLateWrites() { tx.sync.dependent = tx.sync.dependent || tx.gather.hasLateWrites }

// AwaitCommit says that the running job's reply shows something in memory that the open transaction may have changed.
func (tx *Tx) AwaitCommit() { tx.sync.dependent = true }

// gatherBatch ends a batch that leaves a transaction open. It holds the jobs that must wait for the commit, and returns
// the steady time at which the commit is due.
func (tx *Tx) gatherBatch() (due int64) {
	g, s := tx.gather, &tx.sync
	mayBeLate := !s.needed && !g.repliesWait
	independent := !mayBeLate && tx.isIndependent()
	if g.writers == nil {
		g.writers = map[Job]struct{}{}
	}
	jobs, heldBefore := len(tx.joined), len(g.held)
	tx.joined = slices.DeleteFunc(tx.joined, func(job Job) bool {
		known := reflect.TypeOf(job).Comparable()
		if independent && known {
			if _, wrote := g.writers[job]; !wrote {
				return false
			}
		}
		if known && (tx.wrote || !mayBeLate) {
			g.writers[job] = struct{}{}
		}
		if !mayBeLate {
			g.held = append(g.held, job)
		}
		return !mayBeLate
	})
	holds := len(g.held) > heldBefore
	if holds || tx.wrote {
		g.bytes += tx.bytes + gatheredRowBytes*max(tx.rows-jobs, 1) // each job is charged a row for its turn
		g.messages += tx.file.meters.Traffic[Published] - s.publishedBefore
	}
	g.hasLateWrites = g.hasLateWrites || mayBeLate && tx.wrote
	g.repliesWait = g.repliesWait || holds || !mayBeLate && tx.wrote
	large := g.cutShort || g.bytes >= gatheredBytes || g.messages >= gatheredMessages
	g.cutShort = large && tx.BatchFull() && tx.busy.Load()
	switch {
	case large:
		return tx.Now()
	case g.repliesWait:
		return g.nextCommit
	}
	return max(g.nextCommit, tx.Now()+lateSyncDelay)
}

// isIndependent reports whether the batch's output holds nothing of the open transaction, apart from counts.
func (tx *Tx) isIndependent() bool {
	if tx.wrote || tx.sync.dependent || tx.caches.used {
		return false
	}
	for i := range tx.tables {
		if tx.tables[i].uncommitted && !slices.Contains(messageTables, tableNames[i]) {
			return false
		}
	}
	return true
}

// endTransaction returns the held jobs to the batch, ahead of its own, since the batch's outcome is theirs too.
func (tx *Tx) endTransaction() {
	g := tx.gather
	if len(g.held) > 0 {
		tx.joined = append(g.held, tx.joined...)
	}
	*g = gatherer{interval: g.interval, nextCommit: g.nextCommit, cutShort: g.cutShort}
	for i := range tx.tables {
		tx.tables[i].uncommitted = false
	}
}

// startInterval is called after a commit.
func (tx *Tx) startInterval() {
	if g := tx.gather; g.interval > 0 && tx.batch > 1 { // the first batch is the load, which no client should wait for
		g.nextCommit = tx.Now() + time.Since(tx.clock.read).Milliseconds() + g.interval
	}
}
