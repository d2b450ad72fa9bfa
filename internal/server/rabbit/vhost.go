package rabbit

import (
	"cmp"
	"slices"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/message"
)

// VhostMetadata is a vhost's options in RabbitMQ's JSON.
type VhostMetadata struct {
	Description string `json:"description"`
	Tags        Tags   `json:"tags"`
	QueueType   string `json:"default_queue_type"`
}

// Vhost is a vhost in RabbitMQ's JSON, which has the options twice. RabbitMQ imports the default type only from Metadata.
type Vhost struct {
	Name string `json:"name"`
	VhostMetadata
	Metadata VhostMetadata `json:"metadata"`
}

// VhostOf returns a vhost in RabbitMQ's terms.
func VhostOf(d core.VhostDefinition) Vhost {
	m := VhostMetadata{d.Description, append(Tags{}, d.Tags...), d.DefaultQueueType}
	return Vhost{d.Name, m, m}
}

// VhostRequest is the body of a request that creates or updates a vhost.
type VhostRequest struct {
	VhostMetadata
	OldQueueType string `json:"defaultqueuetype"`
	Tracing      Bool   `json:"tracing"`
}

// Options returns what the request sets, in coney's terms.
func (r VhostRequest) Options() core.VhostOptions {
	return core.VhostOptions{DefaultQueueType: shortType(cmp.Or(r.QueueType, r.OldQueueType)), Description: r.Description, Tags: r.Tags}
}

// noType is what some releases of RabbitMQ export where no type was chosen.
const noType = "undefined"

// shortType returns the name of a queue type that may be given as RabbitMQ's module, or "" for no type.
func shortType(kind string) string {
	if kind == noType {
		return ""
	}
	for _, short := range queueTypes {
		if kind == "rabbit_"+short+"_queue" {
			return short
		}
	}
	return kind
}

// Definition returns the queue in coney's terms, or what is wrong with it. If the queue names no type, and could have
// any, the vhost chooses one when the queue is declared.
func (q Queue) Definition() (core.QueueDefinition, error) {
	if kind, _ := message.Table(q.Arguments).Get(typeArgument); kind.String() == noType {
		q.Arguments = Table(message.Table(q.Arguments).Without(typeArgument))
	}
	q.Arguments.addText(typeArgument, q.Type)
	d, err := q.withType(classicType)
	_, isTyped := message.Table(q.Arguments).Get(typeArgument)
	if isTyped || q.Exclusive || bool(q.AutoDelete) || q.Durable.isFalse() {
		return d, err
	}
	classic := d
	d.WithType = func(kind string) (core.QueueDefinition, error) {
		if kind == classicType { // this runs on the loop, for each queue of an import
			return classic, err
		}
		return q.withType(kind)
	}
	if err != nil && !passesInRabbitMQ(err) {
		if _, asStream := q.withType(streamType); asStream == nil {
			return d, nil
		}
	}
	return d, err
}

// withType is Definition, with the type that applies unless the queue names one.
func (q Queue) withType(kind string) (core.QueueDefinition, error) {
	if kind != classicType {
		q.Arguments = slices.Clone(q.Arguments)
		q.Arguments.addText(typeArgument, kind)
	}
	return q.typedDefinition()
}
