package proto_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/transport/line"
)

// scripted returns a client of a server that sends these bytes, whatever it is asked, and then hangs up.
func scripted(t *testing.T, json bool, script string) *proto.Client {
	t.Helper()
	near, far := net.Pipe()
	var server sync.WaitGroup
	server.Go(func() { _, _ = io.Copy(io.Discard, far) })
	server.Go(func() {
		_, _ = io.WriteString(far, script)
		_ = far.Close()
	})
	t.Cleanup(func() {
		_ = near.Close()
		server.Wait()
	})
	return proto.NewClient(near, json)
}

func TestBothFramingsCarryAnyNameAndBody(t *testing.T) {
	const name = `a "b" =c :d {1}`
	bodies := [][]byte{{}, []byte(":x"), []byte("two\nlines"), []byte(strings.Repeat("long", 50_000)), bytes.Repeat([]byte{0xff, '\n'}, 1<<20)}
	b := brokertest.Open(t)
	connect := func(json bool) *proto.Client {
		near, far := net.Pipe()
		go line.ServeConn(b, far)
		client := proto.NewClient(near, json)
		t.Cleanup(func() { _ = client.Close() })
		brokertest.Must(t, client.Greet(nil))
		return client
	}
	lines, objects := connect(false), connect(true)
	if lines.MaxMessageBytes != 16<<20 || objects.MaxMessageBytes != 16<<20 {
		t.Errorf("the greetings gave limits of %d and %d", lines.MaxMessageBytes, objects.MaxMessageBytes)
	}
	named := func(verb string) proto.Request {
		return proto.Request{Verb: verb, Args: []string{name}, ArgNames: []string{"name"}}
	}
	brokertest.Must(t, objects.Call(named("QUEUE"), nil))
	for _, body := range bodies {
		_, err := lines.Conn.Write(proto.AppendBody(named("PUBLISH").AppendHead(nil), body))
		brokertest.Must(t, errors.Join(err, lines.AwaitReply(nil)))
	}
	var got [][]byte
	for range bodies {
		brokertest.Must(t, lines.Call(named("GET").With("auto-ack", "false").With("auto-ack", "true"), nil))
		got = append(got, lines.Frame.Body)
	}
	if !slices.EqualFunc(got, bodies, bytes.Equal) {
		t.Errorf("got the bodies %.20q", got)
	}
	var listed []string
	brokertest.Must(t, lines.Call(proto.Request{Verb: "QUEUES"}, func(item *proto.Frame) { listed = append(listed, item.Option("name")) }))
	if !slices.Equal(listed, []string{name}) {
		t.Errorf("listed %q", listed)
	}
	for _, client := range []*proto.Client{lines, objects} {
		if err := client.UseVhost("missing"); !errors.Is(err, message.ErrNotFound) {
			t.Errorf("a missing vhost: %v", err)
		}
		if err := client.Greet(url.UserPassword("nobody", "wrong")); !errors.Is(err, message.ErrDenied) {
			t.Errorf("a wrong login: %v", err)
		}
	}
}

func TestAwaitReply(t *testing.T) {
	for name, c := range map[string]struct {
		json         bool
		script       string
		want         error
		text         string
		shuttingDown bool
	}{
		"unknown pushes":        {script: "NOTICE new\nNEWS x=1 {2}\nOK\nOK\n"},
		"unknown JSON pushes":   {json: true, script: `{"op":"news"}` + "\n" + `{"ok":true}` + "\n"},
		"an error":              {script: "ERR conflict a \"sentence :x\n", want: message.ErrConflict, text: `a "sentence :x`},
		"a JSON error":          {json: true, script: `{"ok":false,"code":"conflict","message":"why"}` + "\n", want: message.ErrConflict, text: "why"},
		"a line before JSON":    {json: true, script: "ERR denied go away\n", want: message.ErrDenied},
		"closed by an operator": {script: "NOTICE closed code=closed message=bye\n", want: message.ErrClosed, text: "bye"},
		"a shutdown":            {script: "NOTICE shutdown yielding=true\nNOTICE closed code=closed message=bye\n", want: proto.ErrShuttingDown, shuttingDown: true},
		"half a line":           {script: "OK offset=1", want: proto.ErrLost},
		"half a body":           {script: "OK {9}\nabc", want: proto.ErrLost},
		"a miscounted body":     {script: "OK {1}\nabc\n", want: proto.ErrLost, text: "longer than its {N}"},
		"a long line":           {script: "OK :" + strings.Repeat("x", 200_000) + "\n", want: proto.ErrLost, text: "more than 100000 bytes"},
		"a long body":           {script: "OK {100001}\n", want: proto.ErrLost, text: "more than 100000 bytes"},
		"another protocol":      {script: "AMQP\x00\x00\x09\x01", want: proto.ErrLost, text: "does not speak"},
	} {
		client := scripted(t, c.json, c.script)
		client.MaxFrameBytes = 100_000
		err := client.AwaitReply(nil)
		if !errors.Is(err, c.want) || err != nil && !strings.Contains(err.Error(), c.text) {
			t.Errorf("%s: got %v, want %v with %q", name, err, c.want, c.text)
		}
		if client.ShuttingDown != c.shuttingDown || client.Yielding != c.shuttingDown {
			t.Errorf("%s: ShuttingDown is %v and Yielding %v", name, client.ShuttingDown, client.Yielding)
		}
	}
}
