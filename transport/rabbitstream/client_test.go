package rabbitstream

import (
	"bufio"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
	sections "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
	stockmessage "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/message"
	stock "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"

	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/transport/amqp"
	"github.com/coney/coney/transport/line"
)

// The tests in this file use RabbitMQ's own client for Go.

func (s *server) environment() *stock.Environment {
	s.tb.Helper()
	env, err := stock.NewEnvironment(stock.NewEnvironmentOptions().SetUri("rabbitmq-stream://guest:guest@" + s.address + "/"))
	must(s.tb, err)
	s.tb.Cleanup(func() { _ = env.Close() })
	return env
}

func receive[T any](tb testing.TB, from <-chan T) (value T) {
	tb.Helper()
	select {
	case value = <-from:
	case <-time.After(30 * time.Second):
		tb.Fatal("nothing has arrived")
	}
	return value
}

// send publishes messages to "s", and waits for their confirms.
func send(tb testing.TB, env *stock.Environment, options *stock.ProducerOptions, messages ...stockmessage.StreamMessage) {
	tb.Helper()
	producer, err := env.NewProducer("s", options)
	must(tb, err)
	confirms := producer.NotifyPublishConfirmation()
	must(tb, producer.BatchSend(messages))
	for left := len(messages); left > 0; {
		for _, status := range receive(tb, confirms) {
			must(tb, status.GetError())
			left -= 1 + len(status.LinkedMessages())
		}
	}
}

func consume(tb testing.TB, env *stock.Environment, options *stock.ConsumerOptions) <-chan *sections.Message {
	tb.Helper()
	got := make(chan *sections.Message, 1000)
	_, err := env.NewConsumer("s", func(_ stock.ConsumerContext, m *sections.Message) { got <- m }, options.SetOffset(stock.OffsetSpecification{}.First()))
	must(tb, err)
	return got
}

func TestStockClientWithEachCompression(t *testing.T) {
	env := start(t).environment()
	got := consume(t, env, stock.NewConsumerOptions().SetCRCCheck(true))
	var kinds stock.Compression
	for _, kind := range []stock.Compression{kinds.None(), kinds.Gzip(), kinds.Snappy(), kinds.Lz4(), kinds.Zstd()} {
		var messages []stockmessage.StreamMessage
		for i := range 25 {
			messages = append(messages, sections.NewMessage(fmt.Append(nil, kind, i)))
		}
		send(t, env, stock.NewProducerOptions().SetSubEntrySize(10).SetCompression(kind), messages...)
		for i := range 25 {
			equal(t, string(receive(t, got).GetData()), fmt.Sprint(kind, i))
		}
	}
}

func TestStockClientDeduplicatesFiltersAndStoresOffsets(t *testing.T) {
	s := start(t)
	env := s.environment()
	bodyOf := func(m stockmessage.StreamMessage) string { return string(m.GetData()[0]) }
	for range 2 {
		var messages []stockmessage.StreamMessage
		for i, body := range []string{"eu", "us", "eu"} {
			messages = append(messages, sections.NewMessage([]byte(body)))
			messages[i].SetPublishingId(int64(10 * (i + 1)))
		}
		send(t, env, stock.NewProducerOptions().SetProducerName("p").SetFilter(stock.NewProducerFilter(bodyOf)), messages...)
	}
	equal(t, s.bodies("s"), []string{"eu", "us", "eu"})
	sequence, err := env.QuerySequence("p", "s")
	must(t, err)
	equal(t, sequence, 30)

	anything := func(*sections.Message) bool { return true }
	got := consume(t, env, stock.NewConsumerOptions().SetFilter(stock.NewConsumerFilter([]string{"us"}, false, anything)))
	equal(t, string(receive(t, got).GetData()), "us")

	consumer, err := env.NewConsumer("s", func(stock.ConsumerContext, *sections.Message) {}, stock.NewConsumerOptions().SetConsumerName("app"))
	must(t, err)
	must(t, consumer.StoreCustomOffset(1))
	offset, err := consumer.QueryOffset()
	must(t, err)
	equal(t, offset, 1)
}

func (s *server) amqpChannel() *amqp091.Channel {
	s.tb.Helper()
	connection, err := amqp091.Dial("amqp://" + brokertest.Serve(s.tb, func(l net.Listener) error { return amqp.Serve(s.Broker, l, amqp.Options{}) }))
	must(s.tb, err)
	s.tb.Cleanup(func() { _ = connection.Close() })
	channel, err := connection.Channel()
	must(s.tb, err)
	return channel
}

func TestStreamClientsAndAMQPClientsReadEachOthersMessages(t *testing.T) {
	s := start(t)
	env, channel := s.environment(), s.amqpChannel()
	sent := sections.NewMessage([]byte("from a stream client"))
	sent.Properties = &sections.MessageProperties{MessageID: "m1", ContentType: "text/plain", Subject: "only in AMQP 1.0"}
	sent.ApplicationProperties = map[string]any{"unit": "C"}
	send(t, env, nil, sent)
	must(t, channel.Publish("", "s", false, false, amqp091.Publishing{Body: []byte("from AMQP"), MessageId: "m2", Headers: amqp091.Table{"unit": "F"}}))

	got := consume(t, env, stock.NewConsumerOptions())
	equal(t, receive(t, got).Properties.Subject, "only in AMQP 1.0")
	m := receive(t, got)
	equal(t, fmt.Sprintf("%s|%v|%v|%v", m.GetData(), m.Properties.MessageID, m.ApplicationProperties, m.Annotations["x-routing-key"]), "from AMQP|m2|map[unit:F]|s")

	must(t, channel.Qos(10, 0, false))
	deliveries, err := channel.Consume("s", "", false, false, false, false, amqp091.Table{"x-stream-offset": "first"})
	must(t, err)
	d := receive(t, deliveries)
	equal(t, fmt.Sprintf("%s|%s|%s|%s|%v", d.Body, d.RoutingKey, d.MessageId, d.ContentType, d.Headers), "from a stream client|s|m1|text/plain|map[unit:C x-stream-offset:0]")
}

func TestEveryClientPutsAKeyInTheSamePartition(t *testing.T) {
	s := start(t)
	env := s.environment()
	native, err := net.Dial("tcp", brokertest.Serve(t, func(l net.Listener) error { return line.Serve(s.Broker, l) }))
	must(t, err)
	defer native.Close()
	replies := bufio.NewScanner(native)
	command := func(text string) {
		_, err := fmt.Fprintln(native, text)
		must(t, err)
		if !replies.Scan() || !strings.HasPrefix(replies.Text(), "OK") {
			t.Fatalf("%s: %s", text, replies.Text())
		}
	}
	command("STREAM orders partitions=3")

	byBody := stock.NewHashRoutingStrategy(func(m stockmessage.StreamMessage) string { return string(m.GetData()[0]) })
	producer, err := env.NewSuperStreamProducer("orders", stock.NewSuperStreamProducerOptions(byBody))
	must(t, err)
	confirms := producer.NotifyPublishConfirmation(1)
	const keys = 20
	for i := range keys {
		key := strings.Repeat("é", i%5) + fmt.Sprint(i)
		must(t, producer.Send(sections.NewMessage([]byte(key))))
		receive(t, confirms)
		command(fmt.Sprintf("PUBLISH orders key=%s :%s", key, key))
	}
	for i := range 3 {
		bodies := s.bodies(fmt.Sprint("orders-", i))
		if len(bodies) == 0 || len(bodies) != 2*len(slices.Compact(slices.Clone(bodies))) {
			t.Errorf("partition %d has %q, and not each of its keys twice", i, bodies)
		}
	}

	must(t, s.amqpChannel().Publish("orders", "2", false, false, amqp091.Publishing{Body: []byte("by AMQP")}))
	got := make(chan string, 2*keys+1)
	fromFirst := func(string, bool) stock.OffsetSpecification { return stock.OffsetSpecification{}.First() }
	consumer, err := env.NewSuperStreamConsumer("orders", func(c stock.ConsumerContext, m *sections.Message) {
		got <- fmt.Sprintf("%s %s", c.Consumer.GetStreamName(), m.GetData())
	}, stock.NewSuperStreamConsumerOptions().SetConsumerName("app").SetSingleActiveConsumer(stock.NewSingleActiveConsumer(fromFirst)))
	must(t, err)
	var all []string
	for range cap(got) {
		all = append(all, receive(t, got))
	}
	equal(t, slices.Contains(all, "orders-2 by AMQP"), true)
	must(t, consumer.Close())
	must(t, producer.Close())
}
