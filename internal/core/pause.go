package core

import (
	"context"
	"fmt"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/lock"
)

var (
	selectPaused = store.SQL("paused.load", `SELECT time FROM paused`)
	savePaused   = store.SQL("paused.save", `INSERT OR REPLACE INTO paused (id, time) VALUES (1, ?)`)
	deletePaused = store.SQL("paused.delete", `DELETE FROM paused`)
)

// Pause prepares a broker that has no clients to be closed and opened again later. That opening does not count as a
// restart, so it keeps what is transient. If some work cannot wait until then, Pause does nothing and returns a
// description of the work.
func (b *Broker) Pause(ctx context.Context) (work string, err error) {
	var found string
	err = b.Do(ctx, func(tx *store.Tx) error {
		found = b.workAhead(tx)
		if found == "" {
			tx.Exec(savePaused, tx.Wall())
		}
		return nil
	})
	if err != nil {
		return "", err
	}
	return found, nil
}

// workAhead describes work that cannot wait for the next start, or returns "". Work that only deletes, such as
// retention, can wait, since a start catches up with it.
func (b *Broker) workAhead(tx *store.Tx) string {
	if len(b.sessions) > 0 {
		return "a command's connection"
	}
	if b.schedule.HasTimedWork(tx) {
		return "a delayed message"
	}
	for _, f := range b.forwards.rules {
		if !tx.Frozen && f.options.Pull {
			return fmt.Sprintf("the forwarding rule %q, which pulls", f.options.Name)
		} else if !tx.Frozen && f.pushed().ruleLag(tx, f) > 0 {
			return fmt.Sprintf("the backlog of the forwarding rule %q", f.options.Name)
		}
	}
	for _, v := range b.vhosts {
		if len(v.mqtt.wills) > 0 && !tx.Frozen {
			return "the will of an MQTT client"
		}
		for _, c := range v.schedules {
			if c.isActive(tx) {
				return fmt.Sprintf("the schedule %q", c.Name)
			}
		}
	}
	for _, d := range b.destinations {
		if d.Queue != nil && d.Queue.HasTimedWork(tx) {
			return fmt.Sprintf("an expiry in the queue %q", d.name)
		}
	}
	return ""
}

// resume reports whether the last server paused. A server that opens the file clears that note. A coney command leaves
// the note for the next server.
func (b *Broker) resume(tx *store.Tx) (paused bool) {
	var since int64
	paused = tx.Get(selectPaused, []any{&since})
	if paused && b.config.Role != lock.Command {
		tx.Exec(deletePaused)
	}
	return paused
}
