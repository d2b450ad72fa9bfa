package queue

import (
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
)

// A lane's newest messages may be in the table unsorted, and not in the table message; internal/store/unsorted.go says
// why. Such a row is live only at or above the lane's saved tail. So:
//
//   - The lane is saved with its tail at the first unsorted message, and with counters that leave those messages out.
//   - Sorting saves the lane in the same transaction, so that no message is live in both tables.
//   - An unsorted message is only ever read. The lane sorts its messages before one of them is delivered or removed.

// smallestBacklog is the fewest waiting messages with which a lane leaves new ones unsorted. A shorter lane shares its
// page with its neighbours, and its head would soon reach the new messages.
const smallestBacklog = 8

// unsortedMessages are a lane's messages from a position up to its tail.
type unsortedMessages struct {
	store.Suffix
	counters counters // their part of the lane's waiting counters
}

var (
	intoUnsorted = messageInserts{
		bare: store.NewInsert("unsorted.add-bare", `INSERT INTO unsorted (key, time, checksum, flags, body)`),
		full: store.NewInsert("unsorted.add",
			`INSERT INTO unsorted (key, time, checksum, skew, deliveries, flags, exchange, routing_key, properties, headers, body)`),
	}
	readUnsorted = store.MessageQuery{
		Statement: store.SQL("unsorted.read",
			`SELECT `+format.MessageColumns+`, skew, deliveries FROM unsorted WHERE key BETWEEN ? AND ? ORDER BY key LIMIT ?+0`),
		Finish: readMessages.Finish,
	}
	// This also reads the table lane. That is safe at load, when no writes to it are buffered.
	countUnsorted = store.SQL("unsorted.count", format.Expand(`SELECT l.owner, min(m.key) AS first, max(m.key) AS last,
		count(*) AS rows, sum(length(body)) AS size, $COUNTERS_WITHOUT_STALE
		FROM unsorted m CROSS JOIN lane l ON l.owner = $OWNER(m.key) WHERE m.key >= $KEY(l.owner, l.tail) GROUP BY l.owner`))
)

// sortedTail returns the position after the lane's last message in the table message.
func (l *lane) sortedTail() int64 {
	if l.unsorted == nil {
		return l.tail
	}
	return format.Position(l.unsorted.First)
}

// chooseTable returns where the lane's next row must be inserted, and adds the row to the suffix if it stays unsorted.
func (l *lane) chooseTable(tx *store.Tx, r *store.MessageRow, c *format.Columns) *messageInserts {
	var suffix *store.Suffix
	if l.unsorted != nil {
		suffix = &l.unsorted.Suffix
	}
	hasBacklog := l.waiting.Count >= smallestBacklog
	if hasBacklog {
		tx.NoteBacklogAppend(&l.appends, c)
	}
	if !hasBacklog || !tx.ShouldStayUnsorted(&l.appends, suffix) {
		l.sort(tx)
		tx.AtCounterSave(&l.saveCounters, r.Size)
		return &intoMessage
	}
	if l.unsorted == nil {
		l.startUnsorted(tx, r.RowID, 0, 0)
	}
	l.unsorted.counters.add(r, 1)
	tx.ExtendSuffix(&l.unsorted.Suffix, c)
	return &intoUnsorted
}

func (l *lane) startUnsorted(tx *store.Tx, firstKey int64, rows, bytes int) {
	l.unsorted = &unsortedMessages{Suffix: store.Suffix{Sort: l.sort, First: firstKey}}
	tx.StartSuffix(&l.unsorted.Suffix, rows, bytes)
}

// sort moves the lane's unsorted messages, if it has any, to the table message.
func (l *lane) sort(tx *store.Tx) {
	if l.unsorted != nil {
		tx.SortSuffix(&l.unsorted.Suffix)
		l.unsorted = nil
		l.saveAtCommit(tx)
	}
}

// sortUpTo makes sure that the message at a position is in the table message.
func (l *lane) sortUpTo(tx *store.Tx, position int64) {
	if position >= l.sortedTail() {
		l.sort(tx)
	}
}

// dropUnsorted gives up the lane's unsorted messages. The caller saves or deletes the lane.
func (l *lane) dropUnsorted(tx *store.Tx) {
	if l.unsorted != nil {
		tx.EndSuffix(&l.unsorted.Suffix)
		l.unsorted = nil
	}
}

// unsortedRow describes the unsorted messages of one lane in the file. The counters leave out the stale ones.
type unsortedRow struct {
	Owner, First, Last int64
	Rows, Size         int
	counters
}

// loadUnsorted adds the unsorted messages to a lane that has loaded all its others.
func (l *lane) loadUnsorted(tx *store.Tx, row *unsortedRow) {
	if row.First < l.key(l.tail) {
		tx.Fail(store.Damaged("the unsorted messages of lane %d are not its newest", l.owner))
		return
	}
	l.startUnsorted(tx, row.First, row.Rows, row.Size)
	l.unsorted.counters, l.waiting = row.counters, l.waiting.plus(row.counters)
	l.tail = format.Position(row.Last) + 1
}
