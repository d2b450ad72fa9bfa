package cli

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/ship/remote"
)

// shipCommands move messages between files and brokers.
func shipCommands() []*cli.Command {
	return []*cli.Command{
		snapshotCommand(), inspectCommand(), sqlCommand(), replayCommand(), mergeCommand(), exportCommand(), importCommand(), thawCommand(),
		commandGroup("forward", "add, list and delete rules that push a queue or a stream to another broker, or pull from one",
			admin{name: "add", verb: "FORWARD", kind: changes, adjust: completeTarget},
			admin{name: "list", verb: "FORWARDS", kind: lists, result: "name source url state lag lag-unknown! direction bytes-sent bytes-received error-time error"},
			admin{name: "delete", verb: "DELETE-FORWARD", kind: changes}),
	}
}

// fileArgument returns a command's FILE argument, or else the value of --db.
func fileArgument(c *cli.Context) string {
	if c.NArg() > 0 {
		return c.Args().First()
	}
	return c.String("db")
}

// withReader opens a file read-only, without becoming its holder, and runs work on it.
func withReader(c *cli.Context, path string, work func(*reader.File) error) error {
	f, err := reader.Open(c.Context, path)
	if err == nil {
		err = work(f)
		err = errors.Join(err, f.Close())
	}
	return asInterrupted(err)
}

func asInterrupted(err error) error {
	if errors.Is(err, context.Canceled) {
		return errInterrupted
	}
	return err
}

// inDefaultVhost is throughHolder for a command whose own vhost may not exist yet.
func inDefaultVhost(c *cli.Context, how access, work func(*link) error) error {
	own := vhostOf(c)
	if err := c.Set("vhost", core.DefaultVhost); err != nil {
		return err
	}
	err := throughHolder(c, how, work)
	return cmp.Or(err, c.Set("vhost", own))
}

// withWriter runs work on a link to the command's broker, in the command's vhost. It creates the file and the vhost if
// they are missing, and runs work again whenever the file's holder changes. source is the file that work reads, if
// that may be the same file, and otherwise nil.
func withWriter(c *cli.Context, source *reader.File, work func(*remote.Coney) error) error {
	vhost := vhostOf(c)
	var far remote.Coney
	return inDefaultVhost(c, access{create: true, source: source}, func(l *link) (err error) {
		far.Durable = l.holdsFile
		far.Attach(l.Client)
		if vhost != core.DefaultVhost {
			err = far.Enter(vhost)
		}
		if err == nil {
			err = work(&far)
		}
		return asInterrupted(err)
	})
}

// stem returns a file's name without its folder and extension. In gw-7.db.zst, the extension is .db.zst.
func stem(path string) string {
	if hasZstdName(path) {
		path = strings.TrimSuffix(path, filepath.Ext(path))
	}
	return strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))
}

func thawCommand() *cli.Command {
	return &cli.Command{
		Name: "thaw", Usage: "make a snapshot an ordinary file, whose messages expire and are forwarded", ArgsUsage: "[FILE]",
		Action: func(c *cli.Context) error {
			if err := c.Set("db", fileArgument(c)); err != nil {
				return err
			}
			out := newOutput(c)
			err := throughHolder(c, access{json: true}, func(l *link) error {
				reply, err := l.ask(c.Context, request("THAW"), true)
				switch {
				case err != nil:
				case out.json:
					out.line(string(withoutMembers(reply, "ok")))
				case reply.Get("thawed") == "true":
					out.line("thawed " + shell.Printable(c.String("db")))
				default:
					out.line(shell.Printable(c.String("db")) + " is not frozen")
				}
				return err
			})
			return errors.Join(err, out.flush())
		},
	}
}
