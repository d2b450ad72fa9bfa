package message

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// ID names a stream entry as Redis does: "ms-seq". Ids rise with the offset, whatever the clock does.
type ID struct {
	Ms  uint64 // Unix milliseconds, unless the publisher chose the id
	Seq uint64 // distinguishes entries with the same Ms
}

// ParseID reads an id written as "ms-seq".
func ParseID(text string) (ID, error) {
	before, after, _ := strings.Cut(text, "-")
	ms, msErr := strconv.ParseUint(before, 10, 64)
	seq, seqErr := strconv.ParseUint(after, 10, 64)
	if msErr != nil || seqErr != nil {
		return ID{}, fmt.Errorf("%w: %.64q is not an id such as 1798156800000-0", ErrInvalid, text)
	}
	return ID{ms, seq}, nil
}

// Compare returns -1, 0 or 1 as id is before, equal to or after other.
func (id ID) Compare(other ID) int {
	if id.Ms != other.Ms {
		return cmp.Compare(id.Ms, other.Ms)
	}
	return cmp.Compare(id.Seq, other.Seq)
}

// Next returns the smallest id after id, and false if there is none.
func (id ID) Next() (ID, bool) {
	switch {
	case id.Seq < math.MaxUint64:
		return ID{id.Ms, id.Seq + 1}, true
	case id.Ms < math.MaxUint64:
		return ID{id.Ms + 1, 0}, true
	}
	return id, false
}

// String returns the id as "ms-seq".
func (id ID) String() string {
	text, _ := id.AppendText(make([]byte, 0, 24))
	return string(text)
}

// AppendText implements [encoding.TextAppender]. It never fails.
func (id ID) AppendText(b []byte) ([]byte, error) {
	return strconv.AppendUint(append(strconv.AppendUint(b, id.Ms, 10), '-'), id.Seq, 10), nil
}

// MarshalText implements [encoding.TextMarshaler].
func (id ID) MarshalText() ([]byte, error) { return id.AppendText(nil) }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (id *ID) UnmarshalText(text []byte) (err error) {
	*id, err = ParseID(string(text))
	return err
}
