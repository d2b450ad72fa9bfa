package cli

import (
	"io"
	"strings"
	"sync"
	"testing"

	"github.com/urfave/cli/v2"
)

func commandPaths(parent string, commands []*cli.Command) (paths []string) {
	for _, c := range commands {
		path := parent + " " + c.Name
		paths = append(append(paths, path), commandPaths(path, c.Subcommands)...)
	}
	return paths
}

// The runs overlap, so that the race detector finds any state that they share.
func TestEveryCommandShowsItsOwnHelp(t *testing.T) {
	var runs sync.WaitGroup
	for _, path := range append(commandPaths("", newApp().Commands), "") {
		for _, line := range []string{path + " --help", "help" + path} {
			runs.Go(func() {
				var out strings.Builder
				code := Run(t.Context(), strings.Fields(line), nil, &out, io.Discard)
				if code != 0 || !strings.Contains(out.String(), " coney"+path+" - ") || strings.Count(out.String(), "--help, -h") != 1 {
					t.Errorf("coney %s: exit code %d, and:\n%s", line, code, out.String())
				}
			})
		}
	}
	runs.Wait()
}
