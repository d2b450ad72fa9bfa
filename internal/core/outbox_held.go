package core

import (
	"errors"
	"fmt"
	"slices"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// A row of an outbox that is refused is held: it stays in the app's table, and the broker notes the reason. If the
// reason can pass, as when a queue is full or missing, the row waits for that queue. Later rows for the same queue wait
// behind it, so that they keep their order. No other row waits.

// heldRowBytes is about how much room the note of one held row takes.
const heldRowBytes = 256

var outboxPeer = Peer{Protocol: "outbox", Address: "local", Local: true, Privileged: true}

// HeldRow is a row that is held. WaitsFor is empty if the row cannot be published until it is corrected.
type HeldRow struct {
	WaitsFor  string `db:"waits_for"`
	ID, Token int64
}

// outboxHold is why a row is held.
type outboxHold struct{ waitsFor, reason string }

var (
	findHeld   = store.SQL("outbox_held.find", `SELECT waits_for, reason FROM outbox_held WHERE outbox_id = ? AND app_row = ? AND token = ?`)
	findAhead  = store.SQL("outbox_held.ahead", `SELECT 1 FROM outbox_held INDEXED BY outbox_held_in_line WHERE outbox_id = ? AND waits_for = ? AND app_row < ?`)
	saveHeld   = store.SQL("outbox_held.save", `INSERT OR REPLACE INTO outbox_held (outbox_id, app_row, token, waits_for, reason, time) VALUES (?, ?, ?, ?, ?, ?)`)
	deleteHeld = store.SQL("outbox_held.delete", `DELETE FROM outbox_held WHERE outbox_id = ? AND app_row = ? AND token = ?`)
	selectHeld = store.SQL("outbox_held.page", `SELECT waits_for, app_row AS id, token FROM outbox_held
		WHERE outbox_id = ?+0 AND (waits_for, app_row, token) > (?, ?, ?) ORDER BY waits_for, app_row, token LIMIT ?+0`)
)

// Held returns the next held rows after this one. The rows that wait for the same thing come together, oldest first.
func (o *Outbox) Held(after HeldRow, limit int) (rows []HeldRow, err error) {
	err = o.broker.onLoop(func(tx *store.Tx) {
		rows = store.Select[HeldRow](tx, selectHeld, o.id, after.WaitsFor, after.ID, after.Token, limit)
	})
	return rows, err
}

// Retry tries again to publish held rows, as many as fit in a batch, and says of each whether it is now published. It
// first forgets the held rows that are gone from the app's table.
func (o *Outbox) Retry(rows []OutboxRow, gone []HeldRow) (published []bool, err error) {
	err = o.update(func(tx *store.Tx, x *outboxBatch) {
		for _, row := range gone {
			x.release(tx, OutboxMark{ID: row.ID, Token: row.Token})
		}
		for i := 0; i < len(rows) && (i == 0 || !tx.BatchFull()); i++ {
			isPublished := false
			if hold := x.findHold(tx, rows[i].OutboxMark); hold != nil {
				isPublished, _ = x.publishOrHold(tx, o.broker, &rows[i], hold) // a row that is held needs no more room
			}
			published = append(published, isPublished)
		}
	})
	return published, err
}

// findHold returns nil for a row that is not held.
func (x *outboxBatch) findHold(tx *store.Tx, row OutboxMark) *outboxHold {
	var hold outboxHold
	if x.held == 0 || !tx.Get(findHeld, []any{&hold.waitsFor, &hold.reason}, x.id, row.ID, row.Token) {
		return nil
	}
	return &hold
}

func (x *outboxBatch) release(tx *store.Tx, row OutboxMark) {
	if x.findHold(tx, row) != nil {
		tx.Exec(deleteHeld, x.id, row.ID, row.Token)
		x.held--
	}
}

// publishOrHold deals with a row that has not been published. earlier is nil unless the row is held already. An error
// means that there is no room to hold the row.
func (x *outboxBatch) publishOrHold(tx *store.Tx, b *Broker, row *OutboxRow, earlier *outboxHold) (published bool, err error) {
	hold := x.publish(tx, b, row)
	if hold == nil {
		if earlier != nil {
			x.release(tx, row.OutboxMark)
		}
		x.remember(tx, row.OutboxMark)
		tx.FinishCommand()
		return true, nil
	}
	if earlier == nil {
		if err := x.roomToHold(tx); err != nil {
			return false, err
		}
		x.held++
		if hold.waitsFor == "" || !x.hasRowAhead(tx, hold.waitsFor, row.ID) {
			tx.Log.Warn("holding a row of the outbox; the view outbox_failures lists such rows", "id", row.ID, "cause", hold.reason)
		}
	}
	if earlier == nil || *earlier != *hold {
		tx.Exec(saveHeld, x.id, row.ID, row.Token, hold.waitsFor, hold.reason, tx.Wall())
	}
	return false, nil
}

// roomToHold keeps the notes of held rows to an eighth of the file's room. If they could fill the file, no held row
// could ever be published.
func (x *outboxBatch) roomToHold(tx *store.Tx) error {
	space := tx.Space()
	room := space.DiskFree
	if space.MaxBytes > 0 {
		room = min(room, space.MaxBytes)
	}
	if x.held*heldRowBytes > room/8 {
		return fault.New(message.ErrNoSpace, "there is no room to hold more rows; the view outbox_failures lists those that are held")
	}
	return tx.Room(1, heldRowBytes)
}

// publish publishes a row, or returns why it must be held. Unlike [Session.Publish], it makes no dead letter of a
// message that a full queue refuses, since the row will be tried again.
func (x *outboxBatch) publish(tx *store.Tx, b *Broker, row *OutboxRow) *outboxHold {
	if row.Invalid != nil {
		return &outboxHold{reason: row.Invalid.Error()}
	}
	s := &Session{broker: b, Peer: outboxPeer, vhostName: row.Vhost}
	planned := plan{routes: &b.routing.scratch}
	defer planned.reset()
	err := s.plan(tx, &planned, row.Publication, nil)
	if err != nil && !canPass(err) {
		return &outboxHold{reason: err.Error()}
	}
	if x.held > 0 {
		for _, line := range row.lines(planned.destinations) {
			if x.hasRowAhead(tx, line, row.ID) {
				return &outboxHold{line, "an earlier row is held"}
			}
		}
	}
	if err != nil {
		return &outboxHold{row.waitsFor(s, &planned), err.Error()}
	}
	s.countPublished(tx, planned.receipt.Routed)
	planned.carryOut(tx, b)
	return nil
}

// canPass reports whether a refused message could be accepted later, unchanged.
func canPass(err error) bool {
	passing := []error{message.ErrQueueFull, message.ErrNoSpace, message.ErrNotFound, message.ErrLimit}
	return slices.ContainsFunc(passing, func(kind error) bool { return errors.Is(err, kind) })
}

func (x *outboxBatch) hasRowAhead(tx *store.Tx, line string, id int64) bool {
	var found int
	return tx.Get(findAhead, []any{&found}, x.id, line, id)
}

// lines returns everything that the row would wait for if it were refused.
func (r *OutboxRow) lines(destinations []*Destination) []string {
	m := r.Publication.Message
	lines := []string{r.line(m.Exchange, m.Key)}
	if m.Exchange != "" {
		lines = append(lines, r.exchangeLine())
	}
	for _, d := range destinations {
		if line := r.line("", d.name); line != lines[0] {
			lines = append(lines, line)
		}
	}
	return lines
}

// waitsFor chooses the line of a row that has been refused.
func (r *OutboxRow) waitsFor(s *Session, refused *plan) string {
	m := r.Publication.Message
	if len(refused.refused) > 0 {
		return r.line("", refused.refused[0].name)
	}
	if len(refused.destinations) > 0 {
		return r.line("", refused.destinations[0].name)
	}
	if _, _, err := s.publishExchange(m.Exchange); err != nil && m.Exchange != "" {
		return r.exchangeLine()
	}
	return r.line(m.Exchange, m.Key)
}

// line names a queue or a stream, or one key of an exchange.
func (r *OutboxRow) line(exchange, key string) string {
	if exchange == "" {
		return fmt.Sprintf("%.255q in vhost %.255q", key, r.Vhost)
	}
	return fmt.Sprintf("key %.255q of %s", key, r.exchangeLine())
}

func (r *OutboxRow) exchangeLine() string {
	return fmt.Sprintf("exchange %.255q in vhost %.255q", r.Publication.Message.Exchange, r.Vhost)
}
