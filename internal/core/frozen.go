package core

import (
	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/lock"
	"github.com/coney/coney/message"
)

var (
	selectFrozen = store.SQL("frozen.load", `SELECT next_id FROM frozen`)
	deleteFrozen = store.SQL("frozen.delete", `DELETE FROM frozen`)
)

// loadFrozen tells the engines whether the file is a frozen snapshot, in which nothing expires or is trimmed.
func (b *Broker) loadFrozen(tx *store.Tx) {
	var nextID int64
	tx.Frozen = tx.Get(selectFrozen, []any{&nextID})
	if tx.Frozen {
		b.schedule.FreezeBelow(tx, nextID)
	}
	// A coney command does not warn, since it would do so on every run. 'coney status' shows the alarm.
	if b.awaitsThaw(tx) && b.config.Role != lock.Command {
		tx.Log.Warn(frozenWarning, "file", b.config.Path)
	}
}

const frozenWarning = "the file is a frozen snapshot, so nothing in it expires, is trimmed or is forwarded until 'coney thaw'"

// awaitsThaw reports whether a frozen file is being served as an ordinary one, as happens when a backup is restored.
func (b *Broker) awaitsThaw(tx *store.Tx) bool {
	return tx.Frozen && !b.config.Fork && b.config.View == ""
}

// RequireFileAccess refuses everyone except a user with the administrator tag and someone who could open the file
// directly. It also refuses a client that has all rights only because there are no users.
func (s *Session) RequireFileAccess(what string) error {
	if !s.Privileged && !s.hasTag(auth.AdminTag) {
		return fault.New(message.ErrDenied, "only an administrator or the file's owner may %s: log in, or use the coney command with --db", what)
	}
	return nil
}

// Thaw makes a snapshot an ordinary file, and reports whether it was frozen.
func (s *Session) Thaw(tx *store.Tx) (wasFrozen bool, err error) {
	if err := s.RequireFileAccess("thaw it"); err != nil || !tx.Frozen {
		return false, err
	}
	b := s.broker
	tx.Frozen = false
	tx.Exec(deleteFrozen)
	tx.Log.Info("thawed the file")
	b.schedule.FreezeBelow(tx, 0)
	for _, v := range byName(b.vhosts) {
		for _, d := range byName(v.destinations) {
			d.engine.thaw(tx)
		}
		for _, c := range byName(v.schedules) {
			c.start(tx)
		}
	}
	b.resumeMQTT(tx)
	b.retained.expire(tx)
	b.forwards.notifyChanged()
	return true, nil
}
