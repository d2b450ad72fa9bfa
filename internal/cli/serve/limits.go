package serve

import (
	"cmp"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/option"
)

func limitFlags() (flags []cli.Flag) {
	const category = "limits"
	for _, f := range option.Fields[core.Limits]() {
		flags = append(flags, &cli.StringFlag{Name: f.Name, Category: category, Usage: f.Help})
	}
	return flags
}

func readLimits(c *cli.Context, maxMessageBytes int) (core.Limits, error) {
	var limits core.Limits
	for _, f := range option.Fields[core.Limits]() {
		if !c.IsSet(f.Name) {
			continue
		}
		before := limits
		err := option.Set(&limits, option.Pair{Name: f.Name, Text: c.String(f.Name)})
		if err == nil && limits == before {
			return core.Limits{}, shell.Usagef("--%s must be above zero", f.Name)
		}
		_, unworkable := limits.WithDefaults(maxMessageBytes)
		if err = cmp.Or(err, unworkable); err != nil {
			return core.Limits{}, shell.Usagef("--%s: %w", f.Name, err)
		}
	}
	return core.Limits(limits), nil
}
