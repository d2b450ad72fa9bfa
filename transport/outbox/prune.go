package outbox

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/coney/coney/internal/core"
)

const (
	// pruneGap lets the app's writers take the lock between two slices of a pruning.
	pruneGap = 2 * time.Millisecond
	// listedRows bounds the published rows that wait in memory for Outbox.Publish to delete them.
	listedRows = 1 << 16
	// warnAtRows is how many published rows may gather in the app's file before the log suggests pruning.
	warnAtRows = 1_000_000
)

// pruning is the state of the deletions that the mover makes itself.
type pruning struct {
	isNeeded bool // a row may have been published since the last pruning began
	due      time.Time
	afterID  int64 // how far the pruning in progress has come
}

// deletion returns a statement that deletes exactly these rows. It does no harm in any other file or backup.
func deletion(rows []core.OutboxMark) string {
	ids, tokens := make([]string, len(rows)), make([]string, len(rows))
	for i, row := range rows {
		ids[i], tokens[i] = strconv.FormatInt(row.ID, 10), strconv.FormatInt(row.Token, 10)
	}
	return fmt.Sprintf(`DELETE FROM coney_outbox WHERE id IN (%s) AND token IN (%s)`, strings.Join(ids, ","), strings.Join(tokens, ","))
}

func (f *appFile) delete(ctx context.Context, rows []core.OutboxMark) error {
	_, err := f.db.ExecContext(f.bound(ctx), deletion(rows))
	return err
}

// pruneIfQuiet deletes the published rows, but only for as long as the app does not write. It is for a start and a stop,
// when most apps are waiting for the outbox. What it leaves is deleted another time.
func (m *mover) pruneIfQuiet(ctx context.Context) {
	var afterID int64
	var ownWrite time.Time
	for ctx.Err() == nil {
		rows, lastID, err := m.prunable(ctx, afterID, m.last.ID)
		if err == nil && len(rows) > 0 {
			if !lastWrite(m.path).Equal(ownWrite) && (!ownWrite.IsZero() || !awaitQuiet(m.path)) {
				return
			}
			err = m.file.delete(ctx, rows)
			ownWrite = lastWrite(m.path)
		}
		if err != nil && ctx.Err() == nil {
			m.log.Warn("cannot delete the published rows now", "cause", err)
		}
		if err != nil || lastID == 0 {
			return
		}
		afterID = lastID
	}
}

// pruneOnSchedule deletes a slice of the published rows, for [Options.PruneEvery]. It keeps the last row, by which the
// mover recognises the table.
func (m *mover) pruneOnSchedule(ctx context.Context) {
	p := &m.pruning
	rows, lastID, err := m.prunable(ctx, p.afterID, m.last.ID-1)
	if err == nil && len(rows) > 0 {
		err = m.file.delete(ctx, rows)
	}
	if err != nil && ctx.Err() == nil {
		m.log.Warn("cannot delete the published rows now", "cause", err)
	}
	p.afterID, p.due = lastID, time.Now().Add(pruneGap)
	if err != nil || lastID == 0 {
		// A held row that was published meanwhile is deleted by the pruning that the next row causes.
		*p = pruning{isNeeded: err != nil, due: time.Now().Add(m.options.PruneEvery)}
		m.published.clear()
	}
}

const whereRead = ` WHERE id > ? AND id <= ? AND EXISTS (SELECT 1 FROM coney_outbox WHERE id = ? AND CAST(token AS INTEGER) = ?) ORDER BY id`

// prunable looks at one page of the rows in a range of ids, and returns those that are published. lastID is the page's
// last id, or 0 if the range has no more rows.
func (m *mover) prunable(ctx context.Context, afterID, throughID int64) (published []core.OutboxMark, lastID int64, err error) {
	rows, err := m.file.db.QueryContext(m.file.bound(ctx), m.file.queries.marks+whereRead, afterID, throughID, m.last.ID, m.last.Token)
	if err != nil {
		return nil, 0, err
	}
	defer rows.Close()
	var page []core.OutboxMark
	for bytes := int64(0); len(page) < pageRows && bytes < pageBytes && rows.Next(); {
		var row core.OutboxMark
		var size int64
		if err := rows.Scan(&row.ID, &row.Token, &row.Created, &size); err != nil {
			return nil, 0, err
		}
		page, bytes = append(page, row), bytes+size
	}
	_ = rows.Close() // the app must not wait for the broker; Err has any failure
	if err := rows.Err(); err != nil || len(page) == 0 {
		return nil, 0, err
	}
	published, err = m.outbox.Published(page)
	return published, page[len(page)-1].ID, err
}

// notePublished makes the rows that are published available for deletion.
func (m *mover) notePublished(rows []core.OutboxRow, published []bool) {
	var marks []core.OutboxMark
	for i, isPublished := range published {
		if isPublished {
			marks = append(marks, rows[i].OutboxMark)
			m.pruning.isNeeded = true
		}
	}
	before, after := m.published.add(marks, m.last)
	if before < warnAtRows && after >= warnAtRows {
		m.log.Warn("published rows are gathering in the app's file until the next start or stop; --outbox-prune deletes them sooner", "rows", after)
	}
}

// publishedRows passes the rows that may be deleted from the mover to [Outbox.Publish].
type publishedRows struct {
	mu   sync.Mutex
	rows []core.OutboxMark
	// kept is the mover's last row. If it were deleted, the mover would have to read the whole table again.
	kept core.OutboxMark
	// count includes the rows for which the list had no room.
	count int
}

// add returns the count before and after.
func (p *publishedRows) add(rows []core.OutboxMark, kept core.OutboxMark) (before, after int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rows, p.kept = append(p.rows, rows[:min(len(rows), listedRows-len(p.rows))]...), kept
	p.count += len(rows)
	return p.count - len(rows), p.count
}

// take removes up to limit rows from the list, and returns them.
func (p *publishedRows) take(limit int) []core.OutboxMark {
	p.mu.Lock()
	defer p.mu.Unlock()
	taken := slices.Clone(p.rows[:min(limit, len(p.rows))])
	p.rows = p.rows[len(taken):]
	if i := slices.IndexFunc(taken, func(row core.OutboxMark) bool { return row.ID == p.kept.ID }); i >= 0 {
		p.rows = append(p.rows, taken[i])
		taken = slices.Delete(taken, i, i+1)
	}
	p.count -= len(taken)
	return taken
}

func (p *publishedRows) clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rows, p.count = nil, 0
}
