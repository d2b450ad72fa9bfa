package cli

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/urfave/cli/v2"
)

// writeHelp writes the help of a command, or of coney itself, in the layout of urfave/cli.
func writeHelp(app *cli.App, line commandLine) {
	c, usage, flagsTitle := line.command, "[command options]", "OPTIONS"
	if c == nil {
		c = &cli.Command{Usage: app.Usage, Description: app.Description, Subcommands: app.Commands, Flags: app.Flags}
		usage, flagsTitle = "[global options] command [command options]", "GLOBAL OPTIONS"
	}
	c.Flags = append(c.Flags, helpFlag())

	w := tabwriter.NewWriter(app.Writer, 1, 8, 2, ' ', 0)
	writeIndented(w, "NAME:", line.name()+" - "+c.Usage)
	writeIndented(w, "\nUSAGE:", strings.TrimSpace(line.name()+" "+usage+" "+c.ArgsUsage))
	if c.Description != "" {
		writeIndented(w, "\nDESCRIPTION:", strings.Split(c.Description, "\n")...)
	}
	if len(c.Subcommands) > 0 {
		var commands []string
		for _, sub := range c.VisibleCommands() {
			commands = append(commands, sub.Name+"\t"+sub.Usage)
		}
		writeIndented(w, "\nCOMMANDS:", commands...)
	}
	writeIndented(w, "\n"+flagsTitle+":", flagLines(c)...)
	_ = w.Flush() // the reader may have seen enough
}

func helpFlag() cli.Flag {
	return &cli.BoolFlag{Name: "help", Aliases: []string{"h"}, Usage: "show help", DisableDefaultText: true}
}

// flagLines describes a command's flags, by category if they have categories.
func flagLines(c *cli.Command) (lines []string) {
	categories := c.VisibleFlagCategories()
	if len(categories) == 0 {
		for _, f := range c.VisibleFlags() {
			lines = append(lines, f.String())
		}
	}
	for _, category := range categories {
		if category.Name() != "" {
			lines = append(lines, category.Name(), "")
		}
		for _, f := range category.Flags() {
			lines = append(lines, f.String())
		}
		lines = append(lines, "")
	}
	return lines
}

func writeIndented(w io.Writer, title string, lines ...string) {
	_, _ = fmt.Fprintln(w, title)
	for _, line := range lines {
		if line != "" {
			line = "   " + line
		}
		_, _ = fmt.Fprintln(w, line)
	}
}
