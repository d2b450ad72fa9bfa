package conn

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/store"
)

func TestAnEndedPhaseOnlyMovesForward(t *testing.T) {
	for _, move := range []struct{ from, to, want phase }{
		{phaseConnecting, phaseRunning, phaseRunning},
		{phaseRunning, phaseBlocked, phaseBlocked},
		{phaseBlocked, phaseRunning, phaseRunning},
		{phaseBlocked, phaseEnding, phaseEnding},
		{phaseEnding, phaseRunning, phaseEnding},
		{phaseEnding, phaseBlocked, phaseEnding},
		{phaseEnding, phaseReleased, phaseReleased},
		{phaseReleased, phaseEnding, phaseReleased},
	} {
		got := move.from
		got.moveTo(move.to)
		if got != move.want {
			t.Errorf("from %d to %d: got %d, want %d", move.from, move.to, got, move.want)
		}
	}
}

func TestTheStatesOfAConnectionFromStartToEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBroker(t, core.Limits{})
		c := b.connect()
		c.expectPhase(phaseRunning) // before the client has sent anything
		c.expectLogin(loggedIn)
		c.expectWriter(writerIdle)

		c.block("behind\n")
		c.expectPhase(phaseBlocked)
		c.expectWriter(writerIdle)

		c.unblock()
		c.expectPhase(phaseRunning)
		c.expectWriter(writerRunning)
		c.expectLines("wait", "behind")
		c.expectWriter(writerIdle)

		c.send("end\nignored\n")
		c.expectPhase(phaseReleased)
		c.expectWriter(writerFinishing)
		c.server.Send([]byte("too late\n"))
		c.expectLines("end")
		c.expectEOF()

		must(t, c.socket.Close())
		c.expectServedAfter(0)
		c.expectPhase(phaseReleased)
		expect(t, "calls of Release", c.server.released.Load(), 1)
	})
}

func TestARefusedClientIsToldWhyAndRunsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBroker(t, core.Limits{})
		c := b.connectAs(core.Peer{Local: false})
		c.send("ping\n")
		c.expectFarewell("only clients on this machine")
		c.expectPhase(phaseReleased)
		expect(t, "commands run", c.server.executed.Load(), 0)
		expect(t, "calls of Release", c.server.released.Load(), 1)
	})
}

func TestTheConnectionLimitSparesPrivilegedPeers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBroker(t, core.Limits{MaxConnections: 1})
		first := b.connect()
		b.connect().expectFarewell("1 connections, which is its limit")
		b.connectAs(core.Peer{Privileged: true}).expectPhase(phaseRunning)

		must(t, first.socket.Close())
		first.expectServedAfter(0)
		b.connect().expectPhase(phaseRunning)
	})
}

// requireLogin adds the user "ann", so that clients must log in from then on.
func (b *testBroker) requireLogin() {
	b.t.Helper()
	must(b.t, b.Call(b.t.Context(), core.Peer{Privileged: true}, core.DefaultVhost, func(tx *store.Tx, s *core.Session) error {
		return s.AddUser(tx, "ann", nil, auth.Role{})
	}))
}

func TestOnlyAClientThatHasLoggedInMaySendALargeCommand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBroker(t, core.Limits{})
		b.requireLogin()
		large := padded("large", 4*freeBytes) + "\n"

		c := b.connect()
		c.expectLogin(unauthenticated)
		c.send("small\n" + large)
		c.expectLines("small")
		c.expectFarewell("log in before sending")

		// The parser waits for the outcome of a login that is pipelined with the large command.
		c = b.connect()
		c.server.inBatch = func(tx *store.Tx) {
			c.server.Session.Certificate = "ann"
			expect(t, "the login's error", c.server.Session.LoginByCertificate(tx), nil)
		}
		c.block("call\n")
		written := c.sendInBackground(large)
		c.expectLogin(unauthenticated)
		expect(t, "input memory before the login", b.Budget().Input.Held(), 0)
		c.unblock()
		c.expectLines("wait", "call", "large")
		c.expectLogin(loggedIn)
		must(t, <-written)
	})
}

func TestAnUnfinishedCommandRunsAgainInTheNextBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBroker(t, core.Limits{})
		c := b.connect()
		c.server.waitFor.Store(core.ErrNotYet)
		var finish store.Task
		finish.Do = func(tx *store.Tx) {
			if c.server.executed.Load() < 5 {
				tx.NextBatch(&finish)
			} else {
				c.server.waitFor.Store(nil)
			}
		}
		c.server.inBatch = finish.Do
		start := time.Now()
		c.send("call\nwait\nbehind\n")
		c.expectLines("call", "wait", "behind")
		expect(t, "the time taken", time.Since(start), 0)
	})
}

func TestAWaitForBackgroundWorkOutlastsTheInput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBroker(t, core.Limits{})
		c := b.connect()
		work, finish := context.WithCancel(t.Context())
		c.server.waitFor.Store(&core.NotYet{Until: core.WorkDone, Work: work})
		c.send("wait\nbehind\n")
		must(t, c.socket.CloseWrite())
		c.expectPhase(phaseRunning)

		c.server.waitFor.Store(nil)
		finish()
		c.expectLines("wait", "behind")
		c.expectEOF()
	})
}
