package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"maragu.dev/goqite"
	"maragu.dev/goqite/jobs"
)

// goqiteSchema is goqite's schema_sqlite.sql (MIT License, Copyright (c) Maragu ApS), which its users must run themselves.
const goqiteSchema = `create table goqite (
  id text primary key default ('m_' || lower(hex(randomblob(16)))),
  created text not null default (strftime('%Y-%m-%dT%H:%M:%fZ')),
  updated text not null default (strftime('%Y-%m-%dT%H:%M:%fZ')),
  queue text not null,
  body blob not null,
  timeout text not null default (strftime('%Y-%m-%dT%H:%M:%fZ')),
  received integer not null default 0,
  priority integer not null default 0
) strict;
create trigger goqite_updated_timestamp after update on goqite begin
  update goqite set updated = strftime('%Y-%m-%dT%H:%M:%fZ') where id = old.id;
end;
create index goqite_queue_priority_created_idx on goqite (queue, priority desc, created);`

type goqiteSystem struct {
	db           *sql.DB
	queue        *goqite.Queue
	pollInterval time.Duration // zero is goqite's default
}

func goqiteOpener(pollInterval time.Duration) func(string) (system, error) {
	return func(folder string) (system, error) {
		db, err := openSQLite(filepath.Join(folder, "jobs.db"))
		if err != nil {
			return nil, err
		}
		_, err = db.Exec(goqiteSchema)
		return &goqiteSystem{db, goqite.New(goqite.NewOpts{DB: db, Name: "jobs"}), pollInterval}, err
	}
}

func (g *goqiteSystem) enqueue(ctx context.Context) error {
	_, err := jobs.Create(ctx, g.queue, "noop", goqite.Message{Body: body})
	return err
}

func (g *goqiteSystem) fill(ctx context.Context, count int) error {
	return inTransaction(g.db, count, func(tx *sql.Tx) error {
		_, err := jobs.CreateTx(ctx, tx, g.queue, "noop", goqite.Message{Body: body})
		return err
	})
}

func (g *goqiteSystem) work(ctx context.Context, concurrency int, started func()) error {
	runner := jobs.NewRunner(jobs.NewRunnerOpts{Limit: concurrency, PollInterval: g.pollInterval, Queue: g.queue})
	runner.Register("noop", func(context.Context, []byte) error {
		started()
		return nil
	})
	runner.Start(ctx)
	var left int
	err := g.db.QueryRow(`select count(*) from goqite`).Scan(&left)
	if left > 0 {
		return fmt.Errorf("goqite has left %d jobs", left)
	}
	return err
}

func (g *goqiteSystem) close() error { return g.db.Close() }

// openSQLite opens a file with coney's durability. It has one connection, as in goqite's own examples.
func openSQLite(path string) (*sql.DB, error) {
	db, err := sql.Open("sqlite", path+"?_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_pragma=fullfsync(ON)&_pragma=busy_timeout(5000)")
	if err == nil {
		db.SetMaxOpenConns(1)
	}
	return db, err
}

func inTransaction(db *sql.DB, times int, do func(*sql.Tx) error) error {
	tx, err := db.Begin()
	if err != nil {
		return err
	}
	for range times {
		if err := do(tx); err != nil {
			return errors.Join(err, tx.Rollback())
		}
	}
	return tx.Commit()
}
