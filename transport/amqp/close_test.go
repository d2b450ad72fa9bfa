package amqp_test

import (
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/transport/amqp"
)

func TestACleanCloseIsNoErrorToTheClient(t *testing.T) {
	url := listen(t, brokertest.Open(t), amqp.Options{})
	for range 200 {
		conn, err := amqp091.Dial(url)
		brokertest.Must(t, err)
		reported := conn.NotifyClose(make(chan *amqp091.Error, 1))
		brokertest.Must(t, conn.Close())
		if e := <-reported; e != nil {
			t.Fatalf("the client reported %v", e)
		}
	}
}

func TestAfterCloseOkTheBrokerWaitsForTheClientToHangUp(t *testing.T) {
	inVirtualTime(t, func(r *raw) {
		r.open(0).call(method(0, 10, 50, u16(200), short(""), u32(0)), "10.51")
		start := time.Now()
		if got, _ := r.read(); got != "closed" {
			t.Errorf("got %s", got)
		}
		r.expectAfter(start, 30*time.Second, 30*time.Second)
	})
}
