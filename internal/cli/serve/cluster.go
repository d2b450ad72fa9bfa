package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/cluster"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/server/build"
	"github.com/coney/coney/internal/server/conn"
	"github.com/coney/coney/transport/line"
)

const (
	clusterCategory = "Cluster"
	shortestSecret  = 16
	smallestLog     = 64 << 10
)

func clusterFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "node", Category: clusterCategory, Usage: "this node's `NAME` in its cluster"},
		&cli.StringFlag{Name: "cluster", Category: clusterCategory, Usage: "the `HOST:PORT` at which to listen for the other nodes"},
		shell.Repeated(cli.StringSliceFlag{Name: "peers", Category: clusterCategory, Usage: "all the nodes, this one too, as a `LIST` of NAME=HOST:PORT with commas between"}),
		fileFlag(clusterCategory, "cluster-secret-file", "the `FILE` with the secret that the nodes share (default: the variable "+shell.SecretVariable+")"),
		&cli.StringFlag{Name: "cluster-log-size", Value: "64MiB", Category: clusterCategory,
			Usage: "the `SIZE` of the log that is kept; a node that has missed more gets a copy of the file"},
	}
}

// membership is the settings of a server that is a cluster's node.
type membership struct {
	cluster.Config
	address address
}

// readCluster reads the cluster's flags. It returns nil for a server that is not in a cluster.
func (s *settings) readCluster() (m *membership, err error) {
	c := s.flags
	if c.String("node") == "" && c.String("cluster") == "" && !c.IsSet("peers") {
		return nil, nil
	}
	switch {
	case c.String("node") == "" || c.String("cluster") == "":
		return nil, shell.Usagef("a cluster's node needs both --node NAME and --cluster HOST:PORT")
	case c.Bool("stdio"):
		return nil, shell.Usagef("--stdio cannot be used in a cluster")
	case c.Bool("fork"):
		return nil, shell.Usagef("--fork cannot be used in a cluster")
	case s.idle != nil:
		return nil, shell.Usagef("--idle-exit cannot be used in a cluster, whose other nodes count on this one")
	case s.options.Sync != 0:
		return nil, shell.Usagef("--sync must be always in a cluster, where a confirm means that a majority has synced")
	case s.options.Gather != 0:
		return nil, shell.Usagef("--gather cannot be used in a cluster")
	case c.String("definitions") != "":
		return nil, shell.Usagef("--definitions cannot be used in a cluster, whose nodes could have different files; run 'coney definitions import' once")
	}
	m = &membership{Config: cluster.Config{Path: c.String("db"), Name: c.String("node"), Version: build.Version(), Log: s.log, Refuse: refuseClient}}
	m.Advertised = conn.Advertised{Plain: s.rabbitStream.Advertise, Secure: s.rabbitStream.AdvertiseTLS}
	if err := cluster.CheckName(m.Name); err != nil {
		return nil, shell.Usagef("--node: %w", err)
	}
	m.address.network, m.address.where, err = parseAddress(c.String("cluster"))
	if err != nil || m.address.network == "unix" {
		return nil, shell.Usagef("--cluster: %q is not host:port", c.String("cluster"))
	}
	if m.Peers, err = parsePeers(shell.List(c, "peers"), m.Name); err != nil {
		return nil, shell.Usagef("--peers: %w", err)
	}
	m.LogBytes, err = option.ParseSize(c.String("cluster-log-size"))
	if err != nil || m.LogBytes < smallestLog || m.LogBytes > 1<<30 {
		return nil, shell.Usagef("--cluster-log-size: %q is not a size from 64KiB to 1GiB", c.String("cluster-log-size"))
	}
	if m.Secret, err = s.readSecret(m.address.exposed()); err != nil {
		return nil, err
	}
	limits, err := s.options.Limits.WithDefaults(s.options.MaxMessageBytes)
	m.MaxClients, m.LoginTimeout = limits.MaxConnections, limits.LoginTimeout
	return m, err
}

func parsePeers(lists []string, own string) (map[string]string, error) {
	peers, names := map[string]string{}, map[string]string{}
	for _, entry := range strings.FieldsFunc(strings.Join(lists, ","), func(r rune) bool { return r == ',' || r == ' ' }) {
		name, at, ok := strings.Cut(entry, "=")
		if !ok {
			return nil, fmt.Errorf("%.80q is not NAME=HOST:PORT", entry)
		} else if err := cmp.Or(cluster.CheckName(name), cluster.CheckAddress(at)); err != nil {
			return nil, err
		} else if peers[name] != "" {
			return nil, fmt.Errorf("node %s is listed twice", name)
		} else if names[at] != "" {
			return nil, fmt.Errorf("nodes %s and %s have the same address", names[at], name)
		}
		peers[name], names[at] = at, name
	}
	if len(peers) > cluster.MaxNodes {
		return nil, fmt.Errorf("a cluster has at most %d nodes", cluster.MaxNodes)
	} else if len(peers) > 0 && peers[own] == "" {
		return nil, fmt.Errorf("this node, %s, is not listed", own)
	}
	return peers, nil
}

func (s *settings) readSecret(exposed bool) (string, error) {
	secret := os.Getenv(shell.SecretVariable)
	if path := s.flags.String("cluster-secret-file"); path != "" {
		content, err := shell.ReadFile(path, 4096)
		if err != nil {
			return "", shell.Usagef("--cluster-secret-file: %w", err)
		}
		secret = string(content)
	}
	const advice = "'openssl rand -hex 32' makes one"
	secret = strings.TrimSpace(secret)
	switch {
	case secret == "":
		return "", shell.Usagef("a cluster's nodes need the same secret, in %s or the file of --cluster-secret-file; %s", shell.SecretVariable, advice)
	case len(secret) < shortestSecret && exposed:
		return "", shell.Usagef("other machines can reach the cluster's port, so its secret needs at least %d characters; %s", shortestSecret, advice)
	case len(secret) < shortestSecret:
		s.log.Warn("the cluster's secret is short, and whoever guesses it can do anything; " + advice)
	}
	return secret, nil
}

// localProtocol is the local socket, whose clients are administrators on any node. Its name is sent between nodes.
var localProtocol = protocol{name: "owner", serve: func(_ *settings, b *broker.Broker, l net.Listener) error {
	return conn.Accept(core.Of(b), l, func(conn net.Conn) { line.ServeConn(b, conn) })
}}

// serveNode runs a cluster's node. The node keeps its listeners open all the time, and runs a broker only while it
// leads.
func (s *settings) serveNode(ctx context.Context) (err error) {
	var node *cluster.Node
	s.cluster.Lead = func(ctx context.Context, ls *cluster.Leadership) error { return s.lead(ctx, node, ls) }
	nodes, err := s.cluster.address.listen()
	if err != nil {
		return fmt.Errorf("--cluster: %w", err)
	}
	defer nodes.Close()
	if node, err = cluster.Open(s.cluster.Config); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, node.Close()) }()
	// A new node does not know the users yet. That is safe: while there are none, the broker refuses other machines.
	if err := s.checkExposure(true); err != nil {
		return err
	}
	endpoints, err := s.listen()
	if err != nil {
		return err
	}
	s.log.Info("listening", "protocol", "cluster", "address", nodes.Addr().String())
	if socket, err := node.Lock().Listen(); err != nil {
		s.log.Warn("commands cannot reach this server", "cause", err)
	} else {
		endpoints = append(endpoints, endpoint{localProtocol, socket})
	}
	nodeEndpoints := make([]cluster.Endpoint, len(endpoints))
	for i, e := range endpoints {
		nodeEndpoints[i] = cluster.Endpoint{Protocol: e.name, Listener: e.listener}
	}
	s.ready(node.Path())
	return node.Run(ctx, nodes, nodeEndpoints)
}

// lead runs the broker while this node is the leader. It serves every protocol, since other nodes may listen for
// protocols that this node does not.
func (s *settings) lead(ctx context.Context, node *cluster.Node, ls *cluster.Leadership) error {
	config := s.options
	config.Path, config.Cluster, config.Lock = node.Path(), ls, node.Lock()
	b, err := broker.OpenConfig(config)
	if err != nil {
		return err
	}
	var endpoints []endpoint
	for _, p := range append([]protocol{localProtocol}, protocols...) {
		endpoints = append(endpoints, endpoint{p, ls.Listener(p.name)})
	}
	return s.serve(ctx, b, endpoints, func() { s.log.Info("serving as the leader") })
}
