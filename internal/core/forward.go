package core

import (
	"cmp"
	"net/url"
	"slices"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// forward is a forwarding rule. Package transport/forward runs it. A rule that pushes reads its messages through an
// [Outflow], and a rule that pulls stores them with [Broker.StorePulled].
type forward struct {
	ruleSettings
	id int64
	// source is the rule's end in this broker. destination is the same, but nil if the rule pulls into an exchange.
	source      *target
	destination *Destination
	identity    string // random; it is a pushed queue's identity as an origin, whereas a stream has its own
	position    string // where a rule that pulls a stream goes on
	failure     string
	failureAt   int64
	link        *LinkState
	outflow     *Outflow
}

// forwards holds the rules, in the order of their ids.
type forwards struct {
	rules   []*forward
	links   map[int64]*LinkState // by the rule's id; they outlast a reload, as the links do
	running bool
	changed chan struct{}
}

func (f *forwards) add(rule *forward) {
	if f.links == nil {
		f.links = map[int64]*LinkState{}
	}
	rule.link = cmp.Or(f.links[rule.id], new(LinkState))
	f.rules, f.links[rule.id], rule.source.forwarded = append(f.rules, rule), rule.link, true
	if !rule.options.Pull {
		rule.destination.addSender(rule, rule.identity)
		rule.pushed().startForwarding()
	}
}

func (f *forwards) notifyChanged() {
	if f.changed != nil {
		close(f.changed)
		f.changed = nil
	}
}

type forwardRow struct {
	ID                                                int64
	SourceID                                          int64 `db:"source_id"`
	ErrorTime                                         int64 `db:"error_time"`
	URL, Options, Identity, Position, Error, Password string
}

var (
	// This also reads forward_login. That is safe, since no write to that table is buffered while the broker loads.
	selectForwards = store.SQL("forward.load", `SELECT id, source_id, url, options, identity, position, error, error_time,
		coalesce((SELECT password FROM forward_login WHERE forward_id = id), '') AS password FROM forward ORDER BY id`)
	saveForward = store.SQL("forward.save",
		`INSERT OR REPLACE INTO forward (id, source_id, url, options, identity, position, error, error_time) VALUES (?, ?, ?, ?, ?, ?, ?, ?)`)
	deleteForward      = store.SQL("forward.delete", `DELETE FROM forward WHERE id = ?`)
	saveForwardLogin   = store.SQL("forward_login.save", `INSERT OR REPLACE INTO forward_login (forward_id, password) VALUES (?, ?)`)
	deleteForwardLogin = store.SQL("forward_login.delete", `DELETE FROM forward_login WHERE forward_id = ?`)

	// This statement is no longer run. The log of a cluster's member of format 1 may still contain it.
	_ = store.SQL("forward.save",
		`INSERT OR REPLACE INTO forward (id, source_id, url, options, identity, error, error_time) VALUES (?, ?, ?, ?, ?, ?, ?)`)
)

func (b *Broker) loadForwards(tx *store.Tx) {
	b.forwards.rules = nil
	b.forwards.notifyChanged()
	for _, row := range store.Select[forwardRow](tx, selectForwards) {
		f := &forward{id: row.ID, identity: row.Identity, position: row.Position, failure: row.Error, failureAt: row.ErrorTime}
		options, err := option.FromJSON[ForwardOptions](row.Options)
		target, urlErr := parseForwardURL(row.URL)
		if d := b.destinations[row.SourceID]; d != nil && d.IsQueueOrStream() {
			f.source, f.destination = &d.target, d
		} else if x := b.exchanges[row.SourceID]; x != nil && options.Pull {
			f.source = &x.target
		}
		if err != nil || urlErr != nil || f.source == nil {
			tx.Fail(store.Damaged("forwarding rule %d cannot be read", row.ID))
			return
		}
		if row.Password != "" {
			target.User = url.UserPassword(target.User.Username(), row.Password)
		}
		f.url, f.options = *target, options
		b.forwards.add(f)
	}
}

func (r *ruleSettings) publicURL() string {
	u := r.url
	if u.User != nil {
		u.User = url.User(u.User.Username())
	}
	return u.String()
}

func (f *forward) save(tx *store.Tx) {
	tx.Exec(saveForward, f.id, f.source.id, f.publicURL(), option.JSON(f.options), f.identity, f.position, f.failure, f.failureAt)
}

func (f *forward) kind() Kind {
	if f.destination == nil {
		return exchangeKind
	}
	return f.destination.Kind
}

// chooseIdentity gives the rule its identity. That is done only at the first link, so that devices which start from
// copies of one prepared file get different identities.
func (f *forward) chooseIdentity(tx *store.Tx) {
	if f.identity == "" {
		f.identity = SparseOrigin + store.NewIdentity()
		f.save(tx)
		if f.source.vhost.broker.config.Sync > 0 { // under another identity, a queue's messages would not be known as repeats
			tx.ForceSync()
		}
	}
}

func (f *forwards) find(vhost, name string) *forward {
	for _, rule := range f.rules {
		if rule.options.Name == name && rule.source.vhost.name == vhost {
			return rule
		}
	}
	return nil
}

// DeclareForward stores a rule that pushes a queue or a stream to another broker, or pulls from there. If the source has
// a rule of this name already, that rule gets the new URL and options, and keeps its position. It also keeps its origin
// and its timeout if those are not set.
func (s *Session) DeclareForward(tx *store.Tx, source, target string, options ForwardOptions) error {
	if old := s.broker.forwards.find(s.vhostName, cmp.Or(options.Name, source)); old != nil {
		options.Origin, options.Timeout = cmp.Or(options.Origin, old.options.Origin), cmp.Or(options.Timeout, old.options.Timeout)
	}
	return s.setForward(tx, source, target, options)
}

// setForward is DeclareForward, but clears an origin or a timeout that is not set.
func (s *Session) setForward(tx *store.Tx, source, target string, options ForwardOptions) error {
	if err := s.RequireFileAccess("forward its messages"); err != nil {
		return err
	}
	u, err := parseForwardURL(target)
	if err != nil {
		return err
	}
	options.Name = cmp.Or(options.Name, source)
	f := &forward{ruleSettings: ruleSettings{*u, options}}
	if f.source, f.destination, err = s.findRuleSource(source, options.Pull); err != nil {
		return err
	}
	planned, all := plannedRule{s.vhostName, source, f.kind(), f.ruleSettings}, &s.broker.forwards
	if err := planned.check(all.planned()); err != nil {
		return err
	}
	f.ruleSettings = planned.ruleSettings
	if old := all.find(s.vhostName, options.Name); old != nil {
		old.change(tx, f.ruleSettings)
		return nil
	}
	if err := s.roomToDeclare(tx, len(options.Name)+len(target)); err != nil {
		return err
	}
	if !options.Pull {
		if err := f.pushed().startRule(tx, f, cmp.Or(options.From, stream.First())); err != nil {
			return err
		}
	}
	f.id = tx.NewID()
	all.add(f)
	f.saveWithPassword(tx)
	return nil
}

// AmendForward is DeclareForward with options as a client has written them. A rule that exists keeps the options that
// are left out.
func (s *Session) AmendForward(tx *store.Tx, source, target string, given []option.Pair) error {
	var options ForwardOptions
	if err := option.Set(&options, given...); err != nil {
		return err
	}
	// Without the option pull, the client may mean a second rule for the other direction. That must be refused.
	if old := s.broker.forwards.find(s.vhostName, cmp.Or(options.Name, source)); old != nil && old.options.Pull == options.Pull {
		options = old.options
		options.As, options.Exchange = "", "" // setForward keeps them if neither is given
		if err := option.Set(&options, given...); err != nil {
			return err
		}
	}
	return s.setForward(tx, source, target, options)
}

func (s *Session) findRuleSource(name string, pull bool) (*target, *Destination, error) {
	d, err := s.Destination(name)
	switch {
	case err == nil && d.exclusiveTo != nil:
		return nil, nil, errExclusiveSource(name)
	case err == nil:
		return &d.target, d, nil
	}
	x, notFound := s.exchange(auth.MayWrite, name)
	if notFound != nil {
		return nil, nil, err
	}
	return &x.target, nil, checkExchangeSource(name, x.options, pull)
}

func errExclusiveSource(name string) error {
	return fault.New(message.ErrLocked, "queue %q is exclusive, so it cannot be forwarded", name)
}

func checkExchangeSource(exchange string, options ExchangeOptions, pull bool) error {
	if !pull {
		return fault.New(message.ErrNotFound, "no queue or stream named %q: an exchange can be the source only with pull, and is pushed through a stream that is bound to it", exchange)
	}
	if options.Internal {
		return fault.New(message.ErrDenied, "exchange %q is internal: only other exchanges can publish to it", exchange)
	}
	return nil
}

// change gives a rule new settings, and writes nothing if they are the same.
func (f *forward) change(tx *store.Tx, to ruleSettings) {
	if f.url.String() == to.url.String() && f.options == to.options {
		return
	}
	// A coney's position names its stream, so another coney can tell that it is not its own. Other brokers cannot.
	bothConey := f.protocol() == coneyProtocol && to.protocol() == coneyProtocol
	if !bothConey && !f.hasSameBroker(&to) {
		f.position = ""
	}
	f.ruleSettings, f.link.up = to, false
	f.link.changes++
	f.saveWithPassword(tx)
}

func (f *forward) saveWithPassword(tx *store.Tx) {
	f.save(tx)
	if password, _ := f.url.User.Password(); password != "" {
		tx.Exec(saveForwardLogin, f.id, password)
	} else {
		tx.Exec(deleteForwardLogin, f.id)
	}
	f.source.vhost.broker.forwards.notifyChanged()
}

// keepFarNames is called before a source is renamed. The source's rules go on using the same remote name, since the
// remote broker recognises duplicates only within one queue or stream.
func (f *forwards) keepFarNames(tx *store.Tx, source *Destination) {
	if !source.forwarded {
		return
	}
	for _, rule := range f.rules {
		if far := rule.farName(source.name); rule.destination == source && far != rule.farName("") {
			rule.options.As = far
			rule.save(tx)
		}
	}
	f.notifyChanged()
}

// DeleteForward deletes a rule and its position.
func (s *Session) DeleteForward(tx *store.Tx, name string) error {
	if err := s.RequireFileAccess("stop forwarding"); err != nil {
		return err
	}
	f := s.broker.forwards.find(s.vhostName, name)
	if f == nil {
		return fault.New(message.ErrNotFound, "no forwarding rule named %.255q", name)
	}
	s.broker.forwards.remove(tx, f)
	if !f.options.Pull {
		f.pushed().ruleDeleted(tx, f)
	}
	return nil
}

func (f *forwards) remove(tx *store.Tx, rule *forward) {
	if rule.outflow != nil {
		rule.outflow.end(tx, errNoRule)
	}
	if !rule.options.Pull {
		rule.destination.removeSender(rule)
	}
	tx.Exec(deleteForward, rule.id)
	tx.Exec(deleteForwardLogin, rule.id)
	f.rules = without(f.rules, rule)
	delete(f.links, rule.id)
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
