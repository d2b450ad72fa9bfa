package stall

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coney/coney/internal/test/brokertest"
)

// scratch is a folder for the binary.
var scratch string

func TestMain(m *testing.M) {
	var err error
	if scratch, err = os.MkdirTemp("", "coney-stall"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(scratch) //nolint:errcheck // It is a temporary folder.
	m.Run()
}

var binary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("CONEY_BIN"); path != "" {
		return path, nil
	}
	path := filepath.Join(scratch, "coney.exe")
	if out, err := exec.Command("go", "build", "-o", path, "../../..").CombinedOutput(); err != nil {
		return "", fmt.Errorf("build: %w\n%s", err, out)
	}
	return path, nil
})

// server is a coney serve process with a file of its own. Its methods end the benchmark on an error.
type server struct {
	b     *testing.B
	path  string
	flags []string
	// address is where each protocol listens: "line", "resp", "http" and "amqp".
	address map[string]string
	command *exec.Cmd
	process process
	// clients are the open connections, oldest first, so that an operation can use those that it prepared.
	clients []*client
}

func startServer(b *testing.B, flags []string) *server {
	b.Helper()
	s := &server{b: b, path: brokertest.Path(b), flags: flags}
	s.start()
	return s
}

func (s *server) must(err error) {
	s.b.Helper()
	brokertest.Must(s.b, err)
}

func (s *server) start() {
	program, err := binary()
	s.must(err)
	const free = "127.0.0.1:0"
	args := []string{"serve", "--db", s.path, "--line", free, "--resp", free, "--http", free, "--amqp", free}
	s.command, s.address = exec.Command(program, append(args, s.flags...)...), map[string]string{}
	stderr, err := s.command.StderrPipe()
	s.must(err)
	s.must(s.command.Start())
	s.process = process(s.command.Process.Pid)
	log := bufio.NewScanner(stderr)
	for log.Scan() && !strings.Contains(log.Text(), "msg=ready") {
		if _, listening, found := strings.Cut(log.Text(), "msg=listening protocol="); found {
			protocol, address, _ := strings.Cut(listening, " address=")
			s.address[protocol] = address
		}
	}
	go func() {
		for log.Scan() { // a full pipe would stop the server
		}
	}()
	if len(s.address) == 0 {
		s.stop()
		s.b.Fatal("the server did not start")
	}
}

// stop kills the server, and closes its clients.
func (s *server) stop() {
	_ = s.command.Process.Kill() // it may have exited
	_ = s.command.Wait()         // which reports the kill
	for _, c := range s.clients {
		c.Close()
	}
	s.clients = nil
}

// restart kills the server and starts another on its file. Only a preparation may call it.
func (s *server) restart() {
	s.stop()
	s.start()
}

// client is a connection of any protocol.
type client struct {
	net.Conn
	in     *bufio.Reader
	server *server
}

func (s *server) dial(protocol string) *client {
	s.b.Helper()
	conn, err := net.Dial("tcp", s.address[protocol])
	s.must(err)
	s.must(conn.SetDeadline(time.Now().Add(10 * time.Minute)))
	c := &client{Conn: conn, in: bufio.NewReader(conn), server: s}
	s.clients = append(s.clients, c)
	return c
}
