package store

// These writes are no longer run. They stay registered because the cluster log of an earlier release may still hold
// them. The log identifies each statement by its name and a checksum of its SQL.
var _ = []*Statement{
	// Its 1,024 scattered deletions could outgrow the WAL's room on a full disk.
	SQL("entry_token.sweep", `DELETE FROM entry_token WHERE (scope, producer, name) IN
		(SELECT scope, producer, name FROM entry_token WHERE scope = ?+0 AND time <= ?+0 ORDER BY time, producer, name LIMIT 1024)`),
}
