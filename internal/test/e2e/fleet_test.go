package e2e

import (
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/coney/coney/internal/test/brokertest"
)

var fleetSeeds = flag.Uint64("fleet-seeds", 1, "how many seeds TestEachMessageCrossesOnceWhileLinksAndBrokersFail tries")

func TestEachMessageCrossesOnceWhileLinksAndBrokersFail(t *testing.T) {
	for seed := range *fleetSeeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { failLinksAndBrokers(newShell(t), rand.New(rand.NewPCG(seed, 17))) })
	}
}

func failLinksAndBrokers(s shell, random *rand.Rand) {
	// A flow is a rule of the device. Its name is that of a queue or a stream on both sides.
	type flow struct{ name, kind, from, to, flags, sent string }
	flows := []*flow{
		{name: "readings", kind: "stream", from: "device.db", to: "hub.db"},
		{name: "photos", kind: "queue", from: "device.db", to: "hub.db", flags: "--batch 20ms"},
		{name: "settings", kind: "stream", from: "hub.db", to: "device.db", flags: "--pull"},
		{name: "commands", kind: "queue", from: "hub.db", to: "device.db", flags: "--pull"},
	}
	relay := brokertest.NewRelay(s, "")
	for _, f := range flows {
		s.run(f.kind + " create " + f.name + " --db hub.db")
		s.run(f.kind + " create " + f.name + " --db device.db")
		s.run("forward add " + f.name + " coney://" + relay.Address + " --timeout 400ms --db device.db " + f.flags)
	}
	serve := func(flags string) *process {
		p := s.serve(flags)
		go io.Copy(io.Discard, p.log) //nolint:errcheck // A full pipe would stop the server, and the copy ends with it.
		return p
	}
	var hub, device *process
	startHub := func() {
		hub = serve("--db hub.db --line 127.0.0.1:0")
		relay.SetTarget(hub.addresses["line"])
	}
	startHub()
	device = serve("--db device.db")

	faults := []func(){
		relay.Cut, relay.Stall,
		func() { s.kill(hub); startHub() },
		func() { s.kill(device); device = serve("--db device.db") },
		func() { s.kill(hub); s.kill(device); device = serve("--db device.db"); startHub() },
	}
	for step := range 15 {
		relay.Rate.Store([]int64{0, 30_000, 300_000}[random.IntN(3)])
		for _, f := range flows {
			var lines strings.Builder
			for i := range random.IntN(400) {
				fmt.Fprintf(&lines, "%d.%d %x%x\n", step, i, random.Uint64(), random.Uint64())
			}
			s.feed(lines.String(), "publish", f.name, "--db", f.from)
			f.sent += lines.String()
		}
		time.Sleep(time.Duration(random.IntN(200)) * time.Millisecond) // the fault must find the links at any point of their work
		faults[(step+random.IntN(2))%len(faults)]()
	}
	relay.Rate.Store(0)

	for _, f := range flows {
		s.feed("end\n", "publish", f.name, "--db", f.from)
		want := f.sent + "end\n"
		got := s.run(fmt.Sprintf("consume %s --db %s --from first --follow --count %d", f.name, f.to, strings.Count(want, "\n")))
		if got != want {
			s.Errorf("%s: a message was lost, repeated or overtaken", f.name)
		}
	}
	if relay.Connections.Load() < 3*int64(len(flows)) {
		s.Errorf("the faults broke only %d connections", relay.Connections.Load())
	}
}

func TestDefinitionsHoldForwardingRules(t *testing.T) {
	s := newShell(t)
	const topology = `"queues": [{"name": "temps", "durable": true, "arguments": {"x-queue-type": "stream"}}]`
	s.write("device.json", `{`+topology+`, "forwards": [
		{"source": "temps", "url": "coney://gw:hush@hub.invalid", "batch": "5s", "max_rate": "10kB"},
		{"source": "amq.topic", "name": "cmd", "url": "coney://hub.invalid", "pull": true, "as": "cmd.gw-1"}]}`)
	s.run("definitions import device.json")
	s.run("definitions import device.json")
	rules := s.run("forward list --json")
	if !strings.Contains(rules, `"batch":"5s","max-rate":10000`) || !strings.Contains(rules, `"direction":"pull"`) {
		t.Error(rules)
	}
	exported := s.run("definitions export")
	if strings.Contains(exported, "hush") {
		t.Error(exported)
	}
	s.write("exported.json", exported)
	s.run("definitions import exported.json --db copy.db")
	s.expect("forward list --json --db copy.db", strings.Replace(rules, `,"has-password":true`, "", 1))

	for rule, cause := range map[string]string{
		`{"source": "temps", "url": "coney://gw:hush@"}`:                   "not a URL",
		`{"source": "temp", "url": "coney://hub.invalid"}`:                 `no queue or stream named "temp"`,
		`{"source": "temps", "url": "coney://hub.invalid", "bach": "1s"}`:  `unknown option "bach"`,
		`{"source": "temps", "url": "coney://hub.invalid", "timeout": 10}`: "100ms or more",
		`"temps"`: "an object with a source and a url",
	} {
		s.write("bad.json", `{`+topology+`, "forwards": [`+rule+`]}`)
		s.refuses("definitions import bad.json --db bad.db", 1, cause)
	}
	s.expect("stream list --json --db bad.db", "[]\n")
}

func TestAPulledCommandOutlivesACrashUnderALongSync(t *testing.T) {
	s := newShell(t)
	s.run("queue create cmd")
	s.run("queue create cmd --db hub.db")
	s.run("publish cmd reboot --db hub.db")
	s.run("forward add cmd --pull coney://" + s.serve("--db hub.db --line 127.0.0.1:0").addresses["line"])
	device := s.serve("--sync 1h")
	for deadline := time.Now().Add(time.Minute); !strings.Contains(s.run("queue show cmd --json --db hub.db"), `"ready":0,"unacked":0`); {
		if time.Now().After(deadline) {
			t.Fatal(s.run("forward list"))
		}
	}
	s.kill(device)
	s.expect("consume cmd", "reboot\n")
}

func TestAQueuesRuleKeepsItsIdentityInACrashUnderALongSync(t *testing.T) {
	s := newShell(t)
	s.run("queue create q")
	s.run("forward add q coney://" + s.serve("--db hub.db --line 127.0.0.1:0").addresses["line"])
	s.run("publish q once")
	for range 2 {
		device := s.serve("--sync 1h")
		s.awaitForwarding()
		s.kill(device)
	}
	s.expect("consume q --db hub.db", "once\n")
}
