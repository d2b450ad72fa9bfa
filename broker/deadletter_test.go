package broker_test

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
)

// discard takes deliveries, and does nothing with them.
type discard struct{}

func (discard) Congested() bool                            { return false }
func (discard) Overrun() bool                              { return false }
func (discard) Deliver(*store.Tx, *core.Delivery)          {}
func (discard) Cancelled(*store.Tx, *core.Consumer, error) {}

// settleAtOnce takes count messages and settles them in one batch, which is too small to move them all.
func settleAtOnce(t *testing.T, b *broker.Broker, count int, outcome core.Outcome, then func(*store.Tx, *core.Session) error) {
	t.Helper()
	must(t, core.Of(b).Call(background, core.Peer{Privileged: true}, "/", func(tx *store.Tx, s *core.Session) (err error) {
		ch := s.OpenChannel(discard{})
		for range count {
			_, failure := ch.Get(tx, "q", false)
			err = errors.Join(err, failure)
		}
		ch.SettleAll(tx, outcome)
		return errors.Join(err, then(tx, s))
	}))
}

func TestWaitingDeadLettersMoveFasterThanNewOnesArrive(t *testing.T) {
	const backlog = 20_000
	b := brokertest.Open(t)
	must(t, b.DeclareQueue(background, "dead", queue.Options{}))
	must(t, b.DeclareQueue(background, "q", queue.Options{DeadLetterKey: new("dead"), MaxLength: new(int64(backlog))}))
	fill(t, b, "q", 2*backlog, 1)
	for info, _ := b.Queue(background, "q"); info.Ready > backlog || info.DeadLetters > 0; {
		info, _ = b.Queue(background, "q")
	}
	settleAtOnce(t, b, backlog/2, core.Reject, func(tx *store.Tx, s *core.Session) (err error) {
		for range backlog / 2 {
			_, err = s.Publish(tx, core.Publication{Message: &message.Message{Key: "q"}})
		}
		return err
	})
	must(t, core.Of(b).Call(background, core.Peer{Privileged: true}, "/", func(tx *store.Tx, s *core.Session) error {
		before, _ := s.Queue("q")
		_, err := s.Publish(tx, core.Publication{Message: &message.Message{Key: "q"}})
		tx.FinishCommand()
		if after, _ := s.Queue("q"); after.DeadLetters > max(before.DeadLetters-1, 0) {
			t.Errorf("one more dead letter took the number that wait from %d to %d", before.DeadLetters, after.DeadLetters)
		}
		return err
	}))
}

func TestARetryThatWaitsInPlaceSurvivesAClockJump(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const count = 10_000
		var step atomic.Int64
		options := core.Config{Clock: func() time.Time { return time.Now().Add(time.Duration(step.Load())) }}
		path := brokertest.Path(t)
		b := brokertest.OpenConfig(t, path, options)
		must(t, b.DeclareQueue(background, "q", queue.Options{RetryDelay: time.Minute}))
		fill(t, b, "q", count, 1)
		settleAtOnce(t, b, count, core.Requeue, func(*store.Tx, *core.Session) error { return nil })
		must(t, b.Close())

		step.Store(int64(-20 * 365 * 24 * time.Hour))
		b = brokertest.OpenConfig(t, path, options)
		for _, want := range []int64{0, count} {
			time.Sleep(40 * time.Second)
			if info, err := b.Queue(background, "q"); info.Ready != want || info.Delayed != count-want {
				t.Errorf("%d are ready and %d wait (%v), want %d ready", info.Ready, info.Delayed, err, want)
			}
		}
	})
}
