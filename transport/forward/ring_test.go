package forward_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// openBrokers returns a broker for each word of kinds, with a queue or a stream "x", and the brokers' URLs.
func openBrokers(t *testing.T, kinds string) (all []*broker.Broker, urls []string) {
	t.Helper()
	for kind := range strings.FieldsSeq(kinds) {
		b := brokertest.Open(t)
		declare(t, b, kind)
		all, urls = append(all, b), append(urls, "coney://"+listen(t, b, "coney"))
	}
	return all, urls
}

// forwardOn moves the messages of all[from] to the next broker, by a rule that pushes there or one that pulls from there.
func forwardOn(t *testing.T, all []*broker.Broker, urls []string, from int, into string, pull bool) {
	t.Helper()
	to := (from + 1) % len(all)
	switch {
	case pull:
		must(t, all[to].DeclareForward(t.Context(), into, urls[from], broker.ForwardOptions{Pull: true, As: "x"}))
	case into == "x":
		must(t, all[from].DeclareForward(t.Context(), "x", urls[to], broker.ForwardOptions{}))
	default:
		must(t, all[from].DeclareForward(t.Context(), "x", urls[to], broker.ForwardOptions{Exchange: into}))
	}
}

func runAll(t *testing.T, all []*broker.Broker) {
	t.Helper()
	for _, b := range all {
		run(t, b)
	}
	for _, b := range all {
		await(t, b, caughtUp)
	}
}

func TestExchangesThatAreBridgedInARingGetEachMessageOnce(t *testing.T) {
	for _, kinds := range []string{"queue queue", "stream stream", "queue stream", "queue stream queue stream", "pull queue queue queue"} {
		t.Run(kinds, func(t *testing.T) {
			t.Parallel()
			kinds, pull := strings.CutPrefix(kinds, "pull")
			ring, urls := openBrokers(t, kinds)
			for i, b := range ring {
				bindAll(t, b)
				must(t, b.DeclareStream(t.Context(), "seen", stream.Options{}))
				must(t, b.Bind(t.Context(), broker.Binding{Exchange: "amq.topic", Destination: "seen", Key: "#"}))
				forwardOn(t, ring, urls, i, "amq.topic", pull)
			}
			runAll(t, ring)

			// A copy that went around would be ahead of the later messages.
			sent := numbers(0, 3*len(ring))
			for i, key := range sent {
				publishKeys(t, ring[i%len(ring)], key)
				for _, b := range ring {
					eventually(t, "the message was everywhere", func() bool { return length(t, b, "seen") > int64(i) })
				}
			}
			for _, b := range slices.Concat(ring, ring) {
				await(t, b, caughtUp)
			}
			for _, b := range ring {
				messages, bodies := drain(t, b, "seen")
				if !slices.Equal(bodies, sent) || slices.ContainsFunc(messages, func(m message.Message) bool { return len(m.Headers) > 0 }) {
					t.Errorf("%v: %+v", bodies, messages)
				}
			}
		})
	}
}

func TestQueuesInARingKeepTheirMessageAndNameTheLoop(t *testing.T) {
	for _, kinds := range []string{"queue queue", "queue queue queue", "pull queue queue"} {
		t.Run(kinds, func(t *testing.T) {
			t.Parallel()
			kinds, pull := strings.CutPrefix(kinds, "pull")
			ring, urls := openBrokers(t, kinds)
			for i := range ring {
				forwardOn(t, ring, urls, i, "x", pull)
			}
			runAll(t, ring)
			publish(t, ring[0], []string{"job"})

			last := ring[len(ring)-1]
			refused := last
			if pull {
				refused = ring[0]
			}
			await(t, refused, failing(`come back to queue "x", from which it was forwarded: the rules form a loop`))
			must(t, refused.DeleteForward(t.Context(), "x"))
			awaitLength(t, ring[0], "x", 0)
			eventually(t, "the last queue had the message", func() bool {
				_, bodies := drain(t, last, "x")
				return slices.Equal(bodies, []string{"job"})
			})
		})
	}
}

func TestAStreamAndAQueueThatPushToEachOtherPassAMessageOnce(t *testing.T) {
	t.Parallel()
	ring, urls := openBrokers(t, "stream queue")
	forwardOn(t, ring, urls, 0, "x", false)
	forwardOn(t, ring, urls, 1, "x", false)
	runAll(t, ring)
	for i, body := range numbers(0, 4) {
		publish(t, ring[i%2], []string{body})
		awaitLength(t, ring[0], "x", int64(i+1))
		for _, b := range slices.Concat(ring, ring) {
			await(t, b, caughtUp)
		}
	}
	if _, got := drain(t, ring[0], "x"); !slices.Equal(got, numbers(0, 4)) {
		t.Error(got)
	}
}

func TestAChainOfQueuesAddsNoHeader(t *testing.T) {
	for _, scheme := range []string{"coney", "amqp"} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			chain, urls := openBrokers(t, "queue queue queue queue")
			end := chain[3]
			urls[3] = scheme + "://" + listen(t, end, scheme)
			for i := range 3 {
				forwardOn(t, chain, urls, i, "x", false)
			}
			runAll(t, chain[:3])
			publish(t, chain[0], []string{"job"})
			awaitLength(t, end, "x", 1)
			if got, _ := drain(t, end, "x"); len(got[0].Headers) > 0 {
				t.Errorf("%+v", got)
			}
		})
	}
}

func TestAQueueInACopyOfTheFileIsNoLoop(t *testing.T) {
	t.Parallel()
	others, urls := openBrokers(t, "queue queue")
	relay, end, path := others[0], others[1], brokertest.Path(t)
	image := brokertest.OpenAt(t, path, broker.Options{})
	declare(t, image, "queue")
	must(t, image.DeclareForward(t.Context(), "x", urls[0], broker.ForwardOptions{}))
	runAll(t, []*broker.Broker{image}) // the rule gets its identity
	must(t, image.Close())

	first, second := brokertest.OpenAt(t, copyOf(t, path), broker.Options{}), brokertest.OpenAt(t, copyOf(t, path), broker.Options{})
	must(t, relay.DeclareForward(t.Context(), "x", "coney://"+listen(t, second, "coney"), broker.ForwardOptions{}))
	must(t, second.DeclareForward(t.Context(), "x", urls[1], broker.ForwardOptions{}))
	runAll(t, []*broker.Broker{first, relay, second})
	publish(t, first, []string{"job"})
	awaitLength(t, end, "x", 1)
}

func TestAQueueThatIsForwardedToItselfKeepsItsMessage(t *testing.T) {
	for _, name := range []string{"push x", "push amq.topic", "pull x", "pull amq.topic"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			direction, into, _ := strings.Cut(name, " ")
			alone, urls := openBrokers(t, "queue")
			b := alone[0]
			bindAll(t, b)
			publishKeys(t, b, "job")
			forwardOn(t, alone, urls, 0, into, direction == "pull")
			run(t, b)
			rule := await(t, b, failing("the rules form a loop"))
			must(t, b.DeleteForward(t.Context(), rule.Name))
			eventually(t, "the queue had the message", func() bool {
				_, bodies := drain(t, b, "x")
				return slices.Equal(bodies, []string{"job"})
			})
		})
	}
}
