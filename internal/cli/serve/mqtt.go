package serve

import (
	"math"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/transport/mqtt"
)

func mqttFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "mqtt-max-session-expiry", Value: "7d", Category: "MQTT",
			Usage: "the longest `DURATION` for which a session outlives its connection, or off for no limit"},
	}
}

func mqttOptions(c *cli.Context) (mqtt.Options, error) {
	const noLimit = -1
	text := c.String("mqtt-max-session-expiry")
	if text == "off" || text == "false" {
		return mqtt.Options{MaxSessionExpiry: noLimit}, nil
	}
	// Zero is refused, because it could mean either "no limit" or "keep no session".
	expiry, err := option.ParseDuration(text)
	if err != nil || expiry < time.Second || expiry%time.Second != 0 || expiry/time.Second >= math.MaxUint32 {
		return mqtt.Options{}, shell.Usagef("--mqtt-max-session-expiry: %q is not off, or whole seconds from 1s to 136 years, such as 90s or 30d", text)
	}
	return mqtt.Options{MaxSessionExpiry: expiry}, nil
}
