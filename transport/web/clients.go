package web

import (
	"cmp"
	"net"
	"slices"
	"strconv"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/server/rabbit"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

var clientRoutes = []endpoint{
	{"GET /api/connections", connections.list},
	{"GET /api/vhosts/{vhost}/connections", connections.list},
	{"GET /api/connections/username/{user}", connections.list},
	{"GET /api/connections/{name}", connections.showOne},
	{"DELETE /api/connections/username/{user}", (*request).closeConnections},
	{"DELETE /api/connections/{name}", (*request).closeConnections},
	{"GET /api/consumers", consumers.list},
	{"GET /api/consumers/{vhost}", consumers.list},
}

type peerInfo struct {
	User string `json:"user"`
	Node string `json:"node"`
	Host string `json:"peer_host"`
	Port int    `json:"peer_port"`
}

func peerAt(address, user string) peerInfo {
	host, port, _ := net.SplitHostPort(address)
	number, _ := strconv.Atoi(port) // a Unix socket has no host or port
	return peerInfo{user, node(), host, number}
}

// connectionArrow stands between the client's address and the id in a connection's name.
const connectionArrow = " -> coney:"

func connectionName(address string, id int64) string {
	return address + connectionArrow + strconv.FormatInt(id, 10)
}

type connectionInfo struct {
	named
	peerInfo
	Vhost       string            `json:"vhost"`
	Protocol    string            `json:"protocol"`
	State       string            `json:"state"`
	Type        string            `json:"type"`
	Channels    int               `json:"channels"`
	ConnectedAt int64             `json:"connected_at"`
	Label       string            `json:"user_provided_name,omitempty"`
	Properties  map[string]string `json:"client_properties"`
	Secure      bool              `json:"ssl"`
}

var connections = resource[core.ConnectionInfo, connectionInfo]{(*request).findConnections, withoutRequest(presentConnection)}

func (r *request) findConnections() core.Listing[core.ConnectionInfo] {
	all := core.Connections().Where(func(c core.ConnectionInfo) bool {
		return cmp.Or(r.path["user"], c.User) == c.User && cmp.Or(r.path["vhost"], c.Vhost) == c.Vhost
	})
	return func(tx *store.Tx, s *core.Session) ([]core.Item[core.ConnectionInfo], bool, error) {
		items, more, err := all(tx, s)
		for i := range items {
			c := items[i].Describe()
			items[i].Name = connectionName(c.Address, c.ID)
		}
		return slices.DeleteFunc(items, func(item core.Item[core.ConnectionInfo]) bool { return cmp.Or(r.path["name"], item.Name) != item.Name }), more, err
	}
}

func presentConnection(c core.ConnectionInfo) connectionInfo {
	info := connectionInfo{
		named{connectionName(c.Address, c.ID)}, peerAt(c.Address, c.User), c.Vhost, c.Protocol, "running", "network",
		c.Channels, c.Since.UnixMilli(), c.Name, map[string]string{}, c.Secure,
	}
	switch c.Protocol {
	case "amqp":
		info.Protocol = "AMQP 0-9-1"
	case core.StreamProtocol:
		info.Protocol = "stream"
	}
	if c.Name != "" {
		info.Properties["connection_name"] = c.Name
	}
	return info
}

// closeConnections closes the connections that the path matches, one slice in each batch. It skips connections that
// were opened after it began. Otherwise a client that reconnects at once could keep it running for ever.
func (r *request) closeConnections() error {
	listing, options := r.findConnections(), core.CloseOptions{Reason: r.Header.Get("X-Reason")}
	var newest, closed int64
	return r.remove(func(tx *store.Tx, s *core.Session) error {
		newest = cmp.Or(newest, r.coreBroker.NewestConnection())
		found, more, err := listing(tx, s)
		err = cmp.Or(s.RequireAdmin(), err)
		for i := 0; i < len(found) && err == nil; i++ {
			id := found[i].Describe().ID
			if id > newest {
				more = false
				break
			}
			err = s.CloseConnection(tx, id, options)
			closed++
		}
		switch {
		case err != nil:
			return err
		case more:
			return core.ErrNotYet
		case closed == 0 && r.path["name"] != "":
			return fault.New(message.ErrNotFound, "no connection is named %.255q", r.path["name"])
		}
		return nil
	})
}

type queueName struct {
	named
	Vhost string `json:"vhost"`
}

type channelDetails struct {
	named
	peerInfo
	Connection string `json:"connection_name"`
	Number     int    `json:"number"`
}

type consumerInfo struct {
	Tag         string         `json:"consumer_tag"`
	Queue       queueName      `json:"queue"`
	Channel     channelDetails `json:"channel_details"`
	AckRequired bool           `json:"ack_required"`
	Exclusive   bool           `json:"exclusive"`
	Prefetch    int            `json:"prefetch_count"`
	AckTimeout  int64          `json:"consumer_timeout"`
	Active      bool           `json:"active"`
	Activity    string         `json:"activity_status"`
	Arguments   rabbit.Table   `json:"arguments"`
	Unacked     int            `json:"messages_unacknowledged"`
	Lag         *int64         `json:"lag,omitempty"`
}

var consumers = resource[core.ConsumerInfo, consumerInfo]{(*request).findConsumers, withoutRequest(presentConsumer)}

func (r *request) findConsumers() core.Listing[core.ConsumerInfo] {
	return core.Consumers(r.scope(r.path["name"])).Where(func(c core.ConsumerInfo) bool {
		return c.Kind == core.QueueKind || c.Kind == core.StreamKind
	})
}

func presentConsumer(c core.ConsumerInfo) consumerInfo {
	connection := connectionName(c.Address, c.Connection)
	info := consumerInfo{
		Tag: c.Tag, Queue: queueName{named{c.Source}, c.Vhost}, AckRequired: !c.AutoAck, Exclusive: c.Exclusive, Prefetch: c.Prefetch,
		Channel: channelDetails{named{channelName(connection, c.Channel)}, peerAt(c.Address, c.User), connection, c.Channel},
		Active:  !c.Standby, Activity: activityStatus(c.SingleActive, c.Standby), Unacked: c.Unacked, Lag: c.Lag, AckTimeout: c.AckTimeout.Milliseconds(),
	}
	if c.Priority != 0 {
		info.Arguments = rabbit.Table{{Name: "x-priority", Value: message.Int(c.Priority)}}
	}
	return info
}
