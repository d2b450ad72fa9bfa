package store

import "time"

// A batch ends once it has batchRows rows, has half of space.walPart in bytes, or has run for batchTime. The time limit
// is for work that reads and writes no row, such as matching bindings. A command that is under way is finished first.
const (
	batchRows = 4096
	batchTime = 40 * time.Millisecond
	// On a disk with little room, a batch has only as many rows as fit in the WAL if each row changes pagesPerRow
	// pages. A batch may always have fewestRows.
	pagesPerRow = 2
	fewestRows  = 16
)

// The jobs that are waiting share a batch evenly. Each of these numbers divides a batch: 4 means a quarter. Timers and
// deferred tasks get upkeepShare while jobs are waiting.
const (
	upkeepShare = 4
	// A job's turn is never shorter than this, since every turn has a cost of its own.
	smallestLightShare = 128
	smallestBulkShare  = 16
)

// work is an amount of the loop's work. A limit is reached when any one of the three parts reaches it.
type work struct {
	rows, bytes int
	time        time.Duration
}

func (w work) plus(other work) work {
	return work{w.rows + other.rows, w.bytes + other.bytes, w.time + other.time}
}

func (w work) atMost(other work) work {
	return work{min(w.rows, other.rows), min(w.bytes, other.bytes), min(w.time, other.time)}
}

func (w work) dividedBy(n int) work {
	return work{max(w.rows/n, 1), max(w.bytes/n, 1), w.time / time.Duration(n)}
}

func (w *work) reaches(bound work) bool {
	return w.rows >= bound.rows || w.bytes >= bound.bytes || w.time >= bound.time
}

// shares holds how much work the batch has done, and the limits of the batch and of the running job's turn.
type shares struct {
	work
	began              time.Time
	batchEnd           work
	turnStart, turnEnd work
}

func (tx *Tx) beginShares() {
	whole := work{min(max(tx.space.rowsThatFit, fewestRows), batchRows), int(tx.space.walPart / 2), batchTime}
	tx.shares = shares{began: time.Now(), batchEnd: whole, turnEnd: whole}
}

// beginTurn divides a batch into equal parts, and gives the next job one part.
func (tx *Tx) beginTurn(parts int) {
	tx.turnStart = tx.work
	tx.turnEnd = tx.plus(tx.batchEnd.dividedBy(parts)).atMost(tx.batchEnd)
}

// BatchRows returns how many rows a whole batch has at present.
func (tx *Tx) BatchRows() int { return tx.batchEnd.rows }

// Charge counts extra work toward the batch's limit. Rows that are read or written are counted automatically.
func (tx *Tx) Charge(rows, bytes int) {
	tx.rows += rows
	tx.bytes += bytes
}

// discountRepeat makes a further row for an owner count as a third of a row, in a batch that adds to several owners. Such
// a batch rewrites the pages around each owner's last row, however few rows it adds there, so it is better off longer.
func (tx *Tx) discountRepeat(batch *batchAppends) {
	const several = 16
	batch.repeats++
	if batch.owners >= several && batch.owners < manyOwners && tx.space.roomy && batch.repeats%3 != 0 {
		tx.rows--
	}
}

// ChargeTime counts the time that has passed toward the batch's limit. Call it between commands, and now and then
// during work that reads and writes no rows.
func (tx *Tx) ChargeTime() { tx.time = time.Since(tx.began) }

// BatchFull reports whether the running job or task has used up its share of the batch. Work that can wait should then
// be left for a later batch.
func (tx *Tx) BatchFull() bool {
	if tx.upkeep && tx.busy.Load() && tx.reaches(tx.batchEnd.dividedBy(upkeepShare)) {
		return true
	}
	return tx.reaches(tx.turnEnd) || tx.err != nil
}

// BatchOverfull reports whether the batch is well past its limit. It is for work that is best done together with the
// command that causes it, but that has no upper bound. Time does not count here, so that a command has the same effect
// on a busy machine.
func (tx *Tx) BatchOverfull() bool {
	return 2*tx.rows >= 3*tx.batchEnd.rows || 2*tx.bytes >= 3*tx.batchEnd.bytes || tx.err != nil
}

// Heavy reports whether the running job has done so much in this turn that it should be submitted with
// [Store.SubmitBulk] next time.
func (tx *Tx) Heavy() bool {
	light := tx.batchEnd.dividedBy(smallestBulkShare)
	light.time = batchTime / 2 // a busy machine can make any job slow
	return tx.reaches(tx.turnStart.plus(light))
}

// jobQueues holds the jobs that wait for the loop. Light jobs go first, so a client that asks for little waits for one
// batch, however many other clients are sending all they can. Each queue is first in, first out.
type jobQueues struct {
	light, bulk []Job
	// bulkPassed counts the batches that have begun since a bulk job last ran. If a batch had no room for any bulk job,
	// the next batch starts with one.
	bulkPassed int
}

func (l *jobQueues) len() int { return len(l.light) + len(l.bulk) }

// next takes the job whose turn it is, and returns into how many parts the batch is divided for that job. The second
// half of a batch goes to bulk jobs, if any are waiting.
func (l *jobQueues) next(halfFull bool) (job Job, parts int) {
	queue, mostParts := &l.light, smallestLightShare
	if len(l.bulk) > 0 && (len(l.light) == 0 || halfFull || l.bulkPassed > 1) {
		queue, mostParts, l.bulkPassed = &l.bulk, smallestBulkShare, 0
	}
	if len(*queue) == 0 {
		return nil, 0
	}
	parts = min(l.len(), mostParts)
	job, (*queue)[0] = (*queue)[0], nil
	*queue = (*queue)[1:]
	return job, parts
}

// runWaiting fills a batch. It first runs due timers and the tasks that earlier batches left, and then jobs until none
// is waiting or the batch is full.
func (s *Store) runWaiting(tx *Tx) {
	tx.upkeep = true
	tx.runDeferred()
	tx.upkeep = false
	s.mu.Lock()
	if len(s.waiting.bulk) > 0 {
		s.waiting.bulkPassed++
	}
	s.mu.Unlock()
	for job := s.nextJob(tx); job != nil; job = s.nextJob(tx) {
		tx.Join(job)
		tx.sync.mayBeLate = false
		job.Run(tx)
		if !tx.sync.mayBeLate {
			tx.NeedSync()
		}
		tx.FinishCommand()
		tx.Charge(1, 0)
		tx.ChargeTime()
		tx.turnEnd = tx.batchEnd
		if tx.BatchFull() {
			return
		}
	}
}

func (s *Store) nextJob(tx *Tx) Job {
	s.mu.Lock()
	defer s.mu.Unlock()
	job, parts := s.waiting.next(tx.reaches(tx.batchEnd.dividedBy(2)))
	if job != nil {
		tx.beginTurn(parts)
	}
	s.busy.Store(s.waiting.len() > 0)
	return job
}
