package resp

import (
	"runtime"

	"github.com/coney/coney/internal/server/conn"
)

// yieldBeforePublish lets other connections hand over what has already reached them. Some clients
// send SUBSCRIBE and then publish on another connection without waiting for the answer, and Go wakes
// connections that become readable together in the reverse order. A pipeline yields only at its end.
func yieldBeforePublish(r *conn.Reader, name string) {
	if r.Buffered() == 0 && (is(name, "publish") || is(name, "spublish")) {
		runtime.Gosched()
	}
}
