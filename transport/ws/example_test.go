package ws_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"

	"nhooyr.io/websocket"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/transport/ws"
)

func check(errs ...error) {
	if err := errors.Join(errs...); err != nil {
		log.Fatal(err)
	}
}

// A progress page may listen to one exchange, and do nothing else.
func ExampleHandler() {
	ctx := context.Background()
	folder, err := os.MkdirTemp("", "coney")
	check(err)
	b, err := broker.Open(filepath.Join(folder, "app.db"))
	check(err)
	check(b.DeclareQueue(ctx, "jobs", queue.Options{}))
	check(b.DeclareExchange(ctx, "progress", broker.ExchangeOptions{Type: "fanout"}))

	server := httptest.NewServer(ws.Handler(b, ws.Options{Rights: &broker.Rights{Read: "^progress$"}}))

	// A real page would use coney.js.
	page, _, err := websocket.Dial(ctx, server.URL, nil) //nolint:bodyclose // The library owns the body.
	check(err)
	printNext := func() {
		_, text, err := page.Read(ctx)
		check(err)
		fmt.Println(string(text))
	}
	check(page.Write(ctx, websocket.MessageText, []byte(`{"op":"subscribe","exchange":"progress"}`)))
	printNext()
	_, err = b.PublishToExchange(ctx, "progress", "cat.jpg", message.Message{Body: []byte("50%")})
	check(err)
	printNext()
	check(page.Write(ctx, websocket.MessageText, []byte(`{"op":"delete-queue","name":"jobs"}`)))
	printNext()

	check(page.CloseNow(), b.Close(), os.RemoveAll(folder))
	server.Close()
	// Output:
	// {"ok":true,"consumer":"c1"}
	// {"op":"msg","consumer":"c1","tag":1,"exchange":"progress","key":"cat.jpg","body":"50%"}
	// {"ok":false,"code":"denied","message":"user \"anonymous\" may not configure \"jobs\" in vhost \"/\""}
}
