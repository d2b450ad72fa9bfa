package line_test

import (
	"bytes"
	"flag"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/transport/line"
)

var update = flag.Bool("update", false, "rewrite the replies in the transcripts")

// A transcript is one story, told in virtual time on a real file:
//
//	> LINE        the first client sends a line; b> is another client
//	>> "BYTES"    the same for a Go string, with no line end added
//	  REPLY       what the first client receives; "  b: " is another
//	@wait 10s     also @restart, and @close b
//
// The broker takes messages of up to 1,024 bytes.
var sendLine = regexp.MustCompile(`^([a-z]?)(>>?) ?(.*)$`)

type client struct {
	net.Conn
	mu       sync.Mutex
	received bytes.Buffer
}

func (c *client) Write(b []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.received.Write(b)
}

func (c *client) take() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.received.Reset()
	return c.received.String()
}

type story struct {
	t       *testing.T
	path    string
	broker  *broker.Broker
	clients map[string]*client
	told    strings.Builder
}

func (s *story) open() {
	s.broker, s.clients = brokertest.OpenAt(s.t, s.path, broker.Options{MaxMessageBytes: 1024}), map[string]*client{}
}

func (s *story) client(name string) *client {
	if s.clients[name] == nil {
		near, far := net.Pipe()
		c := &client{Conn: near}
		s.clients[name] = c
		go line.ServeConn(s.broker, far)
		go func() {
			_, _ = io.Copy(c, near)
			_, _ = c.Write([]byte("(closed)\n"))
		}()
	}
	return s.clients[name]
}

func (s *story) listen() {
	synctest.Wait()
	for _, name := range slices.Sorted(maps.Keys(s.clients)) {
		received := s.clients[name].take()
		for reply := range strings.Lines(received) {
			reply = strings.TrimSuffix(reply, "\n")
			if !strconv.CanBackquote(strings.ReplaceAll(reply, "`", "")) {
				reply = strconv.Quote(reply)
			}
			s.told.WriteString("  " + strings.TrimPrefix(name+": ", ": ") + reply + "\n")
		}
		if strings.HasSuffix(received, "(closed)\n") {
			delete(s.clients, name)
		}
	}
}

func (s *story) act(step string) {
	directive, arg, _ := strings.Cut(step, " ")
	switch send := sendLine.FindStringSubmatch(step); {
	case send != nil:
		text := send[3] + "\n"
		if send[2] == ">>" {
			var err error
			text, err = strconv.Unquote(send[3])
			brokertest.Must(s.t, err)
		}
		_, _ = io.WriteString(s.client(send[1]).Conn, text) // the broker may close before it has read all
	case directive == "@wait":
		d, err := time.ParseDuration(arg)
		brokertest.Must(s.t, err)
		time.Sleep(d)
	case directive == "@close":
		brokertest.Must(s.t, s.client(arg).Close())
	case directive == "@restart":
		brokertest.Must(s.t, s.broker.Close())
		s.listen()
		s.open()
	case step != "" && step[0] != '#':
		s.t.Fatalf("cannot understand %q", step)
	}
}

func TestTranscripts(t *testing.T) {
	files, err := filepath.Glob("../../testdata/transcripts/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatalf("no transcripts: %v", err)
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			want, err := os.ReadFile(file)
			brokertest.Must(t, err)
			got := tell(t, string(want))
			if *update {
				brokertest.Must(t, os.WriteFile(file, []byte(got), 0o600))
				return
			}
			wantLines := strings.Split(string(want), "\n")
			for i, line := range strings.Split(got, "\n") {
				if i >= len(wantLines) || line != wantLines[i] {
					t.Fatalf("line %d is now\n%s\nand was\n%s", i+1, line, wantLines[min(i, len(wantLines)-1)])
				}
			}
		})
	}
}

func tell(t *testing.T, transcript string) (told string) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &story{t: t, path: brokertest.Path(t)}
		s.open()
		for step := range strings.Lines(transcript) {
			if !strings.HasPrefix(step, "  ") {
				s.told.WriteString(step)
				s.act(strings.TrimSuffix(step, "\n"))
				s.listen()
			}
		}
		told = s.told.String()
	})
	return told
}
