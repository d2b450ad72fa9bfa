package endure

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/test/brokertest"
)

func TestEveryNewRowAsksForRoom(t *testing.T) {
	t.Parallel()
	const limit = 8 << 20
	pattern := strings.Repeat("a", 2000)
	for _, command := range []string{
		"OFFSET s %0250d", "CONSUME s consumer=%0250d from=first auto-ack=true count=1", "CLAIM s g %0250d",
		"CONSUME s group=g consumer=%0250d count=1", "TOKEN admin name=%0250d", "USER %0250d", "POLICY %0250d " + pattern + " max-length=1",
		"TOPIC-PERMISSION admin %0250d write=" + pattern,
	} {
		t.Run(strings.Fields(command)[0], func(t *testing.T) {
			t.Parallel()
			path := brokertest.Path(t)
			s := open(t, path, core.Config{MaxSize: limit, Sync: time.Millisecond})
			c := s.dialAsAdmin()
			c.Do("QUEUE q", "STREAM s", "PUBLISH s :x", "GROUP s g")
			s.fill("q", func() {})
			for n := 0; !strings.Contains(c.Ask(fmt.Sprintf(command, n)), "ERR no-space"); n++ {
				if size := sizeOf(path) + sizeOf(path+"-wal"); size > limit {
					t.Fatalf("after %d commands the file and its WAL take %d bytes", n, size)
				}
			}
			c.Do("PURGE q")
			s.awaitRoom("q")
		})
	}
}
