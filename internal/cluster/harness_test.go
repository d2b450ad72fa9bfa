//go:build unix

package cluster_test

import (
	"bufio"
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/coney/coney/internal/test/brokertest"
)

var binary = flag.String("coney", "", "test this binary instead of building one")

func TestMain(m *testing.M) {
	logging.Disable()
	brokertest.SetParallel(4) // the tests mostly wait for elections and timeouts
	flag.Parse()
	if *binary == "" {
		folder, err := os.MkdirTemp("", "coney-cluster")
		if err != nil {
			panic(err)
		}
		defer os.RemoveAll(folder) //nolint:errcheck // It is a temporary folder.
		*binary = filepath.Join(folder, "coney")
		if err := brokertest.Build(*binary); err != nil {
			panic(err)
		}
	}
	m.Run()
}

// waitTimeout only keeps a failing test from hanging.
const waitTimeout = 40 * time.Second

var founders = []string{"a", "b", "c"}

// site is a cluster of real processes, with a proxy between each pair. The node d is not a founder.
type site struct {
	*testing.T
	folder string
	// flags go to every node.
	flags []string
	// peers, if set, is whom each node lists.
	peers map[string][]string
	nodes map[string]*node
	// proxies are by caller and callee. All who call d share one, whose caller is "".
	proxies map[[2]string]*proxy
	// disks has the nodes whose files are not in the folder itself.
	disks map[string]*disk
	// release, if set, is the binary of format 1. The nodes and commands that start from then on run it.
	release string
}

// node is a name and its file, and the process that runs them if there is one.
type node struct {
	name, secret string
	cmd          *exec.Cmd
	exited       chan struct{}
	uplink       uplink

	mu        sync.Mutex
	addresses map[string]string
	log       []string
	began     int // where in the log the last process begins
}

func newSite(t *testing.T, flags ...string) *site {
	t.Helper()
	if testing.Short() {
		t.Skip("it runs a cluster of processes, which the race detector does not watch")
	}
	s := &site{T: t, folder: t.TempDir(), flags: flags, nodes: map[string]*node{}, proxies: map[[2]string]*proxy{}}
	for _, name := range append(slices.Clone(founders), "d") {
		s.nodes[name] = &node{name: name, secret: "a secret for the tests"}
	}
	for _, to := range founders {
		for from := range s.nodes {
			s.proxies[[2]string{from, to}] = newProxy(t, &s.nodes[from].uplink, s.nodes[to])
		}
	}
	s.proxies[[2]string{"", "d"}] = newProxy(t, &uplink{}, s.nodes["d"])
	t.Cleanup(func() {
		for _, name := range slices.Sorted(maps.Keys(s.nodes)) {
			s.kill(name)
			if log := s.nodes[name].log; t.Failed() {
				t.Logf("the end of node %s's log:\n%s", name, strings.Join(log[max(0, len(log)-25):], "\n"))
			}
		}
	})
	return s
}

// newCluster starts the founders, and waits until all have caught up.
func newCluster(t *testing.T) *site {
	t.Helper()
	s := newSite(t)
	s.start(founders...)
	s.awaitVoters(founders...)
	return s
}

func (s *site) must(err error) {
	s.Helper()
	brokertest.Must(s, err)
}

func (s *site) path(name string) string { return filepath.Join(s.folder, name) }

// file returns the path of a node's file.
func (s *site) file(name string) string {
	if d := s.disks[name]; d != nil {
		return filepath.Join(d.folder, name+".db")
	}
	return s.path(name + ".db")
}

// route returns the address at which one node calls another.
func (s *site) route(from, to string) string {
	if to == "d" {
		from = ""
	}
	return s.proxies[[2]string{from, to}].listener.Addr().String()
}

func (s *site) serveArgs(name string) []string {
	var peers []string
	for other := range s.nodes {
		if s.peers == nil && (other != "d" || name == "d") || slices.Contains(s.peers[name], other) {
			peers = append(peers, other+"="+s.route(name, other))
		}
	}
	const anyPort = "127.0.0.1:0"
	args := []string{"serve", "--node", name, "--peers", strings.Join(peers, ","),
		"--cluster", anyPort, "--line", anyPort, "--amqp", anyPort, "--resp", anyPort, "--http", anyPort}
	if s.release == "" {
		args = append(args, "--mqtt", anyPort, "--rabbit-stream", anyPort)
	}
	return append(args, s.flags...)
}

func (s *site) command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, cmp.Or(s.release, *binary), args...)
	cmd.Dir, cmd.Env = s.folder, append(os.Environ(), "CONEY_DB="+s.file(name))
	if n := s.nodes[name]; n != nil {
		cmd.Env = append(cmd.Env, "CONEY_CLUSTER_SECRET="+n.secret)
	}
	return cmd
}

var listening = regexp.MustCompile(`msg=listening protocol=(\S+) address=(\S+)`)

// start starts nodes together, and waits until they listen.
func (s *site) start(names ...string) {
	s.Helper()
	for _, name := range names {
		n := s.nodes[name]
		cmd, exited := s.command(s.Context(), name, s.serveArgs(name)...), make(chan struct{})
		log, err := cmd.StderrPipe()
		s.must(err)
		s.must(cmd.Start())
		n.mu.Lock()
		n.cmd, n.exited, n.addresses, n.began = cmd, exited, map[string]string{}, len(n.log)
		n.mu.Unlock()
		go func() {
			defer close(exited)
			for lines := bufio.NewScanner(log); lines.Scan(); {
				n.mu.Lock()
				if m := listening.FindStringSubmatch(lines.Text()); m != nil && n.addresses != nil {
					n.addresses[m[1]] = m[2]
				}
				n.log = append(n.log, lines.Text())
				n.mu.Unlock()
			}
			n.forgetAddresses()
			_ = cmd.Wait() // its state is what counts
		}()
	}
	for _, name := range names {
		s.awaitLog(name, "msg=ready")
	}
}

// forgetAddresses keeps clients from ports that another program may get.
func (n *node) forgetAddresses() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.addresses = nil
}

// address is "" unless the node listens.
func (n *node) address(protocol string) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.addresses[protocol]
}

func (n *node) running() bool {
	select {
	case <-n.exited:
		return false
	default:
		return n.exited != nil
	}
}

// logged returns what the node's last process has logged.
func (n *node) logged() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return strings.Join(n.log[n.began:], "\n")
}

// leaderships counts how often a node has begun to serve as the leader.
func (s *site) leaderships() (count int) {
	for _, n := range s.nodes {
		n.mu.Lock()
		count += strings.Count(strings.Join(n.log, "\n"), "serving as the leader")
		n.mu.Unlock()
	}
	return count
}

// keepsLeader fails the test if the leader changes during a load, or before all nodes have caught up with it.
func (s *site) keepsLeader(load func()) {
	s.Helper()
	before := s.leaderships()
	load()
	s.awaitVoters(founders...)
	if s.leaderships() != before {
		s.Fatal("a healthy leader lost the leadership")
	}
}

func (s *site) eventually(what string, check func() error) {
	s.Helper()
	for began := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		if err := check(); err == nil {
			return
		} else if time.Since(began) > waitTimeout {
			s.Fatalf("waited in vain for %s: %v", what, err)
		}
	}
}

func (s *site) awaitLog(name, text string) {
	s.Helper()
	s.eventually("node "+name+"'s log", func() error {
		running := s.nodes[name].running()
		if strings.Contains(s.nodes[name].logged(), text) {
			return nil
		} else if !running {
			s.Fatalf("node %s has exited without logging %q", name, text)
		}
		return fmt.Errorf("it lacks %q", text)
	})
}

func (s *site) signal(name string, signal syscall.Signal) {
	if n := s.nodes[name]; n.running() {
		_ = n.cmd.Process.Signal(signal) // it may have just exited
	}
}

// wait returns a node's exit code.
func (s *site) wait(name string) int {
	s.Helper()
	select {
	case <-s.nodes[name].exited:
	case <-time.After(waitTimeout):
		s.signal(name, syscall.SIGQUIT)
		<-s.nodes[name].exited
		s.Fatalf("node %s has not exited:\n%s", name, s.nodes[name].logged())
	}
	return s.nodes[name].cmd.ProcessState.ExitCode()
}

func (s *site) kill(names ...string) {
	for _, name := range names {
		s.nodes[name].forgetAddresses()
		s.signal(name, syscall.SIGKILL)
	}
	for _, name := range names {
		if s.nodes[name].exited != nil {
			<-s.nodes[name].exited
		}
	}
}

func (s *site) stop(names ...string) {
	s.Helper()
	for _, name := range names {
		s.nodes[name].forgetAddresses()
		s.signal(name, syscall.SIGTERM)
	}
	for _, name := range names {
		if code := s.wait(name); code != 0 {
			s.Fatalf("node %s exited with %d", name, code)
		}
	}
}

// wipe is the loss of a stopped node's disk.
func (s *site) wipe(name string) {
	s.Helper()
	files, err := filepath.Glob(s.file(name) + "*")
	s.must(err)
	for _, file := range files {
		s.must(os.RemoveAll(file))
	}
}

// isolate cuts the links from and to a node, until heal.
func (s *site) isolate(name string) {
	for route, p := range s.proxies {
		if route[0] == name || route[1] == name {
			p.cut()
		}
	}
}

func (s *site) heal(reset bool) {
	for _, p := range s.proxies {
		p.heal(reset)
	}
}
