package native

import (
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
)

func clusterVerbs() []*Verb {
	change := func(usage, help string, do func(core.Cluster, []string) error) *Verb {
		return define(usage, help, func(r *responder, _ *store.Tx, args []string, _ *noOptions) error {
			return r.done(r.session.ChangeCluster(func(cluster core.Cluster) error { return do(cluster, args) }))
		})
	}
	return []*Verb{
		define("CLUSTER", "list the cluster's nodes, with their roles and how far each lags", func(r *responder, _ *store.Tx, _ []string, _ *noOptions) error {
			nodes, err := r.session.Nodes()
			return list(r, nodes, err)
		}),
		change("ADD-NODE name address", "let a node join the cluster, or change a node's address",
			func(cluster core.Cluster, args []string) error { return cluster.Add(args[0], args[1]) }),
		change("REMOVE-NODE name", "take a node out of the cluster for good",
			func(cluster core.Cluster, args []string) error { return cluster.Remove(args[0]) }),
		change("TRANSFER-LEADER name", "make another node the leader, which ends every connection",
			func(cluster core.Cluster, args []string) error { return cluster.Transfer(args[0]) }),
	}
}
