package e2e

import (
	"strings"
	"testing"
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
