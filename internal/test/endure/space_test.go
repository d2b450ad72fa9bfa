package endure

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
)

func smallDisk(t *testing.T) string {
	t.Helper()
	t.Parallel()
	return filepath.Join(brokertest.SmallDisk(t), "coney.db")
}

var filler = strings.Repeat("x", 2000)

// fill publishes numbered messages until one is refused for lack of space, and returns how many were not.
func (s *server) fill(name string, each func()) (stored int) {
	s.t.Helper()
	for size := 64; size > 0; {
		batch := make([]message.Message, size)
		for i := range batch {
			batch[i].Body = fmt.Append(nil, stored+i, "-", filler)
		}
		if _, err := s.PublishBatch(s.t.Context(), name, batch); errors.Is(err, message.ErrNoSpace) {
			size /= 8
		} else {
			must(s.t, err)
			stored += size
		}
		each()
	}
	return stored
}

// drain consumes and acknowledges the queue q, which must hold these numbered messages.
func (s *server) drain(first, end int) {
	s.t.Helper()
	for d, err := range s.Consume(s.t.Context(), "q", broker.ConsumeOptions{Count: int64(end - first), Drain: true, AutoAck: true}) {
		must(s.t, err)
		if !strings.HasPrefix(string(d.Body), fmt.Sprint(first, "-")) {
			s.t.Fatalf("got %.10q, want message %d", d.Body, first)
		}
		first++
	}
	if first != end {
		s.t.Fatalf("the queue ended at %d of %d", first, end)
	}
}

func (s *server) awaitRoom(name string) {
	s.t.Helper()
	eventually(s.t, "publishing resumes", func() bool {
		_, err := s.Publish(s.t.Context(), name, message.Message{Body: []byte(filler)})
		return err == nil
	})
}

func TestAtTheLimitPublishersWaitOrAreRefusedAndAllElseGoesOn(t *testing.T) {
	t.Parallel()
	t.Run("disk", func(t *testing.T) { refuseAndResume(t, smallDisk(t), 0, "the disk is nearly full") })
	t.Run("size", func(t *testing.T) { refuseAndResume(t, brokertest.Path(t), 8<<20, "size limit of 8.0 MiB") })
}

func refuseAndResume(t *testing.T, path string, maxSize int64, reason string) {
	t.Helper()
	s := serve(t, path, core.Config{MaxSize: maxSize})
	c := s.dial(s.line).ask("QUEUE q", "OK").ask("QUEUE other", "OK")
	withinLimit := func() {
		if size := sizeOf(path) + sizeOf(path+"-wal"); maxSize > 0 && size > maxSize {
			t.Fatalf("the file and its WAL take %d bytes", size)
		}
	}
	stored := s.fill("q", withinLimit)
	if stored < 1200 {
		t.Errorf("only %d messages fitted", stored)
	}
	large := strings.Repeat(filler, 30)
	c.ask("PUBLISH q :"+large, reason)
	s.dial(s.resp).ask("XADD s * body "+large, reason).ask("RPUSH l "+large, reason).ask("PING", "PONG")

	var notices []chan amqp091.Blocking
	finished := make(chan error, 2)
	for _, transactional := range []bool{false, true} {
		conn, ch := s.channel()
		notices = append(notices, conn.NotifyBlocked(make(chan amqp091.Blocking, 8)))
		go func() {
			if transactional {
				finished <- errors.Join(ch.Tx(), ch.Publish("", "other", false, false, persistent(large)), ch.TxCommit())
				return
			}
			err := ch.Confirm(false)
			if confirm, _ := ch.PublishWithDeferredConfirm("", "other", false, false, persistent(large)); confirm == nil || !confirm.Wait() {
				err = errors.New("not confirmed")
			}
			finished <- err
		}()
	}
	for _, heard := range notices {
		if notice := <-heard; !notice.Active || !strings.Contains(notice.Reason, reason) || len(finished) > 0 {
			t.Errorf("an AMQP publisher heard %+v", notice)
		}
	}
	s.drain(0, stored/2)
	for _, heard := range notices {
		must(t, <-finished)
		if (<-heard).Active {
			t.Error("an AMQP publisher was not unblocked")
		}
	}
	c.ask("GET other", "OK tag").ask("GET other", "OK tag").ask("GET other", "empty")

	s.fill("other", withinLimit)
	c.ask("PURGE other", "OK")
	s.awaitRoom("other")
	s.drain(stored/2, stored)
	c.ask("STREAM brief", "OK")
	s.fill("brief", withinLimit)
	c.ask("POLICY retention ^brief$ max-age=1s", "OK") // not sooner, or it could keep up with a slow fill for ever
	s.awaitRoom("q")
	s.hangUp()
	must(t, s.Close())
	if strings.Contains(s.log.String(), "level=ERROR") || !strings.Contains(s.log.String(), "refusing new messages") {
		t.Errorf("the log has: %s", s.log)
	}
}

func TestAnotherProgramFillsTheDisk(t *testing.T) {
	path := smallDisk(t)
	s := serve(t, path, core.Config{})
	c := s.dial(s.line).ask("QUEUE q", "OK")
	const count = 1500
	for n := range count {
		c.send(fmt.Sprint("PUBLISH q :", n, "-", filler, "\n"))
	}
	for range count {
		c.expect("OK")
	}
	undo := brokertest.FillDisk(t, filepath.Dir(path))
	eventually(t, "publishers are refused", func() bool {
		_, err := s.Publish(t.Context(), "q", message.Message{Body: []byte(filler)})
		return errors.Is(err, message.ErrNoSpace)
	})
	s.drain(0, count)
	undo()
	s.awaitRoom("q")
	s.hangUp()
	must(t, s.Close())
}

func TestAnOpenReadMakesTheWALGrowOnlyWhileItLasts(t *testing.T) {
	t.Parallel()
	shell, path := brokertest.Program(t, "sqlite3"), brokertest.Path(t)
	s := serve(t, path, core.Config{})
	c := s.dial(s.line).ask("QUEUE q max-length=1", "OK")
	reader := exec.CommandContext(t.Context(), shell, "-readonly", path)
	in, err := reader.StdinPipe()
	must(t, err)
	out, err := reader.StdoutPipe()
	must(t, errors.Join(err, reader.Start()))
	var name string
	_, err = fmt.Fprintln(in, "BEGIN; SELECT name FROM queues;")
	must(t, err)
	_, err = fmt.Fscan(out, &name)
	if name != "q" {
		t.Fatalf("the shell read %q: %v", name, err)
	}
	publish := "PUBLISH q :" + strings.Repeat(filler, 250)
	for sizeOf(path+"-wal") < 16<<20 {
		c.ask(publish, "OK")
	}
	eventually(t, "the growth is reported", func() bool {
		c.ask("PUBLISH q :x", "OK")
		return strings.Contains(s.log.String(), "the WAL is growing")
	})
	must(t, errors.Join(in.Close(), reader.Wait()))
	s.awaitLog("the WAL has shrunk")
	if size := sizeOf(path + "-wal"); size > 1<<20 {
		t.Errorf("the WAL still has %d bytes", size)
	}
}
