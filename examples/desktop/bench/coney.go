package main

import (
	"context"
	"database/sql"
	"errors"
	"path/filepath"
	"slices"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/transport/outbox"
)

type coney struct{ broker *broker.Broker }

func newConey(folder string, options queue.Options) (*coney, error) {
	b, err := broker.Open(filepath.Join(folder, "jobs.db"))
	if err != nil {
		return nil, err
	}
	return &coney{b}, b.DeclareQueue(context.Background(), "jobs", options)
}

func openConey(folder string) (system, error) { return newConey(folder, queue.Options{}) }

// openConeyWithLimit allows three attempts, as goqite does.
func openConeyWithLimit(folder string) (system, error) {
	return newConey(folder, queue.Options{DeliveryLimit: new(int64(2))})
}

func (c *coney) enqueue(ctx context.Context) error {
	_, err := c.broker.Publish(ctx, "jobs", message.Message{Body: body})
	return err
}

func (c *coney) fill(ctx context.Context, jobs int) error {
	for batch := range slices.Chunk(slices.Repeat([]message.Message{{Body: body}}, jobs), 10_000) {
		if _, err := c.broker.PublishBatch(ctx, "jobs", batch); err != nil {
			return err
		}
	}
	return nil
}

func (c *coney) work(ctx context.Context, concurrency int, started func()) error {
	return c.broker.Work(ctx, "jobs", broker.WorkOptions{Concurrency: concurrency}, func(context.Context, broker.Delivery) error {
		started()
		return nil
	})
}

func (c *coney) close() error { return c.broker.Close() }

// throughOutbox enqueues in transactions of an app's own file. Its backlog starts in that file, so its rate includes
// moving the rows.
type throughOutbox struct {
	*coney
	path string
	db   *sql.DB
	box  *outbox.Outbox
	// opened is closed once box is set.
	opened chan struct{}
}

func openOutbox(folder string) (system, error) {
	c, err := newConey(folder, queue.Options{})
	if err != nil {
		return nil, err
	}
	o := &throughOutbox{coney: c, path: filepath.Join(folder, "app.db"), opened: make(chan struct{})}
	creator, err := outbox.Open(c.broker, o.path)
	if err != nil {
		return nil, err
	}
	o.db, err = openSQLite(o.path)
	return o, errors.Join(err, creator.Close())
}

func (o *throughOutbox) enqueue(ctx context.Context) error {
	select {
	case <-o.opened:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	return inTransaction(o.db, 1, func(tx *sql.Tx) error { return o.box.Publish(ctx, tx, "jobs", message.Message{Body: body}) })
}

func (o *throughOutbox) fill(ctx context.Context, jobs int) error {
	return inTransaction(o.db, jobs, func(tx *sql.Tx) error { return outbox.Publish(ctx, tx, "jobs", message.Message{Body: body}) })
}

func (o *throughOutbox) work(ctx context.Context, concurrency int, started func()) (err error) {
	if o.box, err = outbox.Open(o.broker, o.path); err != nil {
		return err
	}
	close(o.opened)
	return o.coney.work(ctx, concurrency, started)
}

func (o *throughOutbox) close() error { return errors.Join(o.coney.close(), o.db.Close()) }
