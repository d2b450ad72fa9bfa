package conn

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
)

func outputOf(bytes int) string { return fmt.Sprintf("output %d\n", bytes-len("\n")) }

func (c *testClient) expectOutput(bytes int) {
	c.t.Helper()
	expect(c.t, "the length of the output", len(c.read())+len("\n"), bytes)
}

func (c *testClient) expectPressure(congested, overrun bool) {
	c.t.Helper()
	var gotCongested, gotOverrun bool
	c.broker.onLoop(func(*store.Tx) { gotCongested, gotOverrun = c.server.Congested(), c.server.Overrun() })
	expect(c.t, "Congested", gotCongested, congested)
	expect(c.t, "Overrun", gotOverrun, overrun)
}

func TestUnreadOutputStopsDeliveriesThenSubscriptionsThenCommands(t *testing.T) {
	const limit = 1 << 20
	synctest.Test(t, func(t *testing.T) {
		b := openBroker(t, core.Limits{MaxOutputBytes: limit})
		c, other := b.connect(), b.connect()
		c.send(outputOf(congestedBytes - 1))
		c.expectPressure(false, false)
		c.send(outputOf(1))
		c.expectPressure(true, false)
		c.send(outputOf(limit - congestedBytes))
		c.expectPressure(true, true)
		c.send(outputOf(limit) + "stalled\n")
		time.Sleep(time.Hour)
		expect(t, "commands run", c.server.executed.Load(), 4)

		other.expectPressure(false, false)
		other.send("ping\n")
		other.expectLines("ping")

		for _, bytes := range []int{congestedBytes - 1, 1, limit - congestedBytes, limit} {
			c.expectOutput(bytes)
		}
		c.expectLines("stalled")
		c.expectPressure(false, false)
	})
}

func TestAClientThatDoesNotReadIsEvictedOnceOthersNeedItsMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBroker(t, smallBuffers)
		stalled, other := b.connect(), b.connect()
		stalled.send(outputOf(smallBuffers.MaxBufferBytes))
		time.Sleep(time.Hour)
		stalled.expectPhase(phaseRunning)

		start := time.Now()
		other.send("ping\n")
		other.expectLines("ping")
		expect(t, "the wait for memory", time.Since(start), time.Second)
		stalled.expectServedAfter(0)
		stalled.expectPhase(phaseReleased)
	})
}

func TestCopiedAndSharedOutputKeepsItsOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBroker(t, core.Limits{})
		c := b.connect()
		var want []string
		b.onLoop(func(tx *store.Tx) {
			var held Outbox
			for i, size := range []int{1, sharedBytes, 3000, 3000, sharedBytes - 2, pieceBytes + 1, 100, 2 * sharedBytes, 5} {
				line := strings.Repeat(string(rune('a'+i)), size)
				want = append(want, line)
				c.server.JoinBatch(tx) // moves Staged to a larger buffer when it is nearly full
				if i < 6 {
					c.server.AppendBody([]byte(line + "\n"))
				} else {
					held.AppendBody([]byte(line + "\n"))
				}
			}
			c.server.StageHeld(&held)
			expect(t, "the backlog left in the held outbox", held.Backlog(), 0)
		})
		for i, line := range want {
			if c.read() != line {
				t.Errorf("line %d differs", i)
			}
		}
	})
}

func TestLargeMessagesGetALongerBacklogWhileMemoryIsPlentiful(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBroker(t, core.Limits{})
		first := b.connect()
		first.send(outputOf(maxCongestionLimit - 1))
		first.expectPressure(false, false)
		first.send(outputOf(sharedBytes + 1))
		first.expectPressure(true, false)
		second := b.connect()
		second.send(outputOf(congestedBytes))
		second.expectPressure(false, false)
		b.connect().send(outputOf(maxCongestionLimit))
		second.expectPressure(true, false)
	})
}
