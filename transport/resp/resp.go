// Package resp serves a broker to Redis clients, over RESP2 and RESP3: streams with consumer groups,
// lists and pub/sub.
//
//   - A write is synced to disk before it is answered.
//   - Streams and groups are the same ones that every other protocol sees.
//   - Blocked clients are woken, first come first served, by a write from any protocol.
//   - A long reply shows the data as it was when the command ran, but is read only as fast as the client takes it.
//   - A command with a lot of work runs in steps, and only the commands that name its keys wait for it.
//
// docs/redis.md lists the commands, and every difference from Redis.
package resp

import (
	"cmp"
	"crypto/rand"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/server/conn"
	"github.com/coney/coney/internal/store/paged"
)

// Options are the settings of one listener. The zero value is the default.
type Options struct {
	// MaxCommandBytes limits the size of one command's arguments, and of one transaction's commands. The default is the
	// broker's MaxTransactionBytes or twice its largest message, whichever is more.
	MaxCommandBytes int
}

// Serve answers Redis clients on a listener until the listener or the broker is closed, and then returns nil. It closes
// the listener. Connections last until the broker is closed.
func Serve(b *broker.Broker, listener net.Listener, options Options) error {
	if options.MaxCommandBytes < 0 {
		_ = listener.Close()
		return fault.Invalid("the largest command cannot be negative")
	}
	coreBroker := core.Of(b)
	largest := coreBroker.Config().MaxMessageBytes
	s := &server{
		broker: coreBroker, address: listener.Addr(), started: time.Now(), conns: map[*connection]struct{}{},
		stats: newStatistics(),
		limits: limits{
			// A key name must fit even if the limit on messages is tiny.
			argument: max(largest, core.MaxKeyBytes),
			command:  cmp.Or(options.MaxCommandBytes, max(coreBroker.Config().Limits.MaxTransactionBytes, 2*largest)),
		},
	}
	_, _ = rand.Read(s.runID[:]) // it never fails
	return conn.Accept(coreBroker, listener, s.serve)
}

// server is what the connections of one listener share.
type server struct {
	broker  *core.Broker
	address net.Addr
	started time.Time
	runID   [20]byte
	limits  limits

	accepted atomic.Int64
	meter    conn.Meter

	// Only the loop uses these fields.
	stats        statistics
	pagingBudget paged.Budget
	spare        []byte      // a buffer for the next draft
	largeReplier *connection // the connection whose long command may build a large reply

	mu    sync.Mutex
	conns map[*connection]struct{}
}

func (s *server) serve(socket net.Conn) {
	c := &connection{server: s, local: socket.LocalAddr(), opened: time.Now()}
	c.Conn = conn.NewConn[command](s.broker, conn.PeerOf("resp", socket), socket)
	c.out, c.Meter = &c.Staged, &s.meter
	s.accepted.Add(1)
	s.mu.Lock()
	s.conns[c] = struct{}{}
	s.mu.Unlock()
	c.OnClosed = func() { s.forget(c) }
	c.Start(c)
}

func (s *server) forget(c *connection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, c)
}

// clients returns the connections that have a session, oldest first. It runs on the loop.
func (s *server) clients() []*connection {
	s.mu.Lock()
	all := slices.Collect(maps.Keys(s.conns))
	s.mu.Unlock()
	all = slices.DeleteFunc(all, func(c *connection) bool { return c.Session == nil || c.released })
	slices.SortFunc(all, func(a, b *connection) int { return cmp.Compare(a.Session.ID, b.Session.ID) })
	return all
}
