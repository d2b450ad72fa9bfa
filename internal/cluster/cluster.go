// Package cluster keeps the files of several nodes equal with Raft, and lets one of them lead.
//
//   - Only the leader runs a broker. The writes of each of the broker's transactions become one entry of the log.
//     The broker commits them, and answers its clients, once a majority has synced that entry.
//   - A batch that writes nothing is answered once a majority has confirmed that the leader still leads.
//   - The other nodes apply the entries to their files, and proxy their clients to the leader.
//   - A node that may have forgotten a vote or an entry never takes part again under its old identity.
//   - Heartbeats wait neither for the disk nor behind entries, so load does not cause an election.
//   - A leader whose disk hangs gives up the leadership.
//
// One goroutine drives Raft. One worker writes the log for it, and another applies the log to the file. During a
// [Leadership], the broker has the file instead of that second worker.
package cluster

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/coney/coney/internal/certs"
	"github.com/coney/coney/internal/server/conn"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/lock"
)

// DefaultLogBytes is the default of Config.LogBytes.
const DefaultLogBytes = 64 << 20

// Config is what a node needs.
type Config struct {
	Path, Name string
	// Peers gives the nodes' addresses by name. They override the addresses that the cluster has stored. Nodes that
	// belong to no cluster, and all list each other, found a new cluster.
	Peers   map[string]string
	Secret  string
	Version string
	// LogBytes is how much of the log is kept for nodes that are down or behind.
	LogBytes int64
	Log      *slog.Logger
	// MaxClients limits the clients that wait for a leader or are proxied to it. LoginTimeout limits their TLS
	// handshakes.
	MaxClients   int
	LoginTimeout time.Duration
	// Lead runs a broker on the file until ctx ends or the broker fails, and returns once the broker is closed. It must
	// open the broker first, and on the calling goroutine, which is watched for a hung disk.
	Lead func(ctx context.Context, ls *Leadership) error
	// Advertised is where this node's clients are told to find the broker, whichever node leads.
	Advertised conn.Advertised
	// Refuse tells a client why it cannot be served, in the protocol of its Endpoint.
	Refuse func(protocol string, conn net.Conn, why error)
}

// Endpoint is a listener for clients. The leader's broker gets them from the [Leadership.Listener] of the same
// protocol.
type Endpoint struct {
	Protocol string
	Listener net.Listener
}

// Node is one member of a cluster.
type Node struct {
	config    Config
	log       *slog.Logger
	tls       *tls.Config
	id        uint64
	endpoints []Endpoint
	// founders are the names in Peers, in order.
	founders   []string
	handshakes certs.HandshakeLog

	lifetime context.Context //nolint:containedctx // It is the node's own lifetime.
	halt     context.CancelCauseFunc
	workers  sync.WaitGroup
	// appends carries the messages with entries, which wait while the disk is behind. inbox carries all other messages.
	inbox, appends chan *pb.Message
	calls          chan func()
	device         *device
	// stalledTicks is how long this node's disk has made no progress. The node's pings report it to the others.
	stalledTicks atomic.Uint32

	mu          sync.Mutex
	currentView view
	// inbound has a context for each node that has a link to this node. The context ends with the link.
	inbound map[uint64]context.Context

	// The rest belongs to the goroutine that drives Raft.
	disk   *storage
	raft   *raft.RawNode
	status raft.BasicStatus // as of the last Ready
	// committed is the last committed entry that deliverCommitted has handled. undelivered is the committed entries
	// after it.
	committed   store.LogPosition
	undelivered []*pb.Entry
	// latest is the newest roster that any node has reported, and decides which nodes to connect to. After this node
	// has been down, latest may be newer than disk.Roster.
	latest           roster
	peers            map[string]*peer
	leadership       *Leadership
	changes          []*change
	incoming         *incomingCopy
	listedByCluster  bool // a cluster that lists this node's name has contacted it
	sendEmptyAppends bool // a follower has answered a heartbeat or rejected an append, so an empty append must be sent
	timing
	logWriter
	applier
	health
}

// Open locks the file, and reads the log.
func Open(config Config) (*Node, error) {
	config.LogBytes = cmp.Or(config.LogBytes, DefaultLogBytes)
	config.Version += " (" + store.Fingerprint() + ")"
	secure, err := newTLS(config.Secret)
	if err != nil {
		return nil, err
	}
	disk, err := openStorage(&config)
	if err != nil {
		return nil, err
	}
	n := &Node{
		config: config, log: config.Log, tls: secure, id: disk.ID, disk: disk, latest: disk.Roster,
		inbox: make(chan *pb.Message, queueLength), appends: make(chan *pb.Message), calls: make(chan func()),
		device: openDevice(filepath.Join(disk.folder, stateName)),
		peers:  map[string]*peer{}, inbound: map[uint64]context.Context{},
	}
	n.lifetime, n.halt = context.WithCancelCause(context.Background())
	n.currentView = view{changed: make(chan struct{}), since: time.Now(), why: "it has just started"}
	if err := errors.Join(n.checkStart(), n.startRaft()); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

// Path returns the file's resolved path.
func (n *Node) Path() string { return n.disk.path }

// Lock returns the lock on the file, which the node keeps until it is closed.
func (n *Node) Lock() *lock.Lock { return n.disk.lock }

// Close releases the file. Call it once, and not while Run runs.
func (n *Node) Close() error {
	n.halt(errStopped)
	n.device.close()
	return n.disk.close()
}

var errStopped = errors.New("the node has stopped")

// Run takes part in the cluster until ctx ends or the node cannot go on, and closes the listeners. A leader transfers
// the leadership before Run returns.
func (n *Node) Run(ctx context.Context, nodes net.Listener, endpoints []Endpoint) error {
	n.endpoints = endpoints
	n.updateView()
	open, shut := context.WithCancel(ctx)
	defer shut()
	clients := make(chan struct{}, n.config.MaxClients)
	for _, endpoint := range endpoints {
		n.workers.Go(func() {
			n.accept(open, endpoint.Listener, func(conn net.Conn) { n.routeClient(endpoint.Protocol, conn, clients) })
		})
	}
	handshakes := make(chan struct{}, maxHandshakes)
	n.workers.Go(func() { n.accept(n.lifetime, nodes, func(conn net.Conn) { n.serveLink(conn, handshakes) }) })
	n.workers.Go(n.awaitCluster)
	n.halt(cmp.Or(n.drive(ctx), errStopped))
	shut()
	n.stepDown()
	n.workers.Wait()
	if err := context.Cause(n.lifetime); !errors.Is(err, errStopped) {
		return err
	}
	if err := errors.Join(n.logWorker.err, n.fileWorker.err); err != nil || n.leadership != nil {
		return err
	}
	if err := n.disk.apply(n.committed.Index); err != nil {
		return err
	}
	return n.disk.commitFile()
}

// accept serves each of a listener's connections on a goroutine, and closes the listener when ctx ends.
func (n *Node) accept(ctx context.Context, listener net.Listener, serve func(net.Conn)) {
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	defer listener.Close()
	for ctx.Err() == nil {
		switch conn, err := listener.Accept(); {
		case err == nil:
			n.workers.Go(func() { serve(conn) })
		case errors.Is(err, net.ErrClosed):
			return
		default: // the usual cause is a lack of file descriptors, which is temporary
			n.log.Warn("cannot accept a connection", "cause", err)
			sleep(ctx, time.Second)
		}
	}
}

// sleep waits for d or until ctx ends, and returns false if ctx has ended.
func sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// post sends work to the goroutine that drives Raft. It returns false if the node has stopped.
func (n *Node) post(work func()) bool {
	select {
	case n.calls <- work:
		return true
	case <-n.lifetime.Done():
		return false
	}
}

// do is post, but waits for the work and returns its error.
func (n *Node) do(work func() error) error {
	outcome := make(chan error, 1)
	posted := n.post(func() {
		err := errStopped
		defer func() { outcome <- err }() // Raft may panic
		err = work()
	})
	if !posted {
		return errStopped
	}
	return <-outcome
}

// okOrHalt returns true if err is nil, and otherwise stops the node. After a failed write or sync, nothing on the
// node's disk is certain.
func (n *Node) okOrHalt(err error) bool {
	if err != nil {
		n.halt(fmt.Errorf("node %s has stopped: %w", n.config.Name, err))
	}
	return err == nil
}
