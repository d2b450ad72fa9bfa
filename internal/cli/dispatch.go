package cli

import (
	"context"
	"flag"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/shell"
)

// dispatch runs the command that args name, or shows its help.
//
// It takes the place of App.Run, which prints help with text/template. A template can call any method by its name, so
// the linker would keep every exported method of every package, which makes the binary an eighth larger.
func dispatch(ctx context.Context, app *cli.App, args []string) error {
	line, err := splitArgs(app, args)
	if err != nil {
		return err
	}
	if line.wantsHelp {
		writeHelp(app, line)
		return nil
	}
	// A command that lacks one of the common flags reads that flag's default from the parent context.
	defaults, err := parseFlags(app.Flags, nil)
	if err != nil {
		return err
	}
	given, err := parseFlags(line.command.Flags, slices.Concat(line.flags, []string{"--"}, line.words))
	if err != nil {
		return err
	}
	c := cli.NewContext(app, given, cli.NewContext(app, defaults, nil))
	c.Context, c.Command = ctx, line.command
	c.Command.HelpName = line.name()
	warnIfVhostIsIgnored(c)
	return c.Command.Action(c)
}

// warnIfVhostIsIgnored is for the commands that have [shell.IgnoredVhostFlag], apart from serve, which warns in its log.
func warnIfVhostIsIgnored(c *cli.Context) {
	vhost, ok := shell.FindFlag(c.Command.Flags, "vhost").(*cli.StringFlag)
	if ok && vhost.Hidden && c.String("vhost") != "" && c.Command.Name != "serve" {
		warn(c, "%s", shell.IgnoredVhostWarning)
	}
}

func parseFlags(flags []cli.Flag, args []string) (*flag.FlagSet, error) {
	set := flag.NewFlagSet("", flag.ContinueOnError)
	set.SetOutput(io.Discard)
	for _, f := range flags {
		if err := f.Apply(set); err != nil {
			return nil, err
		}
	}
	if err := set.Parse(args); err != nil {
		return nil, shell.Usagef("%w", err)
	}
	return set, nil
}

// commandLine is a command line, sorted into its parts.
type commandLine struct {
	path         []string     // the names that lead to the command
	command      *cli.Command // nil if path is empty
	flags, words []string
	wantsHelp    bool
}

// onlyOnce lists, by command, the flags that a user may repeat in the hope that both values count. Any other flag that
// takes one value overrides an earlier one. Scripts rely on that, so a flag cannot be added here after its release.
var onlyOnce = map[string][]string{
	"serve":                {"outbox", "definitions"},
	"forward add":          {"key"},
	"user add":             {"origin"},
	"stream gaps":          {"origin"},
	"browse":               {"text"},
	"bindings":             {"exchange"},
	"devices":              {"source"},
	"latest":               {"key", "origin"},
	"stream delete-latest": {"key", "origin"},
}

// splitArgs finds the command, and separates its flags from its arguments. So flags work in any position, and an
// unknown flag is never mistaken for an argument.
func splitArgs(app *cli.App, args []string) (line commandLine, _ error) {
	commands, known := app.Commands, app.Flags
	var given []string // the names of the flags so far
	for i := 0; i < len(args); i++ {
		arg := args[i]
		name, _, hasValue := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		_, notNumber := strconv.ParseFloat(arg, 64)
		switch {
		case arg == "--":
			line.words, i = append(line.words, args[i+1:]...), len(args)
		case arg == "--help" || arg == "-h" || arg == "help" && len(commands) > 0:
			return line.askingForHelp(commands, args[i+1:]), nil
		case arg == "--version" && len(line.path) == 0:
			return splitArgs(app, []string{"version"})
		case len(arg) > 1 && arg[0] == '-' && notNumber != nil:
			flag, ok := shell.FindFlag(known, name).(cli.DocGenerationFlag)
			if !ok {
				return line, shell.Usagef("unknown flag %s; see %s --help", strings.SplitN(arg, "=", 2)[0], line.name())
			}
			if slices.Contains(given, name) && slices.Contains(onlyOnce[strings.Join(line.path, " ")], name) {
				return line, shell.Usagef("--%s is given twice, and takes only one value", name)
			}
			given, line.flags = append(given, name), append(line.flags, arg)
			if flag.TakesValue() && !hasValue {
				i++
				if i == len(args) {
					return line, shell.Usagef("%s needs a value", arg)
				}
				line.flags = append(line.flags, args[i])
			}
		case len(commands) == 0:
			line.words = append(line.words, arg)
		default:
			command := findCommand(commands, arg)
			if command == nil {
				return line, shell.Usagef("unknown command %q; see %s --help", arg, line.name())
			}
			line.path, line.command, commands = append(line.path, arg), command, command.Subcommands
			if len(commands) == 0 {
				known = command.Flags
			}
		}
	}
	if len(commands) > 0 && len(line.path) > 0 {
		return line, shell.Usagef("%s needs a command; see %[1]s --help", line.name())
	}
	line.wantsHelp = line.command == nil
	return line, nil
}

func (line commandLine) name() string {
	return strings.Join(append([]string{"coney"}, line.path...), " ")
}

// askingForHelp extends the path with the words after "help", up to the first word that is not a command.
func (line commandLine) askingForHelp(commands []*cli.Command, rest []string) commandLine {
	line.wantsHelp = true
	for _, name := range rest {
		command := findCommand(commands, name)
		if command == nil {
			break
		}
		line.path, line.command, commands = append(line.path, name), command, command.Subcommands
	}
	return line
}

func findCommand(commands []*cli.Command, name string) *cli.Command {
	if i := slices.IndexFunc(commands, func(c *cli.Command) bool { return c.HasName(name) }); i >= 0 {
		return commands[i]
	}
	return nil
}
