// Command desktop is a photo app that backs up its photos in the background, and loses no job when it quits or crashes.
// Give it folders of photos to add, and stop it with Ctrl-C.
package main

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"time"

	_ "modernc.org/sqlite"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/transport/outbox"
)

var db = must(sql.Open("sqlite", "photos.db?_pragma=busy_timeout(5000)"))

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	b := must(broker.Open("jobs.db"))
	check(b.SetQueue(ctx, "failed", queue.Options{}))
	check(b.SetQueue(ctx, "backups", queue.Options{DeliveryLimit: new(int64(10)), RetryDelay: time.Second, DeadLetterKey: new("failed")}))
	check(b.SetQueue(ctx, "upkeep", queue.Options{}))
	check(b.SetSchedule(ctx, "nightly", broker.Schedule{Cron: "0 3 * * *", Target: "upkeep"}))
	box := must(outbox.Open(b, "photos.db"))
	must(db.Exec(`CREATE TABLE IF NOT EXISTS photos (path TEXT PRIMARY KEY CHECK (path LIKE '%.jpg'), backup TEXT)`))
	check(os.MkdirAll("backups", 0o755))

	var workers sync.WaitGroup
	workers.Go(func() {
		check(b.Work(ctx, "backups", broker.WorkOptions{Concurrency: 4, Timeout: time.Minute}, backUp))
	})
	workers.Go(func() { check(b.Work(ctx, "upkeep", broker.WorkOptions{}, optimize)) })
	for _, folder := range os.Args[1:] {
		if err := addPhotos(ctx, box, folder); err != nil {
			fmt.Printf("did not add %s: %v\n", folder, err)
		}
	}
	workers.Wait()
	check(errors.Join(b.Close(), db.Close()))
}

// addPhotos saves the rows and their jobs in one transaction, so a photo has both or neither.
func addPhotos(ctx context.Context, box *outbox.Outbox, folder string) error {
	tx := must(db.Begin())
	for _, file := range must(os.ReadDir(folder)) {
		path := filepath.Join(folder, file.Name())
		if _, err := tx.Exec(`INSERT INTO photos (path) VALUES (?)`, path); err != nil {
			return errors.Join(err, tx.Rollback())
		}
		if err := box.Publish(ctx, tx, "backups", message.Message{Body: []byte(path)}); err != nil {
			return errors.Join(err, tx.Rollback())
		}
	}
	return tx.Commit()
}

// backUp runs again if the app is killed before the job is acknowledged, so running it twice must do no harm.
func backUp(ctx context.Context, job broker.Delivery) error {
	path := string(job.Body)
	photo, err := os.ReadFile(path)
	if err != nil {
		return err // the job is tried again later
	} else if len(photo) == 0 {
		return broker.Permanent(fmt.Errorf("%s is empty", path))
	}
	backup := fmt.Sprintf("backups/%x.jpg", sha256.Sum256(photo))
	if err := os.WriteFile(backup, photo, 0o644); err != nil {
		return err
	}
	fmt.Println("backed up", path)
	_, err = db.ExecContext(ctx, `UPDATE photos SET backup = ? WHERE path = ?`, backup, path)
	return err
}

func optimize(ctx context.Context, _ broker.Delivery) error {
	_, err := db.ExecContext(ctx, `PRAGMA optimize`)
	return err
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
