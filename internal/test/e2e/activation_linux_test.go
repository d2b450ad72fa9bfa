package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coney/coney/internal/test/brokertest"
)

func TestSocketActivationAndReadiness(t *testing.T) {
	s := newShell(t)
	activate := brokertest.Program(t, "systemd-socket-activate")
	folder, err := os.MkdirTemp("", "c") //nolint:usetesting // A socket's path must be short.
	brokertest.Must(t, err)
	defer os.RemoveAll(folder) //nolint:errcheck // It is a temporary folder.
	manager, err := net.ListenPacket("unixgram", folder+"/notify")
	brokertest.Must(t, err)
	defer manager.Close()
	cmd := exec.CommandContext(t.Context(), activate, "-l", folder+"/a", "-l", folder+"/b", "--fdname", "resp:line", "-E", "NOTIFY_SOCKET="+folder+"/notify",
		binary, "serve", "--db", s.path("coney.db"), "--idle-exit", "50ms")
	log, err := cmd.StderrPipe()
	brokertest.Must(t, err)
	brokertest.Must(t, cmd.Start())
	for lines := bufio.NewReader(log); !strings.Contains(s.readLine(lines), folder+"/b"); {
		continue
	}
	lines, fromLines := s.dial("unix", folder+"/b")
	redis, fromRedis := s.dial("unix", folder+"/a")
	s.send(redis, "RPUSH l x\r\n")
	s.expectLine(fromRedis, ":1\r")
	s.send(lines, "LISTS\n")
	s.expectLine(fromLines, "ITEM name=l length=1")
	state := make([]byte, 64)
	if n, _, err := manager.ReadFrom(state); err != nil || string(state[:n]) != "READY=1" {
		t.Errorf("the manager heard %q, %v", state[:n], err)
	}
	_, _ = lines.Close(), redis.Close()
	if rest, _ := io.ReadAll(log); cmd.Wait() != nil || !strings.Contains(string(rest), "idle, so exiting") {
		t.Errorf("it ended with %s", rest)
	}
}

// activated starts a server on a socket that stays open, as systemd does, and returns its log when it has left.
func (s shell) activated(socket *os.File) string {
	cmd := s.command()
	cmd.Path, cmd.ExtraFiles = "/bin/sh", []*os.File{socket}
	cmd.Args = []string{"sh", "-c", `LISTEN_PID=$$ LISTEN_FDS=1 LISTEN_FDNAMES=line exec "$0" serve --idle-exit 1ms`, binary}
	log, err := cmd.CombinedOutput()
	if err != nil {
		s.Errorf("%v: %s", err, log)
	}
	return string(log)
}

func TestAClientThatComesAsTheServerLeavesIsServed(t *testing.T) {
	s := newShell(t)
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	brokertest.Must(t, err)
	defer listener.Close() //nolint:errcheck // Nothing was accepted here.
	socket, err := listener.File()
	brokertest.Must(t, err)
	defer socket.Close() //nolint:errcheck // As above.
	var manager sync.WaitGroup
	starts, done := make(chan string, 10_000), make(chan struct{})
	manager.Go(func() {
		for {
			select {
			case <-done:
				return
			case starts <- s.activated(socket):
			}
		}
	})
	stop := sync.OnceFunc(func() { close(done); manager.Wait() })
	defer stop()
	sent := 0
	for ; len(starts) < 20 && !t.Failed(); sent++ {
		conn, in := s.dial("tcp", listener.Addr().String())
		s.send(conn, "QUEUE q transient=true\nPUBLISH q :x\n")
		s.expectLine(in, "OK")
		s.expectLine(in, "OK")
		_ = conn.Close()
		time.Sleep(time.Duration(sent%30) * 100 * time.Microsecond) // to arrive at each step of its leaving
	}
	stop()
	s.run("publish q late --delay 1s")
	if log := s.activated(socket); !strings.Contains(s.run("queue show q --json"), fmt.Sprintf(`"ready":%d,`, sent+1)) || s.run("delayed list q") != "" {
		t.Errorf("of %d and a delayed one, the transient queue has %s after %s", sent, s.run("queue show q"), log)
	}
}
