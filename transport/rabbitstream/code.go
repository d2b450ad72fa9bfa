package rabbitstream

import (
	"errors"
	"fmt"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/message"
)

// code is a response code.
type code uint16

const (
	ok                    code = 0x01
	noSuchStream          code = 0x02
	subscriptionExists    code = 0x03
	noSuchSubscription    code = 0x04
	streamExists          code = 0x05
	streamNotAvailable    code = 0x06
	mechanismNotSupported code = 0x07
	authenticationFailed  code = 0x08
	saslError             code = 0x09
	vhostRefused          code = 0x0c
	unknownFrame          code = 0x0d
	frameTooLarge         code = 0x0e
	internalError         code = 0x0f
	accessRefused         code = 0x10
	preconditionFailed    code = 0x11
	noSuchPublisher       code = 0x12
	noOffset              code = 0x13
	mechanismCannotChange code = 0x14
	userCannotChange      code = 0x15
)

// refusal is an error for which the protocol has a code of its own.
type refusal struct {
	code code
	text string
}

func (r *refusal) Error() string { return r.text }

func (c code) because(format string, args ...any) error {
	return &refusal{c, fmt.Sprintf(format, args...)}
}

// codeOf returns the response code for an error, which may be nil.
func codeOf(err error) code {
	if err == nil {
		return ok
	} else if own, found := errors.AsType[*refusal](err); found {
		return own.code
	}
	switch {
	case errors.Is(err, core.ErrLogin):
		return authenticationFailed
	case errors.Is(err, core.ErrExists):
		return streamExists
	case errors.Is(err, core.ErrReservedName):
		return preconditionFailed
	case errors.Is(err, message.ErrDenied):
		return accessRefused
	case errors.Is(err, message.ErrNotFound), errors.Is(err, message.ErrWrongType):
		return noSuchStream
	case fault.Code(err) == fault.Internal:
		return internalError
	}
	return preconditionFailed
}
