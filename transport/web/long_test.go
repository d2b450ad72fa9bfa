package web_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
	"github.com/coney/coney/transport/web"
)

// many is enough for several slices of a listing.
const many = 5000

// items joins many items of a JSON array.
func items(item func(i int) string) string {
	all := make([]string, many)
	for i := range all {
		all[i] = item(i)
	}
	return strings.Join(all, ",")
}

// manyQueues defines the queues q00000 and on, every second one in the vhost b, each bound to amq.direct.
func manyQueues() string {
	vhost := func(i int) string { return "/b"[i%2:][:1] }
	return `{"vhosts":[{"name":"b"}],"queues":[` + items(func(i int) string {
		return fmt.Sprintf(`{"name":"q%05d","vhost":%q,"arguments":{"x-max-length":%d}}`, i, vhost(i), i%7)
	}) + `],"bindings":[` + items(func(i int) string {
		return fmt.Sprintf(`{"source":"amq.direct","destination":"q%05d","vhost":%q,"destination_type":"queue","routing_key":"k"}`, i, vhost(i))
	}) + `]}`
}

type listedQueue struct {
	Vhost, Name string
	Arguments   struct {
		MaxLength int `json:"x-max-length"`
	}
}

func fetch[T any](s server, path string) (value T) {
	s.Helper()
	answer, _ := s.call("GET " + path)
	s.must(json.Unmarshal([]byte(strings.TrimPrefix(answer, "200 ")), &value))
	return value
}

func TestLongListsAreWholeAndInOrder(t *testing.T) {
	s := serve(t, broker.Options{})
	s.expect("POST /api/definitions "+manyQueues(), "204 ")
	all := fetch[[]listedQueue](s, "/api/queues")
	byName := func(a, b listedQueue) int { return cmp.Or(cmp.Compare(a.Vhost, b.Vhost), cmp.Compare(a.Name, b.Name)) }
	if len(slices.Compact(slices.Clone(all))) != many || !slices.IsSortedFunc(all, byName) {
		t.Fatalf("got %d queues, or not in order", len(all))
	}
	sorted := slices.SortedStableFunc(slices.Values(all), func(a, b listedQueue) int { return a.Arguments.MaxLength - b.Arguments.MaxLength })
	same(s, slices.Equal(fetch[[]listedQueue](s, "/api/queues?sort=arguments.x-max-length"), sorted), true)
	slices.Reverse(sorted)
	type page struct {
		Items    []listedQueue
		Filtered int `json:"filtered_count"`
		Total    int `json:"total_count"`
	}
	same(s, fetch[page](s, "/api/queues?page=3&page_size=10&sort=arguments.x-max-length&sort_reverse=true"), page{sorted[20:30], many, many})
	same(s, fetch[page](s, "/api/queues?page=500&page_size=10"), page{all[many-10:], many, many})
	same(s, fetch[page](s, "/api/queues/b?page=1&name=q0499"), page{all[many-5:], 5, many / 2})
	same(s, len(fetch[[]struct{}](s, "/api/bindings")), 2*many)
	same(s, len(fetch[[]struct{}](s, "/api/exchanges/b/amq.direct/bindings/source")), many/2)
	same(s, len(fetch[[]struct{}](s, "/api/queues/b/q04999/bindings")), 2)
	s.expect("GET /api/overview", fmt.Sprintf(`"exchanges":12,"queues":%d}`, many))
	s.expect("GET /api/definitions/b?columns=policies,exchanges", `200 {"policies":[],"exchanges":[]}`)
}

func TestOneOfAQueuesManyBindingsIsDeleted(t *testing.T) {
	s := serve(t, broker.Options{})
	s.expect(`POST /api/definitions {"queues":[{"name":"q"}],"bindings":[`+items(func(i int) string {
		return fmt.Sprintf(`{"source":"amq.direct","destination":"q","destination_type":"queue","routing_key":"k%d"}`, i)
	})+`]}`, "204 ")
	s.expect("DELETE /api/bindings/%2F/e/amq.direct/q/q/k4999", "204 ")
	s.expect("DELETE /api/bindings/%2F/e/amq.direct/q/q/k4999", "404 ")
	same(s, len(fetch[[]struct{}](s, "/api/bindings/%2F/e/amq.direct/q/q")), many-1)
}

func TestLongMetricsKeepEachFamilyTogether(t *testing.T) {
	s := serve(t, broker.Options{})
	s.expect("POST /api/definitions "+manyQueues(), "204 ")
	s.expect("POST /api/publish/b/q04999 x", "200 ")
	answer, _ := s.call("GET /metrics")
	answer = strings.TrimPrefix(answer, "200 ")
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families := got(parser.TextToMetricFamilies(strings.NewReader(answer)))
	same(s, len(families["coney_queue_acked_total"].GetMetric()), many)
	same(s, families["coney_queue_ready"].GetMetric()[many-1].GetGauge().GetValue(), 1)
	var family string
	for line := range strings.Lines(answer) {
		if head, isHead := strings.CutPrefix(line, "# HELP "); isHead {
			family, _, _ = strings.Cut(head, " ")
		} else if !strings.HasPrefix(strings.TrimPrefix(line, "# TYPE "), family) {
			t.Fatalf("%q stands in the family %s", line, family)
		}
	}
}

// slowClient runs a function when the first piece of its answer arrives, while the server waits.
type slowClient struct {
	*httptest.ResponseRecorder
	meanwhile func()
}

func (c *slowClient) Write(piece []byte) (int, error) {
	if c.Body.Len() == 0 && c.meanwhile != nil {
		c.meanwhile()
	}
	return c.ResponseRecorder.Write(piece)
}

func callSlowly(handler http.Handler, method, path, body string, meanwhile func()) *slowClient {
	request := httptest.NewRequest(method, "http://localhost"+path, strings.NewReader(body))
	request.RemoteAddr = "127.0.0.1:1"
	c := &slowClient{httptest.NewRecorder(), meanwhile}
	handler.ServeHTTP(c, request)
	return c
}

func handlerWithQueues(t *testing.T) (*broker.Broker, http.Handler) {
	t.Helper()
	b := brokertest.Open(t)
	handler := web.Handler(b, web.Options{})
	if answer := callSlowly(handler, http.MethodPost, "/api/definitions", manyQueues(), nil); answer.Code != http.StatusNoContent {
		t.Fatal(answer.Body)
	}
	return b, handler
}

func TestALongResponseIsBuiltAsTheClientReadsIt(t *testing.T) {
	t.Parallel()
	b, handler := handlerWithQueues(t)
	for i, path := range []string{"/api/queues", "/api/bindings", "/metrics"} {
		late := fmt.Sprint("z", i)
		answer := callSlowly(handler, http.MethodGet, path, "", func() {
			brokertest.Must(t, b.In("b").DeclareQueue(t.Context(), late, queue.Options{}))
		})
		if !strings.Contains(answer.Body.String(), `"`+late+`"`) {
			t.Errorf("%s was made before its first piece was read", path)
		}
	}
}

func TestAnExportOfAChangingBrokerCanBeImported(t *testing.T) {
	t.Parallel()
	b, handler := handlerWithQueues(t)
	export := callSlowly(handler, http.MethodGet, "/api/definitions", "", func() {
		brokertest.Must(t, b.DeclareQueue(t.Context(), "passed-already", queue.Options{}))
		brokertest.Must(t, b.Bind(t.Context(), broker.Binding{Exchange: "amq.direct", Destination: "passed-already"}))
		brokertest.Must(t, b.DeleteVhost(t.Context(), "b"))
	}).Body.String()
	answer := callSlowly(web.Handler(brokertest.Open(t), web.Options{}), http.MethodPost, "/api/definitions", export, nil)
	if bindings := strings.Count(export, `"source"`); answer.Code != http.StatusNoContent || bindings != many/2 {
		t.Errorf("the import of %d bindings gave %d %s", bindings, answer.Code, answer.Body)
	}
}

func TestAnAnswerThatFailsMidwayIsCutOff(t *testing.T) {
	t.Parallel()
	b, handler := handlerWithQueues(t)
	defer func() {
		if cause, _ := recover().(error); cause != http.ErrAbortHandler { //nolint:errorlint // The server compares it so.
			t.Errorf("the handler ended with %v", cause)
		}
	}()
	callSlowly(handler, http.MethodGet, "/api/queues/b", "", func() { brokertest.Must(t, b.DeleteVhost(t.Context(), "b")) })
}

func TestOneLargeSortIsHeldAtATime(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		_, handler := handlerWithQueues(t)
		status := func(query string, meanwhile func()) int {
			return callSlowly(handler, http.MethodGet, "/api/bindings?sort_reverse=true"+query, "", meanwhile).Code
		}
		var codes []int
		first := status("", func() { codes = []int{status("", nil), status("&page=1", nil)} })
		codes = append(codes, first, status("", nil))
		if !slices.Equal(codes, []int{429, 200, 200, 200}) {
			t.Errorf("got %v", codes)
		}
	})
}

func TestAStreamsManyGroupsAreEachCountedOnce(t *testing.T) {
	const groups = 300 // more than one slice of a listing holds
	s := serve(t, broker.Options{})
	for _, name := range []string{"a", "b"} {
		s.expect(`PUT /api/queues/%2F/`+name+` {"type":"stream"}`, "201 ")
		s.expect(`POST /api/publish/`+name+` x`, "200 ")
		s.must(core.Of(s.Broker).Call(t.Context(), core.Peer{Privileged: true}, "/", func(tx *store.Tx, session *core.Session) (err error) {
			for i := range groups {
				err = cmp.Or(err, session.DeclareGroup(tx, name, fmt.Sprint("g", i), stream.First()))
			}
			return err
		}))
	}
	metrics, _ := s.call("GET /metrics")
	same(s, strings.Count(metrics, "\nconey_group_lag{"), 2*groups)
	same(s, len(got(s.Groups(t.Context(), "b"))), groups)
	s.expect("GET /api/queues/%2F/a/groups", `"name":"g99"`, `"count":300}`)
	s.expect("GET /api/status", `"streams":2,`, `"entries":2,`, `"lag":1,`)
}
