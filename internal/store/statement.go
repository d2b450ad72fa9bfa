package store

import (
	"context"
	"database/sql/driver"
	"fmt"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"
)

// Statement is a named piece of SQL about one table. Declare it in a package variable, beside the code that runs it.
type Statement struct {
	name, sql string
	// key identifies the statement in a cluster's log. It has a checksum of the SQL, so that a later release cannot run
	// different SQL under the same name.
	key     string
	table   int
	deletes bool
}

// tableNames gives each table a number. Only package initialisation writes it.
var tableNames []string

// SQL declares a statement. Its name is "table.verb", and it uses no other table, so that a read knows which buffered
// writes it must see.
//
// A write must give the same rows on any machine. So it must not use SQLite's clock, SQLite's random numbers, or a
// LIMIT without an ORDER BY.
//
// Use plain ? parameters. In a LIMIT, or in a comparison under ORDER BY, write ?+0, or SQLite will plan the statement
// again for each value.
func SQL(name, sql string) *Statement {
	table, _, _ := strings.Cut(name, ".")
	if !slices.Contains(tableNames, table) {
		tableNames = append(tableNames, table)
	}
	return register(&Statement{name: name, sql: sql, table: slices.Index(tableNames, table), deletes: strings.HasPrefix(sql, "DELETE")})
}

// Insert adds rows to one table, many to a statement.
type Insert struct {
	width int
	sizes [len(insertSizes)]*Statement
}

var insertSizes = [...]int{64, 16, 4, 1}

// NewInsert declares an Insert. head is the SQL up to VALUES, with its list of columns.
func NewInsert(name, head string) *Insert {
	insert := &Insert{width: strings.Count(head, ",") + 1}
	// A failure drops the whole batch, so SQLite need not keep a journal to undo the one statement.
	head = strings.Replace(head, "INSERT INTO", "INSERT OR FAIL INTO", 1)
	row := ",(?" + strings.Repeat(",?", insert.width-1) + ")"
	for i, rows := range insertSizes {
		insert.sizes[i] = SQL(fmt.Sprintf("%s*%d", name, rows), head+" VALUES "+strings.Repeat(row, rows)[1:])
	}
	return insert
}

// tableLog holds the writes to one table that SQLite has not seen yet, in order.
type tableLog struct {
	writes  []write
	args    []driver.NamedValue
	changed bool // it is in Tx.changedTables
	// uncommitted says that the open transaction has written to the table.
	uncommitted bool
}

// write is one statement, or some rows of an Insert. Its arguments end at the index end in the tableLog's args.
type write struct {
	statement *Statement
	insert    *Insert
	end       int
	bytes     int // of the rows' texts and blobs
}

// mergedBytes bounds the size of the rows in one INSERT, since SQLite copies all their values before it runs.
const mergedBytes = 512 << 10

// bufferedValues bounds the memory of one table's buffered writes, in a transaction of any size.
const bufferedValues = 1 << 16

func sizeOfValues(args []driver.NamedValue) (bytes int) {
	for i := range args {
		switch value := args[i].Value.(type) {
		case []byte:
			bytes += len(value)
		case string:
			bytes += len(value)
		}
	}
	return bytes
}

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
	log.args = appendArgs(log.args, args)
	w.end = len(log.args)
	w.bytes = sizeOfValues(log.args[w.end-len(args):])
	last := len(log.writes) - 1
	joinsLast := last >= 0 && w.insert != nil && log.writes[last].insert == w.insert && log.writes[last].bytes+w.bytes <= mergedBytes
	if joinsLast {
		w.bytes += log.writes[last].bytes
		log.writes[last] = w
	} else {
		log.writes = append(log.writes, w)
	}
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
	start := 0
	for _, w := range log.writes {
		args := log.args[start:w.end]
		start = w.end
		if w.insert == nil {
			tx.execute(w.statement, args)
			continue
		}
		for i, rows := range insertSizes {
			for n := rows * w.insert.width; len(args) >= n; args = args[n:] {
				tx.execute(w.insert.sizes[i], args[:n])
			}
		}
	}
	clear(log.args)
	log.writes, log.args = log.writes[:0], log.args[:0]
}

func (tx *Tx) execute(statement *Statement, args []driver.NamedValue) {
	if tx.err != nil {
		return
	}
	if err := tx.file.write(statement, args); err != nil {
		tx.Fail(fmt.Errorf("%s: %w", statement.name, err))
	} else if tx.replicator != nil {
		tx.encoder.add(statement, args)
	}
}

// beforeRead lets a statement see the batch's writes, and notes whether it may see any that are not committed.
func (tx *Tx) beforeRead(statement *Statement) {
	log := tx.log(statement.table)
	tx.flush(log)
	tx.sync.dependent = tx.sync.dependent || log.uncommitted
}

// query runs a read that sees the batch's writes, and passes the open rows to read.
func (tx *Tx) query(statement *Statement, args []any, read func(*sqlx.Rows) error) {
	tx.beforeRead(statement)
	if tx.err != nil {
		return
	}
	tx.rows++
	if err := tx.file.query(statement, args, read); err != nil {
		tx.Fail(fmt.Errorf("%s: %w", statement.name, err))
	}
}

func (f *file) query(statement *Statement, args []any, read func(*sqlx.Rows) error) error {
	prepared, err := f.prepare(statement)
	if err != nil {
		return err
	}
	rows, err := prepared.QueryxContext(context.Background(), args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	if err := read(rows); err != nil {
		return err
	}
	return rows.Err()
}

// Get reads the first row's columns into dest, and reports whether there was one.
func (tx *Tx) Get(statement *Statement, dest []any, args ...any) (found bool) {
	tx.query(statement, args, func(rows *sqlx.Rows) error {
		found = rows.Next()
		if !found {
			return nil
		}
		return rows.Scan(dest...)
	})
	return found && tx.err == nil
}

// Select reads every row into a struct whose fields are named as the columns are, in any case or
// by a db tag.
func Select[T any](tx *Tx, statement *Statement, args ...any) (all []T) {
	tx.query(statement, args, func(rows *sqlx.Rows) error {
		for rows.Next() {
			var row T
			if err := rows.StructScan(&row); err != nil {
				return err
			}
			all = append(all, row)
		}
		return nil
	})
	tx.rows += len(all)
	return all
}
