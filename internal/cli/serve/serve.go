// Package serve is the serve command: it reads the settings, opens the listeners, and runs a broker or a
// cluster's node on them.
package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/urfave/cli/v2"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/portable"
	"github.com/coney/coney/internal/server/build"
	"github.com/coney/coney/message"
	"github.com/coney/coney/transport/amqp"
	"github.com/coney/coney/transport/forward"
	"github.com/coney/coney/transport/line"
	"github.com/coney/coney/transport/mqtt"
	"github.com/coney/coney/transport/rabbitstream"
	"github.com/coney/coney/transport/resp"
	"github.com/coney/coney/transport/web"
)

// protocol is a transport that serve can listen for. Its name is also its flag.
type protocol struct {
	name, usage string
	// port and tlsPort are the loopback ports that the address "on" stands for.
	port, tlsPort int
	// onByDefault is true only for the protocols of the first release, so that an upgrade takes no port from another
	// program.
	onByDefault bool
	serve       func(*settings, *broker.Broker, net.Listener) error
}

var protocols = []protocol{
	{
		name: "line", usage: "the line protocol", port: 5680, tlsPort: 5681, onByDefault: true,
		serve: func(_ *settings, b *broker.Broker, l net.Listener) error { return line.Serve(b, l) },
	},
	{
		name: "http", usage: "the console, the HTTP API, metrics and WebSocket", port: 15672, tlsPort: 15671, onByDefault: true,
		serve: func(s *settings, b *broker.Broker, l net.Listener) error { return web.Serve(b, l, s.web) },
	},
	{
		name: "amqp", usage: "RabbitMQ's clients", port: 5672, tlsPort: 5671, onByDefault: true,
		serve: func(s *settings, b *broker.Broker, l net.Listener) error { return amqp.Serve(b, l, s.amqp) },
	},
	{
		name: "resp", usage: "Redis's clients", port: 6379, tlsPort: 6380, onByDefault: true,
		serve: func(_ *settings, b *broker.Broker, l net.Listener) error { return resp.Serve(b, l, resp.Options{}) },
	},
	{
		name: "mqtt", usage: "MQTT clients", port: 1883, tlsPort: 8883,
		serve: func(s *settings, b *broker.Broker, l net.Listener) error { return mqtt.Serve(b, l, s.mqtt) },
	},
	{
		name: core.StreamProtocol, usage: "RabbitMQ's stream clients", port: 5552, tlsPort: 5551,
		serve: func(s *settings, b *broker.Broker, l net.Listener) error {
			return rabbitstream.Serve(b, l, s.rabbitStream)
		},
	},
}

// Command returns the command. fork writes a copy of the file for --fork.
func Command(fork func(c *cli.Context, path string) error) *cli.Command {
	return configurable(&cli.Command{
		Name: "serve", Usage: "hold the file, and listen for clients",
		Description: "ADDR is host:port, unix:PATH, off, or on for the protocol's usual port on 127.0.0.1.\n" +
			"A default port that is taken is a warning, and one that was asked for is an error.\n" +
			"A flag that is left out comes from a variable, such as CONEY_MAX_SIZE,\nor else from the key of the same name in the file of --config.",
		Flags: slices.Concat(listenFlags(), tlsFlags(), amqpFlags(), mqttFlags(), rabbitStreamFlags(), clusterFlags(), outboxFlags(), limitFlags(), []cli.Flag{
			shell.Switch("stdio", "speak the line protocol on standard input and output, open no port unless asked, and exit when the input closes"),
			shell.Repeated(cli.StringSliceFlag{Name: "allow-origin", Usage: "let web pages from this `ORIGIN` connect, such as https://app.example"}),
			shell.Repeated(cli.StringSliceFlag{Name: "allow-host", Usage: "answer HTTP requests for this host `NAME`, besides localhost and IP addresses"}),
			&cli.StringFlag{Name: "max-message-bytes", Value: "16MiB", Usage: "the `SIZE` of the largest body"},
			&cli.StringFlag{Name: "dedup-window", Value: "1h", Usage: "the `DURATION` for which a deduplication id is remembered"},
			&cli.StringFlag{Name: "max-size", Usage: "the `SIZE` at which the file and its WAL count as full"},
			&cli.StringFlag{Name: "when-full", Value: string(core.Refuse), Usage: "at --max-size or on a full disk, `refuse` new messages, or drop-oldest entries of streams"},
			&cli.StringFlag{Name: "sync", Value: "always", Usage: "sync before each confirm, or once in a `DURATION` such as 1s, which a crash can then lose"},
			&cli.StringFlag{Name: "gather", Value: "off", Usage: "keep commits this `DURATION` apart, such as 1s, to spare a flash card; confirms wait, so a crash loses none"},
			fileFlag("", "definitions", "import this definitions `FILE` at every start"),
			&cli.StringFlag{Name: "idle-exit", Value: "off", Usage: "exit after this `DURATION` without a client or work ahead, for a service manager to start it again"},
			&cli.StringFlag{Name: "log-format", Value: "text", Usage: "`text` or json"},
			&cli.StringFlag{Name: "log-level", Value: "info", Usage: "the lowest `LEVEL` that is logged: debug, info, warn or error"},
			shell.Switch("fork", "serve a frozen scratch copy, which is deleted at the end, and leave the file as it is"),
			shell.IgnoredVhostFlag(),
			&cli.BoolFlag{Name: "json", Hidden: true}, // the same as --log-format json
		}),
		Action: func(c *cli.Context) error {
			if c.Bool("fork") {
				return runFork(c, fork)
			}
			return run(c)
		},
	})
}

func runFork(c *cli.Context, fork func(*cli.Context, string) error) (err error) {
	scratch, err := os.MkdirTemp("", "coney-fork-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, portable.RemoveAll(scratch)) }()
	path := filepath.Join(scratch, "fork.db")
	if err := cmp.Or(fork(c, path), c.Set("db", path)); err != nil {
		return err
	}
	return run(c)
}

func run(c *cli.Context) error {
	s, err := readSettings(c)
	if err != nil {
		return err
	}
	defer s.logWhenStopped(c.Context)()
	if s.cluster != nil {
		return s.serveNode(c.Context)
	}
	if _, err := os.Stat(c.String("db")); errors.Is(err, fs.ErrNotExist) && s.isExposed() && !s.definitions.hasUsers() {
		return s.checkExposure(false) // refuse before the file is created
	}
	s.options.Path = c.String("db")
	b, err := broker.OpenConfig(s.options)
	if errors.Is(err, message.ErrBadFile) && reader.IsCompressed(c.Context, s.options.Path) {
		return fmt.Errorf("%s is compressed: --fork serves a copy of it, and 'coney snapshot OUT.db --db %[1]s' expands it", s.options.Path)
	} else if err != nil {
		return err
	}
	var hasUsers bool
	err = s.definitions.apply(core.Of(b))
	if err == nil {
		hasUsers, err = core.Of(b).HasUsers(context.WithoutCancel(c.Context))
	}
	if err == nil {
		err = s.checkExposure(hasUsers)
	}
	if err == nil {
		err = s.openOutbox(b)
	}
	var endpoints []endpoint
	if err == nil {
		endpoints, err = s.listen()
	}
	if err != nil {
		return errors.Join(err, b.Close())
	}
	core.Of(b).SetListeners(s.listeners)
	return s.serve(c.Context, b, endpoints, func() { s.ready(core.Of(b).Config().Path) })
}

// logWhenStopped logs the signal that ends ctx. The returned function waits until that line is written, if ctx has
// ended.
func (s *settings) logWhenStopped(ctx context.Context) (finish func()) {
	logOnce := sync.OnceFunc(func() { s.log.Info("stopping", "cause", context.Cause(ctx)) })
	stop := context.AfterFunc(ctx, logOnce)
	return func() {
		stop()
		if ctx.Err() != nil {
			logOnce()
		}
	}
}

// ready tells the log and any service manager that clients can connect.
func (s *settings) ready(file string) {
	s.log.Info("ready", "file", file, "version", build.Version())
	s.notify(daemon.SdNotifyReady)
}

// serve runs a broker on these endpoints, with its local socket and its forwards, and calls started
// once all of them run. When ctx ends or the broker fails, it closes the broker and the endpoints.
func (s *settings) serve(ctx context.Context, b *broker.Broker, endpoints []endpoint, started func()) (err error) {
	c := s.flags
	if s.cluster == nil { // a cluster's node opens the local socket itself, whether it leads or not
		if err := line.OfferSocket(b); err != nil {
			s.log.Warn("commands cannot reach this server", "cause", err)
		}
	}
	var workers sync.WaitGroup
	ended := make(chan error, len(endpoints)+3)
	for _, e := range endpoints {
		workers.Go(func() { ended <- e.serve(s, b, e.listener) })
	}
	workers.Go(func() { ended <- forward.Run(b) })
	if c.Bool("stdio") {
		workers.Go(func() {
			line.ServeConn(b, newStdio(c.App.Reader, c.App.Writer))
			ended <- nil
		})
	}
	if s.idle != nil {
		workers.Go(func() {
			s.idle.run(core.Of(b))
			ended <- nil
		})
	}
	started()
	select {
	case <-ctx.Done():
	case <-b.Failed():
	case err = <-ended:
	}
	err = errors.Join(err, b.Close())
	workers.Wait()
	return err
}
