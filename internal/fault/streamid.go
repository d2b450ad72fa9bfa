package fault

// These say why a stream refuses an id or a change of its history. Redis has a sentence of its own for each.
var (
	ErrIDNotAboveLast = Invalid("the id is not above the stream's last id")
	ErrNoIDLeft       = Invalid("the stream has used its last possible id")
	ErrIDBelowDeleted = Invalid("the id is below that of an entry which was deleted from the stream")
	ErrIDBelowNewest  = Invalid("the id is below that of the stream's newest entry")
	ErrAddedBelowLen  = Invalid("the count of added entries is below the stream's length")
)
