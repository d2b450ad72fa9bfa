package forward_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

func awaitOrigin(t *testing.T, hub *broker.Broker, what string, wanted func(broker.OriginInfo) bool) {
	t.Helper()
	eventually(t, what, func() bool {
		origins, _ := hub.Origins(t.Context(), "x") // the stream may not exist yet
		return len(origins) == 1 && wanted(origins[0])
	})
}

func TestTheHubKnowsADevicesLagAndNoticesItsSilence(t *testing.T) {
	t.Parallel()
	near, far := brokertest.Open(t), brokertest.Open(t)
	declare(t, near, "stream")
	relay := brokertest.NewRelay(t, listen(t, far, "coney"))
	options := broker.ForwardOptions{Origin: "gw-1", Batch: time.Hour, Timeout: 500 * time.Millisecond}
	must(t, near.DeclareForward(t.Context(), "x", "coney://"+relay.Address, options))
	run(t, near)
	publish(t, near, numbers(0, 7))
	awaitOrigin(t, far, "the hub knew the lag", func(o broker.OriginInfo) bool {
		return o.Origin == "gw-1" && o.Connected && o.Lag != nil && *o.Lag == 7
	})
	relay.SetTarget("127.0.0.1:1")
	relay.Stall()
	awaitOrigin(t, far, "the hub noticed the silence", func(o broker.OriginInfo) bool { return !o.Connected && !o.LastHeard.IsZero() })
	await(t, near, func(rule broker.ForwardInfo) bool { return rule.State == "down" })
}

func TestATiedUserPushesAllUnderItsOwnOrigin(t *testing.T) {
	t.Parallel()
	sensor, gateway, hub := brokertest.Open(t), brokertest.Open(t), brokertest.Open(t)
	for _, b := range []*broker.Broker{sensor, gateway, hub} {
		declare(t, b, "stream")
	}
	ask(t, hub, "USER gw password=hush origin=gw-1\nGRANT gw write=^x$")
	publish(t, sensor, numbers(0, 3))
	must(t, sensor.DeclareForward(t.Context(), "x", "coney://"+listen(t, gateway, "coney"), broker.ForwardOptions{Origin: "gw-2"}))
	run(t, sensor)
	url := "coney://gw:hush@" + listen(t, hub, "coney")
	must(t, gateway.DeclareForward(t.Context(), "x", url, broker.ForwardOptions{Origin: "gw-2"}))
	run(t, gateway)
	await(t, gateway, failing(`is tied to the origin "gw-1"`))
	ask(t, gateway, "FORWARD x "+url+` origin=""`)
	awaitLength(t, hub, "x", 3)
	awaitOrigin(t, hub, "the gateway was the origin", func(o broker.OriginInfo) bool { return o.Origin == "gw-1" && o.Gaps == 0 })
}

func TestAFullFileOnEitherSideLosesNothing(t *testing.T) {
	for name, pull := range map[string]bool{"push": false, "pull": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			roomy, small := brokertest.Open(t), brokertest.OpenAt(t, brokertest.Path(t), broker.Options{MaxSize: 8 << 20})
			near, far := roomy, small
			if pull {
				near, far = small, roomy
			}
			var sent []string
			for _, n := range numbers(0, 100) {
				sent = append(sent, strings.Repeat(n, 100_000/len(n)))
			}
			must(t, roomy.DeclareStream(t.Context(), "x", stream.Options{}))
			must(t, small.DeclareQueue(t.Context(), "x", queue.Options{}))
			publish(t, roomy, sent)
			must(t, near.DeclareForward(t.Context(), "x", "coney://"+listen(t, far, "coney"), broker.ForwardOptions{Pull: pull}))
			run(t, near)
			await(t, near, failing("at its size limit"))
			var got []string
			eventually(t, "all arrived", func() bool {
				_, bodies := drain(t, small, "x")
				got = append(got, bodies...)
				return len(got) >= len(sent)
			})
			if !slices.Equal(got, sent) {
				t.Errorf("%d messages arrived of %d, or out of order", len(got), len(sent))
			}
		})
	}
}

func TestAFleetThatBridgesBothWaysGetsEachMessageOnce(t *testing.T) {
	for _, scheme := range []string{"coney", "mqtt"} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			hub := brokertest.Open(t)
			declare(t, hub, "stream")
			bindAll(t, hub)
			url := scheme + "://" + listen(t, hub, scheme)
			everyone := []*broker.Broker{hub}
			for _, name := range []string{"a", "b", "c"} {
				gateway := brokertest.Open(t)
				declare(t, gateway, "stream")
				bindAll(t, gateway)
				pull, push := broker.ForwardOptions{Pull: true, Name: "down", As: "#"}, broker.ForwardOptions{}
				if scheme == "coney" {
					pull.As, push.Exchange = name, "amq.topic"
					ask(t, hub, "QUEUE "+name+"\nBIND amq.topic "+name+" key=#")
				}
				must(t, gateway.DeclareForward(t.Context(), "amq.topic", url, pull))
				must(t, gateway.DeclareForward(t.Context(), "x", url, push))
				run(t, gateway)
				await(t, gateway, caughtUp)
				everyone = append(everyone, gateway)
			}
			// A copy that went around would be ahead of the later messages.
			for i, from := range slices.Concat(everyone, everyone) {
				publishKeys(t, from, numbers(i, i+1)...)
				for _, b := range everyone {
					eventually(t, "the message was everywhere", func() bool { return length(t, b, "x") > int64(i) })
				}
			}
			for _, b := range everyone {
				if got := keysOf(t, b); got != "0 1 2 3 4 5 6 7" {
					t.Error(got)
				}
			}
		})
	}
}

func TestEntriesOfOtherOriginsLeaveNoGaps(t *testing.T) {
	t.Parallel()
	near, far := brokertest.Open(t), brokertest.Open(t)
	declare(t, near, "stream")
	declare(t, far, "stream")
	url := "coney://" + listen(t, far, "coney")
	must(t, near.DeclareForward(t.Context(), "x", url, broker.ForwardOptions{Pull: true, Name: "down"}))
	must(t, near.DeclareForward(t.Context(), "x", url, broker.ForwardOptions{}))
	run(t, near)
	for i, from := range []*broker.Broker{far, near, far, far, near, far, near} {
		publish(t, from, numbers(i, i+1))
		awaitLength(t, near, "x", int64(i+1))
		awaitLength(t, far, "x", int64(i+1))
	}
	if gaps := ask(t, far, "GAPS x") + ask(t, near, "GAPS x"); gaps != "OK count=0\nOK count=0\n" {
		t.Error(gaps)
	}
}
