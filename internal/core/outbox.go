package core

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// An outbox is a table in an app's own file. Package transport/outbox reads its rows, and this file decides which of
// them are published. Whatever it remembers of a row is written in the same transaction as the row's message, so a row
// can be offered any number of times.
//
// An id alone does not identify a row, because a restored backup gives ids out again. So each row also has a random
// token and a creation time. The broker remembers all three for the newest rows. Of older rows it keeps only the range
// of their times and ids, which is the horizon.

const (
	// rememberedRows is how many moved rows of one outbox are known by their tokens.
	rememberedRows = 20_000
	// forgetAtOnce is how many more rows gather before the oldest are forgotten.
	forgetAtOnce = 512
)

// OutboxMark identifies a row of an outbox.
type OutboxMark struct{ ID, Token, Created int64 }

// OutboxRow is a row that has been read from an outbox.
type OutboxRow struct {
	OutboxMark
	Vhost       string
	Publication Publication
	// Invalid, unless it is nil, is why the row makes no Publication.
	Invalid error
}

// Outbox is the broker's side of one outbox. Its methods may be called from any goroutine.
type Outbox struct {
	broker *Broker
	id     int64
}

// outboxBatch is a row of the table outbox, while one batch works on it. schema.sql describes the fields.
type outboxBatch struct {
	id                int64
	lastID, lastToken int64
	lastIsNew         bool
	moved, held       int64
	horizon           horizon
}

// horizon encloses the moved rows that are no longer known by their tokens.
type horizon struct{ from, to, toID, highestID int64 }

func (h *horizon) covers(row OutboxMark) bool {
	isUpToEnd := row.Created < h.to || row.Created == h.to && row.ID <= h.toID
	return h.highestID > 0 && row.ID <= h.highestID && row.Created >= h.from && isUpToEnd
}

func (h *horizon) extend(row OutboxMark) {
	if h.highestID == 0 {
		*h = horizon{from: row.Created, to: row.Created, toID: row.ID}
	}
	if row.Created > h.to || row.Created == h.to && row.ID > h.toID {
		h.to, h.toID = row.Created, row.ID
	}
	h.from, h.highestID = min(h.from, row.Created), max(h.highestID, row.ID)
}

var (
	findOutboxes      = store.SQL("outbox.find", `SELECT id, file, last_row, last_token FROM outbox WHERE identity = ? ORDER BY id`)
	inheritMoved      = store.SQL("outbox_moved.inherit", `INSERT INTO outbox_moved SELECT ?, created, app_row, token FROM outbox_moved WHERE outbox_id = ?`)
	inheritMovedCount = store.SQL("outbox.inherit", `UPDATE outbox SET moved = (SELECT moved FROM outbox WHERE id = ?) WHERE id = ?`)
	insertOutbox      = store.SQL("outbox.add", `INSERT INTO outbox VALUES (?, ?, '', 0, 0, 0, 0, 0, 0, 0, 0, 0)`)
	vacateOutbox      = store.SQL("outbox.vacate", `UPDATE outbox SET file = '' WHERE file = ?`)
	renameOutbox      = store.SQL("outbox.rename", `UPDATE outbox SET file = ? WHERE id = ?`)
)

// CheckOutbox says why the broker can have no outbox, or returns nil.
func (b *Broker) CheckOutbox(ctx context.Context) error {
	return b.Do(ctx, func(tx *store.Tx) error {
		if tx.Frozen {
			return fault.New(message.ErrConflict, "%s is a frozen snapshot, which takes no rows from an outbox; run 'coney thaw' first", b.config.Path)
		}
		return nil
	})
}

// knownOutbox is a part of a row of the table outbox.
type knownOutbox struct {
	ID        int64
	File      string
	LastRow   int64 `db:"last_row"`
	LastToken int64 `db:"last_token"`
}

// OpenOutbox finds or adds the outbox with this identity. It also returns the id and the token of the last row that
// [Outbox.Move] has dealt with.
//
// If the identity is known from another path, the file has been moved, or copied if that path still exists. A copy is
// an outbox of its own. It inherits the tokens but not the horizon, which could cover rows that only the copy has.
func (b *Broker) OpenOutbox(identity, file string) (o *Outbox, last OutboxMark, err error) {
	o = &Outbox{broker: b}
	var known []knownOutbox
	if err := o.do(func(tx *store.Tx) { known = store.Select[knownOutbox](tx, findOutboxes, identity) }); err != nil {
		return nil, last, err
	}
	i := slices.IndexFunc(known, func(k knownOutbox) bool { return k.File == file })
	isAtItsPath := i >= 0
	if !isAtItsPath {
		i = slices.IndexFunc(known, func(k knownOutbox) bool { return hasMoved(k.File, file) })
	}
	if i >= 0 {
		o.id, last = known[i].ID, OutboxMark{ID: known[i].LastRow, Token: known[i].LastToken}
	}
	if isAtItsPath {
		return o, last, nil
	}
	return o, last, o.do(func(tx *store.Tx) {
		if o.id == 0 {
			o.add(tx, identity, known)
		}
		tx.Exec(vacateOutbox, file)
		tx.Exec(renameOutbox, file, o.id)
	})
}

func hasMoved(from, to string) bool {
	old, err := os.Stat(from)
	now, _ := os.Stat(to)
	return errors.Is(err, fs.ErrNotExist) || err == nil && now != nil && os.SameFile(old, now)
}

// add stores a new outbox. If it is a copy of others, it knows the rows that the first of them has published lately.
func (o *Outbox) add(tx *store.Tx, identity string, others []knownOutbox) {
	o.id = tx.NewID()
	tx.Exec(insertOutbox, o.id, identity)
	if len(others) == 0 {
		return
	}
	const noteBytes = 32
	if err := tx.RoomFor(store.ForMoving, 1, rememberedRows*noteBytes); err != nil {
		tx.Log.Warn("a copied outbox may publish the rows of its original again", "cause", err)
		return
	}
	tx.Exec(inheritMoved, o.id, others[0].ID)
	tx.Exec(inheritMovedCount, others[0].ID, o.id)
}

// do runs work on the loop, and waits for the sync even if the broker has a time between syncs. The caller may then
// delete the only other copy of a message.
func (o *Outbox) do(work func(*store.Tx)) error {
	return o.broker.onLoop(func(tx *store.Tx) {
		if o.broker.config.Sync > 0 {
			tx.ForceSync()
		}
		work(tx)
	})
}

var (
	selectOutbox = store.SQL("outbox.load", `SELECT last_row, last_token, last_is_new, moved, held,
		horizon_from, horizon_to, horizon_to_row, horizon_top FROM outbox WHERE id = ?`)
	saveOutbox = store.SQL("outbox.save", `UPDATE outbox SET last_row = ?, last_token = ?, last_is_new = ?, moved = ?, held = ?,
		horizon_from = ?, horizon_to = ?, horizon_to_row = ?, horizon_top = ? WHERE id = ?`)
)

// update is do for work that uses the outbox's row, which is saved if the work changes it.
func (o *Outbox) update(work func(*store.Tx, *outboxBatch)) error {
	return o.do(func(tx *store.Tx) {
		x := outboxBatch{id: o.id}
		h := &x.horizon
		tx.Get(selectOutbox, []any{&x.lastID, &x.lastToken, &x.lastIsNew, &x.moved, &x.held, &h.from, &h.to, &h.toID, &h.highestID}, o.id)
		before := x
		work(tx, &x)
		x.forgetOldest(tx)
		if x == before {
			return
		}
		var lastIsNew int64
		if x.lastIsNew {
			lastIsNew = 1
		}
		tx.Exec(saveOutbox, x.lastID, x.lastToken, lastIsNew, x.moved, x.held, h.from, h.to, h.toID, h.highestID, o.id)
	})
}

// Move publishes those of rows that have not been published before, and holds the ones that are refused. The rows
// must be the ones that follow the row after in the app's table, or the table's first rows if after is zero.
//
// Move deals with as many rows as fit in a batch, and says of each whether it is now published. refusal is why the next
// row could be neither published nor held. After err, it is not known what was done, and the call can be repeated.
func (o *Outbox) Move(after OutboxMark, rows []OutboxRow) (published []bool, refusal, err error) {
	err = o.update(func(tx *store.Tx, x *outboxBatch) {
		followsNewRow := x.lastIsNew && after.ID == x.lastID && after.Token == x.lastToken
		for i := 0; i < len(rows) && (i == 0 || !tx.BatchFull()); i++ {
			row := &rows[i]
			hold := x.findHold(tx, row.OutboxMark)
			isRepeat := hold == nil && (!followsNewRow && x.horizon.covers(row.OutboxMark) || x.remembers(tx, row.OutboxMark))
			isPublished := isRepeat
			if !isRepeat {
				if isPublished, refusal = x.publishOrHold(tx, o.broker, row, hold); refusal != nil {
					return
				}
			}
			followsNewRow = !isRepeat && hold == nil
			x.lastID, x.lastToken, x.lastIsNew = row.ID, row.Token, followsNewRow
			published = append(published, isPublished)
		}
	})
	return published, refusal, err
}

// Published returns those of rows whose messages are on disk, so that the rows may be deleted. None of the rows may
// come after the last one that Move has dealt with.
func (o *Outbox) Published(rows []OutboxMark) (published []OutboxMark, err error) {
	err = o.update(func(tx *store.Tx, x *outboxBatch) {
		for _, row := range rows {
			if x.findHold(tx, row) == nil && (x.horizon.covers(row) || x.remembers(tx, row)) {
				published = append(published, row)
			}
		}
	})
	return published, err
}

var (
	findMoved   = store.SQL("outbox_moved.find", `SELECT 1 FROM outbox_moved WHERE outbox_id = ? AND created = ? AND app_row = ? AND token = ?`)
	insertMoved = store.NewInsert("outbox_moved.add", `INSERT OR IGNORE INTO outbox_moved (outbox_id, created, app_row, token)`)
	oldestMoved = store.SQL("outbox_moved.oldest", `SELECT app_row AS id, token, created FROM outbox_moved WHERE outbox_id = ?+0
		ORDER BY created, app_row, token LIMIT ?+0`)
	forgetMoved = store.SQL("outbox_moved.forget", `DELETE FROM outbox_moved WHERE outbox_id = ? AND (created, app_row, token) <= (?, ?, ?)`)
)

func (x *outboxBatch) remembers(tx *store.Tx, row OutboxMark) bool {
	var found int
	return tx.Get(findMoved, []any{&found}, x.id, row.Created, row.ID, row.Token)
}

func (x *outboxBatch) remember(tx *store.Tx, row OutboxMark) {
	tx.Insert(insertMoved, x.id, row.Created, row.ID, row.Token)
	x.moved++
}

// forgetOldest moves the oldest remembered rows behind the horizon, if there are too many.
func (x *outboxBatch) forgetOldest(tx *store.Tx) {
	surplus := x.moved - rememberedRows
	if surplus < forgetAtOnce {
		return
	}
	oldest := store.Select[OutboxMark](tx, oldestMoved, x.id, min(surplus, 4*forgetAtOnce))
	x.moved -= min(surplus, 4*forgetAtOnce)
	if len(oldest) == 0 {
		return
	}
	for _, row := range oldest {
		x.horizon.extend(row)
	}
	newest := oldest[len(oldest)-1]
	tx.Exec(forgetMoved, x.id, newest.Created, newest.ID, newest.Token)
}
