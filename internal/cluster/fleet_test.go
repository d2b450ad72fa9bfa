//go:build unix

package cluster_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestAFullClusterGoesOnRecordingAcrossAFailover(t *testing.T) {
	t.Parallel()
	s := newSite(t, "--max-size", "8MiB", "--when-full", "drop-oldest")
	s.start(founders...)
	order := s.awaitVoters(founders...)
	leader, follower := order[0], order[1]
	s.run(follower, "stream create s")
	s.run(follower, "stream create probe")
	s.run(follower, "queue create q")
	s.run(follower, "publish q kept")
	const count = 2500
	record := func() {
		_, err := s.try(follower, strings.Repeat(strings.Repeat("x", 4000)+"\n", count), "publish", "s")
		s.must(err)
	}
	record()
	s.kill(leader)
	s.awaitConfirm(follower)
	record()
	s.start(leader)
	s.converge(founders...)
	s.expect(follower, "consume q", "kept\n")
	if last := s.run(follower, "consume s --from last --json"); !strings.Contains(last, fmt.Sprintf(`"offset":%d,`, 2*count-1)) {
		t.Errorf("the last entry is %.200s", last)
	}
}

func TestADeviceForwardsBothWaysAcrossItsHubsFailover(t *testing.T) {
	t.Parallel()
	s := newCluster(t)
	order := s.awaitVoters(founders...)
	leader, follower := order[0], order[1]
	const count = 3000
	var lines strings.Builder
	random := rand.New(rand.NewPCG(1, 2))
	for n := range count {
		fmt.Fprintf(&lines, "%d %x\n", n, random.Uint64())
	}
	url := "coney://" + s.nodes[follower].address("line")
	for _, step := range []struct{ on, command, input string }{
		{"device", "stream create up", ""}, {"device", "publish up", lines.String()}, {"device", "queue create down", ""},
		{follower, "stream create up", ""}, {follower, "queue create down", ""}, {follower, "publish down", lines.String()},
		{"device", "forward add up " + url + " --max-rate 30kB --timeout 3s", ""},
		{"device", "forward add down " + url + " --max-rate 30kB --timeout 3s --pull", ""},
	} {
		_, err := s.try(step.on, step.input, strings.Fields(step.command)...)
		s.must(err)
	}
	device := s.command(t.Context(), "device", "serve", "--line", "off", "--http", "off", "--amqp", "off", "--resp", "off")
	s.must(device.Start())
	t.Cleanup(func() { _ = device.Wait() }) // the test's context has killed it

	s.run(follower, "consume up --from first --follow --count 1")
	s.kill(leader)
	s.eventually("the readings to arrive", func() error {
		got, err := s.try(follower, "", "consume", "up", "--from", "first")
		if err == nil && got != lines.String() {
			err = fmt.Errorf("the hub has %d of %d, or in another order", strings.Count(got, "\n"), count)
		}
		return err
	})
	s.expect("device", fmt.Sprint("consume down --follow --count ", count), lines.String())
}
