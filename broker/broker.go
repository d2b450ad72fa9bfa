// Package broker embeds coney in a Go program. The broker keeps everything in one SQLite file, and opens no port.
//
//	b, err := broker.Open("app.db")
//	if err != nil {
//		return err
//	}
//	defer b.Close()
//
//	if err := b.DeclareQueue(ctx, "jobs", queue.Options{}); err != nil {
//		return err
//	}
//	if _, err := b.Publish(ctx, "jobs", message.Message{Body: []byte("a.jpg")}); err != nil {
//		return err
//	}
//	return b.Work(ctx, "jobs", broker.WorkOptions{Concurrency: 4}, func(ctx context.Context, d broker.Delivery) error {
//		return resize(ctx, string(d.Body)) // nil acknowledges the job, and an error has it tried again
//	})
//
// # Where to start
//
// A [Broker] has all the methods of [Vhost], and they are listed under that type:
//
//   - Declare: [Vhost.DeclareQueue], [Vhost.DeclareStream], [Vhost.DeclareExchange] and [Vhost.Bind].
//   - Send: [Vhost.Publish], [Vhost.PublishBatch], [Vhost.Request] and [Vhost.SetSchedule].
//   - Receive: [Vhost.Work] for jobs, [Vhost.Consume] for a loop over a queue or a stream, and [Vhost.Subscribe] for
//     live messages.
//   - Look after jobs: [Vhost.Job], [Vhost.CancelJob], [Vhost.Redrive] and [Vhost.SetQueue].
//
// To enqueue a job in a transaction of the app's own database, see package
// [github.com/coney/coney/transport/outbox].
//
// # Promises
//
//   - A call that changes something returns nil only after the change is synced to disk.
//   - Calls from different goroutines share syncs. To store many messages with one sync from a single goroutine, use
//     [Vhost.PublishBatch].
//   - Errors wrap the sentinels of package message. A call that fails has changed nothing, unless its error wraps
//     [message.ErrOutcomeUnknown].
//   - The package never exits, prints, panics on input or changes a setting of the process.
//
// While the broker is open, the process must not open the file or its -shm file except through SQLite, not even to copy
// it. Closing any other descriptor for these files drops SQLite's locks, and commits can be lost.
//
// The packages under transport serve a broker to other programs, on listeners that the app provides.
package broker

import (
	"context"
	"log/slog"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
)

// Options are a broker's settings. The zero value is the default.
type Options struct {
	// Log receives warnings and other events that an operator should see. If it is nil, nothing is logged.
	Log *slog.Logger
	// MaxMessageBytes is the size of the largest body. The default is 16 MiB.
	MaxMessageBytes int
	// DedupWindow is how long a deduplication id is remembered. The default is an hour.
	DedupWindow time.Duration
	// MaxSize limits the size of the file and its write-ahead log together, in bytes. At the limit, and on a nearly
	// full disk, publishing fails with [message.ErrNoSpace] until there is room again.
	MaxSize int64
	// WhenFull says what happens at MaxSize and on a nearly full disk. The default is [WhenFullRefuse].
	WhenFull WhenFull
	// Sync, if not zero, makes the broker sync at this interval instead of before each call returns. A crash can then
	// lose the writes of the last interval, but does not damage the file.
	Sync time.Duration
	// Gather, if not zero, is the least time between two commits, up to 5 seconds. Calls that change something wait for
	// the next commit, so a crash loses nothing that was confirmed, and the disk gets far fewer writes. A thousand
	// messages, or half a MiB, are committed without waiting. Gather cannot be set together with Sync.
	Gather time.Duration
	// Limits bound the connections and the memory that clients may use.
	Limits Limits
}

// WhenFull says what a broker does when its file has no more room.
type WhenFull string

// The values of [Options.WhenFull].
const (
	// WhenFullRefuse refuses new messages, and loses none.
	WhenFullRefuse WhenFull = "refuse"
	// WhenFullDropOldest drops the oldest entries of all streams, whether or not they have been read or forwarded. Queues
	// and lists lose nothing. New messages are refused if the streams have too little to give.
	WhenFullDropOldest WhenFull = "drop-oldest"
)

// Broker is a running broker on an open file. It is safe for concurrent use.
//
// Its everyday methods come from the embedded [Vhost], and act in the default vhost, "/":
//
//	b.DeclareQueue(ctx, name, options)   // create a queue
//	b.Publish(ctx, name, m)              // store a message
//	b.Work(ctx, name, options, handler)  // run a handler for each job, with retries
//	b.Consume(ctx, name, options)        // range over the messages of a queue or a stream
//	b.Subscribe(ctx, exchange, options)  // range over live messages
//
// See [Vhost.Publish], [Vhost.Work] and [Vhost.Consume], or run "go doc broker.Vhost" for them all. The methods below are
// about the broker as a whole.
type Broker struct {
	Vhost
	handle
}

// handle lets the transports of this module reach the core.Broker, with core.Of.
type handle = core.Handle

// Open opens the file at path, and creates it if it is missing. If a coney command holds the file, the command hands
// the file over. If a server or another app holds it, the error wraps [message.ErrLocked].
func Open(path string) (*Broker, error) { return OpenWith(path, Options{}) }

// OpenWith is Open with options.
func OpenWith(path string, options Options) (*Broker, error) {
	return OpenConfig(core.Config{
		Path: path, Log: options.Log, MaxMessageBytes: options.MaxMessageBytes, DedupWindow: options.DedupWindow,
		MaxSize: options.MaxSize, Sync: options.Sync, Limits: core.Limits(options.Limits),
		WhenFull: core.WhenFull(options.WhenFull), Gather: options.Gather,
	})
}

// OpenConfig is for coney's own commands and tests, which have more settings than an app. Other modules
// cannot name its argument's type, and it is not part of the promised API.
func OpenConfig(config core.Config) (*Broker, error) {
	if config.Path == ":memory:" {
		return nil, fault.Invalid("a broker needs a file; in a test, put it in a temporary folder")
	}
	c, err := core.Open(config)
	if err != nil {
		return nil, err
	}
	return &Broker{Vhost: Vhost{coreBroker: c, name: core.DefaultVhost}, handle: core.NewHandle(c)}, nil
}

// Close ends all consumers, listeners and connections, and waits for their goroutines. Unacknowledged messages return
// to their queues. Afterwards all the data is in the one file. It is safe to call Close twice.
func (b *Broker) Close() error { return b.coreBroker.Close() }

// Failed returns a channel that is closed if the broker stops by itself. That happens after an I/O error, when the file
// is damaged, and when the file is deleted, moved or replaced. Every call, including Close, then returns the cause.
//
// Open the file again to continue with its undamaged messages. If the messages were saved to another path, the error
// names that path.
func (b *Broker) Failed() <-chan struct{} { return b.coreBroker.Failed() }

// Vhost is a namespace of exchanges, queues and streams that shares nothing with the others. A [Broker] has the methods
// of the default one.
type Vhost struct {
	coreBroker *core.Broker
	name       string
}

// In returns the vhost with this name. If no such vhost exists, the result's methods return [message.ErrNotFound].
func (b *Broker) In(vhost string) *Vhost { return &Vhost{coreBroker: b.coreBroker, name: vhost} }

var app = core.Peer{Protocol: "go", Address: "app", Local: true, Privileged: true, App: true}

func (v *Vhost) do(ctx context.Context, operation func(*store.Tx, *core.Session) error) error {
	return v.coreBroker.Call(ctx, app, v.name, operation)
}

// ask is like do, for an operation that has a result.
func ask[T any](ctx context.Context, v *Vhost, operation func(*store.Tx, *core.Session) (T, error)) (T, error) {
	var result, zero T
	err := v.do(ctx, func(tx *store.Tx, s *core.Session) (err error) {
		result, err = operation(tx, s)
		return err
	})
	if err != nil {
		return zero, err // the store's loop may still be writing to result
	}
	return result, nil
}

// collect reads a whole listing. It reads a few items at a time, so that the broker serves other clients in between.
func collect[T any](ctx context.Context, v *Vhost, listing core.Listing[T]) (all []T, _ error) {
	reader := listing.Reader()
	for more := true; more; {
		some, err := ask(ctx, v, func(tx *store.Tx, s *core.Session) (some []T, err error) {
			some, more, err = reader.Read(tx, s)
			return some, err
		})
		if err != nil {
			return nil, err
		}
		all = append(all, some...)
	}
	return all, nil
}

func convert[From, To any](all []From, one func(From) To) []To {
	var converted []To
	for _, item := range all {
		converted = append(converted, one(item))
	}
	return converted
}

// DeclareVhost creates a vhost unless it exists.
func (b *Broker) DeclareVhost(ctx context.Context, name string) error {
	return b.do(ctx, func(tx *store.Tx, s *core.Session) error { return s.DeclareVhost(tx, name) })
}

// DeleteVhost deletes a vhost and everything in it.
func (b *Broker) DeleteVhost(ctx context.Context, name string) error {
	return b.do(ctx, func(tx *store.Tx, s *core.Session) error { return s.DeleteVhost(tx, name) })
}

// Vhosts returns the names of the vhosts, sorted.
func (b *Broker) Vhosts(ctx context.Context) ([]string, error) {
	return ask(ctx, &b.Vhost, func(_ *store.Tx, s *core.Session) ([]string, error) { return s.Vhosts(), nil })
}
