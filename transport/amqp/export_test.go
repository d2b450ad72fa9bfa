package amqp

import (
	"sync/atomic"
	"testing"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// FillDisk makes publishes fail for lack of space until free is called. It is not for parallel tests.
func FillDisk(tb testing.TB) (free func()) {
	tb.Helper()
	var freed atomic.Bool
	var waiting atomic.Pointer[connection]
	publish := methods[basicPublish]
	run := publish.run
	publish.run = func(ch *channel, tx *store.Tx, cmd *command) error {
		waiting.Store(ch.conn)
		if !freed.Load() {
			return message.ErrNoSpace
		}
		return run(ch, tx, cmd)
	}
	tb.Cleanup(func() { publish.run = run })
	return func() {
		freed.Store(true)
		waiting.Load().Resume()
	}
}
