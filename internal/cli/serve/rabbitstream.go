package serve

import (
	"cmp"
	"math"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/option"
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
	heartbeat, err := durationOrOff(c, "rabbit-stream-heartbeat")
	if err != nil {
		return options, err
	} else if heartbeat%time.Second != 0 || heartbeat > math.MaxUint16*time.Second {
		return options, shell.Usagef("--rabbit-stream-heartbeat must be whole seconds, at most 65535")
	}
	size, err := option.ParseSize(c.String("rabbit-stream-max-frame-bytes"))
	if err != nil || size < 4<<10 || size > 64<<20 {
		return options, shell.Usagef("--rabbit-stream-max-frame-bytes: %q is not a size from 4KiB to 64MiB", c.String("rabbit-stream-max-frame-bytes"))
	}
	const none = -1
	return rabbitstream.Options{
		Advertise: c.String("rabbit-stream-advertise"), AdvertiseTLS: c.String("rabbit-stream-tls-advertise"),
		Heartbeat: cmp.Or(heartbeat, none), MaxFrameBytes: int(size),
	}, nil
}
