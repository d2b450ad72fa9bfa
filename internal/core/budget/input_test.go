package budget

import (
	"testing"
	"testing/synctest"
)

// taker is a call of Take on a goroutine of its own.
type taker struct {
	Claim
	cancel chan struct{}
	result string // "waiting", "granted" or "cancelled"
}

// startTake calls Take, and returns once it has returned or is waiting.
func startTake(in *Input, n int) *taker {
	c := &taker{cancel: make(chan struct{}), result: "waiting"}
	go func() {
		if in.Take(&c.Claim, n, c.cancel) {
			c.result = "granted"
		} else {
			c.result = "cancelled"
		}
	}()
	synctest.Wait()
	return c
}

func (c *taker) expect(t *testing.T, want string) {
	t.Helper()
	synctest.Wait()
	if c.result != want {
		t.Fatalf("the claim for %d bytes is %s, want %s", c.wanted, c.result, want)
	}
}

func expectHeld(t *testing.T, in *Input, want int) {
	t.Helper()
	if got := in.Held(); got != want {
		t.Errorf("%d bytes are held, want %d", got, want)
	}
}

func TestOneClaimAtATimeMayExceedTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := &Input{limit: 100}
		startTake(in, 100).expect(t, "granted")
		first, second := startTake(in, 10), startTake(in, 20)
		first.expect(t, "granted")
		second.expect(t, "waiting")
		if !in.TryTake(&first.Claim, 50) {
			t.Error("the holder of the permit cannot finish its command")
		}
		in.Give(new(Claim), 0)
		in.Give(nil, 10)
		second.expect(t, "waiting")
		in.Give(&first.Claim, 0)
		second.expect(t, "granted")
		if in.TryTake(&first.Claim, 1) {
			t.Error("a claim kept the permit after its command was finished")
		}
		expectHeld(t, in, 170)
	})
}

func TestNoPermitIsGivenAboveTwiceTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := &Input{limit: 100}
		huge := startTake(in, 201)
		huge.expect(t, "granted")
		in.Give(&huge.Claim, 0)
		next := startTake(in, 10)
		next.expect(t, "waiting")
		in.Give(nil, 1)
		next.expect(t, "granted")
	})
}

// withPermitTaken returns an Input of 100 bytes, 50 of them held, whose permit is in use.
func withPermitTaken() *Input {
	in := &Input{limit: 100}
	startTake(in, 101)
	in.Give(nil, 51)
	return in
}

func TestClaimsAreServedInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := withPermitTaken()
		large, small := startTake(in, 60), startTake(in, 10)
		small.expect(t, "waiting")
		if !in.Wanted() || in.TryTake(new(Claim), 1) {
			t.Error("TryTake overtook the claims that wait")
		}
		in.Give(nil, 10)
		large.expect(t, "granted")
		small.expect(t, "waiting")
		in.Give(nil, 10)
		small.expect(t, "granted")
		if in.Wanted() {
			t.Error("a claim is still said to wait")
		}
		expectHeld(t, in, 100)
	})
}

func TestACancelledClaimTakesNothingAndLetsTheNextGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := withPermitTaken()
		large, small := startTake(in, 60), startTake(in, 10)
		close(large.cancel)
		large.expect(t, "cancelled")
		small.expect(t, "granted")
		expectHeld(t, in, 60)
	})
}

func TestTakeReportsAGrantThatCameWithItsCancellation(t *testing.T) {
	in, cancelled := &Input{limit: 100}, make(chan struct{})
	close(cancelled)
	for range 100 { // select chooses at random between the grant and the cancellation
		if !in.Take(new(Claim), 1, cancelled) {
			t.Fatal("Take took the bytes and returned false")
		}
	}
	expectHeld(t, in, 100)
}
