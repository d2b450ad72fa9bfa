package broker

import "time"

// Limits bound the connections and the memory that clients may use. A field that is zero gets its default.
// docs/limits.md says what happens when each limit is reached.
type Limits struct {
	// MaxConnections is the most clients at once, over all listeners. The default is 16,384. Clients of the local
	// socket and of stdio are always accepted.
	MaxConnections int
	// MaxConsumers is the most consumers and subscriptions on one connection. The default is 16,384.
	MaxConsumers int
	// MaxTransactionMessages is the most messages in a transaction or a call of PublishBatch. The default is 250,000.
	MaxTransactionMessages int
	// MaxTransactionBytes limits the size of a transaction, a call of PublishBatch or a Redis MULTI. It also limits the
	// size of all open transactions together. The default is 128 MiB.
	MaxTransactionBytes int
	// MaxOutputBytes is how far a connection's live subscription may fall behind. The default is 32 MiB. At twice this
	// limit, the connection's commands wait.
	MaxOutputBytes int
	// MaxBufferBytes limits the input and output buffers of all connections together. The default is 16 times the
	// largest message, and at least 256 MiB. It cannot be set to less than 8 times the largest message.
	MaxBufferBytes int
	// LoginTimeout is the time allowed for a handshake, a login, or the head of an HTTP request. The default is 10
	// seconds.
	LoginTimeout time.Duration
	// FrameTimeout is the time allowed to finish sending a command, or to send another 64 KiB of it. The default is a
	// minute. When memory is short, a client that stalls for a twelfth of this time is disconnected.
	FrameTimeout time.Duration
}
