package rabbit_test

import (
	"crypto/md5" //nolint:gosec // RabbitMQ 3.5 hashed passwords with it.
	"encoding/base64"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/transport/amqp"
	"github.com/coney/coney/transport/web"
)

// site is a broker with its HTTP API. Its tests write JSON with ' in the place of ".
type site struct {
	*testing.T
	broker         *broker.Broker
	address        string
	user, password string
}

func newSite(t *testing.T) *site {
	t.Helper()
	return siteAt(t, brokertest.Path(t))
}

func siteAt(t *testing.T, path string) *site {
	t.Helper()
	b := brokertest.OpenAt(t, path, broker.Options{})
	return &site{t, b, brokertest.Serve(t, func(l net.Listener) error { return web.Serve(b, l, web.Options{}) }), "guest", "guest"}
}

// hash is the password pw as RabbitMQ 3.5 stored it.
var hash = func() string {
	sum := md5.Sum([]byte("saltpw")) //nolint:gosec // See the import.
	return base64.StdEncoding.EncodeToString(append([]byte("salt"), sum[:]...))
}()

var admin = `{'name':'admin','tags':'administrator','password_hash':'` + hash + `'}`

func (s *site) call(method, path, body string) (status int, answer string) {
	s.Helper()
	request, err := http.NewRequestWithContext(s.Context(), method, "http://"+s.address+"/api/"+path, strings.NewReader(strings.ReplaceAll(body, "'", `"`)))
	brokertest.Must(s, err)
	request.SetBasicAuth(s.user, s.password)
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	brokertest.Must(s, err)
	text, err := io.ReadAll(response.Body)
	brokertest.Must(s, err)
	brokertest.Must(s, response.Body.Close())
	return response.StatusCode, strings.ReplaceAll(string(text), `"`, "'")
}

// expect checks a status, and that the answer has some parts.
func (s *site) expect(status int, method, path, body string, parts ...string) string {
	s.Helper()
	got, answer := s.call(method, path, body)
	if got != status || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(answer, part) }) {
		s.Errorf("%s %s %.300s gave %d %s\nwant %d with %q", method, path, body, got, answer, status, parts)
	}
	return answer
}

func (s *site) channel(vhost string) *amqp091.Channel {
	s.Helper()
	address := brokertest.Serve(s, func(l net.Listener) error { return amqp.Serve(s.broker, l, amqp.Options{}) })
	c, err := amqp091.Dial("amqp://" + s.user + ":" + s.password + "@" + address + "/" + vhost)
	brokertest.Must(s, err)
	s.Cleanup(func() { _ = c.Close() })
	ch, err := c.Channel()
	brokertest.Must(s, err)
	return ch
}

// RabbitMQ 4.2.5 imports each of these. V stands for a vhost of the case's own, and LONG for 300 bytes.
var oddDefinitions = []struct{ sections, skipped, path, want string }{
	{`'queues':[{'vhost':'V','name':'q','arguments':{'x-consumer-timeout':1.8e6}}]`, "", "queues/V/q", "'x-consumer-timeout':1.8e+06"},
	{`'queues':[{'vhost':'V','name':'q','arguments':{'x-consumer-timeout':'1000','x-max-length':1}}]`, "argument x-consumer-timeout", "queues/V/q", "'x-max-length':1"},
	{`'queues':[{'vhost':'V','name':'q','arguments':{'x-max-length':100000000000000000000,'x-stream-filter-size-bytes':32}}]`, "", "queues/V/q", "classic"},
	{`'queues':[{'vhost':'V','name':'q','type':'rabbit_classic_queue','arguments':{'x-queue-type':'undefined'}}]`, "", "definitions/V", "'arguments':{'x-queue-type':'classic'}"},
	{`'queues':[{'vhost':'V','name':'q','arguments':{'x-queue-type':'stream','x-max-length-bytes':0}}]`, "0 means no limit", "queues/V/q", "stream"},
	{`'queues':[{'vhost':'V','name':'q','durable':false,'arguments':{'x-queue-type':'quorum'}}]`, "must be durable", "queues/V", "[]"},
	{`'queues':[{'vhost':'V','name':'q','arguments':{'x-max-length':1}},{'vhost':'V','name':'q'}]`, "a second queue", "queues/V/q", "'x-max-length':1"},
	{`'queues':[{'vhost':'V','name':'mqtt-subscription-aqos1'}],'bindings':[{'vhost':'V','source':'amq.topic','destination':'mqtt-subscription-aqos1','destination_type':'queue'}]`, "MQTT session", "queues/V", "[]"},
	{`'queues':[{'vhost':'V','name':'LONG'}]`, "longer than 255", "queues/V", "[]"},
	{`'exchanges':[{'vhost':'V','name':'x','type':'topic','durable':'false','internal':1,'auto_delete':null}]`, "", "exchanges/V/x", "'durable':false,'auto_delete':false,'internal':true"},
	{`'exchanges':[{'vhost':'V','name':'x','type':'topic','arguments':{'alternate-exchange':5}}]`, "argument alternate-exchange", "exchanges/V/x", "'arguments':{}"},
	{`'exchanges':[{'vhost':'V','name':'amq.topic','type':'direct'}]`, "cannot be changed", "exchanges/V/amq.topic", "'type':'topic'"},
	{`'exchanges':[{'vhost':'V','name':'amq.mine','type':'direct'}]`, "reserved", "exchanges/V", "amq.direct"},
	{`'queues':[{'vhost':'V','name':'q'}],'bindings':[{'vhost':'V','source':'amq.rabbitmq.trace','destination':'q','destination_type':'queue'}]`, "missing here", "queues/V/q", "classic"},
	{`'policies':[{'vhost':'V','name':'p','pattern':'.*(?<!\\.failed)$','priority':1.0,'definition':{'max-length':5}}],'queues':[{'vhost':'V','name':'a'},{'vhost':'V','name':'a.failed'}]`, "", "queues/V?columns=name,policy", "'policy':'p'},{'name':'a.failed'}"},
	{`'policies':[{'vhost':'V','name':'p','pattern':'(a)\\1','definition':{'max-length':5}}]`, "a back-reference", "policies/V", "[]"},
	{`'policies':[{'vhost':'V','name':'p','pattern':'','definition':{'message-ttl':1000000000000,'expires':5}}]`, "10 years", "policies/V/p", "'definition':{'expires':5}"},
	{`'policies':[null]`, "item 1 of policies", "policies/V", "[]"},
	{`'parameters':[{'vhost':'V','component':'operator_policy','name':'cap','value':{'pattern':'','definition':{'max-length':5}}}]`, `enforces \'max-length`, "policies/V", "[]"},
	{`'permissions':[{'user':'guest','vhost':'V','configure':'.*','write':'.*','read':'.*'}]`, "no such user", "vhosts/V/permissions", "[]"},
	{`'users':[{'name':'V','tags':'monitoring administrator'}]`, "the tag", "users/V", "'tags':[]"},
	{`'users':[{'name':'V','tags':['a,administrator',' b ']}]`, "the tag", "users/V", "'tags':['b']"},
	{`'users':[{'name':'V','tags':'a','Tags':'administrator','tags':'administrator'}]`, "", "users/V", "'tags':['a']"},
	{`'users':[{'name':'V','administrator':true}]`, "", "users/V", "'tags':['administrator']"},
	{`'users':[{'name':'V','tags':'','password_hash':'abcd','hashing_algorithm':'rabbit_password_hashing_bcrypt'}]`, "cannot log in", "users/V", "'password_hash':''"},
	{`'users':[{'name':'V','tags':'','limits':{'max-connections':5}}]`, "max-connections", "users/V", "'name'"},
	{`'users':[{'name':'V','tags':'','permissions':{'V':{'configure':'','write':'w','read':'r'}}}]`, "", "permissions/V/V", "'configure':'','write':'w','read':'r'"},
	{`'users':[{'name':'V','tags':''}],'permissions':[{'user':'V','vhost':'V','configure':'c','write':'w++','read':'r'}]`, "allows nothing", "permissions/V/V", "'configure':'c','write':'','read':'r'"},
	{`'users':[{'name':'V','tags':''}],'topic_permissions':[{'user':'V','vhost':'V','exchange':'amq.topic','write':'^{user}','read':'r'}]`, "allows nothing", "topic-permissions/V/V", "'write':'','read':'r'"},
	{`'users':[{'name':'V','tags':'administrator'}],'permissions':[{'user':'V','vhost':'V','configure':'','write':'','read':'.*'}]`, "all rights in every vhost", "users/V", "administrator"},
	{`'users':[{'name':'LONG','tags':''}],'permissions':[{'user':'LONG','vhost':'V','configure':'','write':'','read':''}]`, "whose user was skipped", "vhosts/V/permissions", "[]"},
	{`'vhosts':[{'name':''}],'users':[{'name':'V','tags':''}],'permissions':[{'user':'V','vhost':'','configure':'.*','write':'.*','read':'.*'}]`, "whose vhost was skipped", "users/V/permissions", "[]"},
	{`'vhosts':[{'name':'V','limits':[['max-queues',5]],'metadata':{'tags':'a, b','default_queue_type':'rabbit_quorum_queue'}}]`, "max-queues", "vhosts/V", "'tags':['a','b'],'default_queue_type':'quorum'"},
	{`'vhosts':[{'name':'V','description':null,'metadata':{'default_queue_type':'undefined','protected_from_deletion':true}}]`, "from deletion", "vhosts/V", "'default_queue_type':'classic'"},
	{`'vhosts':[{'name':'V','default_queue_type':'quorum'}],'queues':[{'vhost':'V','name':'a'},{'vhost':'V','name':'b','arguments':{'x-max-priority':3}}]`, "", "queues/V?columns=type", "[{'type':'quorum'},{'type':'classic'}]"},
	{`'vhosts':[{'name':'V','default_queue_type':'stream'}],'queues':[{'vhost':'V','name':'q','type':'classic'}]`, "", "queues/V/q", "'type':'classic'"},
	{`'vhosts':[{'name':'V','metadata':{'default_queue_type':'quorum'}}],'queues':[{'vhost':'V','name':'q','type':'classic','arguments':{'x-max-priority':3}}]`, "", "queues/V/q", "'type':'classic'"},
	{`'queues':[{'vhost':'V','name':'q','type':'qourum'}]`, "the type", "queues/V/q", "'type':'classic'"},
	{`'queues':[{'vhost':'V','name':'q','type':'quorum','arguments':{'x-max-priority':3}}]`, "the type", "queues/V/q", "'type':'classic'"},
	{`'policies':[{'vhost':'V','name':'p','pattern':'','definition':{'queue-mode':'lazy','max-length':5}}]`, "from matching quorum_queues and streams", "policies/V/p", "lazy"},
	{`'policies':[{'vhost':'V','name':'p','pattern':'','definition':{'dead-letter-strategy':'at-least-once'}}]`, "classic queues", "policies/V/p", "at-least-once"},
	{`'vhosts':[{'name':'V'},{'name':'V2'}],'users':[{'name':'V','tags':'administrator'}],'permissions':[{'user':'V','vhost':'V','configure':'.*','write':'.*','read':'.*'}]`, "all rights in every vhost", "users/V", "administrator"},
	{`'vhosts':[{'name':'V','metadata':{'default_queue_type':'stream'}}],'queues':[{'vhost':'V','name':'q','arguments':{'x-max-age':'1D'}}]`, "", "queues/V/q", "'type':'stream'"},
}

func TestWhatRabbitMQImportsIsImportedOrNamed(t *testing.T) {
	s := newSite(t)
	s.expect(204, "POST", "definitions", `{'rabbit_version':'3.5.7','users':[`+admin+`]}`)
	s.user, s.password = "admin", "pw"
	for i, c := range oddDefinitions {
		own := "v" + strings.Repeat("i", i)
		fill := strings.NewReplacer("V", own, "LONG", strings.Repeat("n", 300)).Replace
		s.expect(201, "PUT", "vhosts/"+own, "")
		status := http.StatusOK
		if c.skipped == "" {
			status = http.StatusNoContent
		}
		s.expect(status, "POST", "definitions", fill("{"+c.sections+"}"), c.skipped)
		s.expect(200, "GET", fill(c.path), "", c.want)
	}
}

func TestWhatRabbitMQRefusesIsRefusedWithItsCause(t *testing.T) {
	s := newSite(t)
	for text, cause := range map[string]string{
		`[]`:                      "must be an object",
		`{'name':'package'}`:      "not definitions",
		`{'queues':{}}`:           "queues must be a list",
		`{'queues':[{}]}`:         "it has no name",
		`{'queues':[{'name':5}]}`: "name must be a text",
		`{'users':[{'name':'u','password_hash':'!'}]}`:                    "base64",
		`{'permissions':[{'user':'guest','read':'*'}]}`:                   "not a regular expression",
		`{'queues':[{'name':'q','arguments':{'x-max-length':1.0}}]}`:      "must be an integer",
		`{'queues':[{'name':'q','arguments':{'x-max-age':'1D'}}]}`:        "a classic queue does not take it",
		`{'vhosts':[{'name':'v','metadata':{'default_queue_type':'x'}}]}`: "is not classic, quorum or stream",
		`{'vhosts':[{'name':'v','metadata':{'default_queue_type':'quorum'}}],'queues':[{'vhost':'v','name':'q','arguments':{'x-max-priority':1}}]}`: "default queue type",
	} {
		s.expect(400, "POST", "definitions", text, cause)
	}
	s.expect(404, "GET", "vhosts/v", "")
}

func TestTheExportOfOneVhostNamesWhatItCannotSet(t *testing.T) {
	newSite(t).expect(200, "POST", "definitions/%2F", `{'metadata':{'description':'d','default_queue_type':'quorum'},'limits':{'max-queues':5},'queues':[]}`,
		"max-queues", "default queue type", "description")
}

func TestASuperStreamKeepsItsArguments(t *testing.T) {
	const exchange = `{'name':'s','type':'direct','durable':true,'auto_delete':false,'internal':false,'arguments':{'x-super-stream':true}}`
	const binding = `{'source':'s','destination':'s-0','destination_type':'queue','routing_key':'0','arguments':{'x-stream-partition-order':0}}`
	s := newSite(t)
	s.expect(204, "POST", "definitions/%2F", `{'queues':[{'name':'s-0','arguments':{'x-queue-type':'stream'}}],'exchanges':[`+exchange+`],'bindings':[`+binding+`]}`)
	s.expect(200, "GET", "definitions/%2F", "", exchange, binding)
}

func TestAVhostGivesItsDefaultTypeToNewQueues(t *testing.T) {
	path := brokertest.Path(t)
	s := siteAt(t, path)
	s.expect(201, "PUT", "vhosts/shop", "")
	s.expect(201, "PUT", "queues/shop/old", "")
	s.expect(400, "PUT", "vhosts/shop", `{'default_queue_type':'fast'}`, "is not classic, quorum or stream")
	for _, ignored := range []string{`{'tracing':true}`, "name=a", "\n"} {
		s.expect(204, "PUT", "vhosts/shop", ignored)
	}
	s.expect(204, "PUT", "vhosts/shop", `{'description':'Tills','tags':'eu, live','default_queue_type':'quorum','tracing':false}`)
	brokertest.Must(t, s.broker.Close())

	s = siteAt(t, path)
	const options = `'description':'Tills','tags':['eu','live'],'default_queue_type':'quorum'`
	s.expect(200, "GET", "vhosts/shop", "", options)
	s.expect(200, "GET", "definitions", "", `'metadata':{`+options+`}`, `'x-queue-type':'classic'`) // or old would be imported as quorum
	s.expect(204, "POST", "definitions", `{'vhosts':[{'name':'shop'}],'queues':[{'vhost':'shop','name':'imported'}]}`)
	ch, shop := s.channel("shop"), s.broker.In("shop")
	declare := func(name string, durable bool, arguments amqp091.Table) error {
		_, err := ch.QueueDeclare(name, durable, false, false, false, arguments)
		return err
	}
	for range 2 {
		brokertest.Must(t, declare("imported", true, nil))
		brokertest.Must(t, declare("old", true, nil))
		brokertest.Must(t, declare("plain", true, nil))
		brokertest.Must(t, declare("transient", false, nil))
		brokertest.Must(t, declare("typed", true, amqp091.Table{"x-queue-type": "classic"}))
		brokertest.Must(t, shop.DeclareQueue(t.Context(), "go", queue.Options{}))
		brokertest.Must(t, shop.DeclareQueue(t.Context(), "go-priority", queue.Options{MaxPriority: 3}))
	}
	if err := declare("refused", true, amqp091.Table{"x-max-priority": 3}); err == nil || !strings.Contains(err.Error(), "(406)") {
		t.Errorf("a quorum queue with priorities gave %v", err)
	}
	brokertest.Must(t, s.broker.SetVhost(t.Context(), "shop", broker.VhostOptions{DefaultQueueType: "stream"}))
	s.expect(204, "PUT", "queues/shop/typed", `{'type':'classic'}`)
	s.expect(201, "PUT", "queues/shop/log", `{'arguments':{'x-max-age':'1D'}}`)

	var queues []struct{ Name, Type string }
	brokertest.Must(t, json.Unmarshal([]byte(strings.ReplaceAll(s.expect(200, "GET", "queues/shop", ""), "'", `"`)), &queues))
	got := ""
	for _, q := range queues {
		got += q.Name + ":" + q.Type + " "
	}
	if want := "go:quorum go-priority:classic imported:quorum log:stream old:classic plain:quorum transient:classic typed:classic "; got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
	if o, err := s.broker.DescribeVhost(t.Context(), "shop"); err != nil || o.DefaultQueueType != "stream" || o.Description != "" {
		t.Errorf("got %+v, %v", o, err)
	}
}

func TestAPolicyReadsBackAsWritten(t *testing.T) {
	const written = `'definition':{'queue-mode':'lazy','ha-mode':'all','max-length':5,'consumer-timeout':0,'dead-letter-routing-key':'k'}`
	path := brokertest.Path(t)
	s := siteAt(t, path)
	s.expect(201, "PUT", "policies/%2F/p", `{'pattern':'',`+written+`}`)
	s.expect(201, "PUT", "policies/%2F/s", `{'pattern':'^log','definition':{'max-age':'1D'}}`)
	s.expect(204, "PUT", "policies/%2F/s", `{'pattern':'^log','definition':{'max-age':'24h'}}`)
	s.expect(400, "PUT", "policies/%2F/f", `{'pattern':'','definition':{'federation-upstream':'a'}}`, "cannot set")
	brokertest.Must(t, s.broker.Close())

	s = siteAt(t, path)
	s.expect(200, "GET", "policies", "", written, `'definition':{'max-age':'24h'}`)
	s.expect(200, "GET", "definitions", "", strings.Replace(written, "'ha-mode':'all',", "", 1))
	// As in RabbitMQ, queue-mode keeps the policy, and so its limit, from a quorum queue.
	s.expect(201, "PUT", "queues/%2F/a", "")
	s.expect(201, "PUT", "queues/%2F/b", `{'arguments':{'x-queue-type':'quorum'}}`)
	s.expect(200, "GET", "queues?columns=name,policy", "", "'policy':'p'},{'name':'b'}")
}

func TestAnExportWarnsOfPasswordsThatRabbitMQCannotCheck(t *testing.T) {
	s := newSite(t)
	s.expect(204, "POST", "definitions", `{'users':[`+admin+`]}`)
	s.user, s.password = "admin", "pw"
	if answer := s.expect(200, "GET", "definitions", ""); strings.Contains(answer, "warning") {
		t.Errorf("a warning with no cause: %s", answer)
	}
	s.expect(201, "PUT", "users/new", `{'password':'pw'}`)
	s.expect(204, "POST", "definitions", s.expect(200, "GET", "definitions", "", "locks out", "(1 here)"))
}
