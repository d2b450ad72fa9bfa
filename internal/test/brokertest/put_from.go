package brokertest

import (
	"testing"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// PutFrom stores a message in a stream as if a device had forwarded it from an offset, and returns its id. Its original
// time is 1000 plus the offset, in Unix milliseconds.
func PutFrom(tb testing.TB, b *broker.Broker, stream, device string, offset int64, m message.Message) message.ID {
	tb.Helper()
	put := &core.Put{Name: stream, Origin: &store.Origin{Name: device, Stream: device, Offset: offset, Time: 1000 + offset}}
	var receipt core.Receipt
	err := core.Of(b).Call(tb.Context(), core.Peer{Privileged: true}, core.DefaultVhost, func(tx *store.Tx, s *core.Session) (err error) {
		receipt, err = s.Publish(tx, core.Publication{Message: &m, Put: put})
		return err
	})
	Must(tb, err)
	return receipt.ID
}
