package access

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/transport/amqp"
	"github.com/coney/coney/transport/line"
	"github.com/coney/coney/transport/mqtt"
	"github.com/coney/coney/transport/rabbitstream"
	"github.com/coney/coney/transport/resp"
	"github.com/coney/coney/transport/web"
)

// need is the level of access that an operation requires.
type need uint8

const (
	// nothing marks an operation that needs no login.
	nothing need = iota
	// login marks an operation that any user may do. It shows only what that user may see.
	login
	// entry marks an operation that needs some permission in the vhost. It shows only what the user may see.
	entry
	// reading marks an operation that needs the right to read the names in it, and more one that needs further rights.
	reading
	more
)

// actors maps each kind of client to the highest level of access that it has in the vhost "/".
var actors = map[string]need{"unauthenticated": nothing, "outsider": login, "limited": entry, "reader": reading, "admin": more}

const (
	secretName = "vault"
	secretBody = "CLASSIFIED"
)

// site is a broker with users. Its vhost "/" has one object of each kind, with secretName in the name and secretBody in
// the messages.
type site struct {
	*testing.T
	*broker.Broker
	path                         string
	line, http, amqp, resp, mqtt string
	rabbitStream                 string
	tokens                       map[string]string
}

func openSite(t *testing.T, path string) *site {
	t.Helper()
	s := &site{T: t, Broker: brokertest.OpenAt(t, path, broker.Options{}), path: path, tokens: map[string]string{}}
	s.line = brokertest.Serve(t, func(l net.Listener) error { return line.Serve(s.Broker, l) })
	s.http = brokertest.Serve(t, func(l net.Listener) error { return web.Serve(s.Broker, l, web.Options{}) })
	s.amqp = brokertest.Serve(t, func(l net.Listener) error { return amqp.Serve(s.Broker, l, amqp.Options{}) })
	s.resp = brokertest.Serve(t, func(l net.Listener) error { return resp.Serve(s.Broker, l, resp.Options{}) })
	s.mqtt = brokertest.Serve(t, func(l net.Listener) error { return mqtt.Serve(s.Broker, l, mqtt.Options{}) })
	s.rabbitStream = brokertest.Serve(t, func(l net.Listener) error { return rabbitstream.Serve(s.Broker, l, rabbitstream.Options{}) })
	return s
}

func newSite(t *testing.T) *site {
	t.Helper()
	s := openSite(t, brokertest.Path(t))
	setup := `CREATE-VHOST other
		QUEUE vault-q
		QUEUE mine
		STREAM vault-s latest=true
		STREAM vault-super partitions=2
		EXCHANGE vault-x type=topic
		BIND vault-x vault-q key=k
		POLICY vault-p ^vault-q max-length=1000
		GROUP vault-s g from=first
		OFFSET vault-s c from=first
		PUBLISH vault-q :CLASSIFIED
		PUBLISH vault-q delay=1h :CLASSIFIED
		PUBLISH vault-s :CLASSIFIED
		PUT vault-s origin=vault-device origin-stream=7f origin-offset=0 origin-time=1 :CLASSIFIED
		QUIT`
	if got := s.talk(s.line, setup) + s.talk(s.resp, "RPUSH vault-l CLASSIFIED\r\nQUIT\r"); strings.Contains(got, "ERR") {
		t.Fatal(got)
	}
	s.addSessionAndRetained()
	ctx := t.Context()
	s.must(s.DeclareForward(ctx, "vault-s", "coney://vault:CLASSIFIED@127.0.0.1:1", broker.ForwardOptions{})) // no forwarder runs, so nothing connects to this address
	for _, name := range []string{"admin", "reader", "limited", "outsider", "vault-user"} {
		s.must(s.AddUser(ctx, name, "", broker.Role{Admin: name == "admin"}))
		s.tokens[name] = s.token(name, broker.TokenOptions{Name: "t"})
	}
	s.must(s.Grant(ctx, "reader", broker.Rights{Read: ".*"}))
	s.must(s.Grant(ctx, "vault-user", everything))
	s.must(s.SetTopicPermission(ctx, "vault-user", "vault-x", broker.TopicRights{Write: "^vault"}))
	s.must(s.Grant(ctx, "limited", broker.Rights{Configure: "^mine", Write: "^mine", Read: "^mine"}))
	s.must(s.In("other").Grant(ctx, "outsider", everything))
	return s
}

var everything = broker.Rights{Configure: ".*", Write: ".*", Read: ".*"}

func (s *site) must(err error) {
	s.Helper()
	brokertest.Must(s.T, err)
}

func (s *site) token(user string, options broker.TokenOptions) string {
	s.Helper()
	info, err := s.CreateToken(s.Context(), user, options)
	s.must(err)
	return info.Token
}

type client struct {
	*testing.T
	net.Conn
	in *bufio.Reader
}

func (s *site) dial(address string) client {
	s.Helper()
	conn, err := net.Dial("tcp", address)
	s.must(err)
	s.must(conn.SetDeadline(time.Now().Add(time.Minute)))
	s.Cleanup(func() { _ = conn.Close() })
	return client{s.T, conn, bufio.NewReader(conn)}
}

// talk sends lines, the last of which must end the connection, and returns all the replies.
func (s *site) talk(address, lines string) string {
	s.Helper()
	c := s.dial(address)
	defer c.Close()
	_, err := io.WriteString(c, lines+"\n")
	s.must(err)
	got, _ := io.ReadAll(c) // a reset after the last reply does not matter
	return string(got)
}

func (c client) say(command string, starts ...string) {
	c.Helper()
	_, err := io.WriteString(c, command+"\r\n")
	brokertest.Must(c.T, err)
	c.hear(starts...)
}

func (c client) hear(starts ...string) {
	c.Helper()
	for _, want := range starts {
		if got, err := c.in.ReadString('\n'); err != nil || !strings.HasPrefix(got, want) {
			c.Fatalf("got %q, %v; want %q", got, err, want)
		}
	}
}

// contents returns every row of the file, apart from the counters that are saved now and then.
func (s *site) contents() string {
	s.Helper()
	db, err := sqlx.Open("sqlite", "file:"+s.path+"?mode=ro")
	s.must(err)
	defer db.Close() //nolint:errcheck // It was only read.
	var tables []string
	s.must(db.Select(&tables, `SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT IN ('meta', 'lane', 'stream', 'segment')`))
	var all strings.Builder
	for _, table := range append(tables, "queue_messages", "stream_entries") {
		rows, err := db.Queryx(`SELECT * FROM ` + table)
		s.must(err)
		for rows.Next() {
			row, err := rows.SliceScan()
			s.must(err)
			fmt.Fprintln(&all, table, row)
		}
		s.must(rows.Err())
	}
	return all.String()
}

// operation is a row of a transport's table.
type operation struct {
	need need
	text string
}

func operations(byNeed map[need]string) (all []operation) {
	for n := range more + 1 {
		for text := range strings.FieldsFuncSeq(byNeed[n], func(r rune) bool { return r == ';' || r == '\n' }) {
			text = strings.TrimSpace(text)
			if text != "" {
				all = append(all, operation{n, text})
			}
		}
	}
	return all
}

// tryAll has each actor try each operation. An operation beyond the actor's rights must be refused and change nothing,
// and any other must not be refused. No reply may show a secret that the actor may not read.
func tryAll(t *testing.T, all []operation, try func(s *site, actor, text string) (answer string, denied bool)) {
	t.Helper()
	t.Parallel()
	for actor, may := range actors {
		t.Run(actor, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			before := s.contents()
			for _, allowed := range []bool{false, true} {
				for _, op := range all {
					if allowed != (op.need <= may) {
						continue
					}
					answer, denied := try(s, actor, op.text)
					if denied == allowed {
						t.Errorf("%s: denied is %t: %.300s", op.text, denied, answer)
					}
					leaksName := strings.Contains(answer, secretName) && !strings.Contains(op.text, secretName)
					if may < reading && leaksName || (!allowed || may < reading) && strings.Contains(answer, secretBody) {
						t.Errorf("%s gave away %.600s", op.text, answer)
					}
				}
				if after := s.contents(); (!allowed || may < reading) && after != before {
					t.Errorf("the file changed from\n%s\nto\n%s", before, after)
				}
			}
		})
	}
}

// covers fails the test unless each name is the start of some operation's text.
func covers(t *testing.T, all []operation, names []string) {
	t.Helper()
	for _, name := range names {
		found := false
		for _, op := range all {
			found = found || strings.HasPrefix(strings.ToUpper(op.text)+" ", strings.ToUpper(name)+" ")
		}
		if !found {
			t.Errorf("%s has no row in the table", name)
		}
	}
}
