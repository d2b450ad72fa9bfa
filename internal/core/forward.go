package core

import (
	"cmp"
	"context"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/coney/coney/internal/certs"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// ForwardOptions are a forwarding rule's settings; broker.ForwardOptions explains them.
type ForwardOptions struct {
	Name     string          `opt:"name" help:"the rule's own name (default: the source's)"`
	As       string          `opt:"as" help:"the queue or stream on the far side (default: the source's name)"`
	Exchange string          `opt:"exchange" help:"publish to this exchange on the far side instead, with each message's own key"`
	From     stream.Position `opt:"from" help:"in a stream, where to start: first (the default), next, an offset, an id, a time or an age"`
	Origin   string          `opt:"origin" help:"the origin that a far coney shows (default: this machine's name)"`
	Timeout  time.Duration   `opt:"timeout" help:"how long a silent link is trusted (default 30s)"`
}

// ForwardInfo describes a rule; broker.ForwardInfo explains it.
type ForwardInfo struct {
	Name      string    `opt:"name,always"`
	Source    string    `opt:"source,always"`
	URL       string    `opt:"url,always"`
	As        string    `opt:"as"`
	Exchange  string    `opt:"exchange"`
	State     string    `opt:"state,always"`
	Lag       int64     `opt:"lag,always"`
	Error     string    `opt:"error"`
	ErrorTime time.Time `opt:"error-time"`
}

// forward is a forwarding rule. Package transport/forward sends its messages, which it reads through an [Outflow].
type forward struct {
	id        int64
	source    *Destination
	url       url.URL // with its password
	options   ForwardOptions
	identity  string // a queue's identity as an origin; a stream has its own
	failure   string
	failureAt int64
	up        bool
	outflow   *Outflow
}

// forwards holds the rules, in the order of their ids.
type forwards struct {
	rules   []*forward
	running bool
	changed chan struct{}
}

func (f *forwards) add(rule *forward) {
	f.rules, rule.source.forwarded = append(f.rules, rule), true
	rule.source.asForwardSource().ruleAdded()
}

func (f *forwards) notifyChanged() {
	if f.changed != nil {
		close(f.changed)
		f.changed = nil
	}
}

type forwardRow struct {
	ID                                      int64
	SourceID                                int64 `db:"source_id"`
	ErrorTime                               int64 `db:"error_time"`
	URL, Options, Identity, Error, Password string
}

var (
	// This also reads forward_login. That is safe, since no write to that table is buffered while the broker loads.
	selectForwards = store.SQL("forward.load", `SELECT id, source_id, url, options, identity, error, error_time,
		coalesce((SELECT password FROM forward_login WHERE forward_id = id), '') AS password FROM forward ORDER BY id`)
	saveForward = store.SQL("forward.save",
		`INSERT OR REPLACE INTO forward (id, source_id, url, options, identity, error, error_time) VALUES (?, ?, ?, ?, ?, ?, ?)`)
	deleteForward      = store.SQL("forward.delete", `DELETE FROM forward WHERE id = ?`)
	saveForwardLogin   = store.SQL("forward_login.save", `INSERT OR REPLACE INTO forward_login (forward_id, password) VALUES (?, ?)`)
	deleteForwardLogin = store.SQL("forward_login.delete", `DELETE FROM forward_login WHERE forward_id = ?`)
)

func (b *Broker) loadForwards(tx *store.Tx) {
	b.forwards.rules = nil
	b.forwards.notifyChanged()
	for _, row := range store.Select[forwardRow](tx, selectForwards) {
		source := b.destinations[row.SourceID]
		options, err := option.FromJSON[ForwardOptions](row.Options)
		target, urlErr := parseForwardURL(row.URL)
		if err != nil || urlErr != nil || source == nil || source.asForwardSource() == nil {
			tx.Fail(store.Damaged("forwarding rule %d cannot be read", row.ID))
			return
		}
		if row.Password != "" {
			target.User = url.UserPassword(target.User.Username(), row.Password)
		}
		b.forwards.add(&forward{
			id: row.ID, source: source, url: *target, options: options, identity: row.Identity, failure: row.Error, failureAt: row.ErrorTime,
		})
	}
}

// parseForwardURL never quotes the URL in an error, since the URL may contain a password.
func parseForwardURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || len(text) > 2048 || u.Hostname() == "" || u.Fragment != "" ||
		!slices.Contains([]string{"coney", "coneys", "amqp", "amqps"}, u.Scheme) {
		return nil, fault.Invalid("the target is not a URL such as coney://host:5680 or amqp://user:password@host:5672/vhost")
	}
	files, _, err := certs.FromURL(u)
	for _, path := range []string{files.CA, files.Cert, files.Key} {
		if path != "" && !filepath.IsAbs(path) && !strings.HasPrefix(path, "/") {
			return nil, fault.Invalid("%q is not a full path, which a rule needs since a server reads it later", path)
		}
	}
	return u, err
}

func (f *forward) publicURL() string {
	u := f.url
	if u.User != nil {
		u.User = url.User(u.User.Username())
	}
	return u.String()
}

func (f *forward) save(tx *store.Tx) {
	tx.Exec(saveForward, f.id, f.source.id, f.publicURL(), option.JSON(f.options), f.identity, f.failure, f.failureAt)
}

// consumer returns the name under which a stream stores the rule's offset.
func (f *forward) consumer() string { return "forward:" + f.options.Name }

func (s *Session) findForward(name string) *forward {
	for _, f := range s.broker.forwards.rules {
		if f.options.Name == name && f.source.vhost.name == s.vhostName {
			return f
		}
	}
	return nil
}

func (o *ForwardOptions) check(source *Destination, target *url.URL) error {
	if source.exclusiveTo != nil {
		return fault.New(message.ErrLocked, "queue %q is exclusive, so it cannot be forwarded", source.name)
	}
	if err := source.asForwardSource().checkStart(o.From); err != nil {
		return err
	}
	switch {
	case o.As != "" && o.Exchange != "":
		return fault.Invalid("a rule takes as or exchange, not both")
	case o.Timeout < 0 || o.Timeout != 0 && o.Timeout < 100*time.Millisecond:
		return fault.Invalid("a rule's timeout must be 100ms or more")
	}
	var badFarName error
	// A remote coney accepts the name of any source, so that default is checked only for AMQP.
	if far := cmp.Or(o.As, o.Exchange); far != "" || !strings.HasPrefix(target.Scheme, "coney") {
		badFarName = codec.CheckName("far side", cmp.Or(far, source.name))
	}
	return cmp.Or(codec.CheckName("rule", "forward:"+o.Name), badFarName, checkShort("origin", o.Origin))
}

// DeclareForward stores a rule that sends a queue or a stream to another broker. If the source has a rule of this name
// already, that rule gets the new URL and options, and keeps its position.
func (s *Session) DeclareForward(tx *store.Tx, source, target string, options ForwardOptions) error {
	if err := s.requireFileAccess("forward its messages"); err != nil {
		return err
	}
	u, err := parseForwardURL(target)
	if err != nil {
		return err
	}
	d, err := s.Destination(source)
	if err != nil {
		return err
	}
	options.Name = cmp.Or(options.Name, source)
	if err := options.check(d, u); err != nil {
		return err
	}
	from := cmp.Or(options.From, stream.First())
	options.From = stream.Position{}
	f := &forward{source: d, url: *u, options: options}
	if old := s.findForward(options.Name); old != nil {
		return s.redeclareForward(tx, old, f)
	}
	if err := d.asForwardSource().startRule(tx, f, from); err != nil {
		return err
	}
	f.id = tx.NewID()
	s.broker.forwards.add(f)
	f.saveWithPassword(tx, s.broker)
	return nil
}

// redeclareForward changes the options that are given, and keeps the position. The old password is kept only if the
// user and the host stay the same, so that a typing mistake cannot send it to another host.
func (s *Session) redeclareForward(tx *store.Tx, old, asked *forward) error {
	was, o := &old.options, &asked.options
	if o.As+o.Exchange == "" {
		o.As, o.Exchange = was.As, was.Exchange
	}
	if old.source != asked.source || was.As != o.As || was.Exchange != o.Exchange {
		return fault.New(message.ErrConflict, "rule %q exists with another source, as or exchange: delete it, or give this one another name", was.Name)
	}
	o.Origin, o.Timeout = cmp.Or(o.Origin, was.Origin), cmp.Or(o.Timeout, was.Timeout)
	if _, given := asked.url.User.Password(); !given && asked.url.User.Username() == old.url.User.Username() &&
		asked.url.Scheme == old.url.Scheme && asked.url.Host == old.url.Host {
		asked.url.User = old.url.User
	}
	if old.url.String() != asked.url.String() || old.options != asked.options {
		old.url, old.options = asked.url, asked.options
		old.saveWithPassword(tx, s.broker)
	}
	return nil
}

func (f *forward) saveWithPassword(tx *store.Tx, b *Broker) {
	f.save(tx)
	if password, _ := f.url.User.Password(); password != "" {
		tx.Exec(saveForwardLogin, f.id, password)
	} else {
		tx.Exec(deleteForwardLogin, f.id)
	}
	b.forwards.notifyChanged()
}

// keepFarNames is called before a source is renamed. The source's rules go on sending to the same remote name, since
// the remote broker recognises duplicates only within one queue or stream.
func (f *forwards) keepFarNames(tx *store.Tx, source *Destination) {
	if !source.forwarded {
		return
	}
	for _, rule := range f.rules {
		if rule.source == source && rule.options.As == "" && rule.options.Exchange == "" {
			rule.options.As = source.name
			rule.save(tx)
		}
	}
	f.notifyChanged()
}

// DeleteForward deletes a rule and its position.
func (s *Session) DeleteForward(tx *store.Tx, name string) error {
	if err := s.requireFileAccess("stop forwarding"); err != nil {
		return err
	}
	f := s.findForward(name)
	if f == nil {
		return fault.New(message.ErrNotFound, "no forwarding rule named %.255q", name)
	}
	s.broker.forwards.remove(tx, f)
	f.source.asForwardSource().ruleDeleted(tx, f)
	return nil
}

func (f *forwards) remove(tx *store.Tx, rule *forward) {
	if rule.outflow != nil {
		rule.outflow.session.End(tx, errNoRule)
	}
	tx.Exec(deleteForward, rule.id)
	tx.Exec(deleteForwardLogin, rule.id)
	f.rules = without(f.rules, rule)
	f.notifyChanged()
}

// dropForwards deletes the rules of a source that is being deleted.
func (b *Broker) dropForwards(tx *store.Tx, target int64) {
	for _, rule := range slices.Clone(b.forwards.rules) {
		if rule.source.id == target {
			b.forwards.remove(tx, rule)
		}
	}
}

// Forwards describes the vhost's rules, oldest first.
func (s *Session) Forwards(tx *store.Tx) (all []ForwardInfo, err error) {
	if err := s.RequireAdmin(); err != nil {
		return nil, err
	}
	v, err := s.vhost()
	for _, f := range s.broker.forwards.rules {
		if f.source.vhost == v {
			all = append(all, f.describe(tx))
		}
	}
	return all, err
}

func (f *forward) describe(tx *store.Tx) ForwardInfo {
	info := ForwardInfo{
		Name: f.options.Name, Source: f.source.name, URL: f.publicURL(), As: f.options.As, Exchange: f.options.Exchange,
		State: "down", Lag: f.lag(), Error: f.failure,
	}
	switch {
	case tx.Frozen:
		info.State = "frozen"
	case !f.source.vhost.broker.forwards.running:
		info.State = "stopped"
	case f.up:
		info.State = "up"
	}
	if f.failure != "" {
		info.ErrorTime = time.UnixMilli(f.failureAt)
	}
	return info
}

func (f *forward) lag() int64 { return f.source.asForwardSource().ruleLag(f) }

// Rule is what package transport/forward needs to run a forwarding rule. It is comparable.
type Rule struct {
	ID                 int64
	Vhost, Source, URL string
	Kind               Kind
	ForwardOptions
}

// StartForwarding says that the caller runs the rules until the broker closes. It refuses a second caller.
func (b *Broker) StartForwarding(ctx context.Context) error {
	return b.Do(ctx, func(*store.Tx) error {
		if b.forwards.running {
			return fault.New(message.ErrConflict, "the forwarding rules are being run already")
		}
		b.forwards.running = true
		return nil
	})
}

// Rules returns the rules to run, and a channel that is closed when they may have changed. A frozen file has no rules
// to run.
func (b *Broker) Rules() (rules []Rule, changed <-chan struct{}, err error) {
	err = b.onLoop(func(tx *store.Tx) {
		if b.forwards.changed == nil {
			b.forwards.changed = make(chan struct{})
		}
		changed = b.forwards.changed
		for _, f := range b.forwards.rules {
			if !tx.Frozen {
				rules = append(rules, Rule{f.id, f.source.vhost.name, f.source.name, f.url.String(), f.source.Kind, f.options})
			}
		}
	})
	return rules, changed, err
}

var errNoRule = fault.New(message.ErrNotFound, "the forwarding rule was deleted")

func (b *Broker) onRule(id int64, do func(*store.Tx, *forward) error) error {
	return b.Do(context.Background(), func(tx *store.Tx) error {
		if i := slices.IndexFunc(b.forwards.rules, func(f *forward) bool { return f.id == id }); i >= 0 {
			return do(tx, b.forwards.rules[i])
		}
		return errNoRule
	})
}

// errorSaveInterval is how often, in milliseconds, the error of a link that stays down is saved. Saving each error
// would wear out the disk.
const errorSaveInterval = 3600_000

// ReportLink notes that a rule's link is up, or why it is down.
func (b *Broker) ReportLink(id int64, failure error) error {
	return b.onRule(id, func(tx *store.Tx, f *forward) error {
		worthSaving := f.up || f.failure == "" || tx.Wall()/errorSaveInterval != f.failureAt/errorSaveInterval
		f.up = failure == nil
		if !f.up {
			f.failure, f.failureAt = failure.Error(), tx.Wall()
			if worthSaving {
				f.save(tx)
			}
		}
		return nil
	})
}

// AllForwards describes the forwarding rules of every vhost, by its name.
func (s *Session) AllForwards(tx *store.Tx) (map[string][]ForwardInfo, error) {
	if err := s.RequireMonitor(); err != nil {
		return nil, err
	}
	all := map[string][]ForwardInfo{}
	for _, f := range s.broker.forwards.rules {
		all[f.source.vhost.name] = append(all[f.source.vhost.name], f.describe(tx))
	}
	tx.Charge(len(s.broker.forwards.rules), 0)
	return all, nil
}
