package codec

import (
	"unicode/utf8"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/message"
)

// CheckName refuses a name for something new unless it is 1 to 255 bytes of UTF-8.
func CheckName(what, name string) error {
	switch {
	case name == "":
		return fault.Invalid("the %s's name is empty", what)
	case len(name) > MaxShortText:
		return fault.New(message.ErrTooLarge, "%s name %.32q… is longer than %d bytes", what, name, MaxShortText)
	case !utf8.ValidString(name):
		return fault.Invalid("%s name %q is not UTF-8", what, name)
	}
	return nil
}
