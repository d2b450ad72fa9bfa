package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/coney/coney/internal/test/brokertest"
)

func (s shell) with(variables ...string) shell {
	s.variables = variables
	return s
}

func TestFlagsBeatVariablesWhichBeatTheFile(t *testing.T) {
	s := newShell(t)
	s.write("c.toml", "\ufeffmax-size = '1.5 GiB'\r\nsync = '1s' # a comment\r\ndedup-window = '7d'\r\nmax-message-bytes = '1\u00a0MB'\r\nmax-channels = 5\r\nallow-host = ['a', 'b']\r\n")
	s.with("CONEY_CONFIG=c.toml", "CONEY_SYNC=2s", "CONEY_DEDUP_WINDOW=1d").expect("serve --check --dedup-window 2d", `allow-host = ["a", "b"] # c.toml
db = "coney.db" # CONEY_DB
dedup-window = "2d" # --dedup-window
max-channels = 5 # c.toml
max-message-bytes = "1`+"\u00a0"+`MB" # c.toml
max-size = "1.5 GiB" # c.toml
sync = "2s" # CONEY_SYNC
`)
	s.write("c.toml", "\xff\xfe"+strings.Join(strings.Split("sync = '1s'\r\n", ""), "\x00")+"\x00") // UTF-16, as PowerShell saves it
	s.expect("serve --check --config c.toml", "db = \"coney.db\" # CONEY_DB\nsync = \"1s\" # c.toml\n")
	for text, cause := range map[string]string{
		`max_size = "1GB"`:         `unknown key "max_size"; did you mean max-size?`,
		"[tls]\ncert = 'a'":        `unknown key "tls.cert"; did you mean tls-cert?`,
		`colour = "red"`:           `unknown key "colour"`,
		`max-size = "lots"`:        `max-size in c.toml: "lots"`,
		`max-size = 20MB`:          `c.toml, line 1`,
		`max-channels = "many"`:    `max-channels in c.toml: "many" is not a whole number`,
		`amqp = ["a", "b"]`:        `amqp in c.toml: the value must be one`,
		`idle-exit = 30`:           `idle-exit in c.toml: "30" is not a duration`,
		`mqtt = "yes"`:             `mqtt in c.toml: "yes" is not host:port, unix:PATH, on or off`,
		`mqtt-tls = "on"`:          `mqtt-tls in c.toml needs a certificate`,
		`log-level = "loud"`:       `log-level in c.toml`,
		`amqp-tls = "127.0.0.1:0"`: `amqp-tls in c.toml needs a certificate`,
	} {
		s.write("c.toml", text)
		s.refuses("serve --stdio --config c.toml", 2, cause)
	}
	s.with("CONEY_MAX_SIZ=1GB").refuses("serve --stdio", 2, "did you mean CONEY_MAX_SIZE?")
	s.with("CONEY_MAX_SIZE=1").refuses("serve --stdio", 2, "CONEY_MAX_SIZE must be at least")
	if got := s.files(); got != "c.toml" {
		t.Errorf("the refused starts left %s", got)
	}
	var record struct{ Msg string }
	if log := s.try("", "serve", "--stdio", "--log-format", "json").err; json.Unmarshal([]byte(log), &record) != nil || record.Msg != "ready" {
		t.Errorf("the log is %s", log)
	}
}

func TestThePackagedSettingsAreValid(t *testing.T) {
	s := newShell(t)
	text, err := os.ReadFile("../../../packaging/coney.toml")
	brokertest.Must(t, err)
	s.certify("cert.pem", "hub", s.certify("ca.pem", "ca", nil))
	s.write("c.toml", strings.NewReplacer("# amqp", "amqp", "# line", "line", "# http", "http", "# mqtt", "mqtt", "# tls", "tls", "# max", "max", "# idle", "idle",
		"/etc/coney/key", "cert", "/etc/coney/", "").Replace(string(text)))
	if r := s.try("", "serve", "--check", "--config", "c.toml"); r.code != 0 || strings.Count(r.out, "# c.toml") != 9 {
		t.Errorf("got %+v", r)
	}
}

func TestNoListenerFacesTheNetworkWithoutAUser(t *testing.T) {
	s := newShell(t)
	s.refuses("serve --stdio --resp 0.0.0.0:0", 1, "coney user add")
	if got := s.files(); got != "" {
		t.Errorf("it left %s", got)
	}
	s.feed("guest\n", "user", "add", "guest", "--admin")
	s.refuses("serve --stdio --amqp :0", 1, "coney user add")
	s.refuses("serve --stdio --mqtt :0", 1, "coney user add")
	s.refuses("serve --stdio --rabbit-stream :0", 1, "coney user add")
}

func TestFilesAndSecretsArePrivate(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("it reads /proc")
	}
	s := newShell(t)
	s.feed("hush-hush\n", "user", "add", "app", "--admin")
	s.run("stream create s")
	s.run("publish s one")
	server := s.serve("--line 127.0.0.1:0 --resp unix:resp.sock")
	s.run("snapshot copy.db")
	if r := s.try("", "definitions", "export", "d.json"); r.code != 0 { // it warns of the password
		t.Fatalf("the export gave %+v", r)
	}
	for _, name := range strings.Fields(s.files()) {
		if info, err := os.Stat(s.path(name)); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("%s has the mode %v, %v", name, info.Mode(), err)
		}
	}
	reader := s.start("consume s --from first --follow --url coney://app:hush-hush@" + server.addresses["line"])
	s.expectLine(reader.out, "one")
	if listed, err := os.ReadFile(filepath.Join("/proc", fmt.Sprint(reader.Process.Pid), "cmdline")); err != nil || strings.Contains(string(listed), "hush") {
		t.Errorf("ps shows %q, %v", listed, err)
	}
	for _, url := range []string{"coney://app:hush-wrong@" + server.addresses["line"], "coney://app:hush/x@host", "coney://app:1?hush@host"} {
		if r := s.try("", "whoami", "--url", url); r.code == 0 || strings.Contains(r.err, "hush") {
			t.Errorf("%s gave %+v", url, r)
		}
	}
}

func TestStatusAndClosingClients(t *testing.T) {
	s := newShell(t)
	s.run("queue create q")
	s.feed("a\nb\n", "publish", "q")
	if got := s.run("status"); !strings.Contains(got, "1, with 2 ready and 0 unacknowledged") || !strings.Contains(got, "none has the file") {
		t.Errorf("the status is %s", got)
	}
	conn, in := s.dial("tcp", s.serve("--line 127.0.0.1:0").addresses["line"])
	s.send(conn, "CONSUME q prefetch=1\n")
	s.expectLine(in, "OK c1")
	s.expectLine(in, "MSG c1 1 key=q :a")
	if got := s.run("status"); !strings.Contains(got, "1 ready and 1 unacknowledged") || !strings.Contains(got, "now 0 a second") {
		t.Errorf("the status is %s", got)
	}
	var consumers []struct{ ID, Connection int }
	brokertest.Must(t, json.Unmarshal([]byte(s.run("consumer list --json")), &consumers))
	s.run(fmt.Sprint("consumer close --reason slow ", consumers[0].ID))
	s.expectLine(in, "NOTICE cancelled consumer=c1 code=closed message=slow")
	s.run(fmt.Sprint("connection close ", consumers[0].Connection))
	s.expect("consume q", "a\nb\n")
}

func TestCompletion(t *testing.T) {
	s := newShell(t)
	cmd := s.command()
	cmd.Path = brokertest.Program(t, "bash")
	cmd.Args = []string{"bash", "-c", `source <("$0" completion bash)
		try() { COMP_WORDS=(coney "$@"); COMP_CWORD=$#; _coney "$0"; echo "${COMPREPLY[*]}"; }
		try que; try --db x queue p; try queue create q --max-p; try queue --db ""`, binary}
	if got, err := cmd.CombinedOutput(); err != nil || string(got) != "queue\npurge\n--max-priority\n\n" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestASlipNeverActsOnAnotherFile(t *testing.T) {
	s := newShell(t)
	s.importSensors()
	for _, line := range []string{"recover s.db", "check", "export", "sql SELECT(1)"} {
		s.with("CONEY_URL=coney://127.0.0.1:1").refuses(line, 2, "CONEY_URL is set") // before any call
	}
	s.refuses("inspect coney.db --db other.db", 2, "two files")
	s.refuses("replay --stream blackbox --from 54 --to 59", 2, "--through 59")
	s.refuses("replay --stream blackbox --to out.jsonl", 2, "> out.jsonl")
	s.refuses("replay --stream blackbox --to ./coney.db", 2, "twice")
	s.write("cut.db", s.read(s.path("coney.db"))[:100_000])
	s.refuses("recover new.db --db cut.db", 1, "nothing can be recovered")
	s.expect("check coney.db", "coney.db is sound, with 102 messages\n")
	if got := s.files(); got != "coney.db coney.db.lock cut.db" {
		t.Errorf("the folder has %s", got)
	}
}
