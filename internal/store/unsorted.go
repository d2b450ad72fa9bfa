package store

import (
	"github.com/coney/coney/internal/format"
)

// A commit rewrites at least one page for each queue that it adds to. So one small message for each of a thousand
// queues would cost a thousand pages. Such messages go to the table unsorted instead, in the order of their arrival,
// where they share pages. They are sorted under their owners in the table message when the table is full, so that one
// write of an owner's pages serves many commits.
//
// Sorting copies a row and leaves the original, which no longer counts. The table is emptied once no row counts.
const (
	// An owner's new rows stay unsorted if the last batch that added to it added to at least manyOwners, and gave it
	// less than fewBytes. With fewer owners, the table's index would cost as many pages as it saves.
	manyOwners = 128
	fewBytes   = 2 << 10
	// The table is sorted when it reaches one of these sizes.
	mostUnsortedRows  = 32768
	mostUnsortedBytes = 8 << 20
	// With more runs than this, each would be too short to save anything.
	mostRuns = mostUnsortedRows / 4
	// Sorting an owner's rows rewrites about pagesPerSort pages, besides those that the rows fill.
	pagesPerSort = 2
	// rowOverhead is about what a message's row takes besides its content.
	rowOverhead = 32
)

// Appends is what the store remembers of the rows that were last added to one owner. The zero value is ready.
type Appends struct {
	batch *batchAppends
	bytes int32 // in that batch
	thin  bool  // the batch before that one spread few bytes over many owners
}

// batchAppends counts the owners that one batch has added to.
type batchAppends struct{ owners int }

// UnsortedRun is one owner's rows that count in the table unsorted. They are the newest rows of that owner.
type UnsortedRun struct {
	// Sort must call [Tx.SortRun], and save the owner so that the rows in the table unsorted no longer count.
	Sort func(*Tx)
	// First is the key of the first row.
	First int64

	rows, bytes int
	ended       bool
}

type unsortedTable struct {
	rows, bytes int            // including the rows that no longer count
	runs        []*UnsortedRun // oldest first; some may have ended
	liveRuns    int
	sorting     bool // no run may start until the table is empty
	batch       *batchAppends
	more        Task
}

var (
	measureUnsorted = SQL("unsorted.size", `SELECT count(*), coalesce(sum(length(body)), 0) FROM unsorted`)
	emptyUnsorted   = SQL("unsorted.empty", `DELETE FROM unsorted`)
	// This also reads the table unsorted, so SortRun flushes both tables.
	sortUnsorted = SQL("message.sort", `INSERT OR FAIL INTO message (`+format.MessageColumns+`, skew, deliveries)
		SELECT `+format.MessageColumns+`, skew, deliveries FROM unsorted WHERE key BETWEEN ? AND ? ORDER BY key`)
)

func (tx *Tx) loadUnsorted() {
	u := &tx.unsorted
	u.more.Do = func(*Tx) {} // this only starts another batch, whose commit calls sortSome
	tx.Get(measureUnsorted, []any{&u.rows, &u.bytes})
}

// LeavesUnsorted notes that a row is added to an owner that has a backlog, and reports whether the row should go to the
// table unsorted. run is the owner's run, or nil.
func (tx *Tx) LeavesUnsorted(a *Appends, run *UnsortedRun, c *format.Columns) bool {
	u := &tx.unsorted
	if u.batch == nil {
		u.batch = &batchAppends{}
	}
	if a.batch != u.batch {
		*a = Appends{batch: u.batch, thin: a.batch != nil && a.batch.owners >= manyOwners && a.bytes < fewBytes}
		u.batch.owners++
	}
	a.bytes = int32(min(int(a.bytes)+rowOverhead+c.Size(), 2*fewBytes))
	if !a.thin || a.bytes == 2*fewBytes || !tx.space.roomy {
		return false
	}
	if run != nil { // it may grow while it waits for its turn to be sorted
		return u.rows < 2*mostUnsortedRows && u.bytes < 2*mostUnsortedBytes
	}
	return !u.sorting && u.liveRuns < mostRuns
}

// StartRun begins an owner's run. rows and bytes are what the file already has of it.
func (tx *Tx) StartRun(run *UnsortedRun, rows, bytes int) {
	u := &tx.unsorted
	run.rows, run.bytes = rows, bytes
	u.runs = append(u.runs, run)
	u.liveRuns++
}

// ExtendRun counts a row that is inserted into the table unsorted.
func (tx *Tx) ExtendRun(run *UnsortedRun, c *format.Columns) {
	u := &tx.unsorted
	run.rows, run.bytes = run.rows+1, run.bytes+c.Size()
	u.rows, u.bytes = u.rows+1, u.bytes+c.Size()
}

// SortRun copies a run's rows to the table message, and ends the run.
func (tx *Tx) SortRun(run *UnsortedRun) {
	tx.flush(tx.log(emptyUnsorted.table))
	tx.Exec(sortUnsorted, run.First, format.Key(format.Owner(run.First), format.MaxPosition))
	tx.flush(tx.log(sortUnsorted.table))
	tx.Charge(run.rows, run.cost())
	tx.EndRun(run)
}

// cost returns about how many bytes are written to sort the run.
func (r *UnsortedRun) cost() int { return pagesPerSort*format.PageSize + r.rows*rowOverhead + r.bytes }

// EndRun says that a run's rows no longer count.
func (tx *Tx) EndRun(run *UnsortedRun) {
	run.Sort, run.ended = nil, true // the list of runs must not keep a deleted queue in memory
	tx.unsorted.liveRuns--
}

// DiscardUnsorted discards the unsorted rows of an owner that is deleted, so that the next owner with its id does not
// get them.
func (tx *Tx) DiscardUnsorted(owner int64) {
	if tx.unsorted.rows > 0 {
		tx.DiscardOwner(unsortedRows, owner)
	}
}

// sortSome ends each batch. If the table is due to be sorted, it sorts as many runs as one part of the WAL has room for.
func (tx *Tx) sortSome() {
	u, s := &tx.unsorted, &tx.space
	u.batch = nil
	if u.rows == 0 {
		return
	}
	u.sorting = u.sorting || u.rows >= mostUnsortedRows || u.bytes >= mostUnsortedBytes || !s.roomy
	if !tx.hasRoomToSort() {
		return // the rows can be read where they are
	}
	for written := 0; u.sorting && u.liveRuns > 0 && written < int(s.walPart) && tx.err == nil; u.runs = u.runs[1:] {
		if run := u.runs[0]; !run.ended {
			written += run.cost()
			s.taken += int64(run.cost())
			run.Sort(tx)
		}
	}
	if u.liveRuns == 0 {
		tx.Exec(emptyUnsorted)
		*u = unsortedTable{more: u.more}
	} else if u.sorting {
		tx.NextBatch(&u.more)
	}
}

// hasRoomToSort reports whether the file can take a second copy of all the unsorted rows.
func (tx *Tx) hasRoomToSort() bool {
	u, s := &tx.unsorted, &tx.space
	return u.liveRuns == 0 || s.check(ForMoving, demand{rows: int64(2 * (u.bytes + u.rows*rowOverhead))}) == nil
}

// sortAll empties the table before the file is closed, if there is room to.
func (s *Store) sortAll() {
	for tx := &s.tx; s.Err() == nil && tx.unsorted.rows > 0 && tx.hasRoomToSort(); {
		s.runBatch(func(tx *Tx) { tx.unsorted.sorting, tx.sync.forced = true, true })
	}
}
