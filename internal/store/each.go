package store

import "github.com/jmoiron/sqlx"

// Each reads one row after another into dest, for as long as visit returns true. visit must not use tx
// for anything but Charge.
func (tx *Tx) Each(statement *Statement, dest []any, visit func() bool, args ...any) {
	tx.query(statement, args, func(rows *sqlx.Rows) error {
		for more := true; more && rows.Next(); more = visit() {
			if err := rows.Scan(dest...); err != nil {
				return err
			}
			tx.rows++
		}
		return nil
	})
}

// Integer returns n as a destination that is scanned without reflection.
func Integer(n *int64) any { return (*integer)(n) }

// Blob returns b as a destination that is scanned without a second copy.
func Blob(b *[]byte) any { return (*blob)(b) }
