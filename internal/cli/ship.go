package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/offline/snapshot"
	"github.com/coney/coney/internal/option"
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

func listFlag(name, usage string) cli.Flag {
	return shell.Repeated(cli.StringSliceFlag{Name: name, Usage: usage, KeepSpace: true})
}

// selectionFlags returns the flags that select queues, streams and a span of time, followed by more.
func selectionFlags(more ...cli.Flag) []cli.Flag {
	return append([]cli.Flag{
		listFlag("stream", "the `NAME` of a stream; may be repeated"),
		listFlag("queue", "the `NAME` of a queue; may be repeated"),
		&cli.StringFlag{Name: "since", Usage: "only messages from this `TIME` on, such as 2026-12-25T08:30:00Z, or 2h for that long ago or before --until"},
		&cli.StringFlag{Name: "until", Usage: "only messages before this `TIME`"},
	}, more...)
}

func chosenSpan(c *cli.Context) (span reader.Span, err error) {
	now := time.Now()
	for _, end := range []struct {
		name string
		time *time.Time
	}{{"until", &span.Until}, {"since", &span.Since}} {
		if !c.IsSet(end.name) {
			continue
		}
		if age, err := option.ParseDuration(c.String(end.name)); err == nil {
			*end.time = now.Add(-age)
			continue
		}
		if *end.time, err = option.ParseTime(c.String(end.name)); err != nil {
			return span, shell.Usagef("--%s: %w, or an age such as 2h", end.name, err)
		}
		now = *end.time // an age in --since counts back from --until, as in --since 10m --until TIME
	}
	if !span.Since.IsZero() && !span.Until.IsZero() && !span.Since.Before(span.Until) {
		return span, shell.Usagef("--since must be before --until")
	}
	return span, nil
}

// chosenDestinations returns the streams and queues that --stream and --queue name, or nil if neither flag is set.
func chosenDestinations(c *cli.Context, f *reader.File) (chosen []reader.Destination, _ error) {
	all, err := f.Destinations(c.Context)
	if err != nil {
		return nil, err
	}
	for _, kind := range []string{reader.Stream, reader.Queue} {
		for _, name := range shell.List(c, kind) {
			i := slices.IndexFunc(all, func(d reader.Destination) bool { return d.Name == name && d.Vhost == c.String("vhost") })
			switch {
			case i < 0:
				return nil, fmt.Errorf("%s has no %s named %q in vhost %q; 'coney inspect' lists what it has", f.Name(), kind, name, c.String("vhost"))
			case all[i].Kind != kind:
				return nil, fmt.Errorf("%q is a %s, not a %s", name, all[i].Kind, kind)
			case !slices.Contains(chosen, all[i]):
				chosen = append(chosen, all[i])
			}
		}
	}
	return chosen, nil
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

// withWriter runs work on a link to the file that --db names, in the vhost that --vhost names. It creates the file and
// the vhost if they are missing, and runs work again whenever the file's holder changes. source is the file that work
// reads, if that may be the same file, and otherwise nil.
func withWriter(c *cli.Context, source *reader.File, work func(*remote.Coney) error) error {
	vhost := c.String("vhost")
	if err := c.Set("vhost", core.DefaultVhost); err != nil {
		return err
	}
	var far remote.Coney
	return throughHolder(c, access{create: true, source: source}, func(l *link) (err error) {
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

// stem returns a file's name without its folder and extension.
func stem(path string) string {
	return strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))
}

func snapshotCommand() *cli.Command {
	return &cli.Command{
		Name: "snapshot", Usage: "write a compact copy of the file as it is now, to send to someone", ArgsUsage: "OUT",
		Description: "The broker goes on serving meanwhile. The copy has no credentials, and is frozen: nothing in it\n" +
			"expires or is forwarded until 'coney thaw'.",
		Flags: selectionFlags(
			shell.Switch("credentials", "keep the credentials too, which makes it a backup"),
			shell.Switch("force", "replace OUT if it exists")),
		Action: runSnapshot,
	}
}

func runSnapshot(c *cli.Context) (err error) {
	path, options := c.Args().First(), snapshot.Options{Credentials: c.Bool("credentials"), Replace: c.Bool("force")}
	if options.Span, err = chosenSpan(c); err != nil {
		return err
	} else if path == "-" {
		return shell.Usagef("a snapshot is a file, and cannot go to standard output; 'coney export' can")
	}
	err = withReader(c, c.String("db"), func(f *reader.File) (err error) {
		if options.Only, err = chosenDestinations(c, f); err != nil {
			return err
		}
		warnLeftOut(c, f.Additions())
		return snapshot.Write(c.Context, f, path, options)
	})
	if err != nil {
		return err
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	out := newOutput(c)
	if out.json {
		out.line(string(option.AppendMembers([]byte{'{'}, option.Pair{Name: "file", Text: path},
			option.Pair{Name: "bytes", Text: strconv.FormatInt(info.Size(), 10), Literal: true})) + "}")
	} else {
		out.line("wrote " + shell.Printable(path) + ", " + humanize.IBytes(uint64(info.Size())))
	}
	return out.flush()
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

// fork writes the frozen scratch copy that serve --fork runs on.
func fork(c *cli.Context, path string) error {
	return withReader(c, c.String("db"), func(f *reader.File) error {
		warnLeftOut(c, f.Additions())
		return snapshot.Write(c.Context, f, path, snapshot.Options{})
	})
}
