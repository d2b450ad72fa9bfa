package web

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/server/httpd"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// endpoint is a row of the API's table, such as "GET /api/queues/{vhost}/{name}".
type endpoint struct {
	pattern string
	serve   func(*request) error
}

var routes = slices.Concat(overviewRoutes, topologyRoutes, queueRoutes, bindingRoutes, clientRoutes, accessRoutes, topicPermissionRoutes, messageRoutes, mqttRoutes, streamRoutes, metricsRoutes,
	channelRoutes, nodeRoutes, healthRoutes, absentRoutes)

// api serves the routes. It does not use http.ServeMux, which mistakes the vhost %2F for a trailing slash and redirects
// names such as "..".
type api struct {
	coreBroker *core.Broker
	guard      httpd.Guard
	rates      rates
	// exports is a semaphore that bounds the exports that run at once.
	exports chan struct{}
	// turn is a semaphore that lets one request at a time build a slice of its answer.
	turn chan struct{}
	// largeSort is a semaphore that lets one request at a time hold more than smallSort items.
	largeSort chan struct{}
}

// request is one call of a route.
type request struct {
	*http.Request
	*api
	w    http.ResponseWriter
	peer core.Peer
	path map[string]string
}

// match returns the route's method and the values of its placeholders. values is nil if the path does not match.
func (rt endpoint) match(segments []string) (method string, values map[string]string) {
	method, path, _ := strings.Cut(rt.pattern, " /")
	wanted := strings.Split(path, "/")
	if len(wanted) != len(segments) {
		return "", nil
	}
	values = map[string]string{}
	for i, want := range wanted {
		if name, open := strings.CutPrefix(want, "{"); open && segments[i] != "" {
			values[strings.TrimSuffix(name, "}")] = segments[i]
		} else if want != segments[i] {
			return "", nil
		}
	}
	return method, values
}

// splitPath returns a path's unescaped segments. An empty exchange name becomes amq.default.
func splitPath(escaped string) []string {
	segments := strings.Split(strings.TrimSuffix(strings.TrimPrefix(escaped, "/"), "/"), "/")
	for i := range segments {
		segments[i], _ = url.PathUnescape(segments[i]) // net/http has validated the escapes
	}
	lacksExchangeName := len(segments) > 4 && segments[1] == "exchanges" && segments[2] != "" && segments[3] == ""
	if lacksExchangeName {
		segments[3] = defaultExchange
	}
	return segments
}

func (a *api) ServeHTTP(w http.ResponseWriter, raw *http.Request) {
	h := w.Header()
	h.Set("Cache-Control", "no-store")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	r := &request{Request: raw, api: a, w: w}
	leave, err := a.coreBroker.Enter()
	if err == nil {
		defer leave()
		err = r.dispatch()
	}
	if err != nil {
		r.fail(err)
	}
}

func (r *request) dispatch() (err error) {
	if err := r.guard.CheckCall(r.Request); err != nil {
		return &httpError{http.StatusForbidden, "forbidden", err.Error()}
	}
	if origin := r.Header.Get("Origin"); origin != "" { // the guard has allowed this origin
		r.w.Header().Set("Access-Control-Allow-Origin", origin)
	}
	var allowed []string
	segments := splitPath(r.URL.EscapedPath())
	for _, rt := range routes {
		switch method, values := rt.match(segments); {
		case values == nil:
		case method == r.Method || method == http.MethodGet && r.Method == http.MethodHead:
			if r.peer, err = httpd.Authenticate(r.coreBroker, r.Request); err != nil {
				return err
			}
			r.path = values
			return rt.serve(r)
		default:
			allowed = append(allowed, method)
		}
	}
	if allowed == nil && slices.Contains(segments, "") {
		return fault.New(message.ErrNotFound, "there is no route %.255q; in a path, the vhost / is written %%2F", r.URL.EscapedPath())
	} else if allowed == nil {
		return fault.New(message.ErrNotFound, "there is no route %.255q", r.URL.EscapedPath())
	}
	methods := strings.Join(allowed, ", ")
	r.w.Header().Set("Allow", methods)
	if r.Method != http.MethodOptions {
		return &httpError{http.StatusMethodNotAllowed, "method_not_allowed", "this route takes " + methods}
	}
	r.w.Header().Set("Access-Control-Allow-Methods", methods)
	r.w.Header().Set("Access-Control-Allow-Headers", "Authorization, Content-Type, X-Reason")
	return r.done(false, nil)
}

// vhost returns the vhost in the path, or else the one in the query, or else the default vhost.
func (r *request) vhost() string {
	if name, given := r.path["vhost"]; given {
		return name
	}
	return cmp.Or(r.URL.Query().Get("vhost"), core.DefaultVhost)
}

// do runs work on the loop, as the caller, in the request's vhost.
func (r *request) do(work func(*store.Tx, *core.Session) error) error {
	return r.coreBroker.Call(r.Context(), r.peer, r.vhost(), func(tx *store.Tx, s *core.Session) error {
		if err := s.RequireLogin(); err != nil {
			return err
		}
		return work(tx, s)
	})
}

// fetch is do for work that has a result. The result is not read after an error, since the loop may still be writing it
// for a cancelled request.
func fetch[T any](r *request, work func(*store.Tx, *core.Session) (T, error)) (none T, err error) {
	result := new(T)
	err = r.do(func(tx *store.Tx, s *core.Session) (err error) {
		*result, err = work(tx, s)
		return err
	})
	if err != nil {
		return none, err
	}
	return *result, nil
}

// change is do for a route that responds with no body. The status is 201 if work has created something, and otherwise
// 204.
func (r *request) change(work func(*store.Tx, *core.Session) (created bool, err error)) error {
	return r.done(fetch(r, work))
}

// remove is do for a route that deletes something. The status is 204.
func (r *request) remove(work func(*store.Tx, *core.Session) error) error {
	return r.done(false, r.do(work))
}

func (r *request) done(created bool, err error) error {
	if err == nil && created {
		r.w.WriteHeader(http.StatusCreated)
	} else if err == nil {
		r.w.WriteHeader(http.StatusNoContent)
	}
	return err
}

func reply[T any](r *request, status int, value T) error {
	text, err := json.Marshal(value)
	if err == nil {
		r.write(status, "application/json", append(text, '\n'))
	}
	return err
}

// httpError is an error's HTTP status and JSON body.
type httpError struct {
	status int
	Code   string `json:"error"`
	Reason string `json:"reason"`
}

func (e *httpError) Error() string { return e.Reason }

// httpErrors maps fault codes to responses. The statuses and error names are RabbitMQ's, where RabbitMQ has them.
var httpErrors = map[string]httpError{
	"invalid":         {status: http.StatusBadRequest, Code: "bad_request"},
	"conflict":        {status: http.StatusBadRequest, Code: "bad_request"},
	"wrong-type":      {status: http.StatusBadRequest, Code: "bad_request"},
	"locked":          {status: http.StatusBadRequest, Code: "bad_request"},
	"not-found":       {status: http.StatusNotFound, Code: "Object Not Found"},
	"denied":          {status: http.StatusUnauthorized, Code: "not_authorised"},
	"too-large":       {status: http.StatusRequestEntityTooLarge, Code: "too_large"},
	"limit":           {status: http.StatusTooManyRequests, Code: "limit"},
	"queue-full":      {status: http.StatusTooManyRequests, Code: "queue_full"},
	"no-space":        {status: http.StatusInsufficientStorage, Code: "no_space"},
	"closed":          {status: http.StatusServiceUnavailable, Code: "unavailable"},
	"outcome-unknown": {status: http.StatusInternalServerError, Code: "outcome_unknown"},
}

func (r *request) fail(err error) {
	answer, known := httpErrors[fault.Code(err)]
	answer.Reason = err.Error()
	if own, ok := errors.AsType[*httpError](err); ok {
		answer = *own
	} else if !known {
		if r.Context().Err() == nil {
			r.coreBroker.Config().Log.Error("an HTTP request failed", "cause", err)
		}
		answer = httpError{http.StatusInternalServerError, "internal_error", "the broker failed; its log says why"}
	}
	// Send no challenge to a page's script, since the browser would then prompt for a password.
	mode := r.Header.Get("Sec-Fetch-Mode")
	fromScript := mode != "" && mode != "navigate"
	needsLogin := errors.Is(err, core.ErrNotLoggedIn) || errors.Is(err, core.ErrLogin)
	if needsLogin && !fromScript {
		r.w.Header().Set("WWW-Authenticate", `Basic realm="coney", charset="UTF-8"`)
	}
	_ = reply(r, answer.status, answer) // two strings always marshal
}
