package resp_test

import (
	"strings"
	"testing"

	"github.com/coney/coney/internal/test/brokertest"
)

// The client pipelines so much behind the blocked command that the broker stops reading before the disconnect.
func TestABlockedClientThatDisconnectsWhileUnreadGetsNoItem(t *testing.T) {
	s := start(t)
	gone, c := s.dial(), s.dial()
	gone.write([]byte("BLPOP jobs 0\r\n" + strings.Repeat("PING\r\n", 8000)))
	c.awaitInfo("blocked_clients:1")
	brokertest.Must(t, gone.Close())
	c.check("RPUSH jobs job", ":1", "LLEN jobs", ":1")
}
