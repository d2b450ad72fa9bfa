package cli

import (
	"log/slog"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/holder"
	"github.com/coney/coney/internal/httpd"
	"github.com/coney/coney/internal/option"
)

// settings are what serve was asked to do, checked before anything is opened.
type settings struct {
	flags     *cli.Context
	log       *slog.Logger
	options   broker.Options
	addresses []address
}

func readSettings(c *cli.Context) (s *settings, err error) {
	s = &settings{flags: c}
	if s.options, err = serveOptions(c); err != nil {
		return nil, err
	}
	s.log = s.options.Log
	s.addresses, err = listenAddresses(c)
	return s, err
}

func serveOptions(c *cli.Context) (options broker.Options, err error) {
	size, err := option.ParseSize(c.String("max-message-bytes"))
	if err != nil || size == 0 || size > 512<<20 {
		return options, usagef("--max-message-bytes: %q is not a size from 1 byte to 512MiB", c.String("max-message-bytes"))
	}
	if options.DedupWindow, err = option.ParseDuration(c.String("dedup-window")); err != nil || options.DedupWindow == 0 {
		return options, usagef("--dedup-window: %q is not a duration such as 10m or 24h", c.String("dedup-window"))
	}
	if text := c.String("max-size"); text != "" {
		if options.MaxSize, err = option.ParseSize(text); err != nil {
			return options, usagef("--max-size: %w", err)
		}
	}
	if text := c.String("sync"); text != "always" {
		if options.Sync, err = option.ParseDuration(text); err != nil {
			return options, usagef("--sync: %w, or always", err)
		}
	}
	if options.Limits, err = readLimits(c, int(size)); err != nil {
		return options, err
	}
	for _, origin := range c.StringSlice("allow-origin") {
		if err := httpd.CheckOrigin(origin); err != nil {
			return options, usagef("--allow-origin: %w", err)
		}
	}
	options.MaxMessageBytes, options.Log = int(size), slog.New(slog.NewTextHandler(c.App.ErrWriter, nil))
	if c.Bool("json") {
		options.Log = slog.New(slog.NewJSONHandler(c.App.ErrWriter, nil))
	}
	core.Tune(&options).Role = holder.Server
	return options, nil
}
