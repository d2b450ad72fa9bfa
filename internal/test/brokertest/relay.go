package brokertest

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Relay is a bad network between clients and a server. Any goroutine may call its methods.
type Relay struct {
	// Address is where clients connect.
	Address string
	// Connections counts the clients that have reached the server, and Bytes what has passed in both directions.
	Connections, Bytes atomic.Int64
	// Rate is the most bytes a second in each direction of each connection. Zero is no limit.
	Rate atomic.Int64

	mu      sync.Mutex
	target  string
	present *relayed
}

// relayed are the connections that were made since the last Cut or Stall.
type relayed struct {
	ended   context.Context //nolint:containedctx // It is the connections' lifetime.
	end     context.CancelFunc
	stalled atomic.Bool
}

// NewRelay relays to target until the test ends.
func NewRelay(tb testing.TB, target string) *Relay {
	tb.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Must(tb, err)
	r := &Relay{Address: listener.Addr().String(), target: target}
	var workers sync.WaitGroup
	tb.Cleanup(func() {
		_ = listener.Close()
		workers.Wait()
	})
	ctx := tb.Context()
	workers.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			workers.Go(func() { r.serve(ctx, client) })
		}
	})
	return r
}

// SetTarget changes the server for later connections.
func (r *Relay) SetTarget(target string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.target = target
}

// Cut closes the present connections.
func (r *Relay) Cut() { r.retire(func(old *relayed) { old.end() }) }

// Stall makes the present connections lose all that is sent on them, and hide from each side that the other has closed.
func (r *Relay) Stall() { r.retire(func(old *relayed) { old.stalled.Store(true) }) }

func (r *Relay) retire(fault func(*relayed)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.present != nil {
		fault(r.present)
		r.present = nil
	}
}

func (r *Relay) serve(ctx context.Context, client net.Conn) {
	defer client.Close()
	r.mu.Lock()
	if r.present == nil {
		r.present = &relayed{}
		r.present.ended, r.present.end = context.WithCancel(ctx)
	}
	target, group := r.target, r.present
	r.mu.Unlock()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer server.Close()
	r.Connections.Add(1)
	defer context.AfterFunc(group.ended, func() {
		_ = client.Close()
		_ = server.Close()
	})()
	var directions sync.WaitGroup
	directions.Go(func() { r.pass(client, server, group) })
	directions.Go(func() { r.pass(server, client, group) })
	directions.Wait()
}

func (r *Relay) pass(from, to net.Conn, group *relayed) {
	buffer := make([]byte, 2048)
	for {
		n, err := from.Read(buffer)
		if rate := r.Rate.Load(); rate > 0 {
			time.Sleep(time.Duration(n) * time.Second / time.Duration(rate))
		}
		if !group.stalled.Load() {
			r.Bytes.Add(int64(n))
			_, _ = to.Write(buffer[:n]) // the other direction notices a side that has closed
			if err != nil {
				_ = to.Close()
			}
		}
		if err != nil {
			return
		}
	}
}
