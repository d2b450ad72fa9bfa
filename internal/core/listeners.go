package core

import "net/netip"

// ListenAddress is a TCP address at which the broker's process accepts clients.
type ListenAddress struct {
	// Protocol is the name of the listener's flag, such as amqp or amqp-tls.
	Protocol string
	Address  netip.AddrPort
}

// SetListeners records where the process listens. Call it before serving, and do not change the slice afterwards.
func (b *Broker) SetListeners(all []ListenAddress) { b.listeners = all }

// Listeners returns what SetListeners has recorded. That is nothing in an app, which opens its own listeners, and in a
// cluster, whose nodes each have their own.
func (b *Broker) Listeners() []ListenAddress { return b.listeners }
