package web_test

import (
	"testing"

	"github.com/coney/coney/broker"
)

// Python's requests writes a boolean as True.
func TestABooleanInAQueryIsUnderstoodOrDeletesNothing(t *testing.T) {
	s := serve(t, broker.Options{})
	s.expect(`PUT /api/queues/%2F/a {}`, `201`)
	s.expect(`PUT /api/queues/%2F/q {}`, `201`)
	s.expect(`PUT /api/exchanges/%2F/x {"type":"fanout"}`, `201`)
	s.expect(`POST /api/bindings/%2F/e/x/q/q {}`, `201`)
	s.expect(`POST /api/publish/q one`, `200`)
	for _, value := range []string{"true", "True", "1", "maybe", ""} {
		s.expect(`DELETE /api/queues/%2F/q?if-empty=`+value, `400`)
		s.expect(`DELETE /api/exchanges/%2F/x?if-unused=`+value, `400`)
	}
	s.expect(`DELETE /api/queues/%2F/q?if-unused=maybe`, `400`, `if-unused`)
	s.expect(`GET /api/queues?columns=name&sort=name&sort_reverse=True&use_regex=True&name=a|q`, `200`, `"q"`, `"a"`)
	s.expect(`GET /api/queues?columns=name&sort=name&sort_reverse=maybe`, `200`, `"a"`, `"q"`)
	s.expect(`DELETE /api/exchanges/%2F/x?if-unused=False`, `204`)
	s.expect(`DELETE /api/queues/%2F/q?if-empty=False`, `204`)
}
