package access

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// calls lists the HTTP operations. In a path, ~ stands for the vhost "/".
var calls = operations(map[need]string{
	nothing: `GET /healthz; GET /readyz`,
	login: `GET /api/overview; GET /api/whoami; GET /api/cluster-name; GET /api/vhosts; GET /api/queues; GET /api/exchanges; GET /api/bindings
		GET /api/consumers; GET /api/connections; GET /api/connections/x; GET /api/connections/username/x; GET /api/vhosts/~/connections
		GET /api/stream/connections; GET /api/stream/connections/~; GET /api/stream/connections/~/x; GET /api/stream/publishers; GET /api/stream/consumers
		GET /api/permissions; GET /api/permissions/~/vault-user; GET /api/users/admin/permissions; GET /api/vhosts/~/permissions
		GET /api/topic-permissions; GET /api/users/vault-user/topic-permissions; GET /api/vhosts/~/topic-permissions
		GET /api/topic-permissions/~/vault-user; GET /api/topic-permissions/~/vault-user/vault-x
		GET /api/health/checks/alarms; GET /api/health/checks/local-alarms; GET /api/health/checks/virtual-hosts
		GET /api/health/checks/is-in-service; GET /api/health/checks/ready-to-serve-clients
		GET /api/health/checks/below-node-connection-limit; GET /api/health/checks/port-listener/1; GET /api/health/checks/protocol-listener/amqp
		GET /api/stream/connections; GET /api/stream/publishers; GET /api/stream/consumers
		GET /api/stream/connections/~; GET /api/stream/connections/~/x
		GET /api/channels; GET /api/channels/x; GET /api/connections/x/channels; GET /api/queues/detailed
		GET /api/vhost-limits; PUT /api/vhost-limits/~/max-queues {"value":1}
		GET /api/user-limits; GET /api/user-limits/vault-user; PUT /api/user-limits/limited/max-channels {"value":1}
		GET /api/operator-policies; GET /api/operator-policies/~/p; PUT /api/operator-policies/~/p {"pattern":"x"}; DELETE /api/operator-policies/~/p
		GET /api/parameters; GET /api/parameters/shovel; GET /api/parameters/shovel/~/p; PUT /api/parameters/shovel/~/p; DELETE /api/parameters/shovel/~/p
		GET /api/global-parameters; GET /api/global-parameters/p; PUT /api/global-parameters/p; DELETE /api/global-parameters/p; PUT /api/cluster-name
		GET /api/shovels; GET /api/federation-links; GET /api/feature-flags; PUT /api/feature-flags/f/enable
		GET /api/deprecated-features; GET /api/deprecated-features/used
		POST /api/vhosts/~/deletion/protection; POST /api/rebalance/queues; GET /api/auth/attempts/x`,
	entry: `GET /api/vhosts/~; GET /api/aliveness-test/~; GET /api/queues/~; GET /api/exchanges/~; GET /api/bindings/~; GET /api/consumers/~; GET /api/lists/~
		GET /api/stream/publishers/~; GET /api/stream/consumers/~; GET /api/stream/connections/~/x/publishers; GET /api/stream/connections/~/x/consumers
		GET /api/vhosts/~/channels; GET /api/vhost-limits/~; GET /api/operator-policies/~; GET /api/parameters/shovel/~; GET /api/shovels/~; GET /api/federation-links/~`,
	reading: `GET /api/queues/~/vault-q; GET /api/exchanges/~/vault-x; GET /api/queues/~/vault-q/bindings
		GET /api/exchanges/~/vault-x/bindings/source; GET /api/exchanges/~/vault-x/bindings/destination
		GET /api/bindings/~/e/vault-x/q/vault-q; GET /api/bindings/~/e/vault-x/q/vault-q/k
		GET /api/bindings/~/e/vault-x/e/vault-x; GET /api/bindings/~/e/vault-x/e/vault-x/k
		GET /api/queues/~/vault-s/offsets; GET /api/queues/~/vault-s/groups; GET /api/queues/~/vault-s/groups/g/pending
		GET /api/queues/~/vault-s/messages; GET /api/queues/~/vault-s/plot; POST /api/queues/~/vault-q/get {"count":1,"ackmode":"ack_requeue_false"}
		GET /api/queues/~/vault-s/origins; GET /api/queues/~/vault-s/latest; GET /api/stream/publishers/~/vault-s; GET /api/stream/~/vault-s/tracking
		GET /api/export?stream=vault-s; GET /api/mqtt/retained/~; POST /api/queues/~/vault-q/redrive; DELETE /api/queues/~/vault-q/contents`,
	more: `GET /metrics; GET /api/status; GET /api/cluster; GET /api/nodes; GET /api/nodes/x; GET /api/snapshot; GET /api/export; GET /api/definitions; GET /api/definitions/~
		PUT /api/stream/super-streams/~/vault-parts {"partitions":2}; DELETE /api/stream/connections/~/x
		GET /api/nodes/x/memory; GET /api/health/checks/node-is-quorum-critical
		DELETE /api/vhost-limits/~/max-queues; DELETE /api/user-limits/limited/max-channels; DELETE /api/vhosts/~/deletion/protection
		POST /api/definitions {"vhosts":[{"name":"n"}]}; POST /api/definitions/~ {"queues":[{"name":"mine-4"}]}
		POST /api/publish/vault-q x; POST /api/publish/~/vault-q x; POST /api/exchanges/~/vault-x/publish {"routing_key":"k","payload":"x"}
		PUT /api/queues/~/vault-new; PUT /api/exchanges/~/vault-y; PUT /api/vhosts/new
		POST /api/bindings/~/e/vault-x/q/mine; POST /api/bindings/~/e/vault-x/e/amq.topic
		DELETE /api/bindings/~/e/vault-x/q/vault-q/k; DELETE /api/bindings/~/e/vault-x/e/amq.topic/k
		PUT /api/stream/super-streams/~/vault-wide {"partitions":2}; DELETE /api/stream/connections/~/x
		GET /api/policies; GET /api/policies/~; GET /api/policies/~/vault-p; PUT /api/policies/~/p {"pattern":"x"}; DELETE /api/policies/~/vault-p
		GET /api/mqtt/sessions/~; GET /api/mqtt/sessions/~/vault-device; GET /api/mqtt/sessions/~/vault-device/subscriptions
		DELETE /api/mqtt/sessions/~/vault-device; DELETE /api/mqtt/retained/~/vault%2F%23
		DELETE /api/queues/~/vault-s/origins/vault-device; DELETE /api/queues/~/vault-s/latest; POST /api/queues/~/vault-s/trim
		GET /api/users; GET /api/users/admin; PUT /api/users/limited {"tags":"administrator"}; PUT /api/permissions/~/limited {"read":".*"}
		PUT /api/topic-permissions/~/limited {"exchange":"mine"}; PUT /api/topic-permissions/~/limited/mine {"read":".*"}
		DELETE /api/topic-permissions/~/vault-user/vault-x; DELETE /api/topic-permissions/~/limited
		DELETE /api/connections/x; DELETE /api/connections/username/x; DELETE /api/permissions/~/vault-user; DELETE /api/users/vault-user
		DELETE /api/queues/~/vault-q; DELETE /api/exchanges/~/vault-x; DELETE /api/vhosts/other`,
})

func TestEveryRouteHasARow(t *testing.T) {
	sources, err := filepath.Glob("../../../transport/web/*.go")
	if err != nil {
		t.Fatal(err)
	}
	found := 0
	for _, source := range slices.DeleteFunc(sources, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
		text, err := os.ReadFile(source)
		if err != nil {
			t.Fatal(err)
		}
		for _, route := range regexp.MustCompile(`\{"([A-Z]+ /[^"]+)", `).FindAllStringSubmatch(string(text), -1) {
			pattern := regexp.MustCompile("^" + regexp.MustCompile(`\{[\w-]+\}`).ReplaceAllString(route[1], "[^/]+") + "( |$)")
			found++
			if !slices.ContainsFunc(calls, func(op operation) bool { return pattern.MatchString(op.text) }) {
				t.Errorf("%s has no row in the table", route[1])
			}
		}
	}
	if found < 70 {
		t.Errorf("only %d routes were found", found)
	}
}

func (s *site) call(text string, header http.Header) (status int, answer string) {
	s.Helper()
	words := append(strings.SplitN(text, " ", 3), "")
	r, err := http.NewRequestWithContext(s.Context(), words[0], "http://"+s.http+strings.ReplaceAll(words[1], "~", "%2F"), strings.NewReader(words[2]))
	s.must(err)
	r.Header, r.Close = header, true
	response, err := http.DefaultClient.Do(r)
	s.must(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	s.must(err)
	return response.StatusCode, string(body)
}

func bearer(token string) http.Header {
	if token == "" {
		return http.Header{}
	}
	return http.Header{"Authorization": {"Bearer " + token}}
}

func TestHTTP(t *testing.T) {
	tryAll(t, calls, func(s *site, actor, text string) (string, bool) {
		status, answer := s.call(text, bearer(s.tokens[actor]))
		return answer, status == http.StatusUnauthorized
	})
}

func TestAPageOfAnotherOriginCanDoNothing(t *testing.T) {
	for _, header := range []http.Header{{"Origin": {"https://other.example"}}, {"Origin": {"null"}}, {"Sec-Fetch-Site": {"cross-site"}}} {
		s := newSite(t)
		before := s.contents()
		header.Set("Authorization", "Bearer "+s.tokens["admin"]) // as a browser adds a remembered login
		for _, op := range calls {
			if status, answer := s.call(op.text, header); op.need > nothing && status != http.StatusForbidden {
				t.Errorf("%v: %s gave %d %.100s", header, op.text, status, answer)
			}
		}
		if s.contents() != before {
			t.Errorf("%v changed the file", header)
		}
	}
}
