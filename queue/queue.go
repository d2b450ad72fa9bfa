package queue

import (
	"math"
	"slices"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/packed"
	"github.com/coney/coney/message"
)

// Host is what a queue needs from the broker around it.
type Host interface {
	// DeadLetter routes a dead letter. If it cannot, it changes nothing and returns the obstacle.
	DeadLetter(tx *store.Tx, letter Letter) Obstacle
	// Delay stores a message in the schedule until the steady time due, and reports whether there was room for it.
	Delay(tx *store.Tx, r *store.MessageRow, due int64) bool
	// Scheduled returns how many messages wait for the queue in the schedule.
	Scheduled() int64
	// FindQueue returns another queue of the same vhost, or nil.
	FindQueue(name string) *Queue
	// DeleteUnused deletes the queue, which has expired or lost its last consumer.
	DeleteUnused(tx *store.Tx)
}

// Queue is the engine's state for one queue.
type Queue struct {
	Traffic store.Traffic
	// Forwarded stops positions from being reused and notes each message's era, so that the remote broker can drop
	// duplicates by era and place. It applies to the messages that are published after it is set.
	Forwarded bool

	id      int64
	name    string
	options Options // the declared options combined with the policy's
	host    Host

	declared Options
	policy   string

	lanes      []*lane // highest priority first
	ready      int64
	readyBytes int64
	unacked    int64

	letters *letters            // nil until a dead letter has had to wait
	retries *retries            // nil until a retry has had to wait in place
	waiters map[*Queue]struct{} // the queues whose dead letters wait for room in this queue

	consumers consumerList
	active    *Consumer // the active consumer of a single-active queue
	overtaken int       // consecutive deliveries that went ahead of the lowest lane
	draining  int       // how many consumers stop when the queue is empty

	nextDeadline   int64 // the earliest deadline among the messages at the fronts of the lanes
	headChecked    bool  // the fronts have not changed since nextDeadline was computed
	deleted        bool
	work, deletion store.Task
}

// New returns an empty queue, or an error if the options are not valid. It writes nothing.
func New(tx *store.Tx, id int64, name string, options Options, host Host) (*Queue, error) {
	options, err := options.normalized()
	if err != nil {
		return nil, err
	}
	q := &Queue{id: id, name: name, options: options, declared: options, host: host}
	q.work.Do, q.deletion.Do = q.advance, host.DeleteUnused
	q.MarkUsed(tx)
	return q, nil
}

// Options returns the settings in force, which the caller must not change.
func (q *Queue) Options() *Options { return &q.options }

// Info returns the queue's counters and settings.
func (q *Queue) Info() Info {
	options, _ := q.options.normalized() // copies the values behind the pointers
	declared, _ := q.declared.normalized()
	return Info{
		Name: q.name, Ready: q.ready, Unacked: q.unacked, Bytes: q.readyBytes, Consumers: q.consumers.count,
		Delayed: q.Delayed(), DeadLetters: q.DeadLetters(),
		Policy: q.policy, Options: options, Declared: declared,
	}
}

// Ready returns how many messages wait for a consumer.
func (q *Queue) Ready() int64 { return q.ready }

// Unacked returns how many messages are pending: delivered, and not yet settled.
func (q *Queue) Unacked() int64 { return q.unacked }

// Delayed returns how many messages wait for a delay or a retry.
func (q *Queue) Delayed() int64 { return q.host.Scheduled() + q.retries.len() }

// Bytes returns the total size of the bodies of the ready messages.
func (q *Queue) Bytes() int64 { return q.readyBytes }

// SetPolicy combines a policy's settings with the queue's declared settings. An empty name means no policy. Messages
// that expire or overflow under the new settings are dropped from the next batch on.
func (q *Queue) SetPolicy(tx *store.Tx, name string, policy Options) {
	expires := q.options.Expires
	q.policy, q.options = name, q.declared.withPolicy(policy)
	if q.options.Expires != expires {
		tx.Cancel(&q.deletion)
		q.MarkUsed(tx)
	}
	if limit, limited := q.options.deliveryLimit(); limited && limit < lowDeliveryLimit {
		for _, l := range q.lanes {
			l.clearMark(tx)
		}
	}
	q.headChecked = false
	if q.ready > 0 || len(q.waiters) > 0 {
		tx.NextBatch(&q.work)
	}
	q.Reroute(tx)
}

// Thaw applies the deadlines and limits that were suspended while the file was frozen.
func (q *Queue) Thaw(tx *store.Tx) {
	q.headChecked = false
	q.MarkUsed(tx)
	q.Wake(tx)
	q.Reroute(tx)
	if q.retries.len() > 0 {
		tx.NextBatch(&q.retries.timer)
	}
}

// HasTimedWork reports whether the queue has timed work that must happen on time, because doing it at the next start
// would give a different result. Retrying or dead-lettering a message starts further timers, and the timer for the
// queue's own expiry begins again at each start.
func (q *Queue) HasTimedWork(tx *store.Tx) bool {
	deadLetters := q.options.DeadLetterExchange != nil || q.options.DeadLetterKey != nil
	willDeadLetter := deadLetters && q.ready > 0 && q.nextDeadline < math.MaxInt64
	return !tx.Frozen && (q.options.Expires > 0 || q.retries.len() > 0 || willDeadLetter)
}

// MarkUsed restarts the timer after which an unused queue expires.
func (q *Queue) MarkUsed(tx *store.Tx) {
	if q.options.Expires > 0 && q.consumers.count == 0 {
		tx.At(&q.deletion, tx.Now()+q.options.Expires.Milliseconds())
	}
}

// ExpiresAt returns the steady time at which the queue is deleted if it stays unused, or 0 if it is not expiring.
func (q *Queue) ExpiresAt(tx *store.Tx) int64 { return tx.Due(&q.deletion) }

// Admitted counts the messages and bytes that Admit has accepted for a queue earlier in one transaction.
type Admitted struct{ Count, Bytes int64 }

// Admit returns an error if the queue has no room for m in addition to the earlier messages. Call it before Publish.
func (q *Queue) Admit(tx *store.Tx, m *message.Message, earlier Admitted) error {
	if l := q.findLane(q.priorityOf(m)); l == nil && !tx.HasOwners(1) {
		return store.ErrNoOwner
	} else if l != nil && l.tail+earlier.Count >= format.MaxPosition {
		return fault.New(message.ErrLimit, "queue %q has used all its positions: delete it and declare it again", q.name)
	}
	// Waiting dead letters count too, so that a full dead-letter queue holds back this queue's publishers.
	if q.letters != nil {
		earlier = Admitted{earlier.Count + q.letters.count, earlier.Bytes + q.letters.bytes}
	}
	if q.isFull(int64(len(m.Body)), earlier) {
		return fault.New(message.ErrQueueFull, "queue %q is full", q.name)
	}
	return nil
}

// RefusesDeadLetter reports whether the queue is too full to take a dead letter. Its own waiting dead letters do not
// count. If they did, two queues that dead-letter to each other could deadlock.
func (q *Queue) RefusesDeadLetter(m *message.Message) bool {
	return q.isFull(int64(len(m.Body)), Admitted{})
}

// isFull reports whether the queue refuses a body of this size.
func (q *Queue) isFull(size int64, earlier Admitted) bool {
	if q.options.Overflow != RejectPublish && q.options.Overflow != RejectPublishDLX {
		return false
	}
	count, bytes := q.ready+earlier.Count, q.readyBytes+earlier.Bytes
	// A message that goes straight to a consumer needs no room in the queue.
	return q.exceeds(count+1, bytes+size) && (count > 0 || q.readyConsumer() == nil)
}

func (q *Queue) exceeds(count, bytes int64) bool {
	o := &q.options
	return o.MaxLength != nil && count > *o.MaxLength || o.MaxBytes != nil && bytes > *o.MaxBytes
}

// Past is the history of a message that rejoins its queue for a retry. It is zero for any other message.
type Past struct {
	Deliveries int64
	// Joined is the steady time from which the message's TTL runs.
	Joined int64
}

// Publish adds m to the end of the queue. The caller must not change m afterwards.
func (q *Queue) Publish(tx *store.Tx, m *message.Message, past Past) {
	priority := q.priorityOf(m)
	l := q.findLane(priority)
	if l == nil {
		l = q.addLane(tx.NewOwner(), priority)
		l.saveAtCommit(tx)
	}
	l.append(tx, m, past)
	tx.Count(&q.Traffic, store.Stored)
	q.Wake(tx)
}

func (q *Queue) priorityOf(m *message.Message) uint8 {
	if q.options.Type == Quorum && m.Priority < quorumHighPriority {
		return 0
	}
	return min(m.Priority, q.options.topPriority())
}

func (q *Queue) findLane(priority uint8) *lane {
	for _, l := range q.lanes {
		if l.priority == priority {
			return l
		}
	}
	return nil
}

func (q *Queue) addLane(owner int64, priority uint8) *lane {
	l := newLane(q, owner, priority)
	q.lanes = append(q.lanes, l)
	slices.SortFunc(q.lanes, func(a, b *lane) int { return int(b.priority) - int(a.priority) })
	return l
}

// Wake makes the queue deliver what it can once the current command is answered.
func (q *Queue) Wake(tx *store.Tx) {
	if !q.deleted {
		tx.AfterCommand(&q.work)
	}
}

// HasRoom reports whether m would fit within the queue's limits.
func (q *Queue) HasRoom(m *message.Message) bool {
	return !q.exceeds(q.ready+1, q.readyBytes+int64(len(m.Body)))
}

// Purge drops the ready messages, the waiting dead letters and the retries that wait in place. It returns how many it
// dropped. Tracked messages are dropped one by one. If the batch fills up first, done is false, and the caller must
// call Purge again in the next batch.
func (q *Queue) Purge(tx *store.Tx) (purged int64, done bool) {
	for q.purgeTracked(tx) {
		purged++
		if tx.BatchOverfull() {
			return purged, false
		}
	}
	for _, l := range q.lanes {
		if l.waiting.Count > 0 {
			purged += l.waiting.Count
			l.dropWaiting(tx)
		}
	}
	q.Wake(tx)
	return purged, true
}

// purgeTracked drops one returned message, dead letter or retry, and reports whether there was one.
func (q *Queue) purgeTracked(tx *store.Tx) bool {
	for _, l := range q.lanes {
		if it, found := l.returned.Next(0); found {
			l.removeTracked(tx, l.takeReturned(tx, it.Key))
			return true
		}
		for _, letters := range [...]*packed.Map[status]{&l.letters, &l.unroutable} {
			if it, found := letters.Next(0); found {
				l.takeLetter(letters, it)
				l.removeTracked(tx, it)
				return true
			}
		}
	}
	return q.purgeRetry(tx)
}

// Stop cancels the queue's own work, before the queue is deleted. The caller has already removed the consumers.
// Settling their pending messages does nothing from now on.
func (q *Queue) Stop(tx *store.Tx) {
	q.deleted = true
	tx.Cancel(&q.work)
	tx.Cancel(&q.deletion)
	if q.letters != nil {
		tx.Cancel(&q.letters.send)
		tx.Cancel(&q.letters.reroute)
	}
	if q.retries != nil {
		tx.Cancel(&q.retries.timer)
	}
	q.wakeWaiters(tx)
}

// Delete drops all the queue's messages. Call Stop first.
func (q *Queue) Delete(tx *store.Tx) {
	for _, l := range q.lanes {
		l.delete(tx)
	}
}
