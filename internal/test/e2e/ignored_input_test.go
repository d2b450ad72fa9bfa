package e2e

import (
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/coney/coney/internal/test/brokertest"
)

func TestShippingActsInTheVhostOfTheURLAndNeedsNoAdministrator(t *testing.T) {
	s := newShell(t)
	s.feed(`{"vhosts":[{"name":"prod"}],"users":[{"name":"al","password":"secret12"},{"name":"ops","password":"secret12","tags":"administrator"}],
		"permissions":[{"user":"al","vhost":"prod","configure":".*","write":".*","read":".*"}]}`, "definitions", "import")
	address := s.serve("--line 127.0.0.1:0").addresses["line"]
	url := " --url coney://al:secret12@" + address + "/prod"
	s.write("a.jsonl", `{"stream":"s","body":"one"}`)
	s.expect("import a.jsonl"+url, "imported 1 message\n")
	s.expect("consume s --from first --vhost prod", "one\n")
	s.refuses("stream show s", 1, `"s"`)

	s.run("snapshot copy.db --stream s --url coney://ops:secret12@" + address + "/prod")
	s.expect("replay copy.db --stream s --vhost prod", "one\n")

	s.run("import a.jsonl --db edge.db --vhost prod --stream t")
	s.expect("merge edge.db"+url, "t in prod: added 1, 0 already there\n")
	s.run("import a.jsonl --db edge.db --stream elsewhere")
	s.refuses("merge edge.db"+url, 2, `"elsewhere" would stay in its own vhost "/"`)
	s.expect("merge edge.db --vhost prod"+url, "t in prod: added 0, 1 already there\n")
}

func TestAnImportHasTheLimitOfItsBroker(t *testing.T) {
	s := newShell(t)
	s.write("large.jsonl", `{"queue":"q","body":"`+strings.Repeat("x", 16<<20+1)+`"}`)
	s.serve("--max-message-bytes 17MiB")
	s.expect("import large.jsonl --vhost new", "imported 1 message\n")

	address := s.serve("--db small.db --max-message-bytes 3 --line 127.0.0.1:0").addresses["line"]
	s.write("small.jsonl", `{"queue":"q","body":"four"}`)
	s.refuses("import small.jsonl --url coney://"+address, 1, "line 1: a message of 4 bytes is larger than the limit of 3")
}

func TestAnOffsetIsRefusedWhereThereAreOnlyLists(t *testing.T) {
	s := newShell(t)
	s.feed(`{"list":"l","body":"one"}`, "import")
	s.refuses("export --from 5", 2, "only those have offsets")
	s.refuses("export --through 5", 2, "only those have offsets")
}

func TestTheDefinitionsOfOneVhostMoveToAnother(t *testing.T) {
	s := newShell(t)
	for _, line := range []string{"vhost create prod", "vhost create copy", "queue create outside", "queue create q --vhost prod",
		"forward add q coney://127.0.0.1:1 --vhost prod"} {
		s.run(line)
	}
	one := s.run("definitions export --vhost prod")
	if strings.Contains(one, "outside") || strings.Contains(one, "users") {
		t.Errorf("the export of one vhost is %s", one)
	}
	if got := s.feed(one, "definitions", "import", "--vhost", "copy"); !strings.HasSuffix(got, "1 queue, 0 bindings, 1 forwarding rule\n") {
		t.Errorf("the import wrote %q", got)
	}
	s.expect("definitions export --vhost copy", one)

	s.variables = append(s.variables, "CONEY_VHOST=prod")
	if all := s.run("definitions export"); !strings.Contains(all, "outside") {
		t.Errorf("CONEY_VHOST made the export partial: %s", all)
	}
}

func TestADryRunCreatesNoFile(t *testing.T) {
	s := newShell(t)
	got := s.feed(`{"queues":[{"name":"q","vhost":"/"}]}`, "definitions", "import", "--dry-run")
	if !strings.Contains(got, "1 queue") || s.files() != "" {
		t.Errorf("it wrote %q, and left %q", got, s.files())
	}
}

func TestExportedDefinitionsMakeAnOldFilePrivate(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no such modes")
	}
	s := newShell(t)
	s.run("queue create q")
	s.write("old.json", "{}")
	brokertest.Must(t, os.Chmod(s.path("old.json"), 0o644))
	s.run("definitions export old.json")
	info, err := os.Stat(s.path("old.json"))
	brokertest.Must(t, err)
	if info.Mode().Perm() != 0o600 {
		t.Errorf("the mode is %v", info.Mode())
	}
}

func TestCountsIncludeDelayedMessagesAndNameEntries(t *testing.T) {
	s := newShell(t)
	for _, kind := range []string{"queue", "stream"} {
		s.run(kind + " create a")
		s.run("publish a now")
		s.run("publish a later --delay 1h")
		s.expect(kind+" delete a", "deleted it with 2 messages\n")
	}
	s.run("stream create s --latest")
	s.feed("1\n2\n3\n", "publish", "s")
	s.expect("stream trim s --max-length 1", "dropped 2 entries\n")
	s.expect("stream delete-latest s --key s", "forgot 1 entry\n")
}

func TestAnOrdinaryStreamIsListedWithNoSuperStream(t *testing.T) {
	s := newShell(t)
	s.run("stream create a")
	s.run("stream create b --partitions 1")
	rows := strings.Split(s.run("stream list"), "\n")
	if column := strings.Index(rows[0], "SUPER-STREAM"); strings.HasPrefix(rows[1][min(column, len(rows[1])):], "0") {
		t.Errorf("the list is %q", rows)
	}
}

// The first release took all of these, so they must not fail.
func TestAHarmlessInputWithoutEffectGetsAWarning(t *testing.T) {
	s := newShell(t)
	s.run("stream create s")
	for line, warning := range map[string]string{
		"sql select(1) --vhost prod":                       "--vhost and CONEY_VHOST have no effect",
		"inspect --vhost prod":                             "--vhost and CONEY_VHOST have no effect",
		"check --vhost prod":                               "--vhost and CONEY_VHOST have no effect",
		"serve --check --log-format json --vhost prod":     `"msg":"--vhost and CONEY_VHOST have no effect`,
		"serve --check --cluster-log-size banana":          "--cluster-log-size has no effect",
		"serve --check --cluster-secret-file missing":      "--cluster-secret-file has no effect",
		"serve --check --allow-host a.example:8080":        "--allow-host has no effect",
		"serve --check --allow-host https://a.example":     "--allow-host has no effect",
		"replay --stream s --max-pause 1s":                 "--max-pause has no effect",
		"publish nowhere":                                  "nothing was published",
		"forward add s coneys://127.0.0.1:1?cacertfile=no": "until its certificates can be read",
	} {
		s.refuses(line, 0, warning)
	}
	s.run("serve --check --allow-host a.example --allow-host ::1")
	s.variables = append(s.variables, "CONEY_VHOST=prod")
	s.refuses("sql select(1)", 0, "CONEY_VHOST have no effect")
}
