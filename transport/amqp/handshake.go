package amqp

import (
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// client is what the broker knows of a client library from its connection.start-ok.
type client struct {
	supportsCancel, supportsBlocked, supportsLoginFailure bool
	// qosCoversChannel is true for py-amqp, the library under Celery. Unless the broker calls itself RabbitMQ, py-amqp
	// relies on the specification's rule: a qos that is not global limits the whole channel, running consumers
	// included.
	qosCoversChannel bool
}

func describeClient(properties message.Table) client {
	product, _ := properties.Get("product")
	nested, _ := properties.Get("capabilities")
	capabilities, _ := nested.Table()
	can := func(name string) bool {
		v, _ := capabilities.Get(name)
		yes, _ := v.Bool()
		return yes
	}
	return client{
		supportsCancel: can("consumer_cancel_notify"), supportsBlocked: can("connection.blocked"),
		supportsLoginFailure: can("authentication_failure_close"), qosCoversChannel: product.String() == "py-amqp",
	}
}

var serverProperties = sync.OnceValue(func() message.Table {
	var capabilities message.Table
	for _, name := range []string{
		"publisher_confirms", "exchange_exchange_bindings", "basic.nack", "consumer_cancel_notify", "connection.blocked",
		"consumer_priorities", "authentication_failure_close", "per_consumer_qos", "direct_reply_to",
	} {
		capabilities = capabilities.With(name, message.Bool(true))
	}
	return message.Table{
		{Name: "product", Value: message.String("coney")},
		{Name: "version", Value: message.String(version())},
		{Name: "platform", Value: message.String("Go")},
		{Name: "capabilities", Value: message.Nested(capabilities)},
	}
})

// version returns this module's version as digits and dots, which is all that clients can parse.
func version() string {
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range append([]*debug.Module{&build.Main}, build.Deps...) {
			if number, ok := strings.CutPrefix(module.Version, "v"); ok && module.Path == "github.com/coney/coney" {
				number, _, _ = strings.Cut(strings.ReplaceAll(number, "+", "-"), "-")
				return number
			}
		}
	}
	return "0.0.0"
}

func (c *connection) greet() {
	mechanisms := "PLAIN AMQPLAIN"
	if c.Session.Certificate != "" {
		mechanisms += " EXTERNAL"
	}
	c.stage(c.begin(0, connectionStart).uint8(0).uint8(9).table(serverProperties()).longText(mechanisms).longText("en_US"))
}

func (c *connection) login(tx *store.Tx, cmd *command) error {
	c.client = describeClient(cmd.table)
	if name, named := cmd.table.Get("connection_name"); named {
		c.Session.Label = fmt.Sprintf("%.255s", name)
	}
	if err := c.authenticate(tx, cmd.texts[0], cmd.texts[1]); err != nil {
		if !errors.Is(err, core.ErrLogin) || c.client.supportsLoginFailure {
			return err
		}
		return c.badInput(tx, err)
	}
	o := c.options
	c.secret = nil
	c.stage(c.begin(0, connectionTune).uint16(uint16(o.MaxChannels)).uint32(uint32(o.MaxFrameBytes)).uint16(uint16(o.Heartbeat / time.Second)))
	return nil
}

func (c *connection) authenticate(tx *store.Tx, mechanism, response string) error {
	if mechanism == "EXTERNAL" && c.Session.Certificate != "" {
		return c.Session.LoginByCertificate(tx)
	}
	user, password, err := credentials(mechanism, response)
	if err != nil {
		return err
	}
	if c.secret == nil {
		c.secret = core.NewSecret(password)
	}
	return c.Session.Login(tx, user, c.secret)
}

func credentials(mechanism, response string) (user, password string, err error) {
	switch mechanism {
	case "PLAIN":
		if parts := strings.Split(response, "\x00"); len(parts) == 3 {
			return parts[1], parts[2], nil
		}
	case "AMQPLAIN": // a table without its length
		d := decoder{frame: encoder(nil).longText(response)}
		table := d.table(1)
		login, hasLogin := table.Get("LOGIN")
		secret, hasSecret := table.Get("PASSWORD")
		if d.finish() == nil && hasLogin && hasSecret {
			user, _ = login.Text()
			password, _ = secret.Text()
			return user, password, nil
		}
	default:
		return "", "", commandInvalid.because("the mechanism %q is not PLAIN or AMQPLAIN", mechanism)
	}
	return "", "", syntaxError.because("the %s response is malformed", mechanism)
}
