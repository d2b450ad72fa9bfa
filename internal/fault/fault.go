// Package fault makes errors that read as plain sentences and still match a sentinel of package
// message, and gives each sentinel the code by which the native protocol knows it.
package fault

import (
	"errors"
	"fmt"

	"github.com/coney/coney/message"
)

type kinded struct {
	kind error
	text string
}

func (e *kinded) Error() string { return e.text }
func (e *kinded) Unwrap() error { return e.kind }

// New returns an error of the given kind whose text is only the formatted sentence.
func New(kind error, format string, args ...any) error {
	return &kinded{kind, fmt.Sprintf(format, args...)}
}

// Invalid is New for [message.ErrInvalid].
func Invalid(format string, args ...any) error { return New(message.ErrInvalid, format, args...) }

// Internal is the code of an error that is not the client's business.
const Internal = "internal"

// ErrUnavailable turns a client away from a node whose cluster has no leader that it can reach.
var ErrUnavailable = errors.New("the cluster is unavailable")

// An unknown outcome comes first, since its cause may be of another kind.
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
			return &kinded{c.kind, text}
		}
	}
	return errors.New(text)
}
