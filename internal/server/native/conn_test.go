package native_test

import (
	"io"
	"net"
	"strings"
	"testing"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/transport/line"
)

func TestNothingOvertakesAMessageThatCouldNotBeParsed(t *testing.T) {
	near, far := net.Pipe()
	go line.ServeConn(brokertest.OpenAt(t, brokertest.Path(t), broker.Options{MaxMessageBytes: 3}), far)
	go io.WriteString(near, "QUEUE q\nPUBLISH q producer=p seq=1 :long\nPUBLISH q producer=p seq=2 :two\nQUIT\n") //nolint:errcheck // The replies show it.
	if replies, err := io.ReadAll(near); err != nil || !strings.Contains(string(replies), "ERR conflict") {
		t.Errorf("got %q, %v", replies, err)
	}
}
