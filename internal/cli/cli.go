// Package cli is the coney command. A command that changes a broker or asks it something is a client of the native
// protocol. It connects to the file's holder, which is the process that has the file open for writing. If there is no
// holder, the command opens the file and connects to itself.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/serve"
	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/portable"
)

// Exit codes.
const (
	exitFailure     = 1
	exitUsage       = 2
	exitSettings    = 78 // EX_CONFIG
	exitInterrupted = 130
	exitBrokenPipe  = 141
)

// Run runs a command line, without the program's name, and returns the exit code. It is safe for concurrent use.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	app := newApp()
	app.Reader, app.Writer, app.ErrWriter = stdin, stdout, stderr
	// A service manager must be able to tell wrong settings from a crash. Go's runtime exits with 2 after a crash, so a
	// service exits with exitSettings instead of exitUsage.
	isService := len(args) > 0 && args[0] == "serve" && os.Getenv("NOTIFY_SOCKET") != ""
	err := dispatch(ctx, app, args)
	if err == nil {
		return 0
	}
	if errors.Is(err, errOutput) && portable.IsHangUp(err) {
		return exitBrokenPipe
	}
	_, _ = fmt.Fprintln(stderr, "coney:", shell.Printable(err.Error()))
	_, misused := errors.AsType[shell.UsageError](err)
	switch {
	case misused && isService:
		return exitSettings
	case misused:
		return exitUsage
	case errors.Is(err, errInterrupted):
		return exitInterrupted
	}
	return exitFailure
}

var errInterrupted = errors.New("interrupted")

func newApp() *cli.App {
	app := &cli.App{
		Name:  "coney",
		Usage: "a message broker in one binary and one SQLite file",
		Description: "No server is needed: a command opens the file itself, or goes through the process that has it.\n\n" +
			"   coney queue create jobs\n   coney publish jobs hello\n   coney consume jobs",
		Commands: slices.Concat(
			[]*cli.Command{serve.Command(fork), publishCommand(), consumeCommand(), subscribeCommand()},
			[]*cli.Command{workCommand(), requestCommand()},
			adminCommands(),
			statusCommands(),
			[]*cli.Command{clusterCommand()},
			userCommands(),
			shipCommands(),
			repairCommands(),
			[]*cli.Command{openCommand(), completionCommand(), versionCommand()},
		),
		Flags: commonFlags(),
	}
	app.Commands = inSections(app.Commands)
	addCommonParts("", app.Commands)
	return app
}

// addCommonParts gives every command the common flags, and the checks of its arguments.
func addCommonParts(parent string, commands []*cli.Command) {
	for _, c := range commands {
		addCommonParts(c.Name+" ", c.Subcommands)
		if c.Action == nil {
			continue
		}
		for _, common := range commonFlags() {
			name := common.Names()[0]
			applies := name != "url" || !slices.Contains(localCommands, parent+c.Name)
			if applies && shell.FindFlag(c.Flags, name) == nil {
				c.Flags = append(c.Flags, common)
			}
		}
		action := c.Action
		c.Action = func(ctx *cli.Context) error {
			if err := checkArgs(ctx); err != nil {
				return err
			}
			if err := checkFile(ctx); err != nil {
				return err
			}
			return action(ctx)
		}
	}
}

// localCommands act on a file of this machine, so they have no --url.
var localCommands = []string{"serve", "open", "inspect", "sql", "replay", "export", "thaw", "check", "recover", "bench", "cluster detach", "completion", "version"}

func commonFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "db", Value: cmp.Or(os.Getenv("CONEY_DB"), "coney.db"), Usage: "the broker's `FILE`, or $CONEY_DB", TakesFile: true},
		&cli.StringFlag{Name: "url", Usage: "act on the broker at this `URL` instead, such as coneys://alice@hub; " + shell.PasswordVariable + " has the password or a token [$CONEY_URL]"},
		&cli.StringFlag{Name: "vhost", Value: core.DefaultVhost, EnvVars: []string{"CONEY_VHOST"}, Usage: "the `NAME` of the vhost to act in"},
		&cli.BoolFlag{Name: "json", Usage: "write JSON, for programs", DisableDefaultText: true},
	}
}

// checkFile refuses a command that reads a local file, if it is ambiguous which file or broker the user means.
func checkFile(c *cli.Context) error {
	usage := strings.Fields(c.Command.ArgsUsage)
	isLocal := shell.FindFlag(c.Command.Flags, "url") == nil
	named := isLocal && len(usage) > 0 && usage[0] == "[FILE]" && c.NArg() == len(usage)
	readsDefaultFile := isLocal && !named && !c.IsSet("db") && len(usage) > 0 && c.Command.Name != "completion"
	switch {
	case named && c.IsSet("db") && c.String("db") != c.Args().First():
		return shell.Usagef("FILE and --db name two files; give one")
	case readsDefaultFile && os.Getenv("CONEY_URL") != "":
		return shell.Usagef("CONEY_URL is set, and %s can only read a file of this machine: name it with --db", c.Command.HelpName)
	}
	return nil
}

// checkArgs checks the number of arguments against ArgsUsage, in which [NAME] is optional and NAME... may be repeated.
func checkArgs(c *cli.Context) error {
	names := strings.Fields(c.Command.ArgsUsage)
	usage := strings.TrimSpace(c.Command.HelpName + " " + c.Command.ArgsUsage)
	needed := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return strings.HasPrefix(name, "[") })
	if n := c.NArg(); n < len(needed) {
		return shell.Usagef("%s is missing: %s", needed[n], usage)
	} else if n > len(names) && !strings.Contains(c.Command.ArgsUsage, "...") {
		return shell.Usagef("unexpected argument %q: %s", c.Args().Get(len(names)), usage)
	}
	return nil
}
