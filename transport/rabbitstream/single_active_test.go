package rabbitstream

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/internal/test/streamtest"
)

// joinGroup subscribes a new connection as a single active consumer.
func (s *server) joinGroup(stream string, properties ...string) client {
	s.tb.Helper()
	c := s.connect()
	must(s.tb, c.Subscribe(0, stream, streamtest.FromFirst, 10, append(properties, "name", "app", "single-active-consumer", "true")...))
	return c
}

// asked reads a ConsumerUpdate, and returns the function that answers it.
func (c client) asked(active bool) (answer func(from fields)) {
	c.tb.Helper()
	f := c.expect(streamtest.ConsumerUpdate)
	correlation, _ := f.Uint32(), f.Uint8()
	equal(c.tb, f.Uint8() == 1, active)
	return func(from fields) {
		must(c.tb, c.Send(streamtest.ConsumerUpdate|streamtest.Response, slices.Concat(fields{}.Uint32(correlation).Uint16(1), from)))
	}
}

func TestTheOldestSingleActiveConsumerReads(t *testing.T) {
	s := start(t)
	s.publisher("").publish(0, "a", "b", "c")
	first, second, third := s.joinGroup("s"), s.joinGroup("s"), s.joinGroup("s")
	answer := first.asked(true)
	first.isQuiet()
	answer(streamtest.FromNone)
	equal(t, first.span(), "0+3")
	answer(streamtest.FromFirst) // a second answer changes nothing
	first.isQuiet()

	must(t, second.Credit(0, 1))
	equal(t, second.expect(streamtest.Credit|streamtest.Response).Uint16(), uint16(streamtest.PreconditionFailed))
	first.call(streamtest.Unsubscribe, fields{0})
	second.asked(true)
	third.isQuiet()
	must(t, second.Close()) // before it has answered
	third.asked(true)(streamtest.FromOffset(2))
	equal(t, third.span(), "2+1")
}

func TestAPartitionChangesItsReaderOnlyAfterTheOldOneHasAnswered(t *testing.T) {
	s := start(t)
	p := s.connect()
	p.call(streamtest.CreateSuperStream, fields{}.Text("orders").Texts("orders-0", "orders-1").Texts("0", "1").Properties())
	must(t, p.DeclarePublisher(0, "", "orders-1"))
	join := func(stream string) client { return s.joinGroup(stream, "super-stream", "orders") }

	keeps := join("orders-0")
	keeps.asked(true)(streamtest.FromNone)
	join("orders-0").isQuiet()
	keeps.isQuiet()

	old := join("orders-1")
	old.asked(true)(streamtest.FromNone)
	p.publish(0, "a")
	equal(t, old.span(), "0+1")
	next := join("orders-1")
	stepDown := old.asked(false)
	p.publish(1, "b")
	old.isQuiet()
	next.isQuiet()
	stepDown(streamtest.FromNone)
	next.asked(true)(streamtest.FromOffset(1))
	equal(t, next.span(), "1+1")

	must(t, next.Close())
	old.asked(true)(streamtest.FromFirst) // it goes back to entries that it has had
	equal(t, old.chunk().FirstOffset, 0)

	err := p.Subscribe(0, "orders-1", streamtest.FromFirst, 1, "name", "app", "single-active-consumer", "true")
	hasCode(t, err, streamtest.PreconditionFailed)
}

func TestASingleActiveConsumerThatDoesNotAnswerLosesItsConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startInBubble(t)
		mute := s.joinGroup("s")
		mute.asked(true)
		other := s.joinGroup("s")
		time.Sleep(59 * time.Second)
		other.isQuiet()
		mute.isDisconnected()
		other.asked(true)(streamtest.FromNone)
		time.Sleep(time.Hour)
		other.isQuiet()
	})
}
