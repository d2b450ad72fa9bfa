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
	// amqpPrefetch is how many messages may be unacknowledged, and so how many a queue may repeat after a broken link.
	amqpPrefetch = 256
	// amqpPosition starts a Position, which is "amqp START NAME" for the stream NAME.
	amqpPosition = "amqp "
	// streamOffset names both the argument of a stream's consumer, and the header that the broker adds to each entry.
	streamOffset = "x-stream-offset"
	// lagInterval is the least time between two questions for a queue's length.
	lagInterval = 2 * time.Second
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

	received atomic.Int64 // how many messages have arrived
	total    atomic.Int64 // received plus the queue's length, when that was last asked; -1 if it is unknown

	closing   chan struct{}
	closeOnce sync.Once
	workers   sync.WaitGroup
}

func pullAMQP(conn *watchedConn, u *url.URL, p PullOptions) (Source, error) {
	if p.From == "" || len(p.From) > codec.MaxShortText {
		return nil, fault.Invalid("the name of an AMQP queue has 1 to %d bytes", codec.MaxShortText)
	}
	s := &amqpSource{inbox: newInbox(), options: p, closing: make(chan struct{})}
	s.total.Store(-1)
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
	err = s.subscribe(argument)
	if hasCode(err, amqp.NotFound) {
		if err = s.ensure(p.From, p.Kind); err == nil {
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
	if !s.isStream {
		s.workers.Go(s.followLength)
	}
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
	if err := s.channel.Qos(amqpPrefetch, 0, false); err != nil {
		return err
	}
	s.deliveries, err = s.channel.Consume(s.options.From, "coney", false, false, false, false, arguments)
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
	deliveries, err := ch.Consume(s.options.From, "coney-end", false, false, false, false, amqp.Table{streamOffset: "next"})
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
			cancel.Do(func() { s.workers.Go(func() { _ = ch.Cancel("coney-end", false) }) }) // an error ends the deliveries too
		}
		_ = ch.Close() // it may be closed already
	})
}

// collect moves deliveries to the inbox, and returns why they ended. In a stream, next is the least offset that is due.
func (s *amqpSource) collect(next int64) error {
	isStream := s.isStream
	for d := range s.deliveries {
		s.received.Add(1)
		var item Incoming
		offset, hasOffset := d.Headers[streamOffset].(int64)
		if isStream && !hasOffset { // an old RabbitMQ accepts an offset for a queue
			if !s.options.startsAtFirst() {
				return s.startError()
			}
			isStream = false
		}
		if isStream {
			if offset < next {
				return s.startAgain(next, offset)
			}
			next = offset + 1
			item.Position = s.position(stream.AtOffset(next))
			delete(d.Headers, streamOffset)
			if len(d.Headers) == 0 {
				d.Headers = nil
			}
		}
		var err error
		if item.Message, err = deliveredMessage(&d); err != nil {
			return err
		}
		s.inbox.put(item, d.DeliveryTag)
	}
	if !s.channel.IsClosed() && !s.connection.IsClosed() {
		return fault.New(message.ErrNotFound, "the broker cancelled the consumer of %q, which was deleted or has become unavailable", s.options.From)
	}
	if reason := <-s.closed; reason != nil {
		return s.explain(reason)
	}
	return s.explain(amqp.ErrClosed)
}

// followLength asks for the queue's length while messages are arriving or waiting. If the broker refuses, the lag is
// unknown.
func (s *amqpSource) followLength() {
	defer s.total.Store(-1)
	ch, err := s.connection.Channel()
	if err != nil {
		return
	}
	for seen := int64(-1); ; {
		if received := s.received.Load(); received != seen || s.total.Load() > received {
			q, err := ch.QueueDeclarePassive(s.options.From, true, false, false, false, nil)
			if err != nil {
				return
			}
			seen = received
			s.total.Store(s.received.Load() + int64(q.Messages))
		}
		select {
		case <-time.After(lagInterval):
		case <-s.closing:
			return
		}
	}
}

// Receive needs no pings, since the broker sends heartbeats.
func (s *amqpSource) Receive() ([]Incoming, error) {
	defer s.conn.expect()()
	return s.inbox.take(0, nil)
}

func (s *amqpSource) Confirm(n int) error {
	return s.inbox.confirm(n, func(tags []uint64) error {
		defer s.conn.expect()()
		if s.channel.Ack(tags[len(tags)-1], true) != nil {
			_ = s.conn.Close() // Receive then reports the cause
		}
		return nil
	})
}

func (s *amqpSource) Lag() int64 {
	total := s.total.Load()
	if total < 0 {
		return -1
	}
	return max(total-s.received.Load(), 0) + int64(s.inbox.held())
}

func (s *amqpSource) Close() error {
	s.closeOnce.Do(func() {
		close(s.closing)
		s.inbox.close()
		s.sayGoodbye()
		_ = s.conn.Close()
		s.workers.Wait()
	})
	return nil
}
