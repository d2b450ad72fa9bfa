package endure

import (
	"fmt"
	"testing"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/streamtest"
)

// streamFlow is the workload's clients of RabbitMQ's stream protocol, which resume in the audit.
type streamFlow struct {
	publisher *streamtest.Publisher
	consumer  *streamtest.Consumer
}

func (f streamFlow) clone() streamFlow {
	if f.publisher == nil {
		return f
	}
	return streamFlow{f.publisher.Clone(), f.consumer.Clone()}
}

// addStreamFlow adds a named publisher, and a consumer that stores its offset.
func (w *workload) addStreamFlow(s *server, setup *client) {
	setup.ask("STREAM flow", "OK")
	f := streamFlow{streamtest.NewPublisher("flow"), streamtest.NewConsumer("flow")}
	must(s.t, f.publisher.Connect(s.dial(s.rabbitStream).Conn))
	must(s.t, f.consumer.Connect(s.dial(s.rabbitStream).Conn))
	w.flow = f
	w.add("", func(n int) error { return f.publisher.PublishUntil(2 * (n + 1)) })
	w.add("", func(n int) error { return f.consumer.ReceiveUntil(streamtest.MessagesIn(2 * (n + 1))) })
}

// audit resumes copies of the clients on a restarted broker, and returns an error if the broker has broken a promise.
func (f streamFlow) audit(t *testing.T, b *broker.Broker) error {
	t.Helper()
	if f.publisher == nil {
		return nil
	}
	s := &server{Broker: b, t: t}
	s.serveRabbitStream()
	defer s.hangUp()
	f = f.clone()
	if err := f.consumer.Connect(s.dial(s.rabbitStream).Conn); err != nil {
		return err
	}
	if err := f.publisher.Connect(s.dial(s.rabbitStream).Conn); err != nil {
		return err
	}
	if err := f.publisher.CheckSequence(); err != nil {
		return err
	}
	total := f.publisher.Sent() + 1
	if err := f.publisher.PublishUntil(total); err != nil {
		return err
	}
	all, err := contents(t, b, "flow")
	if err != nil {
		return err
	} else if len(all) < streamtest.MessagesIn(total) {
		return fmt.Errorf("the flow has %d messages, and %d were confirmed", len(all), streamtest.MessagesIn(total))
	}
	for n, m := range all {
		if string(m.Body) != streamtest.FlowBody(n) {
			return fmt.Errorf("message %d of the flow is %.20q", n, m.Body)
		}
	}
	return nil
}
