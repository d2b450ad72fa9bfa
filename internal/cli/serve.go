package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/holder"
	"github.com/coney/coney/internal/httpd"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/transport/amqp"
	"github.com/coney/coney/transport/forward"
	"github.com/coney/coney/transport/line"
	"github.com/coney/coney/transport/resp"
	"github.com/coney/coney/transport/ws"
)

// protocol is one way in that serve can listen for.
type protocol struct {
	name, address, usage string
	serve                func(*cli.Context, *broker.Broker, net.Listener) error
}

var protocols = []protocol{
	{"line", "127.0.0.1:5680", "the line protocol", func(_ *cli.Context, b *broker.Broker, l net.Listener) error {
		return line.Serve(b, l)
	}},
	{"http", "127.0.0.1:15672", "WebSocket at /ws", func(c *cli.Context, b *broker.Broker, l net.Listener) error {
		return ws.Serve(b, l, ws.Options{AllowOrigins: c.StringSlice("allow-origin"), AllowHosts: c.StringSlice("allow-host")})
	}},
	{"amqp", "127.0.0.1:5672", "RabbitMQ's clients", func(c *cli.Context, b *broker.Broker, l net.Listener) error {
		return amqp.Serve(b, l, amqp.Options{MaxChannels: c.Int("max-channels")})
	}},
	{"resp", "127.0.0.1:6379", "Redis's clients", func(_ *cli.Context, b *broker.Broker, l net.Listener) error {
		return resp.Serve(b, l, resp.Options{})
	}},
}

func serveCommand() *cli.Command {
	flags := limitFlags()
	for _, p := range protocols {
		flags = append(flags, &cli.StringFlag{Name: p.name, Value: p.address, Usage: "`ADDR` for " + p.usage})
	}
	return &cli.Command{
		Name: "serve", Usage: "hold the file, and listen for clients",
		Description: "ADDR is host:port, unix:PATH, or off. A default port that is taken is a warning, and one that\nwas asked for is an error.",
		Flags: append(flags,
			&cli.BoolFlag{Name: "stdio", DisableDefaultText: true,
				Usage: "speak the line protocol on standard input and output, open no port unless asked, and exit when the input closes"},
			&cli.StringSliceFlag{Name: "allow-origin", Usage: "let web pages from this `ORIGIN` connect, such as https://app.example"},
			&cli.StringSliceFlag{Name: "allow-host", Usage: "answer HTTP requests for this host `NAME`, besides localhost and IP addresses"},
			&cli.StringFlag{Name: "max-message-bytes", Value: "16MiB", Usage: "the `SIZE` of the largest body"},
			&cli.StringFlag{Name: "dedup-window", Value: "1h", Usage: "the `DURATION` for which a deduplication id is remembered"},
			&cli.StringFlag{Name: "max-size", Usage: "refuse new messages when the file and its WAL reach this `SIZE`"},
			&cli.StringFlag{Name: "sync", Value: "always", Usage: "sync before each confirm, or once in a `DURATION` such as 1s, which a crash can then lose"},
			&cli.StringFlag{Name: "vhost", Hidden: true},
			&cli.BoolFlag{Name: "json", Usage: "log as JSON", DisableDefaultText: true},
		),
		Action: runServe,
	}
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

func runServe(c *cli.Context) error {
	options, err := serveOptions(c)
	if err != nil {
		return err
	}
	addresses, err := listenAddresses(c)
	if err != nil {
		return err
	}
	b, err := broker.OpenWith(c.String("db"), options)
	if err != nil {
		return err
	}
	log, engine := options.Log, core.Of(b)
	if err := line.OfferSocket(b); err != nil {
		log.Warn("commands cannot reach this server", "cause", err)
	}
	var workers sync.WaitGroup
	ended := make(chan error, len(protocols)+2)
	for _, a := range addresses {
		listener, err := a.listen()
		if err != nil && c.IsSet(a.name) {
			defer workers.Wait()
			return errors.Join(fmt.Errorf("--%s: %w", a.name, err), b.Close())
		} else if err != nil {
			log.Warn("not listening, since the default port is taken", "protocol", a.name, "cause", err)
			continue
		}
		log.Info("listening", "protocol", a.name, "address", listener.Addr().String())
		workers.Go(func() { ended <- a.serve(c, b, listener) })
	}
	workers.Go(func() { ended <- forward.Run(b) })
	if c.Bool("stdio") {
		workers.Go(func() {
			line.ServeConn(b, newStdio(c.App.Reader, c.App.Writer))
			ended <- nil
		})
	}
	log.Info("ready", "file", engine.Config().Path)
	select {
	case <-c.Done():
	case <-engine.Failed():
	case err = <-ended:
	}
	err = errors.Join(err, b.Close())
	workers.Wait()
	return err
}
