package brokertest

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"
)

// Feature is some state that must survive a power cut, a failover, a copy and a full disk.
type Feature struct {
	Name string
	// Commands store the state. Only the last one has an effect that Shows can see, and it must have all or none of it.
	Commands []string
	// Shows maps each query to a part of its reply.
	Shows map[string]string
}

var nextYear = fmt.Sprint(time.Now().Year()+1, "-07-01T00:00:00.000Z")

// Features lists the features that an administrator's line connection can store and query. They must be stored in order,
// over one new connection, because their commands have delivery tags.
var Features = []Feature{
	{"vhost options", []string{"CREATE-VHOST shop default-queue-type=quorum description=tills"}, map[string]string{
		"SHOW-VHOST shop": "default-queue-type=quorum description=tills",
	}},
	{"a unique key", []string{"QUEUE jobs", `PUBLISH jobs unique=ready :{"n":1,"pin":"SECRET"}`}, map[string]string{
		"JOB jobs ready": "state=ready",
		"BROWSE jobs":    `{"n":1`,
	}},
	{"a job for a time", []string{`PUBLISH jobs unique=later at=` + nextYear + ` :{"n":2,"pin":"SECRET"}`}, map[string]string{
		"JOB jobs later": "due=" + nextYear,
		"DELAYED jobs":   `{"n":2`,
	}},
	{"a queue's update", []string{"UPDATE-QUEUE jobs max-priority=3 max-length=50"}, map[string]string{
		"DECLARED jobs":   "max-priority=3",
		"SHOW-QUEUE jobs": "max-length=50",
	}},
	{"a retry", []string{
		"QUEUE retries retry-delay=1h", `PUBLISH retries unique=again :{"n":3,"pin":"SECRET"}`, "GET retries", "NACK 1 error=SECRET",
	}, map[string]string{
		"JOB retries again":  "state=delayed",
		"SHOW-QUEUE retries": "delayed=1",
	}},
	{"an at-least-once dead letter", []string{
		"QUEUE fragile dead-letter-key=failed dead-letter-strategy=at-least-once", `PUBLISH fragile :{"n":4,"pin":"SECRET"}`,
		"GET fragile", "REJECT 2 error=SECRET",
	}, map[string]string{
		"SHOW-QUEUE fragile": "dead-letters=1",
	}},
	{"a schedule", []string{`SCHEDULE yearly "@every 8760h" jobs missed=skip :{"n":5,"pin":"SECRET"}`}, map[string]string{
		"SCHEDULES":            "target=jobs missed=skip",
		"SHOW-SCHEDULE yearly": `{"n":5`,
	}},
	{"a stream's update", []string{"STREAM temps", "UPDATE-STREAM temps latest=true max-length=1000"}, map[string]string{
		"DECLARED temps": "max-length=1000 latest=true",
	}},
	{"a device's entry", []string{
		`PUT temps key=boiler origin=gw-1 origin-stream=7f origin-offset=0 origin-time=1000 :{"n":6,"pin":"SECRET"}`,
	}, map[string]string{
		"ORIGINS temps":                       "origin=gw-1",
		"DEVICES":                             "source=temps",
		"LATEST temps key=boiler":             `{"n":6`,
		"BROWSE temps origin=gw-1 text=n":     `{"n":6`,
		"PLOT temps field=n origin-time=true": "[1000,6]",
	}},
	{"a device's gap", []string{
		`PUT temps key=pump origin=gw-1 origin-stream=7f origin-offset=5 origin-time=2000 :{"n":7,"pin":"SECRET"}`,
	}, map[string]string{
		"GAPS temps":            "first=1 last=4",
		"LATEST temps key=pump": `{"n":7`,
	}},
	{"a super stream", []string{"STREAM orders partitions=3"}, map[string]string{
		"SUPER-STREAMS":        "name=orders partitions=3",
		"SHOW-STREAM orders-0": "length=0",
		"SHOW-STREAM orders-2": "length=0",
	}},
	{"definitions", []string{
		`IMPORT-DEFINITIONS :{"queues":[{"name":"alarms","durable":true}],"exchanges":[{"name":"plant","type":"topic","durable":true}],` +
			`"bindings":[{"source":"plant","destination":"alarms","destination_type":"queue","routing_key":"#"}]}`,
	}, map[string]string{
		"SHOW-QUEUE alarms":   "name=alarms",
		"SHOW-EXCHANGE plant": "type=topic",
		"BINDINGS":            "destination=alarms",
	}},
	{"a pull rule", []string{"QUEUE commands", "FORWARD commands coney://127.0.0.1:1 pull=true as=gw-1"}, map[string]string{
		"FORWARDS": "direction=pull",
	}},
	{"a tied user", []string{"USER gateway origin=gw-1"}, map[string]string{
		"USERS": "origin=gw-1",
	}},
	{"a topic permission", []string{"TOPIC-PERMISSION gateway amq.topic write=^up read=^down"}, map[string]string{
		"TOPIC-PERMISSIONS": "write=^up read=^down",
	}},
}

// Missing returns the replies that do not show the feature. It is empty if the broker has the whole feature.
func (f Feature) Missing(c *LineClient) (replies []string) {
	c.tb.Helper()
	for query, part := range f.Shows {
		if reply := c.Ask(query); !strings.Contains(reply, part) {
			replies = append(replies, fmt.Sprintf("%s gave %q, without %q", query, reply, part))
		}
	}
	return replies
}

// LineClient is a connection in the line protocol, whose methods end the test on an error.
type LineClient struct {
	net.Conn
	tb      testing.TB
	replies *bufio.Reader
}

// DialLine connects until the test ends, and logs in with a token unless the token is empty.
func DialLine(tb testing.TB, address, token string) *LineClient {
	tb.Helper()
	conn, err := net.Dial("tcp", address)
	Must(tb, err)
	tb.Cleanup(func() { _ = conn.Close() })
	Must(tb, conn.SetDeadline(time.Now().Add(2*time.Minute)))
	c := &LineClient{conn, tb, bufio.NewReader(conn)}
	if token != "" {
		c.Do("AUTH - " + token)
	}
	return c
}

// Ask sends a command, and returns the lines up to and including its OK or ERR.
func (c *LineClient) Ask(command string) string {
	c.tb.Helper()
	_, err := io.WriteString(c, command+"\n")
	Must(c.tb, err)
	var reply strings.Builder
	for {
		line, err := c.replies.ReadString('\n')
		Must(c.tb, err)
		reply.WriteString(line)
		if strings.HasPrefix(line, "OK") || strings.HasPrefix(line, "ERR") {
			return reply.String()
		}
	}
}

// Expect sends a command whose reply must contain part.
func (c *LineClient) Expect(command, part string) {
	c.tb.Helper()
	if reply := c.Ask(command); !strings.Contains(reply, part) {
		c.tb.Fatalf("%.100s gave %.400q, without %q", command, reply, part)
	}
}

// Do sends commands that must succeed.
func (c *LineClient) Do(commands ...string) {
	c.tb.Helper()
	for _, command := range commands {
		if reply := c.Ask(command); strings.HasPrefix(reply, "ERR") {
			c.tb.Fatalf("%.100s gave %s", command, reply)
		}
	}
}

// StoreFeatures stores all the Features.
func (c *LineClient) StoreFeatures() {
	c.tb.Helper()
	for _, f := range Features {
		c.Do(f.Commands...)
	}
}

// ExpectFeatures checks that the broker has all the Features, apart from the named ones, which it must not have in full.
func (c *LineClient) ExpectFeatures(lost ...string) {
	c.tb.Helper()
	for _, f := range Features {
		missing, isLost := f.Missing(c), slices.Contains(lost, f.Name)
		if isLost && len(missing) == 0 {
			c.tb.Errorf("the broker still has %s", f.Name)
		} else if !isLost && len(missing) > 0 {
			c.tb.Errorf("the broker has lost %s: %s", f.Name, strings.Join(missing, "; "))
		}
	}
}

// ExpectFeaturesToWork checks that the stored Features still take effect. It changes their state.
func (c *LineClient) ExpectFeaturesToWork() {
	c.tb.Helper()
	c.Expect("PUBLISH jobs unique=ready :repeat", "duplicate=true")
	c.Expect("PUBLISH jobs unique=later :repeat", "duplicate=true")
	c.Expect("PUBLISH retries unique=again :repeat", "duplicate=true")
	c.Expect("PUT temps origin=gw-1 origin-stream=7f origin-offset=5 origin-time=2000 :repeat", "duplicate=true")
	c.Expect("PUT temps key=pump origin=gw-1 origin-stream=7f origin-offset=3 origin-time=1500 :late", "offset=2")
	c.Expect("LATEST temps key=pump", `{"n":7`)
	c.Expect("PUBLISH orders key=customer :new", "offset=0")
	c.Do("PUBLISH jobs priority=3 :urgent", "QUEUE failed")
	c.Expect("GET jobs auto-ack=true", ":urgent")
	for !strings.Contains(c.Ask("BROWSE failed"), `{"n":4`) { // the connection's deadline ends the wait
		time.Sleep(2 * time.Millisecond)
	}
	c.Expect("SHOW-QUEUE failed", "ready=1 ")
}
