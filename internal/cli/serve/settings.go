package serve

import (
	"cmp"
	"crypto/tls"
	"log/slog"
	"net/netip"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/server/httpd"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/lock"
	"github.com/coney/coney/transport/amqp"
	"github.com/coney/coney/transport/mqtt"
	"github.com/coney/coney/transport/outbox"
	"github.com/coney/coney/transport/rabbitstream"
	"github.com/coney/coney/transport/web"
)

// settings are what serve was asked to do, checked before anything is opened.
type settings struct {
	flags        *cli.Context
	log          *slog.Logger
	options      core.Config
	addresses    []address
	tls          *tls.Config
	amqp         amqp.Options
	mqtt         mqtt.Options
	rabbitStream rabbitstream.Options
	web          web.Options
	idle         *idleWatch  // nil without --idle-exit
	cluster      *membership // nil without --cluster

	definitions *definitions // nil without --definitions
	outbox      outbox.Options

	listeners []core.ListenAddress // the TCP listeners that have been opened
}

func readSettings(c *cli.Context) (s *settings, err error) {
	s = &settings{flags: c, web: web.Options{AllowOrigins: shell.List(c, "allow-origin"), AllowHosts: shell.List(c, "allow-host")}}
	if s.log, err = newLogger(c); err != nil {
		return nil, err
	}
	if s.options, err = serveOptions(c); err != nil {
		return nil, err
	}
	s.options.Log = s.log
	if s.amqp, err = amqpOptions(c); err != nil {
		return nil, err
	}
	if s.mqtt, err = mqttOptions(c); err != nil {
		return nil, err
	}
	if s.rabbitStream, err = rabbitStreamOptions(c); err != nil {
		return nil, err
	}
	s.web.MQTT = s.mqtt
	if after, err := durationOrOff(c, "idle-exit"); err != nil {
		return nil, err
	} else if after > 0 {
		s.idle = newIdleWatch(after, s.log)
	}
	if s.addresses, err = s.listenAddresses(); err != nil {
		return nil, err
	}
	if s.cluster, err = s.readCluster(); err != nil {
		return nil, err
	}
	if s.outbox, err = s.readOutbox(); err != nil {
		return nil, err
	}
	if s.definitions, err = readDefinitions(c.String("definitions"), s.log); err != nil {
		return nil, err
	}
	s.warnOfIgnoredSettings()
	s.tls, err = s.readTLS()
	return s, err
}

// warnOfIgnoredSettings logs the settings that do nothing. They are harmless, so the server starts anyway.
func (s *settings) warnOfIgnoredSettings() {
	if s.flags.String("vhost") != "" {
		s.log.Warn(shell.IgnoredVhostWarning)
	}
	for _, name := range []string{"cluster-secret-file", "cluster-log-size"} {
		if s.cluster == nil && s.flags.IsSet(name) {
			s.log.Warn("--" + name + " has no effect without --node and --cluster")
		}
	}
	for _, host := range s.web.AllowHosts {
		if _, notIP := netip.ParseAddr(host); notIP != nil && strings.Contains(host, ":") {
			s.log.Warn("--allow-host has no effect with a port or a scheme; give only the host's name", "value", host)
		}
	}
}

func newLogger(c *cli.Context) (*slog.Logger, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(strings.Replace(c.String("log-level"), "warning", "warn", 1))) != nil {
		return nil, shell.Usagef("--log-level: %q is not debug, info, warn or error", c.String("log-level"))
	}
	options := &slog.HandlerOptions{Level: level}
	switch format := strings.ToLower(c.String("log-format")); {
	case format == "json" || c.Bool("json"):
		return slog.New(slog.NewJSONHandler(c.App.ErrWriter, options)), nil
	case format == "text":
		return slog.New(slog.NewTextHandler(c.App.ErrWriter, options)), nil
	}
	return nil, shell.Usagef("--log-format: %q is not text or json", c.String("log-format"))
}

// durationOrOff returns zero for off.
func durationOrOff(c *cli.Context, name string) (time.Duration, error) {
	if text := c.String(name); text == "off" || text == "0" || text == "false" {
		return 0, nil
	}
	d, err := option.ParseDuration(c.String(name))
	if err != nil {
		return 0, shell.Usagef("--%s: %w, or off", name, err)
	}
	return d, nil
}

func serveOptions(c *cli.Context) (options core.Config, err error) {
	size, err := option.ParseSize(c.String("max-message-bytes"))
	if err != nil || size == 0 || size > 512<<20 {
		return options, shell.Usagef("--max-message-bytes: %q is not a size from 1 byte to 512MiB", c.String("max-message-bytes"))
	}
	options.DedupWindow, err = option.ParseDuration(c.String("dedup-window"))
	if err != nil || options.DedupWindow == 0 {
		return options, shell.Usagef("--dedup-window: %q is not a duration such as 10m or 24h", c.String("dedup-window"))
	}
	if text := c.String("max-size"); text != "" {
		if options.MaxSize, err = option.ParseSize(text); err != nil {
			return options, shell.Usagef("--max-size: %w", err)
		} else if options.MaxSize != 0 && options.MaxSize < store.SmallestMaxBytes {
			return options, shell.Usagef("--max-size must be at least 8MiB")
		}
	}
	options.WhenFull = core.WhenFull(strings.ToLower(c.String("when-full")))
	if options.WhenFull != core.Refuse && options.WhenFull != core.DropOldest {
		return options, shell.Usagef("--when-full: %.64q is not refuse or drop-oldest", c.String("when-full"))
	}
	if options.Sync, options.Gather, err = readCommitTimes(c); err != nil {
		return options, err
	}
	if options.Limits, err = readLimits(c, int(size)); err != nil {
		return options, err
	}
	for _, origin := range shell.List(c, "allow-origin") {
		if err := httpd.CheckOrigin(origin); err != nil {
			return options, shell.Usagef("--allow-origin: %w", err)
		}
	}
	options.MaxMessageBytes = int(size)
	options.Role, options.Fork = lock.Server, c.Bool("fork")
	return options, nil
}

func readCommitTimes(c *cli.Context) (sync, gather time.Duration, err error) {
	if text := c.String("sync"); text != "always" {
		if sync, err = option.ParseDuration(text); err != nil {
			return 0, 0, shell.Usagef("--sync: %w, or always", err)
		}
	}
	switch gather, err = durationOrOff(c, "gather"); {
	case err != nil:
	case sync > time.Hour:
		err = shell.Usagef("--sync must be at most an hour")
	case gather > store.LongestGather:
		err = shell.Usagef("--gather must be at most %v, or clients would time out while they wait for a confirm", store.LongestGather)
	case gather > 0 && sync > 0:
		err = shell.Usagef("--gather makes confirms wait for the sync, and --sync %s lets them go ahead of it; choose one", c.String("sync"))
	}
	return sync, gather, err
}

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
	return limits, nil
}
