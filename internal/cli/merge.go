package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/offline/selection"
	"github.com/coney/coney/internal/ship/remote"
	"github.com/coney/coney/internal/ship/replay"
)

func mergeCommand() *cli.Command {
	return &cli.Command{
		Name: "merge", Usage: "add the streams of other files to the file that --db names", ArgsUsage: "FILE...",
		Description: "Each entry joins the stream of the same vhost and name, and keeps its origin and original time.\n" +
			"Merging the same or an overlapping snapshot again adds nothing twice.",
		Flags: append([]cli.Flag{
			listFlag("stream", "only the stream of this `NAME`; may be repeated"),
			&cli.StringFlag{Name: "origin", Usage: "the `NAME` to give as origin to the entries that have none; --only-origin selects (default: each file's name)"},
			oneVhostFlag("only the streams of the vhost of this `NAME`"),
		}, filterFlags("only-origin")...),
		Action: func(c *cli.Context) error {
			return withSelection(c, "only-origin", func(chosen *selection.Selection) error { return runMerge(c, chosen) })
		},
	}
}

func runMerge(c *cli.Context, chosen *selection.Selection) (err error) {
	var sources []replay.Source
	defer func() {
		for _, source := range sources {
			err = errors.Join(err, source.File.Close())
		}
	}()
	target, _ := os.Stat(c.String("db")) // the target may not exist yet
	for _, path := range c.Args().Slice() {
		if info, err := os.Stat(path); err == nil && target != nil && os.SameFile(info, target) {
			continue // skip the target, which a pattern such as *.db also matches
		}
		f, err := reader.Open(c.Context, path)
		if err != nil {
			return asInterrupted(err)
		}
		sources = append(sources, replay.Source{File: f, Origin: cmp.Or(c.String("origin"), stem(path))})
		if err := errors.Join(warnIfOriginSelects(c, f), f.Release()); err != nil {
			return err
		}
	}
	names := shell.List(c, "stream")
	m, err := replay.NewMerger(c.Context, sources, chosen, func(d *reader.Destination) bool {
		return (names == nil || slices.Contains(names, d.Name)) && (!c.IsSet("vhost") || d.Vhost == c.String("vhost"))
	})
	if err != nil {
		return asInterrupted(err)
	}
	for _, name := range names {
		if !slices.ContainsFunc(m.Results, func(r *replay.Merged) bool { return r.Stream == name }) {
			return fmt.Errorf("none of the files has a stream named %q", name)
		}
	}
	if len(m.Results) == 0 {
		return fmt.Errorf("the files have no streams to add to %s; 'coney replay --queue' copies a queue", c.String("db"))
	}
	if err := checkMergedVhosts(c, m.Results); err != nil {
		return err
	}
	progress := newProgress(c, "merged")
	err = withWriter(c, nil, func(link *remote.Coney) error { return m.Run(c.Context, link, progress.update) })
	progress.clear()
	if err != nil && m.Entries() > 0 {
		return fmt.Errorf("%w; the same command goes on from there", err)
	} else if err != nil {
		return err
	}
	if m.Entries() == 0 && chosen.Filters() {
		warn(c, "%s", chosen.WhyNoneMatched())
	}
	if slices.ContainsFunc(m.Results, func(r *replay.Merged) bool { return r.Repeats > 0 }) {
		warnIfTargetIsPartial(c)
	}
	return reportMerge(newOutput(c), m.Results)
}

// checkMergedVhosts refuses a merge that would store a stream outside the vhost that the URL names.
func checkMergedVhosts(c *cli.Context, streams []*replay.Merged) error {
	named := vhostInURL(c)
	for _, s := range streams {
		if named != "" && s.Vhost != named {
			return shell.Usagef("the URL names the vhost %q, but the stream %q would stay in its own vhost %q; "+
				"remove the URL's path, or choose one vhost's streams with --vhost", named, s.Stream, s.Vhost)
		}
	}
	return nil
}

// warnIfTargetIsPartial explains why entries that a snapshot has left out cannot be merged back into it.
func warnIfTargetIsPartial(c *cli.Context) {
	if remoteURL(c) != "" {
		return
	}
	f, err := reader.OpenDamaged(c.Context, c.String("db"))
	if err != nil {
		return // the merge itself has succeeded
	}
	defer f.Close() //nolint:errcheck // It is only read.
	if isPartial, _ := f.IsPartial(c.Context); isPartial {
		warn(c, "%s is a part of another file, and counts the entries that it has left out as already there; merge into a new file to get them", f.Name())
	}
}

// warnIfOriginSelects warns a user who seems to expect --origin to select, as it does in the other commands.
func warnIfOriginSelects(c *cli.Context, f *reader.File) error {
	if !c.IsSet("origin") || c.IsSet("only-origin") {
		return nil
	}
	isKnown, err := f.HasOriginAmongOthers(c.Context, c.String("origin"))
	if isKnown {
		warn(c, "merging every origin of %s: here --origin names the entries that have no origin, and --only-origin selects", f.Name())
	}
	return err
}

func reportMerge(out *output, results []*replay.Merged) error {
	var damaged int64
	for _, r := range results {
		damaged += r.Damaged
		if out.json {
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
		_ = json.NewEncoder(out).Encode(results) // flush reports a failed write
	}
	if err := out.flush(); err != nil || damaged == 0 {
		return err
	}
	return fmt.Errorf("passed over %s that failed the checksum", plural(damaged, "message"))
}
