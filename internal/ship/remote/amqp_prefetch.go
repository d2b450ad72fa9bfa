package remote

import (
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// amqpPrefetch is the most messages that may be unacknowledged, and so the most that a queue repeats after a broken link.
	amqpPrefetch = 256
	// prefetchTime is how long the link may need for the prefetched messages.
	prefetchTime = 10 * time.Second
	// leastPrefetch is the prefetch for large messages on a fast link.
	leastPrefetch = 16
	// lagInterval is the least time between two questions for a queue's length.
	lagInterval = 2 * time.Second
)

// prefetch keeps an amqpSource at one message at a time, until a message has crossed the link quickly and is stored.
// There are two reasons. RabbitMQ ends a connection on which a write has waited for 30 seconds, as it does behind a large
// message on a slow link. And a quorum queue drops a message that has come back too often, so the messages behind one
// that cannot be fetched must not be delivered at every try.
type prefetch struct {
	suitable  atomic.Int64 // judging by the last message
	widened   bool
	successor chan successor
}

// successor returns the deliveries of the consumer that follows the first, since a consumer's prefetch cannot change.
type successor func(streamCursor) (<-chan amqp.Delivery, error)

func (p *prefetch) measure(bodyBytes int, transfer time.Duration) {
	bySize, byTime := max(inboxBytes/max(bodyBytes, 1), leastPrefetch), prefetchTime/max(transfer, time.Millisecond)
	p.suitable.Store(min(int64(bySize), int64(byTime), amqpPrefetch))
}

// widen raises the prefetch, if that is due. It is called before a message is acknowledged, so the first consumer is full
// and the link is idle.
func (s *amqpSource) widen() error {
	if s.prefetch.widened {
		return nil
	}
	count := int(s.prefetch.suitable.Load())
	if count <= 1 {
		if !s.isStream {
			s.askLength()
		}
		return nil
	}
	s.prefetch.widened = true
	if err := s.channel.Qos(count, 0, false); err != nil {
		return err
	}
	consume := func(cursor streamCursor) (<-chan amqp.Delivery, error) {
		arguments := amqp.Table{}
		if cursor.isStream {
			arguments[streamOffset] = cursor.next
		}
		return s.channel.Consume(s.options.From, laterConsumer, false, false, false, false, arguments)
	}
	if s.isStream {
		// A stream may exceed the prefetch, so its successor starts where the first consumer has really ended.
		s.prefetch.successor <- consume
		s.spawn(func() { _ = s.channel.Cancel(firstConsumer, false) }) // an error ends the deliveries too
		return nil
	}
	// A queue's successor starts first, since a queue may be deleted with its last consumer.
	deliveries, err := consume(streamCursor{})
	if err != nil {
		return err
	}
	s.prefetch.successor <- func(streamCursor) (<-chan amqp.Delivery, error) { return deliveries, nil }
	s.spawn(s.followLength)
	return s.channel.Cancel(firstConsumer, true) // a reply could be stuck behind more messages than the inbox holds
}

// nextConsumer returns nil if no consumer follows the one that has ended.
func (s *amqpSource) nextConsumer(cursor streamCursor) (<-chan amqp.Delivery, error) {
	select {
	case start := <-s.prefetch.successor:
		return start(cursor)
	default:
		return nil, nil
	}
}

// queueLength is what an amqpSource knows of its queue's length.
type queueLength struct {
	channel *amqp.Channel
	total   atomic.Int64 // the messages that had arrived plus those that waited, when that was last asked; -1 if unknown
}

// askLength reports whether the broker has answered.
func (s *amqpSource) askLength() bool {
	l := &s.length
	var err error
	if l.channel == nil || l.channel.IsClosed() {
		l.channel, err = s.connection.Channel()
	}
	var q amqp.Queue
	if err == nil {
		q, err = l.channel.QueueDeclarePassive(s.options.From, true, false, false, false, nil)
	}
	if err != nil {
		l.total.Store(-1)
		return false
	}
	l.total.Store(s.received.Load() + int64(q.Messages))
	return true
}

// followLength asks for the queue's length while messages are arriving or waiting.
func (s *amqpSource) followLength() {
	for seen := int64(-1); ; {
		received := s.received.Load()
		if (received != seen || s.length.total.Load() > received) && !s.askLength() {
			return
		}
		seen = received
		select {
		case <-time.After(lagInterval):
		case <-s.closing:
			return
		}
	}
}

func (s *amqpSource) Lag() int64 {
	total := s.length.total.Load()
	if total < 0 || s.isStream {
		return -1
	}
	return max(total-s.received.Load(), 0) + int64(s.inbox.arrivedCount())
}
