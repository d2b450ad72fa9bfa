package rabbitstream

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/server/build"
	"github.com/coney/coney/internal/server/rabbit"
	"github.com/coney/coney/internal/store"
)

func parsePeerProperties(d *decoder) command {
	r, properties := d.request(keyPeerProperties), d.properties()
	return func(c *connection, tx *store.Tx) error {
		if name, named := properties.Get("connection_name"); named {
			c.Session.Label = fmt.Sprintf("%.255s", name)
		}
		// Clients turn features on by the version, so it is RabbitMQ's.
		return c.finish(c.respond(tx, r, nil).properties("product", "coney", "version", rabbit.Version, "coney_version", build.Version(), "platform", "Go"))
	}
}

func (c *connection) mechanisms() []string {
	if c.Session.Certificate != "" {
		return []string{"PLAIN", "EXTERNAL"}
	}
	return []string{"PLAIN"}
}

func parseSASLHandshake(d *decoder) command {
	r := d.request(keySASLHandshake)
	return func(c *connection, tx *store.Tx) error {
		return c.finish(c.respond(tx, r, nil).texts(c.mechanisms()...))
	}
}

// credentials are what a client logs in with.
type credentials struct {
	mechanism, user string
	secret          *core.Secret // nil unless the client has sent what the mechanism PLAIN needs
}

// parseSASLAuthenticate reads a login. A client may log in again later, to renew its password or token.
func parseSASLAuthenticate(d *decoder) command {
	r, given := d.request(keySASLAuthenticate), credentials{mechanism: d.text()}
	if parts := strings.SplitN(string(d.bytes()), "\x00", 4); len(parts) == 3 {
		given.user, given.secret = parts[1], core.NewSecret(parts[2])
	}
	return func(c *connection, tx *store.Tx) error {
		err := c.login(tx, given)
		if core.AsNotYet(err) != nil {
			return err
		}
		c.stage(c.respond(tx, r, err))
		if err != nil {
			c.End(tx)
		} else if c.step == connected {
			c.step, c.mechanism = authenticated, given.mechanism
			return c.finish(c.begin(keyTune).uint32(uint32(c.options.MaxFrameBytes)).uint32(uint32(c.options.Heartbeat / time.Second)))
		}
		return nil
	}
}

func (c *connection) login(tx *store.Tx, given credentials) (err error) {
	isRenewal, before := c.step != connected, c.Session.User()
	switch {
	case isRenewal && given.mechanism != c.mechanism:
		return mechanismCannotChange.because("the client logged in with %s before", c.mechanism)
	case !slices.Contains(c.mechanisms(), given.mechanism):
		return mechanismNotSupported.because("the mechanism %.64q is not offered", given.mechanism)
	case given.mechanism == "EXTERNAL":
		err = c.Session.LoginByCertificate(tx)
	case given.secret == nil:
		return saslError.because("the PLAIN response is malformed")
	default:
		err = c.Session.Login(tx, given.user, given.secret)
	}
	if err == nil && isRenewal && c.Session.User() != before {
		return userCannotChange.because("the client logged in as %q before", before)
	}
	return err
}

// tuning is a client's answer to the limits that the broker has offered.
type tuning struct {
	frameBytes uint32 // 0 is no limit
	heartbeat  time.Duration
}

func readTuning(d *decoder) tuning {
	const year = 365 * 24 * 3600 // a longer interval could overflow
	return tuning{d.uint32(), time.Duration(min(d.uint32(), year)) * time.Second}
}

// parseTune leaves the heartbeat to the parser.
func parseTune(d *decoder) command {
	agreed := readTuning(d)
	return func(c *connection, _ *store.Tx) error {
		if agreed.frameBytes > 0 { // the other half is for the headers and properties, which a chunk's size leaves out
			c.chunkBytes = int(min(agreed.frameBytes/2, largestChunk))
		}
		return nil
	}
}

func parseOpen(d *decoder) command {
	r, vhost := d.request(keyOpen), d.text()
	return func(c *connection, tx *store.Tx) error {
		if c.step == opened {
			return unknownFrame.because("the connection is open already")
		}
		if err := c.Session.UseVhost(vhost); err != nil {
			c.warn(tx, "closed a stream connection", err)
			c.stage(c.respond(tx, r, vhostRefused.because("%v", err)))
			c.End(tx)
			return nil
		}
		c.step = opened
		return c.finish(c.respond(tx, r, nil).properties("advertised_host", c.host, "advertised_port", strconv.Itoa(c.port)))
	}
}

func parseCommandVersions(d *decoder) command {
	r, deliversNewest := d.request(keyCommandVersions), false
	d.each(func() {
		k, _, highest := key(d.uint16()), d.uint16(), d.uint16()
		deliversNewest = deliversNewest || k == keyDeliver && highest >= 2
	})
	return func(c *connection, tx *store.Tx) error {
		c.deliversNewest = deliversNewest
		frame := c.respond(tx, r, nil).count(len(advertisedKeys) + 1)
		for _, k := range advertisedKeys {
			frame = frame.uint16(uint16(k)).uint16(1).uint16(1)
		}
		return c.finish(frame.uint16(uint16(keyPublish)).uint16(1).uint16(2))
	}
}

func parseClose(d *decoder) command {
	r, _, _ := d.request(keyClose), d.uint16(), d.text() // the client's code and reason
	return func(c *connection, tx *store.Tx) error {
		c.stage(c.respond(tx, r, nil))
		c.End(tx)
		return nil
	}
}

// parseCloseResponse reads the answer to the broker's Close, for which the broker does not wait.
func parseCloseResponse(d *decoder) command {
	_, _ = d.uint32(), d.uint16()
	return nil
}
