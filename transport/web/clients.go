package web

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/rabbit"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

var clientRoutes = []endpoint{
	{"GET /api/connections", listOf((*request).connections)},
	{"GET /api/vhosts/{vhost}/connections", listOf((*request).connections)},
	{"GET /api/connections/username/{user}", listOf((*request).connections)},
	{"GET /api/connections/{name}", oneOf((*request).connections)},
	{"DELETE /api/connections/username/{user}", (*request).closeConnections},
	{"DELETE /api/connections/{name}", (*request).closeConnections},
	{"GET /api/consumers", listOf((*request).consumers)},
	{"GET /api/consumers/{vhost}", listOf((*request).consumers)},
}

type peerInfo struct {
	User string `json:"user"`
	Node string `json:"node"`
	Host string `json:"peer_host"`
	Port int    `json:"peer_port"`
}

func peerAt(address, user string) peerInfo {
	host, port, _ := net.SplitHostPort(address)
	number, _ := strconv.Atoi(port) // a local socket has neither
	return peerInfo{user, node(), host, number}
}

func connectionName(address string, id int64) string {
	return fmt.Sprintf("%s -> coney:%d", address, id)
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
}

func (r *request) chosenConnections(_ *store.Tx, s *core.Session) ([]core.ConnectionInfo, error) {
	all, err := s.Connections()
	return slices.DeleteFunc(all, func(c core.ConnectionInfo) bool {
		name := connectionName(c.Address, c.ID)
		return cmp.Or(r.path["name"], name) != name || cmp.Or(r.path["user"], c.User) != c.User || cmp.Or(r.path["vhost"], c.Vhost) != c.Vhost
	}), err
}

func (r *request) connections() ([]connectionInfo, error) {
	found, err := ask(r, r.chosenConnections)
	return rabbit.Each(found, func(c core.ConnectionInfo) connectionInfo {
		info := connectionInfo{
			named{connectionName(c.Address, c.ID)}, peerAt(c.Address, c.User), c.Vhost, c.Protocol, "running", "network",
			c.Channels, c.Since.UnixMilli(), c.Name, map[string]string{},
		}
		if c.Protocol == "amqp" {
			info.Protocol = "AMQP 0-9-1"
		}
		if c.Name != "" {
			info.Properties["connection_name"] = c.Name
		}
		return info
	}), err
}

func (r *request) closeConnections() error {
	return r.remove(func(tx *store.Tx, s *core.Session) error {
		found, err := r.chosenConnections(tx, s)
		if err = cmp.Or(s.RequireAdmin(), err); err == nil && len(found) == 0 && r.path["name"] != "" {
			return fault.New(message.ErrNotFound, "no connection is named %.255q", r.path["name"])
		}
		for i := 0; i < len(found) && err == nil; i++ {
			err = s.CloseConnection(tx, found[i].ID, core.CloseOptions{Reason: r.Header.Get("X-Reason")})
		}
		return err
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
	Active      bool           `json:"active"`
	Activity    string         `json:"activity_status"`
	Arguments   rabbit.Table   `json:"arguments"`
	Unacked     int            `json:"messages_unacknowledged"`
	Lag         *int64         `json:"lag,omitempty"`
}

func (r *request) consumers() ([]consumerInfo, error) {
	found, err := ask(r, func(tx *store.Tx, s *core.Session) ([]core.ConsumerInfo, error) {
		return s.SurveyConsumers(tx, r.path["vhost"], r.path["name"])
	})
	found = slices.DeleteFunc(found, func(c core.ConsumerInfo) bool { return c.Kind != core.QueueKind && c.Kind != core.StreamKind })
	return rabbit.Each(found, func(c core.ConsumerInfo) consumerInfo {
		connection := connectionName(c.Address, c.Connection)
		info := consumerInfo{
			Tag: c.Tag, Queue: queueName{named{c.Source}, c.Vhost}, AckRequired: !c.AutoAck, Exclusive: c.Exclusive, Prefetch: c.Prefetch,
			Channel: channelDetails{named{fmt.Sprintf("%s (%d)", connection, c.Channel)}, peerAt(c.Address, c.User), connection, c.Channel},
			Active:  !c.Standby, Activity: "up", Unacked: c.Unacked, Lag: c.Lag,
		}
		if c.Standby {
			info.Activity = "waiting"
		}
		if c.Priority != 0 {
			info.Arguments = rabbit.Table{{Name: "x-priority", Value: message.Int(c.Priority)}}
		}
		return info
	}), err
}
