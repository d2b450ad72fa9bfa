// Package core joins the engines to the store. It holds vhosts, exchanges, sessions and channels, and every rule of
// messaging that is not inside package queue or package stream.
//
// Go programs reach it through package broker, and network clients through the transports. All of them act through a
// [Session], so all are subject to the same rules.
package core

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/coney/coney/internal/core/budget"
	"github.com/coney/coney/internal/core/dedup"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/lock"
	"github.com/coney/coney/queue"
)

// Config is what Open needs. Only Path must be set.
type Config struct {
	Path string
	Role lock.Role
	Log  *slog.Logger
	// Clock is the wall clock, for tests of its steps.
	Clock func() time.Time
	// VFS names a SQLite VFS, for tests of power cuts and I/O errors.
	VFS string
	// Cluster is nil unless the broker is a cluster's leader. In that case the node has locked the file already, and
	// passes its lock in Lock. A broker on an overlay passes [lock.None].
	Cluster Cluster
	Lock    *lock.Lock
	// View, if set, is the file that VFS shows in place of Path. Clients can read that file, but not change it.
	View string
	// ViewName is what the user calls that file. View may be an expanded or migrated copy of it.
	ViewName string
	// Fork says that the file is a scratch copy, which is meant to stay frozen.
	Fork bool

	MaxMessageBytes int
	DedupWindow     time.Duration
	Limits          Limits
	MaxSize         int64
	WhenFull        WhenFull
	Sync            time.Duration
	Gather          time.Duration
}

// These are the defaults of Config, and the upper limit of MaxMessageBytes.
const (
	DefaultMaxMessageBytes = 16 << 20
	DefaultDedupWindow     = time.Hour
	messageBytesLimit      = 512 << 20
)

// commandTidyTime is how long a coney command spends on freeing space before it exits. The work cannot be left to a
// server, since the file might never be served.
const commandTidyTime = 3 * time.Second

// drainTime is how long Close waits for clients to settle their deliveries and disconnect.
const drainTime = time.Second

// Broker is an open file, with the state that is kept in memory for it.
type Broker struct {
	config Config
	lock   *lock.Lock
	store  *store.Store
	budget *budget.Budget

	listeners []ListenAddress

	// Only the loop uses these fields.
	vhosts       map[string]*vhost
	exchanges    map[int64]*Exchange
	destinations map[int64]*Destination
	sessions     map[*Session]struct{}
	vhostIndex   index[*vhost]
	sessionIndex index[*Session]
	app          Session // holds the exclusive queues of the embedding app
	users        users
	schedule     *queue.Schedule
	dedup        *dedup.History
	removals     *removals
	origins      *origins
	forwards     forwards
	routing      router
	interests    map[keyName]*interest
	keyFigures   KeyFigures
	heldKeys     int
	pubSub       pubSub
	mqtt         mqttCounts
	retained     retainedMessages
	mqttDelivery MQTTDelivery   // see MQTTClient.send
	bulky        map[int64]bool // the destinations that have recently delivered a large message
	lastSession  int64
	lastConsumer int64
	nextWarning  int64 // the steady time before which no queue may log another warning about dead letters
	draining     bool
	drained      chan struct{}

	closing   context.Context //nolint:containedctx // It is the broker's own lifetime.
	stop      context.CancelCauseFunc
	yield     func()
	yielded   <-chan struct{}
	mu        sync.Mutex
	workers   sync.WaitGroup
	closeOnce func() error
}

// Open locks the file, creates it if it is missing, and starts the loop.
func Open(config Config) (*Broker, error) {
	if config.Path == "" {
		return nil, fault.Invalid("the file's path is empty")
	}
	if config.MaxMessageBytes < 0 || config.MaxMessageBytes > messageBytesLimit || config.DedupWindow < 0 {
		return nil, fault.Invalid("the largest message must be from 1 byte to 512 MiB, and the deduplication window positive")
	}
	if config.MaxSize != 0 && config.MaxSize < store.SmallestMaxBytes || config.Sync < 0 || config.Sync > time.Hour {
		return nil, fault.Invalid("the file's size limit must be at least 8 MiB, and the time between syncs at most an hour")
	}
	if err := config.checkWear(); err != nil {
		return nil, err
	}
	config.Role = cmp.Or(config.Role, lock.App)
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	config.MaxMessageBytes = cmp.Or(config.MaxMessageBytes, DefaultMaxMessageBytes)
	config.DedupWindow = cmp.Or(config.DedupWindow, DefaultDedupWindow)
	var err error
	if config.Limits, err = config.Limits.WithDefaults(config.MaxMessageBytes); err != nil {
		return nil, err
	}
	if config.Path, err = lock.Resolve(config.Path); err != nil {
		return nil, err
	}
	// A file that is not coney's must not get a lock file beside it, so it is checked first. The check may also fail on
	// a file that another coney is creating, but then a lock file exists.
	if !lock.EverHeld(config.Path) {
		if err := store.Check(config.Path); err != nil && !lock.EverHeld(config.Path) {
			return nil, err
		}
	}
	b := &Broker{config: config, sessions: map[*Session]struct{}{}, drained: make(chan struct{}, 1)}
	b.budget, b.bulky = config.Limits.newBudget(), map[int64]bool{}
	b.interests = map[keyName]*interest{}
	b.lock = config.Lock
	if b.lock == nil {
		if b.lock, err = lock.Acquire(config.Path, config.Role); err != nil {
			return nil, err
		}
	}
	b.store, err = store.Open(b.storeConfig())
	if err != nil {
		return nil, errors.Join(err, b.releaseFile())
	}
	b.lock.OnChange(b.store.CheckPaths)
	yielded := make(chan struct{})
	b.yield, b.yielded = sync.OnceFunc(func() { close(yielded) }), yielded
	b.closing, b.stop = context.WithCancelCause(context.Background())
	b.closeOnce = sync.OnceValue(b.close)
	return b, nil
}

func (c *Config) checkWear() error {
	switch {
	case c.Gather < 0 || c.Gather > store.LongestGather:
		return fault.Invalid("the time for which commits are gathered must be from 0 to %v", store.LongestGather)
	case c.Gather > 0 && (c.Sync > 0 || c.Cluster != nil):
		return fault.Invalid("commits cannot be gathered together with a time between syncs, or in a cluster")
	case c.WhenFull != "" && c.WhenFull != Refuse && c.WhenFull != DropOldest:
		return fault.Invalid("a full file can %s or %s, and not %.64q", Refuse, DropOldest, c.WhenFull)
	}
	return nil
}

func (b *Broker) storeConfig() store.Config {
	c := store.Config{
		Path: b.config.Path, Log: b.config.Log, Clock: b.config.Clock, VFS: b.config.VFS,
		MaxBytes: b.config.MaxSize, SyncInterval: b.config.Sync, Ballast: b.lock, Load: b.load, Drop: b.drop,
		Replicator: b.config.Cluster, Gather: b.config.Gather,
	}
	if b.config.WhenFull == DropOldest {
		c.Evictor = &evictor{broker: b}
	}
	if b.config.Role == lock.Command {
		c.CleanupTime, c.Cleanup = commandTidyTime, b.sweepRemovals
	}
	return c
}

// Config returns the settings in force, with the file's resolved path.
func (b *Broker) Config() *Config { return &b.config }

// Submit queues a job for the loop, or returns why it will never run.
func (b *Broker) Submit(job store.Job) error { return b.store.Submit(job) }

// SubmitBulk is Submit for a large job. Smaller jobs may overtake it.
func (b *Broker) SubmitBulk(job store.Job) error { return b.store.SubmitBulk(job) }

// Closing returns a context that ends when Close begins.
func (b *Broker) Closing() context.Context { return b.closing }

// Failed is closed when the broker has stopped because the file cannot be trusted. Close says why.
func (b *Broker) Failed() <-chan struct{} { return b.store.Failed() }

// Yielded is closed when this broker runs inside a coney command, and a server or an app has asked for the file.
func (b *Broker) Yielded() <-chan struct{} { return b.yielded }

// Enter makes Close wait until leave is called, or returns [store.ErrClosed] if Close has begun.
// A goroutine that serves a listener or a connection calls it first.
func (b *Broker) Enter() (leave func(), err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closing.Err() != nil {
		return nil, store.ErrClosed
	}
	b.workers.Add(1)
	return b.workers.Done, nil
}

// ListenLocally opens the private socket through which coney commands reach this broker.
func (b *Broker) ListenLocally() (net.Listener, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closing.Err() != nil {
		return nil, store.ErrClosed
	}
	return b.lock.Listen()
}

// Close stops the deliveries, gives clients a moment to settle their deliveries, ends their sessions, and releases the
// file. Later calls return the same result.
func (b *Broker) Close() error { return b.closeOnce() }

func (b *Broker) close() error {
	b.mu.Lock()
	b.stop(store.ErrClosed)
	b.mu.Unlock()
	// If these calls fail, the store has stopped and every session has ended already. store.Close returns the cause.
	err := b.onLoop(func(tx *store.Tx) {
		tx.StopGathering()
		b.startDraining(tx)
	})
	if err == nil {
		timeout := time.NewTimer(drainTime)
		select {
		case <-b.drained:
		case <-timeout.C:
		}
		timeout.Stop()
	}
	_ = b.onLoop(func(tx *store.Tx) {
		for _, s := range b.sessionsInOrder() {
			s.End(tx, store.ErrClosed)
		}
	})
	b.workers.Wait()
	return errors.Join(b.store.Close(), b.releaseFile())
}

// Handle is embedded in broker.Broker. Through it the transports reach the Broker inside, with [Of]. Other modules
// cannot, since this package is internal.
type Handle struct{ broker *Broker }

// NewHandle returns a Handle to embed.
func NewHandle(b *Broker) Handle { return Handle{b} }

func (h Handle) core() *Broker { return h.broker }

// Of returns the Broker inside a value that embeds a Handle.
func Of(carrier interface{ core() *Broker }) *Broker { return carrier.core() }

// File returns the path of the file that the broker holds or shows, for code that reads the file directly.
func (b *Broker) File() string { return cmp.Or(b.config.View, b.config.Path) }

// ReadFile lets an administrator read the file on a goroutine that Close interrupts and waits for.
func (s *Session) ReadFile(read func(ctx context.Context, path string)) (*NotYet, error) {
	if err := s.RequireAdmin(); err != nil {
		return nil, err
	}
	return s.broker.InBackground(func(closing context.Context) { read(closing, s.broker.File()) })
}
