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
