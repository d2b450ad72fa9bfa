package mqtt_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/test/mqtttest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
)

func TestASessionExpiresAfterItsInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		c := r.device("d")
		c.Subscribe("a", 1)
		time.Sleep(2 * time.Hour) // the interval starts when the client leaves
		c.Leave()
		r.visitor("p").Publish("a", "1", 1)
		r.reopen(59 * time.Minute)
		r.expectRows(`SELECT client_id || ' ' || connected FROM mqtt_sessions`, "d 0")
		time.Sleep(time.Minute)
		r.expectRows(`SELECT name FROM queues UNION ALL SELECT client_id FROM mqtt_session UNION ALL SELECT destination FROM bindings`)
		if r.device("d").Connack.SessionPresent {
			t.Error("an expired session was resumed")
		}
	})
}

func TestNoSessionOutlivesTheLongestExpiry(t *testing.T) {
	const week = 7 * 24 * 3600
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		forever := r.connect(mqttwire.Connect{ClientID: "v5", Properties: mqtttest.Expiry(math.MaxUint32)})
		if p := forever.Connack.Properties; !p.Has(mqttwire.PropSessionExpiry) || p.SessionExpiry != week {
			t.Errorf("the CONNACK says %d s, want a week", p.SessionExpiry)
		}
		forever.Leave()
		r.connect(mqttwire.Connect{Version: mqttwire.V311, ClientID: "v3"}).Leave()
		time.Sleep((week - 1) * time.Second)
		r.expectRows(`SELECT client_id FROM mqtt_sessions ORDER BY 1`, "v3", "v5")
		time.Sleep(time.Second)
		r.expectRows(`SELECT client_id FROM mqtt_sessions`)

		r.options.MaxSessionExpiry = -1
		r.reopen(0)
		r.connect(mqttwire.Connect{Version: mqttwire.V311, ClientID: "v3"}).Leave()
		time.Sleep(100 * week * time.Second)
		r.expectRows(`SELECT client_id FROM mqtt_sessions WHERE expires IS NULL`, "v3")
	})
}

func TestDisconnectMayShortenTheExpiryButNotStartIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		c := r.device("d")
		c.Send(&mqttwire.Disconnect{Properties: mqtttest.Expiry(0)})
		c.AwaitClose()
		r.expectRows(`SELECT client_id FROM mqtt_sessions`)

		c = r.visitor("v")
		c.Send(&mqttwire.Disconnect{Properties: mqtttest.Expiry(10)})
		r.expectDisconnect(c, mqttwire.ProtocolError)
	})
}

func TestACrashEndsTheSessionsThatWereNotToOutliveTheirConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.visitor("v").Subscribe("$share/g/a", 1)
		r.device("d").Subscribe("a", 1)
		r.crash()
		r.expectRows(`SELECT name FROM queues`, "amq.mqtt.d")
		r.expectRows(`SELECT client_id || ' ' || connected FROM mqtt_sessions`, "d 0")
		time.Sleep(time.Hour)
		r.expectRows(`SELECT name FROM queues`)
	})
}

func TestATakeoverKeepsTheSessionAndItsPacketIDs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		old, p := r.device("d"), r.visitor("p")
		old.Subscribe("a", 1)
		p.Publish("a", "1", 1)
		r.expect(old, "a=1 q1 #1")
		next := r.device("d")
		r.expectDisconnect(old, mqttwire.SessionTakenOver)
		if !next.Connack.SessionPresent {
			t.Error("the session is not present")
		}
		p.Publish("a", "2", 1)
		r.expect(next, "a=1 q1 #1 dup", "a=2 q1 #2")

		clean := r.visitor("d")
		r.expectDisconnect(next, mqttwire.SessionTakenOver)
		p.Publish("a", "3", 1)
		r.expect(clean)
		r.expectRows(`SELECT name FROM queues`)
	})
}

func TestASilentClientIsDisconnected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		c := r.connect(mqttwire.Connect{ClientID: "k", KeepAlive: 10})
		time.Sleep(14 * time.Second)
		r.expect(c)
		began := time.Now()
		r.expectDisconnect(c, mqttwire.KeepAliveTimeout)
		if waited := time.Since(began); waited != 15*time.Second {
			t.Errorf("disconnected after %v, want 15s", waited)
		}
	})
}

func TestAStalledHandshakeEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		socket, began := r.dial(), time.Now()
		go func() {
			for _, b := range (&mqttwire.Connect{ClientID: "slow"}).Append(nil, mqttwire.V5) {
				if _, err := socket.Write([]byte{b}); err != nil {
					return
				}
				time.Sleep(3 * time.Second)
			}
		}()
		answer, _ := io.ReadAll(socket)
		if waited := time.Since(began); waited != 10*time.Second || len(answer) > 0 {
			t.Errorf("got % x after %v, want the end after the login timeout", answer, waited)
		}
		time.Sleep(time.Minute)
	})
}

func TestWhatOnlyLiveSubscribersGetWritesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		kept := r.device("kept")
		kept.Subscribe("a", 0)
		synctest.Wait()
		before, err := os.ReadFile(r.path + "-wal")
		r.must(err)

		c, p := r.visitor("c"), r.visitor("p")
		c.Subscribe("#", 0)
		for qos := range byte(3) {
			p.Publish("a", "x", qos)
		}
		r.expect(c, "a=x q0", "a=x q0", "a=x q0")
		r.expect(kept, "a=x q0", "a=x q0", "a=x q0")
		c.Leave()
		p.Leave()
		time.Sleep(time.Minute)
		if after, _ := os.ReadFile(r.path + "-wal"); !bytes.Equal(before, after) {
			t.Error("the WAL has changed")
		}
	})
}

func TestAPolicyBoundsABacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.must(r.SetPolicy(t.Context(), "old", `^amq\.mqtt\.old$`, broker.PolicyOptions{MaxLength: new(int64(1))}))
		r.must(r.SetPolicy(t.Context(), "new", `^amq\.mqtt\.new$`, broker.PolicyOptions{MaxLength: new(int64(1)), Overflow: queue.RejectPublish}))
		for _, id := range []string{"old", "new"} {
			c := r.device(id)
			c.Subscribe(id, 2)
			c.Leave()
		}
		p := r.visitor("p")
		reasons := []mqttwire.Reason{p.Publish("old", "1", 1), p.Publish("old", "2", 1), p.Publish("new", "1", 1), p.Publish("new", "2", 1), p.Publish("new", "3", 2)}
		if want := []mqttwire.Reason{0, 0, 0, mqttwire.QuotaExceeded, mqttwire.QuotaExceeded}; !slices.Equal(reasons, want) {
			t.Errorf("got %v, want %v", reasons, want)
		}
		v3 := r.connect(mqttwire.Connect{Version: mqttwire.V311, ClientID: "v3", CleanStart: true})
		v3.Send(&mqttwire.Publish{Topic: "new", QoS: 1, PacketID: 1})
		if got, err := v3.ReadPacket(); err == nil {
			t.Errorf("MQTT 3 got %s for a refused message", summarize(got))
		}
		r.expect(r.device("old"), "old=2 q1 #2")
		r.expect(r.device("new"), "new=1 q1 #1")
	})
}

func TestAPolicyThatExpiresTheQueueEndsTheSession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.must(r.SetPolicy(t.Context(), "brief", `^amq\.mqtt`, broker.PolicyOptions{Expires: time.Minute}))
		c := r.device("d")
		c.Subscribe("a", 1)
		c.Leave()
		r.visitor("p").Publish("a", "1", 1)
		sessions, err := r.MQTTSessions(t.Context())
		if err != nil || sessions[0].Expiry != time.Minute || time.Until(sessions[0].Expires) != time.Minute {
			t.Errorf("got %+v, %v", sessions, err)
		}
		time.Sleep(time.Minute)
		r.expectLog("a policy has expired an MQTT queue", "queue=amq.mqtt.d", "messages=1")
		if r.device("d").Connack.SessionPresent {
			t.Error("an expired session was resumed")
		}
	})
}

func TestAnAckTimeoutDisconnectsTheClientAndKeepsItsMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.must(r.SetPolicy(t.Context(), "quick", `^amq\.mqtt`, broker.PolicyOptions{AckTimeout: time.Minute}))
		c := r.device("d")
		c.Subscribe("a", 1)
		r.visitor("p").Publish("a", "1", 1)
		r.expect(c, "a=1 q1 #1")
		time.Sleep(time.Minute)
		r.expectDisconnect(c, mqttwire.QuotaExceeded)
		r.expectLog("client=d", "not acknowledged in time")
		r.expect(r.device("d"), "a=1 q1 #1 dup")
	})
}

func TestDeletingTheQueueOrABindingChangesTheSession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		c, p := r.device("d"), r.visitor("p")
		c.Subscribe("a/+", 1)
		bindings, err := r.Bindings(t.Context())
		if err != nil || len(bindings) != 1 || bindings[0].Key != "a.*" {
			t.Fatalf("got %+v, %v", bindings, err)
		}
		keyOnly := bindings[0]
		keyOnly.Headers = nil
		if err := r.Unbind(t.Context(), keyOnly); !strings.Contains(fmt.Sprint(err), "a key and headers") {
			t.Errorf("unbinding without the headers gave %v", err)
		}
		if _, err := r.Publish(t.Context(), "amq.mqtt.d", message.Message{}); !strings.Contains(fmt.Sprint(err), "only a publish to amq.topic") {
			t.Errorf("publishing to a session's queue gave %v", err)
		}
		r.must(r.Unbind(t.Context(), bindings[0]))
		p.Publish("a/b", "1", 1)
		r.expect(c)
		if err := r.Bind(t.Context(), bindings[0]); !errors.Is(err, message.ErrDenied) {
			t.Errorf("binding a session's queue gave %v", err)
		}

		r.must(r.DeleteQueue(t.Context(), "amq.mqtt.d", broker.DeleteOptions{}))
		r.expectDisconnect(c, mqttwire.AdministrativeAction)
		if r.device("d").Connack.SessionPresent {
			t.Error("a deleted session was resumed")
		}
	})
}

func TestLongClientIDsThatStartAlikeHaveTheirOwnSessions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		long := strings.Repeat("é", 1000)
		for _, end := range []string{"a", "b"} {
			c := r.device(long + end)
			c.Subscribe(end, 1)
			c.Leave()
			r.visitor("p").Publish(end, "1", 1)
		}
		r.reopen(0)
		r.expect(r.device(long+"a"), "a=1 q1 #1")
		r.expect(r.device(long+"b"), "b=1 q1 #1")
	})
}

func TestTheFiguresAreSentAtOnceAndThenWhenTheyChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		c, all := r.visitor("c"), r.visitor("all")
		all.Subscribe("#", 0)
		c.Subscribe("$SYS/broker/clients/connected", 1)
		r.expect(c, "$SYS/broker/clients/connected=2 q0 retain")
		time.Sleep(time.Minute)
		r.expect(c)
		p := r.visitor("p")
		time.Sleep(10 * time.Second)
		r.expect(c, "$SYS/broker/clients/connected=3 q0")
		if got := p.Publish("$SYS/broker/clients/connected", "9", 1); got != mqttwire.NotAuthorized {
			t.Errorf("publishing a figure gave %v", got)
		}
		r.expect(all)
	})
}
