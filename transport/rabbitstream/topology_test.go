package rabbitstream

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/streamtest"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

func TestCreatingAndDeletingStreams(t *testing.T) {
	s := start(t)
	must(t, s.DeclareQueue(t.Context(), "jobs", queue.Options{}))
	c := s.connect()
	create := func(want streamtest.Code, name string, arguments ...string) {
		t.Helper()
		c.answers(want, streamtest.Create, fields{}.Text(name).Properties(arguments...))
	}
	limits := []string{"max-age", "2h", "max-length-bytes", "5000000", "stream-max-segment-size-bytes", "1000", "queue-leader-locator", "least-leaders"}
	create(streamtest.OK, "new", limits...)
	info, err := s.Stream(t.Context(), "new")
	must(t, err)
	equal(t, info.Options, stream.Options{MaxAge: 2 * time.Hour, MaxBytes: 5_000_000, SegmentBytes: 1000})
	create(streamtest.StreamExists, "new", limits...)
	for _, name := range []string{"new", "jobs", "", "amq.mine", strings.Repeat("n", 256)} {
		create(streamtest.PreconditionFailed, name)
	}
	for _, bad := range [][]string{
		{"max-age", "soon"}, {"max-age", "7"}, {"max-length-bytes", "-1"}, {"max-length-bytes", "1GB"}, {"message-ttl", "5"},
		{"initial-cluster-size", "0"}, {"queue-leader-locator", "nearest"}, {"stream-filter-size-bytes", "15"},
	} {
		create(streamtest.PreconditionFailed, "bad", bad...)
	}

	metadata := c.call(streamtest.Metadata, fields{}.Texts("new", "bad", "jobs"))
	_, _, _, _ = metadata.Uint32(), metadata.Uint16(), metadata.Text(), metadata.Uint32()
	var found []string
	for range metadata.Uint32() {
		found = append(found, fmt.Sprint(metadata.Text(), " ", metadata.Uint16(), metadata.Uint16(), metadata.Uint32()))
	}
	equal(t, found, []string{"new 1 0 0", "bad 2 65535 0", "jobs 2 65535 0"})

	c.call(streamtest.Delete, fields{}.Text("new"))
	c.answers(streamtest.NoSuchStream, streamtest.Delete, fields{}.Text("new"))
	c.answers(streamtest.NoSuchStream, streamtest.Delete, fields{}.Text("jobs"))
}

func TestStreamStats(t *testing.T) {
	s := start(t)
	c := s.publisher("")
	stats := func() map[string]int64 {
		f, all := c.call(streamtest.StreamStats, fields{}.Text("s")), map[string]int64{}
		for range f.Uint32() {
			name := f.Text()
			all[name] = int64(f.Uint64())
		}
		return all
	}
	equal(t, stats(), map[string]int64{"first_chunk_id": -1, "last_chunk_id": -1, "committed_chunk_id": -1})
	c.publish(0, "a", "b", "c")
	_, err := s.TrimStream(t.Context(), "s", stream.TrimOptions{Before: stream.AtOffset(1)})
	must(t, err)
	equal(t, stats(), map[string]int64{"first_chunk_id": 1, "last_chunk_id": 2, "committed_chunk_id": 2})
	c.answers(streamtest.NoSuchStream, streamtest.StreamStats, fields{}.Text("missing"))
}

func TestSuperStreams(t *testing.T) {
	s := start(t)
	c := s.connect()
	create := func(want streamtest.Code, name string, partitions, keys []string) {
		t.Helper()
		c.answers(want, streamtest.CreateSuperStream, fields{}.Text(name).Texts(partitions...).Texts(keys...).Properties("max-age", "1D"))
	}
	streams := func() (names []string) {
		all, err := s.Streams(t.Context())
		must(t, err)
		for _, info := range all {
			names = append(names, fmt.Sprint(info.Name, " ", info.SuperStream, " ", info.MaxAge))
		}
		return names
	}
	keys := []string{"us", "eu"}
	create(streamtest.StreamExists, "x", []string{"a", "s"}, keys)
	for _, bad := range [][]string{{"a"}, {"a", "a"}, {"a", ""}, {"a", "amq.b"}} {
		create(streamtest.PreconditionFailed, "x", bad, keys)
	}
	create(streamtest.PreconditionFailed, "x", nil, nil)
	create(streamtest.PreconditionFailed, "x", []string{"a", "b"}, []string{"k", strings.Repeat("k", 256)})
	create(streamtest.PreconditionFailed, "amq.x", []string{"a", "b"}, keys)
	equal(t, streams(), []string{"s  0s"})

	create(streamtest.OK, "x", []string{"x-us", "x-eu"}, keys)
	create(streamtest.StreamExists, "x", []string{"a", "b"}, keys)
	equal(t, streams(), []string{"s  0s", "x-eu x 24h0m0s", "x-us x 24h0m0s"})
	equal(t, c.call(streamtest.Partitions, fields{}.Text("x")).Texts(), []string{"x-us", "x-eu"})
	equal(t, c.call(streamtest.Route, fields{}.Text("eu").Text("x")).Texts(), []string{"x-eu"})
	equal(t, c.call(streamtest.Route, fields{}.Text("asia").Text("x")).Texts(), nil)

	c.call(streamtest.Delete, fields{}.Text("x-us"))
	equal(t, c.call(streamtest.Partitions, fields{}.Text("x")).Texts(), []string{"x-eu"})
	must(t, c.DeclarePublisher(0, "", "x-eu"))
	c.call(streamtest.DeleteSuperStream, fields{}.Text("x"))
	c.expect(streamtest.MetadataUpdate)
	equal(t, streams(), []string{"s  0s"})
	c.answers(streamtest.NoSuchStream, streamtest.DeleteSuperStream, fields{}.Text("x"))
	c.answers(streamtest.NoSuchStream, streamtest.Partitions, fields{}.Text("x"))
	c.answers(streamtest.NoSuchStream, streamtest.Route, fields{}.Text("eu").Text("x"))
	c.answers(streamtest.AccessRefused, streamtest.DeleteSuperStream, fields{}.Text("amq.topic"))
}

func TestAStreamThatIsBoundToASuperStreamLaterIsNoPartition(t *testing.T) {
	s := start(t)
	c := s.connect()
	c.call(streamtest.CreateSuperStream, fields{}.Text("x").Texts("x-0", "x-1").Texts("0", "1").Properties())
	must(t, s.Bind(t.Context(), broker.Binding{Exchange: "x", Destination: "s", Key: "0"}))
	equal(t, c.call(streamtest.Partitions, fields{}.Text("x")).Texts(), []string{"x-0", "x-1"})
	c.call(streamtest.DeleteSuperStream, fields{}.Text("x"))
	all, err := s.Streams(t.Context())
	must(t, err)
	equal(t, len(all), 1)
	equal(t, all[0].Name, "s")
}
