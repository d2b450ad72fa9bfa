package endure

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// outage is the files that a power cut left, and what clients had been told by then.
type outage struct {
	image
	ledger
}

// cutPower runs the workload on a disk, from creating the file to closing it. It returns an outage for each disk
// operation that chosen accepts, and one more for the end.
func cutPower(t *testing.T, d *disk, options core.Config, random *rand.Rand, steps int, chosen func(operation string) bool) (all []outage) {
	t.Helper()
	var running atomic.Pointer[workload]
	cut := func() {
		runtime.Gosched() // give a confirm that was sent too early the time to arrive
		all = append(all, outage{ledger: running.Load().ledger(), image: d.cut(random)})
	}
	d.before = func(operation string) error {
		if chosen(operation) {
			cut()
		}
		return nil
	}
	s := serve(t, brokertest.Path(t), options)
	w := newWorkload(s)
	running.Store(w)
	w.run(steps)
	for _, one := range w.writers {
		must(t, one.failure)
	}
	must(t, s.Close())
	cut()
	return all
}

// sampling returns n, where one case in n is tried. Short runs try fewer cases, because they are for the race detector,
// which is several times slower.
func sampling() int {
	if testing.Short() {
		return 5
	}
	return 1
}

func isSync(operation string) bool { return operation == "sync" }

func TestAPowerCutAtEverySync(t *testing.T) {
	t.Parallel()
	d := newDisk(nil)
	outages := cutPower(t, d, d.config(t), rand.New(rand.NewPCG(1, 1)), 16, isSync)
	for i := 0; i < len(outages); i += sampling() {
		if err := outages[i].audit(t, outages[i].save(t)); err != nil {
			t.Fatalf("cut %d of %d: %v", i, len(outages), err)
		}
	}
	t.Logf("%d cuts", len(outages))
}

// Each seed cuts the power at a random operation, not only at a sync, and cuts it again while the broker recovers.
// CONEY_POWER_CUTS=1000 runs 1,000 seeds.
func TestSeededPowerCuts(t *testing.T) {
	t.Parallel()
	runs, err := strconv.Atoi(os.Getenv("CONEY_POWER_CUTS"))
	if err != nil {
		runs = 10 / sampling()
	}
	for seed := range uint64(runs) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			d, random := newDisk(nil), rand.New(rand.NewPCG(seed, 2))
			steps := 2 + random.IntN(14)
			outages := cutPower(t, d, d.config(t), random, steps, func(string) bool { return random.IntN(40*steps) == 0 })
			o := outages[random.IntN(max(1, len(outages)-1))]
			must(t, o.audit(t, o.save(t)))

			again, operations := newDisk(o.image), 0
			again.before = func(operation string) error {
				if operation != "read" {
					operations++
					if random.IntN(operations) == 0 {
						o.image = again.cut(random)
					}
				}
				return nil
			}
			must(t, open(t, brokertest.Path(t), again.config(t)).Close())
			must(t, o.audit(t, o.save(t)))
		})
	}
}

// A broker that is killed between a write and its sync finds that commit when it restarts. It may then confirm a
// repeated publish as a duplicate, so the commit must be durable by then.
func TestWhatIsSeenAfterAKillSurvivesAPowerCut(t *testing.T) {
	t.Parallel()
	d := newDisk(nil)
	var watching atomic.Bool
	var kills []*disk // one of these syncs is the publish's, and the others belong to checkpoints
	d.before = func(operation string) error {
		if isSync(operation) && watching.Load() {
			kills = append(kills, d.afterKill())
		}
		return nil
	}
	s := open(t, brokertest.Path(t), d.config(t))
	must(t, s.DeclareStream(t.Context(), "s", stream.Options{}))
	watching.Store(true)
	m := message.Message{Body: []byte(body(0)), DedupID: "once"}
	_, err := s.Publish(t.Context(), "s", m)
	must(t, errors.Join(err, s.Close()))
	for _, killed := range kills {
		receipt, err := open(t, brokertest.Path(t), killed.config(t)).Publish(t.Context(), "s", m)
		if must(t, err); !receipt.Duplicate {
			continue
		}
		for seed := range uint64(10) {
			must(t, ledger{confirmed: map[string]int{"s": 1}}.audit(t, killed.cut(rand.New(rand.NewPCG(seed, 7))).save(t)))
		}
		return
	}
	t.Fatalf("none of %d kills kept the commit", len(kills))
}

func TestPowerCutsFindALossWhenSyncingIsOff(t *testing.T) {
	if testing.Short() {
		t.Skip("it is slow under the race detector, and has no concurrency that other tests lack")
	}
	t.Parallel()
	for _, how := range []string{"the disk ignores syncs", "the broker syncs once a minute"} {
		t.Run(how, func(t *testing.T) {
			d := newDisk(nil)
			options := d.config(t)
			d.ignoresSyncs = how == "the disk ignores syncs"
			if !d.ignoresSyncs {
				options.Sync = time.Minute
			}
			for _, o := range cutPower(t, d, options, rand.New(rand.NewPCG(3, 3)), 16, isSync) {
				if o.confirmed["line"] == 0 {
					continue
				}
				if err := o.audit(t, o.save(t)); err != nil {
					t.Log(err)
					return
				}
			}
			t.Error("nothing was lost, so the tests of power cuts prove nothing")
		})
	}
}
