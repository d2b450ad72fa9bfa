package forward_test

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

func withQueue(t *testing.T, b *broker.Broker, options queue.Options) *broker.Broker {
	t.Helper()
	must(t, b.DeclareQueue(t.Context(), "x", options))
	return b
}

func copyOf(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	copied := brokertest.Path(t)
	must(t, os.WriteFile(copied, content, 0o600))
	return copied
}

func expectBodies(t *testing.T, b *broker.Broker, want []string) {
	t.Helper()
	awaitLength(t, b, "x", int64(len(want)))
	if _, got := drain(t, b, "x"); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestALinkThatTheHubStillTakesForAliveHoldsNoCommandBack(t *testing.T) {
	t.Parallel()
	path, far := brokertest.Path(t), withQueue(t, brokertest.Open(t), queue.Options{})
	near := withQueue(t, brokertest.OpenAt(t, path, broker.Options{}), queue.Options{})
	relay := brokertest.NewRelay(t, listen(t, far, "coney"))
	must(t, near.DeclareForward(t.Context(), "x", "coney://"+relay.Address, broker.ForwardOptions{Pull: true, Timeout: time.Hour}))
	run(t, near)
	await(t, near, caughtUp)
	relay.Stall()
	publish(t, far, numbers(0, 3))
	must(t, near.Close())
	near = brokertest.OpenAt(t, path, broker.Options{})
	run(t, near)
	publish(t, far, numbers(3, 9))
	expectBodies(t, near, numbers(0, 9))
}

func TestQueuesThatArePulledFromCopiesOfOneFileAreKeptApart(t *testing.T) {
	t.Parallel()
	image, near := brokertest.Path(t), withQueue(t, brokertest.Open(t), queue.Options{})
	must(t, withQueue(t, brokertest.OpenAt(t, image, broker.Options{}), queue.Options{}).Close())
	run(t, near)
	for i, name := range []string{"a", "b"} { // the later copy's clock is behind
		far := brokertest.OpenConfig(t, copyOf(t, image), core.Config{Clock: func() time.Time { return time.Now().Add(-time.Duration(i) * time.Hour) }})
		publish(t, far, []string{name + "0", name + "1"})
		must(t, near.DeclareForward(t.Context(), "x", "coney://"+listen(t, far, "coney"), broker.ForwardOptions{Pull: true, Name: name}))
		awaitLength(t, far, "x", 0)
	}
	if _, got := drain(t, near, "x"); strings.Join(got, " ") != "a0 a1 b0 b1" {
		t.Error(got)
	}
}

func TestARuleThatHasPulledAStreamCanPullAQueue(t *testing.T) {
	t.Parallel()
	near, first, second := withQueue(t, brokertest.Open(t), queue.Options{}), brokertest.Open(t), withQueue(t, brokertest.Open(t), queue.Options{})
	declare(t, first, "stream")
	run(t, near)
	for _, far := range []*broker.Broker{first, second} {
		publish(t, far, numbers(0, 3))
		must(t, near.DeclareForward(t.Context(), "x", "coney://"+listen(t, far, "coney"), broker.ForwardOptions{Pull: true}))
		expectBodies(t, near, numbers(0, 3))
	}
	awaitLength(t, second, "x", 0)
	if rule := await(t, near, caughtUp); rule.Error != "" {
		t.Errorf("%+v", rule)
	}
}

func TestARuleFromNextGetsNoHistoryAfterTheHubIsRestored(t *testing.T) {
	t.Parallel()
	path, near := brokertest.Path(t), withQueue(t, brokertest.Open(t), queue.Options{})
	far := brokertest.OpenConfig(t, path, core.Config{Clock: func() time.Time { return time.Now().Add(-time.Hour) }})
	declare(t, far, "stream")
	publish(t, far, []string{"old"})
	must(t, far.Close())
	restored := brokertest.OpenAt(t, copyOf(t, path), broker.Options{})
	far = brokertest.OpenAt(t, path, broker.Options{})
	publish(t, far, []string{"old, and lost"})
	relay := brokertest.NewRelay(t, listen(t, far, "coney"))
	must(t, near.DeclareForward(t.Context(), "x", "coney://"+relay.Address, broker.ForwardOptions{Pull: true, From: stream.Next()}))
	run(t, near)
	await(t, near, caughtUp)
	publish(t, far, []string{"a"})
	awaitLength(t, near, "x", 1)
	publish(t, restored, []string{"b", "c", "d"})
	relay.SetTarget(listen(t, restored, "coney"))
	relay.Cut()
	expectBodies(t, near, []string{"a", "b", "c", "d"})
}

func TestEntriesThatAKeyHasSkippedAreNotReportedAsMissed(t *testing.T) {
	t.Parallel()
	near, far := withQueue(t, brokertest.Open(t), queue.Options{}), brokertest.Open(t)
	declare(t, far, "stream")
	bindAll(t, far)
	publishKeys(t, far, "mine", "other", "other")
	url := "coney://" + listen(t, far, "coney")
	must(t, near.DeclareForward(t.Context(), "x", url, broker.ForwardOptions{Pull: true, Key: "mine"}))
	run(t, near)
	awaitLength(t, near, "x", 1)
	eventually(t, "the position was past the skipped entries", func() bool {
		rules, _, err := core.Of(near).Rules()
		must(t, err)
		_, position, err := core.Of(near).StartPull(rules[0].ID)
		return err == nil && strings.HasPrefix(position, "3 ")
	})
	ask(t, far, "PURGE-STREAM x")
	must(t, near.DeclareForward(t.Context(), "x", url, broker.ForwardOptions{Pull: true, Key: "mine", Timeout: time.Minute}))
	publishKeys(t, far, "mine")
	awaitLength(t, near, "x", 2)
	if rule := await(t, near, caughtUp); rule.Error != "" {
		t.Errorf("%+v", rule)
	}
}

func TestTheLagOfAPullRisesWhileItsWindowIsFull(t *testing.T) {
	t.Parallel()
	near := withQueue(t, brokertest.Open(t), queue.Options{MaxLength: new(int64(0)), Overflow: queue.RejectPublish})
	far := withQueue(t, brokertest.Open(t), queue.Options{})
	publish(t, far, numbers(0, 512))
	must(t, near.DeclareForward(t.Context(), "x", "coney://"+listen(t, far, "coney"), broker.ForwardOptions{Pull: true}))
	run(t, near)
	await(t, near, func(rule broker.ForwardInfo) bool { return rule.Lag == 512 })
	publish(t, far, numbers(0, 100))
	await(t, near, func(rule broker.ForwardInfo) bool { return rule.Lag == 612 })
}

func TestAQueuesAckTimeoutDoesNotApplyToItsRule(t *testing.T) {
	t.Parallel()
	near, far := withQueue(t, brokertest.Open(t), queue.Options{AckTimeout: 10 * time.Millisecond}), brokertest.Open(t)
	publish(t, near, numbers(0, 3))
	must(t, near.DeclareForward(t.Context(), "x", "coney://"+listen(t, far, "coney"), broker.ForwardOptions{}))
	run(t, near)
	awaitLength(t, near, "x", 0)
	if rule := await(t, near, caughtUp); rule.Error != "" {
		t.Errorf("%+v", rule)
	}
}

func TestARuleThatIsGivenADefaultByNameComesUpAgain(t *testing.T) {
	t.Parallel()
	near := withQueue(t, brokertest.Open(t), queue.Options{})
	url := "coney://" + listen(t, brokertest.Open(t), "coney")
	run(t, near)
	for _, timeout := range []time.Duration{0, core.DefaultLinkTimeout} {
		must(t, near.DeclareForward(t.Context(), "x", url, broker.ForwardOptions{Timeout: timeout}))
		await(t, near, caughtUp)
	}
}

func TestAPullNoticesARestoreWithinOneBoot(t *testing.T) {
	t.Parallel()
	path, near := brokertest.Path(t), withQueue(t, brokertest.Open(t), queue.Options{})
	far := brokertest.OpenAt(t, path, broker.Options{})
	declare(t, far, "stream")
	publish(t, far, []string{"old"})
	must(t, far.Close())
	backup, err := os.ReadFile(path)
	must(t, err)
	far = brokertest.OpenAt(t, path, broker.Options{})
	publish(t, far, []string{"a", "b"})
	relay := brokertest.NewRelay(t, listen(t, far, "coney"))
	must(t, near.DeclareForward(t.Context(), "x", "coney://"+relay.Address, broker.ForwardOptions{Pull: true}))
	run(t, near)
	awaitLength(t, near, "x", 3)
	must(t, far.Close())
	must(t, os.WriteFile(path, backup, 0o600))
	far = brokertest.OpenAt(t, path, broker.Options{})
	publish(t, far, []string{"c", "d", "e"})
	relay.SetTarget(listen(t, far, "coney"))
	expectBodies(t, near, []string{"old", "a", "b", "c", "d", "e"})
}

func TestALossIsReportedEvenIfNoEntryFollows(t *testing.T) {
	t.Parallel()
	near := brokertest.Open(t)
	declare(t, near, "stream")
	must(t, near.DeclareForward(t.Context(), "x", "coney://"+listen(t, brokertest.Open(t), "coney"), broker.ForwardOptions{}))
	publish(t, near, numbers(0, 5))
	ask(t, near, "PURGE-STREAM x")
	run(t, near)
	await(t, near, failing("offsets 0 to 4 were dropped"))
}
