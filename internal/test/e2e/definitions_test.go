package e2e

import (
	bytesOf "encoding/binary"
	"os"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/coney/coney/internal/test/brokertest"
)

func (s shell) sampleDefinitions() string {
	text, err := os.ReadFile("../../../testdata/definitions.json")
	brokertest.Must(s, err)
	return string(text)
}

func (s shell) write(name, text string) {
	s.Helper()
	brokertest.Must(s, os.WriteFile(s.path(name), []byte(text), 0o600))
}

func TestDefinitionsAreImportedAndWhatIsSkippedIsNamed(t *testing.T) {
	s := newShell(t)
	asPowerShellSaves, _ := bytesOf.Append(nil, bytesOf.LittleEndian, utf16.Encode([]rune("\ufeff"+s.sampleDefinitions())))
	for _, text := range []string{s.sampleDefinitions(), string(asPowerShellSaves)} {
		r := s.try(text, "definitions", "import")
		if want := "imported 1 vhost, 2 users, 1 permission, 1 policy, 1 exchange, 2 queues, 2 bindings, 1 topic permission\n"; r.out != want {
			t.Fatalf("got %+v", r)
		}
		for _, name := range []string{"shovel to-hub", "ha-mode", "amq.gen-a", "x-consistent-hash", `from "spread"`} {
			if !strings.Contains(r.err, name) || strings.Contains(r.err, "hush") {
				t.Errorf("the skipped things lack %s: %s", name, r.err)
			}
		}
	}
	url := " --url coney://%s@" + s.serve("--line 127.0.0.1:0").addresses["line"] + "/shop"
	till := strings.Replace(url, "%s", "till:test12", 1)
	s.run("publish eu.order one --exchange events" + till)
	s.refuses("publish eu.order two --exchange amq.topic"+till, 1, "may not write")
	s.refuses("publish us.order two --exchange events"+till, 1, `may not write to topic "us.order"`)
	s.expect("consume orders"+till, "one\n")
	if got := s.run("queue show orders" + strings.Replace(url, "%s", "ops:plain%20words", 1)); !strings.Contains(got, "short") || !strings.Contains(got, "1m") {
		t.Errorf("the queue is %s", got)
	}
}

func TestAnExportCanBeImportedAndIsThenTheSame(t *testing.T) {
	s := newShell(t)
	s.try(s.sampleDefinitions(), "definitions", "import")
	for _, line := range []string{
		"stream create all --record --max-length 5 --max-age 1500ms --max-bytes 1MB --segment-bytes 1KB",
		"queue create q --message-ttl 0s --expires 1d --max-bytes 0 --overflow reject-publish --dead-letter-key d --delivery-limit 3 " +
			"--retry-delay 1s --retry-max-delay 1m --ack-timeout 5m --max-priority 3 --single-active --auto-delete",
		"exchange create x --type headers --delayed --alternate amq.fanout --internal", "bind amq.topic x --to-exchange",
		"policy set p . --max-age 7d --segment-bytes 1MB --alternate amq.direct",
	} {
		s.run(line)
	}
	r := s.try("", "definitions", "export")
	if !strings.Contains(r.err, "locks out") {
		t.Errorf("the export of a password that was set here gave no warning: %s", r.err)
	}
	exported := r.out
	for _, db := range []string{"coney.db", "other.db"} {
		s.feed(exported, "definitions", "import", "--db", db)
		if again := s.try("", "definitions", "export", "--db", db).out; again != exported {
			t.Errorf("%s exports\n%s\nwant\n%s", db, again, exported)
		}
		s.expect("queue list --db "+db, s.run("queue list"))
	}
	s.refuses("definitions export other.db", 1, "does not hold definitions")
}

func TestABadImportChangesNothing(t *testing.T) {
	s := newShell(t)
	s.run("vhost create shop")
	s.run("queue create taken --vhost shop")
	before := s.run("definitions export")
	for _, c := range [][3]string{
		{`"name": "audit"`, `"name": "taken"`, "is a queue, not a stream"},
		{`"destination": "audit"`, `"destination": "none"`, `no queue or stream named "none"`},
		{`"x-match": "any"`, `"x-match": "some"`, "x-match"},
		{`"type": "topic"`, `"type": "tropic"`, "tropic"},
		{`"pattern": "^orders"`, `"pattern": "*"`, "regular expression"},
		{`[{"user": "till"`, `[{"user": "nobody"`, "no user named"},
		{`"events", "vhost": "shop", "type"`, `"events", "vhost": "mall", "type"`, `no vhost named "mall"`},
		{`"write": "^eu"`, `"write": "^(eu"`, "missing closing )"},
		{`"topic_permissions": [{"user": "till"`, `"topic_permissions": [{"user": "nobody"`, "no user named"},
		{`"kI3G`, `"!`, "malformed"},
		{`"x-max-length": 100`, `"x-max-length": "100"`, "must be an integer"},
		{`"priority": 1`, `"priority": "1"`, `policy "short" in vhost "shop": priority must be a number`},
		{`"ops",`, `"ops"`, "line 5"},
	} {
		r := s.try(strings.Replace(s.sampleDefinitions(), c[0], c[1], 1), "definitions", "import")
		if r.code != 1 || !strings.Contains(r.err, c[2]) {
			t.Errorf("with %s: %+v", c[1], r)
		}
	}
	if r := s.try(s.sampleDefinitions(), "definitions", "import", "--dry-run"); !strings.HasPrefix(r.out, "would import 1 vhost") {
		t.Errorf("a dry run gave %+v", r)
	}
	s.expect("definitions export", before)
}

func TestAnImportComparesOptionsAsADeclarationDoes(t *testing.T) {
	s := newShell(t)
	s.run("queue create jobs")
	s.feed(`{"queues": [{"vhost": "/", "name": "jobs", "durable": true, "arguments": {"x-queue-type": "classic"}}]}`, "definitions", "import")
	r := s.try(`{"queues": [{"vhost": "/", "name": "jobs", "durable": true, "arguments": {"x-queue-type": "quorum"}}]}`, "definitions", "import")
	if !strings.Contains(r.err, `queue "jobs" exists with`) {
		t.Errorf("got %+v, want a conflict", r)
	}
}

func TestAVhostsOptionsAreSetAndListed(t *testing.T) {
	s := newShell(t)
	s.run("vhost create shop --default-queue-type quorum --description Tills --tag eu")
	s.run("vhost create shop")
	s.refuses("vhost create shop --description Other", 1, "exists with")
	s.refuses("vhost update shop --default-queue-type fast", 1, "is not classic, quorum or stream")
	s.refuses("vhost update mall --description Other", 1, "no vhost named")
	s.run("vhost update shop --description Other --tag=")
	s.expect("vhost list --json", `[{"name":"/"},{"name":"shop","default-queue-type":"quorum","description":"Other"}]`+"\n")
	s.run("queue create jobs --vhost shop")
	if got := s.run("queue list --vhost shop"); !strings.Contains(got, "type=quorum") {
		t.Errorf("the queue is %s", got)
	}
}
