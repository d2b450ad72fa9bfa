package cli

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/offline/repair"
)

func repairCommands() []*cli.Command {
	everyVhost := []cli.Flag{shell.IgnoredVhostFlag()}
	return []*cli.Command{{
		Name: "check", Usage: "verify the file and every message in it, and say what is damaged", ArgsUsage: "[FILE]",
		Description: "It changes nothing, and a broker may go on serving meanwhile. It exits with 1 if it finds damage.",
		Flags:       everyVhost, Action: runCheck,
	}, {
		Name: "recover", Usage: "copy all that is sound into a new file, and say what is not", ArgsUsage: "OUT",
		Description: "It leaves the damaged file as it is. Stop the broker first, or the copy lacks what comes later.",
		Flags:       everyVhost, Action: runRecover,
	}}
}

func runCheck(c *cli.Context) error {
	name := fileArgument(c)
	report, err := repair.Check(c.Context, name)
	if err != nil {
		return err
	}
	if len(report.Additions) > 0 {
		warn(c, "not coney's, and not checked: %s", strings.Join(report.Additions, ", "))
	}
	if len(report.Findings) == 0 {
		return printReport(c, report, fmt.Sprintf("%s is sound, with %s", name, plural(report.Messages, "message")))
	}
	if err := printReport(c, report, "sound: "+plural(report.Messages, "message")); err != nil {
		return err
	}
	return fmt.Errorf("%s is damaged; 'coney recover' copies what is sound into a new file", name)
}

func runRecover(c *cli.Context) error {
	path := c.Args().First()
	if hasZstdName(path) {
		return errNotCompressed(path)
	}
	report, err := repair.Recover(c.Context, c.String("db"), path)
	if err != nil {
		return err
	}
	warnOfAll(c, reader.LeftOutNotes(report.Additions))
	return printReport(c, report, fmt.Sprintf("wrote %s, with %s", path, plural(report.Messages, "message")))
}

func printReport(c *cli.Context, report repair.Report, summary string) error {
	out := newOutput(c)
	if out.json {
		text, err := json.Marshal(report)
		if err != nil {
			return err
		}
		out.line(string(text))
		return out.flush()
	}
	for _, finding := range report.Findings {
		out.line(shell.Printable(finding.String()))
	}
	out.line(shell.Printable(summary))
	return out.flush()
}
