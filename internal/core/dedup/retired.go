package dedup

import "github.com/coney/coney/internal/store"

// These statements are no longer run. The log of a cluster's member of format 1 may still contain them, and they are
// applied when that member is detached.
var _ = [...]*store.Statement{
	store.SQL("dedup.sweep", `DELETE FROM dedup WHERE (destination_id, dedup_id) IN
		(SELECT destination_id, dedup_id FROM dedup WHERE expires <= ?+0 ORDER BY expires, destination_id, dedup_id LIMIT 512)`),
	store.SQL("producer.sweep", `DELETE FROM producer WHERE (vhost_id, name) IN
		(SELECT vhost_id, name FROM producer WHERE expires <= ?+0 ORDER BY expires, vhost_id, name LIMIT 512)`),
}
