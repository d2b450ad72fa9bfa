package forward_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"path/filepath"
	"sync"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
	"github.com/coney/coney/transport/forward"
	"github.com/coney/coney/transport/line"
)

func check(errs ...error) {
	if err := errors.Join(errs...); err != nil {
		log.Fatal(err)
	}
}

func ExampleRun() {
	ctx := context.Background()
	folder, err := os.MkdirTemp("", "coney")
	check(err)
	device, err := broker.Open(filepath.Join(folder, "device.db"))
	check(err)
	hub, err := broker.Open(filepath.Join(folder, "hub.db"))
	check(err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err, device.DeclareStream(ctx, "temps", stream.Options{}), hub.DeclareStream(ctx, "temps", stream.Options{}))

	check(device.DeclareForward(ctx, "temps", "coney://"+listener.Addr().String(), broker.ForwardOptions{Origin: "pump-7"}))
	var running sync.WaitGroup
	running.Go(func() { check(forward.Run(device)) })
	running.Go(func() { check(line.Serve(hub, listener)) })

	_, err = device.Publish(ctx, "temps", message.Message{Body: []byte("21.5")})
	check(err)
	for entry, err := range hub.Consume(ctx, "temps", broker.ConsumeOptions{From: stream.First(), Count: 1}) {
		check(err)
		fmt.Println(string(entry.Body))
	}
	check(device.Close(), hub.Close(), os.RemoveAll(folder))
	running.Wait()
	// Output: 21.5
}
