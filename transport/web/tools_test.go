package web_test

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"testing"
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/transport/amqp"
)

func TestBooleansMayBeStrings(t *testing.T) {
	s := serve(t, broker.Options{})
	s.expect(`PUT /api/queues/%2F/q {"auto_delete":"false","durable":"true","arguments":{},"name":"q","vhost":"/"}`, "201 ")
	s.expect(`GET /api/queues/%2F/q`, `"durable":true,"auto_delete":false`)
	s.expect(`PUT /api/queues/%2F/brief {"auto_delete":"true","durable":"false"}`, "201 ")
	s.expect(`GET /api/queues/%2F/brief`, `"durable":false,"auto_delete":true`)
	s.expect(`PUT /api/exchanges/%2F/x {"type":"topic","auto_delete":"false","durable":"false","internal":"true"}`, "201 ")
	s.expect(`GET /api/exchanges/%2F/x`, `"durable":false,"auto_delete":false,"internal":true`)
	s.expect(`PUT /api/queues/%2F/odd {"durable":"yes"}`, "400 ", `"durable must be true or false"`)
	s.expect(`PUT /api/exchanges/%2F/odd {"internal":1}`, "400 ", `"internal must be true or false"`)
}

func TestTheNameFilterOfKEDA(t *testing.T) {
	s := serve(t, broker.Options{})
	for _, name := range []string{"orders", "orders_error", "mail_ERROR.old", "refunds"} {
		s.expect("PUT /api/queues/%2F/"+name, "201 ")
	}
	s.expect(`POST /api/publish/orders x`, "200 ")
	list := "GET /api/queues/%2F?page=1&use_regex=true&pagination=false&page_size=100&name="
	s.expect(list+url.QueryEscape(`^(?!.*_error).*`), `"filtered_count":2,`, `"name":"orders"`, `"messages":1,`, `"messages_ready":1,`,
		`"publish_details":{"rate":0}`, `"deliver_get_details":{"rate":0}`, `"name":"refunds"`, `"page_count":1,`)
	s.expect(list+url.QueryEscape(`^((?!orders).)*$`), `"filtered_count":2,`, `"name":"mail_ERROR.old"`, `"name":"refunds"`)
	s.expect(list+"absent", `200 `, `"items":[]`, `"page_count":0,`)
}

func TestAQueuesArgumentsReadBackAsTheyWereDeclaredWithItsType(t *testing.T) {
	s := serve(t, broker.Options{})
	for i, c := range []struct{ declared, shown string }{
		{`{}`, `{"x-queue-type":"classic"}`},
		{`{"x-message-ttl":5000,"team":"a"}`, `{"x-message-ttl":5000,"team":"a","x-queue-type":"classic"}`},
		{`{"x-queue-type":"quorum"}`, `{"x-queue-type":"quorum"}`},
	} {
		s.expect(fmt.Sprintf(`PUT /api/queues/%%2F/q%d {"arguments":%s}`, i, c.declared), "201 ")
		s.expect(fmt.Sprintf(`GET /api/queues/%%2F/q%d`, i), `"arguments":`+c.shown)
	}
}

func TestAUsersTagsKeepTheirOrderAndMayBeSeparatedBySpaces(t *testing.T) {
	s := serve(t, broker.Options{})
	s.expect(`PUT /api/users/ada {"password":"secret","tags":"administrator policymaker,monitoring"}`, "201 ")
	same(s, got(s.manager("ada", "secret").GetUser("ada")).Tags, rabbithole.UserTags{"administrator", "policymaker", "monitoring"})
}

func TestAnExportThatHasLostItsHashingAlgorithmsKeepsThePasswords(t *testing.T) {
	s := serve(t, broker.Options{})
	s.expect(`PUT /api/users/ada {"password":"secret","tags":"administrator"}`, "201 ")
	c := s.manager("ada", "secret")
	hash := got(c.GetUser("ada")).PasswordHash
	response, err := c.UploadDefinitions(&rabbithole.ExportedDefinitions{Users: &[]rabbithole.UserInfo{{Name: "copy", PasswordHash: hash}}})
	s.must(err)
	s.must(response.Body.Close())
	same(s, got(s.manager("copy", "secret").Whoami()).Name, "copy")
}

// dialAMQP connects as the user and to the vhost of a URL in which HOST stands for the address.
func (s server) dialAMQP(to string) *amqp091.Connection {
	address := brokertest.Serve(s.T, func(l net.Listener) error { return amqp.Serve(s.Broker, l, amqp.Options{AckTimeout: time.Hour}) })
	conn := got(amqp091.Dial(strings.Replace(to, "HOST", address, 1)))
	s.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestChannels(t *testing.T) {
	s := serve(t, broker.Options{})
	s.expect(`PUT /api/vhosts/other`, "201 ")
	s.expect(`PUT /api/queues/%2F/q {"arguments":{"x-single-active-consumer":true}}`, "201 ")
	s.expect(`POST /api/publish/q x`, "200 ")
	conn := s.dialAMQP("amqp://HOST/")
	first, second, third := got(conn.Channel()), got(conn.Channel()), got(conn.Channel())
	got(s.dialAMQP("amqp://HOST/other").Channel())
	s.must(first.Close())
	s.must(second.Confirm(false))
	s.must(second.Qos(7, 0, false))
	<-got(second.Consume("q", "worker", false, false, false, false, nil))
	s.must(third.Tx())
	s.must(third.Publish("", "q", false, false, amqp091.Publishing{}))
	s.must(third.Qos(9, 0, true))

	c := s.manager("guest", "guest")
	all, connection := got(c.ListChannels()), got(c.ListConnections())[0].Name
	same(s, len(all), 3)
	confirming, transactional := all[0], all[1]
	same(s, []any{confirming.Name, confirming.Number, confirming.ConnectionDetails.Name, confirming.Vhost, confirming.UsesPublisherConfirms, confirming.Transactional},
		[]any{connection + " (2)", 2, connection, "/", true, false})
	same(s, []int{confirming.PrefetchCount, confirming.ConsumerCount, confirming.UnacknowledgedMessageCount}, []int{7, 1, 1})
	same(s, []any{transactional.Number, transactional.UsesPublisherConfirms, transactional.Transactional, transactional.UncommittedMessageCount}, []any{3, false, true, 1})
	same(s, got(c.GetChannel(transactional.Name)), &transactional)
	same(s, got(c.ListConsumers())[0].ChannelDetails.Name, confirming.Name)

	s.expect("GET /api/channels/"+url.PathEscape(confirming.Name), `"consumer_details":[{"consumer_tag":"worker"`, `"consumer_timeout":3600000`, `"activity_status":"single_active"`)
	s.expect("GET /api/channels/"+url.PathEscape(transactional.Name), `"global_prefetch_count":9`, `"consumer_details":[]`)
	s.expect("GET /api/channels/"+url.PathEscape(connection+" (1)"), "404 ")
	s.expect("GET /api/connections/"+url.PathEscape(connection)+"/channels?columns=number", `[{"number":2},{"number":3}]`)
	s.expect("GET /api/connections/none/channels", "404 ")
	s.expect("GET /api/vhosts/other/channels?columns=number,vhost", `[{"number":1,"vhost":"other"}]`)
	s.expect("GET /api/vhosts/none/channels", "404 ")
	s.expect("GET /api/channels?page=1&columns=number&name="+url.QueryEscape("(3)"), `"items":[{"number":3}]`, `"total_count":3`)
}

func TestChannelsThatTakeSeveralSlicesAreEachListedOnce(t *testing.T) {
	s := serve(t, broker.Options{})
	const each = core.DescribedAtOnce + 10
	for range 2 {
		conn := s.dialAMQP("amqp://HOST/")
		for range each {
			got(conn.Channel())
		}
	}
	c := s.manager("guest", "guest")
	all := got(c.ListChannels())
	same(s, len(all), 2*each)
	for i, ch := range all {
		same(s, ch.Number, i%each+1)
	}
	last := all[len(all)-1]
	same(s, got(c.GetChannel(last.Name)), &last)
}

//nolint:bodyclose // status closes them.
func TestAUserSeesOnlyItsOwnChannels(t *testing.T) {
	s := serve(t, broker.Options{})
	created := s.status(http.StatusCreated)
	created(s.manager("guest", "guest").PutUser("root", rabbithole.UserSettings{Password: "one", Tags: rabbithole.UserTags{"administrator"}}))
	root, app := s.manager("root", "one"), s.manager("app", "two")
	created(root.PutUser("app", rabbithole.UserSettings{Password: "two"}))
	created(root.UpdatePermissionsIn("/", "app", rabbithole.Permissions{Read: ".*"}))
	got(s.dialAMQP("amqp://root:one@HOST/").Channel())
	got(s.dialAMQP("amqp://app:two@HOST/").Channel())
	all := got(root.ListChannels())
	same(s, got(app.ListChannels()), all[1:])
	if _, err := app.GetChannel(all[0].Name); err == nil || !strings.Contains(err.Error(), "404") {
		t.Errorf("another user's channel: got %v, want 404", err)
	}
}

// The second version of rabbitmqadmin refuses a whole list if an item lacks one of these fields.
func TestTheFieldsThatRabbitmqadminRequires(t *testing.T) {
	s := serve(t, broker.Options{})
	s.expect(`PUT /api/queues/%2F/q`, "201 ")
	got(got(s.dialAMQP("amqp://HOST/").Channel()).Consume("q", "", false, false, false, false, nil))
	for list, fields := range map[string]string{
		"nodes": `name uptime run_queue processors os_pid fd_total proc_total mem_limit mem_alarm disk_free_limit disk_free_alarm
			rates_mode enabled_plugins being_drained rabbitmq_version`,
		"connections": `name node protocol user connected_at client_properties`,
		"channels":    `number name connection_details vhost state consumer_count confirm prefetch_count messages_unacknowledged messages_unconfirmed`,
		"consumers":   `consumer_tag active ack_required prefetch_count exclusive arguments consumer_timeout queue channel_details`,
		"queues":      `name vhost type durable auto_delete exclusive arguments`,
		"exchanges":   `name vhost type durable auto_delete arguments`,
		"bindings":    `vhost source destination destination_type routing_key arguments`,
	} {
		answer, _ := s.call("GET /api/" + list)
		var items []map[string]json.RawMessage
		s.must(json.Unmarshal([]byte(strings.TrimPrefix(answer, "200 ")), &items))
		for field := range strings.FieldsSeq(fields) {
			if value := string(items[0][field]); value == "" || value == "null" {
				t.Errorf("%s lack %s", list, field)
			}
		}
	}
	node := got(s.manager("guest", "guest").ListNodes())[0]
	if node.MemUsed > node.MemLimit || node.ProcUsed == 0 || node.FdTotal == 0 || node.DiskFreeLimit <= 0 || node.DiskFreeLimit > node.DiskFree {
		t.Errorf("a healthy node is not within its limits: %+v", node)
	}
	s.expect("GET /api/nodes/"+node.Name+"/memory", `200 {"memory":"not_available"}`)
	s.expect("GET /api/nodes/none/memory", "404 ")
}

func TestWhatConeyLacksIsEmptyAndCannotBeSet(t *testing.T) {
	s := serve(t, broker.Options{})
	for path, reason := range map[string]string{
		"vhost-limits/%2F/max-queues": "no limits for one vhost", "user-limits/ada/max-channels": "no limits for one user",
		"operator-policies/%2F/p": "no operator policies", "parameters/shovel/%2F/s": "no runtime parameters",
		"global-parameters/g": "no global parameters", "feature-flags/f/enable": "no feature flags", "cluster-name": "host's name",
	} {
		s.expect("PUT /api/"+path+` {"value":1}`, "400 ", reason)
	}
	s.expect("POST /api/vhosts/%2F/deletion/protection", "400 ", "cannot protect")
	for path := range strings.FieldsSeq(`vhost-limits vhost-limits/%2F user-limits operator-policies operator-policies/%2F parameters
		parameters/shovel parameters/shovel/%2F global-parameters feature-flags deprecated-features/used shovels federation-links/%2F`) {
		s.expect("GET /api/"+path, "200 []")
	}
	s.expect("GET /api/definitions", `"parameters":[]`)
	s.expect("GET /api/definitions/%2F", `"parameters":[]`)
	s.expect("GET /api/parameters?page=1", `"items":[]`)
	for path := range strings.FieldsSeq(`vhost-limits/none user-limits/none parameters/shovel/none operator-policies/%2F/p global-parameters/g`) {
		s.expect("GET /api/"+path, "404 ")
	}
	// Terraform clears both limits whenever it updates a vhost.
	s.expect("DELETE /api/vhost-limits/%2F/max-queues", "204 ")
	s.expect("DELETE /api/vhost-limits/none/max-queues", "404 ")
	s.expect("DELETE /api/parameters/shovel/%2F/s", "404 ")
}

func TestDetailedQueuesDoNotHideAVhost(t *testing.T) {
	s := serve(t, broker.Options{})
	s.expect(`PUT /api/queues/%2F/q`, "201 ")
	s.expect(`GET /api/queues/detailed?columns=name`, `200 [{"name":"q"}]`)
	s.expect(`PUT /api/vhosts/detailed`, "201 ")
	s.expect(`GET /api/queues/detailed`, `200 []`)
}

func TestChecksOfListeners(t *testing.T) {
	const checks = "GET /api/health/checks/"
	t.Run("unknown", func(t *testing.T) {
		serve(t, broker.Options{}).expect(checks+"port-listener/5672", "400 ", "knows of no TCP listener")
	})
	s := serve(t, broker.Options{})
	core.Of(s.Broker).SetListeners([]core.ListenAddress{
		{Protocol: "amqp", Address: netip.MustParseAddrPort("127.0.0.1:5672")}, {Protocol: "mqtt-tls", Address: netip.MustParseAddrPort("[::1]:8883")},
	})
	s.expect(checks+"port-listener/5672", `200 {"status":"ok","port":5672}`)
	s.expect(checks+"port-listener/1883", `503 {"status":"failed"`, `"missing":1883,"ports":[5672,8883]`)
	s.expect(checks+"port-listener/amqp", "400 ", "not a port")
	s.expect(checks+"protocol-listener/AMQP091,mqtt%2Fssl,mqtts", `200 {"status":"ok"`)
	s.expect(checks+"protocol-listener/amqp,mqtt", `503 {"status":"failed"`, `"missing":["mqtt"],"protocols":["amqp","mqtt/ssl"]`)
	s.expect("GET /api/overview", `"protocol":"mqtt/ssl","ip_address":"::1","port":8883,"tls":true`)
}

func TestTheCheckOfTheConnectionLimit(t *testing.T) {
	s := serve(t, broker.Options{Limits: broker.Limits{MaxConnections: 8}})
	s.expect("GET /api/health/checks/below-node-connection-limit", "200 ")
	for range 8 {
		s.dialAMQP("amqp://HOST/")
	}
	s.expect("GET /api/health/checks/below-node-connection-limit", "503 ", "8 connections")
}
