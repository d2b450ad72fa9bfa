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

func eachCommand(commands []*cli.Command, visit func(*cli.Command)) {
	for _, c := range commands {
		visit(c)
		eachCommand(c.Subcommands, visit)
	}
}

func TestTheMainHelpListsEveryCommandOnceAndTheEverydayOnesFirst(t *testing.T) {
	var out strings.Builder
	Run(t.Context(), []string{"--help"}, nil, &out, io.Discard)
	if _, first, _ := strings.Cut(out.String(), " COMMANDS:\n"); !strings.HasPrefix(first, "   serve ") {
		t.Errorf("the help is\n%s", out.String())
	}
	for _, c := range newApp().Commands {
		if count := strings.Count(out.String(), "\n   "+c.Name+"  "); count != 1 {
			t.Errorf("%s is listed %d times", c.Name, count)
		}
	}
}

func TestACommandsHelpIsWhatTheLibraryWouldPrint(t *testing.T) {
	if testing.Short() {
		t.Skip("it is slow under the race detector, and has no concurrency that other tests lack")
	}
	for _, path := range commandPaths("", newApp().Commands) {
		var got, want strings.Builder
		Run(t.Context(), strings.Fields(path+" --help"), nil, &got, io.Discard)

		app := newApp()
		app.Writer, app.HideHelp, app.Flags = &want, true, append(app.Flags, helpFlag())
		eachCommand(app.Commands, func(c *cli.Command) { c.HideHelp, c.Category, c.Flags = true, "", append(c.Flags, helpFlag()) })
		if err := app.Run(strings.Fields("coney" + path + " --help")); err != nil || got.String() != want.String() {
			t.Errorf("coney%s --help: error %v; got:\n%s\nwant:\n%s", path, err, got.String(), want.String())
		}
	}
}
