package web

import "github.com/coney/coney/internal/core"

var clusterRoutes = []endpoint{{"GET /api/cluster", verb("CLUSTER")}}

// collectCluster adds nothing for a broker that stands alone.
func (s *scrape) collectCluster() {
	var voters, reachable int64
	for _, n := range s.nodes {
		votes := n.Role == core.Leader || n.Role == core.Follower
		if votes {
			if voters++; n.Reachable {
				reachable++
			}
		}
		s.switched("cluster_node_leader", "1 for the leader.", n.Role == core.Leader, "node", n.Name)
		s.switched("cluster_node_voter", "1 once the node has caught up and has a vote.", votes, "node", n.Name)
		s.switched("cluster_node_up", "1 while the leader reaches the node.", n.Reachable, "node", n.Name)
		if n.Lag != nil {
			s.gauge("cluster_node_lag", "Committed entries of the log that the node is not known to have.", *n.Lag, "node", n.Name)
		}
	}
	if voters > 0 {
		s.gauge("cluster_spare_nodes", "How many more nodes may fail before the majority is lost.", reachable-voters/2-1)
	}
}
