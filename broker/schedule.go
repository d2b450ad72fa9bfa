package broker

import (
	"context"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Schedule publishes a message again and again. It is stored in the file, and publishes once for each run, also across
// restarts and changes to summer time.
type Schedule struct {
	// Cron says when: five fields as in a crontab, such as "30 2 * * mon-fri"; six, with the seconds first; or @hourly,
	// @daily, @weekly, @monthly, @yearly or "@every 90m".
	Cron string
	// Zone is a time zone, such as "Europe/Berlin". The default is the local time of the machine that runs the broker.
	Zone string
	// Missed is the rule for the runs that come due while the broker is closed or the computer sleeps.
	Missed Missed
	// Target and Message are the arguments of [Vhost.Publish]. Give the message a Unique key, to leave a run out while the
	// job of an earlier run waits or runs. Unless the message has a Timestamp, it gets the time for which its run was planned.
	Target  string
	Message message.Message
}

// Missed says what a schedule does about the runs that it has missed.
type Missed string

// The values of [Schedule.Missed].
const (
	// MissedOnce makes one run for all those that were missed. It is the default.
	MissedOnce Missed = core.MissedOnce
	// MissedSkip leaves out a run that is more than a minute late.
	MissedSkip Missed = core.MissedSkip
	// MissedAll makes up each run, or the first 1,000 of them.
	MissedAll Missed = core.MissedAll
)

// ScheduleInfo describes a schedule.
type ScheduleInfo struct {
	Name, Cron, Zone string
	Missed           Missed
	// Target is a queue or a stream, or if Exchange is set a routing key.
	Target, Exchange string
	// Next is the time of the next run. Last is that of the last one, or zero.
	Next, Last time.Time
	// Error says why the last run could not publish its message, or is empty.
	Error string
}

// SetSchedule creates or replaces a schedule. A schedule that keeps its Cron and its Zone also keeps its next run. So an app
// can call SetSchedule at every start, and a run that was missed meanwhile is not forgotten.
func (v *Vhost) SetSchedule(ctx context.Context, name string, schedule Schedule) error {
	p, err := v.publication(schedule.Target, &schedule.Message)
	if err != nil {
		return err
	}
	return v.do(ctx, func(tx *store.Tx, s *core.Session) error {
		_, err := s.SetSchedule(tx, name, schedule.Cron, core.ScheduleOptions{Zone: schedule.Zone, Missed: string(schedule.Missed)}, p.Message)
		return err
	})
}

// DeleteSchedule deletes a schedule. The messages that it has published stay.
func (v *Vhost) DeleteSchedule(ctx context.Context, name string) error {
	return v.do(ctx, func(tx *store.Tx, s *core.Session) error { return s.DeleteSchedule(tx, name) })
}

// Schedules describes all the schedules, sorted by name.
func (v *Vhost) Schedules(ctx context.Context) ([]ScheduleInfo, error) {
	all, err := ask(ctx, v, func(_ *store.Tx, s *core.Session) ([]core.ScheduleInfo, error) { return s.Schedules() })
	return convert(all, func(s core.ScheduleInfo) ScheduleInfo {
		return ScheduleInfo{s.Name, s.Cron, s.Zone, Missed(s.Missed), s.Target, s.Exchange, s.Next, s.Last, s.Error}
	}), err
}
