// Package broker embeds coney in a Go program: one SQLite file, and no port.
//
//   - A call that changes something returns nil only once the change is synced to disk.
//   - Calls from many goroutines share syncs. For one goroutine, [Vhost.PublishBatch] does.
//   - Errors wrap the sentinels of package message. Unless one is [message.ErrOutcomeUnknown], the
//     call changed nothing.
//   - The package never exits, prints, panics on input or changes a setting of the process.
//
// While the broker is open, the process must not open the file or its -shm file by any means but
// SQLite, not even to copy it: closing such a descriptor drops SQLite's locks, and commits can be lost.
//
// The packages under transport serve a broker on the app's own listeners.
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
	// Log gets what an operator should know. Nil logs nothing.
	Log *slog.Logger
	// MaxMessageBytes is the largest body. It is 16 MiB unless set.
	MaxMessageBytes int
	// DedupWindow is how long a deduplication id is remembered. It is an hour unless set.
	DedupWindow time.Duration
	// MaxSize limits the file and its WAL together, in bytes. At the limit, and on a nearly full disk,
	// publishing fails with [message.ErrNoSpace] until there is room again.
	MaxSize int64
	// Sync, unless zero, syncs this often instead of before each call returns. A crash can then lose
	// that much of the latest work, but never the file.
	Sync time.Duration
	// Limits bound what clients can make the broker hold.
	Limits Limits
}

// Broker is an open file. It is safe for concurrent use. The methods of its embedded [Vhost] act in
// the default vhost, "/".
type Broker struct {
	Vhost
	handle
}

// handle lets the transports of this module reach the engine, with core.Of.
type handle = core.Handle

// Open opens the file at path, and creates it if it is missing. If a coney command has the file,
// that gives it up; if a server or another app does, the error wraps [message.ErrLocked].
func Open(path string) (*Broker, error) { return OpenWith(path, Options{}) }

// OpenWith is Open with options.
func OpenWith(path string, options Options) (*Broker, error) {
	return OpenConfig(core.Config{
		Path: path, Log: options.Log, MaxMessageBytes: options.MaxMessageBytes, DedupWindow: options.DedupWindow,
		MaxSize: options.MaxSize, Sync: options.Sync, Limits: core.Limits(options.Limits),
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
	return &Broker{Vhost: Vhost{engine: c, name: core.DefaultVhost}, handle: core.NewHandle(c)}, nil
}

// Close ends the consumers, listeners and connections, waits for their goroutines, and leaves one
// self-contained file. Unacknowledged messages return to their places. It may be called twice.
func (b *Broker) Close() error { return b.engine.Close() }

// Failed is closed when the broker has stopped by itself, after an I/O error or damage to the file, or
// because the file was deleted, moved or replaced. Every call then returns the cause, and so does Close.
// Opening the file again recovers what is sound, unless the cause names another place for the messages.
func (b *Broker) Failed() <-chan struct{} { return b.engine.Failed() }

// Vhost is a namespace of exchanges, queues and streams that shares nothing with the others.
type Vhost struct {
	engine *core.Broker
	name   string
}

// In returns the vhost with this name. If there is none, its methods return [message.ErrNotFound].
func (b *Broker) In(vhost string) *Vhost { return &Vhost{engine: b.engine, name: vhost} }

var app = core.Peer{Protocol: "go", Address: "app", Local: true, Privileged: true, App: true}

func (v *Vhost) do(ctx context.Context, operation func(*store.Tx, *core.Session) error) error {
	return v.engine.Call(ctx, app, v.name, operation)
}

// ask is do for an operation with a result.
func ask[T any](ctx context.Context, v *Vhost, operation func(*store.Tx, *core.Session) (T, error)) (T, error) {
	var result, zero T
	err := v.do(ctx, func(tx *store.Tx, s *core.Session) (err error) {
		result, err = operation(tx, s)
		return err
	})
	if err != nil {
		return zero, err // the loop may still be writing result
	}
	return result, nil
}

// DeclareVhost creates a vhost unless it exists.
func (b *Broker) DeclareVhost(ctx context.Context, name string) error {
	return b.do(ctx, func(tx *store.Tx, s *core.Session) error { return s.DeclareVhost(tx, name) })
}

// DeleteVhost deletes a vhost with all that is in it.
func (b *Broker) DeleteVhost(ctx context.Context, name string) error {
	return b.do(ctx, func(tx *store.Tx, s *core.Session) error { return s.DeleteVhost(tx, name) })
}

// Vhosts returns the names of the vhosts, in order.
func (b *Broker) Vhosts(ctx context.Context) ([]string, error) {
	return ask(ctx, &b.Vhost, func(_ *store.Tx, s *core.Session) ([]string, error) { return s.Vhosts(), nil })
}
