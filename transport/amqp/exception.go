package amqp

import (
	"errors"
	"fmt"
	"strings"

	"github.com/coney/coney/message"
)

// replyCode is one of AMQP's reasons to close a channel or a connection.
type replyCode struct {
	number           uint16
	name             string
	closesConnection bool
}

var (
	noRoute            = replyCode{312, "NO_ROUTE", false}
	connectionForced   = replyCode{320, "CONNECTION_FORCED", true}
	accessRefused      = replyCode{403, "ACCESS_REFUSED", false}
	notFound           = replyCode{404, "NOT_FOUND", false}
	resourceLocked     = replyCode{405, "RESOURCE_LOCKED", false}
	preconditionFailed = replyCode{406, "PRECONDITION_FAILED", false}
	frameError         = replyCode{501, "FRAME_ERROR", true}
	syntaxError        = replyCode{502, "SYNTAX_ERROR", true}
	commandInvalid     = replyCode{503, "COMMAND_INVALID", true}
	channelError       = replyCode{504, "CHANNEL_ERROR", true}
	unexpectedFrame    = replyCode{505, "UNEXPECTED_FRAME", true}
	resourceError      = replyCode{506, "RESOURCE_ERROR", true}
	notAllowed         = replyCode{530, "NOT_ALLOWED", true}
	notImplemented     = replyCode{540, "NOT_IMPLEMENTED", true}
	internalError      = replyCode{541, "INTERNAL_ERROR", true}
)

// exception is an error in the form that is sent to the client.
type exception struct {
	replyCode
	text string
}

func (code replyCode) because(format string, args ...any) *exception {
	return &exception{code, fmt.Sprintf(format, args...)}
}

// Error returns the reply text, which must fit in a short string.
func (e *exception) Error() string {
	text := e.name + " - " + e.text
	return strings.ToValidUTF8(text[:min(len(text), 255)], "")
}

// replyCodes maps kinds of error to reply codes; the first match counts. ErrOutcomeUnknown comes first, since such an
// error may also wrap a cause of another kind.
var replyCodes = []struct {
	kind error
	code replyCode
}{
	{message.ErrOutcomeUnknown, internalError},
	{message.ErrNotFound, notFound},
	{message.ErrDenied, accessRefused},
	{message.ErrLocked, resourceLocked},
	{message.ErrInvalid, preconditionFailed},
	{message.ErrConflict, preconditionFailed},
	{message.ErrWrongType, preconditionFailed},
	{message.ErrTooLarge, preconditionFailed},
	{message.ErrLimit, preconditionFailed},
	{message.ErrQueueFull, preconditionFailed},
	{message.ErrNoSpace, resourceError},
	{message.ErrClosed, connectionForced},
}

// translate returns an error as an exception. An error of an unknown kind is logged, and its text is not sent.
func (c *connection) translate(err error) *exception {
	if e, ok := errors.AsType[*exception](err); ok {
		return e
	}
	for _, known := range replyCodes {
		if errors.Is(err, known.kind) {
			return &exception{known.code, err.Error()}
		}
	}
	c.log.Error("an AMQP command failed", "cause", err)
	return internalError.because("see the broker's log")
}
