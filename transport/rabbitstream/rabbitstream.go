// Package rabbitstream serves a broker's streams over RabbitMQ's stream protocol, as RabbitMQ 4 speaks it.
//
//   - A confirm is sent only after its messages are synced to disk.
//   - A message comes back to a stream client byte for byte as it was published.
//   - A refused request gets the protocol's response code. A malformed frame ends only the connection that sent it.
//   - A frame, and what a compressed sub-batch expands to, is checked against its limit before memory is taken for it.
//
// docs/rabbit-streams.md lists every difference from RabbitMQ.
package rabbitstream

import (
	"cmp"
	"math"
	"net"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/server/conn"
	"github.com/coney/coney/internal/store"
)

// Options are a listener's settings. The zero value is the default, which is RabbitMQ's.
type Options struct {
	// Advertise is the address, as HOST or HOST:PORT, at which clients are told to find their streams. AdvertiseTLS
	// is the same for clients that use TLS. By default each client is told the address that it has connected to,
	// which is wrong only behind a port mapping or a proxy.
	Advertise, AdvertiseTLS string
	// Heartbeat is the interval that clients are offered, in whole seconds. The client's answer sets the interval that
	// is used. Heartbeat is a minute unless set; negative offers none.
	Heartbeat time.Duration
	// MaxFrameBytes is the largest frame that a client may send, from 4 KiB to 64 MiB. It is 1 MiB unless set.
	MaxFrameBytes int
}

const (
	smallestFrameLimit = 4 << 10
	largestFrameLimit  = 64 << 20
)

func (o Options) withDefaults() (Options, error) {
	o.Heartbeat = max(cmp.Or(o.Heartbeat, time.Minute), 0)
	o.MaxFrameBytes = cmp.Or(o.MaxFrameBytes, 1<<20)
	switch {
	case o.Heartbeat%time.Second != 0 || o.Heartbeat > math.MaxUint16*time.Second:
		return o, fault.Invalid("the stream protocol's heartbeat must be whole seconds, at most 65535")
	case o.MaxFrameBytes < smallestFrameLimit || o.MaxFrameBytes > largestFrameLimit:
		return o, fault.Invalid("the stream protocol's largest frame must be from 4 KiB to 64 MiB")
	}
	return o, o.advertised().Check()
}

func (o Options) advertised() conn.Advertised {
	return conn.Advertised{Plain: o.Advertise, Secure: o.AdvertiseTLS}
}

// Serve answers a listener's connections until the listener or the broker is closed, and then returns nil. It closes
// the listener. Connections outlive the listener, and end with the broker.
func Serve(b *broker.Broker, listener net.Listener, options Options) error {
	options, err := options.withDefaults()
	if err != nil {
		_ = listener.Close()
		return err
	}
	coreBroker := core.Of(b)
	return conn.Accept(coreBroker, listener, func(socket net.Conn) { serve(coreBroker, socket, &options) })
}

func serve(b *core.Broker, socket net.Conn, options *Options) {
	c := &connection{
		Conn:    conn.NewConn[command](b, conn.PeerOf(core.StreamProtocol, socket), socket),
		options: options, config: b.Config(), chunkBytes: largestChunk,
		publishers: map[uint8]*publisher{}, subscriptions: map[uint8]*subscription{},
	}
	c.host, c.port = options.advertised().Address(socket)
	c.OpensLate = true
	c.finishChunk.Do = func(*store.Tx) { c.closeChunk() }
	defer c.heartbeats.Stop()
	c.Serve(c)
}
