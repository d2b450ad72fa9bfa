// Package mqtt serves a broker over MQTT 3.1, 3.1.1 and 5.0.
//
//   - A PUBACK or a PUBREC is sent only after the message is synced to disk, wherever it is stored.
//   - Sessions, their backlogs and QoS 2 state, retained messages and wills are in the file, and survive a crash.
//   - Topics are routing keys of the exchange amq.topic, with '/' and '.' swapped.
//   - Bad input ends only the connection that sent it.
//   - Memory is taken for bytes that have arrived, never for a length that was only declared.
//
// docs/mqtt.md has the details, and every difference from Mosquitto.
package mqtt

import (
	"cmp"
	"io"
	"math"
	"net"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/server/conn"
)

// Options are a listener's settings. The zero value is the default.
type Options struct {
	// MaxSessionExpiry is the longest that a session outlives its connection, in whole seconds. It is also the expiry of
	// the persistent sessions of MQTT 3, whose clients cannot give one. It is 7 days unless set; negative is no limit.
	MaxSessionExpiry time.Duration
}

const defaultMaxSessionExpiry = 7 * 24 * time.Hour

// maxExpiry returns MaxSessionExpiry as a Session Expiry Interval.
func (o Options) maxExpiry() (seconds uint32, err error) {
	longest := cmp.Or(o.MaxSessionExpiry, defaultMaxSessionExpiry)
	switch {
	case longest < 0:
		return math.MaxUint32, nil
	case longest%time.Second != 0 || longest/time.Second >= math.MaxUint32:
		return 0, fault.Invalid("the longest MQTT session expiry must be whole seconds, and less than 136 years")
	}
	return uint32(longest / time.Second), nil
}

// Serve answers a listener's connections until the listener or the broker is closed, and then returns nil. It closes
// the listener. Connections outlive the listener, and end with the broker.
func Serve(b *broker.Broker, listener net.Listener, options Options) error {
	maxExpiry, err := options.maxExpiry()
	if err != nil {
		_ = listener.Close()
		return err
	}
	coreBroker := core.Of(b)
	return conn.Accept(coreBroker, listener, func(socket net.Conn) {
		c := newConnection(coreBroker, conn.PeerOf("mqtt", socket), socket, maxExpiry)
		c.Start(c)
	})
}

func newConnection(b *core.Broker, peer core.Peer, socket io.ReadWriteCloser, maxExpiry uint32) *connection {
	c := &connection{Conn: conn.NewConn[command](b, peer, socket), broker: b, maxExpiry: maxExpiry, parser: parser{maxBytes: maxPacketBytes(b)}}
	c.OpensLate = true // a refusal must be in the client's version
	return c
}

// NewServer returns a function that serves one connection to its end. It is for the WebSocket transport, and is not
// part of the API: no other module can obtain its first argument.
func NewServer(b *core.Broker, options Options) (serve func(core.Peer, io.ReadWriteCloser), err error) {
	maxExpiry, err := options.maxExpiry()
	return func(peer core.Peer, socket io.ReadWriteCloser) {
		c := newConnection(b, peer, socket, maxExpiry)
		c.Serve(c)
	}, err
}
