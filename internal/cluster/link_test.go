package cluster

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/coney/coney/internal/store"
)

// idleNode runs a node that waits to be added to a cluster.
func idleNode(t *testing.T, name, secret, version string) (*Node, member) {
	t.Helper()
	config := testConfig(t, name)
	config.Secret, config.Version = secret, version
	n, err := Open(*config)
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- n.Run(ctx, listener, nil) }()
	t.Cleanup(func() {
		stop()
		must(t, <-ended)
		must(t, n.Close())
	})
	return n, member{Name: name, Address: listener.Addr().String()}
}

func TestALinkNeedsTheSameSecretAndVersion(t *testing.T) {
	a, atA := idleNode(t, "a", "the secret", "v1")
	b, atB := idleNode(t, "b", "the secret", "v1")
	outsider, atOutsider := idleNode(t, "c", "another secret", "v1")
	_, atNewer := idleNode(t, "d", "the secret", "v2")
	if answer, err := a.probe(atB); err != nil || answer.ID != b.id {
		t.Fatalf("got %+v, %v", answer, err)
	}
	for want, m := range map[string]member{
		"does not have the same secret": atOutsider,
		"is named b":                    {Name: "x", Address: atB.Address},
		fmt.Sprintf("node d runs coney v2 (%s), and node a runs v1 (%[1]s)", store.Fingerprint()): atNewer,
	} {
		if _, err := a.probe(m); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	// A caller that checks nothing itself still gets no answer without the secret.
	for _, certificates := range [][]tls.Certificate{outsider.tls.Certificates, nil} {
		conn, err := tls.Dial("tcp", atA.Address, &tls.Config{InsecureSkipVerify: true, Certificates: certificates})
		must(t, err)
		_ = writeJSON(conn, b.hello(probe)) // it may be closed already
		if answer, err := readJSON[hello](conn); err == nil {
			t.Errorf("a node without the secret was told %+v", answer)
		}
		_ = conn.Close()
	}
}
