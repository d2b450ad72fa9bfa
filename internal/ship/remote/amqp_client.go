package remote

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// amqpFrameBytes bounds a frame. It is RabbitMQ's default.
const amqpFrameBytes = 128 << 10

// amqpClient is an AMQP connection.
type amqpClient struct {
	conn       *watchedConn
	connection *amqp.Connection
	user       string
}

// connectAMQP logs in. The client library reads from input, which reads from conn. After an error, the caller closes conn.
func connectAMQP(conn *watchedConn, input io.Reader, u *url.URL) (_ *amqpClient, err error) {
	defer conn.expect()()
	c, password := &amqpClient{conn: conn, user: "guest"}, "guest"
	if u.User != nil {
		c.user = u.User.Username()
		password, _ = u.User.Password()
	}
	// The broker's heartbeats show that the link is alive while a large message is on its way, or the broker is blocked.
	heartbeat := min(max((conn.options.Timeout/3*2).Truncate(time.Second), time.Second), time.Hour)
	if conn.options.Timeout == 0 {
		heartbeat = 0 // the broker chooses
	}
	// The library must not see SetReadDeadline, or it would give each whole frame a deadline, however slow the link is.
	transport := struct {
		io.Reader
		io.WriteCloser
	}{input, conn}
	c.connection, err = amqp.Open(transport, amqp.Config{
		SASL: []amqp.Authentication{&amqp.PlainAuth{Username: c.user, Password: password}}, Locale: "en_US",
		Vhost: cmp.Or(strings.TrimPrefix(u.Path, "/"), "/"), Properties: amqp.Table{"product": "coney"},
		Heartbeat: heartbeat, FrameSize: amqpFrameBytes,
	})
	if err != nil {
		return nil, c.explain(err)
	}
	conn.raiseTimeout(heartbeat * 3 / 2)
	conn.loggedIn()
	return c, nil
}

// explain turns an error of the client library into a refusal or an ErrLost.
func (c *amqpClient) explain(err error) error {
	if err == nil {
		return nil
	}
	e, ok := errors.AsType[*amqp.Error](err)
	isRefusal := ok && (e.Server || e.Code == amqp.AccessRefused)
	if isRefusal && c.conn.timeoutError() == nil && c.conn.alertError(nil) == nil {
		return fmt.Errorf("the broker refused: %s", e.Reason)
	}
	if ok {
		err = errors.New(e.Reason) // the library adds a reply code that no broker has sent
	}
	return c.conn.lost(err)
}

func hasCode(err error, code int) bool {
	e, ok := errors.AsType[*amqp.Error](err)
	return ok && e.Code == code
}

// ensure creates a "queue" or a "stream", unless something has that name. It returns the library's error.
func (c *amqpClient) ensure(name, kind string) error {
	var arguments amqp.Table
	if kind == "stream" {
		arguments = amqp.Table{"x-queue-type": "stream"}
	}
	err := c.onOwnChannel(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclarePassive(name, true, false, false, false, nil)
		return err
	})
	if hasCode(err, amqp.ResourceLocked) { // the queue exists, as another client's exclusive queue
		return nil
	}
	if !hasCode(err, amqp.NotFound) {
		return err
	}
	return c.onOwnChannel(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(name, true, false, false, false, arguments)
		return err
	})
}

// onOwnChannel runs a request on a temporary channel, since the broker closes a channel when it refuses a request.
func (c *amqpClient) onOwnChannel(request func(*amqp.Channel) error) error {
	ch, err := c.connection.Channel()
	if err == nil {
		err = request(ch)
	}
	if err != nil {
		return err
	}
	return ch.Close()
}

// sayGoodbye makes the closing handshake, so that the broker reads all that was sent, and logs no error.
func (c *amqpClient) sayGoodbye() {
	timeout := time.AfterFunc(goodbyeTimeout, func() { _ = c.conn.Close() })
	defer timeout.Stop()
	_ = c.connection.Close() // an error loses nothing, since only what is confirmed or acknowledged counts
}
