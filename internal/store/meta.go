package store

import (
	"crypto/rand"
	"encoding/hex"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/message"
)

// clockSaveInterval is how stale the saved clock may get while other things are being written.
const clockSaveInterval = 60_000

type meta struct {
	identity string
	nextID   int64
	savedAt  int64
	changed  bool
}

var (
	selectMeta = SQL("meta.load", `SELECT identity, next_id, clock, skew FROM meta`)
	saveMeta   = SQL("meta.save", `INSERT OR REPLACE INTO meta (id, identity, next_id, clock, skew) VALUES (1, ?, ?, ?, ?)`)
)

func (tx *Tx) loadMeta(start bool) {
	var wall, skew int64
	if !tx.Get(selectMeta, []any{&tx.meta.identity, &tx.meta.nextID, &wall, &skew}) {
		tx.meta = meta{identity: NewIdentity(), nextID: 1, changed: true}
	}
	if start {
		tx.clock.resume(wall, skew)
	}
	tx.meta.savedAt = wall + skew
	tx.meta.changed = tx.meta.changed || tx.clock.skew != skew
}

func (tx *Tx) saveMeta() {
	if m := &tx.meta; m.changed || tx.wrote && tx.Now()-m.savedAt > clockSaveInterval {
		tx.Exec(saveMeta, m.identity, m.nextID, tx.Wall(), tx.Skew())
		m.changed, m.savedAt = false, tx.Now()
	}
}

// Identity returns the random name of this file.
func (tx *Tx) Identity() string { return tx.meta.identity }

// NewIdentity returns a random name that nothing else has.
func NewIdentity() string {
	var random [16]byte
	rand.Read(random[:])
	return hex.EncodeToString(random[:])
}

// NextID returns what NewID will give next. Whatever exists now has a lower id.
func (tx *Tx) NextID() int64 { return tx.meta.nextID }

// NewID returns a number that this file has never given out.
func (tx *Tx) NewID() int64 {
	tx.meta.nextID++
	tx.meta.changed = true
	return tx.meta.nextID - 1
}

// A key packs an owner and a position into a rowid.
const (
	positionBits = 45
	maxOwner     = 1<<18 - 1
	// MaxPosition is the highest position or offset that a key can hold.
	MaxPosition = 1<<positionBits - 1
)

// Key returns the rowid of an owner's row.
func Key(owner, position int64) int64 { return owner<<positionBits + position }

// Position is the reverse of Key.
func Position(key int64) int64 { return key & MaxPosition }

// Owner is the reverse of Key.
func Owner(key int64) int64 { return key >> positionBits }

// ErrNoOwner refuses a queue, priority or stream for which no owner id is left.
var ErrNoOwner = fault.New(message.ErrLimit, "a file holds at most %d streams, lists and queue priorities", maxOwner)

// HasOwners reports whether NewOwner can be called n times.
func (tx *Tx) HasOwners(n int) bool { return len(tx.owners)+n <= maxOwner }

// NewOwner returns an owner id that has no rows. Check HasOwners first. Ids rise until they wrap,
// so that the newest queue appends at the end of its table, where pages fill best.
func (tx *Tx) NewOwner() int64 {
	if !tx.HasOwners(1) {
		tx.Fail(ErrNoOwner)
		return 0
	}
	for {
		if tx.lastOwner = tx.lastOwner%maxOwner + 1; tx.owners[tx.lastOwner] == 0 {
			tx.owners[tx.lastOwner] = 1
			return tx.lastOwner
		}
	}
}

// KeepOwner marks an owner id that was read from the file as in use.
func (tx *Tx) KeepOwner(owner int64) {
	tx.owners[owner]++
	tx.lastOwner = max(tx.lastOwner, owner)
}

// FreeOwner undoes NewOwner or KeepOwner. The id is given out again once its garbage is gone.
func (tx *Tx) FreeOwner(owner int64) {
	if tx.owners[owner]--; tx.owners[owner] <= 0 {
		delete(tx.owners, owner)
	}
}
