package store

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store/direct"
)

// Insert adds rows to one table, many to a statement.
type Insert struct {
	// keyed says that the first column is a [format.Key].
	keyed bool
	sizes [len(insertSizes)]*Statement
	// atEnd is sizes[0] without the key, for which SQLite takes one more than lastKey. Both are nil unless the key is the
	// table's rowid.
	atEnd, lastKey *Statement
}

var insertSizes = [...]int{64, 16, 4, 1}

// NewInsert declares an Insert. head is the SQL up to VALUES, with its list of columns.
func NewInsert(name, head string) *Insert {
	tableName, _, _ := strings.Cut(name, ".")
	table := format.TableNamed(tableName)
	insert := &Insert{keyed: table != nil && table.IsKeyed() && strings.Contains(head, "(key,")}
	row := ",(?" + strings.Repeat(",?", strings.Count(head, ",")) + ")"
	// A failure drops the whole batch, so SQLite need not undo the one statement.
	head = strings.Replace(head, "INSERT INTO", "INSERT OR FAIL INTO", 1)
	for i, rows := range insertSizes {
		insert.sizes[i] = SQL(fmt.Sprintf("%s*%d", name, rows), head+" VALUES "+strings.Repeat(row, rows)[1:])
	}
	if insert.keyed && table.Name != "unsorted" {
		rows := strings.Repeat(strings.Replace(row, "?,", "", 1), insertSizes[0])[1:]
		insert.atEnd = &Statement{name: name + "-at-end", sql: strings.Replace(head, "(key,", "(", 1) + " VALUES " + rows}
		insert.lastKey = &Statement{name: tableName + ".last-key", sql: `SELECT max(key) FROM ` + tableName}
	}
	return insert
}

// tableLog holds the writes to one table that SQLite has not seen yet, in order.
type tableLog struct {
	writes  []write
	args    []direct.Value
	changed bool // it is in Tx.changedTables
	// uncommitted says that the open transaction has written to the table.
	uncommitted bool
}

// write is one statement, or one row of an Insert.
type write struct {
	statement *Statement
	insert    *Insert
	key       int64 // of a row in a keyed table
	// start and end are where its arguments stand in the tableLog's args.
	start, end int32
}

// mergedBytes bounds the size of the rows in one INSERT, since all their values are copied before it runs.
const mergedBytes = 512 << 10

// bufferedValues bounds the memory of one table's buffered writes, in a transaction of any size.
const bufferedValues = 1 << 17

// keptValues is the size of a buffer that is always kept for the next batch.
const keptValues = bufferedValues / 4

func (tx *Tx) log(table int) *tableLog {
	if tx.tables == nil {
		tx.tables = make([]tableLog, len(tableNames))
	}
	return &tx.tables[table]
}

func (tx *Tx) buffer(table int, w write, args []any) {
	log := tx.log(table)
	if !log.changed {
		log.changed, log.uncommitted = true, true
		tx.changedTables = append(tx.changedTables, log)
	}
	w.start = int32(len(log.args))
	log.args = appendArgs(log.args, args)
	w.end = int32(len(log.args))
	if w.insert != nil && w.insert.keyed {
		w.key = log.args[w.start].Number
	}
	log.writes = append(log.writes, w)
	tx.wrote = true
	tx.rows++
	if len(log.args) >= bufferedValues {
		tx.flush(log)
	}
}

// Exec adds a write to the batch. Byte slices among args must not change afterwards.
func (tx *Tx) Exec(statement *Statement, args ...any) {
	tx.buffer(statement.table, write{statement: statement}, args)
	tx.sync.scattered++
	if statement.deletes {
		tx.reclaimLater()
	}
}

// Insert adds one row to the batch.
func (tx *Tx) Insert(insert *Insert, row ...any) {
	tx.buffer(insert.sizes[0].table, write{insert: insert}, row)
}

// flush runs a table's buffered writes. Every write of a batch reaches SQLite, and the cluster's log, through here.
func (tx *Tx) flush(log *tableLog) {
	for rest := log.writes; len(rest) > 0; {
		if w := &rest[0]; w.statement != nil {
			tx.execute(w.statement, log.args[w.start:w.end])
			rest = rest[1:]
			continue
		}
		n := 1
		for n < len(rest) && rest[n].insert != nil {
			n++
		}
		tx.insertRows(log, rest[:n])
		rest = rest[n:]
	}
	if cap(log.args) > keptValues && len(log.args) > 0 && len(log.args) < cap(log.args)/64 {
		log.writes, log.args = nil, nil // the large batches seem to be over
	}
	clear(log.args)
	log.writes, log.args = log.writes[:0], log.args[:0]
}

// insertRows inserts rows that have no other write between them. The rows of a keyed table go in the order of their
// keys, so that SQLite finishes with each queue's pages before it turns to the next queue's.
func (tx *Tx) insertRows(log *tableLog, rows []write) {
	if rows[0].insert.keyed {
		slices.SortFunc(rows, func(a, b write) int { return cmp.Compare(a.key, b.key) })
	}
	for len(rows) > 0 {
		insert, mergeable := rows[0].insert, log.countMergeable(rows)
		size := slices.IndexFunc(insertSizes[:], func(n int) bool { return n <= mergeable })
		merged, statement, skipped := rows[:insertSizes[size]], insert.sizes[size], int32(0)
		rows = rows[len(merged):]
		if size == 0 && tx.extendsTable(merged) {
			statement, skipped = insert.atEnd, 1
		}
		args := tx.mergedArgs[:0]
		for _, row := range merged {
			args = append(args, log.args[row.start+skipped:row.end]...)
		}
		tx.execute(statement, args)
		clear(args)
		tx.mergedArgs = args
	}
}

// extendsTable reports whether SQLite would give these sorted rows the keys that they have. It then need not search for
// each row's place. A cluster's log always has the keys.
func (tx *Tx) extendsTable(rows []write) (extends bool) {
	first := &rows[0]
	if first.insert.atEnd == nil || tx.replicator != nil || !tx.file.open || tx.err != nil {
		return false
	}
	for i := range rows {
		if rows[i].key != first.key+int64(i) {
			return false
		}
	}
	prepared, err := tx.file.prepareDirect(first.insert.lastKey)
	if err == nil {
		err = prepared.Query(nil, func(row direct.Row) bool {
			extends = row.Integer(0) == first.key-1
			return false
		})
	}
	tx.Fail(err)
	return extends
}

// countMergeable returns how many of the first rows one INSERT can take, which is at least one.
func (log *tableLog) countMergeable(rows []write) int {
	rows = rows[:min(len(rows), insertSizes[0])]
	bytes := 0
	for i, row := range rows {
		bytes += direct.Size(log.args[row.start:row.end])
		if i > 0 && (row.insert != rows[0].insert || bytes > mergedBytes) {
			return i
		}
	}
	return len(rows)
}

func (tx *Tx) execute(statement *Statement, args []direct.Value) {
	if tx.err != nil {
		return
	}
	if err := tx.file.write(statement, args); err != nil {
		tx.Fail(fmt.Errorf("%s: %w", statement.name, err))
	} else if tx.replicator != nil {
		tx.encoder.add(statement, args)
	}
}
