package store

import (
	"crypto/rand"
	"encoding/hex"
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
