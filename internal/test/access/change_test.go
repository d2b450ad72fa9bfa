package access

import (
	"bufio"
	"bytes"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/server/native"
	"github.com/coney/coney/internal/test/brokertest"
)

// waysToLoseRights each leave vault-user without a right to vault-s.
var waysToLoseRights = map[string]func(*site) error{
	"narrower grant": func(s *site) error { return s.Grant(s.Context(), "vault-user", broker.Rights{Read: "^mine"}) },
	"revoked":        func(s *site) error { return s.Revoke(s.Context(), "vault-user") },
	"token deleted":  func(s *site) error { return s.DeleteToken(s.Context(), "vault-user", "t") },
	"user deleted":   func(s *site) error { return s.DeleteUser(s.Context(), "vault-user") },
}

func TestOnlyATokenThatEndsWithThePasswordDoesSo(t *testing.T) {
	s := newSite(t)
	ending := s.token("vault-user", broker.TokenOptions{Name: "tab", EndsWithPassword: true})
	s.must(s.Close())
	tokens := s.tokens
	s = openSite(t, s.path)
	open := s.dial(s.line)
	s.must(s.SetRole(t.Context(), "vault-user", broker.Role{Tags: []string{"other"}}))
	open.say("AUTH - "+ending, "OK")
	s.must(s.SetPassword(t.Context(), "vault-user", "a new one"))
	open.say("", `NOTICE closed code=closed message="the user's password was changed"`)
	s.dial(s.line).say("AUTH - "+ending+"\nAUTH - "+tokens["vault-user"], "ERR denied wrong user, password or token", "OK")
}

func TestLosingARightAffectsOpenConnections(t *testing.T) {
	for name, takeAway := range waysToLoseRights {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			login := "AUTH vault-user " + s.tokens["vault-user"]
			lines, blocked, listener := s.dial(s.line), s.dial(s.resp), s.dial(s.resp)
			lines.say(login+"\nCONSUME vault-s", "OK", "OK c1")
			blocked.say(login+"\r\nXREAD BLOCK 0 STREAMS vault-s $", "+OK")
			listener.say(login+"\r\nSUBSCRIBE c", "+OK", "*3", "$9", "subscribe", "$1", "c", ":1")
			conn, err := amqp.Dial("amqp://vault-user:" + s.tokens["vault-user"] + "@" + s.amqp)
			s.must(err)
			defer conn.Close()
			ch, err := conn.Channel()
			s.must(err)
			s.must(ch.Qos(1, 0, false))
			deliveries, err := ch.Consume("vault-s", "", false, false, false, false, nil)
			s.must(err)

			s.must(takeAway(s))
			s.talk(s.line, "AUTH admin "+s.tokens["admin"]+"\nPUBLISH vault-s :CLASSIFIED\nPUBLISH c exchange=amq.topic :CLASSIFIED\nQUIT")
			lines.hear("NOTICE")
			for _, c := range []client{blocked, listener} {
				if got, _ := c.in.ReadString('\n'); got != "" && !strings.HasPrefix(got, "-") {
					t.Errorf("a Redis client got %q", got)
				}
			}
			if d, open := <-deliveries; open {
				t.Errorf("an AMQP consumer got %q", d.Body)
			}
		})
	}
}

func TestGuestAccessEndsForGoodWithTheFirstUser(t *testing.T) {
	path := brokertest.Path(t)
	s := openSite(t, path)
	early := s.dial(s.line)
	early.say("AUTH guest guest\nQUEUE q", "OK", "OK")
	if status, _ := s.call("GET /api/queues", http.Header{"X-Forwarded-For": {"192.0.2.1"}}); status != http.StatusUnauthorized {
		t.Errorf("a client behind a proxy got %d", status)
	}
	s.must(s.AddUser(t.Context(), "only", "", broker.Role{Admin: true}))
	early.hear("NOTICE closed")
	s.must(s.DeleteUser(t.Context(), "only"))
	for range 2 {
		s.dial(s.line).say("QUEUES\nAUTH guest guest", "ERR denied", "ERR denied")
		s.must(s.Close())
		s = openSite(t, path)
	}
}

// from returns a client that the broker sees as coming from an IP address. It uses a pipe and not a socket, so that the
// test can control time.
func (s *site) from(ip string) client {
	near, far := net.Pipe()
	go native.ServeLines(core.Of(s.Broker), core.PeerAt("line", &net.TCPAddr{IP: net.ParseIP(ip), Port: 1}), far)
	s.Cleanup(func() { _ = near.Close() })
	return client{s.T, near, bufio.NewReader(near)}
}

func inBubble(t *testing.T, test func(s *site, log *bytes.Buffer)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		test(&site{T: t, Broker: brokertest.OpenAt(t, brokertest.Path(t), broker.Options{Log: slog.New(slog.NewTextHandler(&log, nil))})}, &log)
	})
}

// The hash is the example in RabbitMQ's guide to passwords, of "test12".
const importGuest = `IMPORT-DEFINITIONS :{"users":[{"name":"guest","tags":"administrator","password_hash":"kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR"},` +
	`{"name":"app","tags":["administrator"],"password_hash":"kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR"}]}`

func TestOnlyThisMachineIsLetInAsGuest(t *testing.T) {
	inBubble(t, func(s *site, _ *bytes.Buffer) {
		s.from("192.0.2.1").hear("ERR denied only clients on this machine")
		s.from("127.0.0.1").say(importGuest, "OK")
		s.from("127.0.0.1").say("AUTH guest test12\nQUEUES", "OK", "OK")
		s.from("192.0.2.1").say("AUTH guest test12\nAUTH guest "+s.token("guest", broker.TokenOptions{})+"\nAUTH app test12", "ERR denied", "ERR denied", "OK")
	})
}

func TestFailedLoginsAreSlowedAndLeaveNoSecretInTheLog(t *testing.T) {
	inBubble(t, func(s *site, log *bytes.Buffer) {
		s.must(s.AddUser(s.Context(), "app", "CLASSIFIED-1", broker.Role{Admin: true}))
		guesser, began := s.from("192.0.2.1"), time.Now()
		for range 5 {
			guesser.say("AUTH app CLASSIFIED-2", "ERR denied")
		}
		guesser.say("AUTH CLASSIFIED-1 app\nAUTH app CLASSIFIED-1 more", "ERR denied", "ERR invalid AUTH is malformed")
		if took := time.Since(began); took != 1500*time.Millisecond {
			s.Errorf("five guesses took %v", took)
		}
		began = time.Now()
		s.from("192.0.2.2").say("AUTH app CLASSIFIED-1", "OK")
		if time.Since(began) > 0 {
			s.Errorf("another address waited %v", time.Since(began))
		}
		s.must(s.Close())
		if text := log.String(); strings.Contains(text, secretBody) || strings.Count(text, "refused a login") != 6 {
			s.Errorf("the log is %s", text)
		}
	})
}

func TestATokenExpiresEvenWhileItIsInUse(t *testing.T) {
	inBubble(t, func(s *site, _ *bytes.Buffer) {
		s.must(s.AddUser(s.Context(), "app", "", broker.Role{}))
		s.must(s.Grant(s.Context(), "app", broker.Rights{Read: `^(?!amq\.).*`}))
		login := "AUTH - " + s.token("app", broker.TokenOptions{Expires: time.Hour})
		c := s.from("192.0.2.1")
		c.say(login+"\nTOKEN app\nPASSWORD app password=x\nGET q\nGET amq.q", "OK", "ERR denied", "ERR denied", "ERR not-found", "ERR denied")
		time.Sleep(time.Hour - time.Second)
		c.say("WHOAMI", "OK user=app")
		c.hear("NOTICE closed")
		s.from("192.0.2.1").say(login, "ERR denied")
	})
}
