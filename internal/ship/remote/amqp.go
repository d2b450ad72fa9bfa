package remote

import (
	"cmp"
	"errors"
	"net/url"
	"slices"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/message"
)

const (
	// amqpWindow is the largest number of messages that may await their confirms. The client library stops reading the
	// socket while a notification channel is full, so the channels for confirms and returns have this capacity.
	amqpWindow = 512
	// A connection's window starts at one message, and gains one for each confirmsPerStep confirms. The messages behind
	// one that is refused are sent again, although some queues may have taken them. So the window bounds the repeats.
	confirmsPerStep = 4
)

type amqpLink struct {
	*amqpClient
	channel   *amqp.Channel
	confirms  chan amqp.Confirmation
	returns   chan amqp.Return
	closed    chan *amqp.Error
	holdup    *holdup
	confirmed int // on this connection, until the window is fully open
	unrouted  int64
	busy      sync.Mutex // held while a reply is awaited
}

func openAMQP(conn *watchedConn, u *url.URL) (Link, error) {
	client, err := connectAMQP(conn, conn, u)
	if err != nil {
		return nil, err
	}
	defer conn.expect()()
	l := &amqpLink{amqpClient: client}
	if l.channel, err = l.connection.Channel(); err != nil {
		return nil, client.explain(err)
	}
	l.confirms = l.channel.NotifyPublish(make(chan amqp.Confirmation, amqpWindow))
	l.returns = l.channel.NotifyReturn(make(chan amqp.Return, amqpWindow))
	l.closed = l.channel.NotifyClose(make(chan *amqp.Error, 1))
	if err := l.channel.Confirm(false); err != nil {
		return nil, client.explain(err)
	}
	l.holdup = watchHoldups(client)
	return l, nil
}

// explain prefers the reason that the broker gave for closing the channel, and adds why the broker was not answering.
func (l *amqpLink) explain(err error) error {
	if err == nil {
		return nil
	}
	if l.channel.IsClosed() {
		if reason := <-l.closed; reason != nil {
			err = reason
		}
	}
	err = l.amqpClient.explain(err)
	if errors.Is(err, ErrLost) {
		return l.holdup.explain(err)
	}
	return err
}

// answered takes the result of a request.
func (l *amqpLink) answered(err error) error {
	if err == nil {
		l.holdup.progress()
	}
	return l.explain(err)
}

func (l *amqpLink) expect() (done func()) {
	l.busy.Lock()
	answered := l.conn.expect()
	l.holdup.begin()
	return func() {
		l.holdup.end()
		answered()
		l.busy.Unlock()
	}
}

func (l *amqpLink) Ensure(name, kind string) error {
	defer l.expect()()
	return l.answered(l.ensure(name, kind))
}

func (l *amqpLink) window() int { return 1 + l.confirmed/confirmsPerStep }

// Send publishes in a second goroutine, so that confirms are reported while a write waits for a slow link.
func (l *amqpLink) Send(items []Item) (confirmed int, err error) {
	defer l.expect()()
	admitted, stop := make(chan *Item, amqpWindow), make(chan struct{})
	var publisher sync.WaitGroup
	var publishErr error
	publisher.Go(func() { publishErr = l.publish(admitted, stop) })
	confirmed, err = l.awaitConfirms(items, admitted)
	close(admitted)
	close(stop)
	publisher.Wait()
	if errors.Is(err, amqp.ErrClosed) {
		err = l.explain(cmp.Or(publishErr, err))
	}
	return confirmed, err
}

func (l *amqpLink) publish(admitted <-chan *Item, stop <-chan struct{}) error {
	for item := range admitted {
		select {
		case <-stop:
			return nil
		default:
		}
		exchange, key := "", item.To
		if item.Route {
			exchange, key = item.To, item.Key[:min(len(item.Key), codec.MaxShortText)] // a Redis key may be longer than AMQP allows
		}
		if err := l.channel.Publish(exchange, key, true, false, publishing(item, l.user)); err != nil {
			_ = l.conn.Close() // this closes l.confirms, so that awaitConfirms ends
			return err
		}
	}
	return nil
}

// awaitConfirms admits items as the window allows, and returns how many are confirmed.
func (l *amqpLink) awaitConfirms(items []Item, admitted chan<- *Item) (confirmed int, err error) {
	reported := 0
	defer func() { l.conn.confirmed(confirmed - reported) }()
	for sent := 0; confirmed < len(items); {
		for ; sent < min(len(items), confirmed+l.window()); sent++ {
			admitted <- &items[sent]
		}
		if len(l.confirms) == 0 {
			l.conn.confirmed(confirmed - reported)
			reported = confirmed
		}
		confirm, open := <-l.confirms
		if !open {
			return confirmed, amqp.ErrClosed
		}
		l.holdup.progress()
		if !confirm.Ack {
			return confirmed, nackError(&items[confirmed])
		}
		if i := l.takeReturns(items[confirmed:sent]); i >= 0 {
			items, sent = items[:confirmed+i+1], confirmed+i+1
			err = fault.New(message.ErrNotFound, "the broker has no queue named %q", items[confirmed+i].To)
		}
		if err != nil && confirmed == len(items)-1 {
			return confirmed, err
		}
		confirmed++
		if l.window() < amqpWindow {
			l.confirmed++
		}
	}
	return confirmed, nil
}

// takeReturns counts the messages that matched no binding. It returns the index of the first unconfirmed item whose queue
// is missing, or -1. A returned message arrives before its confirm. It has no delivery tag, so its routing key is matched.
func (l *amqpLink) takeReturns(unconfirmed []Item) (missing int) {
	missing = -1
	for len(l.returns) > 0 {
		returned := <-l.returns
		i := slices.IndexFunc(unconfirmed, func(item Item) bool { return !item.Route && item.To == returned.RoutingKey })
		if i < 0 || returned.Exchange != "" {
			l.unrouted++
		} else if missing < 0 || i < missing {
			missing = i
		}
	}
	return missing
}

func nackError(item *Item) error {
	const advice = "is full and set to reject-publish (see its max-length and max-length-bytes), or is unavailable"
	if !item.Route {
		return fault.New(message.ErrQueueFull, "the broker refused a message (basic.nack): the queue %q %s", item.To, advice)
	}
	return fault.New(message.ErrQueueFull, "the broker refused a message (basic.nack): a queue that is bound to the exchange %q for the key %.200q %s; "+
		"the other queues there may get the message again at each try", item.To, item.Key, advice)
}

func (l *amqpLink) Unrouted() int64 { return l.unrouted }

// Ping sends basic.qos, which needs no permission and has no effect on a channel without consumers.
func (l *amqpLink) Ping() error {
	defer l.expect()()
	return l.answered(l.channel.Qos(0, 0, false))
}

// Close makes the closing handshake only if the link is idle.
func (l *amqpLink) Close() error {
	if l.busy.TryLock() {
		l.sayGoodbye()
		l.busy.Unlock()
	}
	_ = l.conn.Close()
	l.holdup.wait()
	return nil
}

func (l *amqpLink) Closed() <-chan struct{} { return l.conn.socket.closed }
