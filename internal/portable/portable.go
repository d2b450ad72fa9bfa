// Package portable hides the ways in which Windows differs for files, system errors and processor time. Package syscall
// has names such as EPIPE on Windows too, but no call there ever returns them. Go's rename there may be undone by a power
// cut.
package portable

import (
	"errors"
	"slices"
	"syscall"
)

// IsRefused reports whether a connection failed because nothing listens at its address.
func IsRefused(err error) bool { return isAny(err, refused) }

// IsHangUp reports whether the other end of a pipe or a socket has gone.
func IsHangUp(err error) bool { return isAny(err, hangUp) }

// IsMissingSocketType reports whether the system has no sockets of the kind that was asked for.
func IsMissingSocketType(err error) bool { return isAny(err, missingSocketType) }

// IsOverQuota reports whether a disk quota has refused a write.
func IsOverQuota(err error) bool { return isAny(err, overQuota) }

// IsFileTooLarge reports whether a limit on the size of one file has refused a write.
func IsFileTooLarge(err error) bool { return isAny(err, fileTooLarge) }

func isAny(err error, codes []syscall.Errno) bool {
	code, ok := errors.AsType[syscall.Errno](err)
	return ok && slices.Contains(codes, code)
}
