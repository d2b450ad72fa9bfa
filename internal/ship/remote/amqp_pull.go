package remote

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

const (
	// The consumer tags.
	firstConsumer, laterConsumer, endConsumer = "coney", "coney-more", "coney-end"
	// amqpPosition starts a Position, which is "amqp START NAME" for the stream NAME.
	amqpPosition = "amqp "
	// streamOffset names both the argument of a stream's consumer, and the header that the broker adds to each entry.
	streamOffset = "x-stream-offset"
)

// amqpSource consumes a queue or a stream.
type amqpSource struct {
	*amqpClient
	inbox   *inbox
	options PullOptions

	channel    *amqp.Channel
	closed     chan *amqp.Error
	deliveries <-chan amqp.Delivery
	isStream   bool
	prefetch   prefetch
	length     queueLength

	received atomic.Int64 // how many messages have arrived

	closing   chan struct{}
	closeOnce sync.Once
	spawning  sync.Mutex
	workers   sync.WaitGroup
}

func pullAMQP(conn *watchedConn, u *url.URL, p PullOptions) (Source, error) {
	if p.From == "" || len(p.From) > codec.MaxShortText {
		return nil, fault.Invalid("the name of an AMQP queue has 1 to %d bytes", codec.MaxShortText)
	}
	s := &amqpSource{inbox: newInbox(), options: p, closing: make(chan struct{})}
	s.prefetch.successor = make(chan successor, 1)
	s.length.total.Store(-1)
	start, resumes := s.storedStart()
	if !resumes && !p.startsAtFirst() {
		start = p.Start
	}
	argument, fixed, err := offsetArgument(start)
	if err != nil {
		return nil, err
	}
	s.amqpClient, err = connectAMQP(conn, newFrameGate(conn, s.inbox, p.MaxMessageBytes), u)
	if err != nil {
		return nil, err
	}
	next := int64(0)
	if resumes {
		next, _ = start.Offset()
	}
	done := conn.expect()
	if next > 0 && s.isRabbitMQ() {
		s.watchEnd(next)
	}
	if !resumes {
		s.askLength()
	}
	err = s.subscribe(argument)
	if hasCode(err, amqp.NotFound) {
		if err = s.ensure(p.From, p.Kind); err == nil {
			s.askLength()
			err = s.subscribe(argument)
		}
	}
	done()
	err = s.explain(err)
	if err == nil && !s.isStream && !p.startsAtFirst() {
		err = s.startError()
	}
	if err != nil {
		_ = s.Close()
		return nil, err
	}
	if s.isStream && fixed != start {
		s.inbox.note(Incoming{Position: s.position(fixed)})
	}
	s.workers.Go(func() { s.inbox.fail(s.collect(next)) })
	return s, nil
}

func (s *amqpSource) startError() error {
	return fault.Invalid("%q is a queue on the remote broker, and only a stream can start at %s", s.options.From, s.options.Start)
}

func (s *amqpSource) position(start stream.Position) string {
	return amqpPosition + start.String() + " " + s.options.From
}

// storedStart returns where the stored Position says to go on, or the first entry if it is not for this stream.
func (s *amqpSource) storedStart() (start stream.Position, found bool) {
	rest, isAMQP := strings.CutPrefix(s.options.Position, amqpPosition)
	text, name, _ := strings.Cut(rest, " ")
	if !isAMQP || name != s.options.From || start.UnmarshalText([]byte(text)) != nil {
		return stream.First(), false
	}
	return start, true
}

// offsetArgument returns the x-stream-offset for a start. If the start moves as time passes, fixed is the time that it
// stands for now, which a later connection uses if this one gets no entry. Otherwise fixed is the start.
func offsetArgument(start stream.Position) (argument any, fixed stream.Position, err error) {
	text := start.String()
	if offset, ok := start.Offset(); ok {
		return offset, start, nil
	}
	switch start {
	case stream.First(), stream.Last():
		return text, start, nil
	case stream.Next():
		return text, stream.AtTime(time.Now()), nil
	}
	if t, err := option.ParseTime(text); err == nil {
		return t, start, nil
	}
	if age, err := option.ParseDuration(text); err == nil {
		return strconv.FormatInt(int64((age+time.Second-1)/time.Second), 10) + "s", stream.AtTime(time.Now().Add(-age)), nil
	}
	return nil, start, fault.Invalid("AMQP cannot start at the id %s; give an offset or a time", text)
}

// subscribe starts the consumer, and finds out whether it reads a stream. AMQP has no question for that, and a delivery's
// headers cannot tell, since a queue's message may have come from a stream. RabbitMQ refuses an offset for a queue. Coney
// ignores it there, and shows a stream by refusing an invalid offset, which would crash RabbitMQ's channel.
func (s *amqpSource) subscribe(offset any) (err error) {
	if !s.isRabbitMQ() {
		if err = s.consume(amqp.Table{streamOffset: "invalid"}); !hasCode(err, amqp.PreconditionFailed) {
			return err
		}
	}
	err = s.consume(amqp.Table{streamOffset: offset})
	if !hasCode(err, amqp.PreconditionFailed) {
		s.isStream = err == nil
		return err
	}
	return s.consume(nil)
}

func (s *amqpSource) consume(arguments amqp.Table) (err error) {
	if s.channel, err = s.connection.Channel(); err != nil {
		return err
	}
	s.closed = s.channel.NotifyClose(make(chan *amqp.Error, 1))
	if err := s.channel.Qos(1, 0, false); err != nil {
		return err
	}
	s.deliveries, err = s.channel.Consume(s.options.From, firstConsumer, false, false, false, false, arguments)
	return err
}

func (s *amqpSource) isRabbitMQ() bool { return s.connection.Properties["product"] == "RabbitMQ" }

// startAgain is for a stream that has a new entry before the stored position, and so was deleted and created again. It
// moves the position to the start, and returns the error that ends this connection.
func (s *amqpSource) startAgain(next, offset int64) error {
	cause := fmt.Errorf("the remote stream %q went back from offset %d to %d, so it is read again from its start", s.options.From, next, offset)
	s.inbox.fail(cause, Incoming{Position: s.position(stream.First()), Missed: cause})
	return cause
}

// watchEnd looks at the next entry that is appended to the stream. If the stream was created again, RabbitMQ would
// otherwise deliver nothing until the new stream has reached the old position.
func (s *amqpSource) watchEnd(next int64) {
	ch, err := s.connection.Channel()
	if err != nil || ch.Qos(1, 0, false) != nil {
		return // subscribe meets the same error
	}
	deliveries, err := ch.Consume(s.options.From, endConsumer, false, false, false, false, amqp.Table{streamOffset: "next"})
	if err != nil {
		return // likewise, unless the name is now a queue's
	}
	s.workers.Go(func() {
		var cancel sync.Once
		for d := range deliveries {
			s.inbox.drop()
			if offset, ok := d.Headers[streamOffset].(int64); ok && offset < next {
				_ = s.startAgain(next, offset) // Receive returns the error
			}
			cancel.Do(func() { s.workers.Go(func() { _ = ch.Cancel(endConsumer, false) }) }) // an error ends the deliveries too
		}
		_ = ch.Close() // it may be closed already
	})
}

// collect moves deliveries to the inbox, and returns why they ended. In a stream, next is the least offset that is due.
func (s *amqpSource) collect(next int64) (err error) {
	cursor := streamCursor{isStream: s.isStream, next: next}
	for deliveries := s.deliveries; deliveries != nil && err == nil; {
		for d := range deliveries {
			if err := s.take(&d, &cursor); err != nil {
				return err
			}
		}
		deliveries, err = s.nextConsumer(cursor)
	}
	if err != nil {
		return s.explain(err)
	}
	if !s.channel.IsClosed() && !s.connection.IsClosed() {
		return fault.New(message.ErrNotFound, "the broker cancelled the consumer of %q, which was deleted or has become unavailable", s.options.From)
	}
	if reason := <-s.closed; reason != nil {
		return s.explain(reason)
	}
	return s.explain(amqp.ErrClosed)
}

// streamCursor says which entry is due.
type streamCursor struct {
	isStream bool
	next     int64
}

func (s *amqpSource) take(d *amqp.Delivery, cursor *streamCursor) (err error) {
	s.received.Add(1)
	s.prefetch.measure(len(d.Body), s.inbox.transferTime())
	var item Incoming
	offset, hasOffset := d.Headers[streamOffset].(int64)
	if cursor.isStream && !hasOffset { // an old RabbitMQ accepts an offset for a queue
		if !s.options.startsAtFirst() {
			return s.startError()
		}
		cursor.isStream = false
	}
	if cursor.isStream {
		if offset < cursor.next {
			return s.startAgain(cursor.next, offset)
		}
		cursor.next = offset + 1
		item.Position, item.FromStream = s.position(stream.AtOffset(cursor.next)), true
		delete(d.Headers, streamOffset)
		if len(d.Headers) == 0 {
			d.Headers = nil
		}
	}
	if item.Message, err = deliveredMessage(d); err == nil {
		s.inbox.put(item, d.DeliveryTag)
	}
	return err
}

// Receive needs no pings, since the broker sends heartbeats.
func (s *amqpSource) Receive() ([]Incoming, error) {
	defer s.conn.expect()()
	return s.inbox.take(0, nil)
}

func (s *amqpSource) Confirm(n int) error {
	return s.inbox.confirm(n, func(tags []uint64) error {
		defer s.conn.expect()()
		err := s.widen()
		if err == nil {
			err = s.channel.Ack(tags[len(tags)-1], true)
		}
		if err != nil {
			_ = s.conn.Close() // Receive then reports the cause
		}
		return nil
	})
}

// spawn starts a goroutine that Close waits for, unless Close has begun.
func (s *amqpSource) spawn(work func()) {
	s.spawning.Lock()
	defer s.spawning.Unlock()
	select {
	case <-s.closing:
	default:
		s.workers.Go(work)
	}
}

func (s *amqpSource) Close() error {
	s.closeOnce.Do(func() {
		s.spawning.Lock()
		close(s.closing)
		s.spawning.Unlock()
		if s.inbox.close() {
			s.sayGoodbye()
		}
		_ = s.conn.Close()
		s.workers.Wait()
	})
	return nil
}
