package endure

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

func TestClockChangesDoNotMoveDeadlines(t *testing.T) {
	year := func(y int) time.Time { return time.Date(y, 1, 1, 0, 0, 1, 0, time.UTC) }
	now := year(2026)
	for name, story := range map[string]struct {
		start, then time.Time
		// stopped makes the clock change while the broker is not running.
		stopped bool
	}{
		"a step back":                  {now, now.Add(-3 * time.Hour), false},
		"a step forward, or a suspend": {now, now.Add(72 * time.Hour), false},
		"1970 is corrected":            {year(1970), now, false},
		"1970, and the next boot":      {year(1970), now, true},
		"a boot in 1970":               {now, year(1970), true},
		"a jump to 2099":               {now, year(2099), false},
		"a boot in 2099":               {now, year(2099), true},
		"2099 is corrected":            {year(2099), now, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d := newDevice(t, story.start)
				d.publish()
				time.Sleep(30 * time.Minute)
				if story.stopped {
					must(t, d.Close())
				}
				d.setClock(story.then)
				if story.stopped {
					d.boot()
				}
				d.publish()
				d.expect(2, 0)
				time.Sleep(10 * time.Minute)
				d.setClock(now.Add(40 * time.Minute))
				d.publish()
				must(t, d.Close())
				d.boot()

				time.Sleep(19 * time.Minute)
				d.expect(3, 0)
				time.Sleep(10 * time.Minute) // the first message is now over an hour old, by more than a segment's span
				d.expect(2, 1)
				time.Sleep(40 * time.Minute)
				d.expect(0, 3)
				d.publish()
				if all, err := contents(t, d.Broker, "aging"); err != nil || len(all) != 1 || !all[0].Time.Equal(now.Add(109*time.Minute)) {
					t.Errorf("after the correction the stream has %v: %v", all, err)
				}
			})
		})
	}
}

// device is a broker whose wall clock can be set. Its TTL, its delays and its retention are all one hour.
type device struct {
	*server
	path   string
	skew   atomic.Int64
	lastID message.ID
}

func newDevice(t *testing.T, start time.Time) *device {
	t.Helper()
	d := &device{server: &server{t: t}, path: brokertest.Path(t)}
	d.setClock(start)
	d.boot()
	must(t, d.DeclareQueue(t.Context(), "expiring", queue.Options{MessageTTL: new(time.Hour)}))
	must(t, d.DeclareQueue(t.Context(), "delayed", queue.Options{}))
	must(t, d.DeclareStream(t.Context(), "aging", stream.Options{MaxAge: time.Hour}))
	return d
}

func (d *device) setClock(to time.Time) { d.skew.Store(int64(time.Until(to))) }

func (d *device) boot() {
	options := core.Config{Clock: func() time.Time { return time.Now().Add(time.Duration(d.skew.Load())) }}
	d.server = open(d.t, d.path, options)
}

func (d *device) publish() {
	d.t.Helper()
	all := d.Begin()
	all.Publish("aging", message.Message{})
	all.Publish("expiring", message.Message{})
	all.Publish("delayed", message.Message{Delay: time.Hour})
	receipts, err := all.Commit(d.t.Context())
	must(d.t, err)
	if receipts[0].ID.Compare(d.lastID) <= 0 {
		d.t.Errorf("id %s follows %s", receipts[0].ID, d.lastID)
	}
	d.lastID = receipts[0].ID
}

func (d *device) expect(kept, due int) {
	d.t.Helper()
	synctest.Wait()
	for name, want := range map[string]int{"aging": kept, "expiring": kept, "delayed": due} {
		if all, err := contents(d.t, d.Broker, name); err != nil || len(all) != want {
			d.t.Errorf("%s has %d messages, want %d: %v", name, len(all), want, err)
		}
	}
}
