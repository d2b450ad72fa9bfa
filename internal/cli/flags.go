package cli

import (
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/server/native"
)

// reorderArgs puts a command line in the order that urfave/cli needs: the command, its flags, and then its arguments.
// So flags work in any position, and an unknown flag is never mistaken for an argument.
func reorderArgs(app *cli.App, args []string) ([]string, error) {
	var path, flags, words []string
	commands, known := app.Commands, app.Flags
	for i := 0; i < len(args); i++ {
		arg := args[i]
		name, _, hasValue := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		_, notNumber := strconv.ParseFloat(arg, 64)
		switch {
		case arg == "--":
			words, i = append(words, args[i+1:]...), len(args)
		case arg == "--help" || arg == "-h" || arg == "help" && len(commands) > 0:
			return append(helpPath(commands, path, args[i+1:]), "--help"), nil
		case arg == "--version" && len(path) == 0:
			return []string{"version"}, nil
		case len(arg) > 1 && arg[0] == '-' && notNumber != nil:
			flag, ok := shell.FindFlag(known, name).(cli.DocGenerationFlag)
			if !ok {
				return nil, shell.Usagef("unknown flag %s; see %s --help", strings.SplitN(arg, "=", 2)[0], commandName(path))
			}
			flags = append(flags, arg)
			if flag.TakesValue() && !hasValue {
				i++
				if i == len(args) {
					return nil, shell.Usagef("%s needs a value", arg)
				}
				flags = append(flags, args[i])
			}
		case len(commands) == 0:
			words = append(words, arg)
		default:
			command := findCommand(commands, arg)
			if command == nil {
				return nil, shell.Usagef("unknown command %q; see %s --help", arg, commandName(path))
			}
			path, commands = append(path, arg), command.Subcommands
			if len(commands) == 0 {
				known = command.Flags
			}
		}
	}
	if len(commands) > 0 && len(path) > 0 {
		return nil, shell.Usagef("%s needs a command; see %[1]s --help", commandName(path))
	} else if len(commands) > 0 {
		return append(path, "--help"), nil
	}
	return slices.Concat(path, flags, []string{"--"}, words), nil
}

func commandName(path []string) string { return strings.Join(append([]string{"coney"}, path...), " ") }

// helpPath extends path with the words after "help", up to the first word that is not a command.
func helpPath(commands []*cli.Command, path, rest []string) []string {
	for _, name := range rest {
		command := findCommand(commands, name)
		if command == nil {
			break
		}
		path, commands = append(path, name), command.Subcommands
	}
	return path
}

func findCommand(commands []*cli.Command, name string) *cli.Command {
	if i := slices.IndexFunc(commands, func(c *cli.Command) bool { return c.HasName(name) }); i >= 0 {
		return commands[i]
	}
	return nil
}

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
			flags = append(flags, &cli.StringSliceFlag{Name: flagName(f), Usage: f.Help, KeepSpace: true})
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
			for _, text := range c.StringSlice(name) {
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

// addHelp gives the app and each command its own --help flag. The help flag and help command of urfave/cli are globals
// that every run writes to, so two runs in one process would race on them.
func addHelp(app *cli.App) {
	app.HideHelp, app.Flags = true, append(app.Flags, helpFlag())
	addCommandHelp(app.Commands)
}

func addCommandHelp(commands []*cli.Command) {
	for _, c := range commands {
		c.HideHelp, c.Flags = true, append(c.Flags, helpFlag())
		addCommandHelp(c.Subcommands)
	}
}

func helpFlag() cli.Flag {
	return &cli.BoolFlag{Name: "help", Aliases: []string{"h"}, Usage: "show help", DisableDefaultText: true}
}
