package e2e

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coney/coney/internal/test/brokertest"
)

var binary string

func TestMain(m *testing.M) {
	brokertest.SetParallel(4) // a test often waits for a process or a sync
	folder, err := os.MkdirTemp("", "coney-e2e")
	if err != nil {
		panic(err)
	}
	binary = filepath.Join(folder, "coney.exe")
	if err := brokertest.Build(binary); err != nil {
		panic(err)
	}
	defer os.RemoveAll(folder) //nolint:errcheck // It is a temporary folder.
	m.Run()
}

// shell runs commands in a folder of their own.
type shell struct {
	*testing.T
	folder    string
	variables []string
	program   string // another than this build
}

func newShell(t *testing.T) shell {
	t.Helper()
	t.Parallel()
	return shell{T: t, folder: t.TempDir()}
}

func (s shell) path(name string) string { return filepath.Join(s.folder, name) }

func (s shell) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(s.Context(), cmp.Or(s.program, binary), args...)
	cmd.Dir, cmd.Env = s.folder, slices.Concat(os.Environ(), []string{"CONEY_DB=coney.db"}, s.variables)
	return cmd
}

type result struct {
	out, err string
	code     int
}

func (s shell) try(input string, args ...string) result {
	var out, errOut bytes.Buffer
	cmd := s.command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &out, &errOut
	_ = cmd.Run() // the exit code says it
	return result{out.String(), errOut.String(), cmd.ProcessState.ExitCode()}
}

// feed runs a command that must succeed, and returns its output.
func (s shell) feed(input string, args ...string) string {
	s.Helper()
	r := s.try(input, args...)
	if r.code != 0 || r.err != "" {
		s.Errorf("coney %s: exit %d: %s", strings.Join(args, " "), r.code, r.err)
	}
	return r.out
}

func (s shell) run(line string) string {
	s.Helper()
	return s.feed("", strings.Fields(line)...)
}

func (s shell) expect(line, want string) {
	s.Helper()
	if got := s.run(line); got != want {
		s.Errorf("coney %s wrote %.400q, want %.400q", line, got, want)
	}
}

func (s shell) refuses(line string, code int, cause string) {
	s.Helper()
	if r := s.try("", strings.Fields(line)...); r.code != code || !strings.Contains(r.err, cause) {
		s.Errorf("coney %s: exit %d with %q, want %d with %q", line, r.code, r.err, code, cause)
	}
}

func (s shell) files() string {
	s.Helper()
	entries, err := os.ReadDir(s.folder)
	brokertest.Must(s, err)
	var names []string
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return strings.Join(names, " ")
}

// process is a command that runs in the background, until the test ends at the latest.
type process struct {
	*exec.Cmd
	in       io.WriteCloser
	out, log *bufio.Reader
	// addresses are where a server listens, by protocol.
	addresses map[string]string
}

func (s shell) start(line string) *process {
	s.Helper()
	p := &process{Cmd: s.command(strings.Fields(line)...)}
	var err error
	p.in, err = p.StdinPipe()
	brokertest.Must(s, err)
	out, err := p.StdoutPipe()
	brokertest.Must(s, err)
	log, err := p.StderrPipe()
	brokertest.Must(s, err)
	p.out, p.log = bufio.NewReader(out), bufio.NewReader(log)
	brokertest.Must(s, p.Start())
	s.Cleanup(func() { _ = p.Wait() }) // the test's context has killed it
	return p
}

var listening = regexp.MustCompile(`protocol=(\S+) address=(\S+)`)

// serve starts a server, with no listeners but those in flags, and waits until it is ready.
func (s shell) serve(flags string) *process {
	s.Helper()
	p := s.start("serve --stdio " + flags)
	p.addresses = map[string]string{}
	for {
		line := s.readLine(p.log)
		if m := listening.FindStringSubmatch(line); m != nil {
			p.addresses[m[1]] = m[2]
		} else if strings.Contains(line, "msg=ready") {
			return p
		}
	}
}

func (s shell) readLine(r *bufio.Reader) string {
	s.Helper()
	line, err := r.ReadString('\n')
	if err != nil {
		s.Fatalf("no whole line after %q: %v", line, err)
	}
	return strings.TrimSuffix(line, "\n")
}

func (s shell) expectLine(r *bufio.Reader, want string) {
	s.Helper()
	if got := s.readLine(r); got != want {
		s.Fatalf("got the line %.200q, want %.200q", got, want)
	}
}

// stop signals a process, and checks that it exits cleanly.
func (s shell) stop(p *process, signal os.Signal) {
	s.Helper()
	brokertest.Must(s, p.Process.Signal(signal))
	s.wait(p)
}

func (s shell) wait(p *process) {
	s.Helper()
	log, _ := io.ReadAll(p.log)
	if err := p.Wait(); err != nil {
		s.Fatalf("%v: %v: %s", p.Args[1:], err, log)
	}
}

func (s shell) kill(p *process) {
	s.Helper()
	brokertest.Must(s, p.Process.Kill())
	_ = p.Wait() // it was killed
}

func (s shell) dial(network, address string) (net.Conn, *bufio.Reader) {
	s.Helper()
	conn, err := net.Dial(network, address)
	brokertest.Must(s, err)
	brokertest.Must(s, conn.SetDeadline(time.Now().Add(time.Minute)))
	s.Cleanup(func() { _ = conn.Close() })
	return conn, bufio.NewReader(conn)
}

func (s shell) send(w io.Writer, text string) {
	s.Helper()
	_, err := io.WriteString(w, text)
	brokertest.Must(s, err)
}

func numbers(from, to int) string {
	var b strings.Builder
	for n := from; n < to; n++ {
		fmt.Fprintln(&b, n)
	}
	return b.String()
}
