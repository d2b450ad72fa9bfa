package access

import (
	"cmp"
	"net"
	"net/http"
	"strings"
	"testing"

	"nhooyr.io/websocket"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/internal/test/mqtttest"
	"github.com/coney/coney/transport/ws"
)

// This file tests the WebSocket clients whose identity the app gives. They are called pages here.

var mine = broker.Rights{Configure: "^mine", Write: "^mine", Read: "^mine"}

func identifyAs(who ws.Identity) ws.Options {
	return ws.Options{Identify: func(*http.Request) (ws.Identity, error) { return who, nil }}
}

// servePages returns the URL of a new listener.
func (s *site) servePages(options ws.Options) string {
	return "ws://" + brokertest.Serve(s.T, func(l net.Listener) error { return ws.Serve(s.Broker, l, options) })
}

type page struct {
	*site
	conn *websocket.Conn
}

func (s *site) openPage(url string, header http.Header) page {
	s.Helper()
	conn, _, err := websocket.Dial(s.Context(), url, &websocket.DialOptions{HTTPHeader: header}) //nolint:bodyclose // The library owns the body.
	s.must(err)
	s.Cleanup(func() { _ = conn.CloseNow() })
	conn.SetReadLimit(-1)
	return page{s, conn}
}

// ask sends a line in the JSON framing, and returns the next message.
func (p page) ask(text string) string {
	p.Helper()
	p.must(p.conn.Write(p.Context(), websocket.MessageText, asJSON(text)))
	_, answer, err := p.conn.Read(p.Context())
	p.must(err)
	return string(answer)
}

const succeeded, wasDenied = `"ok":true`, `"code":"denied"`

func (p page) expect(text, part string) {
	p.Helper()
	if answer := p.ask(text); !strings.Contains(answer, part) {
		p.Errorf("%s gave %.400s, want %s", text, answer, part)
	}
}

func (s *site) connectPage(url string, connect mqttwire.Connect) *mqtttest.Client {
	s.Helper()
	return mqtttest.Connect(s.T, websocket.NetConn(s.Context(), s.openPage(url+"/mqtt", nil).conn, websocket.MessageBinary), connect)
}

// newOpenSite has the names of newSite's queue, stream and exchange, but no users. It trusts any local client but a page.
func newOpenSite(t *testing.T) *site {
	t.Helper()
	s := openSite(t, brokertest.Path(t))
	setup := "CREATE-VHOST other\nQUEUE vault-q\nQUEUE mine\nSTREAM vault-s\nEXCHANGE vault-x\nPUBLISH vault-q :CLASSIFIED\nPUBLISH vault-s :CLASSIFIED\nQUIT"
	if got := s.talk(s.line, setup); strings.Contains(got, "ERR") {
		t.Fatal(got)
	}
	return s
}

func TestAPageTriesEveryVerb(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		newSite func(*testing.T) *site
		options ws.Options
	}{
		"rights, no users":        {newOpenSite, ws.Options{Rights: &mine}},
		"an administrator's name": {newSite, identifyAs(ws.Identity{Name: "admin", Rights: mine})},
		"a user":                  {newSite, identifyAs(ws.Identity{User: "limited"})},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := c.newSite(t)
			url, before := s.servePages(c.options)+"/ws", s.contents()
			header := http.Header{"Authorization": {"Bearer " + s.tokens["admin"]}}
			refused := operations(map[need]string{more: `AUTH guest guest; VHOST other; YIELD
				TOKEN anonymous; TOKEN limited; PASSWORD admin password=x; PASSWORD limited password=x; DELETE-TOKEN admin t; DELETE-TOKEN limited t`})
			for _, op := range append(refused, verbs...) {
				p := s.openPage(url, header)
				answer := p.ask(op.text)
				if isDenied := strings.Contains(answer, wasDenied); isDenied != (op.need > entry) {
					t.Errorf("%s: denied is %t: %.300s", op.text, isDenied, answer)
				}
				if strings.Contains(answer, secretBody) || strings.Contains(answer, secretName) && !strings.Contains(op.text, secretName) {
					t.Errorf("%s gave away %.600s", op.text, answer)
				}
				_ = p.conn.CloseNow() // after QUIT, it is closed already
			}
			if after := s.contents(); after != before {
				t.Errorf("the file changed from\n%s\nto\n%s", before, after)
			}
			p := s.openPage(url, nil)
			p.expect("AUTH - "+cmp.Or(s.tokens["admin"], "none"), wasDenied)
			p.expect("LINK mine", "needs line framing")
			p.expect("PUBLISH mine :x", succeeded)
			p.expect("WHOAMI", `"admin":false`)
		})
	}
}

func TestAPageGetsNothingFromAUserOfTheSameName(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	p := s.openPage(s.servePages(identifyAs(ws.Identity{Name: "vault-user", Rights: mine}))+"/ws", nil)
	p.expect("PERMISSIONS", `"read":"^mine"`)
	p.expect("TOKENS", `[]`)
	p.expect("TOPIC-PERMISSIONS", `[]`)
	p.expect("PUBLISH mine user-id=vault-user :x", "only has the same name")

	p = s.openPage(s.servePages(identifyAs(ws.Identity{Name: "ada", Rights: mine}))+"/ws", nil)
	p.expect("PUBLISH mine user-id=ada :x", succeeded)
	p.expect("PUBLISH mine user-id=admin :x", `"code":"invalid"`)
}

func TestAPageSeesOnlyItsOwnConnection(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for _, options := range []ws.Options{{Rights: &mine}, identifyAs(ws.Identity{Name: "ada", Rights: mine}), identifyAs(ws.Identity{User: "limited"})} {
		url := s.servePages(options) + "/ws"
		other, p := s.openPage(url, nil), s.openPage(url, nil)
		other.expect("CONSUME mine", succeeded)
		p.expect("CONSUME mine", succeeded)
		for _, listing := range []string{"CONNECTIONS", "CONSUMERS"} {
			if answer := p.ask(listing); strings.Count(answer, `"address"`) != 1 {
				t.Errorf("%s gave %s", listing, answer)
			}
		}
	}
}

func TestAPageStaysInItsVhostAndOutlastsTheFirstUser(t *testing.T) {
	t.Parallel()
	s := newOpenSite(t)
	url := s.servePages(ws.Options{Rights: &everything, Vhost: "other"})
	p := s.openPage(url+"/ws", http.Header{"X-Forwarded-For": {"192.0.2.1"}})
	p.expect("SHOW-QUEUE vault-q", `"code":"not-found"`)
	p.expect("VHOST /", wasDenied)
	s.expectReason("MQTT", s.connectPage(url, mqttwire.Connect{}).Subscribe("#", 1), false)
	s.expectReason("MQTT in /", s.connectPage(url, mqttwire.Connect{HasUser: true, User: "/:"}).Connack.Reason, true)
	s.must(s.AddUser(t.Context(), "first", "", broker.Role{}))
	p.expect("QUEUE new", succeeded)
}

func TestAPageThatIsAUserFollowsThatUser(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	p := s.openPage(s.servePages(identifyAs(ws.Identity{User: "limited"}))+"/ws", nil)
	p.expect("BROWSE vault-q", wasDenied)
	s.must(s.Grant(t.Context(), "limited", everything))
	p.expect("BROWSE vault-q", secretBody)
	s.must(s.DeleteUser(t.Context(), "limited"))
	if _, notice, err := p.conn.Read(t.Context()); err != nil || !strings.Contains(string(notice), "the user was deleted") {
		t.Errorf("got %s, %v", notice, err)
	}
}

func TestAPageOverMQTT(t *testing.T) {
	t.Parallel()
	s := newOpenSite(t)
	device, away := s.resume("", "device"), s.resume("", "away")
	away.Leave()
	url := s.servePages(ws.Options{Rights: &broker.Rights{Read: `^amq\.topic$`}})
	reader := s.connectPage(url, mqttwire.Connect{ClientID: "page"})
	for what, connect := range map[string]mqttwire.Connect{
		"a login":                     {HasUser: true, User: "guest", HasPassword: true, Password: "guest"},
		"a will":                      {Will: willOn("a")},
		"a lasting session":           {ClientID: "new", Properties: mqtttest.Expiry(60)},
		"a connected client's id":     {ClientID: "device", CleanStart: true},
		"an absent client's id":       {ClientID: "away"},
		"another anonymous page's id": {ClientID: "page"},
	} {
		if got := s.connectPage(url, connect).Connack.Reason; got != mqttwire.NotAuthorized {
			t.Errorf("%s got %v", what, got)
		}
	}
	s.expectReason("a publish", reader.Publish("a", "x", 1), true)
	s.expectReason("$SYS", reader.Subscribe("$SYS/#", 0), true)
	s.expectReason("a subscription", reader.Subscribe("#", 1), false)
	device.Publish("a", "x", 1)
	s.expectTopics(reader, "a")

	// A named page takes over its own session, which publishes the will.
	url = s.servePages(identifyAs(ws.Identity{Name: "ada", Rights: everything}))
	s.connectPage(url, mqttwire.Connect{ClientID: "ada", Will: willOn("gone")})
	s.expectReason("its own id", s.connectPage(url, mqttwire.Connect{ClientID: "ada"}).Connack.Reason, false)
	s.expectTopics(reader, "gone")
}
