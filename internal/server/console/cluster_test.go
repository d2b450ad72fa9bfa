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

func TestTheClusterPageAddsTransfersAndRemoves(t *testing.T) {
	brokertest.Program(t, "chromium")
	folder, at := t.TempDir(), freeAddresses(t, 3)
	secret := filepath.Join(folder, "secret")
	brokertest.Must(t, os.WriteFile(secret, []byte("a secret for the test"), 0o600))
	ctx, stop := context.WithCancel(t.Context())
	var nodes sync.WaitGroup
	t.Cleanup(func() {
		stop()
		nodes.Wait()
	})
	serve := func(name, flags string) {
		args := append(strings.Fields("serve --line off --amqp off --resp off --node "+name+" "+flags),
			"--db", filepath.Join(folder, name+".db"), "--cluster-secret-file", secret)
		nodes.Go(func() { cli.Run(ctx, args, nil, io.Discard, t.Output()) })
	}
	serve("a", fmt.Sprintf("--cluster %s --peers a=%[1]s --http off", at[0]))
	serve("b", fmt.Sprintf("--cluster %s --http %s", at[1], at[2]))
	for began := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		if _, err := os.Stat(filepath.Join(folder, "a.db.raft")); err == nil || time.Since(began) > time.Minute {
			break
		}
	}
	if code := cli.Run(ctx, []string{"cluster", "add", "b", at[1], "--db", filepath.Join(folder, "a.db")}, nil, io.Discard, t.Output()); code != 0 {
		t.Fatal("b was not added")
	}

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
