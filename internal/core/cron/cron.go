// Package cron says when a crontab expression is due in a time zone. When the clocks change, it follows the cron of Unix:
//
//   - A rule for certain hours runs once for each day. If its time is skipped, it runs at the moment of the change. If
//     its time comes twice, it runs the first time.
//   - A rule for every hour keeps its rhythm, and so runs in both of two repeated hours.
package cron

import (
	"strings"
	"time"

	crontab "github.com/netresearch/go-cron"

	"github.com/coney/coney/internal/fault"
)

// Rule is a parsed expression with its time zone.
type Rule struct {
	spec      crontab.Schedule
	zone      *time.Location
	everyHour bool
}

const longestExpression = 255

// Parse reads an expression of five fields, or six with the seconds first, or one such as @daily or "@every 90m". An
// empty zone is this machine's.
func Parse(expression, zone string) (*Rule, error) {
	if len(expression) > longestExpression || strings.Contains(expression, "TZ=") {
		return nil, fault.Invalid("a cron expression has at most %d bytes and no time zone; the option zone gives that", longestExpression)
	}
	const syntax = crontab.SecondOptional | crontab.Minute | crontab.Hour | crontab.Dom | crontab.Month | crontab.Dow |
		crontab.Descriptor | crontab.DowOrDom
	spec, err := crontab.MustNewParser(syntax).WithMaxSearchYears(9).Parse(strings.TrimSpace(expression)) // 29 February can be 8 years away
	if err != nil {
		return nil, fault.Invalid(`%q is not a cron expression such as "30 2 * * mon-fri" or @daily: %v`, expression, err)
	}
	if _, interval, isEvery := strings.Cut(expression, "@every "); isEvery {
		if d, _ := time.ParseDuration(strings.TrimSpace(interval)); d%time.Second != 0 { // the parser would round it
			return nil, fault.Invalid("the interval of %q is not a whole number of seconds", expression)
		}
	}
	r := &Rule{spec: spec, zone: time.Local, everyHour: true}
	if fields, hasFields := spec.(*crontab.SpecSchedule); hasFields {
		const allHours = 1<<24 - 1
		fields.Location, r.everyHour = time.UTC, fields.Hour&allHours == allHours
	}
	if zone != "" {
		if r.zone, err = time.LoadLocation(zone); err != nil {
			return nil, fault.Invalid("%.64q is not a time zone such as Europe/Berlin or UTC", zone)
		}
	}
	return r, nil
}

// Next returns the first run after a time, or the zero time if there is none.
func (r *Rule) Next(after time.Time) time.Time {
	if _, hasFields := r.spec.(*crontab.SpecSchedule); !hasFields {
		return r.spec.Next(after) // @every does not depend on the zone
	}
	// Each turn looks at one span of time in which the zone's offset is the same.
	for in := after.In(r.zone); ; {
		start, end := in.ZoneBounds()
		if !end.IsZero() && !end.After(in) { // on the last day of a leap year, ZoneBounds can give an end that has passed
			end = in.Add(24 * time.Hour)
		}
		offset := offsetAt(in)
		if repeated := offsetAt(start.Add(-time.Second)) - offset; !start.IsZero() && !r.everyHour && repeated > 0 {
			after = latest(after, start.Add(repeated-time.Second))
		}
		next := r.spec.Next(after.UTC().Add(offset)) // the parser sees the local time as if it were UTC
		if next.IsZero() {
			return next
		}
		next = next.Add(-offset)
		if end.IsZero() || next.Before(end) {
			return next
		}
		if skipped := offsetAt(end) - offset; !r.everyHour && next.Before(end.Add(skipped)) {
			return end
		}
		in, after = end, end.Add(-time.Second)
	}
}

func offsetAt(t time.Time) time.Duration {
	_, seconds := t.Zone()
	return time.Duration(seconds) * time.Second
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
