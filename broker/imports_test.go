package broker_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/coney/coney/"

// layers lists every package of the module, from top to bottom. Outside its tests, a package may import only
// packages on later lines. A new package must be given a line here.
var layers = [][]string{
	// Nothing but tests may import these.
	{"internal/test/access", "internal/test/e2e", "internal/test/endure", "internal/test/hub", "internal/test/roundtrip", "internal/test/stall", "internal/test/windows"},
	{"internal/test/brokertest", "internal/test/mqtttest", "internal/test/streamtest"},

	{".", "examples/desktop", "examples/desktop/bench"},
	{"internal/cli"},
	{"internal/cli/serve", "internal/cli/bench"},
	{"internal/cli/shell"},

	{"transport/web"},
	{"transport/ws"},
	{"transport/amqp", "transport/forward", "transport/line", "transport/mqtt", "transport/outbox", "transport/rabbitstream", "transport/resp"},

	{"internal/ship/jsonl", "internal/ship/replay", "internal/ship/viewer"},
	{"internal/ship/remote"},
	{"broker"},
	{"internal/cluster"},

	{"internal/server/console", "internal/server/native"},
	{"internal/server/httpd", "internal/server/publication", "internal/server/rabbit"},
	{"internal/server/conn"},
	{"internal/server/build"},
	{"internal/proto/amqp10"},
	{"internal/proto", "internal/proto/linkwire", "internal/proto/mqttmsg"},

	{"internal/core"},
	{"internal/core/auth", "internal/core/budget", "internal/core/cron", "internal/core/dedup"},
	{"internal/core/auth/password"},
	{"queue", "stream"},

	{"internal/offline/repair"},
	{"internal/offline/snapshot"},
	{"internal/offline/selection"},
	{"internal/offline/reader"},

	{"internal/offline/overlay", "internal/store/latest", "internal/store/paged"},
	{"internal/store"},
	{"internal/store/direct", "internal/store/lock", "internal/store/packed"},

	{"internal/option"}, // above format, because it reads and writes header tables with the codec
	{"internal/format"},
	{"internal/format/codec"},

	{"internal/jsonpath", "internal/search"},
	{"internal/certs", "internal/jsonx", "internal/portable", "internal/proto/mqttwire", "internal/route", "internal/sendqueue", "internal/textfile"},
	{"internal/fault"},
	{"message"},
}

// forbidden lists imports that the layers would allow. Each name stands for a package and the packages under it.
var forbidden = []struct {
	from   string
	to     []string
	reason string
}{
	{"broker", []string{"internal/cluster", "internal/server", "internal/proto"}, "an app that embeds the broker gets no server"},
	{"internal/proto", []string{"internal/core", "queue", "stream"}, "a client needs no broker"},
	{"transport", []string{"database/sql", "github.com/jmoiron/sqlx", "modernc.org/sqlite"}, "a transport runs no SQL"},
}

// brokerLibraries are the only libraries that package broker may use, itself or through other packages of the module.
var brokerLibraries = []string{
	"github.com/dustin/go-humanize", "github.com/google/btree", "github.com/jmoiron/sqlx", "github.com/netresearch/go-cron",
	"github.com/twmb/murmur3", "golang.org/x/crypto", "golang.org/x/sys", "modernc.org/libc", "modernc.org/sqlite",
}

// moduleImports returns what each package imports outside its tests, on any operating system. The module's own
// packages are named by their folders.
func moduleImports(t *testing.T) map[string][]string {
	t.Helper()
	imports := map[string][]string{}
	must(t, fs.WalkDir(os.DirFS(".."), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		ignoredByGo := entry.Name() == "testdata" || strings.ContainsAny(entry.Name()[:1], "._")
		if entry.IsDir() && ignoredByGo {
			return fs.SkipDir
		}
		if ignoredByGo || path.Ext(name) != ".go" {
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), "../"+name, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		all := imports[path.Dir(name)]
		for _, spec := range file.Imports {
			imported := strings.TrimPrefix(strings.Trim(spec.Path.Value, `"`), module)
			if !strings.HasSuffix(name, "_test.go") && !slices.Contains(all, imported) {
				all = append(all, imported)
			}
		}
		imports[path.Dir(name)] = all
		return nil
	}))
	return imports
}

// layerOf returns a package's index in layers, or -1.
func layerOf(name string) int {
	return slices.IndexFunc(layers, func(layer []string) bool { return slices.Contains(layer, name) })
}

// isUnder reports whether a package is one of the roots, or in a folder under one.
func isUnder(name string, roots ...string) bool {
	return slices.ContainsFunc(roots, func(root string) bool { return strings.HasPrefix(name+"/", root+"/") })
}

func TestEveryPackageHasALayer(t *testing.T) {
	for name := range moduleImports(t) {
		if layerOf(name) < 0 {
			t.Errorf("package %s is not in layers", name)
		}
	}
}

func TestImportsPointDown(t *testing.T) {
	for name, imports := range moduleImports(t) {
		for _, imported := range imports {
			if layer := layerOf(imported); layer >= 0 && layer <= layerOf(name) {
				t.Errorf("%s imports %s, which is not in a lower layer", name, imported)
			}
			for _, rule := range forbidden {
				readsAppsFile := name == "transport/outbox" // its SQL is not on coney's file
				if isUnder(name, rule.from) && isUnder(imported, rule.to...) && !readsAppsFile {
					t.Errorf("%s imports %s, but %s", name, imported, rule.reason)
				}
			}
		}
	}
}

// An app that embeds the broker pays for no command line, HTTP, metrics or Raft library.
func TestImportsOfBrokerAreLight(t *testing.T) {
	imports := moduleImports(t)
	out, err := exec.Command("go", "list", "-deps", ".").Output()
	must(t, err)
	for _, name := range strings.Fields(strings.ReplaceAll(string(out), module, "")) {
		if isUnder(name, "net/http") {
			t.Errorf("broker depends on %s", name)
		}
		for _, imported := range imports[name] {
			host, _, _ := strings.Cut(imported, "/")
			if strings.Contains(host, ".") && !isUnder(imported, brokerLibraries...) {
				t.Errorf("broker depends on %s, through %s", imported, name)
			}
		}
	}
}
