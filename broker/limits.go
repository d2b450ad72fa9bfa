package broker

import "time"

// Limits bound what clients can make the broker hold. A field that is zero has its default.
// docs/limits.md says what happens at each.
type Limits struct {
	// MaxConnections is the most clients at once, over all listeners: 16,384. The file's owner always gets in.
	MaxConnections int
	// MaxConsumers is the most consumers and subscriptions on one connection: 16,384.
	MaxConsumers int
	// MaxTransactionMessages is the most messages in a transaction or a batch: 250,000.
	MaxTransactionMessages int
	// MaxTransactionBytes is the most that one of those or a MULTI holds, and all that are open together: 128 MiB.
	MaxTransactionBytes int
	// MaxOutputBytes is how far a connection's live subscription may fall behind: 32 MiB. At twice as
	// much, the connection's commands wait.
	MaxOutputBytes int
	// MaxBufferBytes bounds the input and output of all connections together: 16 times the largest
	// message, and at least 256 MiB. It cannot be less than 8 times the largest message.
	MaxBufferBytes int
	// LoginTimeout is the time for a handshake, a login, or the head of an HTTP request: 10 seconds.
	LoginTimeout time.Duration
	// FrameTimeout is the time to finish a command that has begun, or to send 64 KiB more of it: a
	// minute. A client gets a twelfth of that while it holds memory for which others wait.
	FrameTimeout time.Duration
}
