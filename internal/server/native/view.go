package native

import (
	"slices"
	"strings"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/message"
)

// lookingVerbs change nothing. A verb that is not named here is closed to a view, so a new one is safe from the start.
var lookingVerbs = strings.Fields(`HELLO HELP PING QUIT AUTH WHOAMI VHOST VHOSTS STATUS TRAFFIC CONNECTIONS CONSUMERS FORWARDS POLICIES
	CLUSTER QUEUES STREAMS LISTS EXCHANGES BINDINGS SHOW-QUEUE SHOW-STREAM SHOW-LIST SHOW-EXCHANGE
	BROWSE DELAYED OFFSETS GROUPS PENDING GAPS TIMELINE SEGMENTS TRACE QUERY`)

// checkView keeps what a broker shows of a received file the same as the file.
func (c *connection) checkView(verb string) error {
	if c.broker.Config().View == "" || slices.Contains(lookingVerbs, strings.ToUpper(verb)) {
		return nil
	}
	return fault.New(message.ErrDenied, "this file is open only to be looked at; 'coney serve --fork' gives a copy to work on")
}
