package e2e

import (
	"fmt"
	"testing"
)

func TestReplayIntoItsOwnFileAfterACrash(t *testing.T) {
	s := newShell(t)
	server := s.serve("")
	s.run("stream create s")
	for n := range 3 { // apart in time, for the paced replay below
		s.run(fmt.Sprint("publish s ", n))
	}
	s.kill(server)
	s.expect("replay --stream s --as again --to coney.db", "replayed 3 messages\n")
	s.expect("replay --stream again", numbers(0, 3))

	// The crash may also come while the replay goes through the server.
	server = s.serve("")
	s.run("stream create third")
	slow := s.start("replay --stream s --as third --to coney.db --speed 0.0001 --max-pause 300ms")
	s.run("consume third --from first --follow --count 1")
	s.kill(server)
	s.expectLine(slow.out, "replayed 3 messages")
}
