package web

import (
	"errors"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/server/rabbit"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

var queueRoutes = []endpoint{
	{"GET /api/queues", queues.list},
	{"GET /api/queues/detailed", (*request).listDetailedQueues},
	{"GET /api/queues/{vhost}", queues.list},
	{"GET /api/queues/{vhost}/{name}", (*request).queueWithConsumers},
	{"PUT /api/queues/{vhost}/{name}", (*request).declareQueue},
	{"DELETE /api/queues/{vhost}/{name}", (*request).deleteQueue},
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
	{"GET /api/queues/{vhost}/{name}/origins", verb("ORIGINS")},
	{"DELETE /api/queues/{vhost}/{name}/origins/{origin}", verb("DELETE-ORIGIN")},
	{"GET /api/queues/{vhost}/{name}/latest", verb("LATEST")},
	{"DELETE /api/queues/{vhost}/{name}/latest", verb("DELETE-LATEST")},
	{"GET /api/queues/{vhost}/{name}/plot", verb("PLOT")},
	{"POST /api/queues/{vhost}/{name}/trim", verb("TRIM")},
}

// flag reads a boolean in the query. It is false if it is left out or not understood.
func (r *request) flag(name string) (bool, error) {
	query := r.URL.Query()
	if !query.Has(name) {
		return false, nil
	}
	value, err := option.Pair{Name: name, Text: query.Get(name)}.Bool()
	if err != nil {
		return false, fault.Invalid("option %s: %v", name, err)
	}
	return value, nil
}

func (r *request) deleteQueue() error {
	return r.remove(func(tx *store.Tx, s *core.Session) (err error) {
		var options core.DeleteOptions
		if options.IfUnused, err = r.flag("if-unused"); err != nil {
			return err
		}
		if options.IfEmpty, err = r.flag("if-empty"); err != nil {
			return err
		}
		_, err = s.Delete(tx, core.AnyKind, r.path["name"], options)
		return err
	})
}

type queueInfo struct {
	rabbit.Queue
	Exclusive bool         `json:"exclusive"`
	Node      string       `json:"node"`
	State     string       `json:"state"`
	Policy    string       `json:"policy,omitempty"`
	Effective rabbit.Table `json:"effective_policy_definition"`
	Consumers int          `json:"consumers"`
	depth
	Bytes       int64        `json:"message_bytes_ready"`
	Delayed     int64        `json:"messages_delayed"`
	DeadLetters int64        `json:"messages_dlx"`
	Stats       messageStats `json:"message_stats"`
}

// queueState is the description of a queue or a stream that is read on the loop.
type queueState struct {
	Definition core.QueueDefinition
	Policy     core.Policy
	core.DestinationCounts
}

func (r *request) queuesNamed(name string) core.Listing[queueState] {
	return core.Destinations(r.scope(name), (*core.Destination).IsQueueOrStream, func(d *core.Destination) queueState {
		return queueState{d.Definition(), d.Policy(), d.Counts()}
	})
}

var queues = resource[queueState, queueInfo]{
	func(r *request) core.Listing[queueState] {
		return r.queuesNamed(r.path["name"])
	},
	func(r *request, d queueState) queueInfo {
		q := queueInfo{
			Queue: rabbit.QueueOf(d.Definition), Exclusive: d.Definition.Queue.Exclusive, Node: node(), State: "running", Consumers: d.Consumers, Bytes: d.Bytes,
			Delayed: d.Delayed, DeadLetters: d.DeadLetters,
			Policy: d.Policy.Name, Effective: rabbit.PolicyOf(core.PolicyDefinition{Policy: d.Policy}).Settings,
		}
		q.Stats, q.depth = r.rates.measure(sampleKey{d.Vhost, d.Name}, d.Stored, d.Traffic, d.Ready, d.Unacked)
		return q
	},
}

// listDetailedQueues lists all queues, unless a vhost has the name that RabbitMQ has taken for this route.
func (r *request) listDetailedQueues() error {
	r.path["vhost"] = "detailed"
	if r.do(r.checkOwners) != nil {
		delete(r.path, "vhost")
	}
	return queues.list(r)
}

func (r *request) queueWithConsumers() error {
	return r.showWithConsumers(queues.start(r), consumers.start(r))
}

// showWithConsumers shows a queue or a channel and adds consumer_details, which is streamed because it may be a long
// list.
func (r *request) showWithConsumers(owner, itsConsumers core.Listing[description]) error {
	const details = "consumer_details"
	text, err := r.encodeFirst(owner)
	if err != nil {
		return err
	}
	return r.stream("application/json", func(a *answer) (err error) {
		columns := r.columns()
		a.unsent = columns.appendTrimmed(nil, text)
		if columns == nil || columns[details] {
			a.unsent = append(jsonx.AppendName(a.unsent[:len(a.unsent)-len("}")], details), '[')
			_, _, err = r.choose(itsConsumers, wholeList(), a.itemWriter(nil))
			a.unsent = append(a.unsent, "]}"...)
		}
		a.unsent = append(a.unsent, '\n')
		return err
	})
}

// isMissing reports whether a look-up failed with a not-found error.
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
