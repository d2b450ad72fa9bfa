package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/ship/jsonl"
	"github.com/coney/coney/internal/ship/remote"
	"github.com/coney/coney/internal/ship/replay"
)

func mergeCommand() *cli.Command {
	return &cli.Command{
		Name: "merge", Usage: "add the streams of other files to the file that --db names", ArgsUsage: "FILE...",
		Description: "Each entry joins the stream of the same vhost and name, and keeps its origin and original time.\n" +
			"Merging the same or an overlapping snapshot again adds nothing twice.",
		Flags: []cli.Flag{
			listFlag("stream", "only the stream of this `NAME`; may be repeated"),
			&cli.StringFlag{Name: "origin", Usage: "the `NAME` that the entries show as their origin (default: each file's name)"},
			&cli.StringFlag{Name: "vhost", Value: core.DefaultVhost, Usage: "only the streams of the vhost of this `NAME`", DefaultText: "all"},
		},
		Action: runMerge,
	}
}

func runMerge(c *cli.Context) (err error) {
	var sources []replay.Source
	defer func() {
		for _, source := range sources {
			err = errors.Join(err, source.File.Close())
		}
	}()
	target, _ := os.Stat(c.String("db")) // it need not exist
	for _, path := range c.Args().Slice() {
		if info, err := os.Stat(path); err == nil && target != nil && os.SameFile(info, target) {
			continue // a pattern such as *.db names it too
		}
		f, err := reader.Open(c.Context, path)
		if err != nil {
			return interruption(err)
		}
		sources = append(sources, replay.Source{File: f, Origin: cmp.Or(c.String("origin"), stem(path))})
		if err := f.Rest(); err != nil {
			return err
		}
	}
	names := c.StringSlice("stream")
	m, err := replay.NewMerger(c.Context, sources, func(d *reader.Destination) bool {
		return (names == nil || slices.Contains(names, d.Name)) && (!c.IsSet("vhost") || d.Vhost == c.String("vhost"))
	})
	if err != nil {
		return interruption(err)
	}
	for _, name := range names {
		if !slices.ContainsFunc(m.Results, func(r *replay.Merged) bool { return r.Stream == name }) {
			return fmt.Errorf("none of the files has a stream named %q", name)
		}
	}
	if len(m.Results) == 0 {
		return fmt.Errorf("the files have no streams to add to %s; 'coney replay --queue' copies a queue", c.String("db"))
	}
	progress := newProgress(c, "merged")
	err = writing(c, nil, func(link *remote.Coney) error { return m.Run(c.Context, link, progress.update) })
	if progress.clear(); err != nil && m.Entries() > 0 {
		return fmt.Errorf("%w; the same command goes on from there", err)
	} else if err != nil {
		return err
	}
	return reportMerge(newOutput(c), m.Results)
}

func reportMerge(out *output, results []*replay.Merged) error {
	var damaged int64
	for _, r := range results {
		if damaged += r.Damaged; out.json {
			continue
		}
		name := r.Stream
		if r.Vhost != core.DefaultVhost {
			name += " in " + r.Vhost
		}
		out.line(shell.Printable(fmt.Sprintf("%s: added %s, %s already there", name, humanize.Comma(r.Added), humanize.Comma(r.Repeats))))
		for _, gap := range r.Gaps {
			out.line(shell.Printable(fmt.Sprintf("%s: gap in %s: offsets %d to %d are missing", name, gap.Origin, gap.First, gap.Last)))
		}
	}
	if out.json {
		_ = json.NewEncoder(out).Encode(results) // flush fails too
	}
	if err := out.flush(); err != nil || damaged == 0 {
		return err
	}
	return fmt.Errorf("passed over %s that failed the checksum", plural(damaged, "message"))
}

func importCommand() *cli.Command {
	return &cli.Command{
		Name: "import", Usage: "store the messages of a JSON Lines file, or of standard input", ArgsUsage: "[FILE]",
		Description: "It reads what 'coney export' writes; a line needs only a \"body\". All lines are checked first, and one\n" +
			"that is wrong imports nothing. A queue or a stream that is missing is created.",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "stream", Usage: "put every message in the stream of this `NAME`"},
			&cli.StringFlag{Name: "queue", Usage: "put every message in the queue of this `NAME`"},
			shell.Switch("bodies", "take each line, which may be any JSON, for a message's body"),
			&cli.StringFlag{Name: "origin", Usage: "the `NAME` that entries show as their origin (default: the file's name)"},
			&cli.Int64Flag{Name: "skip", Usage: "pass over the first `N` lines", DefaultText: "none"},
		},
		Action: runImport,
	}
}

func runImport(c *cli.Context) (err error) {
	name := cmp.Or(c.Args().First(), "-")
	im := &jsonl.Importer{Origin: cmp.Or(c.String("origin"), stem(name)), Skip: c.Int64("skip")}
	switch im.Bodies, im.MaxBody = c.Bool("bodies"), core.DefaultMaxMessageBytes; {
	case c.IsSet("stream") && c.IsSet("queue"):
		return shell.Usagef("choose one of --stream and --queue")
	case c.IsSet("stream"):
		im.Into = jsonl.Place{Kind: reader.Stream, Name: c.String("stream")}
	case c.IsSet("queue"):
		im.Into = jsonl.Place{Kind: reader.Queue, Name: c.String("queue")}
	}
	input, release, err := rereadable(c, name)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, release()) }()
	if im.Input = input; name == "-" {
		name, im.Origin = "standard input", cmp.Or(c.String("origin"), "import")
	}
	progress := newProgress(c, "imported")
	if err = im.Check(c.Context); err == nil {
		err = writing(c, nil, func(link *remote.Coney) error { return im.Run(c.Context, link, progress.update) })
	}
	if progress.clear(); err != nil && im.Imported > 0 {
		return fmt.Errorf("%s: %w; the lines up to %d are stored, and --skip %[3]d goes on from there", name, err, im.Line)
	} else if err != nil {
		return fmt.Errorf("%s: %w; nothing was imported", name, interruption(err))
	}
	if im.Imported == 0 && im.Skip == 0 {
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

// rereadable opens a file, or keeps what comes from a pipe in a temporary one.
func rereadable(c *cli.Context, name string) (_ *os.File, release func() error, err error) {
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
	go func() { // it may stay blocked in a read, until the process ends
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
