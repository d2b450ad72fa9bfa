package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/ship/jsonl"
	"github.com/coney/coney/internal/ship/remote"
	"github.com/coney/coney/internal/store/lock"
)

func importCommand() *cli.Command {
	return &cli.Command{
		Name: "import", Usage: "store the messages of a JSON Lines file, or of standard input", ArgsUsage: "[FILE]",
		Description: "It reads what 'coney export' writes; a line needs only a \"body\". All lines are checked first, and one\n" +
			"that is wrong imports nothing. A queue or a stream that is missing is created.",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "stream", Usage: "put every message in the stream of this `NAME`"},
			&cli.StringFlag{Name: "queue", Usage: "put every message in the queue of this `NAME`"},
			shell.Switch("bodies", "treat each line, which may be any JSON, as a message's body"),
			&cli.StringFlag{Name: "origin", Usage: "the `NAME` that entries show as their origin (default: the file's name)"},
			&cli.Int64Flag{Name: "skip", Usage: "skip the first `N` lines", DefaultText: "none"},
		},
		Action: runImport,
	}
}

func runImport(c *cli.Context) (err error) {
	name := cmp.Or(c.Args().First(), "-")
	im := &jsonl.Importer{Origin: cmp.Or(c.String("origin"), stem(name)), Skip: c.Int64("skip")}
	im.Bodies = c.Bool("bodies")
	switch {
	case c.IsSet("stream") && c.IsSet("queue"):
		return shell.Usagef("choose one of --stream and --queue")
	case c.IsSet("stream"):
		im.Into = jsonl.Place{Kind: reader.Stream, Name: c.String("stream")}
	case c.IsSet("queue"):
		im.Into = jsonl.Place{Kind: reader.Queue, Name: c.String("queue")}
	}
	input, release, err := openSeekable(c, name)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, release()) }()
	im.Input = input
	if name == "-" {
		name, im.Origin = "standard input", cmp.Or(c.String("origin"), "import")
	}
	progress := newProgress(c, "imported")
	if im.MaxBody, err = largestMessage(c); err == nil {
		err = im.Check(c.Context)
	}
	if err == nil {
		err = withWriter(c, nil, func(link *remote.Coney) error { return im.Run(c.Context, link, progress.update) })
	}
	progress.clear()
	if err != nil && im.Imported > 0 {
		return fmt.Errorf("%s: %w; the lines up to %d are stored, and --skip %[3]d goes on from there", name, err, im.Line)
	} else if err != nil {
		return fmt.Errorf("%s: %w; nothing was imported", name, asInterrupted(err))
	}
	for _, exchange := range slices.Sorted(maps.Keys(im.LeftOut)) {
		warn(c, "left out %s for the exchange %q, which does not exist; create it, and import the lines that have \"delayed_exchange\"",
			plural(im.LeftOut[exchange], "delayed message"), exchange)
	}
	if im.Imported == 0 && im.Skip == 0 && len(im.LeftOut) == 0 {
		warn(c, "%s is empty", name)
	}
	out := newOutput(c)
	if out.json {
		out.line(fmt.Sprintf(`{"imported":%d}`, im.Imported))
	} else {
		out.line("imported " + plural(im.Imported, "message"))
	}
	return out.flush()
}

// largestMessage returns the size of the largest body that the command's broker takes. It opens no file, since a file
// that no process holds will be opened with the default limit.
func largestMessage(c *cli.Context) (limit int, err error) {
	far, err := remoteBroker(c)
	if err != nil {
		return 0, err
	}
	if far != nil {
		if err := c.Set("url", far.String()); err != nil { // with its password, so that the user is asked only once
			return 0, err
		}
	} else if path, err := lock.Resolve(c.String("db")); err != nil || lock.Holder(path) == nil {
		return core.DefaultMaxMessageBytes, nil //nolint:nilerr // Opening the file reports the error.
	}
	err = inDefaultVhost(c, access{onlyReads: true}, func(l *link) error {
		limit = l.MaxMessageBytes
		return nil
	})
	return limit, err
}

// openSeekable opens a file, or standard input if name is "-". Input that cannot be read twice, such as a pipe, is
// copied to a temporary file.
func openSeekable(c *cli.Context, name string) (_ *os.File, release func() error, err error) {
	source := c.App.Reader
	if name != "-" {
		f, err := os.Open(name)
		if err != nil {
			return nil, nil, err
		}
		if info, err := f.Stat(); err == nil && info.Mode().IsRegular() {
			return f, f.Close, nil
		}
		defer f.Close() //nolint:errcheck // It is only read.
		source = f
	}
	kept, err := os.CreateTemp("", "coney-import-")
	if err != nil {
		return nil, nil, err
	}
	release = func() error { return errors.Join(kept.Close(), os.Remove(kept.Name())) }
	copied := make(chan error, 1)
	go func() { // this goroutine may stay blocked in a read until the process ends
		_, err := io.Copy(kept, source)
		copied <- err
	}()
	select {
	case err = <-copied:
	case <-c.Done():
		err = errInterrupted
	}
	if err != nil {
		return nil, nil, errors.Join(err, release())
	}
	return kept, release, nil
}
