package resp

import (
	"bytes"
	"io"
	"reflect"
	"testing"
	"testing/iotest"

	"github.com/coney/coney/internal/server/conn"
)

func parseAll(source io.Reader) (requests [][]string) {
	p := parser{r: conn.NewReader(source), limits: limits{argument: 1 << 20, command: 1 << 24}}
	for {
		args, size, err := p.next()
		if err != nil {
			return requests
		}
		newCommand(args, size)
		requests = append(requests, args)
	}
}

// FuzzParser checks that splitting the input into packets makes no difference, and that parsed commands can be encoded
// and parsed again.
func FuzzParser(f *testing.F) {
	for _, seed := range []string{
		"*2\r\n$4\r\nECHO\r\n$0\r\n\r\n*0\r\n*-1\r\nPING\n",
		"RPUSH q \"a\\x41\\n\" 'it\\'s' un\"quoted\"\r\n",
		"XADD s NOMKSTREAM ACKED IDMPAUTO p MAXLEN ~ 5 LIMIT 1 * f \xff\r\nXADD s 1-* body x\r\n",
		"*3\r\n$1\r\na\r\n$5000\r\n" + string(make([]byte, 5000)) + "\r\n$1\r\nb\r\n",
		"*1\r\n$99999999999\r\n",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		requests := parseAll(bytes.NewReader(input))
		if slowly := parseAll(iotest.OneByteReader(bytes.NewReader(input))); !reflect.DeepEqual(slowly, requests) {
			t.Fatalf("a byte at a time gives %q, and all at once %q", slowly, requests)
		}
		w := writer{out: new([]byte)}
		for _, args := range requests {
			w.bulks(args)
		}
		if again := parseAll(bytes.NewReader(*w.out)); !reflect.DeepEqual(again, requests) {
			t.Fatalf("%q came back as %q", requests, again)
		}
	})
}
