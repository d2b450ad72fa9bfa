package auth

import "github.com/coney/coney/internal/store"

// This write is no longer run. It stays registered because the cluster log of an earlier release may still hold it.
var _ = store.SQL("user.save", `INSERT OR REPLACE INTO user (id, name, password_hash, tags) VALUES (?, ?, ?, ?)`)
