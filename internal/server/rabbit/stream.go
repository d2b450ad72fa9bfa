package rabbit

import (
	"cmp"
	"math"
	"slices"
	"strconv"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/message"
)

// StreamDefinition reads the arguments with which the stream protocol creates a stream. They are AMQP's, without the
// prefix x-, and with every value as text.
func StreamDefinition(name, vhost string, given message.Table) (core.QueueDefinition, error) {
	q := Queue{Name: name, Vhost: vhost, Type: streamType}
	for _, argument := range given {
		value, text := argument.Value, argument.Value.String()
		if number, err := strconv.ParseInt(text, 10, 64); err == nil {
			value = message.Int(number)
		} else if text == "true" || text == "false" {
			value = message.Bool(text == "true")
		}
		if argument.Name != "queue-type" {
			q.Arguments = append(q.Arguments, message.Field{Name: "x-" + argument.Name, Value: value})
		}
	}
	// These have no effect in coney. They are checked as RabbitMQ checks them.
	a := arguments{table: message.Table(q.Arguments), of: Describe(name, vhost)}
	a.between("x-initial-cluster-size", 1, math.MaxInt64)
	a.between("x-stream-filter-size-bytes", 16, 255)
	locators := []string{"client-local", "balanced", "random", "least-leaders"}
	if locator, given := a.text("x-queue-leader-locator"); given && !slices.Contains(locators, locator) {
		a.refuse("x-queue-leader-locator", "it must be client-local or balanced")
	}
	if err := cmp.Or(codec.CheckName("stream", name), a.err); err != nil {
		return core.QueueDefinition{}, err
	}
	return q.Definition()
}
