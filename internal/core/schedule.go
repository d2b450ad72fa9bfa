package core

import (
	"cmp"
	"time"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/core/cron"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// maxSchedules is the most schedules in a vhost.
const maxSchedules = 1000

// The rules for the runs of a schedule that were missed; broker.Missed explains them.
const (
	MissedOnce = "once"
	MissedSkip = "skip"
	MissedAll  = "all"
)

// ScheduleOptions are a schedule's settings, apart from its message.
type ScheduleOptions struct {
	Zone   string `opt:"zone" help:"the time zone, such as Europe/Berlin or UTC (default: the broker's local time)"`
	Missed string `opt:"missed" help:"for runs that were missed while the broker was stopped or asleep: once (the default) makes up one, skip none, and all each"`
}

// ScheduleInfo describes a schedule.
type ScheduleInfo struct {
	Name     string `opt:"name,always"`
	Cron     string `opt:"cron,always"`
	Target   string `opt:"target,always"`
	Exchange string `opt:"exchange"`
	ScheduleOptions
	Next  time.Time `opt:"next"`
	Last  time.Time `opt:"last"`
	Error string    `opt:"error"`
}

// schedule publishes a message whenever its rule is due. The message stays in the file.
type schedule struct {
	scheduleRow
	vhost   *vhost
	options ScheduleOptions
	rule    *cron.Rule // nil if this machine does not know the zone
	madeUp  int        // how many missed runs have been made up in a row
	timer   store.Task
}

type scheduleRow struct {
	Key                                   int64
	VhostID                               int64 `db:"vhost_id"`
	Name, Cron, Options, Exchange, Target string
	Next, Last, Planned                   int64 // wall times
	Error                                 string
}

var (
	insertSchedule = store.SQL("schedule.add", `INSERT OR REPLACE INTO schedule (key, vhost_id, name, cron, options, next_run, last_run, planned, error,
		time, checksum, flags, exchange, routing_key, properties, headers, body) VALUES (?, ?, ?, ?, ?, ?, ?, ?, '', ?, ?, ?, ?, ?, ?, ?, ?)`)
	saveScheduleRun = store.SQL("schedule.run", `UPDATE schedule SET next_run = ?, last_run = ?, planned = ?, error = ? WHERE key = ?`)
	deleteSchedule  = store.SQL("schedule.delete", `DELETE FROM schedule WHERE key = ?`)
	selectSchedules = store.SQL("schedule.load", `SELECT key, vhost_id, name, cron, options, coalesce(exchange, '') AS exchange,
		coalesce(routing_key, '') AS target, next_run AS next, last_run AS last, planned, error FROM schedule`)
	readScheduled = store.MessageQuery{
		Statement: store.SQL("schedule.read", `SELECT `+format.MessageColumns+`, 0, 0 FROM schedule WHERE key = ?`),
		Finish:    func(*store.MessageRow, int64, int64) {},
	}
)

func (b *Broker) loadSchedules(tx *store.Tx, vhosts map[int64]*vhost) {
	for _, row := range store.Select[scheduleRow](tx, selectSchedules) {
		c := &schedule{scheduleRow: row, vhost: vhosts[row.VhostID]}
		if c.vhost == nil || b.vhosts[c.vhost.name] != c.vhost { // the row is garbage of a deleted vhost
			continue
		}
		var err error
		if c.options, err = option.FromJSON[ScheduleOptions](row.Options); err == nil {
			c.rule, err = cron.Parse(row.Cron, c.options.Zone)
		}
		if err != nil {
			c.Error = err.Error()
			tx.Log.Warn("a schedule cannot run", "schedule", c.Name, "vhost", c.vhost.name, "cause", err)
		}
		c.register(tx)
	}
}

func (c *schedule) register(tx *store.Tx) {
	if c.vhost.schedules == nil {
		c.vhost.schedules = map[string]*schedule{}
	}
	c.vhost.schedules[c.Name], c.timer.Do = c, c.runIfDue
	c.start(tx)
}

// SetSchedule creates or replaces a schedule that publishes m. If the schedule keeps its expression and its zone, it also
// keeps its next run. So an app may set its schedules at every start, and no missed run is forgotten.
func (s *Session) SetSchedule(tx *store.Tx, name, expression string, options ScheduleOptions, m *message.Message) (ScheduleInfo, error) {
	v, err := s.vhostFor(auth.MayConfigure, name)
	if err != nil {
		return ScheduleInfo{}, err
	}
	rule, err := cron.Parse(expression, options.Zone)
	if err := cmp.Or(codec.CheckName("schedule", name), err, options.check()); err != nil {
		return ScheduleInfo{}, err
	}
	next := rule.Next(time.UnixMilli(tx.Wall()))
	if next.IsZero() {
		return ScheduleInfo{}, fault.Invalid("the cron expression %q names no day that exists", expression)
	}
	if m, err = s.checkScheduled(v, m); err != nil {
		return ScheduleInfo{}, err
	}
	old := v.schedules[name]
	if old == nil && len(v.schedules) >= maxSchedules {
		return ScheduleInfo{}, fault.New(message.ErrLimit, "a vhost has at most %d schedules", maxSchedules)
	}
	c := &schedule{vhost: v, options: options, rule: rule, scheduleRow: scheduleRow{
		Name: name, Cron: expression, Options: option.JSON(options), Exchange: m.Exchange, Target: m.Key, Next: next.UnixMilli(), Planned: tx.Wall(),
	}}
	if old != nil && old.Cron == expression && old.options == options && old.publishes(tx, m) {
		return old.info(), nil // nothing is written, so an app can start on a full disk
	}
	if err := s.roomToDeclare(tx, len(name)+storedSize(m)); err != nil {
		return ScheduleInfo{}, err
	}
	c.replace(tx, old, m)
	return c.info(), nil
}

func (o ScheduleOptions) check() error {
	if o.Missed != "" && o.Missed != MissedOnce && o.Missed != MissedSkip && o.Missed != MissedAll {
		return fault.Invalid("missed %.64q is not once, skip or all", o.Missed)
	}
	return nil
}

// checkScheduled says why the session cannot have m published later, or returns m as the schedule stores it. The
// session's rights are checked only now, as they are for a binding.
func (s *Session) checkScheduled(v *vhost, m *message.Message) (*message.Message, error) {
	if err := s.CheckMessage(m); err != nil {
		return nil, err
	}
	d := v.destinations[m.Key]
	switch byName := m.Exchange == ""; {
	case m.Delay != 0 || !m.At.IsZero() || m.DedupID != "":
		return nil, fault.Invalid("the message of a schedule takes no delay, time or deduplication id")
	case s.TiedOrigin() != "":
		return nil, s.refusal("is tied to an origin, and the messages of a schedule have none")
	case byName && (d == nil || d.usedBy != nil):
		return nil, noDestination(AnyKind, m.Key)
	case byName:
		if err := cmp.Or(d.refuseList(), d.checkUnique(m)); err != nil {
			return nil, err
		}
	}
	return applyUniqueKey(m)
}

// message returns what the schedule publishes, or nil if its row is damaged.
func (c *schedule) message(tx *store.Tx) *message.Message {
	for _, row := range tx.ReadMessages(nil, readScheduled, "", c.Key) {
		return row.Message
	}
	return nil
}

func (c *schedule) publishes(tx *store.Tx, m *message.Message) bool {
	stored := c.message(tx)
	return stored != nil && format.SameMessage(stored, m)
}

// replace stores a new schedule in the place of old, which may be nil.
func (c *schedule) replace(tx *store.Tx, old *schedule, m *message.Message) {
	if old == nil {
		c.Key = tx.NewID()
	} else {
		tx.Cancel(&old.timer)
		c.Key, c.Last = old.Key, old.Last
		if old.Cron == c.Cron && old.options.Zone == c.options.Zone {
			c.Next, c.Planned = old.Next, old.Planned
		}
	}
	row := tx.NewMessageRow(c.Key, m, "")
	columns := tx.Encode(&row)
	tx.Exec(insertSchedule, c.Key, c.vhost.id, c.Name, c.Cron, c.Options, c.Next, c.Last, c.Planned, row.Time, columns.Checksum, int64(row.Flags),
		store.Null(columns.Exchange), store.Null(columns.Key), store.Null(columns.Properties), store.Null(columns.Headers), columns.Body)
	c.register(tx)
}

// DeleteSchedule deletes a schedule. The messages that it has published stay.
func (s *Session) DeleteSchedule(tx *store.Tx, name string) error {
	c, err := s.findSchedule(name)
	if err != nil {
		return err
	}
	tx.Cancel(&c.timer)
	tx.Exec(deleteSchedule, c.Key)
	delete(c.vhost.schedules, name)
	return nil
}

// findSchedule finds a schedule that the session may configure.
func (s *Session) findSchedule(name string) (*schedule, error) {
	v, err := s.vhostFor(auth.MayConfigure, name)
	if err != nil {
		return nil, err
	}
	if c := v.schedules[name]; c != nil {
		return c, nil
	}
	return nil, fault.New(message.ErrNotFound, "no schedule named %.255q", name)
}

// Schedule describes a schedule, and returns its message. The session needs the rights to configure the schedule, and to
// read from where the message is published.
func (s *Session) Schedule(tx *store.Tx, name string) (ScheduleInfo, *message.Message, error) {
	c, err := s.findSchedule(name)
	if err == nil {
		err = s.Permit(auth.MayRead, cmp.Or(c.Exchange, c.Target))
	}
	if err == nil && c.Exchange != "" {
		err = s.permitTopic(auth.MayRead, c.Exchange, c.Target)
	}
	if err != nil {
		return ScheduleInfo{}, nil, err
	}
	m := c.message(tx)
	if m == nil {
		return ScheduleInfo{}, nil, fault.New(message.ErrNotFound, "the message of schedule %q is damaged", name)
	}
	return c.info(), m, nil
}

func (v *vhost) dropSchedules(tx *store.Tx) {
	for _, c := range v.schedules {
		tx.Cancel(&c.timer)
	}
	if len(v.schedules) > 0 {
		tx.Discard(store.Schedules, v.id, v.id)
	}
}

// Schedules describes the schedules whose names the session may see, sorted by name.
func (s *Session) Schedules() (all []ScheduleInfo, _ error) {
	v, err := s.vhostToDescribe()
	if err != nil {
		return nil, err
	}
	for _, c := range byName(v.schedules) {
		if s.sees(v.name, c.Name) {
			all = append(all, c.info())
		}
	}
	return all, nil
}

func (c *schedule) info() ScheduleInfo {
	info := ScheduleInfo{Name: c.Name, Cron: c.Cron, Target: c.Target, Exchange: c.Exchange, ScheduleOptions: c.options, Error: c.Error}
	info.Missed = cmp.Or(info.Missed, MissedOnce)
	if c.Next != 0 {
		info.Next = time.UnixMilli(c.Next)
	}
	if c.Last != 0 {
		info.Last = time.UnixMilli(c.Last)
	}
	return info
}
