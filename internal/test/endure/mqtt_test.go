package endure

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"modernc.org/sqlite/vfs"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/internal/test/mqtttest"
)

func TestMQTTClientsNoticeALossWhenSyncingIsOff(t *testing.T) {
	t.Parallel()
	d, w := newDisk(nil), &workload{}
	s := serve(t, brokertest.Path(t), d.config(t))
	w.addMQTT(s, s.dial(s.line))
	d.mu.Lock()
	d.ignoresSyncs = true
	d.mu.Unlock()
	unserved := w.mqtt.subscribers[1].Clone()
	w.run(2)
	told, synced := w.ledger(), image{}
	d.mu.Lock()
	for name, f := range d.files {
		synced[name] = f.synced
	}
	d.mu.Unlock()
	flow := mqttClients{publisher: told.mqtt.publisher, subscribers: []*mqtttest.Subscriber{unserved}}
	devices := mqttClients{publisher: told.mqtt.publisher, devices: told.mqtt.devices}
	for want, part := range map[string]ledger{"lost messages": {confirmed: told.confirmed}, "where 0 was due": {mqtt: flow}, "0 wills": {mqtt: devices}} {
		if err := part.audit(t, synced.save(t)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

// A queue that is drained quickly writes an advance mark, and then delivers without waiting for a sync of its own.
func TestAPowerCutWhileASubscriberDrainsItsBacklog(t *testing.T) {
	t.Parallel()
	const backlog = 200
	d, random := newDisk(nil), rand.New(rand.NewPCG(1, 9))
	var draining atomic.Pointer[mqttClients]
	var outages []outage
	cut := func(clients *mqttClients) {
		runtime.Gosched() // as in cutPower
		outages = append(outages, outage{ledger: ledger{mqtt: clients.clone()}, image: d.cut(random)})
	}
	d.before = func(operation string) error {
		if clients := draining.Load(); clients != nil && isSync(operation) && random.IntN(5*sampling()) == 0 {
			cut(clients)
		}
		return nil
	}
	s := serve(t, brokertest.Path(t), d.config(t))
	publisher, subscriber := mqtttest.NewPublisher("publisher", "flow", mqttwire.V5), mqtttest.NewSubscriber("subscriber", "flow", mqttwire.V5, 2)
	must(t, subscriber.Connect(s.dial(s.mqtt).Conn))
	s.hangUp()
	must(t, publisher.Connect(s.dial(s.mqtt).Conn))
	must(t, publisher.PublishUntil(backlog))
	draining.Store(&mqttClients{publisher: publisher, subscribers: []*mqtttest.Subscriber{subscriber}})
	must(t, subscriber.Connect(s.dial(s.mqtt).Conn))
	must(t, subscriber.ReceiveUntil(backlog))
	s.hangUp()
	must(t, s.Close())
	cut(draining.Load()) // so that a run whose sample is empty still checks the file
	for _, o := range outages {
		must(t, o.audit(t, o.save(t)))
	}
	t.Logf("%d cuts", len(outages))
}

// failOneWrite makes the disk full for the write that counts writesLeft down to zero.
func (d *disk) failOneWrite() (writesLeft *atomic.Int64) {
	writesLeft = new(atomic.Int64)
	d.before = func(operation string) error {
		if operation == "write" && writesLeft.Add(-1) == 0 {
			return vfs.ErrFull
		}
		return nil
	}
	return writesLeft
}

// The clients connect again after each dropped batch, while the broker goes on.
func TestQoS2IsExactlyOnceAcrossDroppedBatches(t *testing.T) {
	t.Parallel()
	d, random := newDisk(nil), rand.New(rand.NewPCG(1, 8))
	writesLeft := d.failOneWrite()
	s := serve(t, brokertest.Path(t), d.config(t))
	publisher := mqtttest.NewPublisher("publisher", "flow", mqttwire.V5)
	subscribers := []*mqtttest.Subscriber{mqtttest.NewSubscriber("qos1", "flow", mqttwire.V311, 1), mqtttest.NewSubscriber("qos2", "flow", mqttwire.V311, 2)}
	for _, subscriber := range subscribers {
		must(t, subscriber.Connect(s.dial(s.mqtt).Conn))
	}
	const perRound = 9
	rounds := 30 / sampling()
	for round := 1; round <= rounds && !t.Failed(); round++ {
		var clients sync.WaitGroup
		writesLeft.Store(1 + random.Int64N(150))
		clients.Go(func() { s.persist(s.mqtt, publisher.Connect, publisher.PublishUntil, round*perRound) })
		for _, subscriber := range subscribers {
			clients.Go(func() { s.persist(s.mqtt, subscriber.Connect, subscriber.ReceiveUntil, round*perRound) })
		}
		if round%3 == 0 {
			eventually(t, "a message arrives", func() bool { return t.Failed() || subscribers[1].Received() > (round-1)*perRound })
			_ = core.Of(s.Broker).Do(t.Context(), func(*store.Tx) error { panic("on the loop") })
		}
		clients.Wait()
	}
	if log := s.log.String(); !strings.Contains(log, "panic on the loop") || !strings.Contains(log, "disk is full") {
		t.Errorf("the log has: %s", log)
	}
}

func TestADroppedBatchPublishesTheWills(t *testing.T) {
	t.Parallel()
	d := newDisk(nil)
	countdown, _ := d.failOnce("write", vfs.ErrFull)
	s := serve(t, brokertest.Path(t), d.config(t))
	s.dial(s.line).ask("QUEUE q", "OK").ask("BIND amq.topic q key=#", "OK")
	c := mqtttest.Dial(t, s.mqtt, mqttwire.Connect{Will: &mqttwire.Will{Topic: "will", Payload: []byte("gone"), QoS: 1}})
	s.dial(s.line).ask("PING", "OK") // a checkpoint may follow the last reply, and must not get the failure
	countdown.Store(1)
	c.Send(&mqttwire.Publish{Topic: "t", Payload: []byte("dropped"), QoS: 1, PacketID: 1})
	if last := mqtttest.Expect[*mqttwire.Disconnect](c); !strings.Contains(last.Properties.ReasonString, "may or may not") {
		t.Errorf("the client heard %+v", last.Properties)
	}
	s.dial(s.line).ask("GET q", ":gone").ask("GET q", "empty=true")
}

// fillOverMQTT publishes numbered messages until the smallest is refused, and returns how many were not.
func fillOverMQTT(t *testing.T, c *mqtttest.Client, topic string) (stored int) {
	t.Helper()
	for _, repeats := range []int{30, 1} {
		for {
			reason := c.Publish(topic, fmt.Sprint(stored, "-", strings.Repeat(filler, repeats)), 1)
			if reason == mqttwire.QuotaExceeded {
				break
			} else if reason != mqttwire.Success {
				t.Fatalf("a publish got %v", reason)
			}
			stored++
		}
	}
	return stored
}

func TestMQTTOnAFullDisk(t *testing.T) {
	withLittleRoom(t, func(c *smallBroker) {
		t := c.t
		subscriber := c.dialMQTT("subscriber", mqttwire.V311)
		subscriber.Subscribe("t", 2)
		subscriber.Leave()
		live, modern, old := c.dialMQTT("live", mqttwire.V5), c.dialMQTT("modern", mqttwire.V5), c.dialMQTT("old", mqttwire.V311)
		live.Subscribe("live", 0)
		c.do("QUEUE q", "BIND amq.topic q key=live")
		stored, large := fillOverMQTT(t, modern, "t"), strings.Repeat(filler, 10)
		if reason := modern.Publish("t", "refused-"+large, 2); reason != mqttwire.QuotaExceeded {
			t.Errorf("a publish of QoS 2 got %v", reason)
		}

		numbered := func(n int, qos byte, text string) *mqttwire.Publish {
			return &mqttwire.Publish{Topic: "t", Payload: fmt.Append(nil, stored+n, "-", text), QoS: qos, PacketID: uint16(n + 1)}
		}
		old.Send(numbered(0, 1, large), numbered(1, 2, large), &mqttwire.Publish{Topic: "live", Payload: []byte(large)})
		if answers := old.Drain(); len(answers) > 0 {
			t.Fatalf("an MQTT 3 publisher got %+v", answers[0])
		}
		if got := live.Receive(); len(got.Payload) != len(large) {
			t.Errorf("a live subscriber got %d bytes", len(got.Payload))
		}
		old.Send(numbered(2, 1, strings.Repeat(filler, 700))) // too large to be set aside

		will := &mqttwire.Will{Topic: "live", Payload: []byte(large), QoS: 1}
		subscriber = mqtttest.Connect(t, c.dial(c.mqtt).Conn, mqttwire.Connect{Version: mqttwire.V311, ClientID: "subscriber", Will: will})
		if reason := subscriber.Subscribe("t", 2); !subscriber.Connack.SessionPresent || reason != 2 {
			t.Fatalf("the subscriber got %+v and %v", subscriber.Connack, reason)
		}
		for n := range stored + 3 {
			if got := subscriber.Receive(); !strings.HasPrefix(string(got.Payload), fmt.Sprint(n, "-")) {
				t.Fatalf("got %.10q, want message %d", got.Payload, n)
			}
		}
		for n, kind := range []mqttwire.Type{mqttwire.TypePuback, mqttwire.TypePubrec, mqttwire.TypePuback} {
			if ack := mqtttest.Expect[*mqttwire.Ack](old); ack.Type != kind || int(ack.PacketID) != n+1 {
				t.Errorf("answer %d is %+v", n, ack)
			}
		}
		eventually(t, "publishing resumes", func() bool { return modern.Publish("t", "again", 2) == mqttwire.Success })
		if got := subscriber.Receive(); string(got.Payload) != "again" {
			t.Errorf("got %.10q", got.Payload)
		}
	})
}

func TestAWillWaitsForRoomAndAnotherUserCannotCancelIt(t *testing.T) {
	t.Parallel()
	s := serve(t, brokertest.Path(t), core.Config{MaxSize: 8 << 20})
	s.dial(s.line).ask("QUEUE q", "OK").ask("QUEUE wills", "OK").ask("BIND amq.topic wills key=will", "OK")
	connectAs := func(user string, will *mqttwire.Will) *mqtttest.Client {
		must(t, s.AddUser(t.Context(), user, "", broker.Role{Admin: true}))
		info, err := s.CreateToken(t.Context(), user, broker.TokenOptions{})
		must(t, err)
		return mqtttest.Dial(t, s.mqtt, mqttwire.Connect{ClientID: "device", Will: will, HasPassword: true, Password: info.Token})
	}
	device := connectAs("owner", &mqttwire.Will{Topic: "will", Payload: []byte(strings.Repeat(filler, 10)), QoS: 1})
	if device.Connack.Reason != mqttwire.Success {
		t.Fatalf("the device got %v", device.Connack.Reason)
	}
	stored := s.fill("q", func() {})
	device.Send(&mqttwire.Disconnect{Reason: mqttwire.DisconnectWithWill})
	device.AwaitClose()
	if got := connectAs("other", nil).Connack.Reason; got != mqttwire.NotAuthorized || s.info("wills").Ready > 0 {
		t.Errorf("another user got %v, and %d wills were published", got, s.info("wills").Ready)
	}
	s.drain(0, stored)
	eventually(t, "the will is published", func() bool { return s.info("wills").Ready == 1 })
}
