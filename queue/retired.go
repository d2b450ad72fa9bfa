package queue

import "github.com/coney/coney/internal/store"

// This write is no longer run. It stays registered because the cluster log of an earlier release may still hold it.
var _ = store.SQL("lane.save", `INSERT OR REPLACE INTO lane
		(owner, queue_id, priority, head, tail, stale_below, doubt_below, count, bytes, transient_count, transient_bytes)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`)
