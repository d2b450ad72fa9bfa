package stall

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/coney/coney/internal/test/streamtest"
)

func (s *server) dialStream() *streamtest.Conn {
	s.b.Helper()
	c := streamtest.NewConn(s.dial("rabbit-stream").Conn)
	s.must(c.Handshake("guest", "guest", "/"))
	return c
}

func createStream(s *server, _ int) { s.dial("line").line("STREAM s") }

// publishSubBatch sends n messages as one compressed sub-batch. With 65,530 of them, it is about the largest that is allowed.
func publishSubBatch(s *server, n int) {
	c := s.dialStream()
	s.must(c.DeclarePublisher(0, "p", "s"))
	s.must(c.PublishSubBatch(0, 1, streamtest.SubBatch(true, slices.Repeat([][]byte{streamtest.Data(strings.Repeat("x", 240))}, n)...)))
	_, err := c.Confirmed()
	s.must(err)
}

func createSuperStream(s *server, n int) { s.dial("line").line("STREAM s partitions=%d", n) }

// fillSequences has n named publishers send a message each.
func fillSequences(s *server, n int) {
	createStream(s, n)
	c := s.dialStream()
	for first := 0; first < n; first += pipelineDepth {
		var frames []byte
		for i := range pipelineDepth {
			frames = append(frames, slices.Concat(
				streamtest.Encode(streamtest.DeclarePublisher, 1, streamtest.Fields{}.Uint32(0).Uint8(0).Text(fmt.Sprint("publisher-", first+i)).Text("s")),
				streamtest.Encode(streamtest.Publish, 1, streamtest.Fields{0}.Uint32(1).Uint64(1).Bytes(streamtest.Data("x"))),
				streamtest.Encode(streamtest.DeletePublisher, 1, streamtest.Fields{}.Uint32(0).Uint8(0)))...)
		}
		_, err := c.Write(frames)
		s.must(err)
		for range pipelineDepth {
			for _, key := range []streamtest.Key{streamtest.DeclarePublisher | streamtest.Response, streamtest.PublishConfirm, streamtest.DeletePublisher | streamtest.Response} {
				_, err := c.Expect(key)
				s.must(err)
			}
		}
	}
}

func BenchmarkStreamProtocol(b *testing.B) {
	listen := []string{"--rabbit-stream", "127.0.0.1:0"}
	deleteStream := func(s *server, _ int) { s.dial("line").line("DELETE-STREAM s") }
	measureAll(b, []operation{
		{name: "sub-batch", n: 6553, flags: listen, prepare: createStream, run: publishSubBatch},
		{name: "create-super-stream", n: 100, run: createSuperStream},
		{name: "list-partitions", n: 100, prepare: createSuperStream, run: func(s *server, _ int) { s.dial("line").line("PARTITIONS s") }},
		{name: "publish-by-key", n: 100, prepare: createSuperStream, run: func(s *server, _ int) {
			s.dial("line").lines(10_000, func(i int) string { return fmt.Sprint("PUBLISH s key=", i, " :x") })
		}},
		{name: "delete-super-stream", n: 100, prepare: createSuperStream, run: deleteStream},
		{name: "list-sequences", n: 20_000, flags: listen, prepare: fillSequences, run: func(s *server, _ int) { s.http("GET", "/api/stream/%2F/s/tracking", "") }},
		{name: "delete-sequences", n: 20_000, flags: listen, prepare: fillSequences, run: deleteStream},
	})
}
