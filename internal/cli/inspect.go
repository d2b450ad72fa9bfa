package cli

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/offline/reader"
)

// A summary has at most this many rows for the empty destinations of a kind, and for the origins of a stream.
const (
	mostEmptyRows  = 5
	mostOriginRows = 10
)

func inspectCommand() *cli.Command {
	return &cli.Command{
		Name: "inspect", Usage: "say what is in a file, without changing it", ArgsUsage: "[FILE]",
		Flags: []cli.Flag{shell.IgnoredVhostFlag()},
		Action: func(c *cli.Context) error {
			return withReader(c, fileArgument(c), func(f *reader.File) error {
				summary, err := f.Inspect(c.Context)
				if err != nil {
					return err
				}
				out := newOutput(c)
				if !out.json {
					printSummary(out, &summary)
				} else if err := json.NewEncoder(out).Encode(summary); err != nil {
					return err
				}
				return out.flush()
			})
		},
	}
}

func printSummary(out *output, s *reader.Summary) {
	head := shell.Printable(s.File) + ": " + humanize.IBytes(uint64(s.Bytes))
	if !s.Frozen.IsZero() {
		head += ", a snapshot frozen at " + s.Frozen.Format(time.DateTime) + " UTC"
	}
	out.line(head)
	printOmissions(out, s.Omissions)
	if m := s.MQTT; m != (reader.MQTTContent{}) {
		out.line(fmt.Sprintf("MQTT: %s with %s, %s and %s.", plural(m.Sessions, "session"), plural(m.Subscriptions, "subscription"),
			plural(m.Retained, "retained message"), plural(m.Wills, "will")))
	}
	if len(s.Destinations) == 0 {
		out.line("It has no queues or streams.")
		return
	}
	count := func(n int64) string { return strings.TrimPrefix(humanize.Comma(n), "0") }
	contents := [][]string{{"VHOST", "NAME", "KIND", "MESSAGES", "BYTES", "UNACKED", "DELAYED", "FIRST (UTC)", "LAST (UTC)", "OVER TIME"}}
	consumers := [][]string{{"VHOST", "STREAM", "READER", "KIND", "LAG", "PENDING"}}
	folded := foldEmpty(s.Destinations)
	for _, d := range s.Destinations {
		vhost, name, bytes, first, last := shell.Printable(d.Vhost), shell.Printable(d.Name), "", "", ""
		if !d.First.IsZero() {
			bytes, first, last = humanize.IBytes(uint64(d.Bytes)), d.First.Format(time.DateTime), d.Last.Format(time.DateTime)
		}
		isOnlyVhost := s.Destinations[0].Vhost == s.Destinations[len(s.Destinations)-1].Vhost
		if vhost == core.DefaultVhost && isOnlyVhost {
			vhost = ""
		}
		if !isEmpty(&d) || folded[d.Kind] == nil {
			contents = append(contents, []string{vhost, name, d.Kind, humanize.Comma(d.Messages), bytes, count(d.Unacked), count(d.Delayed), first, last, bars(d.Histogram)})
		}
		for _, r := range d.Consumers {
			consumers = append(consumers, []string{vhost, name, shell.Printable(r.Name), r.Kind, humanize.Comma(r.Lag), count(r.Pending)})
		}
	}
	printTable(out, contents)
	if len(folded) > 0 {
		out.line("")
	}
	for _, kind := range slices.Sorted(maps.Keys(folded)) {
		names := folded[kind]
		out.line(plural(int64(len(names)), "empty "+shell.Printable(kind)) + ": " + strings.Join(names[:mostEmptyRows], ", ") + ", …")
	}
	printTable(out, consumers)
	for i := range s.Destinations {
		printOrigins(out, &s.Destinations[i])
	}
}

// printTable prints rows after a blank line, unless there is only the heading.
func printTable(out *output, rows [][]string) {
	if len(rows) > 1 {
		out.line("")
		out.columns(withoutEmptyColumns(rows))
	}
}

func printOmissions(out *output, o reader.Omissions) {
	if o.Selection {
		out.line("It holds only a selection: its messages were chosen by key, origin or content.")
	}
	if len(o.Redactions) > 0 {
		out.line("It was redacted:")
	}
	for _, r := range o.Redactions {
		messages, name := plural(r.Messages, "message"), shell.Printable(r.Name)
		switch r.Kind {
		case reader.RedactedPath:
			out.line("  " + name + " was removed from " + messages)
		case reader.RedactedHeader:
			out.line("  the header " + name + " was removed from " + messages)
		case reader.RedactedUnparsed:
			out.line("  it leaves out " + messages + " that could not be parsed")
		}
	}
}

func isEmpty(d *reader.Content) bool { return d.Messages == 0 && d.Unacked == 0 && d.Delayed == 0 }

// foldEmpty returns the labels of the empty destinations of each kind that has too many of them to give each a row.
func foldEmpty(all []reader.Content) map[string][]string {
	labels := map[string][]string{}
	for i := range all {
		if d := &all[i]; isEmpty(d) {
			labels[d.Kind] = append(labels[d.Kind], label(d))
		}
	}
	maps.DeleteFunc(labels, func(_ string, of []string) bool { return len(of) <= mostEmptyRows })
	return labels
}

// label names a destination in a sentence.
func label(d *reader.Content) string {
	if d.Vhost == core.DefaultVhost {
		return shell.Printable(d.Name)
	}
	return shell.Printable(d.Name + " (vhost " + d.Vhost + ")")
}

// printOrigins prints nothing if all entries have one origin, since the stream's own row then has the same figures.
func printOrigins(out *output, d *reader.Content) {
	o := d.Origins
	if o.Count == 0 || o.Items[0].Entries == d.Messages {
		return
	}
	count := plural(o.Count, "origin")
	if o.Incomplete {
		count = "more than " + count
	}
	out.line("")
	out.line(label(d) + " has entries from " + count + ", the longest silent first:")
	rows := [][]string{{"ORIGIN", "ENTRIES", "FIRST (UTC)", "LAST (UTC)"}}
	shown := o.Items[:min(len(o.Items), mostOriginRows)]
	for _, item := range shown {
		rows = append(rows, []string{shell.Printable(item.Origin), humanize.Comma(item.Entries), item.First.Format(time.DateTime), item.Last.Format(time.DateTime)})
	}
	out.columns(rows)
	if more := o.Count - int64(len(shown)); o.Incomplete {
		out.line("and over " + humanize.Comma(more) + " more")
	} else if more > 0 {
		out.line("and " + humanize.Comma(more) + " more")
	}
}

func withoutEmptyColumns(rows [][]string) [][]string {
	for column := len(rows[0]) - 1; column >= 0; column-- {
		if !slices.ContainsFunc(rows[1:], func(row []string) bool { return row[column] != "" }) {
			for i := range rows {
				rows[i] = slices.Delete(rows[i], column, column+1)
			}
		}
	}
	return rows
}

// bars draws a histogram. A dot marks a period with no messages.
func bars(counts []int64) string {
	heights := []rune("·▁▂▃▄▅▆▇█")
	drawn := make([]rune, len(counts))
	for i, n := range counts {
		drawn[i] = heights[int(math.Ceil(float64(n)*8/float64(max(slices.Max(counts), 1))))]
	}
	return string(drawn)
}
