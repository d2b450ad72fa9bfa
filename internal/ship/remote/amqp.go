package remote

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/message"
)

// amqpWindow is the largest number of messages that may await their confirms. The client library stops reading the
// socket while a notification channel is full, so the channels for confirms and returns have this capacity.
const amqpWindow = 512

type amqpLink struct {
	conn       *watchedConn
	connection *amqp.Connection
	channel    *amqp.Channel
	confirms   chan amqp.Confirmation
	returns    chan amqp.Return
	closed     chan *amqp.Error
	user       string
	unrouted   int64
	busy       sync.Mutex // held while a reply is awaited
}

func openAMQP(conn *watchedConn, u *url.URL) (_ *amqpLink, err error) {
	defer conn.expect()()
	l, password := &amqpLink{conn: conn, user: "guest"}, "guest"
	if u.User != nil {
		l.user = u.User.Username()
		password, _ = u.User.Password()
	}
	l.connection, err = amqp.Open(conn, amqp.Config{
		SASL: []amqp.Authentication{&amqp.PlainAuth{Username: l.user, Password: password}}, Locale: "en_US",
		Vhost: cmp.Or(strings.TrimPrefix(u.Path, "/"), "/"), Properties: amqp.Table{"product": "coney"},
	})
	if err == nil {
		l.channel, err = l.connection.Channel()
	}
	if err != nil {
		return nil, l.explain(err)
	}
	l.confirms = l.channel.NotifyPublish(make(chan amqp.Confirmation, amqpWindow))
	l.returns = l.channel.NotifyReturn(make(chan amqp.Return, amqpWindow))
	l.closed = l.channel.NotifyClose(make(chan *amqp.Error, 1))
	return l, l.explain(l.channel.Confirm(false))
}

// explain turns an error of the client library into a refusal or an ErrLost. It prefers the reason that the broker gave
// for closing the channel.
func (l *amqpLink) explain(err error) error {
	if err == nil {
		return nil
	}
	if l.closed != nil && l.channel.IsClosed() {
		if reason := <-l.closed; reason != nil {
			err = reason
		}
	}
	e, ok := errors.AsType[*amqp.Error](err)
	isRefusal := ok && (e.Server || e.Code == amqp.AccessRefused)
	if isRefusal && !l.conn.timedOut.Load() {
		return fmt.Errorf("the broker refused: %s", e.Reason)
	}
	return l.conn.lost(err)
}

func (l *amqpLink) expect() (done func()) {
	l.busy.Lock()
	answered := l.conn.expect()
	return func() {
		answered()
		l.busy.Unlock()
	}
}

func (l *amqpLink) Ensure(name, kind string) error {
	defer l.expect()()
	var arguments amqp.Table
	if kind == "stream" {
		arguments = amqp.Table{"x-queue-type": "stream"}
	}
	err := l.onOwnChannel(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclarePassive(name, true, false, false, false, nil)
		return err
	})
	if e, ok := errors.AsType[*amqp.Error](err); ok && e.Code == amqp.NotFound {
		err = l.onOwnChannel(func(ch *amqp.Channel) error {
			_, err := ch.QueueDeclare(name, true, false, false, false, arguments)
			return err
		})
	} else if ok && e.Code == amqp.ResourceLocked { // the queue exists, as another client's exclusive queue
		return nil
	}
	return l.explain(err)
}

// onOwnChannel runs a request on a temporary channel, since the broker closes a channel when it refuses a request.
func (l *amqpLink) onOwnChannel(request func(*amqp.Channel) error) error {
	ch, err := l.connection.Channel()
	if err == nil {
		err = request(ch)
	}
	if err != nil {
		return err
	}
	return ch.Close()
}

func (l *amqpLink) Send(items []Item) (confirmed int, err error) {
	defer l.expect()()
	for window := range slices.Chunk(items, amqpWindow) {
		n, err := l.sendWindow(window)
		confirmed += n
		if err != nil {
			return confirmed, err
		}
	}
	return confirmed, nil
}

func (l *amqpLink) sendWindow(items []Item) (confirmed int, err error) {
	sent := 0
	for ; sent < len(items); sent++ {
		item, exchange := &items[sent], ""
		key := item.To
		if item.Route {
			exchange, key = item.To, item.Key[:min(len(item.Key), codec.MaxShortText)] // a Redis key may be longer than AMQP allows
		}
		if err = l.channel.Publish(exchange, key, true, false, l.publishing(item)); err != nil {
			err = l.explain(err)
			_ = l.conn.Close() // this closes l.confirms, so that the loop below ends
			break
		}
	}
	for ; confirmed < sent; confirmed++ {
		if confirm, ok := <-l.confirms; !ok {
			if err == nil {
				err = l.explain(amqp.ErrClosed)
			}
			break
		} else if !confirm.Ack {
			err = fault.New(message.ErrQueueFull, "the broker refused a message for %q: a queue is full or has failed", items[confirmed].To)
			break
		}
	}
	// A returned message arrives before its confirm. It has no delivery tag, so it is matched by its routing key.
	for len(l.returns) > 0 {
		returned := <-l.returns
		i := slices.IndexFunc(items, func(item Item) bool { return !item.Route && item.To == returned.RoutingKey })
		if i >= 0 && returned.Exchange == "" {
			return min(confirmed, i), fault.New(message.ErrNotFound, "the broker has no queue named %q", returned.RoutingKey)
		}
		l.unrouted++
	}
	return confirmed, err
}

func (l *amqpLink) publishing(item *Item) amqp.Publishing {
	m := item.Message
	p := amqp.Publishing{
		Headers: amqpTable(m.Headers), ContentType: m.ContentType, ContentEncoding: m.ContentEncoding, DeliveryMode: amqp.Persistent,
		Priority: m.Priority, CorrelationId: m.CorrelationID, ReplyTo: m.ReplyTo, MessageId: m.MessageID, Type: m.Type, AppId: m.AppID, Body: m.Body,
	}
	if !item.Route {
		delete(p.Headers, "CC") // the default exchange would send copies to the queues that CC names
	}
	if m.Transient {
		p.DeliveryMode = amqp.Transient
	}
	if m.UserID == l.user { // the broker refuses any other user id
		p.UserId = m.UserID
	}
	if codec.HasTTL(m) {
		p.Expiration = strconv.FormatInt(m.TTL.Milliseconds(), 10)
	}
	if codec.Present(m)&message.Timestamp != 0 {
		p.Timestamp = time.Unix(m.Timestamp, 0)
	}
	return p
}

func amqpTable(t message.Table) amqp.Table {
	if t == nil {
		return nil
	}
	table := make(amqp.Table, len(t))
	for _, f := range slices.Backward(t) { // if a name is repeated, its first value wins
		table[f.Name] = amqpValue(f.Value)
	}
	return table
}

// amqpValue returns the Go type from which the client library takes the value's AMQP type.
func amqpValue(v message.Value) any {
	n, _ := v.Int()
	f, _ := v.Float()
	text, _ := v.Text()
	switch v.Kind() {
	case message.KindBool:
		b, _ := v.Bool()
		return b
	case message.KindInt8:
		return int8(n)
	case message.KindUint8:
		return uint8(n)
	case message.KindInt16:
		return int16(n)
	case message.KindUint16:
		return uint16(n)
	case message.KindInt32:
		return int32(n)
	case message.KindUint32:
		return uint32(n)
	case message.KindInt64:
		return n
	case message.KindFloat32:
		return float32(f)
	case message.KindFloat64:
		return f
	case message.KindDecimal:
		digits, scale, _ := v.Decimal()
		return amqp.Decimal{Scale: scale, Value: digits}
	case message.KindString:
		return text
	case message.KindBytes:
		return []byte(text)
	case message.KindTime:
		seconds, _ := v.Unix()
		return time.Unix(seconds, 0)
	case message.KindArray:
		values, _ := v.Array()
		array := make([]any, len(values))
		for i, element := range values {
			array[i] = amqpValue(element)
		}
		return array
	case message.KindTable:
		nested, _ := v.Table()
		return amqpTable(nested)
	}
	return nil
}

func (l *amqpLink) Unrouted() int64 { return l.unrouted }

// Ping sends basic.qos, which needs no permission and has no effect on a channel without consumers.
func (l *amqpLink) Ping() error {
	defer l.expect()()
	return l.explain(l.channel.Qos(0, 0, false))
}

// Close makes the closing handshake if the link is idle, so that the broker does not log an error.
func (l *amqpLink) Close() error {
	if l.busy.TryLock() {
		timeout := time.AfterFunc(time.Second, func() { _ = l.conn.Close() })
		_ = l.connection.Close() // an error loses nothing, since only confirmed messages count as sent
		timeout.Stop()
		l.busy.Unlock()
	}
	_ = l.conn.Close()
	return nil
}
