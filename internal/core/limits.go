package core

import (
	"cmp"
	"math"
	"time"

	"github.com/coney/coney/internal/core/budget"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/message"
)

// Limits bound what clients can make the broker hold; broker.Limits explains them.
type Limits struct {
	MaxConnections         int           `opt:"max-connections" help:"the most clients at once (default: 16384)"`
	MaxConsumers           int           `opt:"max-consumers" help:"the most consumers on one connection (default: 16384)"`
	MaxTransactionMessages int           `opt:"max-transaction-messages" help:"the most messages in a transaction (default: 250000)"`
	MaxTransactionBytes    int           `opt:"max-transaction-bytes,size" help:"the most that a transaction or a MULTI holds, and all open ones together (default: 128MiB)"`
	MaxOutputBytes         int           `opt:"max-output-bytes,size" help:"how far a live subscriber may fall behind (default: 32MiB)"`
	MaxBufferBytes         int           `opt:"max-buffer-bytes,size" help:"the input and output of all connections together (default: 16 of the largest messages, at least 256MiB)"`
	LoginTimeout           time.Duration `opt:"login-timeout" help:"the time for a handshake, a login, or the head of an HTTP request (default: 10s)"`
	FrameTimeout           time.Duration `opt:"frame-timeout" help:"the time to finish a command, or to send 64KiB more of it (default: 1m)"`
}

// bulkyBytes is the size from which a message counts as large. Large messages are not delivered while the shared output
// budget is crowded.
const bulkyBytes = 256 << 10

// WithDefaults fills in the limits that are not set, or says which cannot work.
func (l Limits) WithDefaults(maxMessageBytes int) (Limits, error) {
	if min(l.MaxConnections, l.MaxConsumers, l.MaxTransactionMessages, l.MaxTransactionBytes, l.MaxOutputBytes, l.MaxBufferBytes) < 0 || min(l.LoginTimeout, l.FrameTimeout) < 0 {
		return l, fault.Invalid("a limit cannot be negative")
	}
	largest := int64(maxMessageBytes)
	if l.MaxBufferBytes != 0 && int64(l.MaxBufferBytes) < max(8*largest, 1<<20) {
		return l, fault.Invalid("the limit on all buffers must be at least 1 MiB, and 8 times the largest message of %d bytes", largest)
	}
	l.MaxConnections, l.MaxConsumers = cmp.Or(l.MaxConnections, 16384), cmp.Or(l.MaxConsumers, 16384)
	l.MaxTransactionMessages, l.MaxTransactionBytes = cmp.Or(l.MaxTransactionMessages, 250_000), cmp.Or(l.MaxTransactionBytes, 128<<20)
	l.MaxOutputBytes, l.MaxBufferBytes = cmp.Or(l.MaxOutputBytes, 32<<20), cmp.Or(l.MaxBufferBytes, int(min(max(256<<20, 16*largest), math.MaxInt)))
	l.LoginTimeout, l.FrameTimeout = cmp.Or(l.LoginTimeout, 10*time.Second), cmp.Or(l.FrameTimeout, time.Minute)
	return l, nil
}

// StallTimeout is how long a client may hold memory without making progress while other clients wait for that memory.
func (l *Limits) StallTimeout() time.Duration { return max(l.FrameTimeout/12, 20*time.Millisecond) }

func (l *Limits) newBudget() *budget.Budget {
	return budget.New(l.MaxConnections, l.MaxBufferBytes, l.MaxTransactionBytes, l.StallTimeout())
}

// Budget returns the memory that the connections share.
func (b *Broker) Budget() *budget.Budget { return b.budget }

func (ch *Channel) checkConsumerLimit() error {
	count, limit := 0, ch.session.broker.config.Limits.MaxConsumers
	for _, other := range ch.session.channels {
		count += len(other.consumers)
	}
	if count >= limit {
		return fault.New(message.ErrLimit, "a connection has at most %d consumers", limit)
	}
	return nil
}

// sharesOutput is a Client whose output counts toward the shared budget.
type sharesOutput interface {
	// Crowded reports whether large messages should wait. The session is woken when they can be sent again.
	Crowded() bool
}

// noteSize remembers that the consumer's source has large messages. That is the best guess at the size of the next
// message, which is not known before it is delivered.
func (c *Consumer) noteSize(bytes int) {
	if c.from == nil {
		return
	}
	b := c.channel.session.broker
	if bytes >= bulkyBytes {
		b.bulky[c.from.id] = true
	} else if len(b.bulky) > 0 {
		if crowded, _ := b.budget.Output.Pressure(); !crowded {
			clear(b.bulky)
		}
	}
}

func (c *Consumer) crowdedOut() bool {
	if c.from == nil || !c.channel.session.broker.bulky[c.from.id] {
		return false
	}
	client, shares := c.channel.session.client.(sharesOutput)
	return shares && client.Crowded()
}
