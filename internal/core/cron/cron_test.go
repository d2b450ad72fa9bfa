package cron_test

import (
	"errors"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/coney/coney/internal/core/cron"
	"github.com/coney/coney/message"
)

func TestTheRunsAfterATime(t *testing.T) {
	for _, c := range []struct{ why, expression, zone, after, want string }{
		{"a skipped time runs at the change", "30 2 * * *", "Europe/Berlin", "2027-03-27T12:00+01:00", "2027-03-28T03:00+02:00 2027-03-29T02:30+02:00"},
		{"several skipped times run once", "*/20 2 * * *", "Europe/Berlin", "2027-03-27T12:00+01:00", "2027-03-28T03:00+02:00 2027-03-29T02:00+02:00"},
		{"a repeated time runs once", "30 2 * * *", "Europe/Berlin", "2027-10-30T12:00+02:00", "2027-10-31T02:30+02:00 2027-11-01T02:30+01:00"},
		{"also when it is asked in the second hour", "30 2 * * *", "Europe/Berlin", "2027-10-31T02:10+01:00", "2027-11-01T02:30+01:00"},
		{"the hour after the repeated one runs", "0 3 * * *", "Europe/Berlin", "2027-10-30T12:00+02:00", "2027-10-31T03:00+01:00 2027-11-01T03:00+01:00"},
		{"every hour keeps its rhythm in autumn", "30 * * * *", "Europe/Berlin", "2027-10-31T02:00+02:00", "2027-10-31T02:30+02:00 2027-10-31T02:30+01:00 2027-10-31T03:30+01:00"},
		{"and in spring", "30 * * * *", "Europe/Berlin", "2027-03-28T01:00+01:00", "2027-03-28T01:30+01:00 2027-03-28T03:30+02:00"},
		{"midnight can be skipped", "@daily", "America/Santiago", "2027-09-04T12:00-04:00", "2027-09-05T01:00-03:00 2027-09-06T00:00-03:00"},
		{"a change can be half an hour", "45 1 * * *", "Australia/Lord_Howe", "2027-04-03T12:00+11:00", "2027-04-04T01:45+11:00 2027-04-05T01:45+10:30"},
		{"a run can be several changes away", "0 0 29 2 *", "America/New_York", "2028-03-01T00:00-05:00", "2032-02-29T00:00-05:00"},
		{"either day field matches, as in a crontab", "0 0 13 * fri", "UTC", "2027-01-07T00:00Z", "2027-01-08T00:00Z 2027-01-13T00:00Z"},
		{"7 is Sunday", " 0 9 * * 7\r\n", "UTC", "2027-01-01T00:00Z", "2027-01-03T09:00Z"},
		{"an interval ignores the change", "@every 90m", "Europe/Berlin", "2027-03-28T01:00+01:00", "2027-03-28T03:30+02:00"},
	} {
		parse := func(text string) time.Time {
			parsed, err := time.Parse("2006-01-02T15:04Z07:00", text)
			if err != nil {
				t.Fatal(err)
			}
			return parsed
		}
		rule, err := cron.Parse(c.expression, c.zone)
		if err != nil {
			t.Fatalf("%s: %v", c.why, err)
		}
		at := parse(c.after)
		for want := range strings.FieldsSeq(c.want) {
			if at = rule.Next(at); !at.Equal(parse(want)) {
				t.Errorf("%s: got %v, want %s", c.why, at, want)
			}
		}
	}
}

func TestADailyRuleRunsOnceOnEachDay(t *testing.T) {
	for _, zone := range []string{"Europe/London", "America/Havana", "Australia/Lord_Howe", "Africa/Casablanca"} {
		location, _ := time.LoadLocation(zone)
		for _, expression := range []string{"0 0 * * *", "30 0 * * *", "30 1 * * *", "15 2 * * *", "59 23 * * *"} {
			rule, err := cron.Parse(expression, zone)
			if err != nil {
				t.Fatal(err)
			}
			at := time.Date(2039, 12, 31, 23, 59, 59, 0, location) // past the listed changes, and over the end of a leap year
			for day := range 800 {
				at = rule.Next(at)
				if got, want := at.In(location).Format(time.DateOnly), time.Date(2040, 1, 1+day, 0, 0, 0, 0, time.UTC).Format(time.DateOnly); got != want {
					t.Fatalf("%s in %s ran at %v, want a run on %s", expression, zone, at.In(location), want)
				}
			}
		}
	}
}

func TestWhatIsRefused(t *testing.T) {
	for _, c := range [][2]string{
		{"", ""}, {"* * * *", ""}, {"60 * * * *", ""}, {"*/0 * * * *", ""}, {"@reboot", ""}, {"@every 1500ms", ""}, {"@every -1h", ""},
		{"TZ=UTC * * * * *", ""}, {"CRON_TZ=UTC @daily", ""}, {strings.Repeat("1,", 200) + "1 * * * *", ""},
		{"@daily", "Mars/Olympus"}, {"@daily", "../../etc/passwd"},
	} {
		if _, err := cron.Parse(c[0], c[1]); !errors.Is(err, message.ErrInvalid) {
			t.Errorf("%q in %q gave %v", c[0], c[1], err)
		}
	}
}
