package cli

import "github.com/urfave/cli/v2"

// addHelp gives the app and each command a --help of its own. The cli package's own help flag and
// help command are globals that every run writes to, so two runs in one process would race on them.
func addHelp(app *cli.App) {
	app.HideHelp, app.Flags = true, append(app.Flags, helpFlag())
	addCommandHelp(app.Commands)
}

func addCommandHelp(commands []*cli.Command) {
	for _, c := range commands {
		c.HideHelp, c.Flags = true, append(c.Flags, helpFlag())
		addCommandHelp(c.Subcommands)
	}
}

func helpFlag() cli.Flag {
	return &cli.BoolFlag{Name: "help", Aliases: []string{"h"}, Usage: "show help", DisableDefaultText: true}
}
