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
	// DeadLetter routes a letter, or changes nothing and says what stands in its way.
	DeadLetter(tx *store.Tx, letter Letter) Obstacle
	// Delay keeps a record in the schedule until a steady time, and reports whether there was room for it.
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
	// Forwarded makes a place and an era name one message for good, among those that join from now on.
	Forwarded bool

	id      int64
	name    string
	options Options // in force
	host    Host

	declared Options
	policy   string

	lanes      []*lane // by falling priority
	ready      int64
	readyBytes int64
	unacked    int64

	letters   *letters            // nil until one has waited
	retries   *retries            // the same
	awaitedBy map[*Queue]struct{} // whose dead letters wait for a place here

	consumers consumerList
	active    *Consumer // in a single-active queue
	overtaken int       // deliveries in a row from above the lowest lane
	draining  int       // consumers that stop when the queue is empty

	nextDeadline int64 // when the first of the messages at the heads of the lanes expires
	headChecked  bool  // those messages have not changed since
	deleted      bool
	work, idle   store.Task
}

// New returns an empty queue, or says what is wrong with its options. It writes nothing.
func New(tx *store.Tx, id int64, name string, options Options, host Host) (*Queue, error) {
	options, err := options.normalized()
	if err != nil {
		return nil, err
	}
	q := &Queue{id: id, name: name, options: options, declared: options, host: host}
	q.work.Do, q.idle.Do = q.advance, host.DeleteUnused
	q.MarkUsed(tx)
	return q, nil
}

// Options returns the settings in force, which the caller must not change.
func (q *Queue) Options() *Options { return &q.options }

// Info returns the queue's counters and settings.
func (q *Queue) Info() Info {
	options, _ := q.options.normalized() // for a copy of what its pointers hold
	declared, _ := q.declared.normalized()
	return Info{
		Name: q.name, Ready: q.ready, Unacked: q.unacked, Bytes: q.readyBytes, Consumers: q.consumers.count,
		Delayed: q.Delayed(), DeadLetters: q.DeadLetters(),
		Policy: q.policy, Options: options, Declared: declared,
	}
}

// Ready returns how many messages wait for a consumer.
func (q *Queue) Ready() int64 { return q.ready }

// Unacked returns how many messages are with consumers.
func (q *Queue) Unacked() int64 { return q.unacked }

// Delayed returns how many messages wait for a delay or a retry.
func (q *Queue) Delayed() int64 { return q.host.Scheduled() + q.retries.len() }

// Bytes returns the size of the bodies that are ready.
func (q *Queue) Bytes() int64 { return q.readyBytes }

// SetPolicy combines a policy's settings with those that the queue was declared with. An empty name
// is no policy. What they make expire or overflow goes from the next batch on.
func (q *Queue) SetPolicy(tx *store.Tx, name string, policy Options) {
	expires := q.options.Expires
	q.policy, q.options = name, q.declared.under(policy)
	if q.options.Expires != expires {
		tx.Cancel(&q.idle)
		q.MarkUsed(tx)
	}
	if limit, limited := q.options.deliveryLimit(); limited && limit < lowDeliveryLimit {
		for _, l := range q.lanes {
			l.endLease(tx)
		}
	}
	q.headChecked = false
	if q.ready > 0 || len(q.awaitedBy) > 0 {
		tx.NextBatch(&q.work)
	}
	q.Reroute(tx)
}

// Thaw applies the deadlines and limits that were held while the file was frozen.
func (q *Queue) Thaw(tx *store.Tx) {
	q.headChecked = false
	q.MarkUsed(tx)
	q.Wake(tx)
	q.Reroute(tx)
	if q.retries.len() > 0 {
		tx.NextBatch(&q.retries.timer)
	}
}

// HasTimedWork reports whether time alone will make the queue do what a later start could not make up for:
// dead-letter a message, which starts further clocks, or expire, whose own clock a start resets.
func (q *Queue) HasTimedWork(tx *store.Tx) bool {
	deadLetters := q.options.DeadLetterExchange != nil || q.options.DeadLetterKey != nil
	return !tx.Frozen && (q.options.Expires > 0 || q.retries.len() > 0 || deadLetters && q.ready > 0 && q.nextDeadline < math.MaxInt64)
}

// MarkUsed counts as using the queue, which puts off its expiry.
func (q *Queue) MarkUsed(tx *store.Tx) {
	if q.options.Expires > 0 && q.consumers.count == 0 {
		tx.At(&q.idle, tx.Now()+q.options.Expires.Milliseconds())
	}
}

// Admitted is what a transaction has already been admitted to add to a queue.
type Admitted struct{ Count, Bytes int64 }

// Admit says why Publish may not be called for m after the messages of earlier, or returns nil.
func (q *Queue) Admit(tx *store.Tx, m *message.Message, earlier Admitted) error {
	if l := q.findLane(q.priorityOf(m)); l == nil && !tx.HasOwners(1) {
		return store.ErrNoOwner
	} else if l != nil && l.tail+earlier.Count >= format.MaxPosition {
		return fault.New(message.ErrLimit, "queue %q has used all its positions: delete it and declare it again", q.name)
	}
	// Dead letters that wait count too, so that a full queue further on holds back the publishers of this one.
	if q.letters != nil {
		earlier = Admitted{earlier.Count + q.letters.count, earlier.Bytes + q.letters.bytes}
	}
	if q.isFull(int64(len(m.Body)), earlier) {
		return fault.New(message.ErrQueueFull, "queue %q is full", q.name)
	}
	return nil
}

// RefusesDeadLetter reports whether the queue is too full for a dead letter. Its own letters that wait do not count, or two
// queues that dead-letter to each other could each wait for the other.
func (q *Queue) RefusesDeadLetter(m *message.Message) bool {
	return q.isFull(int64(len(m.Body)), Admitted{})
}

// isFull reports whether the queue refuses a body of this size.
func (q *Queue) isFull(size int64, earlier Admitted) bool {
	if q.options.Overflow != RejectPublish && q.options.Overflow != RejectPublishDLX {
		return false
	}
	count, bytes := q.ready+earlier.Count, q.readyBytes+earlier.Bytes
	// A message that goes straight to a consumer takes no place.
	return q.exceeds(count+1, bytes+size) && (count > 0 || q.readyConsumer() == nil)
}

func (q *Queue) exceeds(count, bytes int64) bool {
	o := &q.options
	return o.MaxLength != nil && count > *o.MaxLength || o.MaxBytes != nil && bytes > *o.MaxBytes
}

// Past is what a message brings along when it joins its queue again for a retry. It is zero for any other.
type Past struct {
	Deliveries int64
	// Joined is the steady time from which its TTL runs.
	Joined int64
}

// Publish adds m, which must not change afterwards, to the end of the queue.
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

// Purge drops the messages that are ready, the dead letters that wait, and the retries that wait in the
// queue's own rows. It returns how many it dropped. Those that were delivered before go one by one; if the batch
// has no room for them all, it must be called again in the next.
func (q *Queue) Purge(tx *store.Tx) (purged int64, done bool) {
	for q.purgeTaken(tx) {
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

// purgeTaken drops one such message below a lane's head, and reports whether there was any.
func (q *Queue) purgeTaken(tx *store.Tx) bool {
	for _, l := range q.lanes {
		if it, found := l.returned.Next(0); found {
			l.forget(tx, l.takeReturned(tx, it.Key))
			return true
		}
		for _, letters := range [...]*packed.Map[status]{&l.letters, &l.stranded} {
			if it, found := letters.Next(0); found {
				l.takeLetter(letters, it)
				l.forget(tx, it)
				return true
			}
		}
	}
	return q.purgeRetry(tx)
}

// Stop ends all that the queue does by itself, before it is deleted. The caller has removed the consumers;
// settling what they still hold does nothing.
func (q *Queue) Stop(tx *store.Tx) {
	q.deleted = true
	tx.Cancel(&q.work)
	tx.Cancel(&q.idle)
	if q.letters != nil {
		tx.Cancel(&q.letters.send)
		tx.Cancel(&q.letters.reroute)
	}
	if q.retries != nil {
		tx.Cancel(&q.retries.timer)
	}
	q.offerPlace(tx)
}

// Delete drops every message of a queue that is stopped.
func (q *Queue) Delete(tx *store.Tx) {
	for _, l := range q.lanes {
		l.delete(tx)
	}
}
