package broker_test

import (
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
)

// laptop is a jobsApp whose wall clock can jump, as it does when the lid is opened. It starts at midnight UTC.
type laptop struct {
	jobsApp
	ahead atomic.Int64
}

var newYear = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

func withLaptop(t *testing.T, test func(*laptop)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		l := &laptop{jobsApp: jobsApp{t: t, path: brokertest.Path(t)}}
		l.ahead.Store(int64(time.Until(newYear)))
		l.open()
		must(t, l.DeclareQueue(background, "jobs", queue.Options{}))
		test(l)
	})
}

func (l *laptop) open() {
	l.Broker = brokertest.OpenConfig(l.t, l.path, core.Config{Clock: func() time.Time { return time.Now().Add(time.Duration(l.ahead.Load())) }})
}

// jump sets the wall clock, and waits until the broker has noticed.
func (l *laptop) jump(by time.Duration) {
	synctest.Wait()
	l.ahead.Add(int64(by))
	time.Sleep(10 * time.Second)
}

// killFor kills the broker, and starts it again after a while.
func (l *laptop) killFor(d time.Duration) {
	synctest.Wait()
	crashed := brokertest.Path(l.t)
	copyLiveFile(l.t, l.path, crashed)
	must(l.t, l.Close())
	time.Sleep(d)
	l.path = crashed
	l.open()
}

// wantRuns takes the jobs out of the queue, and checks for how many hours after the start each was planned.
func (l *laptop) wantRuns(hours ...int64) {
	l.t.Helper()
	var got []int64
	for _, m := range l.stored("jobs") {
		got = append(got, (m.Timestamp-newYear.Unix())/3600)
	}
	_, err := l.PurgeQueue(background, "jobs")
	if err != nil || !slices.Equal(got, hours) {
		l.t.Errorf("the runs were for the hours %v (%v), want %v", got, err, hours)
	}
}

var hourly = broker.Schedule{Cron: "@hourly", Zone: "UTC", Target: "jobs"}

func TestMissedRuns(t *testing.T) {
	for rule, madeUp := range map[broker.Missed][]int64{"": {2}, broker.MissedSkip: nil, broker.MissedAll: {2, 3, 4}} {
		for name, away := range map[string]func(*laptop, time.Duration){"closed": (*laptop).killFor, "asleep": (*laptop).jump} {
			t.Run(string(rule)+" "+name, func(t *testing.T) {
				withLaptop(t, func(l *laptop) {
					t := l.t
					schedule := hourly
					schedule.Missed = rule
					must(t, l.SetSchedule(background, "s", schedule))
					time.Sleep(time.Hour)
					l.killFor(0)
					l.wantRuns(1)
					away(l, 3*time.Hour+30*time.Minute)
					schedule.Message.Body = []byte("version 2")
					must(t, l.SetSchedule(background, "s", schedule))
					l.wantRuns(madeUp...)
					time.Sleep(30 * time.Minute)
					l.wantRuns(5)
				})
			})
		}
	}
}

func TestAScheduleAndAWrongClock(t *testing.T) {
	withLaptop(t, func(l *laptop) {
		t := l.t
		const year = 365 * 24 * time.Hour
		must(t, l.SetSchedule(background, "s", hourly))
		time.Sleep(time.Hour)
		l.jump(-30 * time.Minute)
		time.Sleep(time.Hour)
		l.wantRuns(1)

		l.jump(-57 * year) // the clock has not been set
		time.Sleep(time.Hour)
		l.jump(57*year - time.Hour)
		l.wantRuns()

		l.jump(70 * year)
		l.jump(-70 * year)
		time.Sleep(90 * time.Minute)
		l.wantRuns(2, 2, 3) // a run is made up in the wrong year, and the schedule then goes on
	})
}

func TestAScheduleThatIsSetBeforeTheClockMissesNothing(t *testing.T) {
	withLaptop(t, func(l *laptop) {
		t := l.t
		l.jump(-time.Duration(newYear.UnixNano()))
		must(t, l.SetSchedule(background, "s", broker.Schedule{Cron: "@hourly", Zone: "UTC", Missed: broker.MissedAll, Target: "jobs"}))
		l.jump(time.Duration(newYear.UnixNano()))
		time.Sleep(time.Hour)
		l.wantRuns(1)
	})
}

func TestNoMoreThanAThousandRunsAreMadeUp(t *testing.T) {
	withLaptop(t, func(l *laptop) {
		t := l.t
		must(t, l.SetSchedule(background, "s", broker.Schedule{Cron: "* * * * *", Missed: broker.MissedAll, Target: "jobs"}))
		l.jump(30 * 24 * time.Hour)
		l.wantCounts(1000, 0)
	})
}

func TestAScheduleWaitsForItsTarget(t *testing.T) {
	withLaptop(t, func(l *laptop) {
		t := l.t
		schedule := hourly
		schedule.Message.Unique = "tidy"
		must(t, errors.Join(l.SetSchedule(background, "s", schedule), l.DeleteQueue(background, "jobs", broker.DeleteOptions{})))
		time.Sleep(90 * time.Minute)
		if all, err := l.Schedules(background); err != nil || all[0].Error != `no queue or stream named "jobs"` || !all[0].Last.IsZero() {
			t.Errorf("got %+v and %v", all, err)
		}
		must(t, l.DeclareQueue(background, "jobs", queue.Options{}))
		time.Sleep(2 * time.Hour)
		l.wantRuns(1) // the later runs were duplicates
		if all, err := l.Schedules(background); err != nil || all[0].Error != "" || !all[0].Next.Equal(newYear.Add(4*time.Hour)) {
			t.Errorf("got %+v and %v", all, err)
		}
		must(t, l.DeleteSchedule(background, "s"))
		l.killFor(5 * time.Hour)
		l.wantRuns()
		wantError(t, l.DeleteSchedule(background, "s"), message.ErrNotFound)
	})
}

func TestADeletedVhostTakesItsSchedules(t *testing.T) {
	withLaptop(t, func(l *laptop) {
		t := l.t
		create := func() {
			must(t, errors.Join(l.DeclareVhost(background, "v"), l.In("v").DeclareQueue(background, "jobs", queue.Options{})))
		}
		create()
		must(t, errors.Join(l.In("v").SetSchedule(background, "s", hourly), l.DeleteVhost(background, "v")))
		create()
		time.Sleep(time.Hour)
		l.killFor(time.Hour)
		all, err := l.In("v").Schedules(background)
		if info, _ := l.In("v").Queue(background, "jobs"); err != nil || len(all) > 0 || info.Ready > 0 {
			t.Errorf("%d runs, and the schedules %+v (%v)", info.Ready, all, err)
		}
	})
}

func TestATimeFollowsTheWallClockAndADelayDoesNot(t *testing.T) {
	withLaptop(t, func(l *laptop) {
		t := l.t
		nine := newYear.Add(9 * time.Hour)
		l.add(message.Message{Timestamp: nine.Unix(), At: nine, Unique: "nine"})
		l.add(message.Message{Timestamp: newYear.Unix(), Delay: 9 * time.Hour})
		l.add(message.Message{Timestamp: newYear.Unix() - 3600, At: newYear.Add(-time.Hour)})
		l.wantRuns(-1)
		l.jump(-2 * time.Hour)
		l.killFor(0)
		time.Sleep(10 * time.Hour)
		l.wantRuns(0)
		if job, err := l.Job(background, "jobs", "nine"); err != nil || !job.Due.Equal(nine) {
			t.Errorf("the job is due at %v (%v)", job.Due, err)
		}
		l.jump(time.Hour)
		l.wantRuns(9)
	})
}
