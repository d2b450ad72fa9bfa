package jsonl

import (
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/option"
)

// The size of a Unix time tells its unit. Each of these numbers is March 1973 in its own unit, and the year 5138 in the
// next coarser unit.
const (
	fewestMilliseconds = 1e11
	fewestMicroseconds = 1e14
	fewestNanoseconds  = 1e17
)

// decodeTime returns a member that holds a time, in Unix milliseconds.
func decodeTime(name string, value jsonx.Raw) (int64, error) {
	text := strings.TrimSpace(value.Text())
	number, err := strconv.ParseFloat(text, 64)
	isNumber := err == nil && (!value.IsString() || strings.Trim(text, "0123456789.") == "")
	if !isNumber {
		t, err := parseTime(text)
		return t.UnixMilli(), expect(err == nil, name, value, `a time such as "2026-12-25T08:30:00Z", or Unix seconds or milliseconds`)
	}
	const tooFine = `%q is %.64s, which looks like Unix %s: divide it by %s to get milliseconds`
	switch size := math.Abs(number); {
	case size >= fewestNanoseconds:
		return 0, fault.Invalid(tooFine, name, text, "nanoseconds", "1,000,000")
	case size >= fewestMicroseconds:
		return 0, fault.Invalid(tooFine, name, text, "microseconds", "1,000")
	case size < fewestMilliseconds:
		number *= 1000
	}
	return int64(math.Round(number)), nil
}

// parseTime is option.ParseTime that also accepts the zones that strftime, PostgreSQL and people write: +0100, +01 and
// UTC.
func parseTime(text string) (time.Time, error) {
	t, err := option.ParseTime(strings.TrimSuffix(text, " UTC"))
	for _, zone := range []string{"Z0700", "Z07", " Z0700", " Z07:00"} {
		if err != nil && len(text) > len(time.DateOnly) {
			t, err = time.Parse(time.DateOnly+text[len(time.DateOnly):][:1]+time.TimeOnly+zone, text)
		}
	}
	return t, err
}
