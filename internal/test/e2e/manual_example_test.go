package e2e_test

// The manual's blocks of Go are excerpts of these examples. TestTheManualsExamples checks that they still are.

import (
	"bufio"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
	"github.com/coney/coney/transport/forward"
	"github.com/coney/coney/transport/line"
	"github.com/coney/coney/transport/outbox"
	"github.com/coney/coney/transport/ws"
)

func check(errs ...error) {
	if err := errors.Join(errs...); err != nil {
		log.Fatal(err)
	}
}

// inEmptyFolder returns a context, and a function that ends it. Until leave is called, the process is in a new folder.
func inEmptyFolder() (ctx context.Context, quit, leave func()) {
	before, err := os.Getwd()
	check(err)
	folder, err := os.MkdirTemp("", "coney-manual")
	check(err, os.Chdir(folder))
	ctx, quit = context.WithTimeout(context.Background(), time.Minute)
	return ctx, quit, func() {
		quit()
		check(os.Chdir(before), os.RemoveAll(folder))
	}
}

func withBroker(run func(ctx context.Context, quit func(), b *broker.Broker)) {
	ctx, quit, leave := inEmptyFolder()
	defer leave()
	b, err := broker.Open("jobs.db")
	check(err)
	run(ctx, quit, b)
	check(b.Close())
}

func Example_theManualsFirstJob() {
	ctx, quit, leave := inEmptyFolder()
	defer leave()
	resize := func(_ context.Context, body []byte) error {
		defer quit()
		_, err := fmt.Printf("%s\n", body)
		return err
	}

	b, err := broker.Open("app.db")
	check(err)
	err = b.DeclareQueue(ctx, "jobs", queue.Options{})
	check(err)
	_, err = b.Publish(ctx, "jobs", message.Message{Body: []byte("resize 42")})
	check(err)
	err = b.Work(ctx, "jobs", broker.WorkOptions{Concurrency: 4}, func(ctx context.Context, job broker.Delivery) error {
		return resize(ctx, job.Body) // after an error, the job is retried
	})
	check(err, b.Close())
	// Output: resize 42
}

func consumeJobs(ctx context.Context, work func([]byte) error) error {
	b, err := broker.Open("app.db")
	if err != nil {
		return err
	}
	defer b.Close() //nolint:errcheck // The manual keeps this short.

	if err := b.DeclareQueue(ctx, "jobs", queue.Options{}); err != nil {
		return err
	}
	if _, err := b.Publish(ctx, "jobs", message.Message{Body: []byte("resize 42")}); err != nil {
		return err
	}
	for d, err := range b.Consume(ctx, "jobs", broker.ConsumeOptions{}) {
		if err != nil {
			return err // the context ended, the queue was deleted, or the broker closed
		}
		if err := work(d.Body); err != nil {
			return err // the message returns to its place
		}
		if err := d.Ack(); err != nil {
			return err
		}
	}
	return nil
}

func Example_theManualsConsumer() {
	ctx, quit, leave := inEmptyFolder()
	defer leave()
	fmt.Println(consumeJobs(ctx, func(body []byte) error {
		fmt.Printf("%s\n", body)
		quit()
		return nil
	}))
	// Output:
	// resize 42
	// context canceled
}

func Example_theManualsOutbox() {
	withBroker(func(ctx context.Context, quit func(), b *broker.Broker) {
		const path = "a.jpg"
		backUp := func(_ context.Context, path string) error {
			defer quit()
			_, err := fmt.Println("backed up", path)
			return err
		}
		check(b.SetQueue(ctx, "backups", queue.Options{}))
		box, err := outbox.Open(b, "photos.db") // creates the table, and publishes its rows until box or b is closed
		check(err)
		db, err := sql.Open("sqlite", "photos.db")
		check(err)
		_, err = db.Exec(`CREATE TABLE photos (path TEXT)`)
		check(err)

		tx, err := db.Begin()
		check(err)
		_, err = tx.Exec(`INSERT INTO photos (path) VALUES (?)`, path)
		check(err)
		err = box.Publish(ctx, tx, "backups", message.Message{Body: []byte(path)})
		check(err)
		err = tx.Commit()
		check(err)

		err = b.Work(ctx, "backups", broker.WorkOptions{Concurrency: 4, Timeout: time.Minute},
			func(ctx context.Context, job broker.Delivery) error {
				return backUp(ctx, string(job.Body))
			})
		check(err, db.Close())
	})
	// Output: backed up a.jpg
}

func Example_theManualsRequest() {
	withBroker(func(ctx context.Context, quit func(), b *broker.Broker) {
		check(b.DeclareQueue(ctx, "sizes", queue.Options{}))
		go func() {
			reply, err := b.Request(ctx, "sizes", message.Message{Body: []byte("a.jpg")})
			check(err)
			fmt.Printf("%s\n", reply.Body)
			quit()
		}()
		check(b.Work(ctx, "sizes", broker.WorkOptions{}, func(ctx context.Context, job broker.Delivery) error {
			return job.Reply(ctx, message.Message{Body: []byte("640x480")}) // in the handler
		}))
	})
	// Output: 640x480
}

// printHandshake opens a WebSocket to a handler, and prints the status of the answer.
func printHandshake(handler http.Handler, cookie string) {
	server := httptest.NewServer(handler)
	defer server.Close()
	conn, err := net.Dial("tcp", server.Listener.Addr().String())
	check(err)
	defer conn.Close()
	_, err = fmt.Fprintf(conn, "GET /ws HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"+
		"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nCookie: %s\r\n\r\n", cookie)
	check(err)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	check(err)
	fmt.Println(response.Status)
	check(response.Body.Close())
}

func Example_theManualsPage() {
	withBroker(func(ctx context.Context, _ func(), b *broker.Broker) {
		err := b.DeclareExchange(ctx, "progress", broker.ExchangeOptions{Type: broker.Topic})
		check(err)
		http.Handle("/ws", ws.Handler(b, ws.Options{Rights: &broker.Rights{Read: "^progress$"}}))
		printHandshake(http.DefaultServeMux, "")
		_, err = b.PublishToExchange(ctx, "progress", "backup", message.Message{Body: []byte("a.jpg")}) // in a job's handler
		check(err)

		userOfCookie := func(r *http.Request) (string, error) {
			cookie, err := r.Cookie("user")
			if err != nil {
				return "", err
			}
			return cookie.Value, nil
		}
		options := ws.Options{Identify: func(r *http.Request) (ws.Identity, error) {
			name, err := userOfCookie(r) // the app's own login; an error refuses the client with 403
			own := "^progress\\." + regexp.QuoteMeta(name) + "$"
			return ws.Identity{Name: name, Rights: broker.Rights{Read: own}}, err
		}}
		printHandshake(ws.Handler(b, options), "user=ada")
		printHandshake(ws.Handler(b, options), "")
	})
	// Output:
	// 101 Switching Protocols
	// 101 Switching Protocols
	// 403 Forbidden
}

func Example_theManualsForwardingRule() {
	stopped := make(chan error)
	withBroker(func(ctx context.Context, _ func(), b *broker.Broker) {
		hub, err := broker.Open("hub.db")
		check(err)
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		check(err, b.DeclareStream(ctx, "temps", stream.Options{}), hub.DeclareStream(ctx, "temps", stream.Options{}))
		go func() { stopped <- line.Serve(hub, listener) }()
		hubAddress := listener.Addr().String()

		err = b.DeclareForward(ctx, "temps", "coney://"+hubAddress, broker.ForwardOptions{Origin: "pump-7"})
		check(err)
		go func() { stopped <- forward.Run(b) }()

		_, err = b.Publish(ctx, "temps", message.Message{Body: []byte("21.5")})
		check(err)
		for entry, err := range hub.Consume(ctx, "temps", broker.ConsumeOptions{From: stream.First(), Count: 1}) {
			check(err)
			fmt.Printf("%s\n", entry.Body)
		}
		check(hub.Close())
	})
	check(<-stopped, <-stopped)
	// Output: 21.5
}
