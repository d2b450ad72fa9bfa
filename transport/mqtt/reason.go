package mqtt

import (
	"errors"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// reasonOf returns the reason code that tells a client of an error.
func reasonOf(err error) mqttwire.Reason {
	if refused, ok := errors.AsType[*mqttwire.Error](err); ok {
		return refused.Reason
	}
	switch {
	case errors.Is(err, core.ErrTakenOver):
		return mqttwire.SessionTakenOver
	case errors.Is(err, store.ErrClosed):
		return mqttwire.ServerShuttingDown
	case errors.Is(err, message.ErrDenied):
		return mqttwire.NotAuthorized
	case errors.Is(err, message.ErrTooLarge):
		return mqttwire.PacketTooLarge
	case errors.Is(err, message.ErrNoSpace), errors.Is(err, message.ErrQueueFull), errors.Is(err, message.ErrLimit):
		return mqttwire.QuotaExceeded
	case errors.Is(err, message.ErrInvalid):
		return mqttwire.ProtocolError
	case errors.Is(err, message.ErrClosed), errors.Is(err, message.ErrNotFound):
		return mqttwire.AdministrativeAction
	}
	return mqttwire.UnspecifiedError
}

// asConnectReason replaces the reasons that only a DISCONNECT may have.
func asConnectReason(reason mqttwire.Reason) mqttwire.Reason {
	switch reason {
	case mqttwire.ServerShuttingDown, mqttwire.AdministrativeAction, mqttwire.SessionTakenOver, mqttwire.KeepAliveTimeout:
		return mqttwire.ServerUnavailable
	}
	return reason
}

// explain returns properties with a Reason String, for a packet that has this many reason codes besides one. It returns
// nil if the packet would then be too large for the client.
func (c *connection) explain(cause error, furtherCodes int) *mqttwire.Properties {
	const longest, overhead = 1024, 16
	text := cause.Error()
	text = strings.ToValidUTF8(text[:min(len(text), longest)], "")
	if !c.fits(len(text)+furtherCodes+overhead) || !mqttwire.ValidText(text) {
		return nil
	}
	p := &mqttwire.Properties{ReasonString: text}
	p.Set(mqttwire.PropReasonString)
	return p
}
