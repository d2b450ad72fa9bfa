//go:build unix

package cluster_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"database/sql"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/coney/coney/internal/test/streamtest"
)

func (s *site) get(name, path string) (status int, body string) {
	s.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: waitTimeout}
	response, err := client.Get("http://" + s.nodes[name].address("http") + path)
	s.must(err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	s.must(err)
	return response.StatusCode, string(text)
}

func TestPendingMessagesOfADeadNodesClientsAreRedelivered(t *testing.T) {
	t.Parallel()
	s := newCluster(t)
	order := s.awaitVoters(founders...)
	leader, doomed, survivor := order[0], order[1], order[2]
	bystander, holder := s.talk(survivor), s.talk(doomed)
	for _, command := range []string{"QUEUE jobs", "PUBLISH jobs :one", "PUBLISH jobs :two", "PUBLISH jobs :three"} {
		s.hear(bystander, command, "OK")
	}
	s.hear(holder, "GET jobs", "key=jobs :one")
	s.kill(doomed)
	s.eventually("the message to return", func() error {
		if reply := bystander.ask("SHOW-QUEUE jobs"); !strings.Contains(reply, "ready=3") {
			return errors.New(reply)
		}
		return nil
	})
	s.hear(bystander, "GET jobs", "redelivered=true :one")
	_, metrics := s.get(survivor, "/metrics")
	for _, want := range []string{`_leader{node="` + leader + `"} 1`, `_up{node="` + doomed + `"} 0`, `_lag{node="`, "coney_cluster_spare_nodes 0"} {
		if !strings.Contains(metrics, want) {
			t.Errorf("the metrics lack %s", want)
		}
	}

	s.start(doomed)
	s.hear(bystander, "GET jobs", "key=jobs :two")
	s.kill(leader)
	if line, err := bystander.read(); !errors.Is(err, io.EOF) {
		t.Errorf("after the leader's death, a client got %q, %v", line, err)
	}
	next := s.talk(survivor)
	s.hear(next, "ACK 1", "ERR invalid")
	s.hear(next, "GET jobs", "redelivered=true :one")
	s.hear(next, "GET jobs", "redelivered=true :two")
	s.hear(next, "GET jobs", "key=jobs :three")
}

func TestACutOffNodeServesNothingAndSaysWhy(t *testing.T) {
	t.Parallel()
	s := newCluster(t)
	order := s.awaitVoters(founders...)
	old, other := order[0], order[1]
	reader := s.talk(old)
	s.hear(reader, "STREAM s", "OK")
	// A paused leader cannot notice that it has been replaced. When it resumes, a client's command is waiting.
	s.signal(old, syscall.SIGSTOP)
	s.isolate(old)
	s.eventually("another leader", func() error {
		if reply := s.talk(other).ask("PUBLISH s dedup=x :new"); outcomeOf(reply) != confirmed {
			return errors.New(reply)
		}
		return nil
	})
	s.must(reader.send("SHOW-STREAM s"))
	s.signal(old, syscall.SIGCONT)
	// The old leader may step down before it reads the command, and then only hangs up.
	if reply, _ := reader.read(); reply != "" && !strings.Contains(reply, "closed") {
		t.Errorf("the old leader answered %q", reply)
	}

	why := "node " + old + " cannot serve: it is cut off from the majority"
	s.hear(s.talk(old), "PUBLISH s :lost", "ERR unavailable "+why)
	s.refuses(old, why, "cluster", "status")
	if status, body := s.get(old, "/readyz"); status != http.StatusServiceUnavailable || !strings.Contains(body, why) {
		t.Errorf("HTTP: %d %s", status, body)
	}
	if _, _, err := s.nodes[old].channel(t.Context()); !strings.Contains(fmt.Sprint(err), why) {
		t.Errorf("AMQP: %v", err)
	}
	socket, err := s.nodes[old].dial(rabbitStream)
	s.must(err)
	defer socket.Close()
	refusal, err := streamtest.NewConn(socket).Call(streamtest.PeerProperties, streamtest.Fields{}.Properties())
	if !errors.Is(err, streamtest.StreamNotAvailable) || !strings.Contains(refusal.Properties()["reason"], why) {
		t.Errorf("the stream protocol: %v", err)
	}
	client := redis.NewClient(&redis.Options{Addr: s.nodes[old].address("resp"), MaxRetries: -1, Protocol: 2})
	if err := client.XLen(t.Context(), "s").Err(); !strings.Contains(fmt.Sprint(err), "CLUSTERDOWN "+why) {
		t.Errorf("Redis: %v", err)
	}
	s.must(client.Close())

	s.heal(true)
	s.awaitVoters(order[1], order[2], old)
	s.expect(old, "consume s --from first", "new\n")
}

func TestAWriteWithoutAMajorityIsNotConfirmed(t *testing.T) {
	t.Parallel()
	s := newCluster(t)
	order := s.awaitVoters(founders...)
	writer := s.talk(order[0])
	s.hear(writer, "QUEUE jobs", "OK")
	s.isolate(order[0])
	if reply := writer.ask("PUBLISH jobs :alone"); outcomeOf(reply) == confirmed {
		t.Errorf("a leader by itself answered %q", reply)
	}
	s.run(order[1], "publish jobs together")
	s.heal(true)
	s.converge(founders...)
	s.expect(order[1], "consume jobs", "together\n")
}

func TestACommandGoesOnThroughTheNextLeader(t *testing.T) {
	t.Parallel()
	s := newCluster(t)
	order := s.awaitVoters(founders...)
	s.run(order[0], "stream create s")
	s.run(order[0], "publish s one")
	follow := s.command(t.Context(), order[2], "consume", "s", "--from", "first", "--follow", "--count", "3")
	out, err := follow.StdoutPipe()
	s.must(err)
	s.must(follow.Start())
	_, err = io.ReadFull(out, make([]byte, len("one\n")))
	s.must(err)
	s.run(order[2], "cluster transfer "+order[1])
	if now := s.awaitVoters(founders...); now[0] != order[1] {
		t.Errorf("the leader is %s, not %s", now[0], order[1])
	}
	s.run(order[0], "publish s two")
	s.kill(order[1])
	s.run(order[0], "publish s three")
	if rest, err := io.ReadAll(out); errors.Join(err, follow.Wait()) != nil || string(rest) != "two\nthree\n" {
		t.Errorf("it went on with %q, and ended with %v", rest, follow.ProcessState)
	}
}

// selfSigned writes a certificate that serves as the server's, the client's and their authority.
func (s *site) selfSigned(name, file string) *tls.Config {
	public, key, err := ed25519.GenerateKey(rand.Reader)
	s.must(err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, key)
	s.must(err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	s.must(err)
	text := slices.Concat(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}))
	s.must(os.WriteFile(s.path(file), text, 0o600))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(text)
	return &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}}}
}

func TestAFollowerTellsTheLeaderWhoAClientIs(t *testing.T) {
	t.Parallel()
	s := newSite(t, "--line-tls", "127.0.0.1:0", "--tls-cert", "tls.pem", "--tls-client-ca", "tls.pem")
	config := s.selfSigned("ann", "tls.pem")
	_, err := s.try("b", "a long password\n", "user", "add", "ann")
	s.must(err)
	s.start(founders...)
	follower := s.awaitVoters(founders...)[1]

	s.hear(s.talk(follower), "CLUSTER", "ERR denied")
	conn, err := tls.Dial("tcp", s.nodes[follower].address("line-tls"), config)
	s.must(err)
	defer conn.Close() //nolint:errcheck // The test is over.
	ann := newTalker(conn, waitTimeout)
	s.hear(ann, "WHOAMI", "ann")
	for _, command := range []string{"ADD-NODE x 127.0.0.1:1", "REMOVE-NODE " + follower, "TRANSFER-LEADER " + follower} {
		s.hear(ann, command, "ERR denied")
	}
	if list := s.run(follower, "connection list"); !strings.Contains(list, conn.LocalAddr().String()) {
		t.Errorf("the client's own address is not in:\n%s", list)
	}
}

func TestLinksThatBreakAndComeBackCauseNoElection(t *testing.T) {
	t.Parallel()
	s := newCluster(t)
	s.run("a", "stream create probe")
	for range 3 {
		s.keepsLeader(func() {
			for _, p := range s.proxies {
				p.reset()
			}
			for _, name := range founders {
				s.awaitConfirm(name)
			}
		})
	}
}

func TestALeaderWhoseFileIsLockedStepsDown(t *testing.T) {
	t.Parallel()
	s := newCluster(t)
	order := s.awaitVoters(founders...)
	s.run(order[0], "stream create probe")
	db, err := sql.Open("sqlite", s.file(order[0])+"?_txlock=immediate&_pragma=busy_timeout(10000)")
	s.must(err)
	lock, err := db.BeginTx(t.Context(), nil)
	s.must(err)
	s.awaitConfirm(order[1])
	if s.wait(order[0]) != 1 || !strings.Contains(s.nodes[order[0]].logged(), "database is locked") {
		t.Error("the locked leader has not said so")
	}
	s.must(errors.Join(lock.Rollback(), db.Close()))
	s.start(order[0])
	s.converge(founders...)
}

// A follower whose link breaks calls the leader to see whether it has died. The same fault may break that call.
func TestABrokenProbeOfTheLeaderCausesNoElection(t *testing.T) {
	t.Parallel()
	s := newCluster(t)
	s.run("a", "stream create probe")
	leader := s.awaitVoters(founders...)[0]
	for range 3 {
		s.keepsLeader(func() {
			for _, name := range founders {
				if name != leader {
					s.proxies[[2]string{name, leader}].breakNext.Store(true)
					s.proxies[[2]string{leader, name}].reset()
				}
			}
			for _, name := range founders {
				s.awaitConfirm(name)
			}
		})
	}
}
