//go:build unix

package cluster_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

var (
	faultCount = flag.Int("faults", 0, "how many faults TestFaults makes (default: one of each kind)")
	faultSeed  = flag.Uint64("seed", 1, "what chooses their order, victims and lengths")
)

// nemesis injects faults. Each fault starts on a healthy cluster, and ends with all nodes running again.
type nemesis struct {
	*site
	random *rand.Rand
	// order has the leader first.
	order []string
	// failovers are the times from a leader's fault to the next confirm, by kind.
	failovers map[string][]time.Duration
}

var faults = map[string]func(*nemesis){
	"kill the leader": func(n *nemesis) {
		n.failOver("kill", func() { n.kill(n.order[0]) })
		n.start(n.order[0])
	},
	"pause the leader": func(n *nemesis) {
		n.failOver("pause", func() { n.signal(n.order[0], syscall.SIGSTOP) })
		n.signal(n.order[0], syscall.SIGCONT)
	},
	"isolate the leader": func(n *nemesis) {
		n.failOver("partition", func() { n.isolate(n.order[0]) })
		n.heal(n.toss())
	},
	"stop the leader": func(n *nemesis) {
		n.failOver("stop", func() { n.stop(n.order[0]) })
		n.start(n.order[0])
	},
	"kill all": func(n *nemesis) {
		n.kill(n.order...)
		n.start(n.order...)
	},
	"lose a follower, then the leader": func(n *nemesis) {
		follower := n.follower()
		n.kill(follower)
		n.linger()
		n.kill(n.order[0])
		n.start(follower)
		n.linger()
		n.start(n.order[0])
	},
	"cut some links, and pause a follower": func(n *nemesis) {
		for _, from := range founders {
			for _, to := range founders {
				if n.random.IntN(3) == 0 {
					n.proxies[[2]string{from, to}].cut()
				}
			}
		}
		n.linger()
		follower := n.follower()
		n.signal(follower, syscall.SIGSTOP)
		n.linger()
		n.heal(n.toss())
		n.signal(follower, syscall.SIGCONT)
	},
	"lose a disk, then a process": func(n *nemesis) {
		victim := n.anyone()
		n.kill(victim)
		n.wipe(victim)
		n.start(victim)
		n.linger()
		victim = n.anyone()
		n.kill(victim)
		n.start(victim)
	},
	"send 16 MB over links of 100 Mbit/s": func(n *nemesis) {
		for _, node := range n.nodes {
			node.uplink.setRate(100e6 / 8)
			defer node.uplink.setRate(0)
		}
		n.keepsLeader(func() {
			c := n.talk(n.order[0])
			n.hear(c, "QUEUE large", "OK")
			n.publish(c, "large", 16e6)
			n.hear(c, "DELETE-QUEUE large", "OK")
		})
	},
	"add a node, and remove it": func(n *nemesis) {
		n.command("cluster add d " + n.route("", "d"))
		n.start("d")
		if n.toss() {
			n.awaitVoters(append(n.order, "d")...)
			n.command("cluster transfer d")
		}
		n.remove("d")
	},
	"remove a node, and add it": func(n *nemesis) {
		victim := n.anyone()
		n.remove(victim)
		rest := n.awaitVoters(slices.DeleteFunc(n.order, func(name string) bool { return name == victim })...)
		n.start(victim)
		n.eventually("the node to be added", func() (err error) {
			for _, leader := range rest { // each has its own route
				_, err = n.try(leader, "", "cluster", "add", victim, n.route(leader, victim))
				if err == nil {
					break
				}
			}
			return err
		})
	},
}

// fanOut publishes 2 MiB to 200 queues, which keeps every node's disk busy for seconds.
func (s *site) fanOut(through string) (queues []string) {
	c := s.talk(through)
	s.hear(c, "EXCHANGE all type=fanout", "OK")
	for i := range 200 {
		queues = append(queues, fmt.Sprint("fan", i))
		s.hear(c, "QUEUE "+queues[i], "OK")
		s.hear(c, "BIND all "+queues[i], "OK")
	}
	s.publish(c, "key exchange=all", 2<<20)
	return queues
}

// longFaults leave a file that is slow to copy and to check, so a short run has them in TestAFanOutCausesNoElection.
var longFaults = map[string]func(*nemesis){
	"send 2 MiB to 200 queues": func(n *nemesis) {
		n.keepsLeader(func() {
			c := n.talk(n.order[0])
			for _, queue := range n.fanOut(n.anyone()) {
				n.hear(c, "DELETE-QUEUE "+queue, "OK")
			}
		})
	},
}

// diskFaults need each founder to have a disk of its own.
var diskFaults = map[string]func(*nemesis){
	"hang the leader's disk": func(n *nemesis) {
		defer n.disks[n.order[0]].thaw()
		n.failOver("hung disk", n.disks[n.order[0]].freeze)
	},
	"hang a follower's disk": func(n *nemesis) {
		follower := n.follower()
		n.keepsLeader(func() {
			defer n.disks[follower].thaw()
			n.disks[follower].freeze()
			c := n.talk(n.order[0])
			n.hear(c, "PUBLISH probe :", "OK")
			n.awaitStuck(n.order[0])
			n.hear(n.talk(follower), "PUBLISH probe :", "OK")
		})
	},
	"cut the power of all": func(n *nemesis) {
		n.cutPower(n.order...)
		n.start(n.order...)
	},
	// Entries that only these two nodes had synced must come back with the follower.
	"cut the power of a majority": func(n *nemesis) {
		leader, follower, absent := n.order[0], n.order[1], n.order[2]
		n.kill(absent)
		n.hear(n.talk(leader), "PUBLISH probe :", "OK")
		n.linger()
		n.cutPower(leader, follower)
		n.start(follower, absent)
		n.awaitConfirm(follower)
		n.start(leader)
	},
}

func (n *nemesis) toss() bool       { return n.random.IntN(2) == 0 }
func (n *nemesis) anyone() string   { return founders[n.random.IntN(len(founders))] }
func (n *nemesis) follower() string { return n.order[1+n.random.IntN(len(n.order)-1)] }

// linger lets the clients work for a while.
func (n *nemesis) linger() {
	longest := 400
	if *faultCount > 0 {
		longest = 2000
	}
	time.Sleep(time.Duration(n.random.IntN(longest)) * time.Millisecond)
}

// command repeats what an election has interrupted.
func (n *nemesis) command(line string) {
	n.eventually(line, func() error {
		_, err := n.try(n.order[0], "", strings.Fields(line)...)
		return err
	})
}

func (n *nemesis) remove(name string) {
	through := n.order[slices.IndexFunc(n.order, func(other string) bool { return other != name })]
	n.eventually("the node to be removed", func() error {
		if _, err := n.try(through, "", "cluster", "remove", name); err != nil && !strings.Contains(err.Error(), "has no node named") {
			return err
		}
		return nil
	})
	n.kill(name)
	n.wipe(name)
}

// failOver measures how long a new client of a follower waits for a confirm.
func (n *nemesis) failOver(kind string, fault func()) {
	through, began := n.follower(), time.Now()
	fault()
	n.awaitConfirm(through)
	n.failovers[kind] = append(n.failovers[kind], time.Since(began).Round(time.Millisecond))
	n.linger()
}

// awaitConfirm publishes to the stream probe through a node, until that is confirmed.
func (s *site) awaitConfirm(through string) {
	s.Helper()
	s.eventually("a confirm", func() error {
		c, hangUp := s.nodes[through].talker(s.Context())
		if c == nil {
			return fmt.Errorf("node %s is down", through)
		}
		defer hangUp()
		if reply := c.ask("PUBLISH probe :"); outcomeOf(reply) != confirmed {
			return fmt.Errorf("got %q", reply)
		}
		return nil
	})
}

// publish sends a body of this size, which must be confirmed.
func (s *site) publish(c *talker, target string, size int) {
	s.Helper()
	if reply := c.ask("PUBLISH %s {%d}\n%s", target, size, make([]byte, size)); outcomeOf(reply) != confirmed {
		s.Fatalf("a publish of %d bytes got %q", size, reply)
	}
}

// TestFaults is short by default. docs/cluster.md reports a run with -faults 200.
func TestFaults(t *testing.T) {
	t.Parallel()
	s, faults := newSite(t, "--cluster-log-size", "256KiB"), maps.Clone(faults)
	if why := lacksDisks(); why != "" {
		t.Run("hung disks and power cuts", func(t *testing.T) { t.Skip(why) })
	} else {
		s.giveDisks(founders...)
		maps.Copy(faults, diskFaults)
	}
	if *faultCount > 0 {
		maps.Copy(faults, longFaults)
	}
	s.start(founders...)
	s.awaitVoters(founders...)
	n := &nemesis{site: s, random: rand.New(rand.NewPCG(*faultSeed, 0)), failovers: map[string][]time.Duration{}}
	s.run("a", "stream create probe")
	h, stopClients := s.startClients()
	kinds := slices.Sorted(maps.Keys(faults))
	for i := range max(*faultCount, len(kinds)) {
		if i%len(kinds) == 0 {
			n.random.Shuffle(len(kinds), func(i, j int) { kinds[i], kinds[j] = kinds[j], kinds[i] })
		}
		n.order = s.awaitVoters(founders...)
		n.linger()
		t.Logf("%6.1fs  %s", h.now().Seconds(), kinds[i%len(kinds)])
		faults[kinds[i%len(kinds)]](n)
	}
	s.awaitVoters(founders...)
	stopClients()
	s.finishMQTT(h.flow)
	s.finishStreamFlow(h.streamFlow)
	s.run("a", "stream delete probe")
	s.converge(founders...)
	s.stop(founders...)
	broken := h.check(s.contents("a"))
	for _, text := range broken[:min(len(broken), 20)] {
		t.Error(text)
	}
	copies := 0
	for _, node := range s.nodes {
		log := strings.Join(node.log, "\n")
		copies += strings.Count(log, "installed a copy")
		if strings.Contains(log, "level=ERROR") || strings.Contains(log, "has stopped") || strings.Contains(log, "DATA RACE") {
			t.Errorf("node %s has failed:\n%s", node.name, log)
		}
	}
	again := len(slices.DeleteFunc(slices.Clone(h.deliveries), func(d delivery) bool { return !d.flagged }))
	t.Logf("%d confirmed, %d refused, %d unknown; %d deliveries, %d flagged; %d stream operations; %d copies of the file",
		h.count(confirmed), h.count(refused), h.count(unknown), len(h.deliveries), again, len(h.operations), copies)
	if min(h.count(confirmed), h.count(refused), h.count(unknown), again, len(h.operations), copies) == 0 {
		t.Error("the run has not met every kind of outcome")
	}
	for kind, times := range n.failovers {
		slices.Sort(times)
		t.Logf("failover after a %s: median %v, longest %v, of %d", kind, times[len(times)/2], times[len(times)-1], len(times))
	}
}

func TestAFanOutCausesNoElection(t *testing.T) {
	t.Parallel()
	if testing.Short() {
		t.Skip("it writes over 2 GB")
	}
	s := newCluster(t)
	order := s.awaitVoters(founders...)
	s.keepsLeader(func() {
		queues := s.fanOut(order[1])
		for _, name := range order {
			s.eventually("node "+name+" to have the last message", func() error {
				out, err := s.try(name, "", "sql", "SELECT length(body) FROM queue_messages WHERE queue = '"+queues[len(queues)-1]+"'")
				if err == nil && !strings.Contains(out, fmt.Sprint(2<<20)) {
					return fmt.Errorf("it has %q", out)
				}
				return err
			})
		}
	})
}
