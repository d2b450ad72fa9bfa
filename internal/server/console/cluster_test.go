package console_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/coney/coney/internal/cli"
	"github.com/coney/coney/internal/test/brokertest"
)

func freeAddresses(t *testing.T, count int) (addresses []string) {
	t.Helper()
	for range count {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		brokertest.Must(t, err)
		defer listener.Close()
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses
}

// pair is a cluster of two nodes. The node a leads at first, and b has the console.
type pair struct {
	*testing.T
	folder string
	at     []string // the cluster addresses of a and b, and b's HTTP address
	stopA  func()
}

func newPair(t *testing.T) *pair {
	t.Helper()
	brokertest.Program(t, "chromium")
	c := &pair{T: t, folder: t.TempDir(), at: freeAddresses(t, 3)}
	brokertest.Must(t, os.WriteFile(filepath.Join(c.folder, "secret"), []byte("a secret for the test"), 0o600))
	c.startA()
	c.serve("b", fmt.Sprintf("--cluster %s --http %s", c.at[1], c.at[2]))
	for began := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		if _, err := os.Stat(filepath.Join(c.folder, "a.db.raft")); err == nil || time.Since(began) > time.Minute {
			break
		}
	}
	add := []string{"cluster", "add", "b", c.at[1], "--db", filepath.Join(c.folder, "a.db")}
	if code := cli.Run(t.Context(), add, nil, io.Discard, t.Output()); code != 0 {
		t.Fatal("b was not added")
	}
	return c
}

func (c *pair) startA() {
	c.stopA = c.serve("a", fmt.Sprintf("--cluster %s --peers a=%[1]s --http off", c.at[0]))
}

func (c *pair) serve(name, flags string) (stop func()) {
	args := append(strings.Fields("serve --line off --amqp off --resp off --node "+name+" "+flags),
		"--db", filepath.Join(c.folder, name+".db"), "--cluster-secret-file", filepath.Join(c.folder, "secret"))
	ctx, cancel := context.WithCancel(c.Context())
	var node sync.WaitGroup
	node.Go(func() { cli.Run(ctx, args, nil, io.Discard, c.Output()) })
	stop = func() {
		cancel()
		node.Wait()
	}
	c.Cleanup(stop)
	return stop
}

func TestALostMajorityIsShownBeforeAndAfterAReload(t *testing.T) {
	t.Parallel()
	c := newPair(t)
	p := newTab(t, "http://"+c.at[2]+"/#/cluster", "WebSocket", "503")
	p.lists("td .badge", "leader", "follower")
	c.stopA()
	p.lists("td .badge", "unknown", "unknown")
	p.sees("Node b cannot serve")
	p.do(chromedp.Reload())
	p.sees("coney is unavailable here", "The node b cannot serve")
	c.startA()
	p.sees("2 of 2")
}

func TestTheClusterPageAddsTransfersAndRemoves(t *testing.T) {
	t.Parallel()
	at := newPair(t).at
	p := newTab(t, "http://"+at[2], "WebSocket") // through the follower
	p.click("Cluster")
	p.lists("td .badge", "leader", "follower")
	p.click("Make leader")
	p.click("Make it the leader")
	p.lists("td .badge", "follower", "leader")
	p.click("Remove")
	p.sees("from the cluster?")
	p.click("Remove")
	p.lists("td .badge", "leader")
	p.click("Add a node")
	p.fill("name", "c")
	p.fill("address", at[0]+"\r")
	p.lists("td .badge", "leader", "expected", "unreachable")
}
