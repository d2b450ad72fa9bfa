package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/coney/coney/internal/test/brokertest"
)

// commitsAtStart starts a server, and returns how many commits its start has made.
func (s shell) commitsAtStart(flags string) string {
	s.Helper()
	p := s.serve(flags)
	s.send(p.in, "STATUS\n")
	_, rest, _ := strings.Cut(s.readLine(p.out), " commits=")
	brokertest.Must(s, p.in.Close())
	s.wait(p)
	commits, _, _ := strings.Cut(rest, " ")
	return commits
}

func TestDefinitionsAreAppliedAtEveryStart(t *testing.T) {
	s := newShell(t)
	brokertest.Must(t, os.Mkdir(s.path("etc"), 0o700))
	s.write("etc/coney.toml", `definitions = "device.json"`)
	s.write("etc/device.json", s.sampleDefinitions())
	const flags = "--config etc/coney.toml"
	if first, second := s.commitsAtStart(flags), s.commitsAtStart(flags); first == "0" || second != "0" {
		t.Errorf("the first start made %s commits, and the second %s", first, second)
	}

	s.run("queue delete orders --vhost shop")
	s.write("etc/device.json", strings.Replace(s.sampleDefinitions(), "plain words", "other", 1))
	url := " --url coney://ops:%s@" + s.serve(flags + " --line 127.0.0.1:0").addresses["line"] + "/shop"
	s.run("queue show orders" + strings.Replace(url, "%s", "other", 1))
	s.refuses("queue show orders"+strings.Replace(url, "%s", "plain%20words", 1), 1, "password")
}

func TestATieThatIsAddedToTheDefinitionsAppliesAtTheNextStart(t *testing.T) {
	s := newShell(t)
	for _, origin := range []string{"", "gw-7"} {
		s.write("device.json", `{"users":[{"name":"pump","password":"secret","tags":[],"origin":"`+origin+`"}]}`)
		s.commitsAtStart("--definitions device.json")
	}
	if got := s.run("user list --json"); !strings.Contains(got, `"origin":"gw-7"`) {
		t.Errorf("the users are %s", got)
	}
}

func TestBadSettingsForADeviceStopTheStart(t *testing.T) {
	s := newShell(t)
	s.write("cut.json", "{\n\"queues\": [")
	s.write("q.json", `{"queues": [{"name": "new", "durable": true}, {"name": "q", "durable": true}]}`)
	s.refuses("serve --stdio --definitions missing.json", 2, "--definitions: open missing.json")
	s.with("CONEY_DEFINITIONS=cut.json").refuses("serve --check", 2, "CONEY_DEFINITIONS: cut.json: this is not JSON: line 2")
	const node = "serve --node a --cluster 127.0.0.1:0 "
	s.refuses(node+"--definitions q.json", 2, "--definitions cannot be used in a cluster")
	s.refuses(node+"--gather 1s", 2, "--gather cannot be used in a cluster")
	s.refuses("serve --stdio --gather 1s --sync 1s", 2, "choose one")
	s.refuses("serve --stdio --gather 1m", 2, "at most 5s")
	s.refuses("serve --stdio --when-full drop", 2, "not refuse or drop-oldest")
	if files := s.files(); files != "cut.json q.json" {
		t.Errorf("the folder has %s", files)
	}
	s.run("stream create q")
	s.refuses("serve --stdio --definitions q.json", 2, `q.json: queue "q"`)
	s.expect("queue list --json", "[]\n")
}

func TestAFullFileDoesNotStopAProvisionedDevice(t *testing.T) {
	s := newShell(t)
	s.run("queue create q")
	s.feed(strings.Repeat("x", 7<<20), "publish", "q")
	s.write("device.json", `{"queues": [{"name": "q", "durable": true}, {"name": "new", "durable": true}]}`)
	p := s.serve("--definitions device.json --max-size 8MiB")
	s.refuses("queue show new", 1, "no queue")
	s.run("queue purge q")
	for line := ""; !strings.Contains(line, "applied the definitions"); {
		line = s.readLine(p.log)
	}
	s.run("queue show new")
}
