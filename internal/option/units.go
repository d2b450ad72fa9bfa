package option

import (
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/coney/coney/internal/fault"
)

const day = 24 * time.Hour

var (
	durationPart  = regexp.MustCompile(`^(\d+(?:\.\d+)?)\p{Zs}?(ms|s|m|h|d|w)\p{Zs}?`)
	durationUnits = map[string]time.Duration{
		"ms": time.Millisecond, "s": time.Second, "m": time.Minute, "h": time.Hour, "d": day, "w": 7 * day,
	}
	sizePattern = regexp.MustCompile(`^(\d+(?:\.\d+)?)\p{Zs}?(?:([kmgt])(i?))?b?$`)
)

// ParseDuration reads a span of time such as 500ms, 90s, 1h30m or 7d, to the millisecond.
func ParseDuration(text string) (time.Duration, error) {
	if text == "0" {
		return 0, nil
	}
	var ms float64
	for rest := text; ; {
		part := durationPart.FindStringSubmatch(rest)
		if part == nil {
			return 0, fault.Invalid("%.64q is not a duration such as 500ms, 30s, 5m, 12h or 7d", text)
		}
		n, _ := strconv.ParseFloat(part[1], 64)
		ms += n * float64(durationUnits[part[2]].Milliseconds())
		rest = rest[len(part[0]):]
		if rest == "" {
			break
		}
	}
	if ms >= float64(math.MaxInt64/time.Millisecond) {
		return 0, fault.Invalid("%.64q is longer than 292 years", text)
	}
	return time.Duration(math.Round(ms)) * time.Millisecond, nil
}

// FormatDuration writes d in the largest unit that divides it.
func FormatDuration(d time.Duration) string {
	d = d.Truncate(time.Millisecond)
	for _, unit := range []string{"d", "h", "m", "s"} {
		if size := durationUnits[unit]; d != 0 && d%size == 0 {
			return strconv.FormatInt(int64(d/size), 10) + unit
		}
	}
	return strconv.FormatInt(d.Milliseconds(), 10) + "ms"
}

// ParseSize reads a number of bytes such as 4096, 20MB or 1.5 GiB.
func ParseSize(text string) (int64, error) {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil && n >= 0 {
		return n, nil
	}
	part := sizePattern.FindStringSubmatch(strings.ToLower(text))
	if part == nil {
		return 0, fault.Invalid("%.64q is not a size such as 4096, 20MB or 1.5GiB", text)
	}
	n, _ := strconv.ParseFloat(part[1], 64)
	if part[2] != "" {
		base := 1000.0
		if part[3] != "" {
			base = 1024
		}
		n *= math.Pow(base, float64(1+strings.Index("kmgt", part[2])))
	}
	if n >= math.MaxInt64 {
		return 0, fault.Invalid("%.64q is too large a size", text)
	}
	return int64(math.Round(n)), nil
}

// TimeLayout is RFC 3339 with milliseconds.
const TimeLayout = "2006-01-02T15:04:05.000Z07:00"

// ParseTime reads a date, or a date and time as RFC 3339 or SQLite write them. Without a zone it is UTC.
func ParseTime(text string) (time.Time, error) {
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04Z07:00", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.Parse(layout, strings.Replace(text, " ", "T", 1)); err == nil {
			return t, nil
		}
	}
	return time.Time{}, fault.Invalid("%.64q is not a time such as 2026-12-25T08:30:00Z", text)
}
