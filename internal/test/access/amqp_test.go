package access

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

func outcome[T any](value T, err error) (string, error) { return fmt.Sprint(value), err }

func publish(exchange, key string, headers amqp.Table) func(*amqp.Channel) (string, error) {
	return func(ch *amqp.Channel) (string, error) {
		return "", ch.Publish(exchange, key, false, false, amqp.Publishing{Headers: headers, DeliveryMode: 2})
	}
}

var methods = []struct {
	operation
	call func(*amqp.Channel) (string, error)
}{
	{operation{entry, "connection.open"}, func(*amqp.Channel) (string, error) { return "", nil }},
	{operation{reading, "queue.declare passive vault"}, func(ch *amqp.Channel) (string, error) {
		return outcome(ch.QueueDeclarePassive("vault-q", true, false, false, false, nil))
	}},
	{operation{reading, "exchange.declare passive vault"}, func(ch *amqp.Channel) (string, error) {
		return "", ch.ExchangeDeclarePassive("vault-x", "topic", true, false, false, false, nil)
	}},
	{operation{reading, "basic.get vault"}, func(ch *amqp.Channel) (string, error) {
		d, _, err := ch.Get("vault-q", false)
		return string(d.Body), err
	}},
	{operation{reading, "basic.consume vault"}, func(ch *amqp.Channel) (string, error) {
		return outcome(ch.Consume("vault-q", "", false, false, false, false, nil))
	}},
	{operation{reading, "basic.consume stream vault"}, func(ch *amqp.Channel) (string, error) {
		_ = ch.Qos(1, 0, false) // the consume fails if this does
		return outcome(ch.Consume("vault-s", "", false, false, false, false, amqp.Table{"x-stream-offset": "first"}))
	}},
	{operation{reading, "queue.purge vault"}, func(ch *amqp.Channel) (string, error) { return outcome(ch.QueuePurge("vault-q", false)) }},
	{operation{more, "basic.publish vault"}, publish("", "vault-q", nil)},
	{operation{more, "basic.publish exchange vault"}, publish("vault-x", "k", nil)},
	{operation{more, "basic.publish BCC vault"}, publish("", "mine", amqp.Table{"BCC": []any{"vault-q"}})},
	{operation{more, "tx.commit vault"}, func(ch *amqp.Channel) (string, error) {
		return "", errors.Join(ch.Tx(), ch.Publish("", "vault-q", false, false, amqp.Publishing{}), ch.TxCommit())
	}},
	{operation{more, "queue.declare vault"}, func(ch *amqp.Channel) (string, error) {
		return outcome(ch.QueueDeclare("vault-new", true, false, false, false, nil))
	}},
	{operation{more, "queue.declare dead letters vault"}, func(ch *amqp.Channel) (string, error) {
		return outcome(ch.QueueDeclare("mine-2", true, false, false, false, amqp.Table{"x-dead-letter-exchange": "vault-x"}))
	}},
	{operation{more, "queue.declare recording"}, func(ch *amqp.Channel) (string, error) {
		return outcome(ch.QueueDeclare("mine-3", true, false, false, false, amqp.Table{"x-queue-type": "stream", "x-coney-record": true}))
	}},
	{operation{more, "exchange.declare vault"}, func(ch *amqp.Channel) (string, error) {
		return "", ch.ExchangeDeclare("vault-y", "topic", true, false, false, false, nil)
	}},
	{operation{more, "queue.bind vault"}, func(ch *amqp.Channel) (string, error) { return "", ch.QueueBind("mine", "#", "vault-x", false, nil) }},
	{operation{more, "queue.unbind vault"}, func(ch *amqp.Channel) (string, error) { return "", ch.QueueUnbind("vault-q", "k", "vault-x", nil) }},
	{operation{more, "exchange.bind vault"}, func(ch *amqp.Channel) (string, error) {
		return "", ch.ExchangeBind("amq.topic", "#", "vault-x", false, nil)
	}},
	{operation{more, "exchange.unbind vault"}, func(ch *amqp.Channel) (string, error) {
		return "", ch.ExchangeUnbind("amq.topic", "#", "vault-x", false, nil)
	}},
	{operation{more, "queue.delete vault"}, func(ch *amqp.Channel) (string, error) { return outcome(ch.QueueDelete("vault-q", false, false, false)) }},
	{operation{more, "exchange.delete vault"}, func(ch *amqp.Channel) (string, error) { return "", ch.ExchangeDelete("vault-x", false, false) }},
}

func TestAMQP(t *testing.T) {
	var all []operation
	calls := map[string]func(*amqp.Channel) (string, error){}
	for _, m := range methods {
		all, calls[m.text] = append(all, m.operation), m.call
	}
	tryAll(t, all, func(s *site, actor, text string) (string, bool) {
		login := "guest:guest"
		if actor != "unauthenticated" {
			login = actor + ":" + s.tokens[actor]
		} else if text != "connection.open" {
			return "", true // without a login nothing else can be tried, and each failed login takes longer
		}
		conn, err := amqp.Dial("amqp://" + login + "@" + s.amqp)
		if err != nil {
			return err.Error(), errors.Is(err, amqp.ErrCredentials) || strings.Contains(err.Error(), "has no access to vhost")
		}
		defer conn.Close()
		ch, err := conn.Channel()
		s.must(err)
		closed := ch.NotifyClose(make(chan *amqp.Error, 1))
		answer, err := calls[text](ch)
		if err == nil && ch.Qos(0, 0, false) == nil { // a publish has no reply, so its refusal shows in the next call
			return answer, false
		}
		cause := <-closed
		return answer + cause.Reason, cause.Code == amqp.AccessRefused
	})
}
