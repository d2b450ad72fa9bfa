package fault

// These errors say why a stream refuses an entry's id, or a change to its last id or counters. They are separate values
// because the Redis protocol has a different error text for each.
var (
	ErrIDNotAboveLast = Invalid("the id is not above the stream's last id")
	ErrNoIDLeft       = Invalid("the stream has used its last possible id")
	ErrIDBelowDeleted = Invalid("the id is below that of an entry which was deleted from the stream")
	ErrIDBelowNewest  = Invalid("the id is below that of the stream's newest entry")
	ErrAddedBelowLen  = Invalid("the count of added entries is below the stream's length")
)
