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
	options.AckTimeout = cmp.Or(ackTimeout, turnedOff)
	if options.Heartbeat, err = heartbeatFlag(c, "amqp-heartbeat"); err != nil {
		return options, err
	}
	options.MaxFrameBytes, err = frameBytesFlag(c, "amqp-max-frame-bytes", 1)
	return options, err
}

// turnedOff is the duration that means off in a transport's options, where zero means the default.
const turnedOff = -1

// heartbeatFlag reads the interval that clients of AMQP or of the stream protocol are offered.
func heartbeatFlag(c *cli.Context, name string) (time.Duration, error) {
	interval, err := durationOrOff(c, name)
	if err != nil {
		return 0, err
	} else if interval%time.Second != 0 || interval > math.MaxUint16*time.Second {
		return 0, shell.Usagef("--%s must be whole seconds, at most 65535", name)
	}
	return cmp.Or(interval, turnedOff), nil
}

// frameBytesFlag reads the size of the largest frame, which is at least 4 KiB.
func frameBytesFlag(c *cli.Context, name string, mostMiB int64) (int, error) {
	size, err := option.ParseSize(c.String(name))
	if err != nil || size < 4<<10 || size > mostMiB<<20 {
		return 0, shell.Usagef("--%s: %q is not a size from 4KiB to %dMiB", name, c.String(name), mostMiB)
	}
	return int(size), nil
}
