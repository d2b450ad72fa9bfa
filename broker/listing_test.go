package broker_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/queue"
)

func onLoop(t *testing.T, b *broker.Broker, work func(*store.Tx, *core.Session) error) {
	t.Helper()
	must(t, core.Of(b).Call(t.Context(), core.Peer{Privileged: true}, core.DefaultVhost, work))
}

func numberedQueues(n int) (all []core.QueueDefinition) {
	for i := range n {
		all = append(all, core.QueueDefinition{Name: fmt.Sprintf("q%04d", i), Kind: core.QueueKind})
	}
	return all
}

func TestAListingGivesEachUnchangedQueueOnceWhileOthersChange(t *testing.T) {
	const queues = 9000
	b := brokertest.Open(t)
	onLoop(t, b, func(tx *store.Tx, s *core.Session) error {
		return s.Import(tx, &core.Definitions{Queues: numberedQueues(queues)}, false)
	})
	var names []string
	listing, slicesTaken := core.Destinations(core.OwnVhost, core.QueueKind.Includes, (*core.Destination).QueueInfo), 0
	for more := true; more; slicesTaken++ {
		onLoop(t, b, func(tx *store.Tx, s *core.Session) (err error) {
			var items []core.Item[queue.Info]
			items, more, err = listing(tx, s)
			for _, item := range items {
				names = append(names, item.Name)
			}
			// Recreate the last queue that was listed, and the queue at which the listing will resume.
			for _, q := range numberedQueues(queues)[len(names)-1 : min(len(names)+1, queues)] {
				if _, err := s.Delete(tx, core.QueueKind, q.Name, core.DeleteOptions{}); err != nil {
					return err
				}
				_, err = s.DeclareQueueAs(tx, q)
			}
			return err
		})
	}
	all, err := b.Queues(t.Context())
	must(t, err)
	if slicesTaken < 4 || len(all) != queues || !slices.EqualFunc(names, all, func(name string, q queue.Info) bool { return name == q.Name }) {
		t.Errorf("%d slices gave %d names, and the Go API %d", slicesTaken, len(names), len(all))
	}
}

func TestAnImportLeavesCostlyPoliciesForLaterBatches(t *testing.T) {
	if testing.Short() {
		t.Skip("it is slow under the race detector, and has no concurrency that other tests lack")
	}
	b := brokertest.Open(t)
	all := &core.Definitions{Queues: numberedQueues(1000)}
	var patterns []*regexp.Regexp
	for i := range 400 {
		pattern := fmt.Sprintf([]string{"^q%03d", "%d7$", "(?i)^Q0%d", "^q0%d|^x"}[i%4], 400-i)
		patterns = append(patterns, regexp.MustCompile(pattern))
		all.Policies = append(all.Policies, core.PolicyDefinition{Policy: core.Policy{Name: fmt.Sprintf("p%03d", i), Pattern: pattern}})
	}
	for i := range 600 { // these policies rank first, match nothing, and have no literal prefix that rules them out
		all.Policies = append(all.Policies, core.PolicyDefinition{Policy: core.Policy{Name: fmt.Sprint("a", i), Pattern: strings.Repeat("z", i%9+1)}})
	}
	onLoop(t, b, func(tx *store.Tx, s *core.Session) error {
		err := s.Import(tx, all, false)
		if last, _ := s.Queue("q0999"); last.Policy != "" {
			t.Error("the import tried every policy on every queue in its own batch")
		}
		return err
	})
	onLoop(t, b, func(_ *store.Tx, s *core.Session) error { return s.AwaitPolicies() })
	queues, err := b.Queues(t.Context())
	must(t, err)
	for _, q := range queues {
		want := ""
		if i := slices.IndexFunc(patterns, func(p *regexp.Regexp) bool { return p.MatchString(q.Name) }); i >= 0 {
			want = fmt.Sprintf("p%03d", i)
		}
		if q.Policy != want || q.Name == "q0999" && want == "" {
			t.Fatalf("%s has the policy %q, want %q", q.Name, q.Policy, want)
		}
	}
}
