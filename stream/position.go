package stream

import (
	"strconv"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/message"
)

// Position is a place to start reading a stream. If retention has dropped that place, reading starts at the oldest
// entry that is kept. The zero Position is unset, which for a consumer means [Next].
type Position struct {
	kind   positionKind
	number int64 // an offset, Unix milliseconds, or an age in milliseconds
	id     message.ID
}

type positionKind uint8

const (
	unset positionKind = iota
	atNext
	atFirst
	atLast
	atOffset
	atID
	atTime
	atAge
)

// First is the oldest entry that is kept.
func First() Position { return Position{kind: atFirst} }

// Last is the newest entry.
func Last() Position { return Position{kind: atLast} }

// Next is the next entry to be appended.
func Next() Position { return Position{kind: atNext} }

// AtOffset is the entry with this offset. An offset beyond the end of the stream means [Next].
func AtOffset(offset int64) Position { return Position{kind: atOffset, number: offset} }

// AtID is the first entry with this id or a later one.
func AtID(id message.ID) Position { return Position{kind: atID, id: id} }

// AtTime is the first entry appended at t or later.
func AtTime(t time.Time) Position { return Position{kind: atTime, number: t.UnixMilli()} }

// AtAge is the first entry that is no older than age.
func AtAge(age time.Duration) Position { return Position{kind: atAge, number: age.Milliseconds()} }

// String returns the position as UnmarshalText reads it.
func (p Position) String() string {
	switch p.kind {
	case atFirst:
		return "first"
	case atLast:
		return "last"
	case atOffset:
		return strconv.FormatInt(p.number, 10)
	case atID:
		return p.id.String()
	case atTime:
		return time.UnixMilli(p.number).UTC().Format(option.TimeLayout)
	case atAge:
		return option.FormatDuration(time.Duration(p.number) * time.Millisecond)
	}
	return "next"
}

// UnmarshalText reads first, last, next, an offset (42), an id (1798156800000-0), a time
// (2026-12-25T08:30:00Z) or an age (10m).
func (p *Position) UnmarshalText(b []byte) error {
	text := string(b)
	if named, ok := map[string]Position{"first": First(), "last": Last(), "next": Next()}[text]; ok {
		*p = named
	} else if offset, err := strconv.ParseUint(text, 10, 63); err == nil {
		*p = AtOffset(int64(offset))
	} else if id, err := message.ParseID(text); err == nil {
		*p = AtID(id)
	} else if t, err := option.ParseTime(text); err == nil {
		*p = AtTime(t)
	} else if age, err := option.ParseDuration(text); err == nil {
		*p = AtAge(age)
	} else {
		return fault.Invalid("%.64q is not first, last, next, an offset, an id such as 1798156800000-0, "+
			"a time such as 2026-12-25T08:30:00Z or an age such as 10m", text)
	}
	return nil
}

// Offset returns the offset of a position that [AtOffset] made. For any other position it returns false.
func (p Position) Offset() (int64, bool) {
	if p.kind != atOffset {
		return 0, false
	}
	return p.number, true
}
