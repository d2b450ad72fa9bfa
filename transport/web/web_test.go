package web_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/transport/resp"
	"github.com/coney/coney/transport/web"
)

type server struct {
	*testing.T
	*broker.Broker
	address string
}

func serve(t *testing.T, options broker.Options) server {
	t.Helper()
	t.Parallel()
	b := brokertest.OpenAt(t, brokertest.Path(t), options)
	return server{t, b, brokertest.Serve(t, func(l net.Listener) error {
		return web.Serve(b, l, web.Options{AllowOrigins: []string{"https://app.example"}})
	})}
}

func (s server) must(err error) {
	s.Helper()
	brokertest.Must(s.T, err)
}

// call takes a method, a path and a body, with spaces between, and returns the status, a space and the answer.
func (s server) call(text string, header ...string) (string, http.Header) {
	s.Helper()
	words := append(strings.SplitN(text, " ", 3), "")
	r, err := http.NewRequestWithContext(s.Context(), words[0], "http://"+s.address+words[1], strings.NewReader(words[2]))
	s.must(err)
	for i := 0; i < len(header); i += 2 {
		r.Header.Set(header[i], header[i+1])
	}
	r.Close = true
	response, err := http.DefaultClient.Do(r)
	s.must(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	s.must(err)
	return fmt.Sprintf("%d %s", response.StatusCode, body), response.Header
}

// expect checks that the answer has these parts, in order.
func (s server) expect(text string, parts ...string) {
	s.Helper()
	got, _ := s.call(text)
	rest := got
	for _, part := range parts {
		var found bool
		_, rest, found = strings.Cut(rest, part)
		if !found {
			s.Errorf("%.200s gave %.900s, which lacks %s", text, got, part)
			return
		}
	}
}

func TestPublishingAndGetting(t *testing.T) {
	s := serve(t, broker.Options{})
	s.expect(`PUT /api/queues/%2F/dead`, "201 ")
	s.expect(`PUT /api/queues/%2F/q {"arguments":{"x-dead-letter-exchange":"","x-dead-letter-routing-key":"dead","x-max-length":2,"x-overflow":"reject-publish"}}`, "201 ")
	properties := `{"content_type":"a/b","headers":{"n":1},"delivery_mode":1,"priority":0,"timestamp":7,"expiration":"600000"}`
	s.expect(`POST /api/exchanges/%2F//publish {"routing_key":"q","payload":"/w==","payload_encoding":"base64","properties":`+properties+`}`, `200 {"routed":true}`)
	s.expect(`POST /api/exchanges/%2F/amq.default/publish {"routing_key":"none","payload":""}`, `200 {"routed":false}`)
	s.expect(`POST /api/publish/q?header.unit=C&dedup=1 a=b&c`, `200 {"ok":true,"routed":true}`)
	s.expect(`POST /api/publish/q?dedup=1 again`, `"duplicate":true`)
	s.expect(`POST /api/publish/q third`, `429 {"error":"queue_full"`)
	s.expect(`POST /api/exchanges/%2F//publish {"routing_key":"q","payload":"third"}`, `429 `)
	s.expect(`POST /api/publish/none x`, `404 `, `no queue or stream named`)
	s.expect(`POST /api/publish/q?colour=red x`, `400 `, `unknown option`)
	s.expect(`POST /api/exchanges/%2F//publish {"routing_key":"q","payload":"x","properties":{"priority":256}}`, `400 `, `priority`)
	s.expect(`POST /api/queues/%2F/q/get {"count":"5","ackmode":"ack_requeue_true"}`,
		`"properties":`+properties+`,"payload":"/w==","payload_encoding":"base64"`, `"redelivered":false,"message_count":1`, `{"unit":"C"}`, `"payload":"a=b\u0026c"`)
	s.expect(`POST /api/queues/%2F/q/get {"count":1,"ackmode":"ack_requeue_false"}`, `"redelivered":true`)
	s.expect(`POST /api/queues/%2F/q/get {"count":1,"ackmode":"reject_requeue_false","truncate":1}`, `"payload":"a"`, `"payload_bytes":5`)
	s.expect(`POST /api/queues/%2F/q/get {"count":1,"ackmode":"ack_requeue_true"}`, `200 []`)
	s.expect(`POST /api/queues/%2F/q/get {"count":1}`, `400 `, `ackmode`)
	s.expect(`POST /api/queues/%2F/dead/redrive`, `"moved":1`)
	s.expect(`GET /api/queues/%2F/q/messages`, `"body":"a=b&c"`, `"count":1`)
}

func TestAGetOfMoreThanABatchLosesNothing(t *testing.T) {
	s := serve(t, broker.Options{})
	s.expect(`PUT /api/queues/%2F/q`, "201 ")
	for n := range 4 {
		s.expect(fmt.Sprint(`POST /api/publish/q `, n, strings.Repeat("x", 900_000)), "200 ")
	}
	s.expect(`POST /api/queues/%2F/q/get {"count":3,"ackmode":"ack_requeue_false","truncate":1}`, `"payload":"0"`, `"payload":"2"`)
	s.expect(`GET /api/queues/%2F/q`, `"messages":1,`)
}

func TestDelayedMessagesAndDeadLettersAreCounted(t *testing.T) {
	s := serve(t, broker.Options{})
	const nowhere = `"x-max-length":0,"x-dead-letter-exchange":"nowhere"`
	s.expect(`PUT /api/queues/%2F/careless {"arguments":{`+nowhere+`}}`, "201 ")
	s.expect(`PUT /api/queues/%2F/careful {"arguments":{`+nowhere+`,"x-dead-letter-strategy":"at-least-once"}}`, "201 ")
	s.expect(`PUT /api/queues/%2F/managed {"arguments":{`+nowhere+`}}`, "201 ")
	s.expect(`PUT /api/queues/%2F/odd {"arguments":{"x-dead-letter-strategy":"twice"}}`, "400 ", "at-most-once or at-least-once")
	s.expect(`PUT /api/policies/%2F/p {"pattern":"managed","definition":{"dead-letter-strategy":"at-least-once"}}`, "201 ")
	s.expect(`GET /api/policies/%2F/p`, `"dead-letter-strategy":"at-least-once"`)
	for _, name := range []string{"careless", "careful", "managed", "careful?delay=1h"} {
		s.expect(`POST /api/publish/`+name+` x`, "200 ")
	}
	s.expect(`GET /api/queues/%2F/careful`, `"messages_delayed":1,"messages_dlx":1`)
	s.expect(`GET /metrics`, "coney_dead_letters_dropped_total 1\n", "coney_dead_letters_waiting 2\n", "coney_messages_delayed 1\n",
		`coney_queue_dead_letters_dropped_total{queue="careless",vhost="/"} 1`, `coney_queue_delayed{queue="careful",vhost="/"} 1`)
}

func TestStreamRangesGroupsAndOddNames(t *testing.T) {
	s := serve(t, broker.Options{})
	s.expect(`PUT /api/vhosts/a%2Fb`, "201 ")
	for _, name := range []string{"%2E%2E", "a%2F%2Fb", "%3Cb%3E%20%C3%A9%25", "%2F"} {
		s.expect(`PUT /api/queues/a%2Fb/`+name+` {"type":"stream"}`, "201 ")
		for n := range 4 {
			s.expect(fmt.Sprintf(`POST /api/publish/%s?vhost=a/b m%d`, name, n), fmt.Sprintf(`"offset":%d`, n))
		}
		s.expect(`GET /api/queues/a%2Fb/`+name+`/messages?from=1&until=3`, `"m1"`, `"m2"}],"count":2}`)
		s.expect(`GET /api/queues/a%2Fb/`+name+`/messages?from=3&until=1`, `"count":0}`)
		s.expect(`GET /api/queues/a%2Fb/`+name+`/messages?count=1`, `"next":1`)
		s.expect(`GET /api/queues/a%2Fb/`+name+`/groups/g/pending`, `404 `, `no group`)
	}
	s.expect(`GET /api/queues/none/q/groups`, `404 `, `no vhost`)
	s.expect(`GET /api/queues///q`, `404 `, `%2F`)
	s.expect(`PATCH /api/queues/a/b`, `405 `, `GET, PUT, DELETE`)
}

func TestListsArePaged(t *testing.T) {
	s := serve(t, broker.Options{})
	for n := range 12 {
		s.expect(fmt.Sprintf(`PUT /api/queues/%%2F/q%d {"arguments":{"x-max-length":%[1]d}}`, n), "201 ")
	}
	s.expect(`GET /api/queues?page=2&page_size=2&name=Q1&columns=name`,
		`{"filtered_count":3,"item_count":1,"items":[{"name":"q11"}],"page":2,"page_count":2,"page_size":2,"total_count":12}`)
	s.expect(`GET /api/queues?name=%5Eq(9|10)$&use_regex=true&sort=arguments.x-max-length&sort_reverse=true&columns=arguments.x-max-length`,
		`[{"arguments":{"x-max-length":10}},{"arguments":{"x-max-length":9}}]`)
	for _, query := range []string{"page=0", "page=2", "page=1&page_size=501", "page=9223372036854775807", "name=(&use_regex=true"} {
		s.expect(`GET /api/queues?`+query, `400 {"error"`)
	}
}

func TestBodiesAreBounded(t *testing.T) {
	s := serve(t, broker.Options{MaxMessageBytes: 200_000, Limits: broker.Limits{FrameTimeout: 200 * time.Millisecond}})
	s.expect(`PUT /api/queues/%2F/q {"durable":"yes"}`, `400 `, `durable must be true or false`)
	s.expect(`PUT /api/queues/%2F/q {`, `400 `, `not JSON`)
	s.expect(`PUT /api/queues/%2F/q`, "201 ")
	s.expect(`POST /api/publish/q `+strings.Repeat("x", 200_000), "200 ")
	for rest, want := range map[string]string{
		"Content-Length: 200001\r\n\r\n": "413",
		"Content-Length: 10\r\n\r\nhalf": "400",
		"Transfer-Encoding: chunked\r\n\r\n30d41\r\n" + strings.Repeat("x", 200_001) + "\r\n0\r\n\r\n": "413",
	} {
		conn, err := net.Dial("tcp", s.address)
		s.must(err)
		_, err = io.WriteString(conn, "POST /api/publish/q HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"+rest)
		s.must(err)
		if status, _ := bufio.NewReader(conn).ReadString('\n'); !strings.Contains(status, want) {
			t.Errorf("%.40q gave %q", rest, status)
		}
		_ = conn.Close()
	}
	s.expect(`GET /api/queues/%2F/q?columns=messages`, `{"messages":1}`)
}

func TestAnAllowedOriginGetsCORS(t *testing.T) {
	s := serve(t, broker.Options{})
	got, header := s.call("OPTIONS /api/queues/%2F/q", "Origin", "https://app.example")
	if got != "204 " || header.Get("Access-Control-Allow-Origin") != "https://app.example" || header.Get("Access-Control-Allow-Methods") != "GET, PUT, DELETE" {
		t.Errorf("got %s %v", got, header)
	}
}

func TestASnapshotIsAFileWithoutCredentials(t *testing.T) {
	s := serve(t, broker.Options{})
	s.expect(`PUT /api/queues/%2F/q`, "201 ")
	s.expect(`POST /api/publish/q kept`, "200 ")
	s.expect(`PUT /api/users/keeper {"password":"p","tags":"administrator"}`, "201 ")
	got, _ := s.call("GET /api/snapshot", "Authorization", "Basic a2VlcGVyOnA=")
	path := filepath.Join(t.TempDir(), "copy.db")
	s.must(os.WriteFile(path, []byte(strings.TrimPrefix(got, "200 ")), 0o600))
	info, err := brokertest.OpenAt(t, path, broker.Options{}).Queue(t.Context(), "q")
	if err != nil || info.Ready != 1 || strings.Contains(got, "keeper") {
		t.Errorf("the copy has %+v, %v", info, err)
	}
	s.expect("GET /api/snapshot", "401 ")
}

func TestMetricsAndAlarms(t *testing.T) {
	s := serve(t, broker.Options{MaxSize: 8 << 20})
	conn, err := net.Dial("tcp", brokertest.Serve(t, func(l net.Listener) error { return resp.Serve(s.Broker, l, resp.Options{}) }))
	s.must(err)
	_, err = io.WriteString(conn, "XADD s * f v\r\nXADD s * f v\r\nXGROUP CREATE s g 0\r\nXREADGROUP GROUP g c COUNT 1 STREAMS s >\r\n"+
		`RPUSH "\xff" x`+"\r\n"+`RPUSH "\"\\xff\"" x`+"\r\nQUIT\r\n")
	s.must(err)
	_, _ = io.ReadAll(conn)
	s.must(conn.Close())
	s.expect(`PUT /api/queues/%2F/a%22%0Ab`, "201 ")
	s.expect(`POST /api/publish/a%22%0Ab x`, "200 ")
	s.expect(`GET /metrics`, `coney_alarm{alarm="disk"} 0`, `coney_commit_seconds_bucket{le="+Inf"}`, `coney_file_limit_bytes 8.388608e+06`,
		`coney_group_lag{group="g",stream="s",vhost="/"} 1`, `coney_group_pending{group="g",stream="s",vhost="/"} 1`,
		`coney_list_length{list="\"\\xff\"",vhost="/"} 1`, `coney_messages_published_total 5`, `coney_queue_ready{queue="a\"\nb",vhost="/"} 1`,
		`coney_sync_seconds_count`, `coney_wal_bytes`, `go_goroutines`)
	got, _ := s.call("GET /metrics")
	if problems, err := promlint.New(strings.NewReader(strings.TrimPrefix(got, "200 "))).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("the metrics have %v, %v", problems, err)
	}
	s.expect(`GET /readyz`, "200 ok")
	for got = ""; !strings.HasPrefix(got, "507 "); {
		got, _ = s.call(`POST /api/publish/a%22%0Ab ` + strings.Repeat("x", 1<<20))
		if got[:3] != "200" && got[:3] != "507" {
			t.Fatal(got)
		}
	}
	s.expect(`GET /readyz`, "503 the disk alarm")
	s.expect(`GET /healthz`, "200 ok")
	s.expect(`GET /api/health/checks/alarms`, `503 {"status":"failed"`, `"resource":"disk"`)
	s.expect(`GET /metrics?totals=true`, `coney_alarm{alarm="disk"} 1`)
}
