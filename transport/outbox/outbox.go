// Package outbox publishes the rows of a table in an app's own SQLite file. The app can then save its data and enqueue
// a job in one transaction. docs/outbox.md describes the table.
//
//   - Each committed row is published exactly once, and the rows for one queue in the order of their ids. That holds
//     through a crash of either side, and when the app's file is restored from a backup.
//   - A row that cannot be published stays in the table and is tried again. Only later rows for the same queue wait.
//   - Between [Open] and [Outbox.Close] the app's file is only read, so the app's writes meet no lock. Published rows
//     are deleted by those two calls, and by [Outbox.Publish] in the app's own transactions.
package outbox

import (
	"context"
	"database/sql"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store/lock"
	"github.com/coney/coney/message"
)

// Options are an outbox's settings. The zero value is the default.
type Options struct {
	// DB, if set, is the app's own pool on the file, and the outbox opens no connection itself. It must be set if the
	// app's driver is not built on modernc.org/sqlite. Two SQLite libraries in one process do not see each other's
	// locks, and would damage the file.
	DB *sql.DB
	// SwitchToWAL puts a file that has another journal mode in WAL mode, and logs a warning. By default such a file is
	// refused, because reading it would block the app's commits. An empty file is always put in WAL mode.
	SwitchToWAL bool
	// PruneEvery, if not zero, deletes the published rows at this interval. That takes the file's write lock, so the app
	// must set a busy timeout and begin its writing transactions with BEGIN IMMEDIATE.
	PruneEvery time.Duration
}

// Outbox moves the rows of one file to a broker. It is safe for concurrent use.
type Outbox struct {
	stop      context.CancelFunc
	stopped   chan struct{}
	closeErr  error // it is set before stopped is closed
	changed   chan struct{}
	flushes   chan chan error
	published *publishedRows
}

// Open creates the file at path and its table coney_outbox if they are missing, and starts to move the table's rows.
// Call it before the app starts to write, since Open may write too.
func Open(b *broker.Broker, path string) (*Outbox, error) { return OpenWith(b, path, Options{}) }

// OpenWith is Open with options.
func OpenWith(b *broker.Broker, path string, options Options) (_ *Outbox, err error) {
	if path == "" || path == ":memory:" {
		return nil, fault.Invalid("an outbox needs the path of a file")
	}
	if options.PruneEvery < 0 {
		return nil, fault.Invalid("the time between prunings must not be negative")
	}
	if path, err = lock.Resolve(path); err != nil {
		return nil, err
	}
	coreBroker := core.Of(b)
	if err := checkPath(path, coreBroker.Config().Path); err != nil {
		return nil, err
	}
	if err := coreBroker.CheckOutbox(context.Background()); err != nil {
		return nil, err
	}
	leave, err := coreBroker.Enter()
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(coreBroker.Closing())
	o := &Outbox{
		stop: stop, stopped: make(chan struct{}), changed: make(chan struct{}, 1), flushes: make(chan chan error),
		published: &publishedRows{},
	}
	m := &mover{
		broker: coreBroker, path: path, options: options, published: o.published,
		log: coreBroker.Config().Log.With("outbox", path),
	}
	if err := m.start(ctx); err != nil {
		stop()
		leave()
		return nil, err
	}
	go func() {
		defer leave()
		defer close(o.stopped)
		m.run(ctx, o.changed, o.flushes)
		o.closeErr = m.finish()
	}()
	return o, nil
}

// Flush waits until every row that was committed before the call has been published or held.
func (o *Outbox) Flush(ctx context.Context) error {
	result := make(chan error, 1)
	select {
	case o.flushes <- result:
	case <-o.stopped:
		return errClosed
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

var errClosed = fault.New(message.ErrClosed, "the outbox is closed")

// Close stops the outbox. It first spends up to two seconds on moving the last rows and deleting the published ones.
// Closing the broker does the same. It is safe to call Close twice.
func (o *Outbox) Close() error {
	o.stop()
	<-o.stopped
	return o.closeErr
}
