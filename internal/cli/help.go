package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/urfave/cli/v2"
)

// sections groups the commands in coney's own help, with the everyday ones first.
var sections = []struct{ title, commands string }{
	{"EVERYDAY COMMANDS", "serve publish consume browse queue stream status"},
	{"ROUTING", "exchange bind unbind bindings subscribe"},
	{"JOBS", "work request job schedule delayed"},
	{"DEVICES AND MQTT", "forward devices latest session retained"},
	{"SENDING AND READING FILES", "snapshot inspect open sql replay export import merge thaw"},
	{"CLIENTS", "connection consumer offset group lists"},
	{"ADMINISTRATION", "user token whoami vhost policy definitions cluster check recover"},
	{"OTHER COMMANDS", "bench completion version"},
}

// inSections gives each command its section as its category, and returns the commands in the order of the help.
func inSections(commands []*cli.Command) (ordered []*cli.Command) {
	for _, section := range sections {
		for name := range strings.FieldsSeq(section.commands) {
			i := slices.IndexFunc(commands, func(c *cli.Command) bool { return c.Name == name })
			commands[i].Category = section.title
			ordered = append(ordered, commands[i])
		}
	}
	if len(ordered) != len(commands) {
		panic("a command is in no section of the help, or in two")
	}
	return ordered
}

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
	writeCommands(w, c.VisibleCommands())
	writeIndented(w, "\n"+flagsTitle+":", flagLines(c)...)
	_ = w.Flush() // the reader may have seen enough
}

// writeCommands lists commands under the titles of their categories, with all the descriptions in one column.
func writeCommands(w io.Writer, commands []*cli.Command) {
	width := 0
	for _, c := range commands {
		width = max(width, len(c.Name))
	}
	for i, c := range commands {
		if i == 0 || c.Category != commands[i-1].Category {
			_, _ = fmt.Fprintf(w, "\n%s:\n", cmp.Or(c.Category, "COMMANDS"))
		}
		_, _ = fmt.Fprintf(w, "   %-*s  %s\n", width, c.Name, c.Usage)
	}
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
