package amqp_test

import (
	"bytes"
	"cmp"
	"io"
	"net"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/transport/amqp"
)

// badInput is some bytes, and what coney closes in answer. RabbitMQ answers the same, unless its answer is given too.
type badInput struct{ bytes, ours, theirs string }

func nested(depth int) string {
	value := "V"
	for range depth {
		value = "A" + long(value)
	}
	return short("deep") + value
}

func TestBadFrames(t *testing.T) {
	all := cases{}
	for name, bad := range map[string]badInput{
		"a wrong end byte":            {strings.TrimSuffix(heartbeat, "\xce") + "x", "connection 501", ""},
		"an unknown type":             {frame(9, 1, ""), "connection 501", ""},
		"above the agreed size":       {publishOn(1, "q") + header(1, 9000, 0, "") + body(strings.Repeat("x", 9000)), "connection 501", ""},
		"a declared size of 4 GiB":    {"\x01" + u16(1) + u32(1<<32-1), "connection 501", ""},
		"a heartbeat on a channel":    {frame(8, 1, ""), "connection 505", ""},
		"a method of two bytes":       {frame(1, 1, "\x00\x3c"), "connection 501", ""},
		"an unknown method":           {method(1, 60, 999), "connection 503", "closed"},
		"a method of the server's":    {method(1, 50, 21), "connection 503", ""},
		"too few fields":              {method(1, 60, 80, u32(1)), "connection 501", ""},
		"too many fields":             {method(1, 90, 10, "x"), "connection 501", ""},
		"a table past its frame":      {method(1, 50, 10, u16(0), short("q"), "\x00", u32(1<<31)), "connection 501", ""},
		"a value past its table":      {withHeaders("q", short("a")+"S"+u32(1<<31)), "connection 501", "connection 541"},
		"an unknown type of value":    {withHeaders("q", short("a")+"?"), "connection 501", "connection 541"},
		"a header with no method":     {header(1, 0, 0, ""), "connection 505", ""},
		"a body with no method":       {body("x"), "connection 505", ""},
		"a body with no header":       {publishOn(1, "q") + body("x"), "connection 505", ""},
		"two headers":                 {publishOn(1, "q") + header(1, 1, 0, "") + header(1, 1, 0, ""), "connection 505", ""},
		"a method within a message":   {publishOn(1, "q") + header(1, 1, 0, "") + method(1, 90, 10), "connection 505", ""},
		"a header of another class":   {publishOn(1, "q") + frame(2, 1, u16(50)+u16(0)+u64(0)+u16(0)), "connection 505", ""},
		"a body longer than declared": {publishOn(1, "q") + header(1, 1, 0, "") + body("xx"), "connection 501", "nothing"},
		"a body of 16 EiB":            {publishOn(1, "q") + header(1, 1<<64-1, 0, ""), "channel 406", "nothing"},
		"content on channel 0":        {header(0, 0, 0, ""), "connection 505", ""},
		"a channel above the limit":   {openChannel(101), "connection 530", "nothing"},
		"channel.open on channel 0":   {openChannel(0), "connection 504", ""},
		"a second connection.open":    {openVhost, "connection 504", ""},
		"a close on a channel":        {method(1, 10, 50, u16(200), short(""), u32(0)), "connection 503", ""},
		"a message on no channel":     {publishOn(2, "q") + header(2, 0, 0, ""), "connection 504", ""},
	} {
		all[name] = func(c *client) {
			c.expect(c.differs(bad.ours, cmp.Or(bad.theirs, bad.ours)), c.dialRaw().open(0).refusal(bad.bytes))
			c.must(roundTrip(c.ch))
		}
	}
	compare(t, all)
}

func TestBadHandshakes(t *testing.T) {
	c := alone(t)
	for name, bad := range map[string]badInput{
		"an unknown mechanism":   {bytes: startOk("MAGIC", ""), ours: "connection 503"},
		"a malformed response":   {bytes: startOk("PLAIN", "guest"), ours: "connection 502"},
		"a malformed table":      {bytes: startOk("AMQPLAIN", "\x05LOG"), ours: "connection 502"},
		"no login":               {bytes: tuneOk(1, 8192, 0) + openVhost, ours: "connection 504"},
		"a channel before open":  {bytes: login + tuneOk(1, 8192, 0) + openChannel(1), ours: "connection 504"},
		"a frame limit too low":  {bytes: login + tuneOk(1, 100, 0), ours: "connection 530"},
		"a frame limit too high": {bytes: login + tuneOk(1, 1<<20, 0), ours: "connection 530"},
		"too many channels":      {bytes: login + tuneOk(5000, 8192, 0), ours: "connection 530"},
		"a large first frame":    {bytes: "\x01" + u16(0) + u32(100_000), ours: "connection 501"},
		"commands behind a wrong password": {
			bytes: startOk("PLAIN", "\x00guest\x00wrong") + tuneOk(1, 8192, 0) + openVhost + openChannel(1) + method(1, 50, 10, u16(0), short("q"), "\x00", long("")),
			ours:  "connection 403",
		},
	} {
		r := c.dialRaw()
		c.expect(name+" "+bad.ours, name, r.refusal(greeting+bad.bytes))
		r.call("", "closed")
	}
	c.expect("false", c.exists("q"))
}

func TestAClientOfAnotherProtocolGetsTheAMQPHeader(t *testing.T) {
	c := alone(t)
	for _, hello := range []string{"AMQP\x00\x01\x00\x00", "GET / HTTP/1.1\r\n\r\n"} {
		r := c.dialRaw()
		r.write(hello)
		answer, err := io.ReadAll(r.in)
		c.expect("true <nil>", string(answer) == greeting, err)
	}
}

func TestFrames(t *testing.T) {
	compare(t, cases{
		"AMQPLAIN": func(c *client) {
			connectWith(c.TB, c.url, amqp091.Config{SASL: []amqp091.Authentication{&amqp091.AMQPlainAuth{Username: "guest", Password: "guest"}}})
		},
		"channels interleave their messages": func(c *client) {
			c.queue("q")
			r := c.dialRaw().open(0)
			r.call(openChannel(2), "20.11")
			r.write(publishOn(1, c.name("q")) + publishOn(2, c.name("q")) + header(2, 2, 0, "") + header(1, 2, 0, "") +
				body("a") + heartbeat + frame(3, 2, "b") + frame(3, 2, "B"))
			c.expect("[bB]", c.drain("q", 1))
			r.write(body("A"))
			c.expect("[aA]", c.drain("q", 1))
		},
		"a byte at a time": func(c *client) {
			c.queue("q")
			r := c.dialRaw().open(0)
			for _, b := range []byte(publishOn(1, c.name("q")) + header(1, 2, 0, "") + body("hi")) {
				r.write(string([]byte{b}))
			}
			c.expect("[hi]", c.drain("q", 1))
		},
		"half a message is dropped with its connection": func(c *client) {
			c.queue("q")
			r := c.dialRaw().open(0)
			r.write(publishOn(1, c.name("q")) + header(1, 1, 0, "") + body("a") + publishOn(1, c.name("q")) + header(1, 2, 0, "") + body("b"))
			c.awaitCount("q", 1)
			c.must(r.socket.Close())
			c.expect("[a]", c.drain("q", 1))
		},
		"a 64-bit integer under the specification's letter": func(c *client) {
			c.queue("q")
			c.dialRaw().open(0).write(withHeaders(c.name("q"), short("n")+"L"+u64(7)))
			c.expect("map[n:7]", c.get(c.ch, "q").Headers)
		},
		"both sides close a channel at once": func(c *client) {
			r := c.dialRaw().open(0)
			r.call(method(1, 60, 80, u64(9), "\x00"), "20.40")
			r.call(method(1, 20, 40, u16(200), short(""), u32(0))+method(1, 20, 41), "20.41")
			r.call(openChannel(1), "20.11")
		},
		"a ticket for an old client": func(c *client) {
			c.dialRaw().open(0).call(method(1, 30, 10, short("/data"), "\x00"), "30.11")
		},
		"recover-async has no reply": func(c *client) {
			c.dialRaw().open(0).call(method(1, 60, 100, "\x01")+method(1, 90, 10), "90.11")
		},
	})
}

func TestTablesNestToALimit(t *testing.T) {
	c := alone(t)
	c.queue("q")
	c.put("q", "first")
	c.expect("connection 502", c.dialRaw().open(0).refusal(withHeaders("q", nested(31))+withHeaders("q", nested(32))))
	c.expect("[first ]", c.drain("q", 2))
}

func TestAnOversizedMessageSparesTheConnection(t *testing.T) {
	c := connect(t, listen(t, brokertest.OpenAt(t, brokertest.Path(t), broker.Options{MaxMessageBytes: 4}), amqp.Options{}))
	r := c.dialRaw().open(0)
	c.expect("channel 406", r.refusal(publishOn(1, "q")+header(1, 5, 0, "")))
	r.call(body("12345")+method(1, 20, 41)+openChannel(1), "20.11")
}

func TestDeclaredLengthsTakeNoMemory(t *testing.T) {
	r := alone(t).dialRaw().open(0)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for n := uint16(2); n <= 100; n++ {
		r.call(openChannel(n)+publishOn(n, "q")+header(n, 16<<20, 0, "")+frame(3, n, "x"), "20.11")
	}
	r.call(method(1, 90, 10), "90.11")
	runtime.ReadMemStats(&after)
	if after.TotalAlloc-before.TotalAlloc > 8<<20 {
		t.Errorf("99 messages that were only announced took %d bytes", after.TotalAlloc-before.TotalAlloc)
	}
}

func TestUnfinishedMessagesAreBoundedTogether(t *testing.T) {
	c := alone(t)
	r := c.dialRaw().open(0)
	var writer sync.WaitGroup
	writer.Go(func() {
		for n := uint16(1); n <= 30; n++ { // the broker hangs up before the last
			_, _ = io.WriteString(r.socket, publishOn(n, "q")+header(n, 16<<20, 0, "")+strings.Repeat(frame(3, n, strings.Repeat("x", 8000)), 400))
		}
	})
	c.expect("connection 506", r.refusal(""))
	writer.Wait()
}

func TestTheConfirmsOfABatchAreOneFrame(t *testing.T) {
	c := alone(t)
	c.queue("q")
	r := c.dialRaw().open(0)
	r.call(method(1, 85, 10, "\x00"), "85.11")
	ack := r.call(strings.Repeat(publishOn(1, "q")+header(1, 0, 0, ""), 5), "60.80")
	c.expect("true", bytes.Equal(ack, []byte(u64(5)+"\x01")))
}

func TestConfirmsComeBeforeAClose(t *testing.T) {
	c := alone(t)
	for closing, answer := range map[string]string{
		method(1, 20, 40, u16(200), short(""), u32(0)): "20.41",
		method(0, 10, 50, u16(200), short(""), u32(0)): "10.51",
		method(1, 60, 80, u64(9), "\x00"):              "20.40",
		frame(9, 0, ""):                                "10.50",
	} {
		r := c.dialRaw().open(0)
		r.call(method(1, 85, 10, "\x01")+publishOn(1, "q")+header(1, 0, 0, "")+closing, "60.80")
		r.call("", answer)
	}
}

func TestChannelsAreCheap(t *testing.T) {
	r := alone(t).dialRaw().open(0)
	const rounds = 10_000
	r.write(strings.Repeat(method(1, 20, 40, u16(200), short(""), u32(0))+openChannel(1), rounds))
	for range rounds {
		r.call("", "20.41")
		r.call("", "20.11")
	}
}

func TestOptionsReachTheClient(t *testing.T) {
	options := amqp.Options{MaxChannels: 7, MaxFrameBytes: 4096, Heartbeat: 5 * time.Second, AckTimeout: 20 * time.Millisecond}
	c := connect(t, listen(t, brokertest.Open(t), options))
	c.expect("7 4096 5s coney", c.conn.Config.ChannelMax, c.conn.Config.FrameSize, c.conn.Config.Heartbeat, c.conn.Properties["product"])
	c.queue("q")
	closed := c.consume("q", 1).NotifyClose(make(chan *amqp091.Error, 1))
	c.put("q", "m")
	c.expect("406", receive(c, closed).Code)
}

func TestBadOptionsAreRefused(t *testing.T) {
	b := brokertest.Open(t)
	for _, options := range []amqp.Options{{Heartbeat: 1}, {MaxChannels: 1 << 16}, {MaxFrameBytes: 100}} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		brokertest.Must(t, err)
		if amqp.Serve(b, listener, options) == nil {
			t.Errorf("%+v was accepted", options)
		}
	}
}

func TestACleanCloseIsNoErrorToTheClient(t *testing.T) {
	url := listen(t, brokertest.Open(t), amqp.Options{})
	for range 200 {
		conn, err := amqp091.Dial(url)
		brokertest.Must(t, err)
		reported := conn.NotifyClose(make(chan *amqp091.Error, 1))
		brokertest.Must(t, conn.Close())
		if e := <-reported; e != nil {
			t.Fatalf("the client reported %v", e)
		}
	}
}
