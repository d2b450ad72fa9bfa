package store

import (
	"crypto/sha256"
	"encoding/hex"

	"github.com/coney/coney/internal/format"
)

// nameEra names the era in which a file is opened. Where the system cannot tell its boots apart,
// each opening is an era: that costs a row, whereas a shared era could cost messages.
func nameEra(path string) string {
	place, known := whereabouts(path)
	if !known {
		place = NewIdentity()
	}
	sum := sha256.Sum256([]byte(place))
	return hex.EncodeToString(sum[:6])
}

// Eras knows in which era each of one owner's rows was added. The zero value is ready.
type Eras struct {
	entered bool

	// The era that was last asked for, and its keys.
	name        string
	first, last int64
}

var (
	selectEra     = SQL("era.find", `SELECT key, name FROM era WHERE key BETWEEN ? AND ? ORDER BY key DESC LIMIT 1`)
	selectEraEnd  = SQL("era.end", `SELECT key - 1 FROM era WHERE key BETWEEN ? AND ? ORDER BY key LIMIT 1`)
	insertEraFrom = SQL("era.add", `INSERT INTO era (key, name) VALUES (?, ?)`)
)

// Enter notes that the owner's next row, which has this key, is added in the present era.
func (e *Eras) Enter(tx *Tx, key int64) {
	if e.entered {
		return
	}
	end := format.Key(format.Owner(key), format.MaxPosition)
	if e.Of(tx, key) != tx.era || e.last != end {
		tx.Delete(eraRows, key, end) // these start beyond the last row that the file still has
		tx.Exec(insertEraFrom, key, tx.era)
	}
	*e = Eras{entered: true}
}

// Of returns the era of a row, or nothing if none was noted.
func (e *Eras) Of(tx *Tx, key int64) string {
	if key < e.first || key > e.last {
		e.name, e.first, e.last = "", format.Key(format.Owner(key), 0), format.Key(format.Owner(key), format.MaxPosition)
		tx.Get(selectEra, []any{&e.first, &e.name}, e.first, key)
		tx.Get(selectEraEnd, []any{&e.last}, key+1, e.last)
	}
	return e.name
}

// DiscardEras forgets the eras of an owner that is being deleted.
func (tx *Tx) DiscardEras(owner int64) { tx.DiscardOwner(eraRows, owner) }
