package core

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

// An Outflow holds at most this many unconfirmed messages and bytes.
const (
	OutflowMessages = 2048
	outflowBytes    = 1 << 20
)

// A queue's confirmed messages are removed with the next commit. They get a commit of their own only after
// settleLatest milliseconds, or when they are settleAtOnce.
const (
	settleLatest = 1000
	settleAtOnce = OutflowMessages / 4
)

// Outflow is the consumer of a rule that pushes. It stays open while the link reconnects, and its deliveries do not
// count as attempts. So neither a bad link nor a restart uses up a queue's delivery limit. Its exported methods are for
// goroutines other than the loop, and only Close waits for the loop.
type Outflow struct {
	broker *Broker
	ready  chan struct{}

	// These fields are shared, under mu.
	mu          sync.Mutex
	unconfirmed []Outgoing // their deliveries are committed
	taken       int        // how many of them the present link has been given
	newConfirms int        // the confirms that the loop has yet to see
	undelivered int64      // how many more messages the source had at the last commit
	full        bool       // the source can deliver no more until some are confirmed
	mirrored    bool       // another rule pulls the stream that this one pushes to
	ended       error

	// Only the loop uses these fields.
	sourceReader
	rule      *forward
	session   *Session
	channel   *Channel
	staged    []Outgoing     // delivered, and not yet committed
	held      []heldDelivery // one for each message that is staged or unconfirmed, or has a new confirm
	bytes     int            // of their bodies
	tagsToAck []uint64       // of the messages that are confirmed, and still in the source
	settling  store.Piggyback
	settleNow store.Task
	reporting store.Task
	pairs     []rulePair // see rulePairs
	pairsAt   int64
}

type heldDelivery struct {
	tag  uint64
	size int
}

var forwarder = Peer{Protocol: "forward", Address: "local", Local: true, Privileged: true}

// OpenOutflow starts to consume a rule's source.
func (b *Broker) OpenOutflow(id int64) (*Outflow, error) {
	o := &Outflow{broker: b, ready: make(chan struct{}, 1)}
	o.settling.Do, o.settleNow.Do, o.reporting.Do, o.missed = o.settle, o.settle, o.report, o.noteMissed
	return o, b.onRule(id, func(tx *store.Tx, f *forward) (err error) {
		if o.session, err = b.Connect(tx, forwarder, outflowClient{o}); err != nil {
			return err
		}
		o.rule, o.session.vhostName, o.channel = f, f.source.vhost.name, o.session.OpenChannel(outflowClient{o})
		options := ConsumeOptions{Prefetch: OutflowMessages, Consumer: f.consumer(), From: stream.First(), Attempts: queue.AttemptsFailed}
		if o.consumer, err = o.channel.Consume(tx, f.consumer(), f.source.name, options); err != nil {
			o.session.Close(tx)
			return err
		}
		f.chooseIdentity(tx)
		f.destination.addSender(f, f.identity)
		f.outflow, o.identity = o, f.identity
		if s := f.destination.Stream; s != nil {
			o.consumer.reader.Lazy, o.next = true, s.StoredOffset(f.consumer())
			o.filter(f.options.Key, func(m *message.Message) bool { return !o.wouldReturn(m) })
			o.checkMissed(tx, math.MaxInt64)
			o.countForeign(tx)
		}
		o.rulePairs(tx)
		return nil
	})
}

// Ready returns a channel that receives a value when Unsent may have changed.
func (o *Outflow) Ready() <-chan struct{} { return o.ready }

// Unsent describes the messages that the present link has not been given.
type Unsent struct {
	// Count is how many Take can return, and Waiting how many there are with those that are still in the source.
	Count   int
	Waiting int64
	// Oldest is when the first of them joined the source. Full says that no more can come until some are confirmed.
	Oldest time.Time
	Full   bool
	// InFlight is how many messages the link has been given and has not confirmed.
	InFlight int
	// Mirrored says that another rule pulls the stream that this rule pushes to.
	Mirrored bool
}

// Unsent returns what there is to send. After an error the Outflow must be closed.
func (o *Outflow) Unsent() (Unsent, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	count := len(o.unconfirmed) - o.taken
	unsent := Unsent{Count: count, Waiting: int64(count) + o.undelivered, Full: o.full, InFlight: o.taken, Mirrored: o.mirrored}
	if count > 0 {
		unsent.Oldest = o.unconfirmed[o.taken].Joined
	}
	return unsent, o.ended
}

// Take returns the next count messages for the link, which must be no more than Unsent has said.
func (o *Outflow) Take(count int) []Outgoing {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.taken += count
	return slices.Clone(o.unconfirmed[o.taken-count : o.taken])
}

// Confirm says that the remote broker has stored the oldest count messages that are in flight. It returns false if fewer
// are in flight.
func (o *Outflow) Confirm(count int) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if count > o.taken {
		return false
	}
	clear(o.unconfirmed[:count])
	o.unconfirmed, o.taken, o.full = o.unconfirmed[count:], o.taken-count, false
	if o.newConfirms == 0 {
		o.ended = cmp.Or(o.ended, o.broker.Submit(outflowJob{o}))
	}
	o.newConfirms += count
	o.signal()
	return true
}

// Rewind makes the messages in flight unsent again, when their link has ended. It returns the first of them, or nil.
func (o *Outflow) Rewind() (first *Outgoing) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.taken > 0 {
		first = new(o.unconfirmed[0])
	}
	o.taken = 0
	return first
}

// Close ends the consumer. The unconfirmed messages return to their source.
func (o *Outflow) Close() {
	_ = o.broker.onLoop(func(tx *store.Tx) { o.end(tx, store.ErrClosed) }) // if that fails, the session has ended anyway
}

func (o *Outflow) end(tx *store.Tx, cause error) {
	o.takeConfirms(tx)
	o.settle(tx)
	o.session.End(tx, cause)
	if o.rule.outflow == o {
		o.rule.outflow = nil
	}
}

func (o *Outflow) signal() {
	select {
	case o.ready <- struct{}{}:
	default:
	}
}

// takeConfirms acknowledges the newly confirmed messages, now or with a later commit.
func (o *Outflow) takeConfirms(tx *store.Tx) {
	o.mu.Lock()
	count := o.newConfirms
	o.newConfirms = 0
	o.mu.Unlock()
	if count == 0 || o.session.closed {
		return
	}
	for _, delivery := range o.held[:count] {
		o.tagsToAck, o.bytes = append(o.tagsToAck, delivery.tag), o.bytes-delivery.size
	}
	o.held = o.held[count:]
	// A stream's lazy reader puts off the write by itself.
	if o.consumer.reader != nil || len(o.tagsToAck) >= settleAtOnce || o.broker.draining {
		o.settle(tx)
	} else {
		tx.WithLaterCommit(&o.settling, 0, settleLatest)
	}
	o.session.Wake(tx)
}

func (o *Outflow) settle(tx *store.Tx) {
	tx.CancelPiggyback(&o.settling)
	if !o.session.closed {
		for _, tag := range o.tagsToAck {
			_ = o.channel.Settle(tx, Settlement{Tag: tag}) // every tag is known
		}
	}
	o.tagsToAck = o.tagsToAck[:0]
}

func (o *Outflow) isFull() bool {
	return o.bytes >= outflowBytes || len(o.held)+len(o.tagsToAck) >= OutflowMessages
}

// report tells the other goroutines how the source stands at the end of a batch.
func (o *Outflow) report(tx *store.Tx) {
	if o.session.closed {
		return
	}
	o.checkMissed(tx, math.MaxInt64)
	undelivered := o.sourceReader.undelivered(tx)
	// The count can change with no further delivery here: a filter or another consumer takes the rest, or more is published.
	if full := o.isFull(); undelivered > 0 && !full || full && o.rule.link.up {
		tx.NoLaterThan(&o.reporting, tx.Now()+settleLatest)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.undelivered = undelivered
}

func (o *Outflow) noteMissed(tx *store.Tx, first, last int64) {
	o.rule.noteMissed(tx, fmt.Sprintf("offsets %d to %d were dropped here before they could be sent", first, last))
}

// rulePairs returns the rule's pairs, which it finds once in a batch.
func (o *Outflow) rulePairs(tx *store.Tx) []rulePair {
	if o.pairsAt != tx.Batch() {
		o.pairs, o.pairsAt = o.rule.pairs(), tx.Batch()
		o.mu.Lock()
		o.mirrored = slices.ContainsFunc(o.pairs, rulePair.mirrors)
		o.mu.Unlock()
	}
	return o.pairs
}

func (o *Outflow) wouldReturn(m *message.Message) bool {
	_, marked := m.Headers.Get(viaHeader)
	return marked && slices.ContainsFunc(o.rule.pairs(), func(p rulePair) bool { return p.wouldReturn(m) })
}

// pushedKey returns the routing key under which a rule sends a message.
func (f *forward) pushedKey(m *message.Message) string {
	if f.protocol() == mqttProtocol && f.options.As != "" {
		return f.keyPrefix() + route.KeyOf(f.options.As)
	}
	return f.keyPrefix() + m.Key
}

// asPushed returns m with the key and the mark that the rule gives it.
func (o *Outflow) asPushed(tx *store.Tx, m *message.Message) *message.Message {
	if o.rule.protocol() != coneyProtocol {
		m = withoutPath(m)
	}
	key := o.rule.pushedKey(m)
	needsMark := slices.ContainsFunc(o.rulePairs(tx), func(p rulePair) bool { return p.mayComeBack(m) })
	if key == m.Key && !needsMark {
		return m
	}
	pushed := new(*m)
	pushed.Key = key
	if needsMark {
		o.rule.addMark(pushed)
	}
	return pushed
}

// outflowJob takes an Outflow's confirms to the loop.
type outflowJob struct{ *Outflow }

func (j outflowJob) Run(tx *store.Tx) {
	tx.AllowLateSync()
	j.takeConfirms(tx)
}

func (j outflowJob) Done(err error) { j.fail(err) }

func (o *Outflow) fail(cause error) {
	if cause != nil {
		o.mu.Lock()
		o.ended = cmp.Or(o.ended, cause)
		o.mu.Unlock()
		o.signal()
	}
}

// outflowRelease joins a batch that has delivered to an Outflow, and releases the messages after its commit.
type outflowRelease struct{ *Outflow }

func (outflowRelease) Run(*store.Tx) {}

func (r outflowRelease) Done(err error) {
	o := r.Outflow
	o.fail(err)
	o.mu.Lock()
	if err == nil {
		o.unconfirmed = append(o.unconfirmed, o.staged...)
		o.full = o.isFull()
	}
	o.mu.Unlock()
	o.staged = nil
	o.signal()
}

// outflowClient has the methods that an Outflow's session and channel call.
type outflowClient struct{ *Outflow }

func (c outflowClient) Deliver(tx *store.Tx, d *Delivery) {
	if d.From.Queue != nil && c.wouldReturn(d.Message) {
		c.tagsToAck = append(c.tagsToAck, d.Tag)
		tx.WithLaterCommit(&c.settling, 0, settleLatest)
		if len(c.tagsToAck) >= settleAtOnce {
			tx.NextBatch(&c.settleNow)
		}
		return
	}
	if len(c.staged) == 0 {
		tx.Join(outflowRelease(c))
	}
	tx.BeforeCommit(&c.reporting)
	out := c.outgoing(tx, d)
	out.Message = c.asPushed(tx, out.Message)
	c.staged, c.held, c.bytes = append(c.staged, out), append(c.held, heldDelivery{d.Tag, len(d.Body)}), c.bytes+len(d.Body)
}

func (c outflowClient) Ended(_ *store.Tx, cause error)                  { c.fail(cause) }
func (c outflowClient) Cancelled(_ *store.Tx, _ *Consumer, cause error) { c.fail(cause) }
func (c outflowClient) Congested() bool                                 { return c.bytes >= outflowBytes }
func (c outflowClient) Overrun() bool                                   { return false }

// Closing asks the broker to wait a moment, so that confirms that are on their way can still be acknowledged.
func (c outflowClient) Closing(tx *store.Tx) bool {
	c.takeConfirms(tx)
	c.settle(tx)
	return len(c.held) > 0
}
