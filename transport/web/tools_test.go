package web_test

import (
	"net/url"
	"testing"

	"github.com/coney/coney/broker"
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
