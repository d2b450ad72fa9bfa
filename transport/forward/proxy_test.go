package forward_test

import (
	"bytes"
	"net"
	"sync"
	"testing"
)

// fault is what a proxy does to one connection, once this many bytes have passed in one direction.
type fault struct {
	replies bool // count the bytes from the target, and not those to it
	after   int
	inLink  bool // count only the replies after the one that opens a coney's link
	stall   bool // discard all later bytes instead of closing
}

// proxy starts a proxy for target, and returns its address. The nth connection gets the nth fault.
func proxy(t *testing.T, target string, faults <-chan fault) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	var workers sync.WaitGroup
	t.Cleanup(func() {
		_ = listener.Close()
		workers.Wait()
	})
	workers.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", target)
			if err != nil {
				_ = near.Close()
				continue
			}
			f := fault{after: -1}
			select {
			case f = <-faults:
			default:
			}
			workers.Go(func() { pass(near, far, f, !f.replies) })
			workers.Go(func() { pass(far, near, f, f.replies) })
		}
	})
	return listener.Addr().String()
}

func pass(from, to net.Conn, f fault, faulty bool) {
	defer from.Close()
	defer to.Close()
	buffer := make([]byte, 4096)
	for faulty = faulty && f.after >= 0; ; {
		n, err := from.Read(buffer)
		counts := faulty && !f.inLink
		if counts {
			n = min(n, f.after)
			f.after -= n
		}
		f.inLink = f.inLink && !bytes.Contains(buffer[:n], []byte("OK origin="))
		_, _ = to.Write(buffer[:n])
		if err != nil || counts && f.after == 0 && !f.stall {
			return
		}
	}
}
