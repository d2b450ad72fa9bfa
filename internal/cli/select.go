package cli

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/offline/selection"
)

func listFlag(name, usage string) cli.Flag {
	return shell.Repeated(cli.StringSliceFlag{Name: name, Usage: usage, KeepSpace: true})
}

// filterFlags returns the flags that select messages by their content. originFlag names the one for origins.
func filterFlags(originFlag string) []cli.Flag {
	return []cli.Flag{
		listFlag("key", "only messages whose routing key matches this topic `PATTERN`, such as eu.*.temp; may be repeated"),
		listFlag(originFlag, "only entries that came from the device or file of this `NAME`; may be repeated"),
		listFlag("text", "only messages whose body contains this `TEXT`, in upper or lower case"),
		listFlag("where", "only messages that meet this `SQL` condition on the views' columns, such as \"json ->> 'bar' > 4\""),
	}
}

// selectionFlags returns the flags that select and redact messages, followed by more.
func selectionFlags(more ...cli.Flag) []cli.Flag {
	return slices.Concat([]cli.Flag{
		listFlag("stream", "the `NAME` of a stream; may be repeated"),
		listFlag("queue", "the `NAME` of a queue; may be repeated"),
		&cli.StringFlag{Name: "since", Usage: "only messages from this `TIME` on, such as 2026-12-25T08:30:00Z, or 2h for that long ago or before --until"},
		&cli.StringFlag{Name: "until", Usage: "only messages before this `TIME`"},
		&cli.StringFlag{Name: "after", Usage: "only what is newer than this earlier snapshot `FILE`", TakesFile: true},
	}, filterFlags("origin"), []cli.Flag{
		listFlag("redact", "remove the value at this JSON `PATH`, such as '$.driver.name', and leave out bodies that are not JSON; may be repeated"),
		listFlag("drop-header", "remove the header of this `NAME`; may be repeated"),
	}, more)
}

// selectionOptions reads and checks the flags of selectionFlags, or those of them that the command has.
func selectionOptions(c *cli.Context, originFlag string) (o selection.Options, err error) {
	o = selection.Options{
		Streams: shell.List(c, "stream"), Queues: shell.List(c, "queue"), Since: c.String("since"), Until: c.String("until"),
		Redact: shell.List(c, "redact"), DropHeaders: shell.List(c, "drop-header"),
	}
	o.Keys, o.Origins = shell.List(c, "key"), shell.List(c, originFlag)
	for name, field := range map[string]*string{"text": &o.Text, "where": &o.Where} {
		values := shell.List(c, name)
		if len(values) > 1 {
			return o, shell.Usagef("--%s is given twice; write one --where with AND or OR", name)
		}
		*field = strings.Join(values, "")
	}
	for name, value := range map[string]string{"since": o.Since, "until": o.Until, "after": c.String("after"), "text": o.Text, "where": o.Where} {
		if c.IsSet(name) && value == "" { // as when a shell variable is not set
			return o, shell.Usagef("--%s is empty", name)
		}
	}
	if err := o.Check(c.Context); err != nil {
		return o, shell.Usagef("%w", inFlagTerms(err))
	}
	if earlier := c.String("after"); earlier != "" {
		err = withReader(c, earlier, func(f *reader.File) error {
			return f.Read(c.Context, func(conn *reader.Conn) (err error) {
				o.After, err = selection.ReadMark(c.Context, conn, earlier)
				return err
			})
		})
	}
	return o, err
}

var selectionOption = regexp.MustCompile(`\boption (since|until|after|where|redact|drop-header)\b`)

// inFlagTerms rewords an error that names an option of a selection.
func inFlagTerms(err error) error {
	if err == nil || !selectionOption.MatchString(err.Error()) {
		return err
	}
	return errors.New(selectionOption.ReplaceAllString(err.Error(), "--$1"))
}

// withSelection runs work with the selection that the command's flags describe.
func withSelection(c *cli.Context, originFlag string, work func(*selection.Selection) error) error {
	options, err := selectionOptions(c, originFlag)
	if err != nil {
		return err
	}
	s, err := selection.New(c.Context, options)
	if err != nil {
		return err
	}
	err = inFlagTerms(work(s))
	if closeErr := s.Close(); err == nil {
		return closeErr
	}
	return err
}

func warnOfAll(c *cli.Context, notes []string) {
	for _, note := range notes {
		warn(c, "%s", note)
	}
}
