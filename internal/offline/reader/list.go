package reader

import (
	"context"
	"encoding/json"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// ItemRun is a part of a list: the items from the key Left to the key Right, whose keys may rise or fall.
type ItemRun struct{ Index, Left, Right int64 }

// ParseRuns reads the column runs of the table list.
func ParseRuns(name, text string) ([]ItemRun, error) {
	var stored [][3]int64
	if err := json.Unmarshal([]byte(text), &stored); err != nil {
		return nil, store.Damaged("the order of list %q cannot be read", name)
	}
	runs := make([]ItemRun, len(stored))
	for i, r := range stored {
		runs[i] = ItemRun{r[0], r[1], r[2]}
	}
	return runs, nil
}

// ReadItems calls each with the items of a run from left to right, until each returns false. database names the schema
// that holds the list.
func (c *Conn) ReadItems(ctx context.Context, database string, list *Destination, run ItemRun, each func(*Entry) bool) error {
	order := "key"
	if run.Left > run.Right {
		order = "key DESC"
	}
	rows, err := c.QueryContext(ctx, `SELECT key, time, checksum, body FROM `+database+`.list_item WHERE key BETWEEN ? AND ? ORDER BY `+order,
		min(run.Left, run.Right), max(run.Left, run.Right))
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		var checksum int64
		e := Entry{Message: &message.Message{Key: list.Name}, From: list}
		if err := rows.Scan((*integer)(&e.RowID), (*integer)(&e.Time), (*integer)(&checksum), (*blob)(&e.Body)); err != nil {
			return err
		}
		e.Arrived, e.Offset = e.Time, run.Index+max(e.RowID-run.Left, run.Left-e.RowID)
		if format.ItemChecksum(e.Body) != checksum {
			e.Message = nil
		}
		if !each(&e) {
			break
		}
	}
	return rows.Err()
}

// nextItems is Next for a list. It follows the order that the list had when the cursor was made. An item that a live
// broker removes meanwhile is left out.
func (c *Cursor) nextItems(ctx context.Context) ([]Entry, error) {
	for len(c.items) > 0 {
		run, isCut := &c.items[0], false
		err := c.file.Read(ctx, func(conn *Conn) error {
			var exists bool // the keys of a list that is gone may be another list's
			if err := conn.GetContext(ctx, &exists, `SELECT count(*) FROM live_destination WHERE id = ?`, c.from.ID); err != nil {
				return err
			}
			c.page, isCut = c.page[:0], false
			if !exists {
				return nil
			}
			bytes := 0
			return conn.ReadItems(ctx, "main", c.from, *run, func(e *Entry) bool {
				c.page, bytes = append(c.page, *e), bytes+entryBytes
				if e.Message != nil {
					bytes += len(e.Body)
				}
				isCut = bytes >= c.PageBytes && e.RowID != run.Right
				return !isCut
			})
		})
		if err != nil {
			return nil, err
		}
		if isCut {
			last := &c.page[len(c.page)-1]
			run.Index, run.Left = last.Offset+1, last.RowID+min(max(run.Right-run.Left, -1), 1)
		} else {
			c.items = c.items[1:]
		}
		if page := c.inSpan(); len(page) > 0 {
			return page, nil
		}
	}
	return nil, nil
}
