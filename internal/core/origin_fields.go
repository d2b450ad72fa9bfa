package core

// The names of the headers or fields that carry an entry's origin, in the protocols that have no other place for it. The
// time is in Unix milliseconds.
const (
	OriginField       = "x-origin"
	OriginOffsetField = "x-origin-offset"
	OriginTimeField   = "x-origin-time"
)

// IsOriginField reports whether name is one of those names. A reader that asks for origins must not get a publisher's own
// header or field of such a name, or the publisher could fake an origin.
func IsOriginField(name string) bool {
	return name == OriginField || name == OriginOffsetField || name == OriginTimeField
}
