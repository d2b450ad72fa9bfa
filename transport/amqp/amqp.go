// Package amqp serves a broker over AMQP 0-9-1, as RabbitMQ 4 speaks it.
//
//   - A confirm, or any other reply, is sent only after the writes that it reports are synced to disk.
//   - An error carries RabbitMQ's reply code, and closes the channel or the connection as RabbitMQ would.
//   - Bad input ends only the connection that sent it.
//   - Memory is taken for bytes that have arrived, never for a length that was only declared.
//   - The broker stops reading from a client that sends faster than the disk can store.
//
// docs/amqp.md lists what is supported, and every difference from RabbitMQ.
package amqp

import (
	"cmp"
	"math"
	"net"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/server/conn"
)

// Options are a listener's settings. The zero value is the default, which is RabbitMQ's.
type Options struct {
	// AckTimeout closes a channel that leaves a queue's message unacknowledged for this long, unless the queue has a
	// timeout of its own. It is 30 minutes unless set; negative is no limit.
	AckTimeout time.Duration
	// Heartbeat is the interval that clients are offered, in whole seconds. The client's answer sets the interval that
	// is used. Heartbeat is a minute unless set; negative offers none.
	Heartbeat time.Duration
	// MaxChannels is the most channels on a connection, up to 65,535. It is 2,047 unless set.
	MaxChannels int
	// MaxFrameBytes is the largest frame, from 4 KiB to 1 MiB. It is 128 KiB unless set.
	MaxFrameBytes int
}

const (
	smallestFrameLimit = 4 << 10
	largestFrameLimit  = 1 << 20
)

func (o Options) withDefaults() (Options, error) {
	o.AckTimeout = max(cmp.Or(o.AckTimeout, 30*time.Minute), 0)
	o.Heartbeat = max(cmp.Or(o.Heartbeat, time.Minute), 0)
	o.MaxChannels = cmp.Or(o.MaxChannels, 2047)
	o.MaxFrameBytes = cmp.Or(o.MaxFrameBytes, 128<<10)
	switch {
	case o.Heartbeat%time.Second != 0 || o.Heartbeat > math.MaxUint16*time.Second:
		return o, fault.Invalid("the AMQP heartbeat must be whole seconds, at most 65535")
	case o.MaxChannels < 0 || o.MaxChannels > math.MaxUint16:
		return o, fault.Invalid("the most AMQP channels must be from 1 to 65535")
	case o.MaxFrameBytes < smallestFrameLimit || o.MaxFrameBytes > largestFrameLimit:
		return o, fault.Invalid("the largest AMQP frame must be from 4 KiB to 1 MiB")
	}
	return o, nil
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
	shared := conn.NewConn[command](b, conn.PeerOf("amqp", socket), socket)
	timers := &heartbeats{socket: socket, send: shared.Send}
	defer timers.sender.Stop()
	shared.Serve(&connection{
		Conn: shared, options: options, log: b.Config().Log, channels: map[uint16]*channel{},
		parser: parser{
			options: options, loginTimeout: b.Config().Limits.LoginTimeout, heartbeats: timers, push: shared.Push,
			checkSize: b.CheckSize, maxBody: b.Config().MaxMessageBytes,
		},
	})
}
