package serve

import (
	"cmp"
	"math"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/transport/amqp"
)

func amqpFlags() []cli.Flag {
	const category = "AMQP"
	return []cli.Flag{
		&cli.IntFlag{Name: "max-channels", Value: 2047, Category: category, Usage: "the most channels on a connection"},
		&cli.StringFlag{Name: "amqp-ack-timeout", Value: "30m", Category: category, Usage: "close a channel that holds a message for this `DURATION`, or off"},
		&cli.StringFlag{Name: "amqp-heartbeat", Value: "1m", Category: category, Usage: "the `DURATION` between heartbeats that clients are offered, or off"},
		&cli.StringFlag{Name: "amqp-max-frame-bytes", Value: "128KiB", Category: category, Usage: "the `SIZE` of the largest frame"},
	}
}

func amqpOptions(c *cli.Context) (options amqp.Options, err error) {
	options.MaxChannels = c.Int("max-channels")
	if options.MaxChannels < 1 || options.MaxChannels > math.MaxUint16 {
		return options, shell.Usagef("--max-channels must be from 1 to 65535")
	}
	ackTimeout, err := durationOrOff(c, "amqp-ack-timeout")
	if err != nil {
		return options, err
	}
	heartbeat, err := durationOrOff(c, "amqp-heartbeat")
	if err != nil {
		return options, err
	} else if heartbeat%time.Second != 0 || heartbeat > math.MaxUint16*time.Second {
		return options, shell.Usagef("--amqp-heartbeat must be whole seconds, at most 65535")
	}
	size, err := option.ParseSize(c.String("amqp-max-frame-bytes"))
	if err != nil || size < 4<<10 || size > 1<<20 {
		return options, shell.Usagef("--amqp-max-frame-bytes: %q is not a size from 4KiB to 1MiB", c.String("amqp-max-frame-bytes"))
	}
	const none = -1
	options.AckTimeout, options.Heartbeat, options.MaxFrameBytes = cmp.Or(ackTimeout, none), cmp.Or(heartbeat, none), int(size)
	return options, nil
}
