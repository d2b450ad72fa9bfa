package forward_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/test/brokertest"
)

func commits(t *testing.T, b *broker.Broker) (count int64) {
	t.Helper()
	must(t, core.Of(b).Do(t.Context(), func(tx *store.Tx) error {
		count = tx.Meters().Commit.Count
		return nil
	}))
	return count
}

// The test plays the link, since a socket would stop the clock.
func TestForwardingCostsNoCommitOfItsOwn(t *testing.T) {
	for _, kind := range []string{"stream", "queue"} {
		synctest.Test(t, func(t *testing.T) {
			path := brokertest.Path(t)
			b := brokertest.OpenAt(t, path, broker.Options{})
			declare(t, b, kind)
			must(t, b.DeclareForward(t.Context(), "x", "coney://hub.invalid", broker.ForwardOptions{}))
			rules, _, err := core.Of(b).Rules()
			must(t, err)
			outflow, err := core.Of(b).OpenOutflow(rules[0].ID)
			must(t, err)
			forward := func(count int) {
				for _, body := range numbers(0, count) {
					publish(t, b, []string{body})
					synctest.Wait()
					outflow.Take(1)
					outflow.Confirm(1)
					time.Sleep(50 * time.Millisecond)
				}
			}
			before := commits(t, b)
			forward(200)
			if got := commits(t, b) - before; got != 200 {
				t.Errorf("%s: 200 messages took %d commits", kind, got)
			}
			await(t, b, func(rule broker.ForwardInfo) bool { return rule.Lag == 0 })

			time.Sleep(time.Hour)
			if got := commits(t, b) - before; got > 201 || kind == "queue" && length(t, b, "x") != 0 {
				t.Errorf("%s: after an idle hour there were %d commits", kind, got)
			}

			forward(1)
			must(t, b.Close())
			if rules, err := brokertest.OpenAt(t, path, broker.Options{}).Forwards(t.Context()); err != nil || rules[0].Lag != 0 {
				t.Errorf("%s: after a clean stop: %+v, %v", kind, rules, err)
			}
		})
	}
}
