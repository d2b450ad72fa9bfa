package store

import (
	"database/sql"
	"database/sql/driver"
	"fmt"
)

// scan runs a read that sees the batch's writes, and calls visit with each row for as long as that
// returns true. The driver allocates each text and blob afresh, so visit may keep them.
func (tx *Tx) scan(statement *Statement, args []any, row []driver.Value, visit func() bool) {
	if tx.flush(tx.log(statement.table)); tx.err != nil {
		return
	}
	tx.rows++
	if err := tx.file.scan(statement, appendArgs(nil, args), row, visit); err != nil {
		tx.Fail(fmt.Errorf("%s: %w", statement.name, err))
	}
}

// Each reads one row after another into dest, for as long as visit returns true. It is for hot paths:
// dest holds only what Integer and Blob return, pointers to strings, and [sql.Scanner] values. visit
// must not use tx for anything but Charge.
func (tx *Tx) Each(statement *Statement, dest []any, visit func() bool, args ...any) {
	row := make([]driver.Value, len(dest))
	tx.scan(statement, args, row, func() bool {
		for i, value := range row {
			switch d := dest[i].(type) {
			case *int64:
				*d = as[int64](value)
			case *[]byte:
				*d = as[[]byte](value)
			case *string:
				*d = as[string](value)
			case sql.Scanner:
				tx.Fail(d.Scan(value))
			default:
				panic(fmt.Sprintf("%s cannot be read into %T", statement.name, d))
			}
		}
		tx.rows++
		return tx.err == nil && visit()
	})
}

// Integer returns n as a destination for Each.
func Integer(n *int64) any { return n }

// Blob returns b as a destination for Each.
func Blob(b *[]byte) any { return b }
