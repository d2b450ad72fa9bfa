package cli

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/server/native"
)

// flagName returns the flag's name for an option. It is singular for a table, since the flag is repeated for each
// entry.
func flagName(f option.Field) string {
	if f.Table {
		return strings.TrimSuffix(f.Name, "s")
	}
	return f.Name
}

// verbFlags returns a flag for each of a verb's options, apart from those left out.
func verbFlags(verb string, leftOut ...string) (flags []cli.Flag) {
	for _, f := range native.Lookup(verb).Options {
		switch {
		case f.Help == "" || slices.Contains(leftOut, f.Name):
		case f.Switch:
			flags = append(flags, &cli.BoolFlag{Name: f.Name, Usage: f.Help, DisableDefaultText: true})
		case f.List || f.Table:
			flags = append(flags, shell.Repeated(cli.StringSliceFlag{Name: flagName(f), Usage: f.Help, KeepSpace: true}))
		default:
			flags = append(flags, &cli.StringFlag{Name: f.Name, Usage: f.Help})
		}
	}
	return flags
}

// newRequest returns a request for a verb, with these arguments and the options that the command's flags set.
func newRequest(c *cli.Context, verb string, args ...string) (proto.Request, error) {
	r, v := request(verb, args...), native.Lookup(verb)
	for _, f := range v.Options {
		switch name := flagName(f); {
		case !c.IsSet(name):
		case f.Switch:
			r.Options = append(r.Options, option.Pair{Name: name, Text: strconv.FormatBool(c.Bool(name))})
		case f.List || f.Table:
			for _, text := range shell.List(c, name) {
				pair := option.Pair{Name: name, Text: text}
				if key, value, ok := strings.Cut(text, "="); f.Table && ok && key != "" {
					pair = option.Pair{Name: name + "." + key, Text: value}
				} else if f.Table {
					return r, shell.Usagef("--%s takes NAME=VALUE, not %q", name, text)
				}
				r.Options = append(r.Options, pair)
			}
		default:
			r.Options = append(r.Options, option.Pair{Name: name, Text: c.String(name)})
		}
	}
	if err := v.Check(args, r.Options); err != nil {
		return r, shell.Usagef("%s", strings.Replace(err.Error(), "option ", "--", 1))
	}
	return r, nil
}

// oneVhostFlag is --vhost for a command that otherwise acts on several vhosts. CONEY_VHOST does not set it, so that the
// variable cannot turn a backup into a partial one.
func oneVhostFlag(usage string) cli.Flag {
	return &cli.StringFlag{Name: "vhost", Value: core.DefaultVhost, Usage: usage, DefaultText: "all"}
}

// durationFlag returns the value of a flag that takes a duration. It is 0 if the flag has no value.
func durationFlag(c *cli.Context, name string) (time.Duration, error) {
	if !c.IsSet(name) && c.String(name) == "" {
		return 0, nil
	}
	d, err := option.ParseDuration(c.String(name))
	if err != nil {
		return 0, shell.Usagef("--%s: %w", name, err)
	}
	return d, nil
}
