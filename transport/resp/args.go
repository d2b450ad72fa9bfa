package resp

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/message"
)

// replyError is an error message as Redis sends it. Its first word is the error code.
type replyError string

func (e replyError) Error() string { return string(e) }

func errorf(format string, args ...any) error { return replyError(fmt.Sprintf(format, args...)) }

const (
	errSyntax     replyError = "ERR syntax error"
	errNotInteger replyError = "ERR value is not an integer or out of range"
	errNoKey      replyError = "ERR no such key"
	errBadID      replyError = "ERR Invalid stream ID specified as stream command argument"
)

func errArity(name string) error {
	return errorf("ERR wrong number of arguments for '%s' command", name)
}

// errorText returns the message that a client is sent for an error.
func errorText(err error) string {
	if reply, ok := errors.AsType[replyError](err); ok {
		return string(reply)
	}
	for _, known := range redisErrors {
		if errors.Is(err, known.cause) {
			return known.text
		}
	}
	switch {
	case errors.Is(err, message.ErrOutcomeUnknown):
	case errors.Is(err, message.ErrWrongType):
		return "WRONGTYPE Operation against a key holding the wrong kind of value"
	case errors.Is(err, message.ErrNoSpace), errors.Is(err, message.ErrQueueFull):
		return "OOM " + err.Error()
	case errors.Is(err, core.ErrNotLoggedIn):
		return "NOAUTH Authentication required."
	case errors.Is(err, message.ErrDenied):
		return "NOPERM " + err.Error()
	}
	return "ERR " + err.Error()
}

// redisErrors has Redis's exact messages for the engines' errors, since clients match on the text.
var redisErrors = []struct {
	cause error
	text  string
}{
	{fault.ErrIDNotAboveLast, "ERR The ID specified in XADD is equal or smaller than the target stream top item"},
	{fault.ErrNoIDLeft, "ERR The stream has exhausted the last possible ID, unable to add more items"},
	{fault.ErrIDBelowDeleted, "ERR The ID specified in XSETID is smaller than current max_deleted_entry_id"},
	{fault.ErrIDBelowNewest, "ERR The ID specified in XSETID is smaller than the target stream top item"},
	{fault.ErrAddedBelowLen, "ERR The entries_added specified in XSETID is smaller than the target stream length"},
}

// is reports whether an argument equals a keyword, ignoring ASCII case. The keyword must be in lower case.
func is(arg, keyword string) bool { return len(arg) == len(keyword) && strings.EqualFold(arg, keyword) }

// parseInt accepts only the shortest way to write a number, as Redis does.
func parseInt(text string) (int64, bool) {
	digits := strings.TrimPrefix(text, "-")
	if digits == "" || digits[0] == '+' || digits[0] == '0' && text != "0" {
		return 0, false
	}
	n, err := strconv.ParseInt(text, 10, 64)
	return n, err == nil
}

func integer(text string) (int64, error) { return atLeast(text, math.MinInt64, errNotInteger) }

func atLeast(text string, least int64, otherwise replyError) (int64, error) {
	n, ok := parseInt(text)
	if !ok || n < least {
		return 0, otherwise
	}
	return n, nil
}

// notNegative parses an integer. It returns the error otherwise for a negative number, and errNotInteger for text that
// is no integer.
func notNegative(text string, otherwise replyError) (int64, error) {
	if _, err := integer(text); err != nil {
		return 0, err
	}
	return atLeast(text, 0, otherwise)
}

var maxID = message.ID{Ms: math.MaxUint64, Seq: math.MaxUint64}

func parseIDPart(text string) (uint64, bool) {
	n, err := strconv.ParseUint(strings.TrimPrefix(text, "+"), 10, 64)
	return n, err == nil
}

// parsePartialID reads "ms-seq" or "ms". In the second form, seq supplies the missing part.
func parsePartialID(text string, seq uint64) (message.ID, error) {
	before, after, whole := strings.Cut(text, "-")
	ms, ok := parseIDPart(before)
	if whole && ok {
		seq, ok = parseIDPart(after)
	}
	if !ok {
		return message.ID{}, errBadID
	}
	return message.ID{Ms: ms, Seq: seq}, nil
}

func parseID(text string) (message.ID, error) { return parsePartialID(text, 0) }

func parseIDs(texts []string) (ids []message.ID, err error) {
	ids = make([]message.ID, len(texts))
	for i, text := range texts {
		if ids[i], err = parseID(text); err != nil {
			return nil, err
		}
	}
	return ids, nil
}

// parseBound is like parsePartialID, but also reads "-" and "+" as the lowest and the highest id.
func parseBound(text string, seq uint64) (message.ID, error) {
	switch text {
	case "-":
		return message.ID{}, nil
	case "+":
		return maxID, nil
	}
	return parsePartialID(text, seq)
}

// parseStart reads the start of a range. A leading "(" makes it exclusive.
func parseStart(text string) (message.ID, error) {
	text, exclusive := strings.CutPrefix(text, "(")
	if !exclusive {
		return parseBound(text, 0)
	}
	id, err := parseID(text)
	if next, ok := id.Next(); ok || err != nil {
		return next, err
	}
	return id, replyError("ERR invalid start ID for the interval")
}

// parseEnd reads the end of a range. A leading "(" makes it exclusive.
func parseEnd(text string) (message.ID, error) {
	text, exclusive := strings.CutPrefix(text, "(")
	if !exclusive {
		return parseBound(text, math.MaxUint64)
	}
	id, err := parsePartialID(text, math.MaxUint64)
	if err == nil && id == (message.ID{}) {
		err = replyError("ERR invalid end ID for the interval")
	}
	return previousID(id), err
}

func previousID(id message.ID) message.ID {
	if id.Seq == 0 {
		id.Ms--
	}
	id.Seq--
	return id
}

// options walks the arguments that follow a command's fixed ones.
type options struct{ rest []string }

func (o *options) more() bool { return len(o.rest) > 0 }

// flag consumes the next argument if it is this keyword.
func (o *options) flag(keyword string) bool { return o.take(keyword, 0) }

// valued consumes the next argument if it is this keyword and a value follows. It leaves the value for next.
func (o *options) valued(keyword string) bool { return o.take(keyword, 1) }

func (o *options) take(keyword string, values int) bool {
	found := len(o.rest) > values && is(o.rest[0], keyword)
	if found {
		o.rest = o.rest[1:]
	}
	return found
}

// next consumes and returns the next argument.
func (o *options) next() string {
	arg := o.rest[0]
	o.rest = o.rest[1:]
	return arg
}
