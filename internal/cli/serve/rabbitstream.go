package serve

import (
	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/server/conn"
	"github.com/coney/coney/transport/rabbitstream"
)

func rabbitStreamFlags() []cli.Flag {
	const category = "RabbitMQ's stream protocol"
	return []cli.Flag{
		&cli.StringFlag{Name: "rabbit-stream-advertise", Category: category,
			Usage: "the `HOST[:PORT]` that clients are told to connect to (default: the address that each has connected to)"},
		&cli.StringFlag{Name: "rabbit-stream-tls-advertise", Category: category, Usage: "the same `HOST[:PORT]` for clients that use TLS"},
		&cli.StringFlag{Name: "rabbit-stream-heartbeat", Value: "1m", Category: category, Usage: "the `DURATION` between heartbeats that clients are offered, or off"},
		&cli.StringFlag{Name: "rabbit-stream-max-frame-bytes", Value: "1MiB", Category: category, Usage: "the `SIZE` of the largest frame that a client may send"},
	}
}

func rabbitStreamOptions(c *cli.Context) (options rabbitstream.Options, err error) {
	for _, flag := range []string{"rabbit-stream-advertise", "rabbit-stream-tls-advertise"} {
		if err := (conn.Advertised{Plain: c.String(flag)}).Check(); err != nil {
			return options, shell.Usagef("--%s: %w", flag, err)
		}
	}
	options.Advertise, options.AdvertiseTLS = c.String("rabbit-stream-advertise"), c.String("rabbit-stream-tls-advertise")
	if options.Heartbeat, err = heartbeatFlag(c, "rabbit-stream-heartbeat"); err != nil {
		return options, err
	}
	options.MaxFrameBytes, err = frameBytesFlag(c, "rabbit-stream-max-frame-bytes", 64)
	return options, err
}
