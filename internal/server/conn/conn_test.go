package conn

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
)

func TestAHalfClosedClientGetsItsRepliesUpToACommandThatBlocks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBroker(t, core.Limits{})
		c := b.connect()
		c.send("one\ntwo\n")
		c.block("behind\n")
		expect(t, "HungUp before the close", c.server.HungUp(), false)
		must(t, c.socket.CloseWrite())
		c.expectLines("one", "two")
		c.expectEOF()
		expect(t, "HungUp after the close", c.server.HungUp(), true)
		c.expectServedAfter(0)
		expect(t, "calls of Release", c.server.released.Load(), 1)
	})
}

func TestUnfinishedKeepsAHalfClosedConnectionOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBroker(t, core.Limits{})
		c := b.connect()
		b.onLoop(func(*store.Tx) { c.server.Unfinished = true })
		must(t, c.socket.CloseWrite())
		time.Sleep(time.Hour)
		c.expectPhase(phaseRunning)

		b.onLoop(func(tx *store.Tx) {
			c.server.JoinBatch(tx)
			c.server.Staged = append(c.server.Staged, "delivery\n"...)
			c.server.Unfinished = false
			c.server.Resume()
		})
		c.expectLines("delivery")
		c.expectEOF()
	})
}

func TestAfterAFailedWriteCommandsRunUntilOneMustWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBroker(t, core.Limits{})
		c := b.connect()
		must(t, c.socket.in.Close())
		c.send("fails\n")
		c.send("runs\n")
		expect(t, "commands run", c.server.executed.Load(), 2)
		c.expectPhase(phaseRunning)

		c.server.waitFor.Store(core.ErrNotYet)
		c.send("wait\n")
		c.expectPhase(phaseReleased)
	})
}

func TestHowLongAnEndedConnectionWaitsForItsClient(t *testing.T) {
	for name, test := range map[string]struct {
		command string
		reads   bool
		want    time.Duration
	}{
		"the client has read everything":          {"end", true, time.Second},
		"output is unsent":                        {"end", false, 30 * time.Second},
		"the protocol has the client close first": {"end-and-await", true, 30 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := openBroker(t, core.Limits{})
				c := b.connect()
				c.send(test.command + "\n")
				if test.reads {
					c.expectLines(test.command)
				}
				c.send(padded("discarded", 1<<20)) // unread input would reset a TCP connection
				c.expectServedAfter(test.want)
			})
		})
	}
}

func TestEndAndAwaitHangUpLeavesTheSocketOpenUntilTheClientCloses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBroker(t, core.Limits{})
		c := b.connect()
		c.send("end-and-await\n")
		c.expectLines("end-and-await")
		start := time.Now()
		time.AfterFunc(10*time.Second, func() { _ = c.socket.CloseWrite() })
		c.expectEOF()
		expect(t, "the time until the output ended", time.Since(start), 10*time.Second)
	})
}

func TestNothingIsSentBeforeTheCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBroker(t, core.Limits{})
		c := b.connect()
		proceed := make(chan struct{})
		c.server.inBatch = func(*store.Tx) { <-proceed }
		c.send("first\ncall\n")
		expect(t, "bytes released during the batch", b.Budget().Output.Unsent(), 0)
		close(proceed)
		c.expectLines("first", "call")
	})
}

func TestADroppedBatchLosesItsRepliesAndEndsOnlyItsConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBroker(t, core.Limits{})
		c, other := b.connect(), b.connect()
		c.send("committed\n")
		c.send("retain 100\nlost\npanic-on-loop\nnever\n")
		c.expectLines("committed")
		c.expectFarewell("3 lost: the write failed and may or may not have been stored")
		c.expectPhase(phaseReleased)
		expect(t, "calls of Release", c.server.released.Load(), 1)

		other.send("ping\n")
		other.expectLines("ping")
	})
}

func TestAPanicInTheParserEndsOnlyItsConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBroker(t, core.Limits{})
		c, other := b.connect(), b.connect()
		c.send("panic-in-parser\n")
		c.expectFarewell("the broker failed on this connection")
		other.send("ping\n")
		other.expectLines("ping")
	})
}

func TestClosingTheBrokerWaitsOnlyForClientsThatAskForIt(t *testing.T) {
	for stay, want := range map[bool]time.Duration{false: 0, true: time.Second} {
		synctest.Test(t, func(t *testing.T) {
			b := openBroker(t, core.Limits{})
			c := b.connect()
			c.server.stay.Store(stay)
			start, closed := time.Now(), make(chan error)
			go func() { closed <- b.Close() }()
			c.expectLines("closing")
			if stay {
				c.send("ping\n")
				c.expectLines("ping")
			}
			c.expectFarewell(store.ErrClosed.Error())
			must(t, <-closed)
			expect(t, "the time that Close took", time.Since(start), want)
			expect(t, "calls of Release", c.server.released.Load(), 1)

			b.connect().expectEOF()
		})
	}
}

func TestClosingTheBrokerWaitsOneSecondForAClientThatDoesNotRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBroker(t, core.Limits{})
		b.connect().send("unread\n")
		start := time.Now()
		must(t, b.Close())
		expect(t, "the time that Close took", time.Since(start), time.Second)
	})
}

func TestRetainRefusesOnlyALargeTransactionBesideOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBroker(t, core.Limits{MaxTransactionBytes: 100_000})
		first, second := b.connect(), b.connect()
		first.send("retain 200000\n")
		first.expectLines("retain")
		second.send("retain 1000\nretain 90000\n")
		second.expectLines("retain", "refused")

		must(t, first.socket.Close())
		synctest.Wait()
		expect(t, "bytes retained after the first client has left", b.Budget().Transactions.Used(), 1000)
		second.send("retain 90000\n")
		second.expectLines("retain")
	})
}

func TestALongPipelineIsAnsweredInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBroker(t, core.Limits{})
		const rounds = 5000
		c := b.connect()
		c.server.inBatch = func(tx *store.Tx) { tx.Charge(100, 0) } // so that the commands need many batches
		written := c.sendInBackground(strings.Repeat("a\ncall\nb\n", rounds))
		for i := 0; i < rounds && !t.Failed(); i++ {
			c.expectLines("a", "call", "b")
		}
		must(t, <-written)
	})
}
