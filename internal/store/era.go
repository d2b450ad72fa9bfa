package store

import (
	"crypto/sha256"
	"encoding/hex"

	"github.com/coney/coney/internal/format"
)

// nameEra returns the name of the present era: a hash of the boot and the file. If the system cannot tell its boots
// apart, each opening of the file gets a new era. An extra era costs only a row, whereas two copies of a file that
// shared an era could lose messages as duplicates.
func nameEra(path string) string {
	place, known := bootAndFile(path)
	if !known {
		place = NewIdentity()
	}
	sum := sha256.Sum256([]byte(place))
	return hex.EncodeToString(sum[:6])
}

// eraOfLoad returns the era of the rows that are added until the next load. With [Config.SyncInterval], rows are
// forwarded before they are committed. A crash or a dropped batch then gives their positions to other rows. So each load
// has an era that no later load shares, whatever the settings of that load are.
func (s *Store) eraOfLoad() string {
	if s.config.SyncInterval > 0 {
		return NewIdentity()[:len(s.era)]
	}
	return s.era
}

// Eras finds the era in which each row of one owner was added. The zero value is ready.
type Eras struct {
	entered bool

	// The era that was last looked up, and its range of keys.
	name        string
	first, last int64
}

var (
	selectEra     = SQL("era.find", `SELECT key, name FROM era WHERE key BETWEEN ? AND ? ORDER BY key DESC LIMIT 1`)
	selectEraEnd  = SQL("era.end", `SELECT key - 1 FROM era WHERE key BETWEEN ? AND ? ORDER BY key LIMIT 1`)
	findEraByName = SQL("era.named", `SELECT key FROM era WHERE key BETWEEN ? AND ? AND name = ? ORDER BY key DESC LIMIT 1`)
	insertEraFrom = SQL("era.add", `INSERT INTO era (key, name) VALUES (?, ?)`)
)

// Enter notes that the owner's rows from this key on are added in the present era.
func (e *Eras) Enter(tx *Tx, key int64) {
	if e.entered {
		return
	}
	end := format.Key(format.Owner(key), format.MaxPosition)
	if e.Of(tx, key) != tx.era || e.last != end {
		tx.Delete(eraRows, key, end) // these eras start beyond the last row that the file still has
		tx.Exec(insertEraFrom, key, tx.era)
	}
	*e = Eras{entered: true}
}

// Of returns the era of a row, or "" if none was noted.
func (e *Eras) Of(tx *Tx, key int64) string {
	if key < e.first || key > e.last {
		e.name, e.first, e.last = "", format.Key(format.Owner(key), 0), format.Key(format.Owner(key), format.MaxPosition)
		tx.Get(selectEra, []any{&e.first, &e.name}, e.first, key)
		tx.Get(selectEraEnd, []any{&e.last}, key+1, e.last)
	}
	return e.name
}

// HasEra reports whether an owner has had rows in an era.
func (tx *Tx) HasEra(owner int64, name string) bool {
	var key int64
	return tx.Get(findEraByName, []any{&key}, format.Key(owner, 0), format.Key(owner, format.MaxPosition), name)
}

// HasEras reports whether any era has been noted for an owner.
func (tx *Tx) HasEras(owner int64) bool {
	var key int64
	var name string
	return tx.Get(selectEra, []any{&key, &name}, format.Key(owner, 0), format.Key(owner, format.MaxPosition))
}

// DiscardEras forgets the eras of an owner that is being deleted.
func (tx *Tx) DiscardEras(owner int64) { tx.DiscardOwner(eraRows, owner) }
