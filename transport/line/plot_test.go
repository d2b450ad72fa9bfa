package line_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/transport/line"
)

func TestAPlotAndAQuerySeeEarlierCommandsWhenCommitsAreGathered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := brokertest.OpenConfig(t, brokertest.Path(t), core.Config{Gather: time.Second})
		near, far := net.Pipe()
		defer near.Close()
		go line.ServeConn(b, far)
		replies := bufio.NewReader(near)
		for i, first := range []string{"STREAM s segment-bytes=1\n", "", ""} {
			_, err := io.WriteString(near, first+"PUBLISH s :1\nPLOT s field=$ since=2000-01-01T00:00:00Z\n")
			var reply string
			for err == nil && !strings.Contains(reply, "skipped=") && !strings.HasPrefix(reply, "ERR") {
				reply, err = replies.ReadString('\n')
			}
			if want := fmt.Sprintf(" length=%d ", i+1); err != nil || !strings.Contains(reply, want) {
				t.Fatalf("got %q, %v; want%s", reply, err, want)
			}
		}
		_, err := io.WriteString(near, "PUBLISH s :1\n"+`QUERY :SELECT count(*) FROM stream_entries`+"\n")
		var reply string
		for i := 0; i < 2 && err == nil; i++ {
			reply, err = replies.ReadString('\n')
		}
		if err != nil || reply != "ITEM values=[4]\n" {
			t.Errorf("a query gave %q, %v", reply, err)
		}
	})
}
