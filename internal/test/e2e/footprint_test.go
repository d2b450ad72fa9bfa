//go:build linux

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/coney/coney/internal/test/brokertest"
)

// measured is a server under a benchmark, and one connection to it.
type measured struct {
	*testing.B
	cmd     *exec.Cmd
	address string
	mqtt    string // the address for MQTT clients, if the flags ask for one
	conn    net.Conn
	replies *bufio.Reader
}

// launch returns once the server has answered a command, and reports how long that took.
func launch(b *testing.B, db, metric string, flags ...string) *measured {
	b.Helper()
	m := &measured{B: b, cmd: exec.CommandContext(b.Context(), binary, "serve", "--db", db, "--line", "127.0.0.1:0", "--http", "off", "--amqp", "off", "--resp", "off")}
	m.cmd.Args = append(m.cmd.Args, flags...)
	log, err := m.cmd.StderrPipe()
	brokertest.Must(b, err)
	began := time.Now()
	brokertest.Must(b, m.cmd.Start())
	for lines := bufio.NewScanner(log); lines.Scan() && !strings.Contains(lines.Text(), "msg=ready"); {
		if found := listening.FindStringSubmatch(lines.Text()); found != nil && found[1] == "mqtt" {
			m.mqtt = found[2]
		} else if found != nil && found[1] == "line" {
			m.address = found[2]
		}
	}
	go io.Copy(io.Discard, log) //nolint:errcheck // A full pipe would stop the server, and the copy ends with it.
	m.conn, err = net.Dial("tcp", m.address)
	brokertest.Must(b, err)
	m.replies = bufio.NewReaderSize(m.conn, 64<<10)
	m.ask("PING")
	if metric != "" {
		b.ReportMetric(time.Since(began).Seconds()*1000, metric)
	}
	return m
}

func (m *measured) ask(command string) string {
	_, err := io.WriteString(m.conn, command+"\n")
	brokertest.Must(m, err)
	reply, err := m.replies.ReadString('\n')
	if err != nil || !strings.HasPrefix(reply, "OK") {
		m.Fatalf("%s: %q, %v", command, reply, err)
	}
	return reply
}

func (m *measured) stop(signal syscall.Signal) {
	_ = m.conn.Close()
	brokertest.Must(m, m.cmd.Process.Signal(signal))
	_ = m.cmd.Wait() // it may have been killed
}

// mebibytes reads the server's memory: VmRSS now, or VmHWM at its peak.
func (m *measured) mebibytes(name string) float64 {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", m.cmd.Process.Pid))
	brokertest.Must(m, err)
	_, rest, _ := strings.Cut(string(text), name+":")
	var kibibytes float64
	_, _ = fmt.Sscan(rest, &kibibytes)
	return kibibytes / 1024
}

// publish sends count messages of 128 bytes, and returns the rate.
func (m *measured) publish(name string, count int) float64 {
	thousand, began := []byte(strings.Repeat("PUBLISH "+name+" :"+strings.Repeat("x", 128)+"\n", 1000)), time.Now()
	go func() {
		for range count / 1000 {
			_, _ = m.conn.Write(thousand) // the replies show a failure
		}
	}()
	_, err := m.replies.Discard(count * len("OK\n"))
	brokertest.Must(m, err)
	return float64(count) / time.Since(began).Seconds()
}

// slowestPublish returns the longest wait for a confirm, in milliseconds, while a command's work goes on.
func (m *measured) slowestPublish(command string, done func() bool) float64 {
	var slowest time.Duration
	for ; !done(); command = "PUBLISH other :x" {
		began := time.Now()
		m.ask(command)
		slowest = max(slowest, time.Since(began))
		time.Sleep(5 * time.Millisecond)
	}
	return slowest.Seconds() * 1000
}

// BenchmarkBacklog shows what a long queue costs. Run it with -benchtime 1x.
func BenchmarkBacklog(b *testing.B) {
	for _, waiting := range []int{1_000_000, 10_000_000} {
		b.Run(fmt.Sprint(waiting), func(b *testing.B) {
			db := brokertest.Path(b)
			size := func() float64 {
				info, err := os.Stat(db)
				brokertest.Must(b, err)
				return float64(info.Size())
			}
			m := launch(b, db, "")
			m.ask("QUEUE q")
			m.ask("QUEUE other")
			const sample = 500_000
			b.ReportMetric(m.publish("q", sample), "first-msg/s")
			m.publish("q", waiting-2*sample)
			b.ReportMetric(m.publish("q", sample), "last-msg/s")
			b.ReportMetric(m.mebibytes("VmHWM"), "peak-MiB")
			b.ReportMetric(size()/float64(waiting*128), "file/bodies")
			m.stop(syscall.SIGKILL)
			launch(b, db, "ms-after-kill").stop(syscall.SIGTERM)
			m = launch(b, db, "ms-to-start")
			b.ReportMetric(m.mebibytes("VmRSS"), "idle-MiB")
			full := size()
			b.ReportMetric(m.slowestPublish("PURGE q", func() bool { return size() < full/2 }), "ms-wait-in-purge")
			m.stop(syscall.SIGTERM)
		})
	}
}

// BenchmarkExpiry shows what other clients wait while ten million messages expire at once.
func BenchmarkExpiry(b *testing.B) {
	m := launch(b, brokertest.Path(b), "")
	defer m.stop(syscall.SIGKILL)
	m.ask("QUEUE other")
	m.ask("QUEUE q")
	m.ask("PUBLISH q :the head, which holds the others back")
	m.publish("q ttl=1ms", 10_000_000)
	b.ReportMetric(m.slowestPublish("GET q auto-ack=true", func() bool { return strings.Contains(m.ask("SHOW-QUEUE q"), " ready=0 ") }), "ms-wait")
	b.ReportMetric(m.mebibytes("VmHWM"), "peak-MiB")
}

func BenchmarkIdleConnections(b *testing.B) {
	m := launch(b, brokertest.Path(b), "")
	defer m.stop(syscall.SIGKILL)
	m.ask("QUEUE q")
	for range 5000 {
		idle := measured{B: b}
		var err error
		idle.conn, err = net.Dial("tcp", m.address)
		brokertest.Must(b, err)
		b.Cleanup(func() { _ = idle.conn.Close() })
		idle.replies = bufio.NewReaderSize(idle.conn, 16)
		idle.ask("PING")
	}
	b.ReportMetric(m.mebibytes("VmRSS"), "idle-MiB")
	b.ReportMetric(m.publish("q", 500_000), "msg/s")
	b.ReportMetric(m.mebibytes("VmHWM"), "peak-MiB")
}
