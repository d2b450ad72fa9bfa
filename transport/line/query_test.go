package line_test

import (
	"bufio"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/transport/line"
)

// This cannot be a transcript, since the virtual clock does not advance while a query is running.
func TestAQueryIsLimitedInRowsAndTime(t *testing.T) {
	b := brokertest.Open(t)
	socket, err := net.Dial("tcp", brokertest.Serve(t, func(l net.Listener) error { return line.Serve(b, l) }))
	brokertest.Must(t, err)
	defer socket.Close()
	const endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
	steps := [][2]string{
		{`"op":"query","body":"` + endless + `SELECT i FROM n"`, `{"values":[1000]}],"count":1000,"columns":["i"],"truncated":true}`},
		{`"op":"query","timeout":50,"body":"` + endless + `SELECT max(i) FROM n"`, `the query was stopped after 50ms`},
		{`"op":"query","body":"SELECT 1.5, 1 << 60, NULL, x'ff', 9e999"`, `[1.5,{"number":"1152921504606846976"},null,{"base64":"/w==","bytes":1},{"number":"+Inf"}]`},
		{`"op":"query","body":"SELECT printf('%.20000c', 'x')"`, `x","bytes":20000}`},
		{`"op":"queue","name":"after"`, `{"ok":true}`},
		{`"op":"query","body":"SELECT name FROM queues"`, `["after"]`},
	}
	for _, step := range steps { // all at once, since the replies must keep their order
		_, err := fmt.Fprintf(socket, "{%s}\n", step[0])
		brokertest.Must(t, err)
	}
	replies := bufio.NewReader(socket)
	for _, step := range steps {
		if got, err := replies.ReadString('\n'); err != nil || !strings.Contains(got, step[1]) {
			t.Errorf("%s gave %.300s, %v; want %s", step[0], got, err, step[1])
		}
	}
}
