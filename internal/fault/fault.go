// Package fault makes errors that read as plain sentences and still match a sentinel error of package message. It also
// maps each sentinel to its error code in the native protocol.
package fault

import (
	"errors"
	"fmt"

	"github.com/coney/coney/message"
)

type kindError struct {
	kind error
	text string
}

func (e *kindError) Error() string { return e.text }
func (e *kindError) Unwrap() error { return e.kind }

// New returns an error of the given kind whose text is only the formatted sentence.
func New(kind error, format string, args ...any) error {
	return &kindError{kind, fmt.Sprintf(format, args...)}
}

// Invalid is New for [message.ErrInvalid].
func Invalid(format string, args ...any) error { return New(message.ErrInvalid, format, args...) }

// Internal is the code of an error that matches no sentinel. Its details are not meant for the client.
const Internal = "internal"

// ErrUnavailable is what a cluster node tells a client when the node cannot reach a leader.
var ErrUnavailable = errors.New("the cluster is unavailable")

// codes is searched in order. ErrOutcomeUnknown comes first, because such an error may also wrap its cause.
var codes = []struct {
	code string
	kind error
}{
	{"outcome-unknown", message.ErrOutcomeUnknown},
	{"invalid", message.ErrInvalid},
	{"not-found", message.ErrNotFound},
	{"conflict", message.ErrConflict},
	{"wrong-type", message.ErrWrongType},
	{"locked", message.ErrLocked},
	{"denied", message.ErrDenied},
	{"too-large", message.ErrTooLarge},
	{"limit", message.ErrLimit},
	{"queue-full", message.ErrQueueFull},
	{"no-space", message.ErrNoSpace},
	{"bad-file", message.ErrBadFile},
	{"closed", message.ErrClosed},
	{"unavailable", ErrUnavailable},
}

// Code returns the code of err's kind.
func Code(err error) string {
	for _, c := range codes {
		if errors.Is(err, c.kind) {
			return c.code
		}
	}
	return Internal
}

// FromCode is the reverse of Code, for clients.
func FromCode(code, text string) error {
	for _, c := range codes {
		if c.code == code {
			return &kindError{c.kind, text}
		}
	}
	return errors.New(text)
}
