package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/cluster"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/jsonx"
)

// transferTimeout is how long a node has to become the leader.
const transferTimeout = 10 * time.Second

func clusterCommand() *cli.Command {
	c := commandGroup("cluster", "show and change the nodes of a cluster", admin{name: "add", verb: "ADD-NODE", kind: changes})
	c.Subcommands = append([]*cli.Command{{Name: "status", Usage: "list the nodes, with their roles and how far each lags", Action: runClusterStatus}},
		c.Subcommands[0],
		&cli.Command{Name: "remove", ArgsUsage: "NAME", Usage: "take a node out of the cluster for good", Action: runRemoveNode},
		&cli.Command{Name: "transfer", ArgsUsage: "NAME", Usage: "make another node the leader, which ends every connection",
			Action: func(c *cli.Context) error { return transferTo(c, c.Args().First()) }},
		&cli.Command{
			Name: "detach", Usage: "make a stopped node's file an ordinary one, after the majority is lost for good",
			Description: "The file gets all that the node's log holds, and can then be served alone or found a new cluster.\n" +
				"What the other nodes confirmed without this one is lost. Of several survivors, use the one that\n" +
				"reports the highest term, and then the highest entry. Never start the old cluster's other nodes again.",
			Action: runDetach,
		})
	return c
}

func clusterNodes(c *cli.Context) (reply jsonx.Raw, nodes []jsonx.Raw, err error) {
	err = throughHolder(c, access{json: true, onlyReads: true}, func(l *link) (err error) {
		reply, err = l.ask(c.Context, request("CLUSTER"), true)
		return err
	})
	return reply, slices.Collect(reply.Get("items").Elements()), err
}

func isRole(node jsonx.Raw, role core.NodeRole) bool { return node.Get("role").Text() == string(role) }

func isLeader(nodes []jsonx.Raw, name string) bool {
	return slices.ContainsFunc(nodes, func(node jsonx.Raw) bool { return isRole(node, core.Leader) && node.Get("name").Text() == name })
}

func runClusterStatus(c *cli.Context) error {
	reply, nodes, err := clusterNodes(c)
	if err != nil {
		return err
	}
	switch out := newOutput(c); {
	case out.json:
		out.line(string(reply.Get("items")))
		return out.flush()
	case len(nodes) == 0:
		out.line("this broker is not in a cluster")
		return out.flush()
	default:
		out.sparseTable(strings.Fields("name address role reachable lag trouble"), nodes)
		return out.flush()
	}
}

func changeNode(c *cli.Context, verb, name string, repeatable bool) error {
	return throughHolder(c, access{json: true}, func(l *link) error {
		_, err := l.ask(c.Context, request(verb, name), repeatable)
		return err
	})
}

// transferTo makes a node the leader, and returns once it is the leader.
func transferTo(c *cli.Context, name string) error {
	for began := time.Now(); time.Since(began) < transferTimeout; time.Sleep(yieldPause) {
		if err := changeNode(c, "TRANSFER-LEADER", name, true); err != nil {
			return err
		}
		if _, nodes, err := clusterNodes(c); err != nil || isLeader(nodes, name) {
			return err
		}
	}
	return fmt.Errorf("node %s has not become the leader", name)
}

// runRemoveNode removes a node. If that node is the leader, a reachable follower is made the leader first.
func runRemoveNode(c *cli.Context) error {
	name := c.Args().First()
	_, nodes, err := clusterNodes(c)
	if err != nil {
		return err
	}
	successor := slices.IndexFunc(nodes, func(node jsonx.Raw) bool { return isRole(node, core.Follower) && node.Get("reachable") == "true" })
	if isLeader(nodes, name) && successor >= 0 {
		if err := transferTo(c, nodes[successor].Get("name").Text()); err != nil {
			return err
		}
	}
	return changeNode(c, "REMOVE-NODE", name, false)
}

func runDetach(c *cli.Context) error {
	if far, err := remoteBroker(c); err != nil || far != nil {
		return errors.Join(err, shell.Usagef("detach works on a stopped node's file, not through --url"))
	}
	was, err := cluster.Detach(c.String("db"))
	if err != nil {
		return err
	}
	out := newOutput(c)
	if out.json {
		out.line(fmt.Sprintf(`{"term":%d,"entry":%d}`, was.Term, was.Index))
	} else {
		out.line(shell.Printable(fmt.Sprintf("%s no longer belongs to node %s; it holds the log up to term %d, entry %d", c.String("db"), was.Name, was.Term, was.Index)))
	}
	return out.flush()
}
