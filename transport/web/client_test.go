package web_test

import (
	"net"
	"net/http"
	"net/url"
	"reflect"
	"strings"
	"testing"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/transport/amqp"
)

func (s server) manager(user, password string) *rabbithole.Client {
	c, err := rabbithole.NewClient("http://"+s.address, user, password)
	s.must(err)
	return c
}

func (s server) status(want int) func(*http.Response, error) {
	return func(response *http.Response, err error) {
		s.Helper()
		s.must(err)
		s.must(response.Body.Close())
		if response.StatusCode != want {
			s.Errorf("%s gave %d, want %d", response.Request.URL, response.StatusCode, want)
		}
	}
}

// got panics on an error, so that a call can stand inside a comparison.
func got[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func same[T any](s server, have, want T) {
	s.Helper()
	if !reflect.DeepEqual(have, want) {
		s.Errorf("got %+v, want %+v", have, want)
	}
}

//nolint:bodyclose // status closes them.
func TestAStockManagementClient(t *testing.T) {
	s := serve(t, broker.Options{})
	created, done := s.status(http.StatusCreated), s.status(http.StatusNoContent)
	created(s.manager("guest", "guest").PutUser("root", rabbithole.UserSettings{Password: "one", Tags: rabbithole.UserTags{"administrator"}}))
	c := s.manager("root", "one")
	same(s, got(c.Whoami()).Tags, rabbithole.UserTags{"administrator"})
	created(c.PutVhost("shop/eu", rabbithole.VhostSettings{}))
	created(c.PutUser("app", rabbithole.UserSettings{PasswordHash: rabbithole.Base64EncodedSaltedPasswordHashSHA256("two"), HashingAlgorithm: rabbithole.HashingAlgorithmSHA256}))
	created(c.UpdatePermissionsIn("shop/eu", "app", rabbithole.Permissions{Read: "^orders$"}))
	same(s, got(c.GetPermissionsIn("shop/eu", "app")).Read, "^orders$")
	same(s, len(got(c.ListUsers())), 2)

	for _, exchange := range []string{"events", "amq.topic", "spare"} {
		created(c.UpdateTopicPermissionsIn("shop/eu", "app", rabbithole.TopicPermissions{Exchange: exchange, Write: ".*"}))
	}
	done(c.UpdateTopicPermissionsIn("shop/eu", "app", rabbithole.TopicPermissions{Exchange: "events", Read: "^{username}"}))
	done(c.DeleteTopicPermissionsIn("shop/eu", "app", "spare"))
	created(c.UpdateTopicPermissionsIn("/", "app", rabbithole.TopicPermissions{Exchange: "events"}))
	done(c.ClearTopicPermissionsIn("/", "app"))
	if _, err := c.GetTopicPermissionsIn("/", "app"); err == nil || !strings.Contains(err.Error(), "404") {
		t.Errorf("after the topic permissions were cleared: got %v, want 404", err)
	}
	topics := []rabbithole.TopicPermissionInfo{
		{User: "app", Vhost: "shop/eu", Exchange: "amq.topic", Write: ".*"}, {User: "app", Vhost: "shop/eu", Exchange: "events", Read: "^{username}"},
	}
	same(s, got(c.GetTopicPermissionsIn("shop/eu", "app")), topics)
	same(s, got(c.ListTopicPermissionsOf("app")), topics)
	same(s, got(c.ListTopicPermissions()), topics)

	settings := rabbithole.QueueSettings{Type: "quorum", Durable: true, Arguments: map[string]any{"x-max-length": 9, "team": "sales"}}
	created(c.DeclareQueue("shop/eu", "orders", settings))
	done(c.DeclareQueue("shop/eu", "orders", settings))
	created(c.DeclareExchange("shop/eu", "events", rabbithole.ExchangeSettings{Type: "topic", Durable: true}))
	created(c.DeclareBinding("shop/eu", rabbithole.BindingInfo{Source: "events", Destination: "orders", DestinationType: "queue", RoutingKey: "a b.#", Arguments: map[string]any{"n": 1}}))
	created(c.PutPolicy("shop/eu", "short", rabbithole.Policy{Pattern: "^ord", ApplyTo: "queues", Definition: rabbithole.PolicyDefinition{"max-length": 3, "ha-mode": "all"}}))
	for range 5 {
		same(s, got(c.PublishToExchange("shop/eu", "events", rabbithole.PublishOptions{RoutingKey: "a b.c", Payload: "x", PayloadEncoding: "string"})).Routed, true)
	}

	address := brokertest.Serve(t, func(l net.Listener) error { return amqp.Serve(s.Broker, l, amqp.Options{}) })
	conn := got(amqp091.DialConfig("amqp://app:two@"+address+"/shop%2Feu", amqp091.Config{Properties: amqp091.Table{"connection_name": "till"}}))
	closed, ch := conn.NotifyClose(make(chan *amqp091.Error, 1)), got(conn.Channel())
	s.must(ch.Qos(1, 0, false))
	<-got(ch.Consume("orders", "worker", false, false, false, false, nil))

	q := got(c.GetQueue("shop/eu", "orders"))
	same(s, []any{q.Type, q.Policy, q.Messages, q.MessagesReady, q.MessagesUnacknowledged, q.Consumers, q.MessageStats.Publish, q.Arguments["team"]},
		[]any{"quorum", "short", 3, 2, 1, 1, int64(5), "sales"})
	same(s, got(c.PagedListQueuesWithParameters(url.Values{"page": {"1"}})).TotalCount, 1)
	same(s, got(c.GetVhost("shop/eu")).Messages, 3)
	same(s, len(got(c.ListExchangesIn("shop/eu"))), 7)
	same(s, got(c.GetExchange("shop/eu", "events")).Type, "topic")
	same(s, got(c.Overview()).ObjectTotals, rabbithole.ObjectTotals{Consumers: 1, Queues: 1, Exchanges: 13, Connections: 1, Channels: 1})
	same(s, got(s.manager("app", "two").Overview()).QueueTotals.MessagesReady, 2)
	same(s, got(c.ListNodes())[0].IsRunning, true)
	same(s, got(c.HealthCheckAlarms()).Status, "ok")
	consumer, connection := got(c.ListConsumers())[0], got(c.ListConnections())[0]
	same(s, []any{consumer.ConsumerTag, consumer.PrefetchCount, consumer.ChannelDetails.ConnectionName}, []any{"worker", 1, connection.Name})
	same(s, got(c.GetConnection(connection.Name)).ClientProperties["connection_name"], "till")
	done(c.CloseConnection(connection.Name))
	same(s, (<-closed).Code, amqp091.ConnectionForced)

	definitions := got(c.ListDefinitions())
	done(c.DeleteBinding("shop/eu", got(c.ListQueueBindings("shop/eu", "orders"))[1]))
	same(s, len(got(c.ListBindings())), 1)
	done(c.PurgeQueue("shop/eu", "orders"))
	done(c.DeletePolicy("shop/eu", "short"))
	done(c.DeleteQueue("shop/eu", "orders", rabbithole.QueueDeleteOptions{IfEmpty: true}))
	done(c.DeleteExchange("shop/eu", "events"))
	done(c.ClearPermissionsIn("shop/eu", "app"))
	done(c.DeleteUser("app"))
	done(c.DeleteVhost("shop/eu"))
	same(s, len(got(c.ListVhosts())), 1)
	definitions.Permissions = new([]rabbithole.Permissions{}) // this library drops the permissions' user and vhost
	done(c.UploadDefinitions(definitions))
	same(s, got(c.ListDefinitions()), definitions)
	same(s, got(c.ListTopicPermissions()), topics)
}
