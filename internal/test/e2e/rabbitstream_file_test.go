package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/internal/test/streamtest"
)

const withRabbitStream = "--rabbit-stream 127.0.0.1:0"

func (s shell) dialStream(server *process) *streamtest.Conn {
	s.Helper()
	socket, _ := s.dial("tcp", server.addresses["rabbit-stream"])
	c := streamtest.NewConn(socket)
	brokertest.Must(s, c.Handshake("guest", "guest", "/"))
	return c
}

// publishNamed sends one message as the publisher "meter", and waits for its confirm.
func (s shell) publishNamed(c *streamtest.Conn, stream string, id uint64, encoded []byte) {
	s.Helper()
	brokertest.Must(s, c.DeclarePublisher(0, "meter", stream))
	brokertest.Must(s, c.Publish(0, id, encoded))
	_, err := c.Confirmed()
	brokertest.Must(s, err)
	_, err = c.Call(streamtest.DeletePublisher, streamtest.Fields{0})
	brokertest.Must(s, err)
}

// withSections is an AMQP 1.0 message with a header, an annotation, a numeric id, a property, a value and a footer.
const withSections = "\x00\x53\x70\xc0\x02\x01\x41" + "\x00\x53\x72\xc1\x07\x02\xa3\x03x-a\x41" + "\x00\x53\x73\xc0\x03\x01\x53\x07" +
	"\x00\x53\x74\xc1\x06\x02\xa1\x01n\x54\x05" + "\x00\x53\x77\xa1\x04sold" + "\x00\x53\x78\xc1\x01\x00"

// storeSections gives a server a super stream, and a message with sections from a named publisher.
func (s shell) storeSections(server *process) {
	s.Helper()
	s.run("stream create invoices --partitions 2")
	s.publishNamed(s.dialStream(server), "invoices-1", 1<<63+7, []byte(withSections))
}

// expectSections checks that a server has what storeSections stored.
func (s shell) expectSections(server *process, user, password string) {
	s.Helper()
	socket, _ := s.dial("tcp", server.addresses["rabbit-stream"])
	defer socket.Close()
	c := streamtest.NewConn(socket)
	brokertest.Must(s, c.Handshake(user, password, "/"))
	if f, err := c.Call(streamtest.Route, streamtest.Fields{}.Text("1").Text("invoices")); err != nil || fmt.Sprint(f.Texts()) != "[invoices-1]" {
		s.Errorf("the super stream does not route its key: %v", err)
	}
	if sequence, err := c.Query(streamtest.QuerySequence, "meter", "invoices-1"); sequence != 1<<63+7 {
		s.Errorf("the sequence is %d: %v", sequence, err)
	}
	brokertest.Must(s, c.Subscribe(0, "invoices-1", streamtest.FromFirst, 1))
	if chunk, err := c.Chunk(); err != nil || string(chunk.Messages[0]) != withSections {
		s.Errorf("the stream has %q: %v", chunk.Messages, err)
	}
}

// storeStreams leaves coney.db as a killed broker does. It has the super stream "orders". The partition orders-0 has the
// entry "early-0", and orders-1 has "early-1" and "late-1". It returns a time between the early entries and the late one.
func (s shell) storeStreams() (between string) {
	s.Helper()
	server := s.serve(withRabbitStream)
	s.run("stream create orders --partitions 2")
	c := s.dialStream(server)
	s.publishNamed(c, "orders-0", 10, streamtest.Data("early-0"))
	s.publishNamed(c, "orders-1", 10, streamtest.Data("early-1"))
	time.Sleep(5 * time.Millisecond) // entries' times are in milliseconds
	between = time.Now().UTC().Format(time.RFC3339Nano)
	time.Sleep(5 * time.Millisecond)
	s.publishNamed(c, "orders-1", 20, streamtest.Data("late-1"))
	brokertest.Must(s, c.StoreOffset("ahead", "orders-0", 99))
	brokertest.Must(s, c.StoreOffset("behind", "orders-1", 0))
	s.kill(server)
	return between
}

// resendTo serves a file, and sends the messages of storeStreams again. It returns what the partitions then hold.
func (s shell) resendTo(name string) string {
	s.Helper()
	s.expect("check --json --db "+name, fmt.Sprintf(`{"messages":%s,"findings":[]}`+"\n", s.query(name, "SELECT count(*) FROM stream_entries")))
	if got := s.query(name, "SELECT consumer, offset FROM consumer_offsets ORDER BY 1"); got != "ahead,100 behind,1" {
		s.Errorf("%s has the offsets %s", name, got)
	}
	server := s.serve(withRabbitStream + " --db " + name)
	c := s.dialStream(server)
	if offset, err := c.Query(streamtest.QueryOffset, "ahead", "orders-0"); offset != 99 {
		s.Errorf("%s has the offset %d: %v", name, offset, err)
	}
	if f, err := c.Call(streamtest.Partitions, streamtest.Fields{}.Text("orders")); err != nil || fmt.Sprint(f.Texts()) != "[orders-0 orders-1]" {
		s.Errorf("%s has lost its super stream: %v", name, err)
	}
	s.publishNamed(c, "orders-0", 10, streamtest.Data("early-0"))
	s.publishNamed(c, "orders-1", 10, streamtest.Data("early-1"))
	s.publishNamed(c, "orders-1", 20, streamtest.Data("late-1"))
	brokertest.Must(s, c.Close())
	s.stop(server, os.Interrupt)
	return s.query(name, `SELECT CAST(body AS TEXT) FROM stream_entries ORDER BY stream, "offset"`)
}

// query returns a query's rows with spaces between them.
func (s shell) query(name, query string) string {
	s.Helper()
	_, rows, _ := strings.Cut(s.feed("", "sql", name, query, "--csv"), "\n")
	return strings.Join(strings.Fields(rows), " ")
}

func TestCopiesKeepSequencesUnlessTheyLackTheNewestEntries(t *testing.T) {
	s := newShell(t)
	between := s.storeStreams()
	if got := s.query("coney.db", "SELECT lag FROM consumer_offsets ORDER BY consumer"); got != "0 1" {
		t.Errorf("the lags are %s", got)
	}
	if got := s.run("inspect --json"); !strings.Contains(got, `"ahead"`) || strings.Contains(got, `"lag":-`) {
		t.Errorf("inspect says %s", got)
	}
	s.run("snapshot whole.db")
	s.run("snapshot since.db --since " + between)
	s.run("snapshot until.db --until " + between)
	s.expect("recover recovered.db", "wrote recovered.db, with 3 messages\n")

	// The snapshot has the counters as the killed broker had saved them.
	s.write("damaged.db", strings.ReplaceAll(s.read(s.path("whole.db")), "late-1", "lost-1"))
	s.expect("recover repaired.db --db damaged.db", `stream "orders-1": the checksum fails, at 1
stream "orders-1": its publishers' sequences are left out, so that lost messages can be sent again
wrote repaired.db, with 2 messages
`)
	for name, want := range map[string]string{
		"coney.db": "early-0 early-1 late-1", "whole.db": "early-0 early-1 late-1", "recovered.db": "early-0 early-1 late-1", "since.db": "late-1",
		"until.db": "early-0 early-1 early-1 late-1", "repaired.db": "early-0 early-1 early-1 late-1",
	} {
		if got := s.resendTo(name); got != want {
			t.Errorf("%s has %s, want %s", name, got, want)
		}
	}
}
