package message

import "errors"

// Every error from the broker wraps one of these. Unless it is [ErrOutcomeUnknown], the operation
// that returned it changed nothing.
var (
	// ErrInvalid is a malformed name, option or message.
	ErrInvalid = errors.New("invalid")
	// ErrNotFound is a vhost, exchange, queue, stream, group or consumer that does not exist.
	ErrNotFound = errors.New("not found")
	// ErrConflict is a request that contradicts what exists, such as a declaration with other options.
	ErrConflict = errors.New("conflict")
	// ErrWrongType is a queue where a stream is needed, or the like.
	ErrWrongType = errors.New("wrong type")
	// ErrLocked is an exclusive queue of another connection, or a file that another process holds.
	ErrLocked = errors.New("locked")
	// ErrDenied is something that this client may not do.
	ErrDenied = errors.New("denied")
	// ErrTooLarge is a message, name or line beyond its limit.
	ErrTooLarge = errors.New("too large")
	// ErrLimit is one connection, consumer or the like too many, or a subscriber too far behind.
	ErrLimit = errors.New("limit reached")
	// ErrQueueFull is a publish that a queue's length or byte limit refuses.
	ErrQueueFull = errors.New("queue full")
	// ErrNoSpace is a write refused because the disk or the file's size limit is nearly reached.
	ErrNoSpace = errors.New("no space")
	// ErrBadFile is a file that is damaged, of a newer format, or not coney's.
	ErrBadFile = errors.New("bad file")
	// ErrOutcomeUnknown is a write that may or may not have happened. Repeat it with a DedupID.
	ErrOutcomeUnknown = errors.New("outcome unknown")
	// ErrClosed is a broker or consumer that has stopped.
	ErrClosed = errors.New("closed")
)
