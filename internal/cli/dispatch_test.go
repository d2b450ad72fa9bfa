package cli

import (
	"slices"
	"testing"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/shell"
)

// Only App.Run acts on these parts of a command.
func TestNoCommandNeedsWhatDispatchLeavesOut(t *testing.T) {
	eachCommand(newApp().Commands, func(c *cli.Command) {
		if c.Before != nil || c.After != nil || c.OnUsageError != nil || c.SkipFlagParsing || c.UseShortOptionHandling {
			t.Errorf("%s has a hook or a way of parsing that would be ignored", c.Name)
		}
		for _, f := range c.Flags {
			_, isSwitch := f.(*cli.BoolFlag)
			if _, splits := f.(*cli.StringSliceFlag); splits {
				t.Errorf("%s --%s would be split at commas: use shell.Repeated and shell.List", c.Name, f.Names()[0])
			}
			if f.(cli.RequiredFlag).IsRequired() || len(f.Names()) > 1 && !isSwitch {
				t.Errorf("%s --%s is required, or takes a value and has an alias, which would be ignored", c.Name, f.Names()[0])
			}
		}
	})
}

func TestARepeatedFlagKeepsEachValueWhole(t *testing.T) {
	var keys, hosts []string
	app := &cli.App{Commands: []*cli.Command{{
		Name:  "run",
		Flags: []cli.Flag{listFlag("key", ""), shell.Repeated(cli.StringSliceFlag{Name: "host"})},
		Action: func(c *cli.Context) error {
			keys, hosts = shell.List(c, "key"), shell.List(c, "host")
			return nil
		},
	}}}
	err := dispatch(t.Context(), app, []string{"run", "--key", "a,b", "word", "--key= \xff", "--host", " c,d "})
	if err != nil || !slices.Equal(keys, []string{"a,b", " \xff"}) || !slices.Equal(hosts, []string{"c,d"}) {
		t.Errorf("keys %q, hosts %q, error %v", keys, hosts, err)
	}
}
