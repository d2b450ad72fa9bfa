package broker_test

import (
	"testing"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
)

func TestIfEmptyKeepsAnExchangeThatHoldsDelayedMessages(t *testing.T) {
	t.Parallel()
	b := brokertest.Open(t)
	for _, name := range []string{"empty", "holding"} {
		must(t, b.DeclareExchange(background, name, broker.ExchangeOptions{Type: broker.Fanout, Delayed: true}))
	}
	_, err := b.PublishToExchange(background, "holding", "key", message.Message{Delay: time.Hour})
	must(t, err)
	must(t, b.DeleteExchange(background, "empty", broker.DeleteOptions{IfEmpty: true}))
	wantError(t, b.DeleteExchange(background, "holding", broker.DeleteOptions{IfEmpty: true}), message.ErrConflict)
	must(t, b.DeleteExchange(background, "holding", broker.DeleteOptions{}))
}
