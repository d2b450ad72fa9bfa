package mqtt_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"path/filepath"
	"sync"

	"github.com/eclipse/paho.golang/paho"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/transport/mqtt"
)

func check(errs ...error) {
	if err := errors.Join(errs...); err != nil {
		log.Fatal(err)
	}
}

// An app takes its sensors' readings from a queue.
func ExampleServe() {
	ctx := context.Background()
	folder, err := os.MkdirTemp("", "coney")
	check(err)
	b, err := broker.Open(filepath.Join(folder, "gateway.db"))
	check(err)
	check(b.DeclareQueue(ctx, "readings", queue.Options{}))
	check(b.Bind(ctx, broker.Binding{Exchange: "amq.topic", Destination: "readings", Key: "sensors.*.temp"}))

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	var serving sync.WaitGroup
	serving.Go(func() { check(mqtt.Serve(b, listener, mqtt.Options{})) })

	// A sensor uses any MQTT client.
	socket, err := net.Dial("tcp", listener.Addr().String())
	check(err)
	sensor := paho.NewClient(paho.ClientConfig{Conn: socket})
	_, err = sensor.Connect(ctx, &paho.Connect{ClientID: "pump-7", CleanStart: true})
	check(err)
	_, err = sensor.Publish(ctx, &paho.Publish{Topic: "sensors/pump-7/temp", QoS: 1, Payload: []byte("21.5")})
	check(err, sensor.Disconnect(&paho.Disconnect{}))

	for reading, err := range b.Consume(ctx, "readings", broker.ConsumeOptions{Count: 1, AutoAck: true}) {
		check(err)
		fmt.Println(reading.Key, string(reading.Body))
	}
	check(b.Close(), os.RemoveAll(folder))
	serving.Wait()
	// Output: sensors.pump-7.temp 21.5
}
