package hub

import (
	"fmt"
	"net"
	"strings"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/redis/go-redis/v9"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/offline/repair"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/transport/amqp"
	"github.com/coney/coney/transport/resp"
)

var all = broker.LatestOptions{}

func TestWhichEntryIsTheNewest(t *testing.T) {
	h := newHub(t)
	device := h.connect()
	for i, c := range []struct {
		story        string
		over         *client
		stream       string
		offset, time int
		wins         bool
	}{
		{"the clock steps back", device, "@1", 11, 5, true},
		{"it boots in 1970", device, "@2", 11, 5, true},
		{"it is restored from a backup", device, "@2", 3, 2000, true},
		{"its card is replaced, and has no clock", device, "new@2", 0, 5, true},
		{"it fills a gap", device, "@1", 3, 500, false},
		{"an old snapshot is merged", h.local, "@0", 3, 500, false},
		{"an old snapshot has a clock that was ahead", h.local, "@0", 3, 2000, false},
		{"a new snapshot has a clock that is behind", h.local, "@2", 11, 5, true},
		{"a snapshot of its last card is merged", h.local, "old@0", 99, 500, false},
		{"a snapshot of its next card is merged", h.local, "new@0", 0, 2000, true},
	} {
		name := fmt.Sprint("gw-", i)
		device.expect(put(name, name+"@1", 10, 1000, "first"), "OK offset")
		c.over.expect(put(name, name+c.stream, c.offset, c.time, "second"), "OK offset")
		t.Log(c.story)
		h.expectLatest(broker.LatestOptions{Origin: name}, name+"/t="+map[bool]string{false: "first", true: "second"}[c.wins])
	}
}

func TestTheNewestEntriesOutliveTheStreamsOwnAndAreInEveryCopy(t *testing.T) {
	h := newHub(t)
	h.local.expect("PUT temps key=quiet header.n=1 :once\n"+puts("gw-1", "s@e", 0, 99), "OK")
	h.local.expect("POLICY short temps apply-to=streams max-length=1\nTRIM temps max-length=5\nPURGE-STREAM temps", "OK")
	h.local.expect("LATEST temps", "key=quiet offset=0", "header.n=1 :once", "key=t offset=100", "origin=gw-1 origin-offset=99", ":99")
	recovered := brokertest.Path(t)
	_, err := repair.Recover(t.Context(), h.path, recovered)
	h.must(err)
	for _, path := range []string{h.crashed(), h.snapshot(), recovered} {
		h.expectSound(path)
		h.expectRows(path, `SELECT routing_key, origin, offset, json FROM stream_latest`, "quiet <nil> 0 <nil>; t gw-1 100 99")
		open(t, path, broker.Options{}).expectLatest(all, "/quiet=once gw-1/t=99")
	}
	h.local.expect("BEGIN\nPUBLISH temps :x\nCOMMIT\nDELETE-STREAM temps\nSTREAM temps latest=true", "OK")
	h.expectLatest(all, "")
	h.expectRows(h.path, `SELECT count(*) FROM latest_entry`, "0")
}

func TestTheNewestEntriesAreChosenByPatternAndOrigin(t *testing.T) {
	h := newHub(t)
	for i, key := range strings.Fields(`eu eu.fr.temp eu-x eu.de.temp eu.de.wind us.temp ""`) {
		h.local.expect(fmt.Sprintf("PUT temps key=%s origin=gw-%d origin-stream=s origin-offset=%d origin-time=1 :%[3]d", key, i%2, i), "OK")
	}
	for options, want := range map[broker.LatestOptions]string{
		{Key: "eu"}:                   "gw-0/eu=0",
		{Key: "eu.#"}:                 "gw-0/eu=0 gw-1/eu.de.temp=3 gw-0/eu.de.wind=4 gw-1/eu.fr.temp=1",
		{Key: "eu.*.temp"}:            "gw-1/eu.de.temp=3 gw-1/eu.fr.temp=1",
		{Key: "#.temp", Origin: "no"}: "",
		{Key: "#", Origin: "gw-0"}:    "gw-0/=6 gw-0/eu=0 gw-0/eu-x=2 gw-0/eu.de.wind=4",
	} {
		h.expectLatest(options, want)
	}
	h.local.expect("DELETE-LATEST temps", "ERR invalid")
	h.local.expect("DELETE-LATEST temps key=eu.#\nDELETE-LATEST temps origin=gw-0", "count=4", "count=2")
	h.expectLatest(all, "gw-1/us.temp=5")
	h.local.expect("LATEST temps from=_w", "ERR invalid")
	h.local.expect("STREAM plain", "OK")
	h.local.expect("LATEST plain", "ERR conflict", "without the option latest")
	h.local.expect("STREAM plain latest=true", "ERR conflict")
}

func TestManyKeysAreReadInPages(t *testing.T) {
	const keys = 1300
	h := newHub(t)
	h.local.expect(lines(keys, func(i int) string { return fmt.Sprintf("PUT temps key=k.%04d :%d", i, i) }), "OK")
	h.expectLatest(all, strings.ReplaceAll(lines(keys, func(i int) string { return fmt.Sprintf("/k.%04d=%d", i, i) }), "\n", " "))
	h.expectLatest(broker.LatestOptions{Key: "*.1299"}, "/k.1299=1299")
	h.local.expect("DELETE-LATEST temps key=#", "count=1300")
}

func TestXDELDeletesTheCopyOfItsEntry(t *testing.T) {
	h := newHub(t)
	client := redis.NewClient(&redis.Options{Addr: brokertest.Serve(t, func(l net.Listener) error { return resp.Serve(h.Broker, l, resp.Options{}) })})
	defer client.Close() //nolint:errcheck // Every reply is in.
	for _, id := range []string{"1-1", "2-1"} {
		h.must(client.XAdd(t.Context(), &redis.XAddArgs{Stream: "temps", ID: id, Values: []string{"body", id}}).Err())
	}
	h.must(client.XDel(t.Context(), "temps", "1-1").Err())
	h.expectLatest(all, "/temps=2-1")
	h.must(client.XDel(t.Context(), "temps", "2-1").Err())
	h.expectLatest(all, "")
}

func TestTheOptionAndTheTieSurviveARedeclarationAndDefinitions(t *testing.T) {
	h := newHub(t)
	conn, err := amqp091.Dial("amqp://guest:guest@" + brokertest.Serve(t, func(l net.Listener) error { return amqp.Serve(h.Broker, l, amqp.Options{}) }))
	h.must(err)
	channel, err := conn.Channel()
	h.must(err)
	_, err = channel.QueueDeclare("temps", true, false, false, false, amqp091.Table{"x-queue-type": "stream"})
	h.must(err)
	h.must(conn.Close())
	h.addDevice("gw-1")
	exported := h.local.ask("DEFINITIONS")
	_, exported, _ = strings.Cut(strings.TrimSpace(exported), " :")

	other := newHub(t)
	other.local.expect("DELETE-STREAM temps\nIMPORT-DEFINITIONS :"+exported+"\nSHOW-STREAM temps\nUSERS", "latest=true", "origin=gw-1")
	other.local.expect(`IMPORT-DEFINITIONS :{"users":[{"name":"gw-1","password_hash":"","tags":["management"]}]}`+"\nUSERS", "management", "origin=gw-1")
}
