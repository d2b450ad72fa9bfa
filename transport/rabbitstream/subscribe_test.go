package rabbitstream

import (
	"math"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/internal/test/streamtest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
	"github.com/coney/coney/transport/resp"
)

// fillInBubble appends three pairs of entries to "s", a second apart, and returns the time of the first pair.
func (s *server) fillInBubble() time.Time {
	first, p := time.Now(), s.publisher("")
	for range 3 {
		p.publish(0, "a", "b")
		time.Sleep(time.Second)
	}
	return first
}

func TestEveryKindOfOffset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startInBubble(t)
		first := s.fillInBubble()
		starts := []struct {
			from fields
			want string
		}{
			{streamtest.FromFirst, "0+2"}, {streamtest.FromLast, "4+2"}, {streamtest.FromNext, "6+1"},
			{streamtest.FromOffset(3), "3+1"}, {streamtest.FromOffset(99), "6+1"}, {streamtest.FromOffset(math.MaxUint64), "6+1"},
			{streamtest.FromTime(first.Add(time.Millisecond)), "2+2"}, {streamtest.FromTime(time.UnixMilli(math.MinInt64)), "0+2"},
			{streamtest.FromTime(time.UnixMilli(math.MaxInt64)), "6+1"},
		}
		var clients []client
		for i, start := range starts {
			clients = append(clients, s.connect())
			must(t, clients[i].Subscribe(0, "s", start.from, 1))
		}
		s.publisher("").publish(0, "new")
		for i, start := range starts {
			equal(t, clients[i].span(), start.want)
		}
	})
}

func TestEachChunkTakesACreditAndHasItsEntriesTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startInBubble(t)
		first, c := s.fillInBubble(), s.connect()
		c.call(streamtest.CommandVersions, fields{}.Uint32(1).Uint16(uint16(streamtest.Deliver)).Uint16(1).Uint16(2))
		must(t, c.Subscribe(7, "s", streamtest.FromFirst, 0))
		time.Sleep(time.Second)
		for i := range 3 {
			c.isQuiet()
			must(t, c.Credit(7, 1))
			chunk := c.chunk()
			equal(t, []uint64{uint64(chunk.Subscription), chunk.FirstOffset, chunk.Newest}, []uint64{7, uint64(2 * i), 5})
			equal(t, chunk.Time.Sub(first), time.Duration(i)*time.Second)
		}
	})
}

func TestAChunkHasFewEntries(t *testing.T) {
	s := start(t)
	c := s.publisher("")
	must(t, c.outcome(subBatch(t, 1, uncompressed, slices.Repeat([][]byte{streamtest.Data("x")}, 500)...)))
	must(t, c.Subscribe(0, "s", streamtest.FromFirst, 2))
	equal(t, []string{c.span(), c.span()}, []string{"0+256", "256+244"})
}

func TestTheFirstChunkComesApartFromTheResponse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startInBubble(t)
		s.fillInBubble()
		c := s.connect()
		must(t, c.Subscribe(0, "s", streamtest.FromFirst, 1))
		c.isQuiet()
		equal(t, c.span(), "0+2")
	})
}

func TestSubscriptionsAreRefusedAndCancelled(t *testing.T) {
	s := start(t)
	c := s.connect()
	must(t, c.Subscribe(1, "s", streamtest.FromFirst, 10))
	hasCode(t, c.Subscribe(1, "s", streamtest.FromFirst, 10), streamtest.SubscriptionExists)
	hasCode(t, c.Subscribe(2, "missing", streamtest.FromFirst, 10), streamtest.NoSuchStream)
	hasCode(t, c.Subscribe(2, "s", streamtest.FromFirst, 10, "single-active-consumer", "true"), streamtest.PreconditionFailed)
	hasCode(t, c.Subscribe(2, "s", streamtest.FromFirst, 10, "name", strings.Repeat("n", 256)), streamtest.PreconditionFailed)
	c.call(streamtest.Unsubscribe, fields{1})
	c.answers(streamtest.NoSuchSubscription, streamtest.Unsubscribe, fields{1})
	must(t, c.Credit(1, 1))
	equal(t, c.expect(streamtest.Credit|streamtest.Response).Rest, fields{}.Uint16(uint16(streamtest.NoSuchSubscription)).Uint8(1))
	s.publisher("").publish(0, "unseen")
	c.isQuiet()
}

func TestSubscriptionsOfOneConnectionGetWholeChunksWithinTheFrameSize(t *testing.T) {
	s := start(t)
	c := s.dial()
	must(t, c.Login("guest", "guest"))
	must(t, c.Send(streamtest.Tune, fields{}.Uint32(4096).Uint32(0)))
	c.call(streamtest.Open, fields{}.Text("/"))
	const count = 3000
	next := make([]uint64, 3)
	for id := range next {
		must(t, c.Subscribe(uint8(id), "s", streamtest.FromFirst, 1))
	}
	s.publisher("").flood(count)
	for slices.Min(next) < count {
		frame := c.expect(streamtest.Deliver)
		if len(frame.Rest) > 4096 {
			t.Fatalf("a frame has %d bytes", len(frame.Rest))
		}
		chunk, err := frame.Chunk()
		must(t, err)
		equal(t, chunk.FirstOffset, next[chunk.Subscription])
		next[chunk.Subscription] += uint64(len(chunk.Messages))
		must(t, c.Credit(chunk.Subscription, 1))
	}
}

func TestADeletedEntryEndsAChunk(t *testing.T) {
	s := start(t)
	s.publisher("").publish(0, "a", "b", "c", "d", "e")
	r := redis.NewClient(&redis.Options{Addr: brokertest.Serve(t, func(l net.Listener) error { return resp.Serve(s.Broker, l, resp.Options{}) })})
	defer r.Close() //nolint:errcheck // The test is over.
	entries := r.XRange(t.Context(), "s", "-", "+").Val()
	equal(t, entries[2].Values["body"], "c")
	must(t, r.XDel(t.Context(), "s", entries[2].ID).Err())
	c := s.connect()
	must(t, c.Subscribe(0, "s", streamtest.FromFirst, 1))
	equal(t, c.span(), "0+2")
	c.isQuiet()
	must(t, c.Credit(0, 1))
	equal(t, c.span(), "3+2")

	must(t, r.Rename(t.Context(), "s", "renamed").Err())
	c.expect(streamtest.MetadataUpdate)
}

func TestFiltersAreExact(t *testing.T) {
	s := start(t)
	publish := fields{}.Uint8(0).Uint32(4)
	for i, value := range []string{"eu", "us", "", "asia"} {
		if publish = publish.Uint64(uint64(i)); value == "" {
			publish = publish.Uint16(math.MaxUint16)
		} else {
			publish = publish.Text(value)
		}
		publish = publish.Bytes(streamtest.Data(value))
	}
	must(t, s.publisher("").outcome(streamtest.Encode(streamtest.Publish, 2, publish)))

	c := s.connect()
	must(t, c.Subscribe(0, "s", streamtest.FromFirst, 10, "filter.0", "eu", "filter.1", "asia"))
	equal(t, c.chunk().Messages, [][]byte{streamtest.Data("eu")})
	equal(t, c.span(), "3+1")
	must(t, c.Subscribe(1, "s", streamtest.FromFirst, 10, "filter.0", "us", "match-unfiltered", "true"))
	equal(t, c.span(), "1+2")
	c.isQuiet()

	for d, err := range s.Consume(t.Context(), "s", broker.ConsumeOptions{From: stream.First(), Filter: []string{"us"}, Count: 1}) {
		must(t, err)
		equal(t, string(d.Body), "us")
	}
}

func (c client) store(name string, offset uint64) {
	c.tb.Helper()
	must(c.tb, c.Send(streamtest.StoreOffset, fields{}.Text(name).Text("s").Uint64(offset)))
}

func TestStoredOffsetsAreNamedConsumers(t *testing.T) {
	s := start(t)
	c := s.publisher("")
	c.publish(0, "a", "b", "c")
	_, err := c.Query(streamtest.QueryOffset, "app", "s")
	hasCode(t, err, streamtest.NoOffset)
	_, err = c.Query(streamtest.QueryOffset, "app", "missing")
	hasCode(t, err, streamtest.NoSuchStream)
	stored := func() uint64 {
		offset, err := c.Query(streamtest.QueryOffset, "app", "s")
		must(t, err)
		return offset
	}
	for _, offset := range []uint64{1000, 2, 0} { // beyond the end, and then backwards
		c.store("app", offset)
		c.store("app", 1<<62) // no stream has this offset
		equal(t, stored(), offset)
	}
	for d, err := range s.Consume(t.Context(), "s", broker.ConsumeOptions{Consumer: "app", Count: 1}) {
		must(t, err)
		equal(t, string(d.Body), "b")
		must(t, d.Ack())
	}
	equal(t, stored(), 1)
}

func TestAnOffsetBeyondTheEndHidesNoNewEntryFromAnotherProtocol(t *testing.T) {
	s := start(t)
	c := s.publisher("")
	c.store("app", 1<<40)
	c.isQuiet()
	drain := func() (bodies []string) {
		for d, err := range s.Consume(t.Context(), "s", broker.ConsumeOptions{Consumer: "app", Drain: true}) {
			must(t, err)
			bodies = append(bodies, string(d.Body))
		}
		return bodies
	}
	equal(t, drain(), nil)
	c.publish(0, "new")
	equal(t, drain(), []string{"new"})
}

func TestDeletingAStreamIsAnnouncedOnceToEachConnectionThatUsesIt(t *testing.T) {
	s := start(t)
	must(t, s.DeclareStream(t.Context(), "other", stream.Options{}))
	user, deleter := s.publisher(""), s.connect()
	must(t, user.DeclarePublisher(1, "", "s"))
	for id, name := range []string{"s", "s", "other"} {
		must(t, user.Subscribe(uint8(id), name, streamtest.FromFirst, 10))
	}
	deleter.call(streamtest.Delete, fields{}.Text("s"))
	deleter.isQuiet()
	equal(t, user.expect(streamtest.MetadataUpdate).Rest, fields{}.Uint16(uint16(streamtest.StreamNotAvailable)).Text("s"))
	user.isQuiet()
	user.answers(streamtest.NoSuchPublisher, streamtest.DeletePublisher, fields{1})
	user.answers(streamtest.NoSuchSubscription, streamtest.Unsubscribe, fields{1})
	_, err := s.Publish(t.Context(), "other", message.Message{Body: []byte("still")})
	must(t, err)
	equal(t, user.chunk().Subscription, 2)
}
