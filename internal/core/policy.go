package core

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

// The values of a policy's apply-to, as RabbitMQ spells them.
const (
	ApplyToAll       = "all"
	ApplyToQueues    = "queues" // and streams
	ApplyToClassic   = "classic_queues"
	ApplyToQuorum    = "quorum_queues"
	ApplyToStreams   = "streams"
	ApplyToExchanges = "exchanges"
)

// maxPolicies limits the policies of one vhost, since a new name may have to be matched against them all.
const maxPolicies = 10_000

const maxWrittenBytes = 8 << 10

// PolicyOptions say which policy wins, and what it sets; broker.PolicyOptions explains them.
type PolicyOptions struct {
	ApplyTo  string `opt:"apply-to" help:"all (the default), queues (and streams), classic_queues, quorum_queues, streams or exchanges"`
	Priority int64  `opt:"priority,always" help:"of the policies that match a name, only the highest applies (default 0)"`

	Expires            time.Duration            `opt:"expires" help:"drop a queue after this long unused, such as 30m"`
	MessageTTL         *time.Duration           `opt:"message-ttl" help:"how long a message may wait in a queue, such as 1h"`
	MaxLength          *int64                   `opt:"max-length" help:"most messages that may be ready in a queue; with apply-to streams, the entries to keep"`
	MaxBytes           *int64                   `opt:"max-bytes,size" help:"most bytes of bodies in a queue or a stream, such as 20MB"`
	Overflow           queue.Overflow           `opt:"overflow" help:"at a queue's limit: drop-head, reject-publish or reject-publish-dlx"`
	DeadLetterExchange *string                  `opt:"dead-letter-exchange" help:"exchange that gets a queue's expired, overflowing and rejected messages"`
	DeadLetterKey      *string                  `opt:"dead-letter-key" help:"routing key for dead letters; with no exchange, the queue that gets them"`
	DeadLetterStrategy queue.DeadLetterStrategy `opt:"dead-letter-strategy" help:"a dead letter whose queue is missing or full: at-most-once drops it, at-least-once keeps it until it can go"`
	DeliveryLimit      *int64                   `opt:"delivery-limit" help:"dead-letter a message that comes back more often than this; classic queues need apply-to classic_queues"`
	AckTimeout         time.Duration            `opt:"ack-timeout" help:"cancel a queue's consumer that holds a message for this long"`
	MaxAge             time.Duration            `opt:"max-age" help:"drop a stream's entries older than this, such as 7d"`
	SegmentBytes       int64                    `opt:"segment-bytes,size" help:"size of the segments that a stream's retention drops whole"`
	Alternate          string                   `opt:"alternate" help:"exchange that gets the messages which match none of an exchange's bindings"`
}

// Policy gives settings to the queues, streams and exchanges whose names match its pattern.
type Policy struct {
	Name    string `opt:"name,always"`
	Pattern string `opt:"pattern,always"`
	PolicyOptions
	// Written is the JSON object of the settings, if they were given in RabbitMQ's words. It is kept so that tools read
	// back what they wrote. The options were made from it.
	Written string
}

func (p *Policy) equal(other *Policy) bool {
	return p.Written == other.Written && option.JSON(*p) == option.JSON(*other)
}

// RabbitKeys returns the written keys that no option stands for.
func (p *Policy) RabbitKeys() (keys []string) {
	for key := range jsonx.Raw(p.Written).Members() {
		if IsRabbitKey(key) {
			keys = append(keys, key)
		}
	}
	return keys
}

// IsRabbitKey reports whether a policy's key tunes or mirrors a queue in RabbitMQ, and sets nothing here.
func IsRabbitKey(key string) bool {
	_, isTuning := TuningKeys[key]
	return isTuning || strings.HasPrefix(key, "ha-")
}

// PolicyInfo describes a policy, and counts what it applies to.
type PolicyInfo struct {
	Policy
	PolicyReach
	// RabbitKeys are the written keys that no option stands for, such as queue-mode.
	RabbitKeys []string `opt:"rabbitmq-keys"`
}

// PolicyReach counts what a policy applies to.
type PolicyReach struct {
	Queues    int `opt:"queues,always"`
	Streams   int `opt:"streams,always"`
	Exchanges int `opt:"exchanges,always"`
}

// policy is a Policy with its compiled pattern. Its settings never change: setting a policy again makes a new value.
type policy struct {
	Policy
	matcher  *route.Pattern
	prefix   string   // every name that matches starts with this
	unsuited []string // the values of apply-to whose queues lack one of the written settings
	serial   int64    // numbers the vhost's policies in the order in which they were set
	removed  bool
}

// ForQueue returns the settings that a queue can take.
func (o *PolicyOptions) ForQueue() queue.Options {
	return queue.Options{
		Expires: o.Expires, MessageTTL: o.MessageTTL, MaxLength: o.MaxLength, MaxBytes: o.MaxBytes, Overflow: o.Overflow,
		DeadLetterExchange: o.DeadLetterExchange, DeadLetterKey: o.DeadLetterKey, DeadLetterStrategy: o.DeadLetterStrategy,
		DeliveryLimit: o.DeliveryLimit, AckTimeout: o.AckTimeout,
	}
}

func (o *PolicyOptions) forStream() stream.Options {
	none := new(int64)
	return stream.Options{MaxAge: o.MaxAge, MaxBytes: *cmp.Or(o.MaxBytes, none), MaxLength: *cmp.Or(o.MaxLength, none), SegmentBytes: o.SegmentBytes}
}

// copied returns a deep copy of p, with its durations rounded as the file stores them.
func (p Policy) copied() (Policy, error) {
	own, err := option.FromJSON[Policy](option.JSON(p))
	own.Written = p.Written
	return own, err
}

// check accepts a policy that sets nothing. Such a policy exempts the names that it matches from lower policies.
func (p *Policy) check() error {
	if err := cmp.Or(codec.CheckName("policy", p.Name), p.ForQueue().Check(), p.forStream().Check()); err != nil {
		return err
	}
	switch kinds := []string{ApplyToAll, ApplyToQueues, ApplyToClassic, ApplyToQuorum, ApplyToStreams, ApplyToExchanges}; {
	case !slices.Contains(kinds, p.ApplyTo):
		return fault.Invalid("apply-to %.64q is not one of %s", p.ApplyTo, strings.Join(kinds, ", "))
	case p.MaxAge%time.Second != 0:
		return fault.Invalid("a policy's max-age is a whole number of seconds")
	case max(p.Expires, p.AckTimeout, *cmp.Or(p.MessageTTL, new(time.Duration))) > LongestWait:
		return fault.Invalid("a policy's message-ttl, expires and ack-timeout are at most 10 years")
	case len(p.Written) > maxWrittenBytes:
		return fault.New(message.ErrTooLarge, "a policy's definition has at most %d bytes", maxWrittenBytes)
	case p.Alternate != "":
		return codec.CheckName("alternate exchange", p.Alternate)
	}
	return nil
}

func newPolicy(given Policy, compile func(string) (*route.Pattern, error)) (_ *policy, err error) {
	given.ApplyTo = cmp.Or(given.ApplyTo, ApplyToAll)
	if err := given.check(); err != nil {
		return nil, err
	}
	p := &policy{prefix: route.AnchoredPrefix(given.Pattern), unsuited: unsuitedTypes(given.Written)}
	if p.matcher, err = compile(given.Pattern); err != nil {
		return nil, err
	}
	if p.Policy, err = given.copied(); err != nil {
		return nil, err
	}
	return p, p.check()
}

// comparePolicies puts the winner first.
func comparePolicies(a, b *policy) int {
	return cmp.Or(cmp.Compare(b.Priority, a.Priority), strings.Compare(a.Name, b.Name))
}

var (
	savePolicy     = store.SQL("policy.save", `INSERT OR REPLACE INTO policy (vhost_id, name, pattern, options, written) VALUES (?, ?, ?, ?, ?)`)
	deletePolicy   = store.SQL("policy.delete", `DELETE FROM policy WHERE vhost_id = ? AND name = ?`)
	selectPolicies = store.SQL("policy.load", `SELECT vhost_id, name, pattern, options, written FROM policy`)
)

type policyRow struct {
	namedRow
	Pattern, Written string
}

// loadPolicies loads the policies and applies them at once. Otherwise a stream whose own retention is shorter than its
// policy's could lose entries.
func (b *Broker) loadPolicies(tx *store.Tx, vhosts map[int64]*vhost) {
	for _, row := range store.Select[policyRow](tx, selectPolicies) {
		var p *policy
		options, err := option.FromJSON[PolicyOptions](row.Options)
		if err == nil {
			p, err = newPolicy(Policy{row.Name, row.Pattern, options, row.Written}, route.CompileStoredPattern)
		}
		if err != nil || vhosts[row.VhostID] == nil {
			tx.Fail(store.Damaged("policy %q cannot be read", row.Name))
			return
		}
		vhosts[row.VhostID].policies.add(p)
	}
	for _, v := range vhosts {
		for subject := range v.subjects() {
			if len(v.policies.ranked) > 0 && !tx.Failed() {
				subject.choosePolicy(tx)
			}
		}
	}
}

func (v *vhost) setPolicy(tx *store.Tx, p *policy) {
	if old := v.policies.named[p.Name]; old != nil {
		if old.equal(&p.Policy) {
			return
		}
		v.policies.remove(old)
	}
	v.policies.add(p)
	tx.Exec(savePolicy, v.id, p.Name, p.Pattern, option.JSON(p.PolicyOptions), p.Written)
	v.spreadPolicies(tx)
}

func (v *vhost) deletePolicy(tx *store.Tx, p *policy) {
	v.policies.remove(p)
	tx.Exec(deletePolicy, v.id, p.Name)
	v.spreadPolicies(tx)
}

func checkPolicyCount(vhost string, count int) error {
	if count > maxPolicies {
		return fault.New(message.ErrLimit, "vhost %q may have at most %d policies", vhost, maxPolicies)
	}
	return nil
}

// policyVhost returns the session's vhost, or refuses a session that may not set its policies.
func (s *Session) policyVhost() (*vhost, error) {
	if !s.isAdmin() && !s.hasTag(auth.PolicymakerTag) {
		return nil, s.refusal("is not an administrator, and lacks the tag %s", auth.PolicymakerTag)
	}
	return s.vhost()
}

// SetPolicy creates or replaces a policy. The policy applies at once to what is declared from now on. It is applied to
// existing queues, streams and exchanges over the next batches, which AwaitPolicies waits for.
func (s *Session) SetPolicy(tx *store.Tx, given Policy) error { return s.setPolicy(tx, given, nil) }

func (s *Session) setPolicy(tx *store.Tx, given Policy, compiled patterns) error {
	v, err := s.policyVhost()
	if err != nil {
		return err
	}
	p, err := newPolicy(given, compiled.compile)
	if err == nil {
		err = s.permitPolicyRoutes(&p.PolicyOptions)
	}
	if err != nil {
		return err
	}
	if v.policies.named[p.Name] == nil {
		if err := checkPolicyCount(v.name, len(v.policies.named)+1); err != nil {
			return err
		}
		if err := s.roomToDeclare(tx, len(p.Name)+len(given.Pattern)+len(p.Written)); err != nil {
			return err
		}
	}
	v.setPolicy(tx, p)
	return nil
}

// WrittenPolicy returns the Written of a policy, or "" if the session has no such policy to set.
func (s *Session) WrittenPolicy(name string) string {
	if v, err := s.policyVhost(); err == nil && v.policies.named[name] != nil {
		return v.policies.named[name].Written
	}
	return ""
}

func noPolicy(name string) error {
	return fault.New(message.ErrNotFound, "no policy named %.255q", name)
}

// DeletePolicy deletes a policy. Whatever it applied to gets the next policy that matches, over the next batches.
func (s *Session) DeletePolicy(tx *store.Tx, name string) error {
	v, err := s.policyVhost()
	if err != nil {
		return err
	}
	p := v.policies.named[name]
	if p == nil {
		return noPolicy(name)
	}
	v.deletePolicy(tx, p)
	return nil
}

// AwaitPolicies returns [ErrNotYet] until every change of a policy has been applied everywhere.
func (s *Session) AwaitPolicies() error {
	for _, v := range s.broker.vhosts {
		if v.policies.spreading {
			return ErrNotYet
		}
	}
	return nil
}

// Policies describes the named policy of the session's vhost. If the name is empty, it describes all its policies, in
// the order in which they are tried.
func Policies(name string) Listing[PolicyInfo] {
	reach := map[*policy]PolicyReach{}
	var rest []*policy
	return newListing(func(w *walk, add func(Item[PolicyInfo])) error {
		v, err := w.session.policyVhost()
		if err != nil || len(v.policies.named) == 0 {
			return err
		}
		count := func(t *target, one PolicyReach) {
			if t.policy != nil {
				sum := reach[t.policy]
				reach[t.policy] = PolicyReach{sum.Queues + one.Queues, sum.Streams + one.Streams, sum.Exchanges + one.Exchanges}
			}
		}
		w.inTurn(func() {
			walkIndex(w, &v.ordered.exchanges, "", func(x *Exchange) { count(&x.target, PolicyReach{Exchanges: 1}) })
		}, func() {
			walkIndex(w, &v.ordered.destinations, "", func(d *Destination) {
				if d.Queue != nil {
					count(&d.target, PolicyReach{Queues: 1})
				} else {
					count(&d.target, PolicyReach{Streams: 1})
				}
			})
		}, func() {
			if name == "" {
				rest = slices.Clone(v.policies.ranked)
			} else if p := v.policies.named[name]; p != nil {
				rest = []*policy{p}
			}
		}, func() {
			for ; len(rest) > 0 && w.proceed(); rest = rest[1:] {
				own, _ := rest[0].copied() // copying succeeded when the policy was set
				add(described(w, own.Name, PolicyInfo{own, reach[rest[0]], own.RabbitKeys()}))
			}
		})
		return nil
	})
}
