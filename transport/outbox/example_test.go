package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/transport/outbox"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func Example() {
	ctx := context.Background()
	folder, err := os.MkdirTemp("", "photos")
	check(err)
	b, err := broker.Open(filepath.Join(folder, "jobs.db"))
	check(err)
	check(b.DeclareQueue(ctx, "thumbnails", queue.Options{}))
	box, err := outbox.Open(b, filepath.Join(folder, "photos.db"))
	check(err)
	db, err := sql.Open("sqlite", filepath.Join(folder, "photos.db"))
	check(err)

	// The photo and its job are committed together.
	tx, err := db.BeginTx(ctx, nil)
	check(err)
	_, err = tx.ExecContext(ctx, `CREATE TABLE photos (name TEXT); INSERT INTO photos VALUES ('cat.jpg')`)
	check(err)
	check(box.Publish(ctx, tx, "thumbnails", message.Message{Body: []byte("cat.jpg")}))
	check(tx.Commit())

	for job, err := range b.Consume(ctx, "thumbnails", broker.ConsumeOptions{Count: 1, AutoAck: true}) {
		check(err)
		fmt.Printf("%s\n", job.Body)
	}
	check(errors.Join(b.Close(), db.Close(), os.RemoveAll(folder)))
	// Output: cat.jpg
}
