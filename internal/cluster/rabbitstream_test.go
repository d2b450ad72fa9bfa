//go:build unix

package cluster_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/coney/coney/internal/test/streamtest"
)

const rabbitStream = "rabbit-stream"

// streamFlow is a named publisher and a consumer of RabbitMQ's stream protocol. Each resumes through any node.
type streamFlow struct {
	publisher *streamtest.Publisher
	consumer  *streamtest.Consumer
}

// startStreamFlow starts the clients, which run until the context ends.
func (s *site) startStreamFlow(ctx context.Context, clients *sync.WaitGroup) streamFlow {
	s.run("a", "stream create flow")
	publisher, consumer := streamtest.NewPublisher("flow"), streamtest.NewConsumer("flow")
	clients.Go(func() {
		s.keepVisiting(ctx, rabbitStream, func(ctx context.Context, socket net.Conn) error {
			err := publisher.Connect(socket)
			for err == nil && pace(ctx) {
				err = publisher.PublishUntil(publisher.Sent() + 1 + rand.N(3))
			}
			return err
		})
	})
	clients.Go(func() {
		s.keepVisiting(ctx, rabbitStream, func(_ context.Context, socket net.Conn) error {
			if err := consumer.Connect(socket); err != nil {
				return err
			}
			return consumer.ReceiveUntil(math.MaxInt)
		})
	})
	return streamFlow{publisher, consumer}
}

// finishStreamFlow sends one more batch, so that a repeat of the last one would show too. A new consumer then reads the
// whole stream, which it checks against the flow.
func (s *site) finishStreamFlow(flow streamFlow) {
	batches := flow.publisher.Sent() + 1
	s.finishFlow(rabbitStream, flow.publisher.Connect, flow.publisher.PublishUntil, batches)
	for _, consumer := range []*streamtest.Consumer{flow.consumer, streamtest.NewConsumer("flow")} {
		s.finishFlow(rabbitStream, consumer.Connect, consumer.ReceiveUntil, streamtest.MessagesIn(batches))
	}
	s.Logf("%d messages of a named publisher", streamtest.MessagesIn(batches))
}

// advertised returns the address that a new stream client is told, which must be the same in Open and in Metadata.
func (s *site) advertised(socket net.Conn) string {
	s.Helper()
	defer socket.Close()
	c := streamtest.NewConn(socket)
	s.must(c.Login("guest", "guest"))
	opened, err := c.Call(streamtest.Open, streamtest.Fields{}.Text("/"))
	s.must(err)
	properties := opened.Properties()
	address := properties["advertised_host"] + ":" + properties["advertised_port"]
	metadata, err := c.Call(streamtest.Metadata, streamtest.Fields{}.Texts())
	s.must(err)
	if nodes, _, first := metadata.Uint32(), metadata.Uint16(), fmt.Sprint(metadata.Text(), ":", metadata.Uint32()); nodes != 1 || first != address {
		s.Errorf("Open has %s, and Metadata has %d nodes, starting with %s", address, nodes, first)
	}
	return address
}

func TestEachNodeAdvertisesItselfToStreamClients(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	config := s.selfSigned("node", "tls.pem")
	config.ServerName = "127.0.0.1"
	// Whichever node leads, a follower has other settings.
	common := []string{"--rabbit-stream-tls", "127.0.0.1:0", "--tls-cert", "tls.pem"}
	for name, flags := range map[string]string{"a": "", "b": "--rabbit-stream-advertise b.example", "c": "--rabbit-stream-advertise c.example:1 --rabbit-stream-tls-advertise c.example:2"} {
		s.flags = append(strings.Fields(flags), common...)
		s.start(name)
	}
	s.awaitVoters(founders...)
	a, b := s.nodes["a"], s.nodes["b"]
	for name, want := range map[string][2]string{
		"a": {a.address(rabbitStream), a.address("rabbit-stream-tls")},
		"b": {strings.Replace(b.address(rabbitStream), "127.0.0.1", "b.example", 1), b.address("rabbit-stream-tls")},
		"c": {"c.example:1", "c.example:2"},
	} {
		plain, err := s.nodes[name].dial(rabbitStream)
		s.must(err)
		secure, err := s.nodes[name].dial("rabbit-stream-tls")
		s.must(err)
		if got := [2]string{s.advertised(plain), s.advertised(tls.Client(secure, config))}; got != want {
			t.Errorf("node %s advertises %v, want %v", name, got, want)
		}
	}
}
