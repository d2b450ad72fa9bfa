package store

import (
	"math"

	"github.com/coney/coney/internal/format"
)

// A commit rewrites at least one page for each queue that it adds to. So one small message for each of a thousand
// queues would cost a thousand pages. Such messages go to the table unsorted instead, in the order of their arrival,
// where they share pages. They are sorted under their owners in the table message when the table is full, so that one
// write of an owner's pages serves many commits.
//
// An owner's live rows in the table are its newest rows, and are called its suffix. Sorting copies a suffix, and leaves
// the originals, which are then obsolete. The table is emptied once all its rows are obsolete.
const (
	// An owner's new rows stay unsorted if the last batch that added to it added to at least manyOwners, and gave it
	// less than fewBytes. With fewer owners, the table's index would cost as many pages as it saves.
	manyOwners = 128
	fewBytes   = 2 << 10
	// The table is sorted when it reaches one of these sizes.
	mostUnsortedRows  = 32768
	mostUnsortedBytes = 8 << 20
	// With more suffixes than this, each would be too short to save anything.
	mostSuffixes = mostUnsortedRows / 4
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

// batchAppends counts the owners that one batch has added to, and the rows that were not the first for their owner.
type batchAppends struct{ owners, repeats int }

// Suffix is one owner's live rows in the table unsorted.
type Suffix struct {
	// Sort must call [Tx.SortSuffix], and save the owner so that the originals are obsolete.
	Sort func(*Tx)
	// First is the key of the first row.
	First int64

	rows, bytes int
	ended       bool
}

type unsortedTable struct {
	rows, bytes  int       // including the obsolete rows
	suffixes     []*Suffix // oldest first; some may have ended
	liveSuffixes int
	sorting      bool // no suffix may start until the table is empty
	batch        *batchAppends
	more         Task
}

var (
	measureUnsorted = SQL("unsorted.size", `SELECT count(*), coalesce(sum(length(body)), 0) FROM unsorted`)
	emptyUnsorted   = SQL("unsorted.empty", `DELETE FROM unsorted`)
	// This also reads the table unsorted, so SortSuffix flushes both tables.
	sortUnsorted = SQL("message.sort", `INSERT OR FAIL INTO message (`+format.MessageColumns+`, skew, deliveries)
		SELECT `+format.MessageColumns+`, skew, deliveries FROM unsorted WHERE key BETWEEN ? AND ? ORDER BY key`)
)

func (tx *Tx) loadUnsorted() {
	u := &tx.unsorted
	u.more.Do = func(*Tx) {} // this only starts another batch, whose commit calls sortSome
	tx.Get(measureUnsorted, []any{&u.rows, &u.bytes})
}

// NoteBacklogAppend notes that a row is added to an owner that has a backlog.
func (tx *Tx) NoteBacklogAppend(a *Appends, c *format.Columns) {
	u := &tx.unsorted
	if u.batch == nil {
		u.batch = &batchAppends{}
	}
	if a.batch != u.batch {
		*a = Appends{batch: u.batch, thin: a.batch != nil && a.batch.owners >= manyOwners && a.bytes < fewBytes}
		u.batch.owners++
	} else {
		tx.discountRepeat(u.batch)
	}
	a.bytes = int32(min(int(a.bytes)+rowOverhead+c.Size(), 2*fewBytes))
}

// ShouldStayUnsorted reports whether the row that was just noted should go to the table unsorted. suffix is the owner's
// suffix, or nil.
func (tx *Tx) ShouldStayUnsorted(a *Appends, suffix *Suffix) bool {
	u := &tx.unsorted
	if !a.thin || a.bytes == 2*fewBytes || !tx.space.roomy {
		return false
	}
	if suffix != nil { // it may grow while it waits for its turn to be sorted
		return u.rows < 2*mostUnsortedRows && u.bytes < 2*mostUnsortedBytes
	}
	return !u.sorting && u.liveSuffixes < mostSuffixes
}

// StartSuffix begins an owner's suffix. rows and bytes are what the file already has of it.
func (tx *Tx) StartSuffix(suffix *Suffix, rows, bytes int) {
	u := &tx.unsorted
	suffix.rows, suffix.bytes = rows, bytes
	u.suffixes = append(u.suffixes, suffix)
	u.liveSuffixes++
}

// ExtendSuffix notes a row that is inserted into the table unsorted.
func (tx *Tx) ExtendSuffix(suffix *Suffix, c *format.Columns) {
	u := &tx.unsorted
	suffix.rows, suffix.bytes = suffix.rows+1, suffix.bytes+c.Size()
	u.rows, u.bytes = u.rows+1, u.bytes+c.Size()
}

// SortSuffix copies a suffix's rows to the table message, and ends the suffix.
func (tx *Tx) SortSuffix(suffix *Suffix) {
	tx.flush(tx.log(emptyUnsorted.table))
	tx.Exec(sortUnsorted, suffix.First, format.Key(format.Owner(suffix.First), format.MaxPosition))
	tx.flush(tx.log(sortUnsorted.table))
	tx.Charge(suffix.rows, suffix.cost())
	tx.EndSuffix(suffix)
}

// cost returns about how many bytes are written to sort the suffix.
func (s *Suffix) cost() int { return pagesPerSort*format.PageSize + s.rows*rowOverhead + s.bytes }

// EndSuffix says that a suffix's rows are obsolete.
func (tx *Tx) EndSuffix(suffix *Suffix) {
	suffix.Sort, suffix.ended = nil, true // the list of suffixes must not keep a deleted queue in memory
	tx.unsorted.liveSuffixes--
}

// DiscardUnsorted discards the unsorted rows of an owner that is deleted, so that the next owner with its id does not
// get them.
func (tx *Tx) DiscardUnsorted(owner int64) {
	if tx.unsorted.rows > 0 {
		tx.DiscardOwner(unsortedRows, owner)
	}
}

// sortSome ends each batch. If the table is due to be sorted, it sorts as many suffixes as one part of the WAL has room for.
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
	for written := 0; u.sorting && u.liveSuffixes > 0 && written < int(s.walPart) && tx.err == nil; u.suffixes = u.suffixes[1:] {
		if suffix := u.suffixes[0]; !suffix.ended {
			written += suffix.cost()
			s.taken += int64(suffix.cost())
			suffix.Sort(tx)
		}
	}
	if u.liveSuffixes == 0 {
		tx.Exec(emptyUnsorted)
		*u = unsortedTable{more: u.more}
	} else if u.sorting {
		tx.NextBatch(&u.more)
	}
}

// hasRoomToSort reports whether the file can take a second copy of all the unsorted rows.
func (tx *Tx) hasRoomToSort() bool {
	u, s := &tx.unsorted, &tx.space
	return u.liveSuffixes == 0 || s.check(ForMoving, demand{rows: int64(2 * (u.bytes + u.rows*rowOverhead))}) == nil
}

// sortAll empties the table before the file is closed. It gives up if a batch sorts nothing, since the rows are valid
// where they are.
func (s *Store) sortAll() {
	for before := math.MaxInt; s.Err() == nil && s.tx.unsorted.rows > 0 && s.tx.unsorted.liveSuffixes < before; {
		before = s.tx.unsorted.liveSuffixes
		s.runBatch(func(tx *Tx) { tx.unsorted.sorting, tx.sync.forced = true, true })
	}
}
