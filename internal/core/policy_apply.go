package core

import (
	"cmp"
	"iter"
	"slices"

	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/queue"
)

// policySet is a vhost's policies, and the state of applying a change to existing queues, streams and exchanges.
type policySet struct {
	named  map[string]*policy
	byName index[*policy]
	ranked []*policy // the winner first
	serial int64
	// byPrefix groups the policies by prefix, each group in ranked order. So a name is not tried against policies that
	// cannot match it.
	byPrefix      map[string][]*policy
	longestPrefix int
	// work is what choosing policies has cost in the batch numbered workBatch.
	work      int
	workBatch int64

	spreading bool
	restart   bool      // a policy has changed since stale was filled
	stale     []subject // the destinations and exchanges whose policy has yet to be chosen again
	spread    store.Task
}

func (s *policySet) add(p *policy) {
	if s.named == nil {
		s.named, s.byPrefix = map[string]*policy{}, map[string][]*policy{}
	}
	s.serial++
	s.named[p.Name], p.serial = p, s.serial
	s.byName.add(p)
	s.ranked, s.byPrefix[p.prefix] = insertRanked(s.ranked, p), insertRanked(s.byPrefix[p.prefix], p)
	s.longestPrefix = max(s.longestPrefix, len(p.prefix))
}

func insertRanked(ranked []*policy, p *policy) []*policy {
	at, _ := slices.BinarySearchFunc(ranked, p, comparePolicies)
	return slices.Insert(ranked, at, p)
}

func (s *policySet) remove(p *policy) {
	p.removed = true
	delete(s.named, p.Name)
	s.byName.remove(p)
	s.ranked, s.byPrefix[p.prefix] = without(s.ranked, p), without(s.byPrefix[p.prefix], p)
	if len(s.byPrefix[p.prefix]) == 0 {
		delete(s.byPrefix, p.prefix)
	}
}

// subject is what a policy can apply to: a destination or an exchange.
type subject interface{ choosePolicy(tx *store.Tx) }

func (v *vhost) subjects() iter.Seq[subject] {
	return func(yield func(subject) bool) {
		for _, x := range v.exchanges {
			if !yield(x) {
				return
			}
		}
		for _, d := range v.destinations {
			if !yield(d) {
				return
			}
		}
	}
}

// choiceWorkInBatch is the most work that one batch spends on choosing the policies of new names. Ordinary commands end
// their batch long before that, but an import or a MULTI cannot.
const choiceWorkInBatch = 16 << 10

// chooseFirstPolicy gives a new destination or exchange its policy. It does so at once, or over the next batches if
// this batch has spent too long on choosing.
func (v *vhost) chooseFirstPolicy(tx *store.Tx, created subject) {
	if s := &v.policies; s.workBatch == tx.Batch() && s.work > choiceWorkInBatch {
		v.spreadPolicies(tx)
	} else {
		created.choosePolicy(tx)
	}
}

func (s *policySet) charge(tx *store.Tx, work int) {
	if s.workBatch != tx.Batch() {
		s.workBatch, s.work = tx.Batch(), 0
	}
	s.work += work
	tx.Charge(work, 0)
}

func (v *vhost) spreadPolicies(tx *store.Tx) {
	s := &v.policies
	s.spreading, s.restart, s.spread.Do = true, true, v.spreadSlice
	tx.NextBatch(&s.spread)
}

// spreadSlice applies a change of policies to one slice of the vhost. It runs once more after the last slice, when the
// engines have begun to act on the change. So by the time that AwaitPolicies succeeds, a short backlog has been trimmed
// to its new limit.
func (v *vhost) spreadSlice(tx *store.Tx) {
	s := &v.policies
	if s.restart {
		s.restart, s.stale = false, slices.AppendSeq(make([]subject, 0, len(v.exchanges)+len(v.destinations)), v.subjects())
	}
	if len(s.stale) == 0 {
		s.spreading, s.stale = false, nil
		return
	}
	for ; len(s.stale) > 0 && !tx.BatchFull(); s.stale = s.stale[1:] {
		s.stale[0].choosePolicy(tx)
		tx.Charge(1, 0)
	}
	tx.NextBatch(&s.spread)
}

// policyChoice is the part of a target that remembers its policy.
type policyChoice struct {
	policy *policy
	tried  int64 // no policy up to this serial both matches and ranks higher than the chosen one
}

// choose finds the target's policy, and reports whether that has changed. kind is the narrowest apply-to that covers
// the target.
func (t *target) choose(tx *store.Tx, kind string) (changed bool) {
	set, old := &t.vhost.policies, t.policy
	if t.deleted || old == nil && len(set.ranked) == 0 {
		return false
	}
	if old != nil && old.removed {
		t.policy, t.tried = nil, 0
	}
	passed, matches := 0, 0
	for length := range min(len(t.name), set.longestPrefix) + 1 {
		for _, p := range set.byPrefix[t.name[:length]] {
			if t.policy != nil && comparePolicies(t.policy, p) <= 0 {
				break
			}
			passed++
			if p.serial <= t.tried || !p.suits(kind) {
				continue
			}
			matches++
			if p.matcher.Matches(t.name) {
				t.policy = p
			}
		}
	}
	t.tried = set.serial
	set.charge(tx, 1+passed/256+matches*(32+len(t.name))/256)
	return t.policy != old
}

// TuningKeys are the keys of RabbitMQ's policies that tune a part which coney does not have, each with the types of queue
// that lack it in RabbitMQ. They set nothing here, but keep their policy from those types.
var TuningKeys = map[string][]string{
	"queue-version": nil, "queue-leader-locator": nil, "stream-filter-size-bytes": nil,
	"queue-mode":           {ApplyToQuorum, ApplyToStreams},
	"queue-master-locator": {ApplyToQuorum, ApplyToStreams},
	"max-in-memory-length": {ApplyToClassic, ApplyToStreams},
	"max-in-memory-bytes":  {ApplyToClassic, ApplyToStreams},
	"target-group-size":    {ApplyToClassic, ApplyToStreams},
	"initial-cluster-size": {ApplyToClassic, ApplyToQuorum},
}

func unsuitedTypes(written string) (kinds []string) {
	for key := range jsonx.Raw(written).Members() {
		kinds = append(kinds, TuningKeys[key]...)
	}
	return kinds
}

// suits reports whether the policy can apply to a kind of target. As in RabbitMQ, a policy skips a type of queue that
// lacks one of its settings. Coney also has delivery-limit on classic queues and max-length on streams, which RabbitMQ
// lacks. Those apply only if apply-to names the type, so that an imported policy drops no message that RabbitMQ would
// have kept.
func (p *policy) suits(kind string) bool {
	named := p.ApplyTo == kind
	if !named && p.ApplyTo != ApplyToAll && (p.ApplyTo != ApplyToQueues || kind == ApplyToExchanges) {
		return false
	}
	if slices.Contains(p.unsuited, kind) {
		return false
	}
	forStreams := p.MaxAge != 0 || p.SegmentBytes != 0
	switch kind {
	case ApplyToClassic:
		return !forStreams && (named || p.DeliveryLimit == nil)
	case ApplyToQuorum:
		return !forStreams
	case ApplyToStreams:
		rest := p.ForQueue()
		rest.MaxBytes, rest.MaxLength, rest.AckTimeout = nil, nil, 0
		return rest == queue.Options{} && (named || p.MaxLength == nil)
	}
	return true
}

// noSettings is the policy of a target that no policy matches.
var noSettings = &policy{}

func (d *Destination) choosePolicy(tx *store.Tx) {
	if kind := d.engine.policyKind(); kind != "" && d.choose(tx, kind) {
		d.engine.applyPolicy(tx, cmp.Or(d.policy, noSettings))
	}
}

// choosePolicyAgain chooses the policy of a key that has been renamed.
func (d *Destination) choosePolicyAgain(tx *store.Tx) {
	hadPolicy := d.policy != nil
	d.policyChoice = policyChoice{}
	d.choosePolicy(tx)
	if hadPolicy && d.policy == nil {
		d.engine.applyPolicy(tx, noSettings)
	}
}

// choosePolicy applies the exchange's policy. As in RabbitMQ, the exchange's own alternate wins over the policy's.
func (x *Exchange) choosePolicy(tx *store.Tx) {
	if x.choose(tx, ApplyToExchanges) {
		x.alternate = cmp.Or(x.options.Alternate, cmp.Or(x.policy, noSettings).Alternate)
		x.vhost.routesChanged(tx)
	}
}
