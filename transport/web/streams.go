package web

import (
	"cmp"
	"encoding/json"
	"strconv"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/server/rabbit"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// streamRoutes are those of RabbitMQ's plugin for managing its stream protocol.
var streamRoutes = []endpoint{
	{"GET /api/stream/connections", streamConnections.list},
	{"GET /api/stream/connections/{vhost}", streamConnections.list},
	{"GET /api/stream/connections/{vhost}/{name}", streamConnections.showOne},
	{"DELETE /api/stream/connections/{vhost}/{name}", (*request).closeConnections},
	{"GET /api/stream/connections/{vhost}/{name}/publishers", streamPublishers.list},
	{"GET /api/stream/connections/{vhost}/{name}/consumers", streamConsumers.list},
	{"GET /api/stream/publishers", streamPublishers.list},
	{"GET /api/stream/publishers/{vhost}", streamPublishers.list},
	{"GET /api/stream/publishers/{vhost}/{stream}", streamPublishers.list},
	{"GET /api/stream/consumers", streamConsumers.list},
	{"GET /api/stream/consumers/{vhost}", streamConsumers.list},
	{"PUT /api/stream/super-streams/{vhost}/{name}", (*request).createSuperStream},
	{"GET /api/stream/{vhost}/{name}/tracking", (*request).tracking},
}

var streamConnections = resource[core.ConnectionInfo, connectionInfo]{
	func(r *request) core.Listing[core.ConnectionInfo] {
		return r.findConnections().Where(func(c core.ConnectionInfo) bool { return c.Protocol == core.StreamProtocol })
	},
	withoutRequest(presentConnection),
}

// streamClientInfo is what publishers and consumers have in common.
type streamClientInfo struct {
	Connection connectionDetails `json:"connection_details"`
	Queue      queueName         `json:"queue"`
}

func activityStatus(singleActive, standby bool) string {
	switch {
	case standby:
		return "waiting"
	case singleActive:
		return "single_active"
	}
	return "up"
}

func presentStreamClient(c core.StreamClient) streamClientInfo {
	return streamClientInfo{connectionDetails{named{connectionName(c.Address, c.Connection)}, peerAt(c.Address, c.User)}, queueName{named{c.Stream}, c.Vhost}}
}

// namesConnectionOf reports whether the path names the client's connection, or no connection.
func (r *request) namesConnectionOf(c core.StreamClient) bool {
	return r.path["name"] == "" || r.path["name"] == connectionName(c.Address, c.Connection)
}

type streamPublisherInfo struct {
	streamClientInfo
	ID        int    `json:"publisher_id"`
	Name      string `json:"reference"`
	Published int64  `json:"published"`
	Confirmed int64  `json:"confirmed"`
	Refused   int64  `json:"errored"`
}

var streamPublishers = resource[core.StreamPublisherInfo, streamPublisherInfo]{
	func(r *request) core.Listing[core.StreamPublisherInfo] {
		return core.StreamPublishers(r.scope(r.path["stream"])).Where(func(p core.StreamPublisherInfo) bool { return r.namesConnectionOf(p.StreamClient) })
	},
	func(_ *request, p core.StreamPublisherInfo) streamPublisherInfo {
		return streamPublisherInfo{presentStreamClient(p.StreamClient), p.ID, p.Name, p.Confirmed + p.Refused, p.Confirmed, p.Refused}
	},
}

type streamConsumerInfo struct {
	streamClientInfo
	ID         int          `json:"subscription_id"`
	Credit     int          `json:"credits"`
	Delivered  int64        `json:"consumed"`
	Offset     int64        `json:"offset"`
	Lag        int64        `json:"offset_lag"`
	Active     bool         `json:"active"`
	Activity   string       `json:"activity_status"`
	Properties rabbit.Table `json:"properties"`
}

var streamConsumers = resource[core.StreamSubscriptionInfo, streamConsumerInfo]{
	func(r *request) core.Listing[core.StreamSubscriptionInfo] {
		return core.StreamSubscriptions(r.scope("")).Where(func(s core.StreamSubscriptionInfo) bool { return r.namesConnectionOf(s.StreamClient) })
	},
	func(_ *request, s core.StreamSubscriptionInfo) streamConsumerInfo {
		return streamConsumerInfo{
			presentStreamClient(s.StreamClient), s.ID, s.Credit, s.Delivered, max(s.Next-1, 0), s.Lag,
			s.Reading, activityStatus(s.SingleActive, !s.Reading), rabbit.Table(s.Properties),
		}
	},
}

type superStreamRequest struct {
	Partitions json.Number  `json:"partitions"`
	Keys       string       `json:"binding-keys"` // with commas between them
	Arguments  rabbit.Table `json:"arguments"`
}

func (body superStreamRequest) partitions(name string) ([]core.Partition, error) {
	var count *int
	if body.Partitions != "" {
		number, err := strconv.Atoi(string(body.Partitions))
		if err != nil {
			return nil, fault.Invalid("partitions: %.64q is not a whole number", body.Partitions)
		}
		count = &number
	}
	var keys []string
	for key := range strings.FieldsFuncSeq(body.Keys, func(r rune) bool { return r == ',' }) {
		keys = append(keys, strings.TrimSpace(key))
	}
	return core.PartitionsOf(name, count, keys)
}

func (r *request) createSuperStream() error {
	body, err := decode[superStreamRequest](r)
	if err != nil {
		return err
	}
	partitions, partitionsErr := body.partitions(r.path["name"])
	each, err := rabbit.StreamDefinition(r.path["name"], r.vhost(), message.Table(body.Arguments))
	if err := cmp.Or(partitionsErr, err); err != nil {
		return err
	}
	return r.change(func(tx *store.Tx, s *core.Session) (created bool, err error) {
		return false, s.CreateSuperStream(tx, core.SuperStreamDefinition{QueueDefinition: each, Partitions: partitions}) // RabbitMQ answers 204
	})
}

// tracking shows a stream's stored offsets and its publishers' sequences, each as an object by name.
func (r *request) tracking() error {
	name, kind := r.path["name"], r.URL.Query().Get("type")
	return r.stream("application/json", func(a *answer) (err error) {
		a.unsent = append(a.unsent, '{')
		if kind != "writer" {
			err = appendMembers(a, "offsets", core.Offsets(name), func(o stream.OffsetInfo) (string, uint64, bool) {
				return o.Consumer, uint64(o.Offset - 1), o.Offset > 0
			})
		}
		if kind != "offset" && err == nil {
			err = appendMembers(a, "writers", core.PublisherSequences(name), func(p core.PublisherSequence) (string, uint64, bool) {
				return p.Publisher, p.Sequence, true
			})
		}
		a.unsent = append(a.unsent, "}\n"...)
		return err
	})
}

// appendMembers adds an object to an answer, with a number for each item of a listing that is shown.
func appendMembers[T any](a *answer, name string, listing core.Listing[T], member func(T) (name string, number uint64, shown bool)) error {
	a.unsent = append(jsonx.AppendName(a.unsent, name), '{')
	reader, separator := listing.Reader(), ""
	for more := true; more; {
		var some []T
		var err error
		if some, more, err = fetchPart(a.request, reader.Read); err != nil {
			return err
		}
		for _, item := range some {
			if name, number, shown := member(item); shown {
				a.unsent = append(jsonx.AppendString(append(a.unsent, separator...), name), ':')
				a.unsent, separator = strconv.AppendUint(a.unsent, number, 10), ","
			}
		}
		if err := a.send(); err != nil {
			return err
		}
	}
	a.unsent = append(a.unsent, '}')
	return nil
}
