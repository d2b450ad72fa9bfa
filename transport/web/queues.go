package web

import (
	"errors"
	"slices"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/rabbit"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

var queueRoutes = []endpoint{
	{"GET /api/queues", listOf((*request).queues)},
	{"GET /api/queues/{vhost}", listOf((*request).queues)},
	{"GET /api/queues/{vhost}/{name}", oneOf((*request).queueWithConsumers)},
	{"PUT /api/queues/{vhost}/{name}", (*request).declareQueue},
	{"DELETE /api/queues/{vhost}/{name}", func(r *request) error {
		return r.remove(func(tx *store.Tx, s *core.Session) error {
			_, err := s.Delete(tx, core.AnyKind, r.path["name"], core.DeleteOptions{IfUnused: r.flag("if-unused"), IfEmpty: r.flag("if-empty")})
			return err
		})
	}},
	{"DELETE /api/queues/{vhost}/{name}/contents", func(r *request) error {
		return r.remove(func(tx *store.Tx, s *core.Session) error {
			_, err := s.Purge(tx, r.path["name"])
			return err
		})
	}},
	{"GET /api/lists/{vhost}", verb("LISTS")},
	{"GET /api/queues/{vhost}/{name}/offsets", verb("OFFSETS")},
	{"GET /api/queues/{vhost}/{name}/groups", verb("GROUPS")},
	{"GET /api/queues/{vhost}/{name}/groups/{group}/pending", verb("PENDING")},
}

func (r *request) flag(name string) bool { return r.URL.Query().Get(name) == "true" }

type queueInfo struct {
	rabbit.Queue
	Exclusive bool         `json:"exclusive"`
	Node      string       `json:"node"`
	State     string       `json:"state"`
	Policy    string       `json:"policy,omitempty"`
	Effective rabbit.Table `json:"effective_policy_definition"`
	Consumers int          `json:"consumers"`
	depth
	Bytes           int64          `json:"message_bytes_ready"`
	Stats           messageStats   `json:"message_stats"`
	ConsumerDetails []consumerInfo `json:"consumer_details,omitzero"`
}

func (r *request) destinations(name string) ([]core.DestinationSurvey, error) {
	found, err := ask(r, func(tx *store.Tx, s *core.Session) ([]core.DestinationSurvey, error) {
		return s.SurveyDestinations(tx, r.path["vhost"], name)
	})
	return slices.DeleteFunc(found, func(d core.DestinationSurvey) bool { return d.Kind == core.ListKind }), err
}

func (r *request) queues() ([]queueInfo, error) {
	found, err := r.destinations(r.path["name"])
	return rabbit.Each(found, func(d core.DestinationSurvey) queueInfo {
		q := queueInfo{
			Queue: rabbit.QueueOf(d.QueueDefinition), Exclusive: d.Queue.Exclusive, Node: node(), State: "running", Consumers: d.Consumers, Bytes: d.Bytes,
			Policy: d.Policy.Name, Effective: rabbit.PolicyOf(core.PolicyDefinition{Policy: d.Policy}).Settings,
		}
		q.Stats, q.depth = r.rates.measure(sampleKey{d.Vhost, d.Name}, d.Stored, d.Traffic, d.Ready, d.Unacked)
		return q
	}), err
}

func (r *request) queueWithConsumers() ([]queueInfo, error) {
	found, err := r.queues()
	if err == nil && len(found) > 0 {
		found[0].ConsumerDetails, err = r.consumers()
	}
	return found, err
}

// isMissing reports whether a look for something has found that it is not there.
func isMissing[T any](_ T, err error) bool { return errors.Is(err, message.ErrNotFound) }

func (r *request) declareQueue() error {
	q, err := decode[rabbit.Queue](r)
	if err != nil {
		return err
	}
	q.Vhost, q.Name = r.vhost(), r.path["name"]
	defined, err := q.Definition()
	if err != nil {
		return err
	}
	return r.change(func(tx *store.Tx, s *core.Session) (created bool, err error) {
		created = isMissing(s.Destination(q.Name))
		_, err = s.DeclareQueueAs(tx, defined)
		return created, err
	})
}
