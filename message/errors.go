package message

import "errors"

// Every error from the broker wraps one of these errors. An operation that fails has changed nothing, unless the error
// is [ErrOutcomeUnknown].
var (
	// ErrInvalid means that a name, option or message is malformed.
	ErrInvalid = errors.New("invalid")
	// ErrNotFound means that a vhost, exchange, queue, stream, group or consumer does not exist.
	ErrNotFound = errors.New("not found")
	// ErrConflict means that a request contradicts what exists, as when a queue is declared again with other options.
	ErrConflict = errors.New("conflict")
	// ErrWrongType means that a name is of the wrong kind, such as a queue where a stream is needed.
	ErrWrongType = errors.New("wrong type")
	// ErrLocked means that a queue is exclusive to another connection, or that another process holds the file.
	ErrLocked = errors.New("locked")
	// ErrDenied means that this client is not allowed to do the operation.
	ErrDenied = errors.New("denied")
	// ErrTooLarge means that a message, name or line exceeds its size limit.
	ErrTooLarge = errors.New("too large")
	// ErrLimit means that a limit such as the number of connections or consumers is reached, or that a subscriber has
	// fallen too far behind.
	ErrLimit = errors.New("limit reached")
	// ErrQueueFull means that a queue refused a message because of its length or byte limit.
	ErrQueueFull = errors.New("queue full")
	// ErrNoSpace means that a write was refused because the disk is almost full, or the file is near its size limit.
	ErrNoSpace = errors.New("no space")
	// ErrBadFile means that a file is damaged, has a newer format, or is not a coney file.
	ErrBadFile = errors.New("bad file")
	// ErrOutcomeUnknown means that a write may or may not have happened. A publish with a DedupID can safely be
	// repeated.
	ErrOutcomeUnknown = errors.New("outcome unknown")
	// ErrClosed means that the broker or the consumer has stopped.
	ErrClosed = errors.New("closed")
)
