package e2e

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/internal/test/streamtest"
)

func TestSIGTERMSettlesWhatIsInFlightAndTellsEveryClient(t *testing.T) {
	s := newShell(t)
	server := s.serve("--line 127.0.0.1:0 --amqp 127.0.0.1:0 --resp 127.0.0.1:0 " + withRabbitStream)
	worker, replies := s.dial("tcp", server.addresses["line"])
	s.send(worker, "QUEUE q\nPUBLISH q :done\nPUBLISH q :undone\nCONSUME q\n")
	for _, want := range []string{"OK", "OK", "OK", "OK c1", "MSG c1 1 key=q :done", "MSG c1 2 key=q :undone"} {
		s.expectLine(replies, want)
	}
	rabbit, err := amqp091.Dial("amqp://" + server.addresses["amqp"])
	brokertest.Must(t, err)
	closed := rabbit.NotifyClose(make(chan *amqp091.Error, 1))
	blocked, redisReplies := s.dial("tcp", server.addresses["resp"])
	s.send(blocked, "PING\r\nBLPOP l 0\r\n")
	s.expectLine(redisReplies, "+PONG\r")
	streamClient := s.dialStream(server)

	brokertest.Must(t, server.Process.Signal(syscall.SIGTERM))
	s.expectLine(replies, "NOTICE shutdown")
	s.send(worker, "ACK 1\n")
	s.expectLine(replies, "OK")
	if late, err := net.Dial("tcp", server.addresses["line"]); err == nil {
		_, _ = io.WriteString(late, "PING\n") // it may be closed already
		if said, _ := io.ReadAll(late); strings.HasPrefix(string(said), "OK") {
			t.Error("a new client was served")
		}
	}
	s.expectLine(replies, `NOTICE closed code=closed message="the broker is shutting down"`)
	if e := <-closed; e == nil || e.Code != amqp091.ConnectionForced {
		t.Errorf("the AMQP client heard %v", e)
	}
	if said, err := io.ReadAll(redisReplies); err != nil || len(said) > 0 {
		t.Errorf("the Redis client got %q: %v", said, err)
	}
	if f, err := streamClient.Next(); !errors.Is(err, io.EOF) { // a Close frame would keep it from reconnecting
		t.Errorf("the stream client got %+v: %v", f, err)
	}
	s.wait(server)
	if s.files() != "coney.db coney.db.lock" {
		t.Errorf("it left %s", s.files())
	}
	s.expect("consume q", "undone\n")
}

func TestStreamClientsResumeAfterAKill(t *testing.T) {
	s := newShell(t)
	s.run("stream create flow")
	publisher, consumer := streamtest.NewPublisher("flow"), streamtest.NewConsumer("flow")
	for range 3 {
		server := s.serve(withRabbitStream)
		for _, connect := range []func(net.Conn) error{publisher.Connect, consumer.Connect} {
			socket, _ := s.dial("tcp", server.addresses["rabbit-stream"])
			brokertest.Must(t, connect(socket))
		}
		brokertest.Must(t, publisher.CheckSequence())
		before, published := publisher.Sent(), make(chan error)
		go func() { published <- publisher.PublishUntil(before + 500) }()
		brokertest.Must(t, consumer.ReceiveUntil(streamtest.MessagesIn(before+1)))
		s.kill(server)
		if err := <-published; errors.Is(err, streamtest.ErrBrokenPromise) {
			t.Fatal(err)
		}
	}
}

func TestCheckAndRecover(t *testing.T) {
	s := newShell(t)
	s.refuses("check", 1, "does not exist")
	s.run("queue create jobs")
	s.feed("first\nbody-two\nthird\n", "publish", "jobs")
	s.expect("check", "coney.db is sound, with 3 messages\n")
	file, err := os.ReadFile(s.path("coney.db"))
	brokertest.Must(t, err)
	brokertest.Must(t, os.WriteFile(s.path("coney.db"), bytes.ReplaceAll(file, []byte("body-two"), []byte("body-2wo")), 0o600))
	const finding = "queue \"jobs\": the checksum fails, at 1\n"
	if r := s.try("", "check"); r.code != 1 || r.out != finding+"sound: 2 messages\n" || !strings.Contains(r.err, "coney.db is damaged") {
		t.Errorf("got %+v", r)
	}
	s.expect("recover new.db", finding+"wrote new.db, with 2 messages\n")
	s.refuses("recover new.db", 1, "exists already")
	s.expect("check --db new.db --json", `{"messages":2,"findings":[]}`+"\n")
	s.expect("consume jobs --db new.db", "first\nthird\n")
}

func TestItStartsAndDrainsOnAFullDisk(t *testing.T) {
	for _, signal := range []os.Signal{syscall.SIGTERM, os.Kill} {
		t.Run(signal.String(), func(t *testing.T) {
			s := newShell(t)
			s.folder = brokertest.SmallDisk(t)
			server := s.serve("")
			s.run("queue create q")
			backlog := strings.ReplaceAll(numbers(0, 6000), "\n", strings.Repeat("x", 1000)+"\n")
			s.feed(backlog, "publish", "q")
			brokertest.Must(t, server.Process.Signal(signal))
			_ = server.Wait() // it may have been killed

			undo := brokertest.FillDisk(t, s.folder)
			server = s.serve("")
			if r := s.try(strings.Repeat("x", 1<<20), "publish", "q"); r.code != 1 || !strings.Contains(r.err, "the disk is nearly full") {
				t.Errorf("a publish gave %+v", r)
			}
			s.expect("consume q", backlog)
			undo()
			s.run("publish q again")
			s.stop(server, syscall.SIGTERM)
			s.expect("check", "coney.db is sound, with 1 message\n")
		})
	}
}

func TestARuinedPageStopsTheServerWithAnError(t *testing.T) {
	s := newShell(t)
	s.run("queue create q")
	s.feed(strings.ReplaceAll(numbers(0, 2000), "\n", " is a message\n"), "publish", "q")
	file, err := os.ReadFile(s.path("coney.db"))
	brokertest.Must(t, err)
	clear(file[bytes.Index(file, []byte("1000 is a message"))/8192*8192:][:8192])
	brokertest.Must(t, os.WriteFile(s.path("coney.db"), file, 0o600))
	server := s.serve("")
	s.send(server.in, "CONSUME q\n")
	_, _ = io.Copy(io.Discard, server.out) // the exit code says how it ended
	log, _ := io.ReadAll(server.log)
	_ = server.Wait()
	if server.ProcessState.ExitCode() != 1 || !strings.Contains(string(log), "coney.db is damaged") {
		t.Errorf("exit %d, with: %s", server.ProcessState.ExitCode(), log)
	}
	if said := s.run("recover new.db"); !strings.Contains(said, `queue "q": what lies between`) || !strings.HasSuffix(s.run("consume q --db new.db"), "1999 is a message\n") {
		t.Errorf("recover said: %s", said)
	}
}
