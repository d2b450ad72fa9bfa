package web

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
)

var channelRoutes = []endpoint{
	{"GET /api/channels", channels.list},
	{"GET /api/channels/{channel}", (*request).channelWithConsumers},
	{"GET /api/vhosts/{vhost}/channels", func(r *request) error {
		if err := r.do(r.checkOwners); err != nil {
			return err
		}
		return channels.list(r)
	}},
	{"GET /api/connections/{name}/channels", (*request).channelsOfConnection},
}

func channelName(connection string, number int) string {
	return fmt.Sprintf("%s (%d)", connection, number)
}

// connectionDetails names the connection to which something belongs.
type connectionDetails struct {
	named
	peerInfo
}

type channelInfo struct {
	named
	Number         int               `json:"number"`
	Connection     connectionDetails `json:"connection_details"`
	User           string            `json:"user"`
	Vhost          string            `json:"vhost"`
	Node           string            `json:"node"`
	State          string            `json:"state"`
	Confirms       bool              `json:"confirm"`
	Transactional  bool              `json:"transactional"`
	Consumers      int               `json:"consumer_count"`
	Prefetch       int               `json:"prefetch_count"`
	SharedPrefetch int               `json:"global_prefetch_count"`
	Unacked        int               `json:"messages_unacknowledged"`
	Unconfirmed    int               `json:"messages_unconfirmed"`
	Uncommitted    int               `json:"messages_uncommitted"`
}

var channels = resource[core.ChannelInfo, channelInfo]{(*request).findChannels, withoutRequest(presentChannel)}

func (r *request) findChannels() core.Listing[core.ChannelInfo] {
	all := core.Channels(connectionID(r.path["name"] + r.path["channel"])).Where(func(c core.ChannelInfo) bool {
		return cmp.Or(r.path["vhost"], c.Vhost) == c.Vhost
	})
	return func(tx *store.Tx, s *core.Session) ([]core.Item[core.ChannelInfo], bool, error) {
		items, more, err := all(tx, s)
		for i := range items {
			c := items[i].Describe()
			items[i].Name = channelName(connectionName(c.Address, c.Connection), c.Number)
		}
		return slices.DeleteFunc(items, func(item core.Item[core.ChannelInfo]) bool { return cmp.Or(r.path["channel"], item.Name) != item.Name }), more, err
	}
}

// connectionID returns the id in the name of a connection or a channel, or 0 if the name has none.
func connectionID(name string) (id int64) {
	_, _ = fmt.Sscanf(name[max(strings.LastIndex(name, connectionArrow), 0):], connectionArrow+"%d", &id) // an error leaves 0
	return id
}

func presentChannel(c core.ChannelInfo) channelInfo {
	connection := connectionName(c.Address, c.Connection)
	return channelInfo{
		named: named{channelName(connection, c.Number)}, Number: c.Number, Connection: connectionDetails{named{connection}, peerAt(c.Address, c.User)},
		User: c.User, Vhost: c.Vhost, Node: node(), State: "running", Confirms: c.Confirms, Transactional: c.Transactional,
		Consumers: c.Consumers, Prefetch: c.Prefetch, SharedPrefetch: c.SharedPrefetch,
		Unacked: c.Unacked, Unconfirmed: c.Unconfirmed, Uncommitted: c.Uncommitted,
	}
}

func (r *request) channelsOfConnection() error {
	if _, err := r.encodeFirst(connections.start(r)); err != nil {
		return err
	}
	return channels.list(r)
}

func (r *request) channelWithConsumers() error {
	ofChannel := consumers
	ofChannel.find = func(r *request) core.Listing[core.ConsumerInfo] {
		return r.findConsumers().Where(func(c core.ConsumerInfo) bool {
			return channelName(connectionName(c.Address, c.Connection), c.Channel) == r.path["channel"]
		})
	}
	return r.showWithConsumers(channels.start(r), ofChannel.start(r))
}
