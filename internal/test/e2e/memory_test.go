package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/internal/test/streamtest"
)

// status reads a number, such as VmHWM in KiB, from what Linux says of a process.
func (s shell) status(p *process, name string) int {
	s.Helper()
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Process.Pid))
	if err != nil {
		s.Skip("this system has no /proc")
	}
	n, err := strconv.Atoi(regexp.MustCompile(name + `:\s*(\d+)`).FindStringSubmatch(string(text))[1])
	brokertest.Must(s, err)
	return n
}

// CONEY_FLOOD_CLIENTS=200 runs it at the size that docs/limits.md reports.
func TestAFloodOfLargestMessagesFitsASmallDevice(t *testing.T) {
	s, clients := newShell(t), 32
	if n, err := strconv.Atoi(os.Getenv("CONEY_FLOOD_CLIENTS")); err == nil {
		clients = n
	}
	server := s.serve("--line 127.0.0.1:0 --resp 127.0.0.1:0 --amqp 127.0.0.1:0 " + withRabbitStream)
	s.status(server, "VmHWM")
	s.run("queue create q --max-length 1")
	body := []byte(strings.Repeat("x", 16<<20-100))
	s.run("stream create expanded --max-length 1")
	subBatch := streamtest.SubBatch(true, streamtest.Data(string(body))) // a small frame that expands to the limit
	var streamClients []*streamtest.Conn
	for range clients / 5 {
		c := s.dialStream(server)
		brokertest.Must(t, c.DeclarePublisher(0, "", "expanded"))
		streamClients = append(streamClients, c)
	}
	var senders sync.WaitGroup
	for _, c := range streamClients {
		senders.Go(func() {
			if err := publishSubBatch(c, subBatch); err != nil {
				t.Error(err)
			}
		})
	}
	for n := range clients - len(streamClients) {
		if n%4 == 3 {
			senders.Go(func() {
				if err := publishByAMQP(t.Context(), server.addresses["amqp"], body); err != nil {
					t.Error(err)
				}
			})
			continue
		}
		way := []struct{ protocol, before, after, want string }{
			{"line", "PUBLISH q :", "\n", "OK"},
			{"line", `{"op":"publish","name":"q","body":"`, "\"}\n", `{"ok":true`},
			{"resp", fmt.Sprintf("*7\r\n$4\r\nXADD\r\n$1\r\ns\r\n$6\r\nMAXLEN\r\n$1\r\n1\r\n$1\r\n*\r\n$4\r\nbody\r\n$%d\r\n", len(body)), "\r\n", "$"},
		}[n%4]
		conn, replies := s.dial("tcp", server.addresses[way.protocol])
		deadline, _ := t.Deadline()
		brokertest.Must(t, conn.SetDeadline(deadline))
		senders.Go(func() {
			_, err := (&net.Buffers{[]byte(way.before), body, []byte(way.after)}).WriteTo(conn)
			if reply, _ := replies.ReadString('\n'); !strings.HasPrefix(reply, way.want) {
				t.Errorf("client %d got %q: %v", n, reply, err)
			}
		})
	}
	senders.Wait()
	peak := s.status(server, "VmHWM") >> 10
	t.Logf("%d clients: the peak was %d MiB", clients, peak)
	if peak > 384 {
		t.Fail()
	}
}

// publishSubBatch waits for the confirm for as long as it takes.
func publishSubBatch(c *streamtest.Conn, subBatch streamtest.Fields) error {
	err := errors.Join(c.SetDeadline(time.Time{}), c.PublishSubBatch(0, 1, subBatch))
	if err == nil {
		c.Conn = patientConn{c.Conn}
		_, err = c.Confirmed()
	}
	return err
}

// patientConn has no read deadline. The client library stops renewing that while its write waits for its
// turn, which on a busy machine can take minutes.
type patientConn struct{ net.Conn }

func (patientConn) SetReadDeadline(time.Time) error { return nil }

func publishByAMQP(ctx context.Context, address string, body []byte) error {
	conn, err := amqp091.DialConfig("amqp://"+address, amqp091.Config{Dial: func(network, address string) (net.Conn, error) {
		conn, err := net.Dial(network, address)
		return patientConn{conn}, err
	}})
	if err != nil {
		return err
	}
	defer conn.Close()
	ch, err := conn.Channel()
	if err == nil {
		err = ch.Confirm(false)
	}
	if err != nil {
		return err
	}
	confirm, err := ch.PublishWithDeferredConfirmWithContext(ctx, "", "q", false, false, amqp091.Publishing{Body: body, DeliveryMode: amqp091.Persistent})
	if err == nil && !confirm.Wait() {
		return amqp091.ErrClosed
	}
	return err
}

func TestLimitsHaveFlags(t *testing.T) {
	s := newShell(t)
	s.refuses("serve --stdio --max-buffer-bytes 1MiB", 2, "8 times the largest message")
	s.refuses("serve --stdio --frame-timeout soon", 2, "--frame-timeout")
	s.refuses("serve --stdio --max-consumers 0", 2, "above zero")
	s.refuses("serve --stdio --max-channels 70000", 2, "--max-channels")
	if r := s.try("HELLO\n", "serve", "--stdio", "--max-transaction-messages", "7"); !strings.Contains(r.out, "max-transaction=7") {
		t.Errorf("got %+v", r)
	}
}
