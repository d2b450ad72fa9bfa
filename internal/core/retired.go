package core

import "github.com/coney/coney/internal/store"

// This write is no longer run. It stays registered because the cluster log of an earlier release may still hold it.
var _ = store.SQL("policy.save", `INSERT OR REPLACE INTO policy (vhost_id, name, pattern, options) VALUES (?, ?, ?, ?)`)
