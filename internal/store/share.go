package store

import "time"

// A batch ends once it has batchRows rows, half a part of the WAL's budget in bytes, or has run for batchTime.
// The time is for work that touches no row, such as matching bindings. A command that is under way is finished first.
const (
	batchRows = 4096
	batchTime = 40 * time.Millisecond
	// On a disk with little room, a batch has no more rows than the WAL has room for, if each of them changes
	// pagesPerRow pages. It always has fewestRows.
	pagesPerRow = 2
	fewestRows  = 16
)

// While jobs wait, they share a batch evenly. These give the fractions of a batch that others get.
const (
	upkeepShare = 4
	// A job's turn is never shorter than this, since every turn has a cost of its own.
	smallestLightShare = 128
	smallestBulkShare  = 16
)

// work is an amount of the loop's work. It is used up when any one of its parts is.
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

// shares knows how much work the batch has done, and how much it and the running job may do.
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

// beginTurn gives the next job one of so many equal parts of a batch.
func (tx *Tx) beginTurn(parts int) {
	tx.turnStart = tx.work
	tx.turnEnd = tx.plus(tx.batchEnd.dividedBy(parts)).atMost(tx.batchEnd)
}

// BatchRows returns how many rows a whole batch has at present.
func (tx *Tx) BatchRows() int { return tx.batchEnd.rows }

// Charge counts work toward the batch's bound. Rows that are read or written count by themselves.
func (tx *Tx) Charge(rows, bytes int) {
	tx.rows += rows
	tx.bytes += bytes
}

// ChargeTime counts the time that has passed toward the batch's bound. Call it between commands, and
// now and then in work that reads and writes no rows.
func (tx *Tx) ChargeTime() { tx.time = time.Since(tx.began) }

// BatchFull reports whether the running job or task has had its share of the batch, so that work which can
// wait is left for later.
func (tx *Tx) BatchFull() bool {
	if tx.upkeep && tx.busy.Load() && tx.reaches(tx.batchEnd.dividedBy(upkeepShare)) {
		return true
	}
	return tx.reaches(tx.turnEnd) || tx.err != nil
}

// BatchOverfull reports whether the batch is well past its bound. It is for work that is best done with the
// command that causes it, but of which one command can cause any amount. Time does not count, so that a busy
// machine changes no command's effect.
func (tx *Tx) BatchOverfull() bool {
	return 2*tx.rows >= 3*tx.batchEnd.rows || 2*tx.bytes >= 3*tx.batchEnd.bytes || tx.err != nil
}

// Heavy reports whether the running job has done so much in this turn that its next should be [Store.SubmitBulk].
func (tx *Tx) Heavy() bool {
	light := tx.batchEnd.dividedBy(smallestBulkShare)
	light.time = batchTime / 2 // a busy machine can make any job slow
	return tx.reaches(tx.turnStart.plus(light))
}

// jobLines holds the jobs that wait for the loop. Light ones go first, so a client that asks for little
// waits for one batch, however many others are sending all they can. Each line is first in, first out.
type jobLines struct {
	light, bulk []Job
	// bulkPassed counts the batches that have begun since a bulk job last ran. If one had no room for any,
	// the next starts with one.
	bulkPassed int
}

func (l *jobLines) len() int { return len(l.light) + len(l.bulk) }

// next takes the job whose turn it is, and says into how many parts the batch is divided for it.
// Light jobs leave the second half of a batch to bulk ones.
func (l *jobLines) next(halfFull bool) (job Job, parts int) {
	line, mostParts := &l.light, smallestLightShare
	if len(l.bulk) > 0 && (len(l.light) == 0 || halfFull || l.bulkPassed > 1) {
		line, mostParts, l.bulkPassed = &l.bulk, smallestBulkShare, 0
	}
	if len(*line) == 0 {
		return nil, 0
	}
	parts = min(l.len(), mostParts)
	job, (*line)[0] = (*line)[0], nil
	*line = (*line)[1:]
	return job, parts
}

// runWaiting fills a batch: first what timers and earlier batches left to do, then jobs until none is
// waiting or the batch is full.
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
		tx.sync.quiet = false
		job.Run(tx)
		if !tx.sync.quiet {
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
