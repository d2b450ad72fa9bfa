package conn

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/internal/core"
)

func TestTheParserPausesWhileTooMuchIsUncommitted(t *testing.T) {
	for name, test := range map[string]struct {
		limits core.Limits
		pause  int // the parsed bytes at which reading stops
	}{
		"for one connection":  {core.Limits{}, inboxBytes},
		"for all connections": {smallBuffers, smallBuffers.MaxBufferBytes / 8},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := openBroker(t, test.limits)
				const count = 4000
				c := b.connect()
				c.block("")
				written := c.sendInBackground(strings.Repeat(padded("m", 1000)+"\n", count))
				time.Sleep(time.Hour) // a client that is held back is not timed out
				expect(t, "finished writes", len(written), 0)
				if parsed := b.Budget().Parsed.Used(); parsed <= test.pause || parsed > test.pause+2*largeBuffer {
					t.Errorf("%d bytes are parsed, want just over %d", parsed, test.pause)
				}

				c.unblock()
				c.expectLines("wait")
				for i := 0; i < count && !t.Failed(); i++ {
					c.expectLines("m")
				}
				must(t, <-written)
			})
		})
	}
}

func TestOnlyASmallCommandMayBlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBroker(t, core.Limits{})
		c := b.connect()
		c.server.waitFor.Store(core.ErrBlocked)
		c.send(padded("wait", blockedBytes/2) + "\n")
		c.expectPhase(phaseBlocked)
		c.unblock()
		c.expectLines("wait")

		c.server.waitFor.Store(core.ErrBlocked)
		c.send(padded("wait", 2*blockedBytes) + "\n")
		c.expectFarewell("a command that blocks may have at most")
	})
}

func TestAnIdleClientIsNotTimedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBroker(t, core.Limits{})
		c := b.connect()
		for range 3 {
			time.Sleep(24 * time.Hour)
			c.send("pi")
			time.Sleep(59 * time.Second) // each command has a frame timeout of its own
			c.send("ng\n")
			c.expectLines("ping")
		}
	})
}

func TestAnUnfinishedCommandTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBroker(t, core.Limits{})
		c, privileged, start := b.connect(), b.connectAs(core.Peer{Privileged: true}), time.Now()
		c.send("pi")
		privileged.send("pi")
		c.expectFarewell("a command was not finished within 1m0s")
		expect(t, "the time until the farewell", time.Since(start), time.Minute)

		time.Sleep(time.Hour)
		privileged.send("ng\n")
		privileged.expectLines("ping")
	})
}

func TestATrickleOfBytesDoesNotRestartTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBroker(t, core.Limits{})
		c := b.connect()
		for range 60 {
			c.send("x")
			c.expectPhase(phaseRunning)
			time.Sleep(time.Second)
		}
		c.send("x")
		c.expectPhase(phaseReleased)
		c.expectFarewell("a command was not finished")
	})
}

func TestSteadyProgressRestartsTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBroker(t, core.Limits{})
		c := b.connect()
		c.send("slow ")
		for range 5 {
			time.Sleep(50 * time.Second)
			c.send(strings.Repeat("x", 2*paceBytes))
		}
		c.send("\n")
		c.expectLines("slow")
	})
}

func TestAStalledLargeCommandIsDisconnectedOnceOthersNeedItsMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBroker(t, smallBuffers)
		stalled, waiting, small := b.connect(), b.connect(), b.connect()
		stalled.send(padded("stalled", 100<<10))
		time.Sleep(30 * time.Second)
		stalled.expectPhase(phaseRunning)

		start := time.Now()
		written := waiting.sendInBackground(padded("large", 100<<10) + "\n")
		expect(t, "finished writes", len(written), 0)
		small.send("small\n")
		small.expectLines("small")
		expect(t, "the wait of a small command", time.Since(start), 0)

		stalled.expectFarewell("came too slowly while others waited")
		waiting.expectLines("large")
		must(t, <-written)
		if waited := time.Since(start); waited > 5*time.Second {
			t.Errorf("the large command waited for %v, want at most 5s", waited)
		}
	})
}
