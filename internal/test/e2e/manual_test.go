package e2e

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/coney/coney/internal/test/brokertest"
)

var consoleBlock = regexp.MustCompile("(?s)```console\n(.*?)```")

// varyingParts are the times of the present, and the sizes of snapshots.
var varyingParts = regexp.MustCompile(`frozen at [\d :-]+|"id":"\d+-|\.zst[:,] \d+ KiB`)

func withoutVaryingParts(text string) string {
	return varyingParts.ReplaceAllString(strings.TrimSpace(text), "")
}

// The console blocks of each page, run in order in an empty folder, must give the output that they show.
func TestTheManualsTranscripts(t *testing.T) {
	for _, page := range []string{
		"README.md", "docs/routing.md", "docs/streams.md", "docs/embedding.md", "docs/file-format.md",
		"docs/access.md", "docs/policies.md", "docs/configuration.md", "docs/jobs.md", "docs/outbox.md", "docs/shipping.md",
	} {
		t.Run(page, func(t *testing.T) {
			s := newShell(t)
			sh := brokertest.Program(t, "sh")
			if page == "docs/shipping.md" {
				s.write("pump.jsonl", s.read("../../../testdata/pump.jsonl"))
			}
			text, err := os.ReadFile(filepath.Join("../../..", page))
			brokertest.Must(t, err)
			for _, block := range consoleBlock.FindAllStringSubmatch(string(text), -1) {
				for _, step := range strings.Split("\n"+block[1], "\n$ ")[1:] {
					line, want, _ := strings.Cut(step, "\n")
					if strings.HasPrefix(line, "sqlite3") {
						brokertest.Program(t, "sqlite3")
					}
					cmd := exec.Command(sh, "-c", `coney() { "$0" "$@"; }; `+line, binary)
					cmd.Dir, cmd.Env = s.folder, s.command().Env
					if got, err := cmd.CombinedOutput(); err != nil || withoutVaryingParts(string(got)) != withoutVaryingParts(want) {
						t.Fatalf("%s: %v: gave %q, want %q", line, err, got, want)
					}
				}
			}
		})
	}
}

var (
	link    = regexp.MustCompile(`\]\(([^):]+)\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.+)$`)
)

func TestTheManualsLinks(t *testing.T) {
	s := newShell(t)
	pages, err := filepath.Glob("../../../docs/*.md")
	brokertest.Must(t, err)
	for _, page := range append(pages, "../../../README.md", "../../../CONTRIBUTING.md") {
		if strings.Contains(page, "docs") && !strings.Contains(s.read("../../../README.md"), "(docs/"+filepath.Base(page)+")") {
			t.Errorf("the README does not list %s", page)
		}
		for _, found := range link.FindAllStringSubmatch(s.read(page), -1) {
			name, anchor, _ := strings.Cut(found[1], "#")
			target := filepath.Join(filepath.Dir(page), cmp.Or(name, filepath.Base(page)))
			if _, err := os.Stat(target); err != nil || anchor != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(s.read(target), -1), func(h []string) bool {
				return strings.NewReplacer(" ", "-", ",", "", "'", "", ".", "", "`", "").Replace(strings.ToLower(h[1])) == anchor
			}) {
				t.Errorf("%s links to %s, which is not there", page, found[1])
			}
		}
	}
}
