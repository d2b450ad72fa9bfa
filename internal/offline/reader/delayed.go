package reader

import (
	"context"

	"github.com/coney/coney/internal/format"
)

// Delayed lists the queues, streams and exchanges that have delayed messages. A Cursor on one of these destinations
// reads its delayed messages.
func (f *File) Delayed(ctx context.Context) (all []Destination, err error) {
	err = f.Read(ctx, func(c *Conn) error {
		all = nil
		return c.SelectContext(ctx, &all, `SELECT t.id, v.name AS vhost, t.name, t.kind, n.count AS delayed
			FROM delayed_count n JOIN (SELECT id, vhost_id, name, kind FROM live_destination UNION ALL SELECT id, vhost_id, name, 'exchange' FROM live_exchange) t
			ON t.id = n.target_id JOIN vhost v ON v.id = t.vhost_id WHERE n.count > 0 ORDER BY v.name, t.name`)
	})
	return all, err
}

var selectDelayed = `SELECT ` + format.MessageColumns + `, ` + format.DueTime("main") + `, 0, NULL FROM delayed
	WHERE key BETWEEN ? AND ? AND target_id = ? ORDER BY key`

const selectDelayedKeys = `SELECT 0 AS first, coalesce(max(key), -1) AS last FROM delayed WHERE target_id = ?`
