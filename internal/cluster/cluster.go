// Package cluster keeps the files of several nodes equal with Raft, and lets one of them lead.
//
//   - Only the leader runs a broker. The writes of each of its transactions are an entry of the log,
//     and it commits them, and answers, once a majority has synced that entry.
//   - A batch that writes nothing is answered once a majority has confirmed the leader.
//   - The other nodes apply the entries to their files, and pass their clients to the leader.
//   - A node that may have forgotten a vote or an entry never takes part again under its old identity.
//   - Heartbeats wait neither for the disk nor behind entries, so no load deposes a leader.
//   - A leader whose disk has stopped moving gives up its place.
//
// One goroutine drives Raft. It has one worker write the log and another apply it to the file, and lends
// the file to the broker for a [Tenure].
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

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/lock"
)

// DefaultLogBytes is the default of Config.LogBytes.
const DefaultLogBytes = 64 << 20

// Config is what a node needs.
type Config struct {
	Path, Name string
	// Peers gives addresses by name, which count before those that the cluster knows. Nodes that
	// belong to no cluster, and all list each other, found one.
	Peers   map[string]string
	Secret  string
	Version string
	// LogBytes is how much of the log is kept for nodes that are away.
	LogBytes int64
	Log      *slog.Logger
	// MaxClients bounds the connections that wait or are passed on, and LoginTimeout their TLS handshakes.
	MaxClients   int
	LoginTimeout time.Duration
	// Lead runs a broker on the file until ctx ends or the broker fails, and returns once it is closed.
	// It opens the broker first, and on the calling goroutine.
	Lead func(ctx context.Context, t *Tenure) error
	// Refuse tells a client why it is turned away, in the protocol of its Door.
	Refuse func(protocol string, conn net.Conn, why error)
}

// Door is a listener for clients. The leader gets them from the [Tenure.Listener] of the same protocol.
type Door struct {
	Protocol string
	Listener net.Listener
}

// Node is one member of a cluster.
type Node struct {
	config Config
	log    *slog.Logger
	tls    *tls.Config
	id     uint64
	doors  []Door
	// founders are the names in Peers, in order.
	founders []string

	life    context.Context //nolint:containedctx // It is the node's own lifetime.
	halt    context.CancelCauseFunc
	workers sync.WaitGroup
	// appends has the messages with entries, which wait while the disk is behind, and inbox all others.
	inbox, appends chan *pb.Message
	calls          chan func()
	device         *device
	// stalledTicks is for how long this node's disk has not moved, which its pings tell the others.
	stalledTicks atomic.Uint32

	mu   sync.Mutex
	seen view
	// visitors has, for each node with a link to this one, what ends with that link.
	visitors map[uint64]context.Context

	// The rest belongs to the goroutine that drives Raft.
	disk   *storage
	raft   *raft.RawNode
	status raft.BasicStatus // as of the last Ready
	// committed is the last entry that has been passed on, and undelivered the committed ones after it.
	committed   store.LogPosition
	undelivered []*pb.Entry
	// latest is the newest roster heard of. It says who to talk to, and is ahead of a node that was away.
	latest   roster
	peers    map[string]*peer
	tenure   *Tenure
	changes  []*change
	incoming *incomingCopy
	claimed  bool // a cluster that lists this node's name has called
	probed   bool // a follower has said something that an empty append must answer
	pacing
	logWriter
	applier
	health
}

// Open takes the file, and reads the log.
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
		peers:  map[string]*peer{}, visitors: map[uint64]context.Context{},
	}
	n.life, n.halt = context.WithCancelCause(context.Background())
	n.seen = view{changed: make(chan struct{}), since: time.Now(), why: "it has just started"}
	if err := errors.Join(n.checkStart(), n.startRaft()); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

// Path returns the file's resolved path.
func (n *Node) Path() string { return n.disk.path }

// Lock returns the hold on the file, which the node keeps until it is closed.
func (n *Node) Lock() *lock.Lock { return n.disk.lock }

// Close gives up the file. Call it once, and not while Run runs.
func (n *Node) Close() error {
	n.halt(errStopped)
	n.device.close()
	return n.disk.close()
}

var errStopped = errors.New("the node has stopped")

// Run takes part in the cluster until ctx ends or the node cannot go on, and closes the listeners.
// A leader hands over before it returns.
func (n *Node) Run(ctx context.Context, nodes net.Listener, doors []Door) error {
	n.doors = doors
	n.publish()
	open, shut := context.WithCancel(ctx)
	defer shut()
	clients := make(chan struct{}, n.config.MaxClients)
	for _, door := range doors {
		n.workers.Go(func() { n.accept(open, door.Listener, func(conn net.Conn) { n.admit(door.Protocol, conn, clients) }) })
	}
	strangers := make(chan struct{}, mostStrangers)
	n.workers.Go(func() { n.accept(n.life, nodes, func(conn net.Conn) { n.answer(conn, strangers) }) })
	n.workers.Go(n.awaitCluster)
	n.halt(cmp.Or(n.drive(ctx), errStopped))
	shut()
	n.depose()
	n.workers.Wait()
	if err := context.Cause(n.life); !errors.Is(err, errStopped) {
		return err
	} else if err := errors.Join(n.logWorker.err, n.fileWorker.err); err != nil || n.tenure != nil {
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
		default: // running out of descriptors is the usual cause, and passes
			n.log.Warn("cannot accept a connection", "cause", err)
			sleep(ctx, time.Second)
		}
	}
}

// sleep reports whether ctx has outlasted the time.
func sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// post has work run on the goroutine that drives Raft, unless the node has stopped.
func (n *Node) post(work func()) bool {
	select {
	case n.calls <- work:
		return true
	case <-n.life.Done():
		return false
	}
}

// do is post, and waits for the work's outcome.
func (n *Node) do(work func() error) error {
	outcome := make(chan error, 1)
	if !n.post(func() {
		err := errStopped
		defer func() { outcome <- err }() // Raft may panic
		err = work()
	}) {
		return errStopped
	}
	return <-outcome
}

// must stops the node if err is not nil. After a failed write or sync, nothing on its disk is certain.
func (n *Node) must(err error) bool {
	if err != nil {
		n.halt(fmt.Errorf("node %s has stopped: %w", n.config.Name, err))
	}
	return err == nil
}
