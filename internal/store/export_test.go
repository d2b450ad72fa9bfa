package store

// KnowsStatement reports whether a cluster's log may name a statement by this key.
func KnowsStatement(key string) bool { return statements[key] != nil }
